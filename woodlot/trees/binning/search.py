"""Sorts a sample of a column, and finds the bin of each value."""

from typing import Any

import numpy as np

from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import int64, uint16, uint64
from woodlot.kernels.cpu.compiler import inlined, kernel
from woodlot.kernels.cpu.pointers import advance, cast_pointer, choose, get_pointer, prefetch
from woodlot.kernels.cpu.simd import LANES, load

_TILE = 64
_PREFETCH_DISTANCE = 16
DIGIT_BITS = 11
DIGITS = 1 << DIGIT_BITS
PASS_COUNT = -(-32 // DIGIT_BITS)


@kernel
def gather_columns(
    values: np.ndarray, row_step: int, feature_step: int, rows: np.ndarray, out: np.ndarray
) -> None:
    """Copies `rows` of a few columns, each into a row of `out`, reading each cache line once."""
    size, width = rows.size, out.shape[0]
    for i in range(size):
        prefetch_offset = get_pointer(rows)[min(i + _PREFETCH_DISTANCE, size - 1)] * row_step
        prefetch(get_pointer(values), prefetch_offset)
        prefetch(get_pointer(values), prefetch_offset + (width - 1) * feature_step)
        row = advance(get_pointer(values), get_pointer(rows)[i] * row_step)
        for feature in range(width):
            get_pointer(out)[feature * size + i] = row[feature * feature_step]


@inlined
def _get_digit(item: Any, pass_index: int) -> Any:
    return int64(uint64(item) >> uint64(32 + pass_index * DIGIT_BITS)) & DIGITS - 1


@kernel
def sort_floats(
    bits: np.ndarray,
    buffers: np.ndarray,
    counts: np.ndarray,
    ordered: np.ndarray,
    order: np.ndarray,
) -> None:
    """Radix-sorts floats, given as integer `bits`, into `ordered` and `order`. NaNs go to the ends.

    The sort is stable, and many times faster than NumPy's stable sort. Each item in `buffers` holds
    32 bits of a value above its row index, so a float64 takes two rounds.
    """
    size, width = bits.size, 8 * bits.itemsize
    source = get_pointer(buffers)
    target = advance(get_pointer(buffers), size)
    sign = int64(1) << width - 1
    for shift in range(0, width if size else 0, 32):
        for index in range(counts.size):
            get_pointer(counts)[index] = 0
        for i in range(size):
            row = source[i] & 0xFFFFFFFF if shift else i
            value = int64(get_pointer(bits)[row])
            source[i] = item = choose(value < 0, ~value, value ^ sign) >> shift << 32 | row
            for pass_index in range(PASS_COUNT):
                get_pointer(counts)[pass_index * DIGITS + _get_digit(item, pass_index)] += 1
        for pass_index in range(PASS_COUNT):
            starts, start = advance(get_pointer(counts), pass_index * DIGITS), 0
            if starts[_get_digit(source[0], pass_index)] == size:
                continue
            for digit in range(DIGITS):
                start, starts[digit] = start + starts[digit], start
            for i in range(size):
                item = source[i]
                digit = _get_digit(item, pass_index)
                index = starts[digit]
                starts[digit], target[index] = index + 1, item
            source, target = target, source
    for i in range(size):
        row = source[i] & 0xFFFFFFFF
        get_pointer(ordered)[i], get_pointer(order)[i] = get_pointer(bits)[row], row


@inlined
def _find_bin(tree: Any, levels: int, value: Any) -> Any:
    index, start, nodes = simd.count(load(tree, 0) < value), 1, LANES
    for _ in range(levels - 1):
        index = index * LANES + simd.count(load(tree, (start + index) * LANES) < value)
        start, nodes = start + nodes, nodes * LANES
    return choose(value == value, index + 1, 0)


@kernel
def bin_values(
    values: np.ndarray,
    size: int,
    row_step: int,
    feature_step: int,
    trees: np.ndarray,
    descriptors: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Bins a matrix with any strides into `cells`, by tiles of rows so that each is read once.

    A feature's edges form a 16-ary search tree, stored level by level. Each row of `descriptors`
    holds the tree's offset, its level count, the cells' offset, and whether they are wide.
    """
    for first in range(0, size, _TILE):
        stop = min(first + _TILE, size)
        for feature in range(descriptors.shape[0]):
            x = advance(get_pointer(values), feature * feature_step)
            if feature_step == 1:  # The next tile's rows, a part for each feature.
                for index in range(0, _TILE, 8):
                    prefetch(get_pointer(values), stop * row_step + feature * _TILE + index)
            tree = advance(get_pointer(trees), descriptors[feature, 0])
            levels = descriptors[feature, 1]
            out = advance(get_pointer(cells), descriptors[feature, 2])
            if descriptors[feature, 3]:
                for i in range(first, stop):
                    cast_pointer(out, uint16)[i] = _find_bin(tree, levels, x[i * row_step])
            elif tree[1] == np.inf and levels == 1:  # One edge, as between 0 and 1.
                edge = tree[0]
                for i in range(first, stop):
                    out[i] = int64(x[i * row_step] > edge) + int64(
                        x[i * row_step] == x[i * row_step]
                    )
            elif levels == 1:
                for i in range(first, stop):
                    out[i] = _find_bin(tree, 1, x[i * row_step])
            else:
                for i in range(first, stop):
                    out[i] = _find_bin(tree, 2, x[i * row_step])
