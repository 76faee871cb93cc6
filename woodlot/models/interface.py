"""The protocols of all model families, so that no stage depends on a specific family.

Each optional capability is a separate protocol, checked with `isinstance`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.answers.calibration import Calibration
from woodlot.answers.explaining import with_reasons
from woodlot.data.inputs import InputSpec
from woodlot.data.read.file import SourceFile
from woodlot.errors import InputError
from woodlot.executor import DEVICE
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stages.export import Exported


@runtime_checkable
class Model(Protocol):
    """A trained model. Its directory has a `model.json` that holds `format`, `family` and `digest`.

    `rows` are raw: a pandas or Arrow table, a list of dicts, or the address of a file.
    """

    @property
    def family(self) -> str: ...

    @property
    def task(self) -> str:
        """One of "classify", "regress" and "forecast"."""

    @property
    def columns(self) -> Sequence[Column]:
        """The training columns. Some may be derived: callers send `inputs.raw`."""

    @property
    def inputs(self) -> InputSpec:
        """Reads raw rows into `columns`, each row by itself, with the formats of training."""

    @property
    def target(self) -> str: ...

    @property
    def classes(self) -> Sequence[Label]:
        """The labels in the order of the probabilities; empty unless it classifies."""

    @property
    def digest(self) -> str:
        """A hash of what the model computes, independent of when or where it was trained."""

    def predict(self, rows: Any) -> np.ndarray:
        """The `prediction` column of `predict_table`."""

    def predict_table(self, rows: Any, threads: int | None = None) -> pa.Table:
        """`prediction`, then `probability_<label>` for each class, or any `lower` and `upper`."""

    def describe(self) -> dict[str, Any]:
        """JSON facts for summaries and reports.

        Always `family`, `task`, `target`, `summary` (one line) and `settings`. Where they apply:
        `baseline` (the training rows' class shares, or mean), `positive`, `threshold`,
        `importances` ({method: {column: value}}), `out_of_bag` ({metric: value}), `loss_curve`.
        """

    def save(self, folder: str) -> None:
        """Write the model to the directory `folder`."""

    @classmethod
    def load(cls, folder: str) -> Self:
        """Return the model that is saved in the directory `folder`."""


@runtime_checkable
class Ensemble(Protocol):
    """A model whose members vote, so that workers can divide the members among them."""

    @classmethod
    def load_shard(cls, folder: str, index: int, count: int) -> Self:
        """Load shard `index` of `count` of the members, and no others. It may be empty."""

    def predict_partial_sums(
        self, rows: Any, threads: int | None = None, device: str = "cpu"
    ) -> np.ndarray:
        """Return integer votes for `rows`. The shards' votes sum exactly to the full model's."""

    def finalize_predictions(self, votes: np.ndarray) -> pa.Table:
        """Return the full model's `predict_table` from the summed `votes`. Works on any shard."""


@runtime_checkable
class PredictsOnGpu(Protocol):
    devices: tuple[str, ...]

    def predict_table(self, rows: Any, threads: int | None, device: str) -> pa.Table:
        """Return the predictions for `rows`, computed on `device`."""


@runtime_checkable
class PredictsWithRapids(Protocol):
    def predict_table_with_rapids(self, rows: Any) -> pa.Table:
        """Return the predictions for `rows`, computed by RAPIDS."""


@runtime_checkable
class ReadsLazily(Protocol):
    def verify(self) -> None:
        """Read and verify the files that are otherwise read on demand."""


@runtime_checkable
class HasTrees(Protocol):
    @property
    def trees(self) -> Sequence[Any]:
        """Each is a `trees.inspect.tree.Tree`."""


@runtime_checkable
class Explains(Protocol):
    """`answers.explaining.Explaining` implements `explain` with these members."""

    @property
    def explained(self) -> list[str]:
        """The names of the training columns."""

    def explained_as(self, index: int) -> str:
        """Return a description of what the contributions for the class `index` sum to."""

    def contributions(
        self, rows: Any, classes: np.ndarray | int, threads: int | None = None
    ) -> np.ndarray:
        """Return each column's Shapley value, then the base, for `rows` and indices `classes`."""


@runtime_checkable
class Calibratable(Protocol):
    @property
    def calibration(self) -> Calibration | None: ...

    def with_calibration(self, calibration: Calibration | None) -> Self:
        """Return a copy of the model with `calibration`."""


@runtime_checkable
class Exportable(Protocol):
    def export(self, folder: str, formats: Iterable[str], rows: Any, threads: int) -> Exported:
        """Write `formats` to `folder`, and verify each against the model on `rows`."""


@runtime_checkable
class HasExportFormats(Protocol):
    @property
    def export_formats(self) -> Sequence[str]:
        """The formats that `export` accepts, where those are not all."""


@runtime_checkable
class Forecaster(Protocol):
    """A model that reads a complete history, and predicts the steps after it."""

    def forecast(
        self, sources: Sequence[str] | Sequence[SourceFile], options: ReadOptions, min_rows: int
    ) -> pa.Table:
        """Return the forecast after the history in `sources`, which must have `min_rows` rows."""

    def example_history(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return a synthetic history. `row` has a typical value for each column."""

    def errors_beside(
        self, other: Any, series: str, fewest: int
    ) -> tuple[list[np.ndarray], np.ndarray, str]:
        """Return both models' errors, the windows' starts, and a description of the windows.

        The windows are those of the stored `series` that neither model was trained on. Raise
        `NoComparableRowsError` if there are fewer than `fewest`.
        """


def predict_on_current_device(
    model: Model, rows: Any, threads: int, reason_count: int = 0
) -> pa.Table:
    """Return predictions for `rows` on the running task's device, if `model` supports it.

    `reason_count` reasons per row are added, computed on the CPU.
    """
    if DEVICE.get() != "cpu" and isinstance(model, PredictsOnGpu):
        predicted = model.predict_table(rows, threads, DEVICE.get())
    else:
        predicted = model.predict_table(rows, threads)
    if not reason_count:
        return predicted
    with notices.collect():  # The prediction has already emitted them.
        return with_reasons(model, rows, predicted, reason_count, threads)


def require_reasons(model: Model) -> None:
    """Raise InputError if `model` cannot explain its predictions."""
    if not isinstance(model, Explains):
        raise InputError(f"A {model.family} model gives no reasons.\nAsk for none.")
