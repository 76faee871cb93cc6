"""One GPU: its memory, its kernels, and a stream for each concurrent thread."""

import math
import struct
import threading
import traceback
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from heapq import heappop, heappush
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from woodlot.errors import GpuError
from woodlot.executor import ThreadExecutor, count_usable_cores
from woodlot.kernels.cuda import compiler, errors

THREADS = 256
"""The maximum threads in a block, as MAX_THREADS in common.cuh."""
COPY_THREADS = 8
"""Threads that copy to pinned memory. The bus is many times faster than one such thread."""
_CHUNK_BYTES = 2**23
_MIN_PINNED_BYTES = 2**19
_MAX_IDLE_POOL_BYTES = 2**30
"""Unused pool memory beyond this is returned to the driver, for other libraries."""
_DEFAULT_SHARED_BYTES = 44 * 2**10
"""The dynamic shared memory available without opt-in, beside 4 kB of static arrays."""
_MAX_DYNAMIC_SHARED = 8
"""CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES."""


def import_cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        cause = str(error).strip("=\n ").splitlines()[0]
        raise GpuError(f"The CUDA engine needs CuPy ({cause}).\n{errors.INSTALL_ADVICE}") from error
    return cupy


@dataclass(frozen=True, eq=False)
class Buffer:
    """A contiguous array on a GPU. We run none of CuPy's own kernels, which flush denormals."""

    memory: Any
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> "Buffer":
        start, stop, _ = rows.indices(len(self))
        skipped = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return Buffer(
            self.memory, self.address + skipped, (stop - start, *self.shape[1:]), self.dtype
        )


Arguments = Mapping[str, "float | Buffer | None"]


