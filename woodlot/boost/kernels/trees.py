"""The steps of a whole tree that Python calls. Each costs it one dispatch."""

from typing import Any

import numpy as np

from woodlot.boost.kernels import layout
from woodlot.boost.kernels.histograms import COUNT_BITS, SKIPPED, UNINITIALIZED, load_entry
from woodlot.boost.kernels.layout import EXPONENTS, LEAF, MAXIMA
from woodlot.boost.kernels.routing import list_leaf_rows
from woodlot.boost.kernels.scores import REPORT
from woodlot.boost.kernels.split_batches import (
    apply_next_batch,
    compute_leaf_value,
    get_split_words,
    initialize_root,
    open_root,
)
from woodlot.boost.kernels.splits import FIRST_LISTED, OPEN, PARENT_GAIN, ROWS, H, get_leaf_state
from woodlot.kernels.cpu.casts import float32, int32, int64
from woodlot.kernels.cpu.compiler import inlined, kernel, subroutine
from woodlot.kernels.cpu.masks import WORD, count_bits
from woodlot.kernels.cpu.pointers import advance, bits_double, to_pointer
from woodlot.kernels.cpu.thread_pool import run_prepared

_MIN_EXPONENT = -90


@inlined
def _compute_scale(bits: int) -> float:
    """Returns the power of two that scales the float32 with these `bits` into integer range."""
    return bits_double(layout.SCALED_BITS - max(_MIN_EXPONENT, (bits >> 23) - 126) + 1023 << 52)


@kernel
def start_tree(
    grower: np.ndarray, maxima: np.ndarray, budget: int, key: int
) -> tuple[float, float]:
    """Scales the penalties for the `maxima` of a report. Returns the two scales."""
    job = grower[0]
    job.gradient_scale, job.hessian_scale = _compute_scale(maxima[0]), _compute_scale(maxima[1])
    job.budget, job.key = budget, key
    job.l1, job.l2 = job.unscaled_l1 * job.gradient_scale, job.unscaled_l2 * job.hessian_scale
    job.min_hessian = max(1.0, job.unscaled_min_hessian * job.hessian_scale)
    return job.gradient_scale, job.hessian_scale


@subroutine
def _list_leaf(job: Any, shard: Any, leaf: int, first: int, count: int) -> tuple[int, int]:
    """Lists the `count` rows of `leaf` and their entries from `first` on. Returns their sums."""
    rows = advance(to_pointer(job.listed_rows, int32), first)
    entries, gradient, word = advance(to_pointer(job.entries, int64), 2 * first), 0, 0
    scales = float32(job.gradient_scale), float32(job.hessian_scale)
    list_leaf_rows(shard, leaf, rows)
    for i in range(count):
        entry = load_entry(to_pointer(shard.pairs, int64), int64(rows[i]), scales)
        entries[2 * i], entries[2 * i + 1] = entry
        gradient, word = gradient + entry[0], word + entry[1]
    return gradient, word >> COUNT_BITS


