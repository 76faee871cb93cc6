"""A stage with resolved inputs: its key, its execution and its storage. Imports no Prefect."""

import errno
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Real

from woodlot import notices
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.errors import DamageError, InputError, WoodlotError
from woodlot.executor import Executor
from woodlot.logs import redact_secrets
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.load import TableStage
from woodlot.schemas.summary import Summary
from woodlot.store import files, integrity, model_directories, recipes
from woodlot.store.artifacts import Manifest, Reference, Store
from woodlot.tasks import holdouts
from woodlot.tasks.kind import Context, Outcome, Prepared
from woodlot.tasks.kinds import get_code_version, get_stage_kind
from woodlot.tasks.user_code import require_version


@dataclass(frozen=True)
class _StoreWithCacheOverride(Store):
    cache_directory: str

    def get_cache_directory(self, key: str) -> str:
        return files.join(self.cache_directory, key)


def select_store(store: Store, cache_directory: str | None) -> Store:
    """Returns `store`, with `cache_directory` in place of its cache if one is given."""
    return _StoreWithCacheOverride(store.root, cache_directory) if cache_directory else store


class Job:
    def __init__(
        self,
        name: str,
        settings: Stage,
        inputs: Mapping[str, Reference],
        prepared: Prepared,
        store: Store,
        run: str,
        engine: EngineChoice,
        force: bool = False,
        cache_directory: str | None = None,
    ) -> None:
        """`cache_directory` replaces the store's cache, so forced jobs share only this
        run's work.
        """
        self.name, self.settings, self.inputs, self.prepared = name, settings, inputs, prepared
        self.store, self.run, self.engine, self.force = store, run, engine, force
        self.stage_store = select_store(store, cache_directory)
        self.kind = kind = get_stage_kind(settings.kind)
        # `fail_on` also applies to a reused stage, and the key has the selected engine instead.
        excluded_keys = {"kind", "fail_on", "engine", *settings.get_input_types()}
        input_digests = {
            setting: model_directories.compute_fingerprint(reference)
            if reference.type == "model"
            else reference.digest
            for setting, reference in inputs.items()
        }
        recipe = {
            "kind": settings.kind,
            "version": {settings.kind: get_code_version(settings.kind), **prepared.code},
            "settings": settings.model_dump(mode="json", exclude=excluded_keys, by_alias=True),
            "inputs": input_digests
            | dict(kind.also_reads(inputs, store) if kind.also_reads else {}),
            "sources": dict(prepared.sources),
            "engine": engine.key if kind.uses_engine else None,
        }
        self.recipe = store.to_portable(recipe) | ({} if kind.reusable else {"run": [run, name]})
        self.key = recipes.derive_key(self.recipe)

    def find_stored_result(self) -> Manifest | None:
        """Return the reusable manifest of an earlier run, or of this run's first
        attempt, or None.
        """
        return self.check_stored_result()[0]

    def check_stored_result(self) -> tuple[Manifest | None, str]:
        """Return the reusable manifest or None, and the error message if the artifact
        is corrupt.
        """
        manifest, integrity_error = integrity.check_artifact(self.store, self.key)
        if manifest is None or integrity_error or (self.force and manifest.run != self.run):
            return None, integrity_error
        with notices.collect(self.settings.fail_on):
            notices.emit_notices(*(notices.Notice(**notice) for notice in manifest.notices))  # type: ignore[arg-type]
        return manifest, ""

    def execute(self, executor: Executor) -> Manifest:
        """Run the stage on `executor`, publish its artifact, and return its manifest."""
        try:
            with self.store.begin_attempt(self.key) as directory:
                with integrity.verify_inputs(self.inputs.values(), self.run, executor.map):
                    manifest = self._run_stage(directory, executor)
                return integrity.publish_artifact(self.store, manifest, self.force, executor.map)
        except Exception as error:
            if redact_secrets(str(error)) != str(error) and not isinstance(error, DamageError):
                error_type = InputError if isinstance(error, InputError) else WoodlotError
                raise error_type(redact_secrets(f"{type(error).__name__}: {error}")) from None
            if isinstance(error, OSError) and (
                disk_error := translate_disk_error(error, self.store)
            ):
                raise disk_error from None
            raise

    def _run_stage(self, directory: str, executor: Executor) -> Manifest:
        started = time.monotonic()
        context = Context(
            name=self.name,
            inputs=self.inputs,
            folder=directory,
            store=self.stage_store,
            executor=executor,
            engine=self.engine,
            prepared=self.prepared,
            run=self.run,
            force=self.force and not isinstance(self.stage_store, _StoreWithCacheOverride),
        )
        require_version(self.kind, self.recipe["version"][self.settings.kind])
        self._require_unchanged_models()
        with self.store.activate(), notices.collect(self.settings.fail_on) as collected:
            outcome = self.kind.run(self.settings, context)
        self._require_unchanged_models()
        if set(outcome.outputs) != set(self.settings.outputs) and not self.kind.outputs_vary:
            raise WoodlotError(
                f'Stage "{self.name}" made the outputs {sorted(outcome.outputs)}, but its '
                f"settings class declares {sorted(self.settings.outputs)}."
            )
        summary = Summary(**outcome.summary)
        for metric, value in summary.get("metrics", {}).items():
            if not isinstance(value, Real | None):
                raise WoodlotError(
                    f'Stage "{self.name}" reported {value!r} as the metric "{metric}", which is '
                    "not a number.\nReport it under another key of the summary."
                )
        if relations := self.prepared.relations:
            summary["relations"] = relations
        return Manifest(
            key=self.key,
            kind=self.settings.kind,
            folder=directory,
            recipe=self.recipe,
            inputs=dict(self.inputs),
            outputs=dict(outcome.outputs),
            headline=redact_secrets(outcome.headline),
            summary=summary,
            notices=[
                asdict(replace(notice, message=redact_secrets(notice.message)))
                for notice in collected
            ],
            run=self.run,
            stage=self.name,
            seconds=time.monotonic() - started,
            origins=dict(self.prepared.origins),
        )

    def _require_unchanged_models(self) -> None:
        """Raise if an input model outside the store was overwritten since the key was computed."""
        for setting, reference in self.inputs.items():
            if reference.type == "model" and not reference.artifact:
                model_directories.require_unchanged(reference, self.recipe["inputs"][setting])

    def review(self, manifest: Manifest, stages: Iterable[Stage] = ()) -> Manifest:
        """Run the kind's final checks, given all `stages`. Return `manifest` with their notices."""
        # A reused result may have been made from copies of these inputs at other addresses.
        manifest = replace(manifest, inputs=dict(self.inputs))
        with notices.collect(self.settings.fail_on) as collected:
            if self.kind.review:
                outcome = Outcome(manifest.headline, manifest.outputs, manifest.summary)
                self.kind.review(self.settings, outcome, stages)
        return replace(manifest, notices=[*manifest.notices, *map(asdict, collected)])

    def deliver(self, manifest: Manifest) -> Manifest:
        """Write the stage's output files, and return `manifest` updated for display."""
        if self.kind.deliver is None:
            return manifest
        if any(self.kind.writes(self.settings)):
            integrity.verify_artifact(manifest)
        outcome = Outcome(manifest.headline, manifest.outputs, manifest.summary)
        with notices.collect(self.settings.fail_on) as collected:
            delivered = self.kind.deliver(self.settings, outcome)
        return replace(
            manifest,
            headline=delivered.headline,
            summary=delivered.summary,
            notices=[*manifest.notices, *map(asdict, collected)],
        )


