"""What is known of a stage's table or model before the run, for the stages that read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from woodlot.schemas.columns import Label
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule


@dataclass(frozen=True)
class Facts:
    """Counts are estimates. A field that has its default is unknown, or does not apply."""

    rows: int = 0
    features: int = 0
    columns: Sequence[str] = ()
    """The features come first."""
    types: Mapping[str, str] = field(default_factory=dict)
    """Each column's type, as inferred from the first rows."""
    inputs: Sequence[str] = ()
    """The columns that a model would ask for: the features, or what those are derived from."""
    sparse: int | None = None
    """The features seen so far in a column of sparse text."""
    target: str | None = None
    weight: str | None = None
    task: str | None = None
    classes: int = 0
    labels: Sequence[Label] | None = None
    """The classes, where they are certain. Empty to regress."""
    holdout: HoldoutRule = RANDOM_ROWS
    """What every later holdout inherits from the splits that the table came through."""
    folds: int = 0
    """The fold count of a split whose train and test outputs both hold all rows."""
    workers: int = 1
    """The cluster's worker count, when memory is being estimated."""
    leaves: int = 0
    is_calibrated: bool = False
    """Whether the model's stage has `calibrate`."""
    is_ensemble: bool = False
    """Whether the model is a blend, which only ONNX can hold."""
    model: str | None = None
    """The directory of a model that exists already."""
