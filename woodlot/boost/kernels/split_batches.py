"""Grows a tree in split batches, each of which splits the few leaves that gain most.

Workers exchange histograms once per batch, instead of once per leaf.
"""

from typing import Any

import numpy as np

from woodlot.boost.kernels.layout import FEATURE, FLAGS, LEAF, MOVES_RIGHT, NEEDS_HISTOGRAM
from woodlot.boost.kernels.splits import (
    BEST,
    CANDIDATE_WORDS,
    DEPTH,
    FIRST_LISTED,
    GAIN,
    HIGH,
    LEFT_G,
    LOW,
    OPEN,
    PARENT_GAIN,
    ROWS,
    STATE,
    G,
    H,
    compute_step,
    compute_unsplit_score,
    get_lane_candidate,
    get_leaf_state,
)
from woodlot.kernels.cpu.casts import float64, int32, int64, uint8
from woodlot.kernels.cpu.compiler import inlined, kernel, subroutine
from woodlot.kernels.cpu.draws import hash_counter, reduce_to_range
from woodlot.kernels.cpu.pointers import advance, bits_double, double_bits, to_pointer
from woodlot.kernels.cpu.sorting import sort

_MIN_BATCH_SPLITS, _MIN_GAIN_FRACTION = 3, 0.4
"""A batch makes up to half the remaining splits, or this minimum, and none below this fraction of
its best gain. 31 leaves then take 10 exchanges, and fit about 1% worse than leaf by leaf.
"""


@inlined
def compute_leaf_value(job: Any, state: Any) -> float:
    """Returns the Newton step of the leaf with `state`, in the tree's integer units."""
    low, high = bits_double(state[LOW]), bits_double(state[HIGH])
    return compute_step(float64(state[G]), state[H] + job.l2 + 1e-300, job.l1, low, high)


@inlined
def get_split_words(address: int, job: Any, index: int) -> Any:
    """Returns a pointer to split `index` of the array at `address`."""
    return advance(to_pointer(address, int32), index * job.split_width)


@inlined
def _get_groups(address: int, job: Any, index: int) -> Any:
    return advance(to_pointer(address, int64), index * job.group_words)


@inlined
def _has_common_group(job: Any, leaf: int, feature: int) -> bool:
    """Whether an interaction group holds `feature` and every feature on the path to `leaf`."""
    shared = 0
    for word_index in range(job.group_words):
        shared |= (
            _get_groups(job.leaf_groups, job, leaf)[word_index]
            & _get_groups(job.feature_groups, job, feature)[word_index]
        )
    return shared != 0


@subroutine
def _open_leaf(job: Any, leaf: int, node: int) -> bool:
    """Draws the features that `leaf` may split on, and returns whether it may split at all."""
    state = get_leaf_state(job, leaf)
    state[BEST + GAIN] = 0
    state[OPEN] = (
        state[ROWS] >= 2 * job.min_leaf_rows
        and state[H] >= 2 * job.min_hessian
        and state[DEPTH] < job.max_depth
    )
    state[FIRST_LISTED] = -1
    if job.sampled_feature_count < job.features or job.group_words:
        tried = advance(to_pointer(job.tried, uint8), leaf * job.features)
        remaining_count = job.sampled_feature_count
        for feature in range(job.features):
            bits = hash_counter(job.key, node * job.features + feature)
            tried[feature] = is_sampled = (
                reduce_to_range(bits, job.features - feature) < remaining_count
            )
            remaining_count -= is_sampled
            if job.group_words and state[DEPTH] and not _has_common_group(job, leaf, feature):
                tried[feature] = 0
    return state[OPEN] != 0


@subroutine
def open_root(job: Any, gradient: int, hessian: int, row_count: int) -> None:
    """Initialises the root's state from the sums of its rows."""
    state = get_leaf_state(job, 0)
    for index in range(STATE):
        state[index] = 0
    state[G], state[H], state[ROWS] = gradient, hessian, row_count
    state[LOW], state[HIGH] = double_bits(-1e300), double_bits(1e300)
    job.first_new, job.leaf_count = 0, 1
    _open_leaf(job, 0, 0)


@kernel
def initialize_root(grower: np.ndarray) -> None:
    """Initialises the root's state from its histogram."""
    job = grower[0]
    sums, gradient, hessian, row_count = to_pointer(job.histograms, int64), 0, 0, 0
    for cell in range(to_pointer(job.starts, int64)[1]):
        gradient, hessian = gradient + sums[cell], hessian + sums[job.bins + cell]
        row_count += sums[2 * job.bins + cell]
    open_root(job, gradient, hessian, row_count)


