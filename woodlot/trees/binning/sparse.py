"""Sparse matrices: one that is binned, and dense blocks of one that is not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.arrays import as_read_only
from woodlot.kernels.cpu.compiler import kernel
from woodlot.trees.binning.features import Feature, concatenate_edges
from woodlot.trees.binning.matrix import BinnedMatrix, ColumnLayout

_BLOCK_VALUES, _MIN_BLOCK_ROWS = 2**19, 256


def is_sparse(values: Any) -> bool:
    """Returns whether `values` is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(type(values), "tocsc")


def map_dense_blocks(
    function: Callable[[np.ndarray], np.ndarray],
    values: Any,
    columns: Sequence[int],
    threads: int | None,
) -> np.ndarray:
    """Returns `function` of `columns` of the sparse `values`, a dense block at a time."""
    selected = values.tocsr()[:, columns]
    step = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // len(columns) // _MIN_BLOCK_ROWS * _MIN_BLOCK_ROWS)

    def apply_to_block(start: int) -> np.ndarray:
        return function(selected[start : start + step].toarray("F"))

    starts = range(0, max(1, values.shape[0]), step)
    return np.concatenate(list(ThreadExecutor(threads).map(apply_to_block, starts)))


@dataclass(frozen=True, eq=False)
class SparseBinnedMatrix:
    """Compressed sparse columns. A row that a column does not list is in the bin of 0."""

    features: tuple[Feature, ...]
    rows: int
    column_starts: np.ndarray
    column_rows: np.ndarray
    """Ascending within each column."""
    data: np.ndarray
    """The bin of each of `column_rows`."""
    zero_bins: np.ndarray

    @classmethod
    def from_values(cls, values: Any, features: Sequence[Feature]) -> "SparseBinnedMatrix":
        """Bins `values`, a SciPy sparse matrix in canonical format."""
        columns, edges = values.tocsc(), concatenate_edges(features)
        edge_starts = np.cumsum([0, *(len(feature.edges) for feature in features)])

        def find_bins(starts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
            bins = np.empty(len(numbers), np.uint16)
            _bin_columns(starts, numbers.astype(np.float64), edge_starts, edges, bins)
            return bins

        starts = columns.indptr.astype(np.int64)
        zero_bins = find_bins(np.arange(len(features) + 1), np.zeros(len(features)))
        rows, bins = columns.indices.astype(np.int32), find_bins(starts, columns.data)
        return cls(tuple(features), values.shape[0], starts, rows, bins, zero_bins.astype(np.int64))

    @cached_property
    def description(self) -> np.ndarray:
        """As `BinnedMatrix.description`, with no starts or traits."""
        description = np.zeros((3, len(self.features)), np.int64)
        description[1] = [feature.bins for feature in self.features]
        return as_read_only(description)

    def to_dense(self) -> BinnedMatrix:
        """Returns the same bins with a cell for every value."""
        layout = ColumnLayout(self.features, self.rows)
        data = layout.allocate_cells()
        for index, zero_bin in enumerate(self.zero_bins):
            column, entries = (
                layout.get_column(data, index),
                slice(*self.column_starts[index : index + 2]),
            )
            column[:] = zero_bin
            column[self.column_rows[entries]] = self.data[entries]
        return layout.build_matrix(data)


@kernel
def _bin_columns(
    starts: np.ndarray,
    values: np.ndarray,
    edge_starts: np.ndarray,
    edges: np.ndarray,
    bins: np.ndarray,
) -> None:
    for column in range(len(starts) - 1):
        for index in range(starts[column], starts[column + 1]):
            value, low, high = values[index], edge_starts[column], edge_starts[column + 1]
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if edges[middle] < value else (low, middle)
            bins[index] = low - edge_starts[column] + 1 if value == value else 0
