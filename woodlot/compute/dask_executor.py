"""An executor whose work runs as plain Dask tasks."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import distributed

from woodlot.compute import pickled_calls
from woodlot.compute.gpu.executor import GpuExecutor
from woodlot.compute.gpu.worker_pool import GpuWorkerPool
from woodlot.compute.pickled_calls import call_with_logs, generate_task_key, replay_logs
from woodlot.compute.workers import get_workers, list_hosts
from woodlot.executor import Executor, Host, Item, Result


class DaskExecutor(Executor):
    def __init__(
        self,
        client: distributed.Client,
        cancelled: Callable[[], bool] = lambda: False,
        preferred_workers: Sequence[str] | None = None,
    ) -> None:
        """Other workers take over the work of `preferred_workers` if those are lost."""
        self.client = client
        self._cancelled = cancelled
        self._placement: dict[str, Any] = (
            {"workers": preferred_workers, "allow_other_workers": True} if preferred_workers else {}
        )
        self._gpu_pools: dict[Callable[[], None], GpuWorkerPool] = {}
        workers = [
            worker
            for name, worker in get_workers(client).items()
            if not preferred_workers or name in preferred_workers
        ]
        self.workers = max(1, len(workers))
        self.threads = max(1, sum(worker["nthreads"] for worker in workers))

    def is_cancelled(self) -> bool:
        return self._cancelled()

    def list_hosts(self) -> list[Host]:
        # Wait like any task: a worker may be queued.
        while not (hosts := list_hosts(self.client)):
            if self.is_cancelled():
                raise CancelledError
            time.sleep(0.5)
        return hosts

    def select_gpu_workers(self, check: Callable[[], None]) -> Executor:
        # One pool for all of a stage's threads, so that trials see each other's load.
        pool = self._gpu_pools.setdefault(check, GpuWorkerPool(self.client, check))
        create_executor = partial(DaskExecutor, self.client, self.is_cancelled)
        return GpuExecutor(self.client, pool, self.is_cancelled, create_executor)

    def _map(self, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
        def submit(batch: list[Item]) -> list[distributed.Future]:
            if self.is_cancelled():
                raise CancelledError
            if not batch:
                return []
            # In one message: a client waits 10 ms before it sends a second.
            work = [pickled_calls.dumps(call_with_logs, function, item) for item in batch]
            keys = [generate_task_key(function) for _ in batch]
            return list(
                self.client.map(pickled_calls.call, work, key=keys, pure=False, **self._placement)
            )

        with closing(self._iter_in_order(submit, items)) as finished:
            yield from replay_logs(finished)


def is_on_worker() -> bool:
    """Return whether this thread is running a Dask task."""
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


@contextmanager
def open_worker_executor() -> Iterator[DaskExecutor]:
    """In a task: yield an executor on its cluster. The task secedes, so one thread suffices."""
    worker = distributed.get_worker()
    key = worker.get_current_task()

    def is_cancelled() -> bool:
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled"

    with distributed.worker_client() as client:
        yield DaskExecutor(client, is_cancelled)


def publish_event(topic: str, message: Any) -> None:
    """Sends `message` from a task to the clients that subscribe to `topic`."""
    distributed.get_worker().log_event(topic, message)
