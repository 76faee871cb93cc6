"""Changes to a pipeline's settings, as `--set stage.key=value` gives them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from woodlot.errors import InputError, suggest_closest
from woodlot.schemas import yaml_text
from woodlot.schemas.table_urls import has_password
from woodlot.schemas.yaml_text import KeyPath

TOP_LEVEL_KEYS = ("name", "origin", "cluster", "store", "secrets")


@dataclass(frozen=True)
class Override:
    """Sets the setting at the path `keys` to `value`."""

    keys: tuple[str, ...]
    value: Any
    text: str
    """`value` as the user wrote it, for error messages."""

    def __str__(self) -> str:
        return f"--set {'.'.join(self.keys)}={'…' if has_password(self.text) else self.text}"

    def add_prefix(self, prefix: Sequence[str]) -> "Override":
        """Return the override with `prefix` prepended to `keys`."""
        return replace(self, keys=(*prefix, *self.keys))


def parse_override(assignment: str) -> Override:
    """Parses `key=value`, where the key is dotted and the value is YAML."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f'--set {assignment}: write it as key=value, as in "trees=200".')
    structured = text.lstrip().startswith(("[", "{", '"', "'")) and not text.startswith("{date")
    is_literal = not structured and any(sign in text for sign in ":#*&!%@{")
    value = text if is_literal else yaml_text.parse(text, f"--set {key}").value
    return Override(tuple(key.strip().split(".")), value, text)


def parse_overrides(changes: Sequence[str] | Mapping[str, Any] | None) -> list[Override]:
    """Parses `["forest.trees=200"]` or `{"forest.trees": 200}`."""
    if isinstance(changes, Mapping):
        changes = [f"{key}={json.dumps(value, default=str)}" for key, value in changes.items()]
    return list(map(parse_override, [changes] if isinstance(changes, str) else changes or ()))


def apply_override(pipeline: dict[str, Any], override: Override) -> tuple[dict[str, Any], KeyPath]:
    """Returns a copy of `pipeline` with `override` applied, and the path that it changed."""
    keys = list(override.keys)
    stages = pipeline.get("stages")
    names = list(stages) if isinstance(stages, dict) else []
    if keys[0] in names:
        keys = ["stages", *keys]
    elif keys[0] not in (*TOP_LEVEL_KEYS, "stages"):
        hint = suggest_closest(keys[0], names) or f" The stages are: {', '.join(names)}."
        raise InputError(f'{override}: there is no stage "{keys[0]}".{hint}')
    if keys[0] == "cluster" and isinstance(cluster := pipeline.get("cluster"), str):
        pipeline = {**pipeline, "cluster": {"address" if "://" in cluster else "kind": cluster}}
    return with_value(pipeline, keys, override.value), tuple(keys)


def with_value(mapping: Any, keys: list[str], value: Any) -> Any:
    """Return a copy of `mapping` with `value` at the nested path `keys`."""
    if not keys:
        return value
    # Copied, because a YAML alias may share this mapping with another stage.
    copy = dict(mapping) if isinstance(mapping, dict) else {}
    copy[keys[0]] = with_value(copy.get(keys[0]), keys[1:], value)
    return copy
