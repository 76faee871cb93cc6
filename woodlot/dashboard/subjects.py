"""Gathers what the store holds about a run or a registered version."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from woodlot.dashboard.index import Snapshot, StageEntry
from woodlot.dashboard.run_scores import describe_scored_model, rank_scoring_stages
from woodlot.dashboard.urls import format_url
from woodlot.errors import DamageError
from woodlot.schemas.summary import RegistrationSummary, Summary
from woodlot.store import comparison, documents, files, model_directories
from woodlot.store.artifacts import Manifest, Reference, Store
from woodlot.store.lineage import find_ancestors, get_input_keys
from woodlot.store.registry import Registry, Version, validate_name
from woodlot.store.runs import Run, Runs

_MAX_EVALUATIONS = 20


@dataclass(frozen=True)
class Evaluation:
    """The scores that the stage `stage` of `run_id` gave to `model`."""

    stage: str
    run_id: str
    scores: Summary
    model: Reference | None
    model_label: str
    is_before_refit: bool = False

    @classmethod
    def from_manifest(
        cls,
        manifest: Manifest,
        stage: str,
        run_id: str,
        model_label: str,
        is_before_refit: bool = False,
    ) -> "Evaluation":
        """Return the scores in `manifest`."""
        model = manifest.get_scored_model()
        return cls(stage, run_id, manifest.summary, model, model_label, is_before_refit)

    @property
    def has_training_rows(self) -> bool:
        return "held_out" in self.scores


@dataclass(frozen=True)
class Provenance:
    """What a run or a version was made from."""

    settings: dict[str, dict[str, Any]]
    """By stage."""
    sources: dict[str, str]
    """The content hash or generation of each address."""
    row_counts: dict[str, int]


class RunSubject:
    """The run `run_id` of `snapshot`."""

    def __init__(self, snapshot: Snapshot, run_id: str) -> None:
        snapshot.require_run(run_id)
        self.store, self.name, self.url = snapshot.store, run_id, format_url("runs", run_id)
        self.pipeline_label = snapshot.pipeline_labels[run_id]
        self.run: Run = Runs(self.store).find(run_id)
        self.created = self.run.started

    @cached_property
    def manifests(self) -> dict[str, Manifest]:
        """By stage name, for the stages that have a result."""
        return {
            stage.name: manifest
            for stage in self.run.stages
            if stage.key and (manifest := self.store.find(stage.key))
        }

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        """The one that stands for the run first. Those with training rows come last."""
        run, manifests = self.run, self.manifests
        scored = [name for name, manifest in manifests.items() if "metrics" in manifest.summary]
        evaluations = [
            Evaluation.from_manifest(
                manifests[stage.name], stage.name, self.name, describe_scored_model(run, stage)
            )
            for stage in rank_scoring_stages(run, [x for x in run.stages if x.name in scored])
        ]
        return sorted(evaluations, key=lambda evaluation: evaluation.has_training_rows)

    @cached_property
    def provenance(self) -> Provenance:
        settings, sources = comparison.get_settings_and_sources(self.run)
        return Provenance(settings, sources, _merge_row_counts(list(self.manifests.values())))

    def describe_model(self, evaluation: Evaluation | None) -> dict[str, Any]:
        """Return the description of the model of `evaluation`, or else of the last one trained."""
        if evaluation and evaluation.model:
            return read_model_description(self.store, evaluation.model)
        descriptions = (manifest.summary.get("model") for manifest in self.manifests.values())
        return next((item for item in reversed([*descriptions]) if isinstance(item, dict)), {})


class VersionSubject:
    """The registered `version`. Its run may have been removed from `snapshot`."""

    def __init__(self, snapshot: Snapshot, version: Version) -> None:
        self.store, self.version, self._snapshot = snapshot.store, version, snapshot
        self.name, self.url = str(version), format_url("models", version.name, version.number)
        self.run_id = version.origin.partition(" ")[0]
        self.has_run, self.created = self.run_id in snapshot.runs, version.created

    @classmethod
    def from_label(cls, snapshot: Snapshot, name: str, label: str) -> "VersionSubject":
        """Return the version of the model `name` that has the number or alias `label`."""
        if not (label.isdecimal() or label == "latest"):
            validate_name(label)
        return cls(snapshot, Registry(snapshot.store).find(f"{validate_name(name)}@{label}"))

    @cached_property
    def ancestors(self) -> list[Manifest]:
        """The model's artifact and all that it derives from but trials, oldest first."""
        manifests = find_ancestors(self.store, [self.version.artifact], get_input_keys).values()
        return sorted(manifests, key=lambda manifest: manifest.created)

    @cached_property
    def registration_manifest(self) -> Manifest | None:
        """None if no stage registered the version, as after `woodlot models add`."""
        for entry in self._snapshot.list_run_stages(self.run_id):
            if f"{entry.run_id} {entry.name}" == self.version.origin:
                return self.store.find(entry.key)
        return None

    @property
    def registration(self) -> RegistrationSummary | None:
        manifest = self.registration_manifest
        return manifest.summary.get("registered") if manifest else None

    @cached_property
    def evaluation(self) -> Evaluation | None:
        """The scores that stand for the version: on held-out rows, if it has any such."""
        for evaluation in self._iter_evaluations():
            if not evaluation.has_training_rows:
                return evaluation
        return next(self._iter_evaluations(), None)

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        """`evaluation`, then the others."""
        others = [item for item in self._iter_evaluations() if item != self.evaluation]
        return [self.evaluation, *others] if self.evaluation else []

    @cached_property
    def provenance(self) -> Provenance:
        manifests = self.ancestors
        return Provenance(
            {item.stage: {"kind": item.kind, **item.recipe["settings"]} for item in manifests},
            {
                address: fingerprint
                for manifest in manifests
                for address, fingerprint in manifest.recipe["sources"].items()
            },
            _merge_row_counts(manifests),
        )

    def describe_model(self, evaluation: Evaluation | None = None) -> dict[str, Any]:
        """Return the description of the version's model, whichever `evaluation` is shown."""
        version = self.version
        model = Reference("model", version.folder, version.digest, version.artifact)
        return read_model_description(self.store, model)

    @cached_property
    def _identities(self) -> list[str]:
        """A recipe names a model by its fingerprint, or in format 1 by its digest."""
        version = self.version
        fingerprint = model_directories.get_stored_identity(version.folder, version.digest)
        return [fingerprint, version.digest]

    def _iter_evaluate_stages(self, identities: list[str]) -> Iterator[StageEntry]:
        for entry in reversed(self._snapshot.list_run_stages(self.run_id)):
            if entry.kind == "evaluate" and entry.subject in identities:
                yield entry
        for identity in identities:
            yield from self._snapshot.stages.get(("evaluate", identity), ())

    def _iter_evaluations(self) -> Iterator[Evaluation]:
        """Yield those of the version's own run first, then the newest."""
        manifest = self.store.find(self.version.artifact) if self.version.artifact else None
        if manifest and "metrics" in manifest.summary:  # A forecaster's backtest.
            yield Evaluation.from_manifest(manifest, manifest.stage, manifest.run, self.name)
        identities = list(self._identities)
        if manifest and manifest.kind == "refit":
            identities.append(manifest.recipe["inputs"]["model"])
        visited_keys: set[str] = set()
        for entry in self._iter_evaluate_stages(identities):
            if len(visited_keys) == _MAX_EVALUATIONS:
                return
            if entry.key not in visited_keys and (scored := self.store.find(entry.key)):
                visited_keys.add(entry.key)
                is_before_refit = entry.subject not in self._identities
                yield Evaluation.from_manifest(
                    scored, entry.name, entry.run_id, self.name, is_before_refit
                )


Subject = RunSubject | VersionSubject


def find_subject(snapshot: Snapshot, address: str) -> Subject:
    """Return the run whose id is `address`, or the version `NAME@NUMBER` or `NAME@ALIAS`."""
    name, separator, label = address.partition("@")
    if separator:
        return VersionSubject.from_label(snapshot, name, label)
    return RunSubject(snapshot, address)


def read_model_description(store: Store, model: Reference) -> dict[str, Any]:
    """Return what `store` records of `model`, as `Model.describe` gave it, without loading it."""
    manifest = store.find(model.artifact) if model.artifact else None
    if manifest and isinstance(description := manifest.summary.get("model"), dict):
        return description
    try:
        header = documents.read(files.join(model.folder, model_directories.MODEL_FILE), None)
    except (FileNotFoundError, DamageError):
        return {}
    return {"family": header.get("family"), **header.get("facts", {})}


def _merge_row_counts(manifests: list[Manifest]) -> dict[str, int]:
    counts = (manifest.summary.get("rows") for manifest in manifests)
    merged = {name: rows[name] for rows in counts if isinstance(rows, dict) for name in rows}
    return {name: count for name, count in merged.items() if isinstance(count, int)}
