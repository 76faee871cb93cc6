"""Decides where each stage's task runs, and submits it."""

import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from prefect.client.schemas.objects import TaskRunResult
from prefect.context import FlowRunContext
from prefect.futures import PrefectFuture
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import ThreadPoolTaskRunner

from woodlot.compute.gpu.engine import EngineChoice
from woodlot.errors import WoodlotError
from woodlot.executor import Executor, ThreadExecutor
from woodlot.flows.execution.run_context import RunContext
from woodlot.schemas.cluster import MANAGED
from woodlot.tasks.jobs import Job
from woodlot.tasks.prefect.stage_task import StageCall, get_progress_topic, stage_task

if TYPE_CHECKING:
    from woodlot.flows.execution.runner import ClusterTaskRunner

_STOP_TIMEOUT_SECONDS = 2
ProgressCallback = Callable[[str, str, int, int], None]


def import_before_threads() -> None:
    """Import Dask now: RAPIDS's import hook deadlocks if two threads import it concurrently."""
    if "rapids_dask_dependency" in sys.modules:
        import distributed  # noqa: F401


class Placement:
    """Submits each stage to the cluster's DaskTaskRunner, or to the flow's own process.

    A stage runs in this process if it is reused, the run is small, the workers cannot access its
    source, or they cannot reach the Prefect API.
    """

    def __init__(
        self,
        run_context: RunContext,
        run_id: str,
        on_progress: ProgressCallback,
        log_message: Callable[[str], None],
    ) -> None:
        self._run_context, self._resources, self._run_id = (
            run_context,
            run_context.resources,
            run_id,
        )
        self._plan = plan = run_context.get_plan()
        self.engines: Mapping[str, EngineChoice] = {}
        self._on_progress, self._log_message = on_progress, log_message
        self._stopping = threading.Event()
        self._stack = ExitStack()
        self._local_runner: Any = self._stack.enter_context(
            ThreadPoolTaskRunner(max_workers=len(plan.pipeline.stages))
        )
        self._runner: ClusterTaskRunner | None = None
        self._inaccessible_files: frozenset[str] = frozenset()
        self._workers_reach_api, self._has_lost_scheduler = True, False
        context = FlowRunContext.get()
        assert context is not None
        self._api_url = str(context.client.api_url).rstrip("/")

    def submit(
        self, job: Job, reused: bool, rerun_reason: str, upstream_ids: set[Any]
    ) -> PrefectFuture[Any]:
        """Submit `job` and return its future.

        `upstream_ids` are the task runs that it depends on.
        """
        if not reused:
            import_before_threads()
        task = stage_task.with_options(name=job.settings.kind, task_run_name=job.name)
        parameters: dict[str, Any] = {"call": StageCall(job, rerun_reason), "inputs": None}
        edges: Any = {"inputs": {TaskRunResult(id=task_run) for task_run in upstream_ids}}
        executor: Callable[[], Executor] = partial(ThreadExecutor, stop=self._stopping.is_set)
        if not reused and not self._run_context.should_run_in_process(self.engines):
            runner = self._ensure_runner()
            if inaccessible := sorted(self._inaccessible_files & set(job.prepared.sources)):
                self._log_message(
                    f"The workers cannot see {inaccessible[0]}, so {job.name} runs here."
                )
            elif self._workers_reach_api:
                with self._use_api_url():
                    return runner.submit(task, parameters, dependencies=edges)
            else:
                from woodlot.compute.dask_executor import DaskExecutor

                executor = partial(DaskExecutor, runner.client, self._stopping.is_set)
        parameters |= {"executor": executor, "listener": partial(self._report_progress, job.name)}
        return self._local_runner.submit(task, parameters, dependencies=edges)

    def check_cluster_alive(self) -> None:
        """Raise WoodlotError if the cluster has had no usable worker for too long."""
        if self._runner is not None:
            self._resources.connect().check_alive()

    def explain_lost_scheduler(self, error: BaseException) -> WoodlotError | None:
        """Return a WoodlotError if `error` results from a lost scheduler, else None.

        Dask raises different errors for it, depending on the call in progress.
        """
        if (
            self._runner is None
            or isinstance(error, WoodlotError)
            or not isinstance(error, Exception)
        ):
            return None
        is_lost = getattr(error, "reason", None) == "scheduler-connection-lost"
        if not is_lost and self._runner.client.status == "running":
            return None
        self._has_lost_scheduler = True
        return WoodlotError(
            "The connection to the Dask scheduler was lost: its process ended, perhaps for lack "
            "of memory, or the network failed.\nRun again. Finished work is kept."
        )

    def close(self, error: BaseException | None) -> None:
        """Stop the task runners and the cluster. `error` is None if the run succeeded."""
        succeeded, finished = error is None, error is None or isinstance(error, Exception)
        self._stopping.set()
        settings = self._resources.settings
        is_run_scoped = settings.is_local or settings.kind in MANAGED
        can_flush = self._workers_reach_api and not self._has_lost_scheduler
        if finished and self._runner and can_flush and is_run_scoped:
            with suppress(Exception):
                self._runner.flush_workers()
        # Close the cluster first, which unblocks any local stage that waits on it.
        if not (succeeded and self._run_context.shared_resources):
            self._resources.close()
        if finished:
            self._stack.close()
        else:  # On Ctrl-C, do not wait for a thread that is in a kernel or the compiler.
            close_thread = threading.Thread(target=self._stack.close, daemon=True)
            close_thread.start()
            close_thread.join(_STOP_TIMEOUT_SECONDS)

    def _use_api_url(self) -> AbstractContextManager[Any]:
        """Without the API's URL in the settings, each worker would start its own Prefect server."""
        if PREFECT_API_URL.value() == self._api_url:
            return nullcontext()  # A copy of the settings takes 80 ms.
        return temporary_settings({PREFECT_API_URL: self._api_url})

    def _report_progress(self, stage: str, label: str, done: int, total: int) -> None:
        if self._stopping.is_set():
            raise CancelledError
        self._on_progress(stage, label, done, total)

    def _ensure_runner(self) -> "ClusterTaskRunner":
        if self._runner is not None:
            return self._runner
        self._resources.warm_up()
        from woodlot.compute.clusters import checks
        from woodlot.flows.execution.runner import ClusterTaskRunner

        client = self._resources.connect().client
        if not self._resources.settings.is_local:
            sources = {source for stage in self._plan.prepared.values() for source in stage.sources}
            access = checks.check_access(client, self._plan.store, sources, self._api_url)
            self._inaccessible_files, self._workers_reach_api = (
                access.inaccessible_files,
                access.reaches_api,
            )
            if not access.reaches_api:
                self._log_message(
                    "The workers cannot reach the Prefect API, so the stages are coordinated from "
                    "here. Their heavy work still goes to the workers."
                )
        client.subscribe_topic(
            get_progress_topic(self._run_id), lambda event: self._on_progress(*event[1])
        )
        self._runner = self._stack.enter_context(ClusterTaskRunner(client))
        return self._runner
