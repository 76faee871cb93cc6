"""What a member's trainer takes and returns."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from woodlot.ensembles.parts import Part, deserialize_part, serialize_part
from woodlot.features.cache import BinnedFeature, FoldFeatures
from woodlot.features.definitions import Definition
from woodlot.features.labels import Labels
from woodlot.trees.binning.matrix import BinnedMatrix, ColumnLayout
from woodlot.trees.ensemble.target import Target, compute_magnitude_range
from woodlot.trees.targets import Targets


@dataclass(frozen=True, eq=False)
class FitRequest:
    features: FoldFeatures
    inputs: Sequence[Definition]
    is_validation: np.ndarray
    settings: Mapping[str, Any]
    seed: int
    stage: int | None = None
    """The last stage to train, where there are no validation rows to decide it."""
    threads: int = 1
    is_cancelled: Callable[[], bool] = bool

    @property
    def labels(self) -> Labels:
        return self.features.cache.labels

    @property
    def is_training(self) -> np.ndarray:
        return self.features.is_training

    def raise_if_cancelled(self) -> None:
        """Raises CancelledError if the run was cancelled."""
        if self.is_cancelled():
            raise CancelledError

    def get_validation_values(self) -> np.ndarray:
        """Returns the validation rows' values, with a row for each of `inputs`."""
        return self.features.get_values(self.inputs, np.flatnonzero(self.is_validation))

    def build_targets(self, rows: np.ndarray) -> tuple[Target, Targets]:
        """Returns the labels of `rows` as tree growers take them."""
        labels, class_count = self.labels[rows], self.labels.class_count
        target = Target("", tuple(range(class_count)))
        if not class_count:
            target = Target.from_numbers("", *compute_magnitude_range(self.labels.values))
        weights = labels.weights / labels.weights.max()
        weights = np.empty(0) if weights.min() == 1 else weights
        return target, Targets(
            target.scale_values(labels.values), class_count, weights.astype("f4")
        )


def build_matrix(binned: Sequence[BinnedFeature], rows: np.ndarray) -> BinnedMatrix:
    """Returns the matrix of the ascending `rows` of `binned`, with features named by index."""
    features = [
        replace(item.feature, column=str(index), part=None) for index, item in enumerate(binned)
    ]
    layout = ColumnLayout(features, len(rows))
    data = layout.allocate_cells()
    for index, item in enumerate(binned):
        layout.get_column(data, index)[:] = (
            item.cells if len(rows) == len(item.cells) else item.cells[rows]
        )
    return layout.build_matrix(data)


@dataclass(frozen=True, eq=False)
class FoldFit:
    part: Part
    margins: np.ndarray
    """Of the validation rows, by stage, output and row."""
    gains: np.ndarray
    """How much each of the part's inputs contributes, in any unit."""

    def to_document(self) -> dict[str, Any]:
        """Returns the fit as JSON values and NumPy arrays."""
        return {"part": serialize_part(self.part), "margins": self.margins, "gains": self.gains}

    @classmethod
    def from_document(cls, stored: dict[str, Any]) -> "FoldFit":
        """The inverse of `to_document`."""
        return cls(deserialize_part(stored["part"]), stored["margins"], stored["gains"])
