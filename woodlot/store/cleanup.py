"""Removes old runs, and data that no retained run, running run or registered model needs."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from woodlot.errors import InputError
from woodlot.store import files, pipelines, scratch
from woodlot.store.artifacts import Manifest, Store
from woodlot.store.lineage import find_reachable, get_parent_keys
from woodlot.store.registry import Registry
from woodlot.store.runs import Run, Runs

# Files that no run record refers to, such as those of a task in a user's flow, are kept this long.
GRACE_SECONDS = 24 * 3600
_REMOVAL_BATCH_SIZE = 2000


@dataclass(frozen=True)
class Removal:
    """A removed directory or file: its description, address and size."""

    description: str
    address: str
    bytes: int

    @classmethod
    def from_directory(cls, description: str, directory: str) -> "Removal":
        """Return the record of removing `directory`, with its current size."""
        return cls(description, directory, sum(size for size, _ in files.walk(directory).values()))

    def to_json(self) -> dict[str, str | int]:
        """Return the entry that `woodlot clean --json` prints."""
        return {"what": self.description, "folder": self.address, "bytes": self.bytes}


def clean(
    store: Store, keep: int, older_than: float = 0, dry_run: bool = False, only: str | None = None
) -> list[Removal]:
    """Remove old runs and unreferenced data from `store`, and return the removals.

    Keeps each pipeline's newest `keep` runs, and runs younger than `older_than` seconds. With
    `only`, the runs of all other pipelines are kept. With `dry_run`, nothing is deleted.
    """
    runs = Runs(store)
    all_runs, unreadable = runs.list_runs()
    cutoff = time.time() - older_than
    dropped = [
        run
        for history in _select_histories(all_runs, store, only)
        for run in _select_expired_runs(history, keep, cutoff)
    ]
    dropped_ids = {run.id for run in dropped}
    retained_runs = [run for run in all_runs if run.id not in dropped_ids]
    keys = store.list_artifact_keys()
    manifests = {
        manifest.key: manifest
        for manifest in files.map_names(store.root, store.find, keys)
        if manifest
    }
    orphans = {key for key, manifest in manifests.items() if manifest.run in unreadable}
    finished = (
        _get_registered_keys(store, manifests)
        | orphans
        | _get_claimed_keys(retained_runs, ("ran", "reused"))
    )
    needed = _with_ancestors(finished | _get_claimed_keys(retained_runs), manifests)
    recorded = _with_ancestors(_get_claimed_keys(all_runs), manifests)
    unneeded = [
        key
        for key in keys
        if key not in needed
        and (key in recorded or not _is_within_grace_period(store.get_path("artifacts", key)))
    ]
    ended = {run.id for run in all_runs if run.status != "running"} | dropped_ids | {*unreadable}
    removals = []

    def remove(description: str, directory: str) -> None:
        removals.append(Removal.from_directory(description, directory))
        if not dry_run:
            files.remove(directory)

    # A run claims a key before looking it up. The manifest is deleted first, so either the run
    # misses and rebuilds the artifact, or its claim is seen here and the manifest is restored.
    for start in range(0, len(unneeded), _REMOVAL_BATCH_SIZE):
        batch = unneeded[start : start + _REMOVAL_BATCH_SIZE]
        batch_removals = {
            key: Removal.from_directory("artifact", store.get_path("artifacts", key))
            for key in batch
        }
        attempts = {key: files.list_names(batch_removals[key].address) for key in batch}
        removed_manifests = {key: None if dry_run else store.remove_manifest(key) for key in batch}
        claimed = _get_claimed_keys(runs.list_runs(excluded_ids=ended)[0])
        for key, manifest in removed_manifests.items():
            if key in claimed and manifest:
                store.restore_manifest(key, manifest)
        for key in batch:
            if key not in claimed:
                removals.append(batch_removals[key])
                if not dry_run:
                    store.discard(key, attempts[key])
    for run in dropped:
        remove("run", runs.get_directory(run.id))
    # A running stage may use any cache or unfinished attempt, so remove those only when idle.
    if not any(run.is_running for run in runs.list_runs(excluded_ids=ended)[0]):
        unfinished = (needed & set(keys)) - _with_ancestors(finished, manifests) - manifests.keys()
        for key in sorted(unfinished):
            if store.find(key) is None:
                remove("unfinished attempt", store.get_path("artifacts", key))
        for description, directory in _find_unused_files(store, all_runs, retained_runs):
            remove(description, directory)
        retained = [manifests[key] for key in sorted(manifests.keys() - set(unneeded))]
        for description, directory in _find_scratch_files(store, retained):
            remove(description, directory)
    return removals


def _find_scratch_files(store: Store, manifests: Iterable[Manifest]) -> Iterator[tuple[str, str]]:
    """Yield killed queries' files. In a local store, they are beside the successful attempt."""
    if not files.is_local(store.root):
        yield from (("scratch files", directory) for directory in scratch.find_abandoned(None))
        return
    for manifest in (manifest for manifest in manifests if manifest.kind == "sql"):
        for name in files.list_names(store.get_path("artifacts", manifest.key)):
            attempt = store.get_path("artifacts", manifest.key, name)
            if attempt != manifest.folder and any(scratch.find_abandoned(attempt)):
                yield "unfinished attempt", attempt


