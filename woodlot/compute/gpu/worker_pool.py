"""Tracks which workers have a GPU that passed its self-check, and the load on each."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import distributed

from woodlot.compute import probe
from woodlot.compute.gpu import self_check
from woodlot.compute.workers import get_workers, query_workers
from woodlot.executor import NoGpuWorkerError

RESTART_SECONDS = 30.0
"""How long to wait for a nanny to restart the last GPU worker."""


@dataclass(frozen=True)
class WorkerSnapshot:
    gpus: dict[str, int]
    """Each GPU worker's thread count, by address. A shared GPU counts for only one worker."""
    others: dict[str, int]
    self_check_errors: dict[str, str]
    """Each GPU's self-check error message, by UUID. Empty if it passed."""


class GpuWorkerPool:
    """Queries each worker once, when it is first seen. A restarted worker has a new address."""

    def __init__(self, client: distributed.Client, check: self_check.Check) -> None:
        self._client, self._check = client, check
        self._gpu_by_worker: dict[str, str] = {}
        self._error_by_worker: dict[str, str] = {}
        self._no_gpu_since: float | None = None
        self._running: Counter[str] = Counter()
        self._assigned: Counter[str] = Counter()
        self._query_lock, self._load_lock = threading.Lock(), threading.Lock()

    def take_snapshot(self) -> WorkerSnapshot:
        """Return the current workers, after checking any new ones."""
        with self._query_lock:
            threads = {
                address: worker["nthreads"]
                for address, worker in sorted(get_workers(self._client).items())
                if worker["status"] in ("running", "paused")
            }
            if new := [address for address in threads if address not in self._gpu_by_worker]:
                self._gpu_by_worker |= (
                    dict.fromkeys(new, "")
                    | query_workers(self._client, probe.get_gpu_uuid, new).results
                )
            owners: dict[str, str] = {}
            for address in threads:
                if gpu := self._gpu_by_worker.get(address):
                    owners.setdefault(gpu, address)
            if new := [
                address for address in owners.values() if address not in self._error_by_worker
            ]:
                self._run_checks(new)
            errors = {gpu: self._error_by_worker[address] for gpu, address in owners.items()}
        gpus = {address: threads[address] for gpu, address in owners.items() if not errors[gpu]}
        return WorkerSnapshot(gpus, {w: n for w, n in threads.items() if w not in gpus}, errors)

    def _run_checks(self, workers: list[str]) -> None:
        results, raised, lost = query_workers(
            self._client, partial(self_check.run_on_worker, self._check), workers
        )
        for worker in workers:
            cause = (raised | lost).get(worker)
            exit_message = f"Worker {worker} ended during it ({cause!r}).\n{self_check.DRIVER_HINT}"
            self._error_by_worker[worker] = results.get(worker, exit_message)

    def wait_for_gpus(self, cancelled: Callable[[], bool]) -> WorkerSnapshot:
        """Return a snapshot that has a GPU worker.

        With no worker at all, wait until `cancelled()`.
        """
        while not (workers := self.take_snapshot()).gpus:
            if cancelled():
                raise CancelledError
            self._no_gpu_since = self._no_gpu_since or time.monotonic()
            if workers.others and time.monotonic() - self._no_gpu_since > RESTART_SECONDS:
                raise create_no_gpu_error(workers)
            time.sleep(0.2)
        self._no_gpu_since = None
        return workers

    @contextmanager
    def reserve_worker(self, cancelled: Callable[[], bool]) -> Iterator[str]:
        """Yield the least busy GPU worker.

        Dask would go by free threads, which ignores GPU load.
        """
        gpus = self.wait_for_gpus(cancelled).gpus
        with self._load_lock:
            worker = min(
                gpus, key=lambda address: (self._running[address], self._assigned[address])
            )
            self._running[worker] += 1
            self._assigned[worker] += 1
        try:
            yield worker
        finally:
            with self._load_lock:
                self._running[worker] -= 1


def create_no_gpu_error(workers: WorkerSnapshot) -> NoGpuWorkerError:
    """Return the error for `workers` without a usable GPU, with any self-check failure."""
    error_message = next(iter(workers.self_check_errors.values()), "")
    return NoGpuWorkerError(
        error_message or "No worker has a GPU.\nStart one with `dask cuda worker`."
    )
