"""The interface for parallel work, and its thread executor. `woodlot.compute` has Dask's."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

from woodlot import progress
from woodlot.errors import GpuError

Item = TypeVar("Item")
Result = TypeVar("Result")

DEVICE: ContextVar[str] = ContextVar("woodlot_device", default="cpu")
"""The device for the current item's tree computations. Set by the executor."""


class NoGpuWorkerError(GpuError):
    """A cluster has workers, but none with a GPU that can be used."""


def call_on_device(device: str, function: Callable[[Item], Result], item: Item) -> Result:
    """Return `function(item)`, called with `DEVICE` set to `device`."""
    token = DEVICE.set(device)
    try:
        return function(item)
    finally:
        DEVICE.reset(token)


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


WORKER_IMPORT_BYTES = 450_000_000
"""An idle worker's memory in bytes: Dask, Prefect, Arrow, pandas and Numba."""


class Host(NamedTuple):
    """A cluster's worker."""

    address: str
    threads: int
    memory: float
    is_local: bool
    """Whether it is on the calling process's machine."""
    is_current: bool
    """Whether the caller is this worker, or a local cluster's client that may act for it."""


class Executor(ABC):
    """Maps a function over items, with one thread per item.

    On a cluster, the function and items are pickled and may run more than once. They must be small
    and idempotent, and write large results to the store.
    """

    workers: int
    """The number of worker processes."""
    threads: int
    """The number of items that run concurrently, over all workers."""
    device = "cpu"
    """The value of `DEVICE` in its items. Unless it is "cpu", each worker has one GPU."""
    cpu_executor: "Executor | None" = None
    """For a GPU executor: an executor on the workers that have no GPU."""

    client: Any = None
    """The Dask client, on a cluster."""

    def list_hosts(self) -> list[Host]:
        """Return the current workers that items run on. Empty for a thread executor."""
        return []

    def is_cancelled(self) -> bool:
        """Return whether the run was cancelled. Work outside `map` must poll this."""
        return False

    @property
    def devices(self) -> int:
        """The number of threads, or of GPUs, among which tree computations are divided."""
        return self.threads if self.device == "cpu" else self.workers

    def select_gpu_workers(self, check: Callable[[], None]) -> "Executor":
        """Return an executor on the workers whose GPU passes `check`.

        Raise GpuError if none does.
        """
        check()
        return ThreadExecutor(self.threads, "cuda")

    def limit_concurrency(self, items_per_gpu: int) -> "Executor":
        """Return a GPU executor that runs at most `items_per_gpu` items at once on each GPU."""
        return ThreadExecutor(items_per_gpu, self.device)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], label: str | None = None
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items` in order, with bounded look-ahead.

        Progress is reported under `label`, such as "parts", if one is given.
        """
        item_list = list(items)
        if label:
            progress.report(label, 0, len(item_list))
        for done, result in enumerate(self._map(function, item_list), 1):
            if label:
                progress.report(label, done, len(item_list))
            yield result

    @abstractmethod
    def _map(self, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]: ...

    def _iter_in_order(
        self, submit: Callable[[list[Item]], Iterable[Any]], items: list[Item]
    ) -> Generator[Any, None, None]:
        """Keep a bounded window of futures in flight, and cancel them if the consumer stops."""
        window_size = 4 * self.threads
        window: deque[Future[Any]] = deque(submit(items[:window_size]))
        try:
            for item in items[window_size:]:
                yield window.popleft().result()
                window.extend(submit([item]))
            while window:
                yield window.popleft().result()
        finally:
            for future in window:
                future.cancel()


class ThreadExecutor(Executor):
    """Threads of this process; every usable core by default."""

    def __init__(
        self, threads: int | None = None, device: str = "cpu", stop: Callable[[], bool] = bool
    ) -> None:
        """No further item starts once `stop` returns True."""
        self._stop = stop
        self.workers = 1
        self.device = device
        self.threads = threads or count_usable_cores()

    def is_cancelled(self) -> bool:
        return self._stop()

    def _call_unless_stopped(self, function: Callable[[Item], Result], item: Item) -> Result:
        if self._stop():
            raise CancelledError
        return function(item)

    def _map(self, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
        function = partial(self._call_unless_stopped, function)
        if self.device != "cpu":
            function = partial(call_on_device, self.device, function)
        if self.threads == 1 or len(items) <= 1:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            yield from self._iter_in_order(
                lambda batch: [pool.submit(function, x) for x in batch], items
            )
