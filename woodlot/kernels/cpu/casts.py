"""Conversions for kernels. Numba unifies their results with plain numbers, which mypy would not."""

from typing import Any

import numpy as np

float32: Any = np.float32
float64: Any = np.float64
int32: Any = np.int32
int64: Any = np.int64
uint8: Any = np.uint8
uint16: Any = np.uint16
uint32: Any = np.uint32
uint64: Any = np.uint64
