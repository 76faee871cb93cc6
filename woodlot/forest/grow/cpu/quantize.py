"""Sums a node's rows, and turns them into integers that histograms can add exactly."""

from typing import Any

from woodlot.forest.grow.cpu.workspace import SMALL_NODE_ROWS, Workspace
from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import float32, float64, int32, int64
from woodlot.kernels.cpu.compiler import inlined
from woodlot.kernels.cpu.pointers import (
    advance,
    bits_double,
    bits_float,
    cast_pointer,
    double_bits,
    float_bits,
    join_double,
)
from woodlot.kernels.cpu.simd import LANES, broadcast, convert, get_lane_indices, load, store, where

CHUNK = 512
"""Floats are summed in sixteen lanes over each chunk of rows, then chunk by chunk in float64."""


@inlined
def _compute_scale(total: Any) -> Any:
    """Returns the power of two that scales `total` to between 2**29 and 2**30."""
    exponent = int64(float_bits(total)) >> 23
    return bits_float(min(283 - exponent, 254) << 23)


@inlined
def sum_numbers(highs: Any, lows: Any, weights: Any, size: int) -> tuple[Any, Any, Any]:
    """Returns the weight, mean and range of float64 targets, given as `highs` and `lows`."""
    first = join_double(lows[0], highs[0])
    if size == 1:
        return float64(weights[0]), first, 0.0
    total, moments, minima, maxima = 0.0, 0.0, broadcast(first, float64), broadcast(first, float64)
    for start in range(0, size, CHUNK):
        weight, moment = broadcast(0, float64), broadcast(0, float64)
        for i in range(start, min(size, start + CHUNK), LANES):
            inside = get_lane_indices() < size - i
            low = where(inside, load(lows, i), lows[0])
            y = simd.join_doubles(low, where(inside, load(highs, i), highs[0]))
            w = convert(where(inside, load(weights, i), 0), float64)
            weight += w
            moment += w * y
            minima, maxima = simd.select_min(minima, y), simd.select_max(maxima, y)
        total += simd.reduce_sum(weight)
        moments += simd.reduce_sum(moment)
    bottom, top = simd.reduce_min(minima), simd.reduce_max(maxima)
    if bottom == top:
        return total, first, 0.0
    mean = moments / total
    return total, bottom if mean < bottom else top if mean > top else mean, top - bottom


@inlined
def sum_two_classes(targets: Any, weights: Any, size: int) -> tuple[Any, Any, Any]:
    """Returns the weight, the second class's fraction, and whether all `targets` are equal."""
    first = targets[0]
    if size == 1:
        return float64(weights[0]), float64(first), True
    total, moments, differing = 0.0, 0.0, 0
    for start in range(0, size, CHUNK):
        weight, moment = broadcast(0, float64), broadcast(0, float64)
        for i in range(start, min(size, start + CHUNK), LANES):
            inside = get_lane_indices() < size - i
            y = where(inside, load(targets, i), first)
            w = convert(where(inside, load(weights, i), 0), float64)
            weight += w
            moment += w * convert(y, float64)
            differing += simd.count(y != first)
        total += simd.reduce_sum(weight)
        moments += simd.reduce_sum(moment)
    if differing == 0:
        return total, float64(first), True
    return total, moments / total, False


@inlined
def sum_classes(space: Workspace, targets: Any, weights: Any, size: int) -> tuple[Any, int]:
    """Finds the run of rows of each class. Returns the weight, and the number of runs."""
    total, runs, index = 0.0, 0, 0
    while index < size:
        label, run_weight, match_count = targets[index], 0.0, LANES
        while match_count == LANES:
            weight, stop = broadcast(0, float64), index + CHUNK
            while match_count == LANES and index < stop:
                same = (get_lane_indices() < size - index) & (load(targets, index) == label)
                weight += convert(where(same, load(weights, index), 0), float64)
                match_count = simd.count(same)
                index += match_count
            run_weight += simd.reduce_sum(weight)
        space.run_ends[runs] = index
        space.run_weights[runs] = run_weight
        total += space.run_weights[runs]
        runs += 1
    return total, runs


@inlined
def _get_moment_buffer(space: Workspace, size: int) -> Any:
    """Returns the upper half of `packed`, where each moment is read before it is overwritten."""
    return advance(cast_pointer(space.packed, float32), size + LANES)


