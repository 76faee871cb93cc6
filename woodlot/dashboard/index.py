"""An in-memory index of a store's runs, so that a page reads only the records that are new."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from woodlot.dashboard.metrics import rank_metrics
from woodlot.dashboard.run_scores import (
    describe_scored_model,
    is_of_registered_model,
    rank_scoring_stages,
)
from woodlot.errors import InputError
from woodlot.schemas.summary import RegistrationSummary
from woodlot.store import files, pipelines
from woodlot.store.artifacts import OTHER_STORE_HINT, Store
from woodlot.store.runs import Run, Runs, StageRecord

_INDEXED_KINDS = ("evaluate", "register", "monitor")


class StageEntry(NamedTuple):
    """A stage of one of the indexed kinds."""

    kind: str
    subject: str
    """The fingerprint of the model that it read, or the name of a monitor's log."""
    key: str
    name: str
    run_id: str

    @classmethod
    def from_recipe(
        cls, recipe: Mapping[str, Any], key: str, name: str, run_id: str
    ) -> "StageEntry":
        """Return the entry of the stage `name` of `run_id`, which has `recipe` and `key`."""
        subject = recipe["inputs"].get("model") or recipe["settings"].get("log", "")
        return cls(recipe["kind"], subject, key, name, run_id)


class RunEntry(NamedTuple):
    run: Run
    """It lacks its stages and its result."""
    metrics: dict[str, float]
    """As `rank_metrics` returns them."""
    other_model: str
    """Names the model of `metrics`, if that is not one that the run registered."""
    registrations: list[RegistrationSummary]
    stages: list[StageEntry]

    @classmethod
    def from_run(cls, run: Run, store: Store) -> "RunEntry":
        """Return the entry of `run`. Manifests in `store` supply what its result lacks."""
        stages = [stage for stage in run.stages if stage.kind in _INDEXED_KINDS and stage.key]
        registers = [stage for stage in stages if stage.kind == "register"]
        summaries: list[Any] = [run.result]
        if len(registers) != 1 or "registered" not in run.result:
            summaries = [item.summary for stage in registers if (item := store.find(stage.key))]
        registrations = [summary["registered"] for summary in summaries]
        stage, scores = _select_scores(run, store)
        is_other = stage and registrations and not is_of_registered_model(run, stage)
        return cls(
            replace(run, stages=[], result={}),
            rank_metrics(scores.get("metrics", {}), "training " * ("held_out" in scores)),
            describe_scored_model(run, stage) if stage and is_other else "",
            registrations,
            [StageEntry.from_recipe(item.recipe, item.key, item.name, run.id) for item in stages],
        )


def _select_scores(run: Run, store: Store) -> tuple[StageRecord | None, Mapping[str, Any]]:
    """The result has the last stage's metrics, which may be of training rows or another model."""
    last_name = (run.result.get("scored") or {}).get("stage")
    stages = [stage for stage in run.stages if stage.kind == "evaluate" or stage.name == last_name]
    if len(stages) > 1 and run.status == "completed":
        for stage in rank_scoring_stages(run, stages):
            if (manifest := store.find(stage.key)) and "held_out" not in manifest.summary:
                return stage, manifest.summary
    return (stages[-1] if stages and run.result else None), run.result


class StoreIndex:
    """Caches the finished runs of `store`, whose records no longer change."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = threading.Lock()
        self._runs: dict[str, RunEntry] = {}
        self._unclaimed_stages: dict[str, StageEntry | None] = {}

    def take_snapshot(self) -> "Snapshot":
        """Read the runs that are new or were unfinished, and return the store's state."""
        records = Runs(self.store)
        with self._lock:
            ids = records.list_ids()
            entries = {
                run_id: entry
                for run_id, entry in self._runs.items()
                if entry.run.status != "running"
            }
            for run in records.iter_runs([run_id for run_id in ids if run_id not in entries]):
                entries[run.id] = RunEntry.from_run(run, self.store)
            self._runs = {run_id: entries[run_id] for run_id in ids if run_id in entries}
            return Snapshot(self, self._runs)

    def list_unclaimed_stages(self, claimed_keys: set[str]) -> list[StageEntry]:
        """Return the stages of the store's artifacts, other than `claimed_keys`.

        `woodlot clean` keeps a registered version's scores, but may remove their run.
        """
        keys = [
            key
            for key in files.list_names(self.store.get_path("artifacts"))
            if key.startswith(_INDEXED_KINDS) and key not in claimed_keys
        ]
        entries = self._unclaimed_stages
        new_keys = [key for key in keys if not entries.get(key)]
        new_entries = files.map_names(self.store.root, self._read_stage_entry, new_keys)
        entries = entries | dict(zip(new_keys, new_entries, strict=True))
        self._unclaimed_stages = entries = {key: entries[key] for key in keys}
        return list(filter(None, entries.values()))

    def _read_stage_entry(self, key: str) -> StageEntry | None:
        if (manifest := self.store.find(key)) is None:
            return None
        return StageEntry.from_recipe(manifest.recipe, key, manifest.stage, manifest.run)


class Snapshot:
    """The state of the store of `index` at one request. `runs` are by id, newest first."""

    def __init__(self, index: StoreIndex, runs: dict[str, RunEntry]) -> None:
        self.store, self.runs, self._index = index.store, runs, index

    @cached_property
    def pipeline_labels(self) -> dict[str, str]:
        """By run id."""
        runs = [entry.run for entry in self.runs.values()]
        histories = pipelines.group_by_pipeline(runs, self.store.root)
        return {run.id: history.label for history in histories for run in history.runs}

    @cached_property
    def stages(self) -> dict[tuple[str, str], list[StageEntry]]:
        """By kind and subject. Those of `runs` come first, the newest first."""
        stages = defaultdict(list)
        for entry in chain(self._claimed_stages, *self._unclaimed_stages_by_run.values()):
            stages[entry.kind, entry.subject].append(entry)
        return dict(stages)

    def require_run(self, run_id: str) -> None:
        """Raise InputError unless `run_id` is one of `runs`."""
        if run_id not in self.runs:
            raise InputError(
                f'{self.store.root} has no run "{run_id}".\n'
                f"`woodlot clean` may have removed it. {OTHER_STORE_HINT}"
            )

    def list_run_stages(self, run_id: str) -> list[StageEntry]:
        """Return the stages of the run `run_id`, as far as the store has them if that is gone."""
        if run_id in self.runs:
            return self.runs[run_id].stages
        return self._unclaimed_stages_by_run.get(run_id, [])

    @cached_property
    def _claimed_stages(self) -> list[StageEntry]:
        return [stage for entry in self.runs.values() for stage in entry.stages]

    @cached_property
    def _unclaimed_stages_by_run(self) -> dict[str, list[StageEntry]]:
        stages = self._index.list_unclaimed_stages({stage.key for stage in self._claimed_stages})
        stages_by_run = defaultdict(list)
        for stage in sorted(stages, key=lambda stage: stage.run_id, reverse=True):
            stages_by_run[stage.run_id].append(stage)
        return dict(stages_by_run)
