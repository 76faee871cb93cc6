"""Builds the gradient histograms of the rows that each split moves.

A lane adds into its own table, with one 128-bit addition per cell: the gradient in one half, and
the hessian above a 16-bit count in the other. It flushes the table before the count can overflow.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from woodlot.boost.kernels.layout import FLAGS, NEEDS_HISTOGRAM
from woodlot.boost.kernels.routing import BLOCK, count_block_words, get_scratch, list_rows, route
from woodlot.kernels.cpu import thread_pool
from woodlot.kernels.cpu.casts import float32, int32, int64, uint8, uint16
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.masks import WORD
from woodlot.kernels.cpu.pointers import advance, cast_pointer, prefetch, to_pointer
from woodlot.kernels.flags import WIDE

BYTE_TABLE = 2 * 260
"""Words for each byte of a packed row. Not 4 KB, at which tables would evict one another."""
SPLITS_PER_PASS = 8
"""Splits that are applied to a block of rows while it is in the cache."""
UNINITIALIZED, _LOCKED, _INITIALIZED, SKIPPED = range(4)
"""The state of a split's histogram. None is built for a split whose leaves are searched by row."""
TABLE, CELLS, CODES, CODE_COUNT, DEFAULT_BIN, SOURCE_WORDS = range(6)
"""A feature's source. `TABLE` is the offset of its table, of which it clears `CELLS` cells.

A feature that shares a table has `CODE_COUNT` pairs of a code and a bin, at `CODES`; else `CODES`
is -1. Unless `DEFAULT_BIN` is -1, that bin takes all the rows that no other does.
"""
COUNT_BITS = 16
MAX_ROWS = 2**COUNT_BITS - 1
_PREFETCH_DISTANCE = 24
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_I64, 2)


@intrinsic
def load_entry(typing: Any, pairs: Any, row: Any, scales: Any) -> Any:
    """Returns what `row` adds to a cell, from its float32 gradient and hessian."""
    result = types.UniTuple(types.int64, 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), 2)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), floats.as_pointer())
        scaled = builder.fmul(
            builder.load(address, align=8), _build_vector(builder, args[2], floats)
        )
        integers = builder.sext(builder.fptosi(scaled, ir.VectorType(_I32, 2)), _PAIR)
        entry = builder.or_(builder.shl(integers, _PAIR([0, COUNT_BITS])), _PAIR([0, 1]))
        halves = [builder.extract_element(entry, _I32(half)) for half in range(2)]
        return context.make_tuple(builder, result, halves)

    return result(pairs, types.int64, scales), build


def _build_vector(builder: Any, pair: Any, vector_type: Any) -> Any:
    vector = vector_type(ir.Undefined)
    for half in range(2):
        vector = builder.insert_element(vector, builder.extract_value(pair, half), _I32(half))
    return vector


@intrinsic
def add_entry(typing: Any, table: Any, cell: Any, entry: Any) -> Any:
    """Adds `entry` to the two words of `table` at `cell`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(builder.bitcast(args[0], _PAIR.as_pointer()), [args[1]])
        total = builder.add(builder.load(address, align=16), _build_vector(builder, args[2], _PAIR))
        builder.store(total, address, align=16)

    return types.void(table, types.int64, entry), build


@intrinsic
def move_entry(typing: Any, source: Any, target: Any, total: Any) -> Any:
    """Adds the entry at `source` to `total`, and clears it. Stores the sum at `target`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (builder.bitcast(pointer, _PAIR.as_pointer()) for pointer in args[:2])
        result = builder.add(builder.load(first, align=16), _build_vector(builder, args[2], _PAIR))
        builder.store(_PAIR(None), first, align=16)
        builder.store(result, second, align=16)
        halves = [builder.extract_element(result, _I32(half)) for half in range(2)]
        return context.make_tuple(builder, total, halves)

    return total(source, target, total), build


