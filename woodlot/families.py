"""The registry of model families. Other packages use only this and `models.interface`."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any, Literal

from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.tune import Range
from woodlot.schemas.summary import Summary

BUILT_IN = {
    "forest": "woodlot.forest.family:FAMILY",
    "boost": "woodlot.boost.family:FAMILY",
    "linear": "woodlot.linear.family:FAMILY",
    "forecaster": "woodlot.forecast.family:FAMILY",
}
"""By the kind of stage that trains each. Others come from the entry points `woodlot.families`."""
DEFAULT = "forest"
AUTO = "auto"
"""The stage that blends or compares the families, which the commands take in place of one."""
ENSEMBLE = "woodlot.ensembles.family:FAMILY"
"""The family of the models that `AUTO` blends."""


@dataclass(frozen=True)
class Search:
    """How a family is tuned."""

    space: Mapping[str, Range] = field(default_factory=dict)
    brief: Callable[[Any], Mapping[str, Any]] | None = None
    """Takes a trial's settings, and returns the changes for a short run used for pruning."""
    in_trials: Mapping[str, Any] = field(default_factory=dict)
    """Settings changes that disable what only the final model needs."""
    shared_work: Mapping[str, Any] | None = None
    """Settings of a tiny run that fills the caches, so that trials do not each fill them."""
    in_one_process: bool = False
    """Whether each trial runs entirely on one worker, instead of being distributed."""
    metrics: tuple[str, ...] = ()
    """The metrics that it reports itself, if woodlot does not score it on held-out rows."""
    reported: Callable[[Summary], Mapping[str, float]] = lambda summary: summary.get("metrics", {})
    out_of_bag: str | None = None
    """A `module:function` like `forest.trial_scores:predict_out_of_bag`.

    It needs the setting `bootstrap`.
    """


@dataclass(frozen=True)
class Family:
    """A model family. Its parts are given as `module:attribute`, and imported on demand."""

    name: str
    """As in its models' `model.json`."""
    model: str
    """The class, which is a `models.interface.Model`."""
    trainer: str
    """The `tasks.Kind` of the stage that trains it."""
    reads: Literal["table", "series"] = "table"
    sparse: bool = False
    """Whether it learns from sparse text, which needs no target to be named."""
    exported: bool = False
    """Whether the commands add an export stage."""
    search: Search = Search()
    rehearsal: Mapping[str, Any] | None = None
    """Settings of a tiny run that compiles its kernels, while a real run is starting."""
    facts: Callable[[Mapping[str, Any]], Facts] = lambda stored: Facts()
    """Returns a model's facts from the content of its `model.json`."""


@cache
def _load_entry_points() -> dict[str, str]:
    return {
        entry_point.name: entry_point.value
        for entry_point in metadata.entry_points(group="woodlot.families")
    }


def list_kinds() -> list[str]:
    """Return the stage kind of every built-in and installed family."""
    return list(BUILT_IN | _load_entry_points())


def find_by_kind(kind: str) -> Family | None:
    """Return the family that the stage `kind` trains, or None."""
    import_path = BUILT_IN.get(kind) or _load_entry_points().get(kind)
    return pkgutil.resolve_name(import_path) if import_path else None


def require_family(kind: str) -> Family:
    """Return the family that the stage `kind` trains. Raise InputError if there is none."""
    if family := find_by_kind(kind):
        return family
    hint = suggest_closest(kind, list_kinds()) or f" Choose from: {', '.join(list_kinds())}."
    raise InputError(f'There is no model family "{kind}".{hint}')


def list_candidates(kind: str) -> list[Family]:
    """Return the families that a stage of `kind` may train: all table families for `auto`."""
    return [require_family(name) for name in (list_table_kinds() if kind == AUTO else [kind])]


def list_table_kinds() -> list[str]:
    """Return the stage kinds of the families that train on a table."""
    return [kind for kind in list_kinds() if require_family(kind).reads == "table"]


def get_search(kind: str) -> Search:
    """Return the tuning configuration of `kind`, or the default one if it has no family."""
    family = find_by_kind(kind)
    return family.search if family else Search()


def find_by_name(name: str) -> Family | None:
    """Return the family called `name` in `model.json`, or None."""

    def iter_import_paths() -> Iterator[str]:
        yield from (*BUILT_IN.values(), ENSEMBLE)
        yield from _load_entry_points().values()  # Lazily, as this scans every installed package.

    candidates = map(pkgutil.resolve_name, iter_import_paths())
    return next((family for family in candidates if family.name == name), None)
