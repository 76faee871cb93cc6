"""Compiled loops that gather sparse rows and index their features."""

from typing import Any

import numpy as np
from numba import extending  # A submodule first can deadlock with another thread's import.
from numpy import ndarray

from woodlot.kernels.cpu.compiler import allocating_kernel
from woodlot.linear.storage.arrays import compact_keys

_MAX_BITS_PER_KEY = 256
"""Sparser keys are sorted instead of indexed with a bitmap."""


@allocating_kernel
def gather_ranges(array: ndarray, source_starts: ndarray, starts: ndarray) -> ndarray:
    """Return ranges of `array`: range `i` is copied from `source_starts[i]` to `starts[i]`."""
    result = np.empty(starts[-1], array.dtype)
    for run, source_start in enumerate(source_starts):
        source, destination = array[source_start:], result[starts[run] : starts[run + 1]]
        for index in range(len(destination)):
            destination[index] = source[index]
    return result


def index_keys(keys: ndarray) -> tuple[ndarray, ndarray]:
    """Return the sorted unique `keys`, and each key's index among them.

    Equivalent to `compact`, but several times faster for small keys.
    """
    key_limit = int(keys.max(initial=0)) + 1
    if key_limit <= _MAX_BITS_PER_KEY * len(keys):
        return _index_keys_with_bitmap(keys, -(-key_limit // 64))
    unique_keys, key_indices = compact_keys(keys.astype(np.uint64, copy=False))
    return unique_keys, key_indices.view(np.uint32)


@extending.intrinsic
def _count_set_bits(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@allocating_kernel
def _index_keys_with_bitmap(keys: ndarray, word_count: int) -> tuple[ndarray, ndarray]:
    """Use one bit per possible key, which fits the CPU cache where an integer would not."""
    one, six, low_mask = np.uint64(1), np.uint64(6), np.uint64(63)
    bits, word_ranks, count = (
        np.zeros(word_count, np.uint64),
        np.empty(word_count, np.uint32),
        np.uint64(0),
    )
    for key in keys:
        bits[np.uint64(key) >> six] |= one << (np.uint64(key) & low_mask)
    for word in range(word_count):
        word_ranks[word] = count
        count += _count_set_bits(bits[word])
    unique_keys, key_indices = np.empty(np.int64(count), np.uint64), np.empty(len(keys), np.uint32)
    for index in range(len(keys)):
        key = np.uint64(keys[index])
        key_indices[index] = word_ranks[key >> six] + _count_set_bits(
            bits[key >> six] & ((one << (key & low_mask)) - one)
        )
    for word in range(word_count):
        remaining_bits, rank = bits[word], np.uint64(word_ranks[word])
        while remaining_bits:
            unique_keys[rank] = (np.uint64(word) << six) + _count_set_bits(
                ~remaining_bits & (remaining_bits - one)
            )
            remaining_bits, rank = remaining_bits & (remaining_bits - one), rank + one
    return unique_keys, key_indices
