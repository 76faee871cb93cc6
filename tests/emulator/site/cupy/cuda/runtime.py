import ctypes
import os
from collections import Counter
from contextvars import ContextVar
from types import SimpleNamespace

from cupy.cuda import memory

memcpyDefault = 4
device_stack = ContextVar("device_stack", default=(0,))
counters = Counter()
"""synchronizations, kernel_launches, graph_launches, bytes_to_host and bytes_to_device."""


class CUDARuntimeError(RuntimeError):
    pass


def _list_visible_devices():
    return [device for device in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",") if device]


def require_device(number):
    if not _list_visible_devices():
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    if number >= len(_list_visible_devices()):
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")


def getDevice():
    require_device(0)
    return device_stack.get()[-1]


def getDeviceProperties(number):
    return {
        "name": b"the emulated GPU",
        "uuid": os.environ.get("EMULATOR_FAULT", "").encode(),
        "major": 9,
        "minor": 0,
        "multiProcessorCount": 1,
        "maxThreadsPerBlock": 256,
        "sharedMemPerBlockOptin": 99 * 2**10,
        "totalGlobalMem": memory.total_bytes(),
    }


def pointerGetAttributes(ptr):
    return SimpleNamespace(device=0)


def driverGetVersion():
    return 13000


def memGetInfo():
    return memory.total_bytes() - memory.used_bytes(), memory.total_bytes()


def memcpyAsync(dst, src, size, kind, stream):
    if memory.is_on_device(src) != memory.is_on_device(dst):
        counters["bytes_to_host" if memory.is_on_device(src) else "bytes_to_device"] += size
    ctypes.memmove(dst, src, size)


def memsetAsync(ptr, value, size, stream):
    ctypes.memset(ptr, value, size)