class Gpu:
    """Thread-safe within `run_operation`. `program` is the default source of kernels."""

    def __init__(self, number: int, program: Path) -> None:
        self.number, self.cupy, self._program = number, import_cupy(), program
        cuda = self._cuda = self.cupy.cuda
        with errors.translate_errors(f"opening GPU {number}"), cuda.Device(number):
            properties = cuda.runtime.getDeviceProperties(number)
            self.name: str = properties["name"].decode()
            self.processors: int = properties["multiProcessorCount"]
            self.max_block_threads: int = properties["maxThreadsPerBlock"]
            self.max_shared_bytes: int = properties["sharedMemPerBlockOptin"]
            self.total_bytes: int = properties["totalGlobalMem"]
            self._capability = 10 * properties["major"] + properties["minor"]
            self._modules: dict[Path, Any] = {}
            code = self._load(program)
            self.identity = (self.name, properties["uuid"], cuda.runtime.driverGetVersion(), code)
            self.pool = cuda.MemoryPool()
        self._streams: list[Any] = []
        self._idle_streams: list[int] = []
        self._streams_lock, self._local = threading.Lock(), threading.local()
        self._retainers: list[None] = []
        self._kernels: dict[str, Any] = {}
        self.memory_lock = threading.Lock()
        """Held by operations that size their buffers by the free memory."""

    @property
    def _stream(self) -> Any:
        return self._local.stream

    @contextmanager
    def run_operation(self, operation: str) -> Iterator[None]:
        """Runs the block on a stream that no other thread uses, and synchronises it at the end.

        `operation` names the work in a `GpuError`. Nested blocks share their stream.
        """
        with self._select_stream() as stream, self.use_stream(stream, operation):
            try:
                yield
                stream.synchronize()
            except MemoryError as error:
                traceback.clear_frames(error.__traceback__)  # They hold the work's buffers.
                raise
            finally:
                self.trim_pool()

    @contextmanager
    def reserve_stream(self) -> Iterator[Any]:
        """Yields an idle stream for the caller alone, who must leave no work pending on it."""
        with self._streams_lock:
            if not self._idle_streams:
                with (
                    errors.translate_errors(f"opening GPU {self.number}"),
                    self._cuda.Device(self.number),
                ):
                    self._streams.append(self._cuda.Stream(non_blocking=True))
                self._idle_streams.append(len(self._streams) - 1)
            # The lowest index first: the pool keeps freed memory for the stream that allocated it.
            index = heappop(self._idle_streams)
        try:
            yield self._streams[index]
        finally:
            with self._streams_lock:
                heappush(self._idle_streams, index)

    @contextmanager
    def use_stream(self, stream: Any, operation: str) -> Iterator[None]:
        """As `run_operation`, on a reserved `stream`, and without the synchronisation."""
        with errors.translate_errors(f"{operation} on {self.name}"), self._activate(stream):
            yield

    def _select_stream(self) -> AbstractContextManager[Any]:
        current = getattr(self._local, "stream", None)
        return self.reserve_stream() if current is None else nullcontext(current)

    @contextmanager
    def _activate(self, stream: Any) -> Iterator[None]:
        previous, self._local.stream = getattr(self._local, "stream", None), stream
        try:
            with self._cuda.Device(self.number), stream:
                yield
        finally:
            self._local.stream = previous

    def synchronize(self) -> None:
        """Waits for this thread's stream, so that other streams may use what it has written."""
        self._stream.synchronize()

    def capture_graph(self, enqueue: Callable[[], None]) -> Any:
        """Returns the launches that `enqueue` makes as a CUDA graph, without running them."""
        self._stream.begin_capture()
        try:
            enqueue()
        finally:
            graph = self._stream.end_capture()
        return graph

    @contextmanager
    def retain_pool(self, delay_seconds: float = 0.0) -> Iterator[None]:
        """Keeps unused memory in the pool during the block, and for `delay_seconds` after it."""

        def end_retention() -> None:
            self._retainers.pop()
            self.trim_pool()

        self._retainers.append(None)
        try:
            yield
        finally:
            if delay_seconds:
                timer = threading.Timer(delay_seconds, end_retention)
                timer.daemon = True
                timer.start()
            else:
                end_retention()

    def trim_pool(self) -> None:
        """Frees the pool's unused memory if there is much of it, and nothing retains it."""
        if not self._retainers and self.pool.free_bytes() > _MAX_IDLE_POOL_BYTES:
            with self._cuda.Device(self.number):
                self.pool.free_all_blocks()

    def get_free_bytes(self) -> int:
        """Returns the bytes that can still be allocated, including the pool's unused memory."""
        free, limit = self._cuda.runtime.memGetInfo()[0], self.pool.get_limit()
        free += self.pool.free_bytes()
        return int(min(free, limit - self.pool.used_bytes()) if limit else free)

    def release_unused_memory(self) -> None:
        """Frees the unused memory of this pool and of CuPy's default pool."""
        self.pool.free_all_blocks()
        self.cupy.get_default_memory_pool().free_all_blocks()

    def empty(self, shape: int | tuple[int, ...], dtype: Any, long_lived: bool = False) -> Buffer:
        """Returns an uninitialised buffer.

        A large `long_lived` one bypasses the pool's retention.
        """
        dimensions, element_type = tuple(map(int, np.atleast_1d(shape))), np.dtype(dtype)
        size = max(1, math.prod(dimensions) * element_type.itemsize)
        if long_lived and size > _MAX_IDLE_POOL_BYTES // 4:
            self.release_unused_memory()
            memory = self._cuda.Memory(size)
        else:
            memory = self.pool.malloc(size)
        return Buffer(memory, memory.ptr, dimensions, element_type)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any, long_lived: bool = False) -> Buffer:
        """Returns a zero-filled buffer. The arguments are those of `empty`."""
        buffer = self.empty(shape, dtype, long_lived)
        self.clear(buffer)
        return buffer

    def clear(self, buffer: Buffer) -> None:
        """Enqueues filling `buffer` with zeros."""
        self._cuda.runtime.memsetAsync(buffer.address, 0, buffer.nbytes, self._stream.ptr)

    def copy(self, buffer: Buffer) -> Buffer:
        """Returns a new buffer, and enqueues copying `buffer` to it."""
        duplicate = self.empty(buffer.shape, buffer.dtype)
        self._enqueue_copy(duplicate.address, buffer.address, buffer.nbytes)
        return duplicate

    def upload(self, array: np.ndarray, threads: int = COPY_THREADS) -> Buffer:
        """Returns a copy of `array`, which may have any strides, on the GPU."""
        buffer = self.empty(array.shape, array.dtype)
        self.upload_all([array], buffer, threads)
        return buffer

    def enqueue_upload(self, array: np.ndarray, buffer: Buffer) -> None:
        """Copies a contiguous `array` to the start of `buffer`, without a synchronisation.

        The caller keeps `array` unchanged until the stream has been synchronised.
        """
        assert array.flags.c_contiguous
        assert array.nbytes <= buffer.nbytes
        self._enqueue_copy(buffer.address, array.ctypes.data, array.nbytes)

    def upload_all(
        self, arrays: Sequence[np.ndarray], buffer: Buffer, threads: int = COPY_THREADS
    ) -> None:
        """Fills `buffer` with the concatenation of `arrays`."""
        if buffer.nbytes < _MIN_PINNED_BYTES:
            if buffer.nbytes:
                concatenated = np.ascontiguousarray(np.concatenate(arrays))
                self._enqueue_copy(buffer.address, concatenated.ctypes.data, concatenated.nbytes)
                self._stream.synchronize()
            return
        ends = np.cumsum([len(array) for array in arrays]).tolist()

        def send(rows: slice, pinned: np.ndarray) -> None:
            first, last = bisect_right(ends, rows.start), bisect_left(ends, rows.stop)
            for array, end in zip(arrays[first : last + 1], ends[first : last + 1], strict=True):
                start = end - len(array)
                chunk = array[max(0, rows.start - start) : rows.stop - start]
                pinned[max(0, start - rows.start) :][: len(chunk)] = chunk
            self._enqueue_copy(buffer[rows].address, pinned.ctypes.data, pinned.nbytes)
            self._stream.synchronize()

        self._copy_in_chunks(send, buffer, threads)

    def download(self, buffer: Buffer, threads: int = COPY_THREADS) -> np.ndarray:
        """Returns a host copy of `buffer`, after all earlier launches have finished."""
        array = np.empty(buffer.shape, buffer.dtype)
        if array.nbytes < _MIN_PINNED_BYTES:
            self._enqueue_copy(array.ctypes.data, buffer.address, array.nbytes)
            self._stream.synchronize()
            return array

        def fetch(rows: slice, pinned: np.ndarray) -> None:
            self._enqueue_copy(pinned.ctypes.data, buffer[rows].address, pinned.nbytes)
            self._stream.synchronize()
            array[rows] = pinned

        self._copy_in_chunks(fetch, buffer, threads)
        return array

    def launch(
        self,
        kernel: str,
        blocks: int,
        threads: int,
        arguments: Arguments,
        shared_bytes: int = 0,
        program: Path | None = None,
    ) -> None:
        """Enqueues `kernel`. `arguments` are fields of its struct; omitted fields are zero."""
        program = program or self._program
        formats = compiler.parse_argument_fields(kernel, program)
        fields: dict[str, Any] = dict.fromkeys(formats, 0)
        for name, value in arguments.items():
            fields[name] = value.address if isinstance(value, Buffer) else value or 0
        packed = struct.pack("".join(formats.values()), *fields.values())
        function = self.load_kernel(kernel, program)
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            self._cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED, shared_bytes)
        if blocks:
            # CuPy takes 20 times as long to pass an array with named fields.
            argument = np.frombuffer(packed, f"V{len(packed)}")
            function((int(blocks),), (threads,), (argument,), shared_bytes, self._stream)

    def load_kernel(self, kernel: str, program: Path) -> Any:
        """Returns the kernel's function, compiling `program` on first use."""
        if kernel not in self._kernels:
            if program not in self._modules:
                self._load(program)
            self._kernels[kernel] = self._modules[program].get_function(kernel)
        return self._kernels[kernel]

    def launch_each(
        self, kernel: str, count: int, arguments: Arguments, program: Path | None = None
    ) -> None:
        """Enqueues `kernel` with at least `count` threads."""
        self.launch(kernel, -(-count // THREADS), THREADS, arguments, program=program)

    def _load(self, program: Path) -> bytes:
        code = compiler.load_machine_code(self._cuda.nvrtc, self._capability, program)
        module = self._cuda.Module()
        module.load(code)
        self._modules.setdefault(program, module)
        return code

    def _enqueue_copy(self, destination: int, source: int, size: int) -> None:
        runtime = self._cuda.runtime
        if size:
            runtime.memcpyAsync(destination, source, size, runtime.memcpyDefault, self._stream.ptr)

    def _copy_in_chunks(
        self, copy_rows: Callable[[slice, np.ndarray], None], buffer: Buffer, threads: int
    ) -> None:
        """Calls `copy_rows` with each chunk of `buffer`'s rows, and pinned memory of that shape."""
        step = max(1, _CHUNK_BYTES * len(buffer) // buffer.nbytes)

        def copy_chunk(start: int) -> None:
            rows = slice(start, min(start + step, len(buffer)))
            chunk = buffer[rows]
            with self._select_stream() as stream, self._activate(stream):
                memory = self._cuda.alloc_pinned_memory(max(chunk.nbytes, _CHUNK_BYTES))
                copy_rows(
                    rows,
                    np.frombuffer(memory, chunk.dtype, math.prod(chunk.shape)).reshape(chunk.shape),
                )

        executor = ThreadExecutor(min(threads, count_usable_cores()))
        if executor.threads > 1 and step < len(buffer):
            self.synchronize()  # The other threads copy on streams of their own.
        for _ in executor.map(copy_chunk, range(0, len(buffer), step)):
            pass
