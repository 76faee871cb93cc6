"""Logarithms of arrays, which every machine rounds identically."""

import numpy as np

from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.elementary import log
from woodlot.kernels.cpu.pointers import get_pointer


def compute_logarithms(values: np.ndarray) -> np.ndarray:
    """Returns the natural logarithms of `values`, which must be positive and normal."""
    logarithms = np.array(values, np.float64, order="C")
    _apply_log(logarithms.reshape(-1))
    return logarithms


@kernel
def _apply_log(numbers: np.ndarray) -> None:
    values = get_pointer(numbers)
    for i in range(numbers.size):
        values[i] = log(values[i])
