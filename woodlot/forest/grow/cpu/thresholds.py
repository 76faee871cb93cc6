"""Scores every threshold of one feature, sixteen at a time.

A score is the decrease in variance or Gini impurity over the node's weight, or -1 where the
split is not allowed. Both searches add the same integers, so they give the same result.
"""

from typing import Any

from woodlot.forest.grow.cpu.histograms import count_planes
from woodlot.forest.grow.cpu.workspace import Node, Workspace
from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import float32, int32, int64
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.pointers import cast_pointer
from woodlot.kernels.cpu.simd import LANES, broadcast, convert, get_lane_indices, load, store, where

NO_BIN = 1 << 20


@inlined
def _compute_squared_surplus(
    left: Any, total: Any, fraction: Any, left_weight: Any, right_weight: Any
) -> Any:
    """Returns the squared excess of one side's sum over its expected `fraction` of the weight.

    It uses the lighter side, which has the smaller rounding error.
    """
    lighter = left_weight <= right_weight
    lane_sum = convert(where(lighter, left, broadcast(total, int32) - left), float32)
    surplus = lane_sum - convert(simd.select_min(left_weight, right_weight), float32) * fraction
    return surplus * surplus


@inlined
def _compute_scores(surplus: Any, left_weight: Any, right_weight: Any) -> Any:
    product = convert(left_weight, float32) * convert(right_weight, float32)
    return where(product > 0, surplus / product, -1)


@inlined
def _mask_small_leaves(node: Node, scores: Any, left_rows: Any) -> Any:
    allowed = (left_rows >= node.min_leaf_rows) & (left_rows <= node.size - node.min_leaf_rows)
    return where(allowed, scores, -1)


@subroutine
def scan_histogram(
    space: Workspace, node: Node, histogram: Any, counts: Any, bin_count: int, stride: int
) -> tuple[Any, Any]:
    """Returns the best score in `histogram`, and the last bin on its left side."""
    pairs = cast_pointer(histogram, int32)
    zero = broadcast(0, int32)
    node_weight = broadcast(node.weight, int32)
    best, best_bin = broadcast(-1, float32), zero
    weight_before, moment_before, rows_before = zero, zero, zero
    planes, total, fraction = count_planes(node), space.sums[1], space.fractions[1]
    for lane in range(node.classes):
        store(space.carries, lane * LANES, zero)
    for index in range(0, bin_count, LANES):
        first, second = load(pairs, 2 * index), load(pairs, 2 * index + LANES)
        if node.classes == 0:
            left = simd.compute_prefix_sum(simd.take_even(first, second)) + weight_before
            moment = simd.compute_prefix_sum(simd.take_odd(first, second)) + moment_before
            moment_before = simd.broadcast_last(moment, moment)
            surplus = _compute_squared_surplus(moment, total, fraction, left, node_weight - left)
        else:
            for plane in range(1, planes):
                first += load(pairs, 2 * (plane * stride + index))
                second += load(pairs, 2 * (plane * stride + index) + LANES)
            weights = simd.take_even(first, second) + simd.take_odd(first, second)
            if simd.count(weights != 0) == 0:
                continue
            left, surplus = simd.compute_prefix_sum(weights) + weight_before, broadcast(0, float32)
            for lane in range(node.classes):
                start = 2 * ((lane >> 1) * stride + index) + (lane & 1)
                lane_sum = simd.compute_prefix_sum(
                    simd.take_even(load(pairs, start), load(pairs, start + LANES))
                )
                lane_sum += load(space.carries, lane * LANES)
                store(space.carries, lane * LANES, simd.broadcast_last(lane_sum, lane_sum))
                surplus += _compute_squared_surplus(
                    lane_sum, space.sums[lane], space.fractions[lane], left, node_weight - left
                )
        weight_before = simd.broadcast_last(left, left)
        scores = _compute_scores(surplus, left, node_weight - left)
        if node.min_leaf_rows > 1:
            left_rows = simd.compute_prefix_sum(load(counts, index)) + rows_before
            rows_before = simd.broadcast_last(left_rows, left_rows)
            scores = _mask_small_leaves(node, scores, left_rows)
        best_bin = where(scores > best, get_lane_indices() + index, best_bin)
        best = simd.select_max(scores, best)
    top = simd.reduce_max(best)
    return top, int64(simd.reduce_min(where(best == top, best_bin, NO_BIN)))


@inlined
def scan_rows(space: Workspace, node: Node) -> tuple[Any, Any]:
    """As `scan_histogram`, by trying each row's bin against all others: no branch, no bins."""
    keys, packed = space.keys, cast_pointer(space.packed, int32)
    zero, node_weight = broadcast(0, int32), broadcast(node.weight, int32)
    best, best_bin = broadcast(-1, float32), zero
    for index in range(0, node.size, LANES):
        cuts, left = where(get_lane_indices() < node.size - index, load(keys, index), -1), zero
        if node.classes == 0:
            moment = zero
            for i in range(node.size):
                goes_left = cuts >= keys[i]
                left = where(goes_left, left + packed[2 * i], left)
                moment = where(goes_left, moment + packed[2 * i + 1], moment)
            surplus = _compute_squared_surplus(
                moment, space.sums[1], space.fractions[1], left, node_weight - left
            )
        else:
            start = 0
            for lane in range(node.classes):
                lane_sum, stop = zero, int64(space.run_ends[lane])
                for i in range(start, stop):
                    lane_sum = where(
                        cuts >= keys[i], lane_sum + packed[2 * i + (lane & 1)], lane_sum
                    )
                store(space.carries, lane * LANES, lane_sum)
                left += lane_sum
                start = stop
            surplus = broadcast(0, float32)
            for lane in range(node.classes):
                lane_sum = load(space.carries, lane * LANES)
                surplus += _compute_squared_surplus(
                    lane_sum, space.sums[lane], space.fractions[lane], left, node_weight - left
                )
        scores = _compute_scores(surplus, left, node_weight - left)
        if node.min_leaf_rows > 1:
            left_rows = zero
            for i in range(node.size):
                left_rows = where(cuts >= keys[i], left_rows + 1, left_rows)
            scores = _mask_small_leaves(node, scores, left_rows)
        better = (scores > best) | ((scores == best) & (cuts < best_bin))
        best_bin = where(better, cuts, best_bin)
        best = simd.select_max(scores, best)
    top = simd.reduce_max(best)
    return top, int64(simd.reduce_min(where(best == top, best_bin, NO_BIN)))
