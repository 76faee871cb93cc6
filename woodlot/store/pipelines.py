"""Groups runs by pipeline, and gives each pipeline a unique label."""

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from woodlot.errors import DamageError, InputError, UnknownModelError, suggest_closest
from woodlot.schemas import origins
from woodlot.schemas.locations import to_absolute
from woodlot.store import files
from woodlot.store.runs import Run, Runs


@dataclass
class History:
    """One pipeline's runs, newest first."""

    name: str
    origin: str
    runs: list[Run] = field(default_factory=list)
    label: str = ""
    """The shortest text that identifies the pipeline."""

    def matches_label(self, text: str) -> bool:
        """Return whether `text` is the name, a suffix of the origin, or `NAME=ORIGIN`."""
        return text in (self.name, f"{self.name}={self.origin}") or self._matches_origin(text)

    def _matches_origin(self, text: str) -> bool:
        return bool(self.origin) and (
            self.origin in (text, to_absolute(text)) or self.origin.endswith(f"/{text}")
        )


def group_by_pipeline(newest_first: Sequence[Run], store_root: str) -> list[History]:
    """Group the runs `newest_first` of the store at `store_root` by pipeline.

    Format 1 recorded no origin. Such a run joins the pipeline that reads the same files.
    """
    relocate = cache(
        lambda origin, old_store_root: _relocate_origin(origin, old_store_root, store_root)
    )
    origin_by_run = {
        run.id: relocate(run.origin, run.store_root)
        for run in newest_first
        if run.origin is not None
    }
    has_format_1_runs = len(origin_by_run) < len(newest_first)
    origin_by_sources = {
        _get_source_key(run): origin_by_run[run.id]
        for run in reversed(newest_first)
        if has_format_1_runs and run.id in origin_by_run
    }
    groups: dict[tuple[str, str], History] = {}
    for run in newest_first:
        origin = origin_by_run.get(run.id)
        if origin is None:
            origin = origin_by_sources.setdefault(
                _get_source_key(run), origins.derive_origin(_get_sources(run))
            )
        groups.setdefault((run.name, origin), History(run.name, origin)).runs.append(run)
    _assign_labels(list(groups.values()))
    return list(groups.values())


def find_history(text: str, candidates: Iterable[History], suffix: str = "") -> History | None:
    """Return the history in `candidates` that `text` names, or None.

    Raise InputError if several match. `suffix` is appended to each label that it suggests.
    """
    candidates = list(candidates)
    matches = [history for history in candidates if history.label == text] or [
        history for history in candidates if history.matches_label(text)
    ]
    if len(matches) > 1:
        suggestions = "".join(
            f"\n  {shlex.quote(history.label + suffix)}   last run {history.runs[0].id}"
            for history in matches
        )
        raise InputError(
            f'"{text}" fits {len(matches)} pipelines. Write one of these:{suggestions}'
        )
    return matches[0] if matches else None


def find_latest_model(runs: Runs, text: str) -> tuple[str, str]:
    """Return the directory and digest of the newest completed model of the pipeline `text`."""
    all_runs, unreadable = runs.list_runs()
    model_runs = [run for run in all_runs if run.status == "completed" and run.result.get("model")]
    candidates = group_by_pipeline(model_runs, runs.store.root)
    same_name = [run for run in model_runs if run.name == text]
    # Format 1 matched by name alone.
    if same_name and all(run.origin is None for run in same_name):
        run = same_name[0]
    elif history := find_history(text, candidates, "@latest"):
        run = history.runs[0]
    else:
        hint = suggest_closest(text, [candidate.label for candidate in candidates])
        hint = hint or " Run it first, with the same WOODLOT_HOME."
        raise UnknownModelError(f'No run of "{text}" in {runs.store.root} has made a model.{hint}')
    for run_id in unreadable:
        if run_id > run.id and runs.read_pipeline_name(run_id) in (run.name, None):
            raise DamageError(
                f'The record of run {run_id} is damaged, and it may be the latest of "{text}".\n'
                f"Run the pipeline again, or remove {runs.get_directory(run_id)} to use run "
                f"{run.id}."
            )
    return run.result["model"], run.result["model_digest"]


def find_run_model(runs: Runs, name: str, run_id: str) -> tuple[str, str]:
    """Return the directory and digest of the model of the run `run_id` of the pipeline `name`."""
    run = runs.find(run_id)
    if run.name != name:
        raise UnknownModelError(f'Run {run_id} is of "{run.name}". Write {run.name}@{run_id}.')
    if run.status != "completed" or not run.result.get("model"):
        raise UnknownModelError(f"Run {run_id} has made no model.")
    return run.result["model"], run.result["model_digest"]


def _get_sources(run: Run) -> list[str]:
    return origins.list_first_sources(run.pipeline.get("stages", {}))


def _get_source_key(run: Run) -> tuple[str, ...]:
    """Return the name and sources of `run`, with the dates that the record resolved masked out."""
    date_pattern = r"(19|20)\d\d\D{0,7}\d\d(\D{0,5}\d\d)?"
    return run.name, *sorted({re.sub(date_pattern, "#", source) for source in _get_sources(run)})


def _relocate_origin(origin: str, old_store_root: str, new_store_root: str) -> str:
    """Return `origin`, updated if the project was moved or copied along with its store."""
    old, new = (
        os.path.dirname(store_root).rstrip("/") + "/"
        for store_root in (old_store_root, new_store_root)
    )
    if old_store_root and old != new and origin.startswith(old) and files.is_local(new_store_root):
        relocated = new + origin.removeprefix(old)
        if glob.glob(re.sub(r"\+[0-9a-f]{6}$", "", relocated).replace("{date}", "*")):
            return relocated
    return origin


def _assign_labels(pipelines: list[History]) -> None:
    name_counts = Counter(history.name for history in pipelines)
    suffix_counts = Counter(
        suffix for history in pipelines for suffix in _list_suffixes(history.origin)
    )
    for history in pipelines:
        suffixes = _list_suffixes(history.origin)
        if name_counts[history.name] == 1:
            history.label = history.name
        elif not suffixes:
            history.label = f"{history.name}="
        else:
            unique_suffixes = [
                suffix
                for suffix in suffixes
                if suffix_counts[suffix] == 1 and suffix not in name_counts
            ]
            history.label = (
                unique_suffixes[0] if unique_suffixes else f"{history.name}={history.origin}"
            )


def _list_suffixes(origin: str) -> list[str]:
    """Return `train.csv`, `a/train.csv` and so on, up to the full `origin`."""
    starts = [match.end() for match in re.finditer(r"(?<=[^/:])/", origin)]
    return [origin[start:] for start in (*reversed(starts), 0) if origin[start:]]
