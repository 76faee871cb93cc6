"""The state of one run, which can be prepared before its Prefect flow starts."""

import datetime as dt
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from woodlot.compute.gpu.engine import EngineChoice
from woodlot.compute.resources import Resources
from woodlot.errors import InputError
from woodlot.flows.planning.plan import Plan
from woodlot.flows.result import Observer
from woodlot.schemas.overrides import Override
from woodlot.schemas.pipeline import Pipeline
from woodlot.store.artifacts import Store
from woodlot.tasks.kinds import read_pipeline
from woodlot.tasks.warmup import KernelWarmup

_PRELOAD_MODULES = ("woodlot.tasks.preload",)
_CLIENT_CLASS = "woodlot.flows.execution.runner:StageClient"


class RunContext:
    """A run's pipeline, store, cluster and plan. Not a dataclass, which Prefect would traverse."""

    def __init__(
        self,
        pipeline: Pipeline,
        force: bool = False,
        observer: Observer | None = None,
        command: str = "",
        shared_resources: Resources | None = None,
    ) -> None:
        """`command` replaces the default command that resumes the run.

        `shared_resources` is a cluster that the caller reuses between runs, and closes. A failed
        run closes it too.
        """
        self.pipeline, self.force, self.command, self.shared_resources = (
            pipeline,
            force,
            command,
            shared_resources,
        )
        self.observer = observer or Observer()
        self.store = Store.get_default(pipeline.store)
        self.resources = shared_resources or create_resources(pipeline)
        self.kernel_warmup = KernelWarmup(self.observer.on_message)
        self._plan: Plan | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.kernel_warmup.stop()
        if error_type or not self.shared_resources:
            self.resources.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Prefect sends a flow's parameters to the workers, which get only `to_parameters()`."""
        return dict, (self.to_parameters(),)

    def to_parameters(self) -> dict[str, Any]:
        """Returns the arguments with which `flows.pipeline` repeats this run."""
        file, date = self.pipeline.to_resolved_dict(), self.pipeline.date
        return {"file": file, "set": None, "date": date, "workers": None, "force": self.force}

    def get_plan(self) -> Plan:
        """Return the run's plan. The first call builds it, which inspects the sources."""
        if self._plan is None:
            self._plan = Plan(self.pipeline, self.store, self.force)
        return self._plan

    @cached_property
    def engines(self) -> dict[str, EngineChoice]:
        """Each stage's engine, assuming that the GPUs are free."""
        return self.resources.predict_engines(
            self.get_plan().get_pending_gpu_requests(self.resources)
        )

    def should_run_in_process(self, engines: Mapping[str, EngineChoice]) -> bool:
        """Return whether to run with `engines` in threads, as workers would take longer
        to start.
        """
        cluster = self.pipeline.cluster
        has_shape = cluster.workers or cluster.cores or cluster.memory or cluster.options
        is_default_cluster = cluster.is_local and not (has_shape or cluster.asks_for_gpus)
        return (
            is_default_cluster
            and not any(engine.uses_gpu for engine in engines.values())
            and self.get_plan().is_small
        )

    def warm_up(self) -> None:
        """Start the workers' imports and kernel compilation, if there is work for this machine."""
        plan = self.get_plan()
        if not (self.pipeline.cluster.is_local and plan.has_work(self.engines)):
            return
        in_process = self.should_run_in_process(self.engines)
        # The shape of GPU workers is known only once the GPUs are leased.
        on_cpu = not any(engine.uses_gpu for engine in self.engines.values())
        if on_cpu and not in_process:
            plan.require_fit(self.engines, self.resources.get_shape())
        if not in_process:
            self.resources.warm_up()
        if on_cpu:
            pending = (
                name
                for name, planned in plan.predict_stage_status(self.engines).items()
                if not planned.reused
            )
            stages = {
                name: (self.pipeline.stages[name], plan.prepared[name].facts) for name in pending
            }
            self.kernel_warmup.start(stages)


def create_resources(pipeline: Pipeline) -> Resources:
    """Return the resources for the cluster of `pipeline`, without starting it."""
    return Resources(pipeline.cluster, _PRELOAD_MODULES, _CLIENT_CLASS)


def load_pipeline(
    source: Any,
    overrides: Sequence[Override] = (),
    date: dt.date | str | None = None,
    workers: int | None = None,
) -> Pipeline:
    """Return the pipeline in the file or dict `source`, with `overrides` and `workers` applied."""
    if workers is not None:
        overrides = [*overrides, Override(("cluster", "workers"), workers, str(workers))]
    if isinstance(source, Mapping):
        source = _store_frames(source)
    return read_pipeline(source, overrides, _parse_date(date))


def _parse_date(date: dt.date | str | None) -> dt.date | None:
    if isinstance(date, dt.datetime):
        return date.date()
    try:
        return dt.date.fromisoformat(date) if isinstance(date, str) else date
    except ValueError:
        raise InputError(f'"{date}" is not a date. Write it as 2026-01-31.') from None


def _store_frames(pipeline: Mapping[str, Any]) -> Mapping[str, Any]:
    """Replace each DataFrame in `pipeline`, which Prefect cannot pass, by a stored
    file's address.
    """
    stages = pipeline.get("stages")
    if not isinstance(stages, Mapping):
        return pipeline

    def store_frame(value: Any) -> Any:
        if not (hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")):
            return value
        from woodlot.data.load.frames import stage_frame

        store = Store.get_default(pipeline.get("store"))
        store.create()
        return stage_frame(value, store.get_path("frames"))

    return {
        **pipeline,
        "stages": {
            name: {k: store_frame(v) for k, v in stage.items()}
            if isinstance(stage, Mapping)
            else stage
            for name, stage in stages.items()
        },
    }
