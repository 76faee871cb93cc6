"""Array helpers that give kernels one layout, as Numba recompiles a kernel for each other one."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

_MAX_ROW_STRIDE_BYTES = 2**26


def as_read_only(array: np.ndarray) -> np.ndarray:
    """Returns a read-only view of `array`."""
    result = np.asarray(array).view()
    result.flags.writeable = False
    return result


def allocate_aligned(size: int, dtype: Any, zeros: bool = True) -> np.ndarray:
    """Returns `size` elements that start on a cache line, so that no vector load crosses two."""
    padded: np.ndarray = (np.zeros if zeros else np.empty)(size + 64, dtype)
    offset = -padded.ctypes.data % 64 // padded.itemsize
    return padded[offset : offset + size]


def to_strided_arguments(matrix: np.ndarray) -> tuple[np.ndarray, int, int, int]:
    """Returns `matrix` as (first element, row count, row stride, column stride), in elements."""
    item_size = matrix.itemsize
    is_misaligned = any(stride % item_size for stride in matrix.strides) or not matrix.flags.aligned
    if is_misaligned or abs(matrix.strides[0]) > _MAX_ROW_STRIDE_BYTES:
        matrix = matrix.copy("F")
    first = as_strided(matrix, (1,), (item_size,), writeable=False)
    return first, len(matrix), matrix.strides[0] // item_size, matrix.strides[1] // item_size
