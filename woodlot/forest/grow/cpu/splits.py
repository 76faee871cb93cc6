"""The best split on one feature, and the side that each of a node's rows then takes."""

from typing import Any

from woodlot.forest.grow.cpu.categories import LEFT, RIGHT, scan_categories
from woodlot.forest.grow.cpu.histograms import clear, count_planes, fill, gather, get_plane_stride
from woodlot.forest.grow.cpu.thresholds import NO_BIN, scan_histogram, scan_rows
from woodlot.forest.grow.cpu.workspace import SMALL_NODE_ROWS, Node, Workspace
from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import float32, int32, int64
from woodlot.kernels.cpu.compiler import inlined
from woodlot.kernels.cpu.pointers import cast_pointer
from woodlot.kernels.cpu.simd import LANES, broadcast, get_lane_indices, load, store, where
from woodlot.kernels.flags import CATEGORICAL, HAS_MISSING, IS_SET, MISSING_RIGHT, WIDE

ALWAYS_SET_DEPTH = 3
"""Above this depth, category sets are tried even on small nodes."""


@inlined
def find_best_split(
    space: Workspace,
    node: Node,
    column: Any,
    traits: int,
    bin_count: int,
    depth: int,
    min_score: Any,
) -> tuple[Any, Any, Any]:
    """Returns the best score on `column`, the last bin on the left, and the flags.

    Bin 0 holds missing values. They are tried on the left, then moved to the end and tried there.
    """
    best, cut, flags = float32(-1), 0, 0
    is_small = node.size <= LANES or (
        node.size <= SMALL_NODE_ROWS and node.size * node.size <= 8 * bin_count
    )
    if is_small and not (traits & CATEGORICAL and depth < ALWAYS_SET_DEPTH):
        gather(column, traits & WIDE, node.rows, node.size, space.keys)
        for side in range(2):
            score, last = scan_rows(space, node)
            if score > best:
                best, cut, flags = score, last, side
            if side or not traits & HAS_MISSING:
                break
            missing = 0
            for index in range(0, node.size, LANES):
                keys = load(space.keys, index)
                missing += simd.count((keys == 0) & (get_lane_indices() < node.size - index))
                store(space.keys, index, where(keys == 0, bin_count, keys))
            if not missing:
                break
        return best, cut, flags

    histogram, counts, stride = space.histogram, space.counts, get_plane_stride(bin_count)
    fill(space, node, column, traits & WIDE, bin_count)
    best, cut = scan_histogram(space, node, histogram, counts, bin_count, stride)
    if traits & CATEGORICAL:
        score = scan_categories(space, node, bin_count, max(best, min_score))
        if score > best:
            best, flags = score, IS_SET
    if traits & HAS_MISSING:
        missing = 0
        for index in range(0, count_planes(node) * stride, stride):
            missing |= histogram[index]
            histogram[index + bin_count], histogram[index] = histogram[index], 0
        counts[bin_count], counts[0] = counts[0], 0
        if missing:
            score, last = scan_histogram(space, node, histogram, counts, bin_count, stride)
            if score > best:
                best, cut, flags = score, last, MISSING_RIGHT
    clear(node, histogram, counts, stride)
    return best, cut, flags


@inlined
def finalize_split(
    space: Workspace, node: Node, column: Any, traits: int, bin_count: int, cut: int, flags: int
) -> tuple[Any, Any, Any]:
    """Leaves in `space.packed` a key for each row, which is at most the cut if it goes left.

    Returns the rows on the left, the cut moved to the middle of the gap between the sides, and
    the flags, with missing values following the majority if the node has none.
    """
    keys = cast_pointer(space.packed, int32)
    gather(column, traits & WIDE, node.rows, node.size, keys)
    if flags & IS_SET:
        left = 0
        for i in range(node.size):
            keys[i] = space.sides[keys[i]]
            left += keys[i] == LEFT
        return left, LEFT, IS_SET | (MISSING_RIGHT if space.sides[0] == RIGHT else 0)
    if cut == 0:  # Missing against present values: missing go right of an infinite threshold.
        cut, flags = bin_count - 1, MISSING_RIGHT
    left, missing, below, above = 0, 0, broadcast(0, int32), broadcast(NO_BIN, int32)
    for index in range(0, node.size, LANES):
        row_keys = where(get_lane_indices() < node.size - index, load(keys, index), NO_BIN)
        missing += simd.count(row_keys == 0)
        if flags:
            row_keys = where(row_keys == 0, NO_BIN, row_keys)
            store(keys, index, row_keys)
        left += simd.count(row_keys <= cut)
        below = simd.select_max(below, where(row_keys <= cut, row_keys, 0))
        above = simd.select_min(above, where(row_keys <= cut, NO_BIN, row_keys))
    low, high = int64(simd.reduce_max(below)), int64(simd.reduce_min(above))
    if not missing:
        flags = int64(2 * left < node.size)
    return left, bin_count - 1 if high == NO_BIN else (low + high - 1) >> 1, flags
