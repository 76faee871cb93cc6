"""Finds the best set of categories: sorts them by their mean target, then tries each prefix.

A free choice among many categories overfits, so its score is reduced by the score expected by
chance. Otherwise a high-cardinality column would win at every node.
"""

from typing import Any

from woodlot.forest.grow.cpu.histograms import clear, count_planes, get_plane_stride
from woodlot.forest.grow.cpu.thresholds import scan_histogram
from woodlot.forest.grow.cpu.workspace import Node, Workspace
from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import float32, int32, int64
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.pointers import advance, cast_pointer, float_bits
from woodlot.kernels.cpu.simd import LANES, broadcast, convert, load, store, where
from woodlot.kernels.cpu.sorting import sort

LEFT, RIGHT = 1, 2


@inlined
def _load_lane(pairs: Any, lane: int, stride: int, index: int) -> Any:
    start = 2 * ((lane >> 1) * stride + index) + (lane & 1)
    return simd.take_even(load(pairs, start), load(pairs, start + LANES))


@subroutine
def scan_categories(space: Workspace, node: Node, bin_count: int, min_score: Any) -> Any:
    """Returns the best set's score, or -1 unless above `min_score`. Writes it to `space.sides`."""
    pairs, stride = cast_pointer(space.histogram, int32), get_plane_stride(bin_count)
    weights = cast_pointer(advance(space.ranking, stride), int32)
    present = 0
    for bin_index in range(0, bin_count, LANES):
        weight = broadcast(0, int32)
        for lane in range(max(1, node.classes)):
            weight += _load_lane(pairs, lane, stride, bin_index)
        store(weights, bin_index, weight)
        present += simd.count(weight > 0)
    if present < 3:
        return float32(-1)

    # No set can explain more than the categories do one by one.
    ceiling, max_explained, leading = 0.0, -1.0, 1
    for lane in range(0 if node.classes else 1, max(2, node.classes)):
        between = broadcast(0, float32)
        for bin_index in range(0, bin_count, LANES):
            w = convert(load(weights, bin_index), float32)
            surplus = (
                convert(_load_lane(pairs, lane, stride, bin_index), float32)
                - w * space.fractions[lane]
            )
            between += where(w > 0, surplus * surplus / w, 0)
        explained = simd.reduce_sum(between) / node.weight
        ceiling += explained
        if explained > max_explained:
            max_explained, leading = explained, lane
    penalty = (present - 1) * node.noise / max(1, node.classes - 1)
    min_score = max(min_score, float32(0))
    if ceiling - penalty <= min_score:
        return float32(-1)

    ranked_count = 0
    for bin_index in range(bin_count):
        if weights[bin_index]:
            lane_sum = pairs[2 * ((leading >> 1) * stride + bin_index) + (leading & 1)]
            bits = int64(float_bits(lane_sum / weights[bin_index]))
            space.ranking[ranked_count] = (
                (bits if bits >= 0 else -(bits & 0x7FFFFFFF)) << 32
            ) + bin_index
            ranked_count += 1
    sort(space.ranking, present)
    counts, reordered_stride = advance(space.counts, stride), get_plane_stride(present)
    for rank in range(present):
        bin_index = space.ranking[rank] & 0xFFFFFFFF
        counts[rank] = space.counts[bin_index]
        for plane in range(count_planes(node)):
            space.reordered[plane * reordered_stride + rank] = space.histogram[
                plane * stride + bin_index
            ]
    raw, last = scan_histogram(space, node, space.reordered, counts, present, reordered_stride)
    clear(node, space.reordered, counts, reordered_stride)
    score = float32(raw - penalty)
    if score <= min_score:
        return float32(-1)

    left = 0
    for rank in range(last + 1):
        left += weights[space.ranking[rank] & 0xFFFFFFFF]
    for bin_index in range(bin_count):  # Categories that the node has not seen follow the majority.
        space.sides[bin_index] = LEFT if 2 * left >= node.weight else RIGHT
    for rank in range(present):
        space.sides[space.ranking[rank] & 0xFFFFFFFF] = LEFT if rank <= last else RIGHT
    return score
