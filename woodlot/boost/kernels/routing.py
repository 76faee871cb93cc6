"""Sends a shard's rows down splits, 64 at a time. Each row holds the number of its leaf."""

from typing import Any

from woodlot.boost.kernels.layout import CUT, FEATURE, FLAGS, LEAF, MOVES_RIGHT, SET
from woodlot.kernels.cpu import compaction, masks, simd
from woodlot.kernels.cpu.casts import int32, int64, uint8, uint16
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.masks import WORD
from woodlot.kernels.cpu.pointers import advance, cast_pointer, to_pointer
from woodlot.kernels.cpu.simd import LANES
from woodlot.kernels.cpu.thread_pool import create_record_dtype
from woodlot.kernels.flags import IS_SET, MISSING_RIGHT, WIDE

SHARD = create_record_dtype(
    "rows first_row block cells columns features bins leaves wide_leaves "
    "eligible drawn validation_bits moved "
    "targets weights scores stride normalisers pairs outputs loss has_labels "
    "packed groups group_count sources codes total_cells tables table_size scratch "
    "row_starts row_cells column_starts column_rows zero_bins given_pairs "
    "splits split_width split_count first_new out slots flags "
    "values updated next draw_key draw_level reports prefixes leaf_count shift",
    "parameter gradient_scale hessian_scale",
)
"""The arguments of the tasks on a shard's rows, which `CpuShard` sets."""

_UNROLLED_ROWS = 2
BLOCK = WORD * WORD
"""The maximum rows that a lane takes at once: one word has a bit for each of their words."""
SCRATCH = 8 * BLOCK
"""A lane's int64 words: three blocks of row numbers, a block's bits, float64 blocks, and a block
of a sparse column's cells."""
BITS, FLOATS, _CELLS = 3 * BLOCK // 2, 2 * BLOCK, 7 * BLOCK


@inlined
def get_scratch(job: Any, lane: int) -> Any:
    """Returns a pointer to the scratch memory of `lane`."""
    return advance(to_pointer(job.scratch, int64), lane * SCRATCH)


@inlined
def _move_rows(cells: Any, split: Any, new: int, leaves: Any, word_count: int, moved: Any) -> None:
    leaf, cut, flags = int64(split[LEAF]), int64(split[CUT]), int64(split[FLAGS])
    flip = 0 if flags & MOVES_RIGHT else -1
    if flags & IS_SET:
        for word in range(word_count):
            members = left = masks.compare_equal(leaves, word * WORD, leaf)
            right = 0
            while left:
                bit_index = masks.find_lowest_bit(left)
                cell = int64(cells[word * WORD + bit_index])
                right |= (int64(split[SET + (cell >> 5)]) >> (cell & 31) & 1) << bit_index
                left &= left - 1
            moved[word] = bits = members & (right ^ flip)
            masks.store_where(leaves, word * WORD, bits, new)
        return
    for word in range(word_count):
        right = masks.compare_greater(cells, word * WORD, cut, flags & MISSING_RIGHT)
        moved[word] = bits = masks.compare_equal(leaves, word * WORD, leaf) & (right ^ flip)
        masks.store_where(leaves, word * WORD, bits, new)


