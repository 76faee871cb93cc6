"""Creates the Dask client, and monitors the cluster's workers."""

import time
from contextlib import ExitStack, suppress
from typing import Any

import distributed

from woodlot.compute import managers, pickled_calls
from woodlot.compute.clusters.keys import TlsKeys
from woodlot.compute.clusters.local import ClusterShape, Scheduler
from woodlot.compute.dask_internals import SUBMIT_OPTIONS
from woodlot.compute.managers.manager import Manager
from woodlot.compute.workers import get_workers
from woodlot.errors import InputError, TransientError, WoodlotError
from woodlot.schemas.cluster import MANAGED, Cluster

_CONNECT_TIMEOUT_SECONDS = 15


class PicklingClient(distributed.Client):
    """A client that submits Prefect's tasks, recognised by `task_run_id`, as pickled bytes."""

    def submit(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """Submit `func` and return its future. A Prefect task's call is pickled as a whole."""
        if "task_run_id" not in kwargs:
            return super().submit(func, *args, **kwargs)
        call = {name: value for name, value in kwargs.items() if name not in SUBMIT_OPTIONS}
        key = f"stage-{kwargs['task_run_id'].hex}"
        return super().submit(pickled_calls.call, pickled_calls.dumps(func, *args, **call), key=key)


class Connection:
    """A client of the run's cluster. Closing it ends a cluster that was started for the run."""

    def __init__(
        self,
        settings: Cluster,
        local_scheduler: Scheduler | None = None,
        client_class: type[distributed.Client] = PicklingClient,
    ) -> None:
        self.settings, self._local_scheduler = settings, local_scheduler
        self._stalled_since: float | None = None
        self._manager: Manager | None = None
        with ExitStack() as stack:
            target: Any = local_scheduler.address if local_scheduler else settings.address
            if local_scheduler is None and settings.kind in MANAGED:
                self._manager = managers.start_manager(settings)
                stack.callback(self._manager.close)
                target = self._manager.target
            self.client = self._connect(client_class, target)
            stack.callback(self._disconnect)
            self._cleanup = stack.pop_all()

    def _connect(self, client_class: type[distributed.Client], target: Any) -> distributed.Client:
        try:
            return client_class(
                target,
                security=self._build_security(),
                set_as_default=False,
                timeout=_CONNECT_TIMEOUT_SECONDS,
            )
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            cause = error.__cause__ or error
            fix = (
                "Open the network from this machine to it."
                if self._manager
                else "Check cluster.address, and that cluster.tls names the files that a tls:// "
                "scheduler expects."
            )
            raise InputError(f"No Dask scheduler answers at {target} ({cause}).\n{fix}") from error

    def _build_security(self) -> distributed.Security | None:
        if self._manager:
            return self._manager.security
        keys: dict[str, Any] = self._local_scheduler.tls if self._local_scheduler else {}
        if tls := self.settings.tls:
            keys = {"ca_file": tls.ca, "cert": tls.cert, "key": tls.key}
        if not keys.get("cert"):
            return None
        return TlsKeys(keys["cert"], keys["key"]).to_security(keys["ca_file"])

    def wait_for_workers(self, count: int, timeout: float) -> None:
        """Block until there are `count` workers. Raise TransientError after `timeout` seconds."""
        manager = self._manager
        deadline = manager.deadline if manager else time.monotonic() + timeout
        while (present := len(self._list_workers())) < count:
            if manager:
                manager.require_startable()
            if time.monotonic() > deadline:
                states = "".join(f"\n  {line}" for line in self._describe_pending_workers()[:10])
                raise TransientError(
                    f"After {timeout:g} s the cluster has {present} of the {count} workers needed."
                    f"{states}\nLook at the workers' own logs, or raise cluster.start_timeout."
                )
            time.sleep(0.05 if self.settings.is_local else 0.5)

    def get_shape(self) -> ClusterShape:
        workers = self._list_workers()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        threads = max((worker["nthreads"] for worker in workers), default=1)
        return ClusterShape(len(workers), threads, min(limits, default=None))

    def check_alive(self) -> None:
        """Raise WoodlotError if no worker has been usable for `lost_timeout` seconds."""
        try:
            # One that is still starting, or is being retired, takes no work.
            workers = [
                worker
                for worker in self._list_workers()
                if worker["status"] in ("running", "paused")
            ]
            state = "has had no worker"
        except Exception:
            workers, state = [], "has not answered"
        # A worker that has paused for lack of memory still finishes what it had begun.
        if any(w["status"] == "running" or w["metrics"].get("cpu", 0) > 30 for w in workers):
            self._stalled_since = None
            return
        self._stalled_since = self._stalled_since or time.monotonic()
        stalled = time.monotonic() - self._stalled_since
        if stalled >= self.settings.lost_timeout:
            # A replacement may wait in a queue, as the first workers did.
            replacements = (
                state == "has had no worker" and not workers and self._describe_pending_workers()
            )
            if replacements and stalled < self.settings.start_timeout:
                return
            state = "has had all its workers paused for lack of memory" if workers else state
            limit = "start_timeout" if replacements else "lost_timeout"
            raise WoodlotError(
                f"The cluster {state} for {getattr(self.settings, limit):g} s.\nRestore its workers"
                f" and run again: finished work is kept. To wait longer, raise cluster.{limit}."
            )

    def _describe_pending_workers(self) -> list[str]:
        return self._manager.describe_workers() if self._manager else []

    def _list_workers(self) -> list[dict[str, Any]]:
        return list(get_workers(self.client, _CONNECT_TIMEOUT_SECONDS).values())

    def _disconnect(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=5)

    def close(self) -> None:
        self._cleanup.close()
