"""Kernels that run once on a shard's rows, before the first tree."""

import numpy as np

from woodlot.boost.kernels.layout import SCALED_BITS
from woodlot.kernels.cpu.casts import float64, int64, uint8
from woodlot.kernels.cpu.compiler import inlined, kernel
from woodlot.kernels.cpu.elementary import exp, log
from woodlot.kernels.cpu.pointers import get_pointer, to_pointer

_TILE = 256


@inlined
def _add_digits(value: float, totals: np.ndarray, group: int) -> None:
    """Adds a value between -1 and 1 to `totals[group]`, as integer digits."""
    for digit in range(totals.shape[1]):
        value *= 2**SCALED_BITS
        totals[group, digit] += int64(value)
        value -= int64(value)
        if value == 0:
            break


@kernel
def add_totals(
    targets: np.ndarray,
    weights: np.ndarray,
    validation_bits: np.ndarray,
    has_classes: bool,
    start: int,
    stop: int,
    totals: np.ndarray,
) -> None:
    """Adds the rows from `start` to `stop` to `totals`, which is arranged as `Totals.sums`."""
    last = totals.shape[0] - 1
    for row in range(start, stop):
        weight = float64(weights[row]) if weights.size else 1.0
        if validation_bits[row >> 6] >> (row & 63) & 1:
            _add_digits(weight, totals, last)
        elif weight:
            _add_digits(weight, totals, int64(targets[row]) if has_classes else 0)
            totals[last - 1, 0] += 1 << SCALED_BITS
            if not has_classes:
                _add_digits(weight * targets[row], totals, last - 2)


@kernel
def join_codes(
    codes: np.ndarray, cells: np.ndarray, pair_codes: np.ndarray, pairs: np.ndarray, out: np.ndarray
) -> int:
    """Assigns a code to each (code, cell) pair that occurs.

    Returns their count, or 0 if too many.
    """
    count, codes_by_pair = 0, get_pointer(pair_codes)
    for row in range(codes.size):
        pair = int64(get_pointer(codes)[row]) << 8 | int64(get_pointer(cells)[row])
        if not codes_by_pair[pair]:
            if count == pairs.size:
                return 0
            pairs[count], count = pair, count + 1
            codes_by_pair[pair] = count
        get_pointer(out)[row] = codes_by_pair[pair] - 1
    return count


@kernel
def interleave(columns: np.ndarray, start: int, stop: int, packed: np.ndarray) -> None:
    """Copies rows of byte columns, given by their addresses, into a row-major matrix."""
    width, out = columns.size, get_pointer(packed)
    for first in range(start, stop, _TILE):
        for index in range(width):
            cells = to_pointer(columns[index], uint8)
            for row in range(first, min(first + _TILE, stop)):
                out[row * width + index] = cells[row]


@kernel
def compute_exp(value: float) -> float:
    """Returns e ** `value`, rounded identically on every machine."""
    return exp(value)


@kernel
def compute_log(value: float) -> float:
    """Returns the natural logarithm of `value`, rounded identically on every machine."""
    return log(value)