@subroutine
def _expand_column(job: Any, feature: int, first: int, word_count: int, cells: Any) -> None:
    """Fills `cells` with the bins of the sparse column `feature`, from row `first` on."""
    rows, starts = to_pointer(job.column_rows, int32), to_pointer(job.column_starts, int64)
    zero_bin = to_pointer(job.zero_bins, int64)[feature]
    for i in range(word_count * WORD):
        cells[i] = zero_bin
    low, high = starts[feature], starts[feature + 1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < first else (low, middle)
    while low < starts[feature + 1] and rows[low] < first + word_count * WORD:
        cells[rows[low] - first], low = to_pointer(job.cells, uint16)[low], low + 1


@inlined
def _route(
    job: Any, split_index: int, first: int, leaves: Any, word_count: int, moved: Any, scratch: Any
) -> None:
    split = advance(to_pointer(job.splits, int32), split_index * job.split_width)
    column = advance(to_pointer(job.columns, int64), split[FEATURE])
    new = job.first_new + split_index
    if job.column_starts or column[2 * job.features] & WIDE:
        wide_cells = advance(to_pointer(job.cells + column[0], uint16), first)
        if job.column_starts:
            wide_cells = cast_pointer(advance(scratch, _CELLS), uint16)
            _expand_column(job, int64(split[FEATURE]), first, word_count, wide_cells)
        _move_rows(wide_cells, split, new, leaves, word_count, moved)
    else:
        cells = advance(to_pointer(job.cells + column[0], uint8), first)
        _move_rows(cells, split, new, leaves, word_count, moved)


@subroutine
def route(job: Any, split_index: int, first: int, moved: Any, scratch: Any) -> None:
    """Applies split `split_index` to the block at row `first`, and marks its rows in `moved`."""
    word_count = count_block_words(job, first)
    if job.wide_leaves:
        wide_leaves = advance(to_pointer(job.leaves, uint16), first)
        _route(job, split_index, first, wide_leaves, word_count, moved, scratch)
    else:
        leaves = advance(to_pointer(job.leaves, uint8), first)
        _route(job, split_index, first, leaves, word_count, moved, scratch)


@subroutine
def list_leaf_rows(job: Any, leaf: int, rows: Any) -> None:
    """Fills `rows` with the drawn rows of `leaf`."""
    count = 0
    for first in range(0, job.rows, WORD):
        if job.wide_leaves:
            bits = masks.compare_equal(to_pointer(job.leaves, uint16), first, leaf)
        else:
            bits = masks.compare_equal(to_pointer(job.leaves, uint8), first, leaf)
        bits &= to_pointer(job.drawn, int64)[first // WORD]
        while bits:
            rows[count], count, bits = (
                first + masks.find_lowest_bit(bits),
                count + 1,
                bits & bits - 1,
            )


@inlined
def get_leaf(job: Any, row: int) -> int:
    """Returns the index of the leaf that holds `row`."""
    return int64(
        to_pointer(job.leaves, uint16)[row]
        if job.wide_leaves
        else to_pointer(job.leaves, uint8)[row]
    )


@subroutine
def list_rows(
    bits: Any, filter_bits: Any, first: int, word_count: int, rows: Any, count: int
) -> int:
    """Appends the rows set in both `bits` and `filter_bits` to `rows`. Returns the new `count`."""
    total = filled = 0
    for word in range(word_count):
        selected = bits[word] & filter_bits[word]
        total, filled = total + masks.count_bits(selected), filled | int64(selected != 0) << word
    dense = total > _UNROLLED_ROWS * masks.count_bits(filled) and (
        compaction.has_avx512() or compaction.has_avx2()
    )
    while filled:
        word, filled = masks.find_lowest_bit(filled), filled & filled - 1
        selected, start = bits[word] & filter_bits[word], first + word * WORD
        if dense:
            for part in range(0, WORD, LANES):
                mask = masks.as_lanes(selected >> part)
                numbers = simd.get_lane_indices() + (start + part)
                if compaction.has_avx512():
                    simd.store(rows, count, compaction.compress(numbers, mask))
                else:
                    compaction.store_compressed(rows, count, numbers, mask)
                count += simd.count(mask)
        else:
            for _ in range(_UNROLLED_ROWS):  # Without a branch, for as many as most words have.
                rows[count] = start + masks.find_lowest_bit(selected)
                count, selected = count + (selected != 0), selected & selected - 1
            while selected:
                rows[count] = start + masks.find_lowest_bit(selected)
                count, selected = count + 1, selected & selected - 1
    return count


@inlined
def count_block_words(job: Any, first: int) -> int:
    """Returns the 64-row words in the block that starts at row `first`."""
    return (min(job.block, job.rows - first) + WORD - 1) // WORD
