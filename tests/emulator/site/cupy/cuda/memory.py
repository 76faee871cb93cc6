"""New memory holds rubbish, and lies between guards that show a write beyond it."""

import os
import threading
import weakref

import numpy as np

_GUARD = 256
_live = weakref.WeakSet()
_lock = threading.RLock()
_overruns = []


class OutOfMemoryError(MemoryError):
    pass


class MemoryPointer:
    def __init__(self, size):
        self.size, self._bytes = size, np.full(size + 3 * _GUARD, 0xAB, np.uint8)
        self._start = _GUARD + -self._bytes.ctypes.data % _GUARD
        self.ptr = self._bytes.ctypes.data + self._start

    def __del__(self):
        guards = self._bytes[: self._start], self._bytes[self._start + self.size :]
        if any(guard.tobytes().strip(b"\xab") for guard in guards):
            _overruns.append(self.size)
        self._bytes[:] = 0xEF


def pop_overrun():
    has_overrun = bool(_overruns)
    _overruns.clear()
    return has_overrun


def total_bytes():
    return int(os.environ.get("EMULATOR_MEMORY", 2**32))


def used_bytes():
    with _lock:
        return sum(allocation.size for allocation in _live)


def is_on_device(address):
    with _lock:
        return any(memory.ptr <= address < memory.ptr + memory.size for memory in _live)


class MemoryPool:
    _limit = 0

    def malloc(self, size):
        with _lock:
            if used_bytes() + size > min(total_bytes(), self._limit or total_bytes()):
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
            _live.add(memory := MemoryPointer(size))
        return memory

    def used_bytes(self):
        return used_bytes()

    def total_bytes(self):
        return used_bytes()

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return self._limit

    def set_limit(self, size=None):
        self._limit = size or 0


def Memory(size):
    return MemoryPool().malloc(size)


def alloc_pinned_memory(size):
    return np.empty(size, np.uint8)
