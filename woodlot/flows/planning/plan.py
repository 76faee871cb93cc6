"""Determines what a run will do and need, before a cluster starts."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from woodlot.compute.clusters.local import ClusterShape
from woodlot.compute.gpu.engine import EngineChoice, ResourceEstimate
from woodlot.compute.resources import GpuRequest, Resources
from woodlot.errors import InputError
from woodlot.executor import WORKER_IMPORT_BYTES
from woodlot.models.loading import get_model_class, locate, read_facts
from woodlot.schemas.overrides import with_value
from woodlot.schemas.pipeline import Pipeline
from woodlot.schemas.stages.tune import Tune
from woodlot.store import files, recipes
from woodlot.store.artifacts import Manifest, Reference, Store
from woodlot.store.runs import Runs
from woodlot.tasks.cuda import CUDA
from woodlot.tasks.jobs import Job, prepare, reject_output_clashes
from woodlot.tasks.kind import Prepared
from woodlot.tasks.kinds import get_stage_kind, is_built_in
from woodlot.units import format_count, format_size

_SMALL_FILE_COUNT, _SMALL_BYTES, _SMALL_CELLS = 50, 16_000_000, 4_000_000
CUDA_IMPORT_BYTES = 600_000_000
"""Host memory for CuPy, NVRTC and a CUDA context, in addition to `WORKER_IMPORT_BYTES`."""


@dataclass(frozen=True)
class PlannedStage:
    """Whether a stage will be reused, and why or why not."""

    reused: bool
    reason: str


class Plan:
    """The prepared stages of `pipeline`. With `force`, nothing in `store` is reused."""

    def __init__(self, pipeline: Pipeline, store: Store, force: bool = False) -> None:
        self.pipeline = pipeline
        self.store = store
        self.force = force
        self.prepared: dict[str, Prepared] = {}
        self._external_inputs: dict[str, Reference] = {}
        self._status_cache: dict[tuple[str, ...], dict[str, PlannedStage]] = {}
        for name, settings in pipeline.stages.items():
            inputs = {}
            for setting, (reference, _) in settings.get_references().items():
                if producer := pipeline.find_producer(reference):
                    inputs[setting] = self.prepared[producer[0]]
                else:
                    model = self._external_inputs[reference] = locate(reference, store)
                    inputs[setting] = Prepared(facts=read_facts(model.folder))
            with store.activate():
                self.prepared[name] = prepare(settings, inputs)
            if getattr(settings, "calibrate", None):
                facts = replace(self.prepared[name].facts, is_calibrated=True)
                self.prepared[name] = replace(self.prepared[name], facts=facts)
        reject_output_clashes(
            pipeline.stages,
            (s for stage in self.prepared.values() for s in stage.sources),
            [name for stage in self.prepared.values() for name in stage.relations],
        )

    @cached_property
    def is_small(self) -> bool:
        """Whether the input is small and all stages are built in.

        A custom one may need a cluster.
        """
        from woodlot.data.read.samples import SCHEME

        sources = {source for stage in self.prepared.values() for source in stage.files}
        addresses = [source for source in sources if not source.startswith(SCHEME)]
        kinds = [stage.kind for stage in self.pipeline.stages.values()]
        kinds += [stage.model for stage in self.pipeline.stages.values() if isinstance(stage, Tune)]
        if len(addresses) > _SMALL_FILE_COUNT or not all(map(is_built_in, kinds)):
            return False
        if any(
            stage.facts.rows * stage.facts.features > _SMALL_CELLS
            for stage in self.prepared.values()
        ):
            return False
        tables = {
            address: files.Entry(snapshot.byte_count)
            for stage in self.prepared.values()
            for address, snapshot in stage.snapshots.items()
        }
        entries = [tables.get(source) or files.describe(source) for source in addresses]
        return all(entries) and sum(entry.size for entry in entries if entry) <= _SMALL_BYTES

    def get_gpu_requests(self) -> dict[str, GpuRequest]:
        """Return the GPU request of each stage that can train on a GPU."""
        return {
            name: GpuRequest(
                getattr(settings, "engine", "auto"),
                requirements,
                requirements.get_unsupported_reason(settings, self.prepared[name].facts),
                self._estimate_demand(name),
            )
            for name, settings in self.pipeline.stages.items()
            if (requirements := get_stage_kind(settings.kind).get_gpu_requirements(settings))
        }

    def get_pending_gpu_requests(self, resources: Resources) -> dict[str, GpuRequest]:
        """Return the GPU requests, adjusted for the results in the store and for `resources`.

        A reused stage takes no GPU. A stage that only scores a stored model takes one only if the
        pipeline requests it explicitly.
        """
        requests = self.get_gpu_requests()
        unsized = {name: replace(request, demand=None) for name, request in requests.items()}
        planned_stages = self.predict_stage_status(resources.predict_engines(unsized))
        reused = {name for name in requests if planned_stages[name].reused}
        requests |= {name: replace(unsized[name], idle=True) for name in reused}
        for name, settings in self.pipeline.stages.items():
            kind = get_stage_kind(settings.kind)
            if not kind.scores_model or planned_stages[name].reused:
                continue
            reference = settings.get_references()["model"][0]
            if reference in self._external_inputs:
                if self.pipeline.cluster.asks_for_gpus and self._can_predict_on_gpu(reference):
                    requests[name] = GpuRequest("cuda", CUDA, None)
            elif (trainer := self._find_trainer(name)) in reused:
                request = unsized[trainer]
                is_explicit = resources.get_requested_engine(request) not in ("auto", "cpu")
                if is_explicit and (request.requirements.self_check or kind.uses_engine):
                    requests[name] = request
        return requests

    def _can_predict_on_gpu(self, reference: str) -> bool:
        from woodlot.models.interface import PredictsOnGpu

        return isinstance(get_model_class(self._external_inputs[reference].folder), PredictsOnGpu)

    def _find_trainer(self, name: str) -> str:
        """Return the stage that trains the model which the stage `name` scores, or ""."""
        settings = self.pipeline.stages[name]
        if not get_stage_kind(settings.kind).scores_model:
            return ""
        producer = self.pipeline.find_producer(settings.get_references()["model"][0])
        return producer[0] if producer else ""

    def get_engine(self, name: str, engines: Mapping[str, EngineChoice]) -> EngineChoice:
        """Return the engine of the stage `name`. If not in `engines`, it follows its trainer's."""
        if name in engines:
            return engines[name]
        trained = engines.get(self._find_trainer(name), EngineChoice())
        if trained.exact:
            return trained if trained.uses_gpu else EngineChoice()
        return (
            trained
            if get_stage_kind(self.pipeline.stages[name].kind).uses_engine
            else EngineChoice()
        )

    def create_job(
        self,
        name: str,
        manifests: Mapping[str, Manifest],
        engines: Mapping[str, EngineChoice],
        run_id: str,
    ) -> Job:
        """Return the job of the stage `name`.

        `manifests` must hold its upstream stages' results.
        """
        settings = self.pipeline.stages[name]
        inputs = {}
        for setting, (reference, _) in settings.get_references().items():
            producer = self.pipeline.find_producer(reference)
            if producer and producer[1] not in manifests[producer[0]].outputs:
                raise InputError(f'Stage "{name}" reads "{reference}", which has no output.')
            inputs[setting] = (
                manifests[producer[0]].outputs[producer[1]]
                if producer
                else self._external_inputs[reference]
            )
        prepared, engine = self.prepared[name], self.get_engine(name, engines)
        return Job(name, settings, inputs, prepared, self.store, run_id, engine, self.force)

    def explain_rerun(self, job: Job, integrity_error: str) -> str:
        """Return why `job` is not reused. `integrity_error` describes a corrupt stored result."""
        if not job.kind.reusable:
            return "it always runs"
        if self.force:
            return "forced"
        if integrity_error:
            return integrity_error
        return recipes.explain_rerun(
            Runs(self.store).read_last_recipe(self.pipeline, job.name), job.recipe
        )

    def predict_stage_status(self, engines: Mapping[str, EngineChoice]) -> dict[str, PlannedStage]:
        """Return each stage's status with `engines`.

        Cached, since a remote store is slow to query.
        """
        engine_keys = tuple(self.get_engine(name, engines).key for name in self.pipeline.stages)
        if engine_keys not in self._status_cache:
            self._status_cache[engine_keys] = self._read_stage_status(engines)
        return self._status_cache[engine_keys]

    def has_work(self, engines: Mapping[str, EngineChoice]) -> bool:
        """Return whether any stage has to run with `engines`."""
        return not all(planned.reused for planned in self.predict_stage_status(engines).values())

    def _read_stage_status(self, engines: Mapping[str, EngineChoice]) -> dict[str, PlannedStage]:
        manifests: dict[str, Manifest] = {}
        planned_stages = {}
        for name in self.pipeline.stages:
            if waiting := sorted(self.pipeline.get_upstream_stages(name) - set(manifests)):
                planned_stages[name] = PlannedStage(False, f"after {' and '.join(waiting)}")
                continue
            job = self.create_job(name, manifests, engines, run_id="")
            manifest, integrity_error = job.check_stored_result()
            if manifest:
                manifests[name] = manifest
                planned_stages[name] = PlannedStage(True, f"from run {manifest.run}")
            else:
                planned_stages[name] = PlannedStage(False, self.explain_rerun(job, integrity_error))
        return planned_stages

    def _apply_changes(self, name: str, changes: Mapping[str, object] | None) -> Any:
        settings = self.pipeline.stages[name]
        for key, value in (changes or {}).items():
            settings = settings.model_copy(update=with_value(dict(settings), key.split("."), value))
        return settings

    def estimate_memory(
        self,
        name: str,
        engine: EngineChoice,
        shape: ClusterShape,
        changes: Mapping[str, object] | None = None,
    ) -> int | None:
        """Return a worker's bytes for the stage `name` with settings `changes`, or None
        if unknown.
        """
        settings, facts = self._apply_changes(name, changes), self.prepared[name].facts
        estimate = get_stage_kind(settings.kind).memory
        if estimate is None or not facts.rows or not engine.exact:
            return None
        # On a GPU, the per-thread buffers for growing trees are in device memory.
        facts = replace(facts, workers=max(1, shape.workers))
        required_bytes = estimate(settings, facts, 1 if engine.uses_gpu else shape.cores)
        return (
            None
            if required_bytes is None
            else WORKER_IMPORT_BYTES + CUDA_IMPORT_BYTES * engine.uses_gpu + required_bytes
        )

    def estimate_disk(self, name: str) -> int | None:
        """Return the bytes that the stage `name` writes, or None if unknown."""
        settings = self.pipeline.stages[name]
        estimate = get_stage_kind(settings.kind).disk
        return estimate(settings, self.prepared[name].facts) if estimate else None

    def describe_work(self, name: str) -> str:
        """Return the amount of work of the stage `name` as a phrase, or "" if unknown."""
        settings, facts = self.pipeline.stages[name], self.prepared[name].facts
        describe = get_stage_kind(settings.kind).work
        return describe(settings, facts) if describe and facts.rows else ""

    def estimate_gpu_memory(
        self, name: str, changes: Mapping[str, object] | None = None
    ) -> int | None:
        """Return the free GPU bytes that the stage `name` needs with `changes`, or None
        if unknown.
        """
        settings, facts = self._apply_changes(name, changes), self.prepared[name].facts
        requirements = get_stage_kind(settings.kind).get_gpu_requirements(settings)
        return (
            int(requirements.memory(settings, facts))
            if requirements and requirements.memory and facts.rows
            else None
        )

    def _estimate_demand(self, name: str) -> ResourceEstimate | None:
        settings, memory = self.pipeline.stages[name], self.estimate_gpu_memory(name)
        requirements = get_stage_kind(settings.kind).get_gpu_requirements(settings)
        if memory is None or requirements is None or requirements.core_seconds is None:
            return None
        seconds = requirements.core_seconds(settings, self.prepared[name].facts)
        return ResourceEstimate(seconds, memory, partial(self._suggest_gpu_fix, name))

    def _suggest_gpu_fix(self, name: str, free_bytes: int) -> str:
        fixes = self._suggest_smaller_settings(
            name, lambda changes: (self.estimate_gpu_memory(name, changes) or 0) <= free_bytes
        )
        fields = type(self.pipeline.stages[name]).model_fields
        on_cpu = _format_set_flag(
            name, "engine" if "engine" in fields else "settings.engine", "cpu"
        )
        fit = f"It would fit with {fixes[0]}" if fixes else "Load fewer rows or columns"
        return f"{fit}, or grow the same trees on the CPU with {on_cpu}"

    def _suggest_smaller_settings(
        self, name: str, fits: Callable[[Mapping[str, object]], bool]
    ) -> list[str]:
        """Return the flags of the smallest settings change that `fits`, as a list of 0 or 1."""
        settings = self.pipeline.stages[name]
        smaller = get_stage_kind(settings.kind).smaller
        options = smaller(settings, self.prepared[name].facts) if smaller else ()
        return [
            " ".join(_format_set_flag(name, key, value) for key, value in changes.items())
            for changes in options
            if fits(changes)
        ][:1]

    def require_fit(self, engines: Mapping[str, EngineChoice], shape: ClusterShape) -> None:
        """Raise InputError, with settings that would fit, if a stage exceeds the memory
        of `shape`.
        """
        for name, planned in self.predict_stage_status(engines).items():
            if not planned.reused:
                self._require_fit(name, self.get_engine(name, engines), shape)

    def _require_fit(self, name: str, engine: EngineChoice, shape: ClusterShape) -> None:
        required_bytes, limit = self.estimate_memory(name, engine, shape), shape.memory
        if required_bytes is None or limit is None or required_bytes <= limit:
            return

        def is_within_limit(thread_count: int, changes: Mapping[str, object] | None = None) -> bool:
            return (
                self.estimate_memory(name, engine, replace(shape, cores=thread_count), changes) or 0
            ) <= 0.9 * limit

        fixes = self._suggest_smaller_settings(name, partial(is_within_limit, shape.cores))
        fixes += [
            f"--set cluster.cores={n}" for n in range(shape.cores, 0, -1) if is_within_limit(n)
        ][:1]
        fixes.append(f"--set cluster.memory={format_size(required_bytes * 1.15).replace(' ', '')}")
        raise InputError(
            f'Stage "{name}" needs about {format_size(required_bytes)} on each worker of '
            f"{format_count(shape.cores, 'thread')}, but a worker has {format_size(limit)}.\n"
            f"It would fit with {', or with '.join(fixes)}"
        )


def _format_set_flag(stage: str, key: str, value: object) -> str:
    return shlex.join(["--set", f"{stage}.{key}={value}"])
