"""Keeps a run's record, and handles each stage's result. Does not import Prefect."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress

import woodlot
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.errors import WoodlotError
from woodlot.flows.planning.plan import Plan
from woodlot.flows.result import Observer, Result, build_result
from woodlot.logs import redact_secrets
from woodlot.report.page import write_report
from woodlot.store import runs
from woodlot.store.artifacts import Manifest
from woodlot.store.runs import Run, Runs, StageRecord
from woodlot.tasks.cuda import GPU_LOST
from woodlot.tasks.jobs import Job


class RunRecorder:
    """Records the stages of `plan` in the store, and reports them to `observer`."""

    def __init__(self, plan: Plan, observer: Observer, command: str, prefect_run: str = "") -> None:
        self.plan, self.observer, self.runs = plan, observer, Runs(plan.store)
        self.pipeline = pipeline = plan.pipeline
        self.stages = {
            name: StageRecord(
                name, settings.kind, {k: v[0] for k, v in settings.get_references().items()}
            )
            for name, settings in pipeline.stages.items()
        }
        self.run = Run(
            id=runs.generate_run_id(),
            name=pipeline.name,
            origin=pipeline.origin,
            pipeline=pipeline.to_resolved_dict(),
            date=pipeline.date.isoformat(),
            stages=list(self.stages.values()),
            version=woodlot.__version__,
            prefect_run=prefect_run,
        )
        self.run.command = command or self.runs.format_command(self.run.id)
        self.manifests: dict[str, Manifest] = {}
        self.jobs: dict[str, Job] = {}
        self._undelivered: set[str] = set()
        self.runs.begin(self.run)

    def start(self, name: str, engines: Mapping[str, EngineChoice]) -> Manifest | None:
        """Mark the stage `name` as running. Return its manifest if the store has one, else None."""
        job = self.jobs[name] = self.plan.create_job(name, self.manifests, engines, self.run.id)
        stage = self.stages[name]
        stage.key, stage.recipe, stage.status = job.key, job.recipe, "running"
        stage.reads = [
            reference.artifact for reference in job.inputs.values() if reference.artifact
        ]
        # Save the key before looking up the artifact: `woodlot clean` relies on this order.
        self.runs.save(self.run)
        stored, integrity_error = job.check_stored_result()
        stage.rerun_reason, stage.started = (
            "" if stored else self.plan.explain_rerun(job, integrity_error),
            time.time(),
        )
        self.observer.on_stage_start(stage)
        return stored

    def finish(self, name: str, manifest: Manifest) -> None:
        """Run the final checks on `manifest`, and record it as the result of the stage `name`."""
        stage, job = self.stages[name], self.jobs[name]
        stage.status, stage.seconds = "failed", time.time() - stage.started
        self.manifests[name] = manifest  # So that the report has the metrics if the review fails.
        self.manifests[name] = manifest = job.review(manifest, self.pipeline.stages.values())
        stage.status = "ran" if stage.rerun_reason else "reused"
        if stage.rerun_reason and any(notice["code"] == GPU_LOST for notice in manifest.notices):
            self.run.engine += f"; {name} ended on the CPU, because the GPU workers were lost"
        self.runs.save_last_recipe(self.pipeline, name, job.recipe)
        if job.kind.deliver:
            self._undelivered.add(name)
        else:
            self.observer.on_stage_end(stage, manifest)

    def reset_stage(self, name: str) -> None:
        """Discard the result of the stage `name`, so that it runs again."""
        self.manifests.pop(name, None)
        self._undelivered.discard(name)
        self.stages[name].status = "waiting"

    def deliver(self, names: Collection[str]) -> None:
        """Write the output files of the stages `names`, in the pipeline's order."""
        for name, stage in self.stages.items():
            if name in names and name in self._undelivered:
                self._undelivered.remove(name)
                status, stage.status = stage.status, "failed"
                self.manifests[name] = self.jobs[name].deliver(self.manifests[name])
                stage.status = status
                self.observer.on_stage_end(stage, self.manifests[name])

    def complete(self) -> Result:
        """Mark the run as completed, write its report, and return its result."""
        self.run.status = "completed"
        result = build_result(
            self.run, self.manifests, write_report(self.run, self.manifests, self.runs)
        )
        self.run.result = {name: value for name, value in result.items() if name != "stages"}
        self.runs.save(self.run)
        return result

    def fail(self, error: BaseException, reason: str = "") -> None:
        """Mark the run as failed or stopped by `error`. `reason` replaces the error's message."""
        self.run.status = "failed" if isinstance(error, Exception) else "stopped"
        self.run.error = redact_secrets(reason or str(error) or type(error).__name__)
        for name, stage in self.stages.items():
            if name not in self.manifests and stage.status in ("running", "failed"):
                stage.seconds = time.time() - stage.started if stage.started else 0
                stage.status = "stopped" if stage.status == "running" else "failed"
        with suppress(OSError, WoodlotError):  # The store itself may be what failed.
            self.runs.save(self.run)
            write_report(self.run, self.manifests, self.runs)
        self.observer.on_failure(self.run)
