"""Translates CUDA errors into a `GpuError` with advice."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from woodlot.errors import GpuError, WoodlotError

INSTALL_ADVICE = 'In woodlot\'s source directory, run: pip install ".[cuda12]" or ".[cuda13]"'
FREE_MEMORY_ADVICE = (
    "Free the GPU's memory (`woodlot devices` shows what holds it), or use the CPU."
)

_ADVICE_BY_PATTERN = {
    "out of memory": FREE_MEMORY_ADVICE,
    "InsufficientDriver|DriverMismatch|UNSUPPORTED_PTX|NotSupportedOnDevice|libcuda\\.so": (
        "The NVIDIA driver is missing, or older than CuPy's CUDA. Update it, or install the "
        "extra that matches it: cuda12 or cuda13."
    ),
    "NoDevice|NO_DEVICE|InvalidDevice|INVALID_DEVICE": (
        "Check the GPU's number and CUDA_VISIBLE_DEVICES against `woodlot devices`."
    ),
    "DevicesUnavailable|DEVICE_UNAVAILABLE": (
        "Another process has this GPU to itself. Wait for it, or choose another GPU."
    ),
    "gpu-architecture|NO_BINARY_FOR_GPU": (
        "This CUDA does not support the GPU. Try the cuda12 extra, or use the CPU."
    ),
    "libnvrtc|libcudart": f"A CUDA library is missing. {INSTALL_ADVICE}",
    "ECC|Uncorrectable|NVLINK": "The GPU has a hardware fault. Use another, and have it checked.",
    "LaunchTimeout|LAUNCH_TIMEOUT": (
        "The driver ends long work on a GPU that drives a display. Use another, or the CPU."
    ),
}
_DEFAULT_ADVICE = (
    "This process may be unable to use the GPU again: start it anew, or use the CPU, which gives "
    "the same model. If it happens again, please report it."
)


@contextmanager
def translate_errors(operation: str) -> Iterator[None]:
    """Converts CuPy's RuntimeError and MemoryError to a `GpuError` that names `operation`."""
    try:
        yield
    except (WoodlotError, RecursionError):
        raise
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) and not type(error).__module__.startswith("cupy"):
            raise  # Host memory, not the GPU's.
        message = " ".join(str(error).split()).rstrip(".")
        fixes = (
            fix for pattern, fix in _ADVICE_BY_PATTERN.items() if re.search(pattern, message, re.I)
        )
        raise GpuError(
            f"CUDA failed while {operation}: {message}.\n{next(fixes, _DEFAULT_ADVICE)}"
        ) from error