@inlined
def _add_bytes(table: Any, cells: Any, count: int, entry: Any) -> Any:
    for byte in range(count):
        add_entry(advance(table, byte * BYTE_TABLE), int64(cells[byte]), entry)
    return advance(table, count * BYTE_TABLE), advance(cells, count)


@subroutine
def _accumulate_sparse(job: Any, rows: Any, count: int, table: Any) -> None:
    """Adds each row to the cells of its non-zero values, and to cell 0, which has the totals."""
    starts, cells = to_pointer(job.row_starts, int64), to_pointer(job.row_cells, int32)
    pairs, scales = (
        to_pointer(job.pairs, int64),
        (float32(job.gradient_scale), float32(job.hessian_scale)),
    )
    for i in range(count):
        row = int64(rows[i])
        prefetch(cells, starts[int64(rows[i + 4])])
        entry = load_entry(pairs, row, scales)
        add_entry(table, 0, entry)
        for index in range(starts[row], starts[row + 1]):
            add_entry(table, int64(cells[index]), entry)


@subroutine
def _accumulate(job: Any, rows: Any, count: int, table: Any) -> None:
    pairs, groups = to_pointer(job.pairs, int64), to_pointer(job.groups, int64)
    scales = float32(job.gradient_scale), float32(job.hessian_scale)
    for i in range(count, count + _PREFETCH_DISTANCE):
        rows[i] = 0
    if job.row_starts:
        _accumulate_sparse(job, rows, count, table)
        return
    for group in range(job.group_count):
        first, width = groups[group], groups[group + 1] - groups[group]
        packed = to_pointer(job.packed + first * job.rows, uint8)
        group_table = advance(table, first * BYTE_TABLE)
        for i in range(count):
            next_row, row = int64(rows[i + _PREFETCH_DISTANCE]), int64(rows[i])
            prefetch(pairs, next_row)
            prefetch(packed, next_row * width)
            prefetch(packed, next_row * width + width - 1)
            entry = load_entry(pairs, row, scales)
            cell_table = group_table
            cells = advance(packed, row * width)
            if width & 32:
                cell_table, cells = _add_bytes(cell_table, cells, 32, entry)
            if width & 16:
                cell_table, cells = _add_bytes(cell_table, cells, 16, entry)
            if width & 8:
                cell_table, cells = _add_bytes(cell_table, cells, 8, entry)
            if width & 4:
                cell_table, cells = _add_bytes(cell_table, cells, 4, entry)
            if width & 2:
                cell_table, cells = _add_bytes(cell_table, cells, 2, entry)
            if width & 1:
                _add_bytes(cell_table, cells, 1, entry)
    columns, sources = to_pointer(job.columns, int64), to_pointer(job.sources, int64)
    for feature in range(job.features):
        if columns[2 * job.features + feature] & WIDE:
            wide = to_pointer(job.cells + columns[feature], uint16)
            group_table = advance(table, sources[SOURCE_WORDS * feature + TABLE])
            for i in range(count):
                row = int64(rows[i])
                add_entry(group_table, int64(wide[row]), load_entry(pairs, row, scales))


@inlined
def _add_to_bin(out: Any, stride: int, gradient: int, word: int) -> None:
    out[0] += gradient
    out[stride] += word >> COUNT_BITS
    out[2 * stride] += word & MAX_ROWS


