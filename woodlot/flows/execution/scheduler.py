"""Runs a plan inside a Prefect flow: each stage as soon as its inputs exist."""

import queue
import time
from contextlib import suppress
from typing import Any

from prefect import task
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.futures import PrefectFuture
from prefect.logging import get_run_logger
from prefect.states import Cancelled, Crashed

from woodlot.compute.gpu.engine import EngineChoice, describe_engines
from woodlot.errors import DamageError, WoodlotError
from woodlot.flows.execution.placement import Placement
from woodlot.flows.execution.run_context import RunContext
from woodlot.flows.execution.run_recorder import RunRecorder
from woodlot.flows.execution.stage_loop import run_stages
from woodlot.flows.result import Result, build_result
from woodlot.models import naming
from woodlot.report.page import REPORT_FILE
from woodlot.store import files, runs
from woodlot.store.artifacts import Manifest
from woodlot.tasks.prefect import summary
from woodlot.tasks.prefect.artifacts import ProgressArtifact
from woodlot.tasks.prefect.form_messages import adapt_message_to_form
from woodlot.tasks.prefect.stage_task import TASK_OPTIONS
from woodlot.units import format_count

_POLL_SECONDS = 1.0
_MAX_REPAIRS = 5


class StageScheduler:
    """The `stage_loop.Dispatcher` that runs each stage as a Prefect task."""

    batch_size: int | None = None

    def __init__(self, run_context: RunContext) -> None:
        self._run_context, plan, observer = (
            run_context,
            run_context.get_plan(),
            run_context.observer,
        )
        self.plan, self.resources, self.observer = plan, run_context.resources, observer
        self.pipeline = plan.pipeline
        self.context = FlowRunContext.get()
        assert self.context is not None
        assert self.context.flow_run is not None
        self._recorder = recorder = RunRecorder(
            plan, observer, run_context.command, str(self.context.flow_run.id)
        )
        self.run, self.stages, self.manifests = recorder.run, recorder.stages, recorder.manifests
        self._futures: dict[str, PrefectFuture[Any]] = {}
        self._ended_stages: queue.Queue[str] = queue.Queue()
        self._progress_fractions: dict[str, float] = {}
        self._repair_count = 0
        self._progress_bar = ProgressArtifact()

    def execute(self) -> Result:
        """Runs all stages, publishes the summary, and returns the run's result."""
        placement = Placement(
            self._run_context, self.run.id, self._report_progress, self._log_message
        )
        self._placement = placement
        try:
            placement.engines = self._choose_engines()
            run_stages(self._recorder, placement.engines, self)
        except BaseException as error:
            failure = placement.explain_lost_scheduler(error) or error
            placement.close(failure)
            self._record_failure(failure)
            if failure is error:
                raise
            raise failure from error
        placement.close(None)
        result = self._recorder.complete()
        self._progress_bar.update(1.0, "Finished", is_final=True)
        self._publish_summary()
        get_run_logger().info("Run %s is complete. Report: %s", self.run.id, result["report"])
        return result

    def _choose_engines(self) -> dict[str, EngineChoice]:
        holder = f'woodlot run {self.run.id} of "{self.pipeline.name}"'
        gpu_requests = self.plan.get_pending_gpu_requests(self.resources)

        @task(name="devices", task_run_name="devices", **TASK_OPTIONS)
        def select_devices() -> dict[str, EngineChoice]:
            """Runs in the flow's process, since the cluster depends on the result."""
            if selected := self.resources.acquire_engines(gpu_requests, holder, self._log_message):
                self._log_message(f"Engine: {describe_engines(selected)}.")
            return selected

        state = select_devices(return_state=True)
        engines: dict[str, EngineChoice] = state.result()
        self.run.engine = describe_engines(engines)
        if self.plan.has_work(engines) and not self._run_context.should_run_in_process(engines):
            self.plan.require_fit(engines, self.resources.get_shape())
        self._devices_task_run = state.state_details.task_run_id
        return engines

    def submit(self, name: str, stored: Manifest | None) -> None:
        """Submit the stage `name` as a Prefect task. `stored` is its reusable manifest, if any."""
        upstream = self.pipeline.get_upstream_stages(name)
        task_runs: set[Any] = {self._futures[stage].task_run_id for stage in upstream}
        if name in self._placement.engines:
            task_runs.add(self._devices_task_run)
        if stored is None:
            # Keeps compilation out of the stage's time.
            self._run_context.kernel_warmup.wait_for(name)
        job, stage = self._recorder.jobs[name], self.stages[name]
        future = self._placement.submit(job, stored is not None, stage.rerun_reason, task_runs)
        self._futures[name] = future
        stage.started = time.time()
        wrapped: Any = getattr(future, "wrapped_future", future)
        wrapped.add_done_callback(lambda _: self._ended_stages.put(name))

    def wait_for_stage(self) -> str:
        while True:
            running = [name for name in self._futures if name not in self.manifests]
            done = len(self.manifests) + sum(
                min(self._progress_fractions.get(name, 0), 0.99) for name in running
            )
            self._progress_bar.update(done / len(self.stages), f"Running {', '.join(running)}")
            if time.time() - self.run.updated > runs.HEARTBEAT_SECONDS:
                self._recorder.runs.save(self.run)
            try:
                return self._ended_stages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._placement.check_cluster_alive()

    def get_result(self, name: str) -> Manifest:
        """Return the manifest of the submitted stage `name`, or raise its error."""
        self.stages[name].status = "failed"
        try:
            manifest: Manifest = self._futures[name].result()
        except Exception as error:
            if type(error).__name__ == "KilledWorker":
                raise WoodlotError(
                    f'Several workers died while running "{name}", most likely for lack of '
                    "memory.\nRaise cluster.memory; `woodlot plan` shows what each stage needs."
                ) from error
            raise
        return manifest

    def recover(self, name: str, error: DamageError) -> set[str]:
        """Returns `name` and the stage that wrote the damaged file, which both run again."""
        store, damaged_path = self.plan.store, f"{error.address}/"
        producers = [
            stage_name
            for stage_name, job in self._recorder.jobs.items()
            if damaged_path.startswith(store.get_path("artifacts", job.key, ""))
        ]
        self._repair_count += 1
        is_repairable = (
            producers
            or damaged_path.startswith(store.get_path("cache", ""))
            or self.stages[name].kind == "tune"
        )
        if not is_repairable or self._repair_count > _MAX_REPAIRS:
            raise error
        self._log_message(f"{str(error).splitlines()[0]} It will be rebuilt.")
        stale_names = {name, *(self.manifests.keys() & producers)}
        for stale_name in stale_names:
            del self._futures[stale_name]
        return stale_names

    def _report_progress(self, stage: str, label: str, done: int, total: int) -> None:
        self._progress_fractions[stage] = done / max(total, 1)
        self.observer.on_progress(stage, label, done, total)

    def _log_message(self, message: str) -> None:
        get_run_logger().info("%s", message)
        self.observer.on_message(message)

    def _publish_summary(self) -> None:
        report = files.join(self._recorder.runs.get_directory(self.run.id), REPORT_FILE)
        summary.publish_summary(self.run, self.manifests, self._list_model_names(), report)

    def _list_model_names(self) -> list[str]:
        result = build_result(self.run, self.manifests, None)
        if self.run.status != "completed" or result.model is None:
            return []
        if (registered := result.get("registered")) and registered["promoted"]:
            return [f"{registered['name']}@{registered['version']}", result.model]
        if naming.has_training_stage(self.run):
            return [f"{self.run.name}@{self.run.id}", result.model]
        return [result.model]

    def _describe_failure(self, error: BaseException) -> str:
        if isinstance(error, TerminationSignal):
            return "The run was cancelled."
        if isinstance(error, KeyboardInterrupt):
            return "The run was stopped with Ctrl-C."
        is_woodlot_error = isinstance(error, WoodlotError)
        return adapt_message_to_form(str(error), self.pipeline.stages) if is_woodlot_error else ""

    def _record_failure(self, error: BaseException) -> None:
        self._recorder.fail(error, self._describe_failure(error))
        # The partial progress of unfinished stages does not count.
        done, count = len(self.manifests), len(self.stages)
        ending = "Failed" if self.run.status == "failed" else "Cancelled"
        self._progress_bar.update(
            done / count, f"{ending} after {done} of {format_count(count, 'stage')}", is_final=True
        )
        self._publish_summary()
        killed = type(error.__cause__).__name__ == "KilledWorker"
        for name, future in self._futures.items():
            if name not in self.manifests and (killed or self.stages[name].status == "stopped"):
                # Its worker is gone, so Prefect would show the task as Running indefinitely.
                state = Cancelled if self.run.status == "stopped" else Crashed
                with suppress(Exception):
                    assert self.context is not None
                    self.context.client.set_task_run_state(
                        future.task_run_id, state(message=self.run.error), force=True
                    )
        get_run_logger().error("To resume, with finished work kept: %s", self.run.command)
