"""Moves a node's rows to the sides of its split, keeping their order."""

from typing import Any

from woodlot.kernels.cpu import compaction, simd
from woodlot.kernels.cpu.compaction import compress, store_compressed, store_masked
from woodlot.kernels.cpu.compiler import inlined
from woodlot.kernels.cpu.pointers import advance
from woodlot.kernels.cpu.simd import LANES, get_lane_indices, load, store


@inlined
def partition(
    keys: Any, cut: int, size: int, left: int, samples: Any, stride: int, field_count: int
) -> None:
    """Partitions each field of `samples`, `stride` apart. The space after `keys` is scratch."""
    spare = advance(keys, size + LANES)
    for field in range(field_count):
        values = advance(samples, field * stride)
        if compaction.has_avx512():
            _partition_with_masks(keys, cut, size, left, values, spare)
        else:
            _partition_without_masks(keys, cut, size, left, values, spare)


@inlined
def _store_selected(out: Any, index: int, values: Any, selected: Any) -> None:
    # Compressing straight to memory is far slower on AMD's processors.
    store_masked(out, index, compress(values, selected), get_lane_indices() < simd.count(selected))


@inlined
def _partition_with_masks(
    keys: Any, cut: int, size: int, left: int, values: Any, spare: Any
) -> None:
    low, high = 0, 0
    for index in range(0, size, LANES):
        inside = get_lane_indices() < size - index
        row_keys = load(keys, index)
        moved = load(values, index)
        goes_left, goes_right = inside & (row_keys <= cut), inside & (row_keys > cut)
        _store_selected(values, low, moved, goes_left)
        if size <= LANES:
            _store_selected(values, left, moved, goes_right)
        else:
            store(spare, high, compress(moved, goes_right))
        low += simd.count(goes_left)
        high += simd.count(goes_right)
    if size > LANES:
        for index in range(0, high, LANES):
            store_masked(
                values, left + index, load(spare, index), get_lane_indices() < high - index
            )


@inlined
def _partition_without_masks(
    keys: Any, cut: int, size: int, left: int, values: Any, spare: Any
) -> None:
    # `store_compressed` may overwrite only values already read, so the last rows are scalar.
    low, vector_size = 0, size & -LANES if compaction.has_avx2() else 0
    for index in range(0, vector_size, LANES):
        row_keys, moved = load(keys, index), load(values, index)
        store_compressed(values, low, moved, row_keys <= cut)
        store_compressed(spare, index - low, moved, row_keys > cut)
        low += simd.count(row_keys <= cut)
    for i in range(vector_size, size):
        values[low] = spare[i - low] = values[i]
        low += keys[i] <= cut
    for i in range(size - left):
        values[left + i] = spare[i]
