"""Creates the deployments and runs them. Cancels its active runs when its parent exits."""

import asyncio
import os
import signal
import sys
import threading
import time
import traceback
import urllib.request
from contextlib import suppress
from typing import Any
from uuid import UUID

import psutil
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Cancelled, Cancelling
from prefect.workers.process import ProcessWorker

from woodlot.compute.child_process import send_reply
from woodlot.flows.ui import deployments
from woodlot.flows.ui.session import READY, redirect_output

_CANCEL_MESSAGE = "woodlot ui was stopped."
_CANCEL_TIMEOUT_SECONDS = 15


class Worker(ProcessWorker):
    """A process worker that tracks its active runs, and can stop accepting new ones."""

    def __init__(self) -> None:
        super().__init__(deployments.POOL, name=f"woodlot ui {os.getpid()}")
        self.active_run_ids: set[UUID] = set()
        self.stopping = False

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        runs = [] if self.stopping else await super().get_and_submit_flow_runs()
        self.active_run_ids.update(run.id for run in runs)
        return runs

    async def run(self, flow_run: FlowRun, *args: Any, **kwargs: Any) -> Any:
        """Execute `flow_run`, which is tracked as active until it ends, and return its result."""
        self.active_run_ids.add(flow_run.id)
        result = await super().run(flow_run, *args, **kwargs)
        self.active_run_ids.discard(flow_run.id)
        return result


def main() -> None:
    redirect_output("worker")
    worker = Worker()
    threading.Thread(target=_run_worker, args=[worker], daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.stdin.buffer.read()
    finally:
        _shut_down(worker)


def _run_worker(worker: Worker) -> None:
    try:
        # The port is already open, so this waits for the server, and fails if that dies.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"{os.environ['PREFECT_API_URL']}/health").close()
        with get_client(sync_client=True) as client:
            deployments.sync_deployments(client, _send_to_parent)
        _send_to_parent(READY)
        asyncio.run(worker.start())
    except Exception:
        traceback.print_exc()
    os.kill(os.getpid(), signal.SIGTERM)


def _send_to_parent(line: str) -> None:
    with suppress(BrokenPipeError):
        send_reply(line)


def _shut_down(worker: Worker) -> None:
    """Cancel each run of `worker` as the UI's button would, and kill it after a timeout."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker.stopping = True
    # List them now: a run has its own session, and its children are orphaned when it exits.
    descendants = set(psutil.Process().children(recursive=True))
    # Kill all processes even if the server does not respond.
    threading.Timer(3 * _CANCEL_TIMEOUT_SECONDS, _kill_processes, [descendants]).start()
    try:
        with get_client(sync_client=True) as client:
            cancelled = _cancel_runs(client, worker)
            _kill_processes(descendants, include_self=False)
            for run in cancelled.values():
                _record_cancellation(client, run)
                _send_to_parent(f"Cancelled the run {run.name}.")
    except Exception:
        traceback.print_exc()
    _kill_processes(descendants)


def _cancel_runs(client: SyncPrefectClient, worker: Worker) -> dict[UUID, FlowRun]:
    cancelled: dict[UUID, FlowRun] = {}
    deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
    while worker.active_run_ids and time.monotonic() < deadline:
        for run_id in worker.active_run_ids.copy() - cancelled.keys():
            run = client.read_flow_run(run_id)
            if run.state is None or run.state.is_final() or run.state.is_scheduled():
                worker.active_run_ids.discard(run_id)
            else:
                cancelled[run_id] = run
                client.set_flow_run_state(run_id, Cancelling(message=_CANCEL_MESSAGE))
        time.sleep(0.1)
    return cancelled


def _record_cancellation(client: SyncPrefectClient, run: FlowRun) -> None:
    state = client.read_flow_run(run.id).state
    if not (state and (state.is_completed() or state.is_failed())):
        client.set_flow_run_state(run.id, Cancelled(message=_CANCEL_MESSAGE), force=True)
    run_filter = FlowRunFilter.model_validate({"id": {"any_": [run.id]}})
    for task in client.read_task_runs(flow_run_filter=run_filter):
        if not (task.state and task.state.is_final()):
            client.set_task_run_state(task.id, Cancelled(message=_CANCEL_MESSAGE), force=True)


def _kill_processes(processes: set[psutil.Process], include_self: bool = True) -> None:
    for process in processes.union(psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            process.kill()
    if include_self:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
