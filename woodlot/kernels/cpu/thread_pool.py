"""A pool of threads that spin inside a kernel, for parallel tasks of a few microseconds.

Python's threads take tens of microseconds to dispatch a task. Here the calling thread offers each
lane of a job to one worker, and runs those that no worker has started, so a descheduled worker
causes no delay.
"""

import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from woodlot.kernels.cpu import compiler
from woodlot.kernels.cpu.arrays import allocate_aligned
from woodlot.kernels.cpu.compiler import inlined, kernel
from woodlot.kernels.cpu.pointers import advance, get_pointer
from woodlot.kernels.cpu.simd import call_function

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_LANE_STRIDE = 16
_TASK, _JOB, _LANES, _STOP = range(4)
_IDLE, _OFFERED, _TAKEN = range(3)
_SPINS, _YIELDS, _SLEEP_MICROSECONDS = 2**14, 2**11, 200

PreparedJob = tuple[np.ndarray, int, int, int]


@intrinsic
def load_acquire(typing: Any, flag: Any) -> Any:
    """Returns the int64 that `flag` points to, loaded atomically with acquire ordering."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(args[0], "acquire", 8)

    return types.int64(flag), build


@intrinsic
def store_release(typing: Any, flag: Any, value: Any) -> Any:
    """Stores `value`. A thread that loads it also sees this thread's earlier writes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], args[0], "release", 8)

    return types.void(flag, types.int64), build


@intrinsic
def compare_exchange(typing: Any, flag: Any, expected: Any, value: Any) -> Any:
    """Atomically changes `flag` from `expected` to `value`, and returns whether it did."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "acquire", "acquire"), 1)

    return types.boolean(flag, types.int64, types.int64), build


@intrinsic
def _yield_cpu(typing: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call_function(builder, "sched_yield", _I32)

    return types.void(), build


@intrinsic
def _sleep(typing: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call_function(builder, "usleep", _I32, _I32(_SLEEP_MICROSECONDS))

    return types.void(), build


@intrinsic
def _call_task(typing: Any, task: Any, job: Any, lane: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [_I64] * 3)
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])

    return types.void(*[types.int64] * 4), build


@inlined
def back_off(spin_count: int) -> int:
    """Spins, yields or sleeps once, depending on `spin_count`. Returns `spin_count + 1`."""
    if spin_count > _SPINS + _YIELDS:
        _sleep()
    elif spin_count > _SPINS:
        _yield_cpu()
    return spin_count + 1


@inlined
def _try_run_lane(control: Any, lane: int) -> bool:
    flag = advance(control, lane * _LANE_STRIDE)
    if load_acquire(flag) != _OFFERED or not compare_exchange(flag, _OFFERED, _TAKEN):
        return False
    _call_task(control[_TASK], control[_JOB], lane, control[_LANES])
    store_release(flag, _IDLE)
    return True


@kernel
def run_prepared(control_block: np.ndarray, task: int, job: int, lane_count: int) -> None:
    """Runs the job that `SpinThreadPool.prepare` returned. A kernel may call it too."""
    control = get_pointer(control_block)
    control[_TASK], control[_JOB], control[_LANES] = task, job, lane_count
    for lane in range(1, lane_count):
        store_release(advance(control, lane * _LANE_STRIDE), _OFFERED)
    _call_task(task, job, 0, lane_count)
    for lane in range(1, lane_count):
        _try_run_lane(control, lane)
    for lane in range(1, lane_count):
        spin_count = 0
        while load_acquire(advance(control, lane * _LANE_STRIDE)) != _IDLE:
            spin_count = back_off(spin_count)


@kernel
def _run_worker(control_block: np.ndarray, lane: int) -> None:
    control, spin_count = get_pointer(control_block), 0
    while not load_acquire(advance(control, _STOP)):
        spin_count = 0 if _try_run_lane(control, lane) else back_off(spin_count)


def create_record_dtype(integers: str, floats: str = "") -> np.dtype:
    """Returns a `KernelArguments` dtype from space-separated field names. Arrays are addresses."""
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


class KernelArguments:
    """A record that tasks read. It keeps alive the arrays whose addresses it holds."""

    def __init__(self, fields: np.dtype, **values: Any) -> None:
        self.record, self._arrays = np.zeros(1, fields), dict[str, np.ndarray]()
        self.address, self._fields = self.record.ctypes.data, self.record[0]
        self.set(**values)

    def set(self, **values: Any) -> None:
        """Sets the fields that `values` names. An array is stored by address, and kept alive."""
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                self._arrays[name], value = value, _get_address(value)
            self._fields[name] = value


def _get_address(array: np.ndarray) -> int:
    assert array.flags.c_contiguous
    return int(array.ctypes.data)


class SpinThreadPool:
    """Runs one job at a time. A worker thread starts when a job first has a lane for it."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._control_block = allocate_aligned(threads * _LANE_STRIDE, np.int64)
        self._workers: list[threading.Thread] = []

    def run(self, task: Callable[..., None], job: KernelArguments, lane_count: int) -> None:
        """Calls `task(job, lane, lane_count)` for each lane. `lane_count` is at most `threads`."""
        run_prepared(*self.prepare(task, job, lane_count))

    def prepare(
        self, task: Callable[..., None], job: KernelArguments, lane_count: int
    ) -> PreparedJob:
        """Starts the threads that `run` would, and returns the arguments of `run_prepared`."""
        while len(self._workers) < lane_count - 1:
            arguments = self._control_block, len(self._workers) + 1
            self._workers.append(threading.Thread(target=_run_worker, args=arguments, daemon=True))
            self._workers[-1].start()
        callback = compiler.compile_callback(task, job.record.dtype)
        return self._control_block, callback.address, job.address, lane_count

    def close(self) -> None:
        self._control_block[_STOP] = 1
        while self._workers:
            self._workers.pop().join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