@subroutine
def _flush_table(job: Any, table: Any, slot: int) -> None:
    """Adds the table to the slot's histogram, feature by feature, and clears it."""
    flag, bins, spin_count = advance(to_pointer(job.flags, int64), slot), job.bins, 0
    state = thread_pool.load_acquire(flag)
    while state == _LOCKED or not thread_pool.compare_exchange(flag, state, _LOCKED):
        spin_count, state = thread_pool.back_off(spin_count), thread_pool.load_acquire(flag)
    out = advance(to_pointer(job.out, int64), 3 * bins * to_pointer(job.slots, int64)[slot])
    total_gradient = total_word = 0
    for cell in range(job.total_cells):
        total_gradient, total_word = (
            total_gradient + table[2 * cell],
            total_word + table[2 * cell + 1],
        )
    sizes = advance(to_pointer(job.columns, int64), job.features)
    for feature in range(job.features):
        source = advance(to_pointer(job.sources, int64), SOURCE_WORDS * feature)
        cells, size = advance(table, source[TABLE]), sizes[feature]
        hessians, counts = advance(out, bins), advance(out, 2 * bins)
        gradient, word = total_gradient, total_word
        mask = -int64(state != UNINITIALIZED)  # Masks out what an earlier tree left.
        if source[CODES] < 0:
            for cell in range(size):
                out[cell] = (out[cell] & mask) + cells[2 * cell]
                hessians[cell] = (hessians[cell] & mask) + (cells[2 * cell + 1] >> COUNT_BITS)
                counts[cell] = (counts[cell] & mask) + (cells[2 * cell + 1] & MAX_ROWS)
                gradient, word = gradient - cells[2 * cell], word - cells[2 * cell + 1]
        else:
            for cell in range(size):
                out[cell], hessians[cell] = out[cell] & mask, hessians[cell] & mask
                counts[cell] &= mask
            codes = advance(to_pointer(job.codes, uint8), 2 * source[CODES])
            for index in range(source[CODE_COUNT]):
                entry, cell = (
                    advance(cells, 2 * int64(codes[2 * index])),
                    int64(codes[2 * index + 1]),
                )
                _add_to_bin(advance(out, cell), bins, entry[0], entry[1])
                gradient, word = gradient - entry[0], word - entry[1]
        if source[DEFAULT_BIN] >= 0:
            _add_to_bin(advance(out, source[DEFAULT_BIN]), bins, gradient, word)
        for index in range(2 * source[CELLS]):
            cells[index] = 0
        out = advance(out, size)
    thread_pool.store_release(flag, _INITIALIZED)
    table[0] = table[1] = 0


@subroutine
def _accumulate_marked(job: Any, marked: Any, slot: int, lane: int, lane_count: int) -> None:
    table = advance(to_pointer(job.tables, int64), lane * job.table_size)
    rows, listed_count, added = cast_pointer(get_scratch(job, lane), int32), 0, 0
    for first in range(lane * job.block, job.rows, lane_count * job.block):
        bits = advance(marked, first // WORD)
        drawn = advance(to_pointer(job.drawn, int64), first // WORD)
        listed_count = list_rows(
            bits, drawn, first, count_block_words(job, first), rows, listed_count
        )
        if listed_count >= BLOCK:
            _accumulate(job, rows, listed_count, table)
            listed_count, added = 0, added + listed_count
            if added + 2 * BLOCK > MAX_ROWS:
                _flush_table(job, table, slot)
                added = 0
    _accumulate(job, rows, listed_count, table)
    _flush_table(job, table, slot)


def build_histograms(job: Any, lane: int, lane_count: int) -> None:
    """Builds a histogram for each split that needs one, or the root's if there are no splits."""
    flags = to_pointer(job.flags, int64)
    if not job.split_count and flags[0] != SKIPPED:
        _accumulate_marked(job, to_pointer(job.drawn, int64), 0, lane, lane_count)
    moved, words = to_pointer(job.moved, int64), job.stride // WORD
    for start in range(0, job.split_count, SPLITS_PER_PASS):
        count = min(SPLITS_PER_PASS, job.split_count - start)
        for first in range(lane * job.block, job.rows, lane_count * job.block):
            for index in range(count):
                marks = advance(moved, index * words + first // WORD)
                route(job, start + index, first, marks, get_scratch(job, lane))
        for iteration in range(count):
            # Lanes start at different splits, so that they seldom contend when flushing.
            index = (iteration + lane * count // lane_count) % count
            split_flags = to_pointer(job.splits, int32)[(start + index) * job.split_width + FLAGS]
            if split_flags & NEEDS_HISTOGRAM and flags[start + index] != SKIPPED:
                _accumulate_marked(
                    job, advance(moved, index * words), start + index, lane, lane_count
                )
