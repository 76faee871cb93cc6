"""The user's description of a model file: the options of `woodlot models add`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from woodlot.schemas.columns import Task


@dataclass(frozen=True)
class ImportOptions:
    target: str | None = None
    classes: Sequence[str] | None = None
    features: Sequence[str] | None = None
    types: Mapping[str, Any] = field(default_factory=dict)
    rounds: int | None = None
    task: Task | None = None
    missing: float | None = float("nan")
    """The value that XGBoost treated as missing in training. None if it is unknown."""
    check: str | None = None
    """The address of rows that have the source library's predictions."""
