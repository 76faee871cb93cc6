"""User arrays that are already on a GPU. CuPy is imported only when one is passed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from woodlot.errors import InputError
from woodlot.kernels.cuda import errors
from woodlot.kernels.cuda.gpu import Buffer, import_cupy


def is_on_gpu(value: Any) -> bool:
    """Returns whether `value` is a GPU array. GPU tables are not: they would lose their names."""
    return hasattr(value, "__cuda_array_interface__") and not hasattr(value, "columns")


def to_host(value: Any) -> Any:
    """Returns `value`, copied to the host if it is a GPU array."""
    if not is_on_gpu(value):
        return value
    cupy = import_cupy()
    with errors.translate_errors("copying an array from the GPU"):
        return cupy.asnumpy(_as_cupy(value))


def _as_cupy(value: Any) -> Any:
    """Returns `value` as a CuPy array on its own GPU. CuPy would copy it to the current GPU."""
    cupy = import_cupy()
    if isinstance(value, cupy.ndarray):
        return value
    address = value.__cuda_array_interface__["data"][0]
    runtime = cupy.cuda.runtime
    device_index = runtime.pointerGetAttributes(address).device if address else runtime.getDevice()
    with cupy.cuda.Device(device_index):
        return cupy.asarray(value)


@dataclass(frozen=True, eq=False)
class GpuValues:
    """A matrix of real numbers or booleans on a GPU, with any strides."""

    first: Buffer
    """The first element."""
    shape: tuple[int, int]
    steps: tuple[int, int]
    """The row and column strides, in elements."""
    gpu: int

    @classmethod
    def from_array(cls, value: Any) -> "GpuValues":
        """Wraps `value`, a numeric matrix with `__cuda_array_interface__`."""
        cupy = import_cupy()
        with errors.translate_errors("reading an array on the GPU"):
            array = _as_cupy(value)
            if array.dtype.kind not in "fiub":
                raise InputError(f"The array holds {array.dtype}.\nPass real numbers.")
            with array.device:
                # Our stream does not wait for it.
                cupy.cuda.get_current_stream().synchronize()
        row, column = (stride // array.itemsize for stride in array.strides)
        first = Buffer(array, array.data.ptr, (1,), array.dtype)
        return cls(first, array.shape, (row, column), array.device.id)

    @property
    def dtype(self) -> np.dtype:
        return self.first.dtype

    @property
    def float_dtype(self) -> np.dtype:
        """The type in which kernels compare its values."""
        return np.dtype(np.float32 if self.dtype == np.float32 else np.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "GpuValues":
        start, stop, _ = rows.indices(len(self))
        address = self.first.address + start * self.steps[0] * self.dtype.itemsize
        first = replace(self.first, address=address)
        return replace(self, first=first, shape=(stop - start, self.shape[1]))