@subroutine
def _gather_candidates(job: Any, leaf: int, lane_count: int) -> None:
    """Keeps the best of the lanes' splits for `leaf`. Ties go to the first feature."""
    state, best = get_leaf_state(job, leaf), 0
    for lane in range(1, lane_count):
        if (
            get_lane_candidate(job, lane, leaf)[0][GAIN]
            > get_lane_candidate(job, best, leaf)[0][GAIN]
        ):
            best = lane
    best_sums, split = get_lane_candidate(job, best, leaf)
    if split[FEATURE] >= 0:
        for index in range(CANDIDATE_WORDS):
            state[BEST + index] = best_sums[index]
        state[BEST + GAIN] = double_bits(
            bits_double(best_sums[GAIN]) - compute_unsplit_score(job, state)
        )
        for word_index in range(job.split_width):
            get_split_words(job.candidates, job, leaf)[word_index] = split[word_index]


@subroutine
def _split_leaf(job: Any, leaf: int) -> None:
    new = job.leaf_count
    old_state = get_leaf_state(job, leaf)
    new_state = get_leaf_state(job, new)
    split = get_split_words(job.splits, job, new - 1)
    for word_index in range(job.split_width):
        split[word_index] = get_split_words(job.candidates, job, leaf)[word_index]
    moves_right = 2 * old_state[BEST + LEFT_G + ROWS] > old_state[ROWS]
    left, right = (old_state, new_state) if moves_right else (new_state, old_state)
    for plane in range(3):
        total, part = old_state[G + plane], old_state[BEST + LEFT_G + plane]
        left[G + plane], right[G + plane] = part, total - part
    new_state[LOW], new_state[HIGH], new_state[PARENT_GAIN] = (
        old_state[LOW],
        old_state[HIGH],
        old_state[BEST + GAIN],
    )
    for word_index in range(job.group_words):
        groups = _get_groups(job.feature_groups, job, int64(split[FEATURE]))[word_index]
        groups &= _get_groups(job.leaf_groups, job, leaf)[word_index] if old_state[DEPTH] else -1
        _get_groups(job.leaf_groups, job, leaf)[word_index] = groups
        _get_groups(job.leaf_groups, job, new)[word_index] = groups
    new_state[DEPTH] = old_state[DEPTH] = old_state[DEPTH] + 1
    sign = to_pointer(job.monotone, int64)[split[FEATURE]]
    if sign:
        lower, higher = (left, right) if sign > 0 else (right, left)
        lower[HIGH] = higher[LOW] = double_bits(
            (compute_leaf_value(job, left) + compute_leaf_value(job, right)) / 2
        )
    needs_histogram = _open_leaf(job, leaf, 2 * new - 1) | _open_leaf(job, new, 2 * new)
    split[LEAF], job.leaf_count = leaf, new + 1
    split[FLAGS] |= MOVES_RIGHT * moves_right | NEEDS_HISTOGRAM * needs_histogram


@subroutine
def _assign_slots(job: Any) -> None:
    """Assigns histogram slots to the new leaves, reusing those of leaves that cannot split."""
    ranking = to_pointer(job.ranking, int64)
    slots = to_pointer(job.slots, int64)
    remaining_count = job.budget - job.leaf_count
    min_gain = 1
    if 0 < remaining_count < job.first_new:
        for leaf in range(job.first_new):
            ranking[leaf] = get_leaf_state(job, leaf)[BEST + GAIN]
        sort(ranking, job.first_new)
        min_gain = max(1, ranking[job.first_new - remaining_count])
    taken = ranking
    for slot in range(job.leaf_count):
        taken[slot] = 0
    for leaf in range(job.first_new):
        if get_leaf_state(job, leaf)[BEST + GAIN] >= min_gain:
            taken[slots[leaf]] = 1
    for new in range(job.first_new, job.leaf_count):
        taken[slots[get_split_words(job.splits, job, new - 1)[LEAF]]] = 1
    slot = 0
    for new in range(job.first_new, job.leaf_count):
        while taken[slot]:
            slot += 1
        slots[new], slot = slot, slot + 1


@kernel
def apply_next_batch(grower: np.ndarray, lane_count: int) -> tuple[int, bool]:
    """Applies the next splits. Returns the leaf count, and whether the tree keeps growing."""
    job = grower[0]
    for new in range(job.first_new, job.leaf_count):
        parent_split = get_split_words(job.splits, job, new - 1)
        if not new or parent_split[FLAGS] & NEEDS_HISTOGRAM:
            _gather_candidates(job, new, lane_count)
            _gather_candidates(job, int64(parent_split[LEAF]) if new else 0, lane_count)
    job.first_new = earlier = job.leaf_count
    min_gain, has_split = 0.0, False
    remaining_count = job.budget - earlier
    for _ in range(min(remaining_count, max(_MIN_BATCH_SPLITS, remaining_count // 2))):
        best = 0
        for leaf in range(earlier):
            if get_leaf_state(job, leaf)[BEST + GAIN] > get_leaf_state(job, best)[BEST + GAIN]:
                best = leaf
        gain = bits_double(get_leaf_state(job, best)[BEST + GAIN])
        if gain <= min_gain:
            break
        min_gain, has_split = max(min_gain, gain * _MIN_GAIN_FRACTION), True
        _split_leaf(job, best)
    _assign_slots(job)
    return job.leaf_count, has_split and job.leaf_count < job.budget