@subroutine
def _start_root(grower: np.ndarray, shard: Any, histograms: Any) -> None:
    job, row_count = grower[0], 0
    for word in range(shard.stride // WORD):
        row_count += count_bits(to_pointer(shard.drawn, int64)[word])
    if row_count <= job.max_listed_rows:
        gradient, hessian = _list_leaf(job, shard, 0, 0, row_count)
        open_root(job, gradient, hessian, row_count)
        get_leaf_state(job, 0)[FIRST_LISTED] = 0
        return
    shard.first_new, shard.split_count, shard.slots = 1, 0, job.slots
    to_pointer(shard.flags, int64)[0] = UNINITIALIZED
    run_prepared(*histograms)
    initialize_root(grower)


@subroutine
def _prepare_batch(job: Any, shard: Any, histograms: Any) -> None:
    """Routes the rows down the last batch, and builds its histograms or lists its leaves' rows."""
    first, flags = job.first_new, to_pointer(shard.flags, int64)
    shard.first_new, shard.split_count = first, job.leaf_count - first
    shard.slots, shard.splits = (
        job.slots + 8 * first,
        job.splits + 4 * (first - 1) * job.split_width,
    )
    for new in range(first, job.leaf_count):
        old = int64(get_split_words(job.splits, job, new - 1)[LEAF])
        row_count = get_leaf_state(job, new)[ROWS] + get_leaf_state(job, old)[ROWS]
        flags[new - first] = SKIPPED if row_count <= job.max_listed_rows else UNINITIALIZED
    run_prepared(*histograms)
    listed_count = 0
    for new in range(first, job.leaf_count):
        if flags[new - first] == SKIPPED:
            for leaf in (new, int64(get_split_words(job.splits, job, new - 1)[LEAF])):
                state = get_leaf_state(job, leaf)
                state[FIRST_LISTED] = listed_count
                if state[OPEN]:
                    _list_leaf(job, shard, leaf, listed_count, state[ROWS])
                    listed_count += state[ROWS]


@kernel
def grow_tree(
    grower: np.ndarray, search: Any, shard: np.ndarray, histograms: Any
) -> tuple[int, int]:
    """Grows a tree on a `shard` in this process, without returning to Python between batches.

    `search` and `histograms` are prepared jobs. Returns the leaf counts before and after the last
    batch, which the shard has yet to apply.
    """
    job, rows = grower[0], shard[0]
    rows.out, rows.split_width = job.histograms, job.split_width
    rows.gradient_scale, rows.hessian_scale = job.gradient_scale, job.hessian_scale
    _start_root(grower, rows, histograms)
    while True:
        run_prepared(*search)
        count, should_continue = apply_next_batch(grower, search[3])
        if not should_continue:
            return job.first_new, count
        _prepare_batch(job, rows, histograms)


@kernel
def describe_leaves(grower: np.ndarray, leaves: np.ndarray) -> None:
    """Fills `leaves`, with unscaled Newton steps as their values."""
    job = grower[0]
    ratio, unit = job.hessian_scale / job.gradient_scale, 1 / job.hessian_scale
    for leaf in range(job.leaf_count):
        state = get_leaf_state(job, leaf)
        leaves[leaf, layout.VALUE] = compute_leaf_value(job, state) * ratio
        leaves[leaf, layout.ROWS] = state[ROWS]
        leaves[leaf, layout.WEIGHT] = state[H] * unit
        leaves[leaf, layout.GAIN] = bits_double(state[PARENT_GAIN]) * ratio * ratio * unit


@kernel
def shrink_leaves(leaves: np.ndarray, rate: float, max_step: float, values: np.ndarray) -> None:
    """Multiplies the values of `leaves` by `rate`, clips them, and copies them to `values`."""
    for leaf in range(len(leaves)):
        value = max(min(leaves[leaf, layout.VALUE] * rate, max_step), -max_step)
        values[leaf] = leaves[leaf, layout.VALUE] = value


@kernel
def run_update(
    shard: np.ndarray,
    update: Any,
    splits: np.ndarray,
    first_new: int,
    values: np.ndarray,
    updated: int,
    request: tuple[int, int, int],
    report: np.ndarray,
) -> None:
    """Runs the prepared job `update` with these arguments, and merges its lanes into `report`."""
    job = shard[0]
    job.splits, job.first_new = splits.ctypes.data, first_new
    job.split_count, job.split_width = splits.shape
    job.values, job.updated = values.ctypes.data, updated
    job.next, job.draw_key, job.draw_level = request
    run_prepared(*update)
    for lane in range(update[3]):
        lane_report = advance(to_pointer(job.reports, int64), lane * REPORT)
        for index in range(MAXIMA):
            report[index] = max(report[index], lane_report[index])
        for index in range(MAXIMA, MAXIMA + EXPONENTS):
            report[index] += lane_report[index]
