"""Bins a tile of rows by only those edges that the trees use.

A *lane* is a feature with up to `CUTS` of them, so a feature that has more takes several. Its cell
is a signed byte: `MISSING`, or one more than that plus the number of its edges below the value.
"""

from typing import Any

import numpy as np

from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import int32
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.pointers import advance, choose, get_pointer, prefetch
from woodlot.kernels.cpu.simd import LANES, broadcast, load, where
from woodlot.kernels.cpu.tiles import TILE
from woodlot.kernels.cpu.transposition import store_bytes, transpose

CUTS = 254
MISSING = -128
RUN = 4 * LANES
"""Rows that are binned together."""
_MAX_LINEAR_SEARCH_EDGES = 48
"""Up to this many edges are each compared with every row. More are searched in two steps."""


def assign_lanes(
    upper_bounds: np.ndarray, bins: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns ranks, lanes and edges, from `get_bin_upper_bounds` and the `cuts` that splits use.

    A cut's rank is its lane times `CUTS` plus its index in the lane. A lane is its feature, the
    offset of its edges, and their count. A lane with a two-step search begins with every 16th edge.
    """
    feature = np.searchsorted(bins, cuts, "right") - 1
    index = (np.arange(len(cuts)) - np.searchsorted(feature, feature)) % CUTS
    lane = np.cumsum(index == 0) - 1
    ranks = np.zeros(len(upper_bounds), np.int64)
    ranks[cuts] = lane * CUTS + index

    counts = np.bincount(lane)
    deep = counts > _MAX_LINEAR_SEARCH_EDGES
    sizes = LANES * (counts // LANES + 1 + deep)  # Padded with infinity.
    firsts, edges = np.cumsum(sizes) - sizes, np.full(sizes.sum(), np.inf)
    edges[(firsts + LANES * deep)[lane] + index] = upper_bounds[cuts]
    last = deep[lane] & (index % LANES == LANES - 1)
    edges[(firsts[lane] + index // LANES)[last]] = upper_bounds[cuts[last]]
    return ranks, np.column_stack([feature[index == 0], firsts, counts]), edges


@inlined
def _bin_by_comparison(run: Any, edges: Any, count: int, out: Any) -> None:
    a, b, c, d = load(run, 0), load(run, LANES), load(run, 2 * LANES), load(run, 3 * LANES)
    p = q = r = s = broadcast(MISSING + 1, int32)
    for index in range(count):
        edge = edges[index]
        p, q = where(a > edge, p + 1, p), where(b > edge, q + 1, q)
        r, s = where(c > edge, r + 1, r), where(d > edge, s + 1, s)
    store_bytes(out, 0, where(a == a, p, MISSING))
    store_bytes(out, LANES, where(b == b, q, MISSING))
    store_bytes(out, 2 * LANES, where(c == c, r, MISSING))
    store_bytes(out, 3 * LANES, where(d == d, s, MISSING))


@inlined
def _bin_by_search(run: Any, edges: Any, size: int, out: Any) -> None:
    lasts = load(edges, 0)
    for i in range(size):
        value = run[i]
        below = simd.count(lasts < value) * LANES
        below += simd.count(load(edges, LANES + below) < value)
        out[i] = choose(value == value, MISSING + 1 + below, MISSING)


@subroutine
def fill_lanes(
    x: Any,
    row_count: int,
    row_step: int,
    feature_step: int,
    lanes: Any,
    edges: Any,
    scratch: Any,
    cells: Any,
) -> None:
    """Bins a tile of `x` into `cells`. `scratch` holds `RUN` rows of 16 features."""
    count = len(lanes)
    width = lanes[count - 1, 0] + 1 if count else 0
    by_squares = feature_step == 1 and width >= LANES
    for first in range(0, row_count, RUN):
        size = min(RUN, row_count - first)
        corner = advance(x, first * row_step)
        first_feature = -LANES
        for lane in range(count):
            feature, run = lanes[lane, 0], scratch
            if by_squares:
                if feature >= first_feature + LANES:
                    first_feature = min(feature, width - LANES)
                    for row in range(0, size, LANES):
                        square = advance(corner, row * row_step + first_feature)
                        transpose(square, row_step, size - 1 - row, advance(scratch, row), RUN)
                    # The next run's rows, in the order of memory: a part for each square.
                    prefetch_start = RUN * (row_step + first_feature)
                    for index in range(
                        prefetch_start, prefetch_start + RUN * LANES, 64 // edges.itemsize
                    ):
                        prefetch(corner, index)
                run = advance(scratch, (feature - first_feature) * RUN)
            elif row_step == 1 and size == RUN:
                run = advance(corner, feature * feature_step)
            else:
                for i in range(size):
                    scratch[i] = corner[i * row_step + feature * feature_step]
            lane_edges = advance(get_pointer(edges), lanes[lane, 1])
            out = advance(cells, lane * TILE + first)
            if lanes[lane, 2] <= _MAX_LINEAR_SEARCH_EDGES:
                _bin_by_comparison(run, lane_edges, lanes[lane, 2], out)
            else:
                _bin_by_search(run, lane_edges, size, out)
