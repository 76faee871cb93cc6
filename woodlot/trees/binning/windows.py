"""Adds a window of fine bins around each change point of the target along a column.

One edge at the optimal cut would leak every row's label into every tree, and inflate out-of-bag
scores. A window has an edge in every nearby gap, so each tree chooses from the rows that it drew.
"""

from collections.abc import Sequence

import numpy as np

from woodlot.trees.binning import edges
from woodlot.trees.binning.change_points import Change, ChangeFinder
from woodlot.trees.limits import Bins

_DISTANCES = (1, 3, 2, 8, 20, 5, 50, 13, 128, 32)
"""Edge distances from the change point, in rows. The last are dropped first if bins run out."""
_OFFSETS = np.array([0, *(sign * rows for rows in _DISTANCES for sign in (-1, 1))])
_MIN_WINDOW_EDGES = 5
_FRACTIONS = np.array([1 / 4, 3 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 128])
_MAX_NARROW_COLUMNS, _MAX_SPARSE_FRACTION = 100, 0.1
_MAX_CHANGES_PER_BYTE = 10
_MIN_WIDENING_FRACTION = 0.05
"""The fraction of variance that further change points need for a column to get two-byte cells."""


def is_sparse_column(nonzero_count: int, bins: Bins, finder: ChangeFinder) -> bool:
    """Returns whether a column with `nonzero_count` in `finder`'s sample gets fewer bins.

    The search of a wide table's histograms would otherwise cost more than its rows do.
    """
    is_wide = bins.sparse_rows > 0 and finder.column_count > _MAX_NARROW_COLUMNS
    return is_wide and nonzero_count <= _MAX_SPARSE_FRACTION * len(finder.shuffle)


def compute_column_edges(column: np.ndarray, bins: Bins, finder: ChangeFinder) -> np.ndarray:
    """Returns the edges for `column`, which is `finder`'s sample in the order of its `shuffle`."""
    is_nonzero = column != 0
    if is_sparse_column(int(np.count_nonzero(is_nonzero)), bins, finder):
        return edges.compute_sparse_edges(column.compress(is_nonzero), bins)
    ordered, order = edges.sort_column(column)
    uniform_values = (
        ordered if finder.is_uniform is None else ordered[finder.is_uniform.take(order)]
    )
    quantile_edges = edges.compute_numeric_edges(uniform_values, bins.default)
    if len(ordered) < 4 * len(quantile_edges) or np.count_nonzero(
        ordered[1:] != ordered[:-1]
    ) <= len(quantile_edges):
        return quantile_edges
    if finder.has_weight is not None:
        has_weight = finder.has_weight.take(order)
        ordered, order = ordered[has_weight], order[has_weight]
    changes = finder.find(ordered, order, quantile_edges)
    if not changes:
        return quantile_edges
    crowded = (
        sum(change.variance_fraction for change in changes[_MAX_CHANGES_PER_BYTE:])
        >= _MIN_WIDENING_FRACTION
    )
    widen = bins.maximum > bins.default and (crowded or bins.default > 255)
    max_edge_count = bins.maximum - bins.default if widen else (bins.default - 1) // 2
    fine = _compute_window_edges(
        ordered,
        changes[: max_edge_count // _MIN_WINDOW_EDGES],
        finder.rows_per_sample,
        max_edge_count,
    )
    both = np.union1d(quantile_edges, fine)
    if widen or len(both) < bins.default:
        return both
    return np.union1d(edges.compute_numeric_edges(uniform_values, bins.default - len(fine)), fine)


def _compute_window_edges(
    ordered: np.ndarray, changes: Sequence[Change], rows_per_sample: float, max_edge_count: int
) -> np.ndarray:
    """Returns at most `max_edge_count` edges around `changes`."""
    if not changes or ordered[0] == ordered[-1]:
        return np.empty(0)
    ranks, directions = np.array([(change.rank, change.direction) for change in changes]).T
    ranks = (ranks + _OFFSETS[:, None]).clip(1, len(ordered) - 1)
    # Among equal values, the nearer end of their run.
    start, stop = (np.searchsorted(ordered, ordered[ranks], side) for side in ("left", "right"))
    use_run_end = (start == 0) | ((stop - ranks < ranks - start) & (stop < len(ordered)))
    ranks = np.where(use_run_end, stop, start)
    low, high = ordered[ranks - 1], ordered[ranks]
    layers = list(edges.interpolate_edges(low, high, 0.5))
    # Rows outside the sample lie in the gap of the change, which may be just past the last hit.
    for fraction in _FRACTIONS[np.minimum(_FRACTIONS, 1 - _FRACTIONS) * rows_per_sample > 0.5][
        ::-1
    ]:
        position = np.where(directions > 0, fraction, 1 - fraction)
        layers.insert(_MIN_WINDOW_EDGES, edges.interpolate_edges(low[0], high[0], position))
    candidates = np.concatenate(layers)
    with np.errstate(over="ignore"):
        as_float32 = candidates.astype(np.float32).astype(np.float64)
    # Float32 edges predict fastest, which outweighs losing a few gaps that contain none.
    if np.isfinite(as_float32).all() and np.count_nonzero(as_float32 != candidates) * 4 < len(
        candidates
    ):
        candidates = as_float32
    firsts = np.unique(candidates, return_index=True)[1]
    return np.sort(candidates[np.sort(firsts)[:max_edge_count]])
