"""Searches the leaves of a split batch: from their histograms, or directly from their rows.

A leaf with fewer rows than bins leaves most of a histogram empty. Its listed rows give the same
sums sooner, and only for the features that it may split on.
"""

from typing import Any

from woodlot.boost.kernels.histograms import COUNT_BITS, MAX_ROWS, add_entry, move_entry
from woodlot.boost.kernels.layout import CUT, FEATURE, FLAGS, LEAF, NEEDS_HISTOGRAM
from woodlot.boost.kernels.splits import (
    FIRST_LISTED,
    GAIN,
    OPEN,
    ROWS,
    SCRATCH_PLANES,
    compute_unsplit_score,
    get_lane_candidate,
    get_leaf_state,
    try_categories,
    try_number,
)
from woodlot.kernels.cpu.casts import int32, int64, uint8, uint16, uint64
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.masks import WORD, compare_equal, find_lowest_bit, store_where
from woodlot.kernels.cpu.pointers import advance, cast_pointer, double_bits, to_pointer
from woodlot.kernels.flags import WIDE


@inlined
def _is_searched(job: Any, leaf: int, feature: int) -> bool:
    is_tried = to_pointer(job.tried, uint8)[leaf * job.features + feature] != 0
    return is_tried and get_leaf_state(job, leaf)[OPEN] != 0


@inlined
def _search_histograms(job: Any, new: int, old: int, feature: int, lane: int, scratch: Any) -> None:
    """A numeric histogram holds prefix sums. The new leaf's is subtracted from its parent's."""
    starts, slots, bins = to_pointer(job.starts, int64), to_pointer(job.slots, int64), job.bins
    first, size = starts[feature], starts[feature + 1] - starts[feature]
    sums = advance(to_pointer(job.histograms, int64), 3 * bins * slots[new] + first)
    parent_sums = advance(sums, 3 * bins * (slots[old] - slots[new]))
    is_number = not to_pointer(job.categorical, uint8)[feature]
    g = h = c = 0
    for cell in range(size if is_number else 0):
        g, h, c = g + sums[cell], h + sums[bins + cell], c + sums[2 * bins + cell]
        sums[cell], sums[bins + cell], sums[2 * bins + cell] = g, h, c
    for plane in range(3 if new else 0):
        for cell in range(plane * bins, plane * bins + size):
            parent_sums[cell] -= sums[cell]
    for side in range(2 if new else 1):
        leaf, leaf_sums = (old, parent_sums) if side else (new, sums)
        if _is_searched(job, leaf, feature):
            state, (best, split) = get_leaf_state(job, leaf), get_lane_candidate(job, lane, leaf)
            if is_number:
                try_number(job, state, feature, leaf_sums, bins, size, scratch, best, split)
            else:
                try_categories(job, state, feature, leaf_sums, bins, size, scratch, best, split)


@inlined
def _add_listed_rows(job: Any, state: Any, cells: Any, table: Any, marks: Any) -> None:
    """Adds the leaf's rows to `table`, and sets the byte of each of their bins in `marks`."""
    rows = advance(to_pointer(job.listed_rows, int32), state[FIRST_LISTED])
    entries = advance(to_pointer(job.entries, int64), 2 * state[FIRST_LISTED])
    for i in range(state[ROWS]):
        cell = int64(cells[int64(rows[i])])
        add_entry(table, cell, (entries[2 * i], entries[2 * i + 1]))
        marks[cell] = 1


@subroutine
def _search_rows(job: Any, leaf: int, feature: int, lane: int, scratch: Any) -> None:
    """The lane's table and marks, in `scratch`, are zero before and after."""
    state, (best, split) = get_leaf_state(job, leaf), get_lane_candidate(job, lane, leaf)
    column, stride = advance(to_pointer(job.columns, int64), feature), job.widest
    sums, table = advance(scratch, 5 * stride), advance(scratch, 8 * stride)
    used_bins, marks = (
        advance(scratch, 10 * stride),
        cast_pointer(advance(scratch, 11 * stride), uint8),
    )
    if column[2 * job.features] & WIDE:
        _add_listed_rows(job, state, to_pointer(job.cells + column[0], uint16), table, marks)
    else:
        _add_listed_rows(job, state, to_pointer(job.cells + column[0], uint8), table, marks)
    size = column[job.features]
    if to_pointer(job.categorical, uint8)[feature]:
        for cell in range(size):
            sums[cell], entry = table[2 * cell], table[2 * cell + 1]
            sums[stride + cell], sums[2 * stride + cell] = entry >> COUNT_BITS, entry & MAX_ROWS
            table[2 * cell] = table[2 * cell + 1] = marks[cell] = 0
        try_categories(job, state, feature, sums, stride, size, scratch, best, split)
        return
    marks[0] = marks[1] = 1  # The missing values, and the first cut, as in a whole histogram.
    count, total, packed_sums = 0, (int64(0), int64(0)), advance(scratch, 2 * stride)
    for first in range(0, size, WORD):
        bits = compare_equal(marks, first, 1)
        store_where(marks, first, -1, 0)
        while bits:
            cell, bits = first + find_lowest_bit(bits), bits & bits - 1
            total = move_entry(advance(table, 2 * cell), advance(packed_sums, 2 * count), total)
            used_bins[count], count = cell, count + 1
    for index in range(count):
        sums[index], word = packed_sums[2 * index], uint64(packed_sums[2 * index + 1])
        sums[stride + index], sums[2 * stride + index] = (
            word >> uint64(COUNT_BITS),
            word & uint64(MAX_ROWS),
        )
    try_number(job, state, feature, sums, stride, count, scratch, best, split)
    if split[FEATURE] == feature:
        used_bins[count] = size
        split[CUT] = (used_bins[split[CUT]] + used_bins[split[CUT] + 1] - 1) // 2


def search_splits(job: Any, lane: int, lane_count: int) -> None:
    """Finds the best split of each leaf of the split batch, among the features of `lane`."""
    scratch = advance(to_pointer(job.scratch, int64), lane * SCRATCH_PLANES * job.widest)
    lane_features = to_pointer(job.lane_features, int64)
    for new in range(job.first_new, job.leaf_count):
        parent_split = advance(to_pointer(job.splits, int32), (new - 1) * job.split_width)
        if new and not parent_split[FLAGS] & NEEDS_HISTOGRAM:
            continue
        old = int64(parent_split[LEAF]) if new else 0
        for leaf in (new, old):
            # A gain within rounding error of zero counts as none.
            floor = compute_unsplit_score(job, get_leaf_state(job, leaf)) * (1 + 1e-12)
            get_lane_candidate(job, lane, leaf)[0][GAIN] = double_bits(floor)
            get_lane_candidate(job, lane, leaf)[1][FEATURE] = -1
        is_listed = get_leaf_state(job, new)[FIRST_LISTED] >= 0
        for feature in range(lane_features[lane], lane_features[lane + 1]):
            if not is_listed:
                _search_histograms(job, new, old, feature, lane, scratch)
            for side in range((2 if new else 1) if is_listed else 0):
                if _is_searched(job, old if side else new, feature):
                    _search_rows(job, old if side else new, feature, lane, scratch)
