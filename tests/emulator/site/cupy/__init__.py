"""Stands in for the few parts of CuPy that woodlot calls, with the CPU as its GPU.

The kernels' real source is compiled by the C++ compiler and run by emulator.h.

EMULATOR_MEMORY   the GPU's bytes
EMULATOR_FAULT    "flush" makes it flush denormals, as a faulty one might
EMULATOR_LOG      a file that gets a line for each launch: process, visible GPUs, kernel
"""

from types import SimpleNamespace

import numpy as np

from cupy import cuda


class ndarray:
    """As CuPy's, it refuses to become a NumPy array unasked."""

    def __init__(self, array):
        self._array, self.device = array, cuda.Device(cuda.runtime.getDevice())
        self.data = SimpleNamespace(ptr=array.ctypes.data)
        for name in ("shape", "strides", "dtype", "itemsize", "ndim", "size"):
            setattr(self, name, getattr(array, name))

    @property
    def __cuda_array_interface__(self):
        return self._array.__array_interface__

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._array)

    def __getitem__(self, key):
        return ndarray(self._array[key])


def asarray(value):
    if isinstance(value, ndarray):
        return value
    if interface := getattr(value, "__cuda_array_interface__", None):
        return ndarray(np.asarray(SimpleNamespace(__array_interface__=interface, owner=value)))
    return ndarray(np.array(value))


def asnumpy(value):
    return value._array.copy()


def get_default_memory_pool():
    return cuda.MemoryPool()
