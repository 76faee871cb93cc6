"""A training table's features, computed and binned once for all folds and ensemble members."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.executor import ThreadExecutor
from woodlot.features.definitions import Definition, sort_with_operands
from woodlot.features.inner_folds import RowDependence
from woodlot.features.kinds import KINDS
from woodlot.features.kinds.cells import compute_edges
from woodlot.features.kinds.columns import fit_raw_features
from woodlot.features.labels import Labels
from woodlot.features.transform import FeatureTransform
from woodlot.schemas.columns import Column
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.matrix import BinnedMatrix

_MIN_BINS, _MAX_BINS, _ROWS_PER_BIN = 127, 255, 500


class Memo:
    """Computes each key's value once, also when several threads ask for it together."""

    def __init__(self) -> None:
        self._values: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def memoize(self, key: object, compute: Callable[[], Any]) -> Any:
        """Returns the stored value of `key`, or stores and returns `compute()`."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = compute()
            return self._values[key]


@dataclass(frozen=True, eq=False)
class BinnedFeature:
    feature: Feature
    """Its edges and any categories."""
    cells: np.ndarray
    """Each row's bin."""

    @classmethod
    def from_values(cls, values: np.ndarray, feature: Feature | None = None) -> "BinnedFeature":
        """Bins `values` by the edges of `feature`, or else at their quantiles."""
        bin_count = min(_MAX_BINS, max(_MIN_BINS, len(values) // _ROWS_PER_BIN))
        feature = feature or Feature("", edges=compute_edges(values, bin_count))
        matrix = BinnedMatrix.from_values(values[:, None], [feature], ThreadExecutor(1))
        return cls(feature, matrix.get_column(0))

    def retain_edges(self, indices: np.ndarray) -> "BinnedFeature":
        """Returns the numeric feature with only the edges at the ascending `indices`."""
        coarser = replace(self.feature, edges=self.feature.edges[indices])
        bins = np.append(0, 1 + indices.searchsorted(np.arange(self.feature.bins - 1)))
        return BinnedFeature(coarser, bins.astype(self.cells.dtype)[self.cells])


class FeatureCache(Memo):
    """Holds the features that read no label. `FoldFeatures` holds the others."""

    def __init__(
        self, rows: pa.Table, columns: Sequence[Column], labels: Labels, dependence: RowDependence
    ) -> None:
        super().__init__()
        self.rows, self.labels, self.dependence = rows, labels, dependence
        self.columns: Any = {column.name: column for column in columns}
        self.raw_features = fit_raw_features(self)

    def get_values(self, definition: Definition) -> np.ndarray:
        """Returns each row's value of `definition`, which must not read the target."""
        kind = KINDS[definition.kind]
        if not kind.is_cached:
            return kind.fit_transform(definition, self)
        return np.asarray(self.memoize(definition, lambda: kind.fit_transform(definition, self)))

    def get_binned(self, definition: Definition) -> BinnedFeature:
        """Returns the bins of `definition`, which must not read the target."""
        feature = self.raw_features.get(definition)
        binned: BinnedFeature = self.memoize(
            ("binned", definition),
            lambda: BinnedFeature.from_values(self.get_values(definition), feature),
        )
        return binned

    def build_transform(self, definitions: Sequence[Definition]) -> FeatureTransform:
        """Returns the transform that computes `definitions` for new rows, fitted on all rows."""
        ordered = sort_with_operands(definitions)
        states = [KINDS[definition.kind].fit(definition, self) for definition in ordered]
        return FeatureTransform(list(self.columns.values()), ordered, states)


class FoldFeatures(Memo):
    """The features of all rows, computed without any label from outside `is_training`."""

    def __init__(self, cache: FeatureCache, is_training: np.ndarray, seed: int) -> None:
        super().__init__()
        self.cache, self.is_training, self.seed = cache, is_training, seed
        self._cross_fitted: dict[Definition, np.ndarray] = {}
        self._cross_fit_lock = threading.Lock()

    def get_values(self, definitions: Sequence[Definition], rows: np.ndarray) -> np.ndarray:
        """Returns a row of values for each of `definitions`, with a column for each of `rows`."""
        self._cross_fit(definitions)
        values = np.empty((len(definitions), len(rows)))
        for index, item in enumerate(definitions):
            cross_fitted = self._cross_fitted.get(item)
            values[index] = (self.cache.get_values(item) if cross_fitted is None else cross_fitted)[
                rows
            ]
        return values

    def get_binned(self, definitions: Sequence[Definition]) -> list[BinnedFeature]:
        """Returns the bins of each of `definitions`."""
        self._cross_fit(definitions)

        def bin_feature(definition: Definition) -> Any:
            if (values := self._cross_fitted.get(definition)) is None:
                return self.cache.get_binned(definition)
            return self.memoize(definition, lambda: BinnedFeature.from_values(values))

        return list(map(bin_feature, definitions))

    def _cross_fit(self, definitions: Sequence[Definition]) -> None:
        with self._cross_fit_lock:
            for name, kind in KINDS.items():
                pending = [
                    definition
                    for definition in definitions
                    if definition.kind == name and definition not in self._cross_fitted
                ]
                if kind.reads_target and pending:
                    values = kind.cross_fit(pending, self.cache, self.is_training, self.seed)
                    self._cross_fitted.update(zip(pending, values, strict=True))