def translate_disk_error(error: OSError, store: Store) -> WoodlotError | None:
    """Return a WoodlotError if `error` means that the disk is full or `store` is unwritable."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
    path = error.filename or (store.root if files.is_local(store.root) else "a temporary file")
    if is_full:
        return WoodlotError(
            f"The disk is full: {path} could not be written. No partial output was kept.\n"
            "Free some space (`woodlot clean` removes old runs), or set WOODLOT_HOME to a larger "
            "disk."
        )
    if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR) and store.root in str(path):
        return WoodlotError(
            f"The store cannot be written: {path}: {error.strerror}.\n"
            "Set WOODLOT_HOME to a writable directory."
        )
    return None


def reject_output_clashes(
    stages: Mapping[str, Stage], sources: Iterable[str], relations: Collection[str] = ()
) -> None:
    """Raise InputError if one of `stages` writes one of `sources`, or another stage's output.

    `relations` identifies the database tables that `sources` read.
    """
    outputs = [
        (name, out)
        for name, settings in stages.items()
        for out in get_stage_kind(settings.kind).writes(settings)
    ]
    if not outputs:
        return
    from woodlot.data.write import clashes

    inputs, writers = set(sources), dict[object, str]()
    for settings in stages.values():
        source = getattr(settings, "source", None) or ()
        inputs |= {source} if isinstance(source, str) else set(source)
    for name, out in outputs:
        clashes.reject_output_clash(str(out), sorted(map(str, inputs)), relations)
        if (other := writers.setdefault(clashes.get_file_identity(str(out)), name)) != name:
            raise InputError(
                f'Stages "{other}" and "{name}" both write {out}.\nGive each an out of its own.'
            )


def prepare(settings: Stage, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate `settings` against `inputs` before a cluster starts, and return what is known."""
    kind = get_stage_kind(settings.kind)
    if kind.prepare:
        prepared = kind.prepare(settings, inputs)
    else:  # An output table need not have the rows or columns of the input table.
        prepared = Prepared() if "table" in settings.outputs.values() else Prepared.after(inputs)
    if isinstance(settings, TableStage):
        return holdouts.propagate_holdout(inputs, prepared)
    if settings.outputs.get("") == "model" and "train" in inputs:
        return replace(prepared, trainer=(settings, replace(prepared, trainer=None)))
    return prepared


def get_refit_settings(settings: Stage, summary: Summary) -> Stage:
    """Return settings that repeat the choices in the stage's `summary`, without a search."""
    derive_settings = get_stage_kind(settings.kind).again
    return derive_settings(settings, summary) if derive_settings else settings
