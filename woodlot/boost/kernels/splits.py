"""Finds a leaf's best split on one feature. All sums here are in the tree's integer units."""

from typing import Any

from woodlot.boost.kernels.layout import CUT, FEATURE, FLAGS, SET
from woodlot.kernels.cpu.casts import float32, float64, int32, int64
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.pointers import (
    advance,
    bits_double,
    choose,
    double_bits,
    float_bits,
    to_pointer,
)
from woodlot.kernels.cpu.sorting import sort
from woodlot.kernels.cpu.thread_pool import create_record_dtype
from woodlot.kernels.flags import IS_SET, MISSING_RIGHT

GROWER = create_record_dtype(
    "features bins widest starts categorical monotone sampled_feature_count tried key max_leaves "
    "budget max_depth min_leaf_rows min_category_rows histograms slots ranking states scratch "
    "lane_sums lane_splits candidates splits split_width first_new leaf_count "
    "lane_features group_words feature_groups leaf_groups cells columns "
    "max_listed_rows listed_rows entries",
    "l1 l2 min_hessian category_smoothing category_l2 "
    "unscaled_l1 unscaled_l2 unscaled_min_hessian gradient_scale hessian_scale",
)
"""The arguments of the grower's tasks, which `TreeBuilder` sets."""

G, H, ROWS, LOW, HIGH, DEPTH, OPEN, PARENT_GAIN, FIRST_LISTED, BEST = range(10)
GAIN, LEFT_G, LEFT_H, LEFT_ROWS, CANDIDATE_WORDS = range(5)
STATE = BEST + CANDIDATE_WORDS
"""A leaf's int64 words: its sums, the bits of its value's bounds, where its rows
are listed or else -1, and its best split's sums."""
SCRATCH_PLANES = 12
"""A lane's scratch has this many times `widest` words. The searches of this module use five."""


@inlined
def _to_float(value: int) -> float:
    """As `float64(value)`, from operations that AVX2 vectorises. Only the last one rounds."""
    high = bits_double((value >> 32) + 0x4538000000000000) - 1.5 * 2.0**84
    return high + (bits_double(value & 0xFFFFFFFF | 0x4330000000000000) - 2.0**52)


@inlined
def _shrink_gradient(gradient: Any, l1: float) -> Any:
    size = abs(gradient) - l1
    size = size if size > 0 else 0.0
    return size if gradient < 0 else -size


@inlined
def compute_step(gradient: Any, hessian: Any, l1: float, low: float, high: float) -> Any:
    """Returns the Newton step, clipped to `low` and `high`. `hessian` includes the L2 penalty."""
    value = _shrink_gradient(gradient, l1) / hessian
    value = low if value < low else value
    return high if value > high else value


@inlined
def _compute_step_score(gradient: Any, hessian: Any, l1: float, value: Any) -> Any:
    return -value * (2.0 * gradient + hessian * value) - 2.0 * l1 * abs(value)


@inlined
def _find_first(counts: Any, start: int, stop: int, minimum: int) -> int:
    """Returns the first index from `start` where the rising `counts` reach `minimum`, or `stop`."""
    size = stop - start
    while size > 0:
        half = size >> 1
        is_below = counts[start + half] < minimum
        start, size = choose(is_below, start + size - half, start), half
    return start


@inlined
def _score_cuts(
    job: Any,
    state: Any,
    sums: Any,
    stride: int,
    stop: int,
    skips_missing: bool,
    l2: float,
    sign: int,
    out: Any,
) -> tuple[int, int]:
    """Writes the bits of each cut's score to `out`, from prefix `sums`.

    Returns their maximum, and the first of the cuts, which are those that leave enough rows.
    """
    hessians, counts = advance(sums, stride), advance(sums, 2 * stride)
    g0, h0, c0 = (sums[0], hessians[0], counts[0]) if skips_missing else (0, 0, 0)
    gradient, hessian, l1, best = float64(state[G]), float64(state[H]), job.l1, 0
    min_count, max_count = job.min_leaf_rows + c0, state[ROWS] - job.min_leaf_rows + c0
    min_hessian, low, high = job.min_hessian, bits_double(state[LOW]), bits_double(state[HIGH])
    is_unconstrained = not sign and low == -high == -1e300
    first, stop = (
        _find_first(counts, 1, stop, min_count),
        _find_first(counts, 1, stop, max_count + 1),
    )
    for cut in range(first, stop):
        gl, hl = _to_float(sums[cut] - g0), _to_float(hessians[cut] - h0)
        gr, hr = gradient - gl, hessian - hl
        fits = (hl >= min_hessian) & (hr >= min_hessian)
        hl, hr = hl + l2, hr + l2
        if is_unconstrained:
            a, b = abs(gl) - l1, abs(gr) - l1
            a, b = a if a > 0 else 0.0, b if b > 0 else 0.0
            score = (a * a * hr + b * b * hl) / (hl * hr)
        else:
            left, right = compute_step(gl, hl, l1, low, high), compute_step(gr, hr, l1, low, high)
            fits &= (right - left) * sign >= 0
            score = _compute_step_score(gl, hl, l1, left) + _compute_step_score(gr, hr, l1, right)
        out[cut] = bits = double_bits(score) if fits else 0
        best = max(best, bits)
    return best, first


