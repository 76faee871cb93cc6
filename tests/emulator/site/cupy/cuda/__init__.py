import ctypes
import os
import tempfile
import threading
from functools import partial

from cupy.cuda import driver, memory, nvrtc, runtime
from cupy.cuda.memory import Memory, MemoryPool, alloc_pinned_memory

__all__ = [
    "Device",
    "Memory",
    "MemoryPool",
    "Module",
    "Stream",
    "alloc_pinned_memory",
    "driver",
    "nvrtc",
]

_FAULTS = {
    1: "CUDA_ERROR_LAUNCH_FAILED: a barrier was not reached by all",
    2: "CUDA_ERROR_ILLEGAL_ADDRESS: a write beyond the block's shared memory",
    3: "CUDA_ERROR_INVALID_VALUE: invalid argument",
}
_one_at_a_time = threading.Lock()


class _Current:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Device:
    def __init__(self, number):
        self.id = number

    def __enter__(self):
        runtime.require_device(self.id)
        runtime.device_stack.set((*runtime.device_stack.get(), self.id))
        return self

    def __exit__(self, *_):
        runtime.device_stack.set(runtime.device_stack.get()[:-1])


class Stream(_Current):
    """All work is done when it is asked for, unless it is being captured."""

    ptr = 0

    def __init__(self, non_blocking=False):
        self.captured = None

    def synchronize(self):
        if self.captured is not None:
            raise runtime.CUDARuntimeError("cudaErrorStreamCaptureUnsupported")
        runtime.counters["synchronizations"] += 1
        if memory.pop_overrun():
            raise runtime.CUDARuntimeError("cudaErrorIllegalAddress: a write beyond a buffer")

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        return graph


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self, stream=None):
        runtime.counters["graph_launches"] += 1
        for run_kernel in self._launches:
            run_kernel()


def get_current_stream():
    return Stream()


class Function:
    def __init__(self, name, launcher):
        self._name, self._launcher, self.ptr = name, launcher, self
        self.max_shared_bytes = 44 * 2**10  # Static arrays take up to 4 kB of the 48.

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        if shared_mem > self.max_shared_bytes:
            raise RuntimeError(f"{_FAULTS[3]} in {self._name}")
        run_kernel = partial(self._run, *grid, *block, shared_mem, args[0].tobytes())
        if stream.captured is None:
            run_kernel()
        else:
            stream.captured.append(run_kernel)

    def _run(self, block_count, thread_count, shared_bytes, argument):
        if log := os.environ.get("EMULATOR_LOG"):
            with open(log, "a") as file:
                file.write(f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {self._name}\n")
        flushes = os.environ.get("EMULATOR_FAULT") == "flush"
        shape = block_count, thread_count, shared_bytes
        with _one_at_a_time:
            runtime.counters["kernel_launches"] += 1
            launch_status = self._launcher(*shape, flushes, argument, len(argument))
        if launch_status:
            raise RuntimeError(f"{_FAULTS[launch_status]} in {self._name}")


class Module:
    def load(self, code):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(code)
            file.flush()
            self._library = ctypes.CDLL(file.name)

    def get_function(self, name):
        return Function(name, self._library[f"launch_{name}"])
