"""An executor whose items run on a cluster's GPU workers.

Each item is pinned to one worker. Otherwise an idle CPU worker would steal work that takes it
hundreds of times as long. A pinned task waits indefinitely for a dead worker, so the executor
monitors the workers itself.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, suppress
from copy import copy
from functools import partial
from typing import Any

import distributed

from woodlot.compute import pickled_calls
from woodlot.compute.gpu.worker_pool import GpuWorkerPool
from woodlot.compute.pickled_calls import call_with_logs, generate_task_key, replay_logs
from woodlot.compute.workers import get_workers, list_hosts
from woodlot.errors import WoodlotError
from woodlot.executor import Executor, Host, Item, Result, call_on_device

_POLL_SECONDS = 0.5
_MAX_ATTEMPTS = 4
"""The number of worker deaths that Dask allows any other task."""


class GpuExecutor(Executor):
    device = "cuda"

    def __init__(
        self,
        client: distributed.Client,
        gpu_pool: GpuWorkerPool,
        cancelled: Callable[[], bool],
        create_executor: Callable[[list[str]], Executor],
    ) -> None:
        self._gpu_pool, self._watch = gpu_pool, partial(_TaskMonitor, client, cancelled)
        self.client, self._cancelled = client, cancelled
        workers = gpu_pool.wait_for_gpus(cancelled)
        self.workers, self.threads = len(workers.gpus), sum(workers.gpus.values())
        if workers.others:
            self.cpu_executor = create_executor(list(workers.others))

    def is_cancelled(self) -> bool:
        return self._cancelled()

    def list_hosts(self) -> list[Host]:
        while True:
            gpus = self._gpu_pool.wait_for_gpus(self._cancelled).gpus
            if hosts := [host for host in list_hosts(self.client) if host.address in gpus]:
                return hosts

    def limit_concurrency(self, items_per_gpu: int) -> Executor:
        limited = copy(self)
        limited.threads = items_per_gpu * self.workers
        return limited

    def _map(self, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
        # Close the monitor first, which unblocks the pool's threads if the consumer stops.
        with ThreadPoolExecutor(self.threads) as pool, closing(self._watch()) as monitor:
            run = partial(self._run_item, monitor, function)
            with closing(
                self._iter_in_order(lambda xs: [pool.submit(run, x) for x in xs], items)
            ) as it:
                yield from replay_logs(it)

    def _run_item(
        self, monitor: "_TaskMonitor", function: Callable[[Item], Result], item: Item
    ) -> Any:
        work = pickled_calls.dumps(
            call_with_logs, partial(call_on_device, self.device, function), item
        )
        for _ in range(_MAX_ATTEMPTS):
            with (
                self._gpu_pool.reserve_worker(monitor.is_stopped) as worker,
                suppress(_WorkerLostError),
            ):
                return monitor.run_task(work, generate_task_key(function), worker)
        raise WoodlotError(
            f"{_MAX_ATTEMPTS} GPU workers in a row died on one piece of work, most likely for "
            "lack of memory.\nRaise cluster.memory; `woodlot plan` shows what each stage needs."
        )


class _WorkerLostError(Exception):
    pass


class _TaskMonitor:
    """Cancels the tasks of a lost worker, and all tasks when it is closed."""

    def __init__(self, client: distributed.Client, cancelled: Callable[[], bool]) -> None:
        self._client, self._cancelled = client, cancelled
        self._tasks: dict[str, tuple[distributed.Future, str]] = {}
        self._lost: set[str] = set()
        self._closed, self._lock = threading.Event(), threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def is_stopped(self) -> bool:
        return self._closed.is_set() or self._cancelled()

    def run_task(self, work: bytes, key: str, worker: str) -> Any:
        with self._lock:
            if self.is_stopped():
                raise CancelledError
            future = self._client.submit(pickled_calls.call, work, key=key, workers=[worker])
            self._tasks[key] = future, worker
        try:
            return future.result()
        except BaseException:
            if key in self._lost:
                raise _WorkerLostError from None
            raise
        finally:
            with self._lock:
                del self._tasks[key]

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            with self._lock:
                tasks = dict(self._tasks)
            # A scheduler that is gone ends the run by itself.
            with suppress(OSError, RuntimeError, CancelledError):
                alive = get_workers(self._client)
                for key, (future, worker) in tasks.items():
                    if worker not in alive:
                        self._lost.add(key)
                        future.cancel()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            futures = [future for future, _ in self._tasks.values()]
        for future in futures:
            with suppress(OSError, RuntimeError):
                future.cancel()