@subroutine
def _find_better_cut(
    job: Any,
    state: Any,
    sums: Any,
    stride: int,
    stop: int,
    skips_missing: bool,
    l2: float,
    sign: int,
    scores: Any,
    best_sums: Any,
) -> int:
    """Returns the best cut and updates `best_sums` if it scores higher; else returns 0."""
    best, cut = _score_cuts(job, state, sums, stride, stop, skips_missing, l2, sign, scores)
    if best <= best_sums[GAIN]:
        return 0
    while scores[cut] != best:
        cut += 1
    best_sums[GAIN] = best
    for plane in range(3):
        best_sums[LEFT_G + plane] = (
            sums[plane * stride + cut] - sums[plane * stride] * skips_missing
        )
    last, counts = cut, advance(sums, 2 * stride)
    while last + 1 < stop and counts[last + 1] == counts[cut]:
        last += 1
    return (cut + last) // 2  # The middle of the bins that hold none of this leaf's rows.


@subroutine
def try_number(
    job: Any,
    state: Any,
    feature: int,
    sums: Any,
    stride: int,
    bins: int,
    scratch: Any,
    best_sums: Any,
    split: Any,
) -> None:
    """Tries each cut of the `bins` prefix `sums`, and updates `best_sums` and `split`."""
    sign, missing = to_pointer(job.monotone, int64)[feature], sums[2 * stride] > 0
    for side in range(1 + missing):
        stop = bins - 1 + side
        cut = _find_better_cut(
            job, state, sums, stride, stop, side == 1, job.l2, sign, scratch, best_sums
        )
        if cut:
            right = side == 1 if missing else 2 * best_sums[LEFT_ROWS] < state[ROWS]
            split[FEATURE], split[CUT], split[FLAGS] = feature, cut, MISSING_RIGHT * right
            for word in range(SET, job.split_width):
                split[word] = 0


@subroutine
def try_categories(
    job: Any,
    state: Any,
    feature: int,
    sums: Any,
    stride: int,
    bins: int,
    scratch: Any,
    best_sums: Any,
    split: Any,
) -> None:
    """Sorts categories by their shrunken steps, and tries each prefix. Rare ones join bin 0."""
    capacity, size = job.widest, 0
    order, running = advance(scratch, capacity), advance(scratch, 2 * capacity)
    mean, row_hessian = state[G] / max(1, state[H]), state[H] / state[ROWS]
    g, h, rows = state[G], state[H], state[ROWS]
    for cell in range(bins - 1, -1, -1):
        bin_sums = sums[cell], sums[stride + cell], sums[2 * stride + cell]
        if cell == 0:
            bin_sums = g, h, rows
        if bin_sums[2] >= (job.min_category_rows if cell else 1):
            surplus = (bin_sums[0] - bin_sums[1] * mean) / (
                bin_sums[1] + job.category_smoothing * row_hessian + 1.0
            )
            bits = int64(float_bits(float32(surplus)))
            order[size], size = (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | cell, size + 1
            if cell:
                g, h, rows = g - bin_sums[0], h - bin_sums[1], rows - bin_sums[2]
    sort(order, size)
    for plane in range(3):
        total = running[plane * capacity] = 0
        for rank in range(size):
            cell = order[rank] & 0xFFFFFFFF
            total += sums[plane * stride + cell] if cell else (g, h, rows)[plane]
            running[plane * capacity + rank + 1] = total
    l2 = job.l2 + job.category_l2 * row_hessian * (size > 2)
    cut = _find_better_cut(job, state, running, capacity, size, False, l2, 0, scratch, best_sums)
    if not cut:
        return
    rare_right = 2 * best_sums[LEFT_ROWS] < state[ROWS]
    for rank in range(size):
        if order[rank] & 0xFFFFFFFF == 0:
            rare_right = rank >= cut
    for word in range(SET, job.split_width):
        split[word] = 0
    for cell in range(bins if rare_right else 0):
        split[SET + (cell >> 5)] |= 1 << (cell & 31)
    for rank in range(size):
        cell = order[rank] & 0xFFFFFFFF
        split[SET + (cell >> 5)] ^= ((rank >= cut) != rare_right) << (cell & 31)
    split[FEATURE], split[CUT], split[FLAGS] = feature, 0, IS_SET | MISSING_RIGHT * rare_right


@inlined
def get_leaf_state(job: Any, leaf: int) -> Any:
    """Returns a pointer to the `STATE` words of `leaf`."""
    return advance(to_pointer(job.states, int64), leaf * STATE)


@inlined
def get_lane_candidate(job: Any, lane: int, leaf: int) -> Any:
    """Returns the sums and the words of the best split that `lane` has found for `leaf`."""
    index = lane * job.max_leaves + leaf
    split = advance(to_pointer(job.lane_splits, int32), index * job.split_width)
    return advance(to_pointer(job.lane_sums, int64), index * CANDIDATE_WORDS), split


@inlined
def compute_unsplit_score(job: Any, state: Any) -> float:
    """Returns the score of the leaf with `state`, which a split must exceed."""
    gradient, hessian = float64(state[G]), state[H] + job.l2 + 1e-300
    value = compute_step(
        gradient, hessian, job.l1, bits_double(state[LOW]), bits_double(state[HIGH])
    )
    return abs(_compute_step_score(gradient, hessian, job.l1, value))
