"""The Prefect task that every stage runs as, on a worker or in the flow's own process."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger

from woodlot import logs, progress
from woodlot.errors import TransientError
from woodlot.executor import Executor
from woodlot.store.artifacts import Manifest
from woodlot.tasks.jobs import Job
from woodlot.tasks.prefect import artifacts
from woodlot.tasks.prefect.form_messages import adapt_errors_to_form, adapt_message_to_form

RETRY_DELAYS = [2.0, 10.0, 30.0]
_PROGRESS_INTERVAL = 0.2


def _is_transient(task: Any, task_run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError | ConnectionError | TimeoutError)


TASK_OPTIONS: dict[str, Any] = {
    # The store does the caching, by content, and holds the results.
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "retries": len(RETRY_DELAYS),
    "retry_delay_seconds": RETRY_DELAYS,
    "retry_condition_fn": _is_transient,
}


class StageCall:
    """The arguments of `stage_task`.

    Not a dataclass: Prefect traverses those, and would draw an edge for any string that an earlier
    task also returned.
    """

    def __init__(self, job: Job, rerun_reason: str) -> None:
        self.job, self.rerun_reason = job, rerun_reason


@task(name="stage", **TASK_OPTIONS)
def stage_task(
    call: StageCall,
    inputs: None,
    executor: Callable[[], Executor] | None = None,
    listener: progress.Listener | None = None,
) -> Manifest:
    """Run or reuse `call.job`. `inputs` exists only to carry the edges of Prefect's graph.

    On a worker, `executor` is None and the task distributes its work over that cluster.
    """
    stages = {call.job.name: call.job.settings}
    with adapt_errors_to_form(stages):
        return run_job(
            call.job,
            call.rerun_reason,
            executor,
            listener,
            partial(adapt_message_to_form, stages=stages),
        )


def run_job(
    job: Job,
    rerun_reason: str,
    executor: Callable[[], Executor] | None,
    listener: progress.Listener | None = None,
    adapt_message: Callable[[str], str] = str,
) -> Manifest:
    """Reuse `job` or run it on `executor()`, then log, publish and return its manifest."""
    log = get_run_logger()
    manifest = job.find_stored_result()
    if manifest is None:
        log.info("Running: %s.", rerun_reason)
        with ExitStack() as stack:
            if executor is None:
                job_executor, listener = stack.enter_context(_open_cluster_executor(job))
            else:
                job_executor = executor()
            stack.enter_context(progress.listen(listener and _throttle_listener(listener)))
            stack.enter_context(
                logs.forward_records(lambda level, text: log.log(level, "%s", text))
            )
            manifest = job.execute(job_executor)
    else:
        log.info("Reused from run %s.", manifest.run)
    notices = [
        {**notice, "message": adapt_message(notice["message"])} for notice in manifest.notices
    ]
    for notice in notices:
        level = logging.WARNING if notice["level"] == "warning" else logging.INFO
        log.log(level, "%s", notice["message"])
    log.info("%s", manifest.headline)
    artifacts.publish_stage_artifacts(job.name, replace(manifest, notices=notices))
    return manifest


def get_progress_topic(run_id: str) -> str:
    """Return the Dask event topic on which the stages of `run_id` report progress."""
    return f"woodlot-{run_id}"


@contextmanager
def _open_cluster_executor(job: Job) -> Iterator[tuple[Executor, progress.Listener]]:
    from concurrent.futures import CancelledError

    from woodlot.compute import dask_executor

    with dask_executor.open_worker_executor() as executor:

        def publish_progress(label: str, done: int, total: int) -> None:
            if executor.is_cancelled():
                raise CancelledError
            dask_executor.publish_event(get_progress_topic(job.run), [job.name, label, done, total])

        yield executor, publish_progress


def _throttle_listener(listener: progress.Listener) -> progress.Listener:
    last_report_time = 0.0

    def report_throttled(label: str, done: int, total: int) -> None:
        nonlocal last_report_time
        if done in (0, total) or time.monotonic() - last_report_time > _PROGRESS_INTERVAL:
            last_report_time = time.monotonic()
            listener(label, done, total)

    return report_throttled