@inlined
def compute_numeric_moments(
    space: Workspace,
    highs: Any,
    lows: Any,
    weights: Any,
    size: int,
    mean: float,
    value_range: float,
) -> tuple[Any, Any]:
    """Stores each row's weighted deviation. Returns their absolute sum, and their scale.

    The scale follows the node's `value_range`, so float32 suffices whatever other nodes hold.
    """
    out, spread = _get_moment_buffer(space, size), 0.0
    deviation_scale = bits_double((2045 - (double_bits(value_range) >> 52)) << 52)
    for start in range(0, size, CHUNK):
        chunk = broadcast(0, float32)
        for i in range(start, min(size, start + CHUNK), LANES):
            deviation = (simd.join_doubles(load(lows, i), load(highs, i)) - mean) * deviation_scale
            moment = where(
                get_lane_indices() < size - i, convert(deviation, float32) * load(weights, i), 0
            )
            store(out, i, moment)
            chunk += simd.select_max(moment, moment * -1)
        spread += simd.reduce_sum(chunk)
    return spread, deviation_scale


@inlined
def compute_binary_moments(
    space: Workspace, targets: Any, weights: Any, size: int, mean: float
) -> Any:
    """As `compute_numeric_moments`, for two classes, which need no scale."""
    out, spread = _get_moment_buffer(space, size), 0.0
    for start in range(0, size, CHUNK):
        chunk = broadcast(0, float32)
        for i in range(start, min(size, start + CHUNK), LANES):
            moment = where(
                get_lane_indices() < size - i, (load(targets, i) - mean) * load(weights, i), 0
            )
            store(out, i, moment)
            chunk += simd.select_max(moment, moment * -1)
        spread += simd.reduce_sum(chunk)
    return spread


@inlined
def quantize_moments(
    space: Workspace, weights: Any, size: int, weight: float, spread: float, deviation_scale: float
) -> tuple[Any, Any, Any]:
    """Returns the integer weight, the node's noise, and the impurity that a score of 1 removes."""
    weight_scale = _compute_scale(weight)
    moment_scale = _compute_scale(spread)
    moments = _get_moment_buffer(space, size)
    out = cast_pointer(space.packed, int32)
    weight_sum, moment_sum, squares = broadcast(0, int32), broadcast(0, int32), 0.0
    for start in range(0, size, CHUNK):
        chunk = broadcast(0, float32)
        for i in range(start, min(size, start + CHUNK), LANES):
            inside = get_lane_indices() < size - i
            w = load(weights, i)
            moment = load(moments, i) * moment_scale
            low = convert(where(inside, simd.select_max(w * weight_scale, 1), 0), int32)
            high = convert(moment, int32)
            store(out, 2 * i, simd.zip_low(low, high))
            store(out, 2 * i + LANES, simd.zip_high(low, high))
            weight_sum += low
            moment_sum += high
            chunk += moment * moment
        squares += simd.reduce_sum(chunk)
    total = int64(simd.reduce_sum(weight_sum))
    space.sums[1] = simd.reduce_sum(moment_sum)
    space.fractions[1] = float32(space.sums[1]) / float32(total)
    ratio = float64(weight_scale) / moment_scale / deviation_scale
    return total, squares / (float64(total) * total), weight * ratio * ratio


@inlined
def quantize_classes(
    space: Workspace, weights: Any, class_count: int, weight: float
) -> tuple[Any, Any, Any]:
    """As `quantize_moments`, for a node whose runs `sum_classes` has found."""
    scale = _compute_scale(weight)
    out = cast_pointer(space.packed, int32)
    zero = broadcast(0, int32)
    total, start, squares, weighted_squares = 0, 0, 0.0, 0.0
    for run in range(class_count):
        stop, run_sum, fraction = int64(space.run_ends[run]), zero, space.run_weights[run] / weight
        run_squares = 0.0
        for first in range(start, stop, CHUNK):
            chunk = broadcast(0, float32)
            for i in range(first, min(stop, first + CHUNK), LANES):
                w = where(
                    get_lane_indices() < stop - i, simd.select_max(load(weights, i) * scale, 1), 0
                )
                quantized = convert(w, int32)
                low, high = (zero, quantized) if run & 1 else (quantized, zero)
                store(out, 2 * i, simd.zip_low(low, high))
                store(out, 2 * i + LANES, simd.zip_high(low, high))
                if i < SMALL_NODE_ROWS:
                    store(space.planes, i, broadcast(run >> 1, int32))
                run_sum += quantized
                chunk += w * w
            run_squares += simd.reduce_sum(chunk)
        squares += run_squares
        weighted_squares += run_squares * fraction
        space.sums[run] = simd.reduce_sum(run_sum)
        total += space.sums[run]
        start = stop
    space.sums[class_count] = 0
    purity = 0.0
    for run in range(class_count + 1):
        space.fractions[run] = float32(space.sums[run]) / float32(total)
        purity += space.fractions[run] * space.fractions[run]
    noise = squares * (1 + purity) - 2 * weighted_squares
    return total, noise / (float64(total) * total), weight
