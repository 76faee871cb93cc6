"""A recipe is all that a stage's result depends on. Its hash is the artifact's key."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from woodlot.store import documents

Recipe = dict[str, Any]
_MAX_REASONS = 4
_RESOLVED_SETTINGS = ("group", "time", "folds", "methods")
"""Entries of a recipe's `version` that hold resolved settings, not a code version."""


def derive_key(recipe: Recipe) -> str:
    """Return the artifact key of `recipe`."""
    return f"{recipe['kind'].replace(':', '.')}-{documents.compute_digest(recipe)[:20]}"


def explain_rerun(old: Recipe | None, new: Recipe) -> str:
    """Return why a stage with the recipe `new` must run, given its last recipe `old`."""
    if old is None:
        return "first run"
    reasons = list(describe_changes(old, new)) or ["its last result is no longer in the store"]
    omitted_count = len(reasons) - _MAX_REASONS
    return ", ".join(reasons[:_MAX_REASONS]) + (
        f", and {omitted_count} more" if omitted_count > 0 else ""
    )


def describe_changes(old: Recipe, new: Recipe) -> Iterator[str]:
    """Yield a description of each difference between the recipes `old` and `new`."""
    if old["kind"] != new["kind"]:
        yield f"kind: {old['kind']} → {new['kind']}"
        return
    source_changes = list(describe_source_changes(old["sources"], new["sources"]))
    setting_changes = list(iter_changed_values(old["settings"], new["settings"]))
    for name, before, after in setting_changes:
        if not (name == "source" and source_changes):
            yield f"{name}: {format_value(before)} → {format_value(after)}"
    yield from source_changes
    inputs = [name for name, _, _ in iter_changed_values(old["inputs"], new["inputs"])]
    # An indirect input is named by a phrase, and changes whenever the direct inputs do.
    descriptions = [f'its input "{name}"' for name in inputs if " " not in name]
    yield from (f"{name} changed" for name in descriptions or inputs)
    if old["engine"] != new["engine"]:
        yield f"engine: {old['engine']} → {new['engine']}"
    for name, before, after in iter_changed_values(old["version"], new["version"]):
        if name in _RESOLVED_SETTINGS and not setting_changes:  # Or else it may follow from one.
            yield f"{name}: {format_value(before)} → {format_value(after)}"
    # An entry that only one recipe has, such as a loss function's, follows from a setting.
    if any(
        None not in values and name not in _RESOLVED_SETTINGS
        for name, *values in iter_changed_values(old["version"], new["version"])
    ):
        yield "its code changed"


def describe_source_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Yield a description of each source added, removed or changed between `old` and `new`."""
    base_names = {address: address.rpartition("/")[2] for address in {**old, **new}}
    names = (
        base_names
        if len(set(base_names.values())) == len(base_names)
        else {address: address for address in base_names}
    )
    for address, name in names.items():
        if address not in new:
            yield f"{name} is no longer read"
        elif address not in old:
            yield f"{name} is new"
        elif old[address] != new[address]:
            yield f"{name} changed"


def iter_changed_values(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield (dotted name under `name`, old value, new value) where `old` and `new` differ."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from iter_changed_values(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new:
        yield name, old, new


def format_value(value: Any) -> str:
    """Return `value` as text of at most 60 characters."""
    if value is None:
        return "unset"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:28]}…{text[-28:]}"