def _select_histories(all_runs: list[Run], store: Store, only: str | None) -> list[list[Run]]:
    histories = pipelines.group_by_pipeline(all_runs, store.root)
    if only is None:
        return [selected.runs for selected in histories]
    if history := pipelines.find_history(only, histories):
        return [history.runs]
    raise InputError(f'{store.root} has no run of "{only}". `woodlot runs` lists the pipelines.')


def _select_expired_runs(newest_first: list[Run], keep: int, cutoff: float) -> Iterator[Run]:
    """Failed runs do not count towards `keep`, or a series of them would evict every model."""
    completed_count = 0
    for run in newest_first:
        if not (run.is_running or run.started > cutoff or completed_count < keep):
            yield run
        completed_count += run.status == "completed"


def _get_claimed_keys(runs: Iterable[Run], statuses: tuple[str, ...] = ()) -> set[str]:
    stages = (
        record for run in runs for record in run.stages if not statuses or record.status in statuses
    )
    return {key for stage in stages for key in (stage.key, *stage.reads) if key}


def _with_ancestors(keys: set[str], manifests: dict[str, Manifest]) -> set[str]:
    return find_reachable(
        keys, lambda key: get_parent_keys(manifests[key]) if key in manifests else ()
    )


def _get_registered_keys(store: Store, manifests: dict[str, Manifest]) -> set[str]:
    """Return each registered version's key, and those of its evaluations, exports and uploads."""
    registry = Registry(store)
    models = {
        version.artifact
        for name in registry.list_names()
        for version in registry.list_versions(name)
    } - {""}
    return models | {
        key
        for key, manifest in manifests.items()
        if manifest.kind != "predict" and get_parent_keys(manifest) & models
    }


def _get_modification_time(directory: str) -> float:
    return max((modified for _, modified in files.walk(directory).values()), default=0)


def _is_within_grace_period(directory: str) -> bool:
    return time.time() - _get_modification_time(directory) < GRACE_SECONDS


def _find_unused_files(
    store: Store, all_runs: list[Run], retained_runs: list[Run]
) -> Iterator[tuple[str, str]]:
    oldest_kept = min((run.started for run in retained_runs), default=time.time())
    last_ended = max((run.updated for run in all_runs), default=0)
    first_killed = min((run.started for run in all_runs if run.state == "killed"), default=math.inf)
    for name in store.list_keys("cache"):
        directory = store.get_cache_directory(name)
        modified = _get_modification_time(directory)
        is_from_recorded_run = modified <= last_ended or first_killed <= modified
        if modified < oldest_kept and (
            is_from_recorded_run or not _is_within_grace_period(directory)
        ):
            yield "cache", directory
    referenced_frames = set(
        re.findall(r"[\w-]+\.parquet", repr([run.pipeline for run in retained_runs]))
    )
    for name in store.list_keys("frames"):
        if name not in referenced_frames and not _is_within_grace_period(
            store.get_path("frames", name)
        ):
            yield "stored DataFrame", store.get_path("frames", name)
