"""Any stage as a task in a user's own flow."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from prefect import runtime, task

from woodlot.compute.gpu.engine import EngineChoice
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.models.loading import locate, read_facts
from woodlot.schemas.locations import resolve_model_address
from woodlot.schemas.overrides import with_value
from woodlot.schemas.problems import validate_settings
from woodlot.schemas.stage import Stage
from woodlot.schemas.summary import Summary
from woodlot.store.artifacts import Reference, Store
from woodlot.store.lineage import find_ancestors
from woodlot.tasks.jobs import Job, prepare, reject_output_clashes
from woodlot.tasks.kind import Prepared
from woodlot.tasks.kinds import get_stage_kind
from woodlot.tasks.prefect.stage_task import TASK_OPTIONS, run_job


@dataclass(frozen=True)
class StageResult:
    """A stage's result. Pass it to another stage as an input, or select one: `split["train"]`."""

    outputs: Mapping[str, Reference]
    summary: Summary
    prepared: Prepared
    engine: EngineChoice

    def __getitem__(self, output: str) -> "StageResult":
        if output not in self.outputs:
            available = " and ".join(f'"{name}"' for name in self.outputs if name) or "none by name"
            raise InputError(f'That stage has no output "{output}". It has {available}.')
        return replace(self, outputs={"": self.outputs[output]})

    @property
    def folder(self) -> str:
        """The directory of its only table or model."""
        return self.outputs[""].folder


class _Caller:
    """The store and working directory of the process that calls or submits a stage.

    Prefect pickles a submitted task's arguments, including defaults, in the caller's process.
    Pickling captures the location, so that a worker does not use its own.
    """

    def __init__(self, location: tuple[Store, str] | None = None) -> None:
        self._location = location

    def get_location(self) -> tuple[Store, str]:
        return self._location or (Store.get_default(), os.getcwd())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Caller, (self.get_location(),)


_THIS_CALLER = _Caller()


@task(name="woodlot-stage", task_run_name="{kind}", **TASK_OPTIONS)
def stage(kind: str, *, _caller: _Caller = _THIS_CALLER, **settings: Any) -> StageResult:
    """Runs or reuses one stage, with the settings that a pipeline file would give it.

    On a Dask worker it fans out to that cluster. Anywhere else it uses this machine's threads,
    and with `engine="cuda"` its first GPU.
    """
    cls, (store, base) = get_stage_kind(kind).settings, _caller.get_location()
    inputs, prepared = {}, {}
    values = {**settings, "kind": kind}
    for key_path, value, expected_type in cls.iter_inputs(settings):
        setting = ".".join(key_path)
        inputs[setting], prepared[setting] = _resolve_input(
            setting, value, expected_type, store, base
        )
        values = with_value(values, list(key_path), setting)
    validated = validate_settings(cls, values, kind, {"base": base})
    with store.activate():
        prepared_stage = prepare(validated, prepared)
    upstream = find_ancestors(store, (reference.artifact for reference in inputs.values())).values()
    upstream_sources = [source for manifest in upstream for source in manifest.recipe["sources"]]
    relations = [name for manifest in upstream for name in manifest.summary.get("relations", ())]
    reject_output_clashes(
        {kind: validated},
        [*prepared_stage.sources, *upstream_sources],
        [*prepared_stage.relations, *relations],
    )
    run_id = f"prefect-{runtime.flow_run.id or runtime.task_run.id}"
    job = Job(
        kind,
        validated,
        inputs,
        prepared_stage,
        store,
        run_id,
        _select_engine(validated, prepared_stage, settings.get("model")),
    )
    if (
        job.engine.uses_gpu
        and job.engine.exact
        and _is_on_dask_worker()
        and job.find_stored_result() is None
    ):
        _require_gpu_worker()
    manifest = job.deliver(
        job.review(
            run_job(job, "not in the store", None if _is_on_dask_worker() else ThreadExecutor)
        )
    )
    return StageResult(manifest.outputs, manifest.summary, job.prepared, job.engine)


def _select_engine(settings: Stage, prepared: Prepared, model: Any) -> EngineChoice:
    """Return the CPU, unless `settings` request a GPU or `model` was trained on one."""
    kind, requested = get_stage_kind(settings.kind), getattr(settings, "engine", "auto")
    if kind.scores_model and isinstance(model, StageResult) and model.engine.exact:
        return model.engine
    if requested == "cuml":
        raise InputError("cuML needs a cluster of its own.\nCall woodlot.flows.pipeline instead.")
    if requested != "cuda" or (requirements := kind.get_gpu_requirements(settings)) is None:
        return EngineChoice()
    if unsupported_reason := requirements.get_unsupported_reason(settings, prepared.facts):
        raise InputError(
            f"engine is cuda, but {unsupported_reason}.\nChange that setting, or the engine."
        )
    return requirements.to_engine_choice("the stage asks for it")


def _require_gpu_worker() -> None:
    """Raise if no worker has a GPU. The stage would treat that as lost workers, and use the CPU."""
    from woodlot.compute.dask_executor import open_worker_executor
    from woodlot.compute.gpu.worker_pool import GpuWorkerPool, create_no_gpu_error
    from woodlot.tasks.cuda import run_self_check

    with open_worker_executor() as executor:
        workers = GpuWorkerPool(executor.client, run_self_check).take_snapshot()
    if not workers.gpus:
        raise create_no_gpu_error(workers)


def _resolve_input(
    setting: str, value: Any, expected_type: str, store: Store, base: str
) -> tuple[Reference, Prepared]:
    if isinstance(value, str) and expected_type == "model":
        reference = locate(resolve_model_address(value, base), store)
        return reference, Prepared(facts=read_facts(reference.folder))
    if isinstance(value, StageResult) and "" not in value.outputs:
        raise InputError(f"{setting}: pick one of that stage's outputs: {list(value.outputs)}.")
    if not isinstance(value, StageResult) or value.outputs[""].type != expected_type:
        raise InputError(f"{setting}: give it the result of a stage that makes a {expected_type}.")
    return value.outputs[""], value.prepared


def _is_on_dask_worker() -> bool:
    if "distributed" not in sys.modules:
        return False
    from woodlot.compute.dask_executor import is_on_worker

    return is_on_worker()
