"""Chooses bins from a sample of a column's values alone."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from woodlot.data.hashing import sample_row_indices
from woodlot.kernels.cpu.arrays import as_read_only
from woodlot.kernels.cpu.compiler import kernel
from woodlot.schemas.stages.trees import MAX_BINS
from woodlot.trees.binning.search import DIGITS, PASS_COUNT, sort_floats
from woodlot.trees.limits import Bins

_SAMPLE_CELLS = 4_000_000
_SAMPLE_ROWS = (30_000, 100_000)
_TAIL_FRACTION = 0.06
"""Within this fraction of either end, a bin's width is proportional to its distance from it.

An exact search fits noise by cutting off a few extreme rows, which does little harm. With coarser
tails a tree cuts through the middle instead, and wide noisy tables lose accuracy.
"""
_MIN_BIN_FRACTION = 1e-4
_MAX_UNFILTERED_CATEGORIES = 2048
_MIN_SPARSE_EDGES = 8
_LARGEST = float(np.finfo(np.float64).max)


def sample_rows(row_count: int, feature_count: int) -> np.ndarray:
    """Returns the evenly spaced row indices from which a table's bins are chosen."""
    return sample_row_indices(
        row_count, int(np.clip(_SAMPLE_CELLS // feature_count, *_SAMPLE_ROWS))
    )


def sort_column(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the non-NaN values of `column` in stable sorted order, and their original indices."""
    size, bits = len(column), f"i{column.itemsize}"
    buffers, counts = np.empty((2, size), np.int64), np.empty((PASS_COUNT, DIGITS), np.int32)
    ordered, order = np.empty(size, column.dtype), np.empty(size, np.int32)
    column = as_read_only(np.ascontiguousarray(column))
    sort_floats(column.view(bits), buffers, counts, ordered.view(bits), order)
    if np.isnan(ordered[:: max(1, len(column) - 1)]).any():
        is_present = ~np.isnan(ordered)
        return ordered[is_present], order[is_present]
    return ordered, order


def compute_numeric_edges(ordered: np.ndarray, bin_count: int) -> np.ndarray:
    """Returns at most `bin_count - 1` edges: between all `ordered` values, or else at quantiles."""
    rises = ordered[1:] != ordered[:-1]
    if np.count_nonzero(rises) < bin_count:
        ends = np.flatnonzero(rises)
        return _choose_gap_edges(ordered[ends], ordered[ends + 1], approximate=False)
    if np.count_nonzero(rises) == len(rises):
        ends = _find_distinct_quantile_ends(len(ordered), bin_count)
    else:
        ends = _find_quantile_ends(ordered, bin_count)
    return _choose_gap_edges(ordered[ends], ordered[ends + 1], approximate=True)


@lru_cache(maxsize=8)
def _find_distinct_quantile_ends(value_count: int, bin_count: int) -> np.ndarray:
    return _find_quantile_ends(np.arange(value_count), bin_count)


def _find_quantile_ends(ordered: np.ndarray, bin_count: int) -> np.ndarray:
    """Returns the index in `ordered` of the last value of each bin but the last."""
    # Repeated values span several ranks, so request more quantiles until the bins are used.
    ends, requested_count, excessive_count = np.empty(0, np.int64), bin_count, None
    last = np.searchsorted(ordered, ordered[-1]) - 1
    for _ in range(12):
        ranks = (_compute_quantile_levels(requested_count) * (len(ordered) - 1)).astype(np.int64)
        candidates = np.minimum(ordered.searchsorted(ordered[ranks], "right") - 1, last)
        candidates = candidates[np.concatenate([[True], candidates[1:] != candidates[:-1]])]
        if len(candidates) < bin_count:
            ends, fitting_count = candidates, requested_count
        else:
            excessive_count = requested_count
        if len(ends) >= 0.96 * (bin_count - 1):
            break
        requested_count = (
            (fitting_count + excessive_count) // 2
            if excessive_count
            else min(requested_count * 2, 4 * len(ordered))
        )
    return ends


def compute_sparse_edges(values: np.ndarray, bins: Bins) -> np.ndarray:
    """Returns the edges of a column whose sample has zeros and the non-zero `values`."""
    ordered = np.sort(np.append(values[values == values], 0))
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    step = max(bins.sparse_rows, -(-len(ordered) // (bins.default - 3)))
    if len(ends) > max(_MIN_SPARSE_EDGES, len(ordered) // step):
        is_kept = np.diff((ends + 1) // step, prepend=0) > 0
        ends = ends[is_kept | (ordered[ends] == 0) | (ordered[ends + 1] == 0)]
    return _choose_gap_edges(ordered[ends], ordered[ends + 1], approximate=False)


@lru_cache(maxsize=64)
def _compute_quantile_levels(bin_count: int) -> np.ndarray:
    """Returns levels that are uniform in the middle and geometric in the tails."""
    even = np.arange(1, bin_count) / bin_count
    if bin_count < 64:
        return even
    tail = 1 + np.log(_TAIL_FRACTION / _MIN_BIN_FRACTION)
    position = np.minimum(even, 1 - even) * 2 * (tail + (0.5 - _TAIL_FRACTION) / _TAIL_FRACTION)
    from_end = np.where(
        position < tail,
        _MIN_BIN_FRACTION
        * np.where(position < 1, position, np.exp(np.minimum(position, tail) - 1)),
        _TAIL_FRACTION * (1 + position - tail),
    )
    # Rounded, since the last bit of `exp` differs between machines.
    return np.round(np.where(even <= 0.5, from_end, 1 - from_end), 9)


def _choose_gap_edges(low: np.ndarray, high: np.ndarray, approximate: bool) -> np.ndarray:
    """Returns an edge between each `low` and `high`: a float32 if possible, for fast prediction."""
    edges = np.empty((2, len(low)))
    _fill_gap_edges(low.astype(np.float64), high.astype(np.float64), approximate, edges)
    return _sort_unique(edges[0])


@kernel
def _fill_gap_edges(
    lows: np.ndarray, highs: np.ndarray, approximate: bool, out: np.ndarray
) -> None:
    """Fills `out` with the edges and the gaps' middles.

    With `approximate`, an edge may leave its gap by a sixteenth of a bin, to be a float32.
    """
    count = len(lows)
    for index in range(count):
        low, high = lows[index], highs[index]
        middle = max(low, -_LARGEST) / 2 + min(high, _LARGEST) / 2
        out[1, index] = middle if low <= middle < high else low
    for index in range(count):
        middle = out[1, index]
        edge = np.float32(middle)
        edge = np.nextafter(edge, np.float32(-np.inf)) if edge >= highs[index] else edge
        is_usable = lows[index] <= edge < highs[index]
        if approximate and count > 1:
            before, after = max(index, 1), min(index + 1, count - 1)
            spacing = min(out[1, before] - out[1, before - 1], out[1, after] - out[1, after - 1])
            is_usable |= abs(edge - middle) < spacing / 16
        out[0, index] = edge if is_usable and np.isfinite(edge) else middle


def _sort_unique(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, but several times faster on short arrays."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def interpolate_edges(
    low: np.ndarray, high: np.ndarray, fraction: float | np.ndarray
) -> np.ndarray:
    """Returns an edge at `fraction` of each gap from `low` to `high`: a float32 if possible."""
    largest = np.finfo(np.float64).max
    low, high = low.astype(np.float64).clip(-largest), high.astype(np.float64)
    with np.errstate(over="ignore"):
        edge = low * (1 - fraction) + np.minimum(high, largest) * fraction
        edge = np.where((low <= edge) & (edge < high), edge, low)
        as_float32 = edge.astype(np.float32)
        as_float32 = np.where(
            as_float32 >= high, np.nextafter(as_float32, np.float32(-np.inf)), as_float32
        )
    # Adding 0.0 removes -0.0.
    return np.where((low <= as_float32) & (as_float32 < high), as_float32, edge) + 0.0


def select_categories(counts: Mapping[str, int], is_text: bool = False) -> tuple[str, ...]:
    """Returns the categories in `counts` that get a bin. The others are treated as missing.

    A value seen once among thousands, such as an order number, would only cost time. With
    `is_text`, no such value is kept, so that a model does not store the texts.
    """
    retained = [
        name
        for name, count in counts.items()
        if count > 1 or (len(counts) <= _MAX_UNFILTERED_CATEGORIES and not is_text)
    ]
    return tuple(sorted(sorted(retained, key=lambda name: (-counts[name], name))[:MAX_BINS]))


def create_category_edges(category_count: int) -> np.ndarray:
    """Returns the edges between consecutive category codes."""
    return np.arange(max(0, category_count - 1)) + 0.5
