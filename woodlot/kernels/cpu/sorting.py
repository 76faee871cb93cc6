"""Sorting within a kernel."""

from typing import Any

from woodlot.kernels.cpu.compiler import inlined


@inlined
def sort(values: Any, size: int) -> None:
    """Sorts `size` `values` in place with Shellsort, which needs no scratch memory."""
    gap = size
    while gap > 1:
        gap = max(1, gap * 5 // 11) | 1
        for i in range(gap, size):
            value, index = values[i], i
            while index >= gap and values[index - gap] > value:
                values[index] = values[index - gap]
                index -= gap
            values[index] = value
