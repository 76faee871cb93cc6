"""A row-major copy of a shard's cells, from which histograms are accumulated.

Columns with few joint combinations share a byte, so that one addition serves them all. This is
internal to the shard, which returns histograms by feature.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from woodlot.boost.kernels.histograms import BYTE_TABLE, CELLS, DEFAULT_BIN, SOURCE_WORDS, TABLE
from woodlot.boost.kernels.rows import interleave, join_codes
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.arrays import allocate_aligned, as_read_only
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.binning.sparse import SparseBinnedMatrix

_GROUP_BYTES = 32
"""Their tables fit the fastest caches, so wider rows are added up in several passes."""
_MIN_ROWS_PER_CODE = 64
"""With fewer rows, unpacking a shared byte's table would cost more than sharing saves."""
_MAX_MISSES = 3
_IDENTITY_CELLS = np.arange(256, dtype=np.uint8)[None]


@dataclass(eq=False)
class _Bundle:
    codes: np.ndarray
    members: list[int]
    cells: np.ndarray
    """For each of the features `members`: the cell that each code stands for."""


def pack_rows(matrix: BinnedMatrix | SparseBinnedMatrix, threads: int) -> dict[str, Any]:
    """Returns the fields of `routing.SHARD` from which the rows of `matrix` are accumulated."""
    bins = matrix.description[1]
    sources = np.full((len(bins), SOURCE_WORDS), -1, np.int64)
    sources[:, CELLS] = bins
    if isinstance(matrix, SparseBinnedMatrix):
        return _pack_sparse_rows(matrix, sources)
    bundles = _build_bundles(matrix)
    codes, used = [np.empty((0, 2), np.uint8)], 0
    for byte, bundle in enumerate(bundles):
        sources[bundle.members, TABLE] = byte * BYTE_TABLE
        for index, cells in (
            zip(bundle.members, bundle.cells, strict=True) if len(bundle.members) > 1 else ()
        ):
            default_bin = np.bincount(cells).argmax()
            other_codes = np.flatnonzero(cells != default_bin)
            codes.append(np.column_stack([other_codes.astype(np.uint8), cells[other_codes]]))
            cleared_count = len(cells) if index == max(bundle.members) else 0
            sources[index, CELLS:] = cleared_count, used, len(other_codes), default_bin
            used += len(other_codes)
    table_size = len(bundles) * BYTE_TABLE
    for index in np.flatnonzero(matrix.layout.wide).tolist():
        sources[index, TABLE] = table_size
        table_size += -(-int(bins[index]) // 4) * 8
    return {
        **_interleave_bundles(bundles, matrix.rows, threads),
        "sources": sources,
        "codes": np.concatenate(codes),
        "total_cells": 256 if len(codes) > 1 else 0,
        "table_size": table_size,
    }


def _pack_sparse_rows(matrix: SparseBinnedMatrix, sources: np.ndarray) -> dict[str, Any]:
    from scipy import sparse

    ends = 1 + np.cumsum(sources[:, CELLS])
    first_cells = ends - sources[:, CELLS]
    sources[:, TABLE], sources[:, DEFAULT_BIN] = 2 * first_cells, matrix.zero_bins
    cells = np.repeat(first_cells.astype(np.int32), np.diff(matrix.column_starts)) + matrix.data
    by_column = cells, matrix.column_rows, matrix.column_starts
    by_row = sparse.csc_array(by_column, (matrix.rows, len(sources))).tocsr()
    return {
        "row_starts": by_row.indptr.astype(np.int64),
        "row_cells": by_row.data,
        "sources": sources,
        "total_cells": 1,
        "table_size": -(-int(ends[-1]) // 4) * 8,
    }


def _interleave_bundles(bundles: list[_Bundle], rows: int, threads: int) -> dict[str, Any]:
    """`groups` are the bytes at which groups begin. Each group is a matrix of its own."""
    count = -(-len(bundles) // _GROUP_BYTES)
    groups = np.arange(count + 1) * len(bundles) // max(1, count)
    packed = allocate_aligned(rows * len(bundles), np.uint8, zeros=False)
    addresses = np.array([bundle.codes.ctypes.data for bundle in bundles], np.int64)

    def fill(thread_index: int) -> None:
        for first, stop in pairwise(groups):
            row_range = rows * thread_index // threads, rows * (thread_index + 1) // threads
            interleave(addresses[first:stop], *row_range, packed[first * rows :])

    list(ThreadExecutor(threads if len(packed) > 2**20 else 1).map(fill, range(threads)))
    return {"packed": packed, "groups": groups, "group_count": count}


def _build_bundles(matrix: BinnedMatrix) -> list[_Bundle]:
    bins = [feature.bins for feature in matrix.features]
    remaining = sorted(
        (feature_index for feature_index, bin_count in enumerate(bins) if bin_count <= 256),
        key=bins.__getitem__,
    )
    max_codes, bundles = min(256, matrix.rows // _MIN_ROWS_PER_CODE), []
    while remaining:
        first, missed = remaining.pop(0), 0
        bundle = _Bundle(matrix.get_column(first), [first], _IDENTITY_CELLS)
        while (
            missed < min(_MAX_MISSES, len(remaining)) and bins[remaining[missed]] <= max_codes // 2
        ):
            index, pairs = remaining[missed], np.empty(max_codes, np.int64)
            joined, pair_codes = np.empty(matrix.rows, np.uint8), np.zeros(2**16, np.int16)
            arguments = as_read_only(bundle.codes), as_read_only(matrix.get_column(index))
            if not (count := join_codes(*arguments, pair_codes, pairs, joined)):
                missed += 1
                continue
            cells = np.vstack([bundle.cells[:, pairs[:count] >> 8], pairs[:count].astype(np.uint8)])
            bundle = _Bundle(joined, [*bundle.members, remaining.pop(missed)], cells)
        bundles.append(bundle)
    return bundles
