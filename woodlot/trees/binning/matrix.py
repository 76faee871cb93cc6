"""The column-major binned matrix on which trees grow, with one or two bytes per cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.kernels.cpu.arrays import allocate_aligned, as_read_only, to_strided_arguments
from woodlot.kernels.cpu.simd import LANES
from woodlot.kernels.flags import CATEGORICAL, HAS_MISSING, WIDE
from woodlot.trees.binning import search
from woodlot.trees.binning.features import Feature
from woodlot.trees.limits import MAX_ROWS

_CELLS_PER_BLOCK = 2**20


class ColumnLayout:
    """The offset of each feature's cells in one byte array."""

    def __init__(self, features: Sequence[Feature], row_count: int) -> None:
        self.features, self.rows = features, row_count
        self.wide = np.array([feature.bins > 256 for feature in features], np.int64)
        # An odd number of cache lines each, so that columns do not evict one another.
        lengths = ((row_count << self.wide) + 63) // 64 * 64 | 64
        self.starts = np.cumsum(lengths) - lengths
        self.size = int(lengths.sum())

    def allocate_cells(self) -> np.ndarray:
        """Returns a zeroed cell array with 64 bytes of padding, as kernels read 64 rows
        at a time.
        """
        return allocate_aligned(self.size + 64, np.uint8)[: self.size]

    def get_column(self, data: np.ndarray, index: int) -> np.ndarray:
        """Returns the cells of feature `index` as a view of `data`."""
        start, wide = self.starts[index], self.wide[index]
        return data[start : start + (self.rows << wide)].view("<u2" if wide else np.uint8)

    def fill(self, data: np.ndarray, values: np.ndarray, first_row: int, first: int = 0) -> None:
        """Bins `values` into `data` from `first_row`.

        Its columns are the features from `first` on.
        """
        assert first_row + len(values) <= self.rows
        assert first + values.shape[1] <= len(self.wide)
        trees, descriptors = self._search_trees
        descriptors = descriptors[first : first + values.shape[1]].copy()
        descriptors[:, 2] += first_row << descriptors[:, 3]
        search.bin_values(*to_strided_arguments(values), trees[values.itemsize], descriptors, data)

    def build_matrix(self, data: np.ndarray) -> "BinnedMatrix":
        """Returns the matrix of the filled cells `data`, with its missing-value flags."""
        indices = range(len(self.features))
        missing = [self.rows > 0 and not self.get_column(data, index).min() for index in indices]
        return BinnedMatrix(tuple(self.features), self.rows, data, missing)

    @cached_property
    def _search_trees(self) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """The edges as `bin_values` takes them, for floats of 4 and of 8 bytes."""
        tree_levels, descriptors, start = [], [], 0
        for feature in self.features:
            levels = max(1, (len(feature.edges).bit_length() + 3) // 4)
            padded = np.full(LANES**levels, np.inf)
            padded[: len(feature.edges)] = feature.edges
            tree = [padded[LANES**below - 1 :: LANES**below] for below in reversed(range(levels))]
            tree_levels += tree
            descriptors.append((start, levels))
            start += sum(map(len, tree))
        exact, as_float32 = allocate_aligned(start, np.float64), allocate_aligned(start, np.float32)
        as_float32[:] = round_down_to_float32(np.concatenate(tree_levels, out=exact))
        return {4: as_float32, 8: exact}, np.column_stack([descriptors, self.starts, self.wide])


@dataclass(frozen=True, eq=False)
class BinnedMatrix:
    features: tuple[Feature, ...]
    rows: int
    data: np.ndarray
    missing: Sequence[bool]
    """For each feature, whether any value is missing."""

    @classmethod
    def from_values(
        cls, values: np.ndarray, features: Sequence[Feature], executor: Executor
    ) -> "BinnedMatrix":
        """Bins `values`, a float32 or float64 matrix, without copying it."""
        layout = ColumnLayout(features, len(values))
        data = layout.allocate_cells()
        step = max(256, _CELLS_PER_BLOCK // len(features) // 128 * 128)
        starts = range(0, len(values), step)
        for _ in executor.map(
            lambda start: layout.fill(data, values[start : start + step], start), starts
        ):
            pass
        return layout.build_matrix(data)

    @classmethod
    def from_table(cls, table: pa.Table, features: Sequence[Feature]) -> "BinnedMatrix":
        layout = ColumnLayout(features, table.num_rows)
        data = layout.allocate_cells()
        for index, feature in enumerate(features):
            layout.fill(data, feature.extract_values(table)[:, None], 0, index)
        return layout.build_matrix(data)

    @cached_property
    def layout(self) -> ColumnLayout:
        return ColumnLayout(self.features, self.rows)

    def get_column(self, index: int) -> np.ndarray:
        return self.layout.get_column(self.data, index)

    @cached_property
    def description(self) -> np.ndarray:
        """Three rows: where each feature starts in `data`, its bins, and its traits."""
        bins = [feature.bins for feature in self.features]
        feature_traits = compute_traits(self.features, self.missing)
        return as_read_only(np.array([self.layout.starts, bins, feature_traits], np.int64))


def compute_traits(features: Sequence[Feature], missing: Sequence[bool]) -> list[int]:
    """Returns the flags of `kernels.flags` for each of `features`."""
    return [
        WIDE * (feature.bins > 256)
        + HAS_MISSING * has_missing
        + CATEGORICAL * (feature.categories is not None)
        for feature, has_missing in zip(features, missing, strict=True)
    ]


def round_down_to_float32(edges: np.ndarray) -> np.ndarray:
    """Returns `edges` as float32, such that every float32 compares with each as before."""
    with np.errstate(over="ignore"):
        as_float32 = edges.astype(np.float32)
    return np.nextafter(as_float32, np.float32(-np.inf), out=as_float32, where=as_float32 > edges)


def validate_row_count(row_count: int) -> None:
    """Raises InputError if `row_count` is more than trees can learn from."""
    if row_count > MAX_ROWS:
        raise InputError(
            f"Trees learn from at most {MAX_ROWS:,} rows, and the table has {row_count:,}.\n"
            "Train on a sample of them."
        )
