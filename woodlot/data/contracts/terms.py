"""A contract, from a pipeline file or a pandera YAML file, resolved to one table's columns."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from woodlot import notices
from woodlot.data import names
from woodlot.data.formatting import format_list, quote_value, shorten_address
from woodlot.data.read.dataset import Dataset
from woodlot.errors import InputError
from woodlot.schemas.contract import Rules, StatedType
from woodlot.store import files

_PANDERA_TYPES: dict[str, StatedType] = {
    r"u?int\d*": "integer",
    r"float\d*|double|decimal.*": "number",
    r"bool(ean)?": "boolean",
    r"date.*|timestamp.*": "datetime",
    r"str(ing)?|large_string|category": "category",
}


@dataclass(frozen=True)
class ResolvedContract:
    """A contract under the table's own column names. Plain values, so it can go to workers."""

    rules: Mapping[str, Rules] = field(default_factory=dict)
    unique: tuple[tuple[str, ...], ...] = ()
    """The unique keys, each of one or more columns."""
    pandera: Mapping[str, Any] | None = None
    """A pandera file's content, for its checks."""
    origins: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """For each column, the entries of that file that apply to it."""


def resolve_contract(
    contract: Mapping[str, Rules] | str | None, dataset: Dataset
) -> ResolvedContract:
    """Return `contract`, which is rules or a pandera file's address, under the names in
    `dataset`.
    """
    if isinstance(contract, str):
        return _from_pandera(contract, dataset)
    contract = contract or {}
    matches = names.match(
        contract, dataset.askable, dataset.display_name, "which the contract names"
    )
    rules = {matches[name]: column_rules for name, column_rules in contract.items()}
    return ResolvedContract(
        rules, tuple((name,) for name, column_rules in rules.items() if column_rules.unique)
    )


def build_pandera_schema(content: Mapping[str, Any]) -> Any:
    """Return the pandera schema that a YAML file's `content` describes."""
    from pandera.io.pandas_io import deserialize_schema

    return deserialize_schema(content)


def _read_pandera(address: str) -> tuple[dict[str, Any], Any]:
    import yaml

    from woodlot.schemas.yaml_text import parse_bytes

    try:
        stored = files.read_bytes(address)
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"The contract file {shorten_address(address)} does not exist.") from None
    parse_bytes(
        stored, shorten_address(address)
    )  # Enforces the limits on size, nesting and aliases.
    try:
        content = yaml.safe_load(stored)
        if not isinstance(content, dict) or not content.get("columns"):
            raise ValueError("it has no columns")
        return content, build_pandera_schema(copy.deepcopy(content))
    except Exception as error:  # pandera raises whatever its first bad look-up does.
        raise InputError(
            f"{shorten_address(address)} is not a pandera schema that can be read ({error!r}).\n"
            "Write it with schema.to_yaml(), or state the rules in the pipeline file."
        ) from error


def _from_pandera(address: str, dataset: Dataset) -> ResolvedContract:
    content, schema = _read_pandera(address)
    reason = f"which {shorten_address(address)} requires"
    unique_setting = (
        [schema.unique] if isinstance(schema.unique, str) else list(schema.unique or [])
    )
    keys = (
        [unique_setting]
        if unique_setting and isinstance(unique_setting[0], str)
        else unique_setting
    )
    required = [
        str(k) for k, column in schema.columns.items() if column.required and not column.regex
    ]
    required += [name for key in keys for name in key]
    matches = names.match(dict.fromkeys(required), dataset.askable, dataset.display_name, reason)
    rules: dict[str, Rules] = {}
    origins: dict[str, tuple[Any, ...]] = {}
    for key, column in schema.columns.items():
        if column.regex:
            matched = [name for name in dataset.names if re.match(key, name)]
            if column.required and not matched:
                raise InputError(
                    f"{dataset.display_name} has no column like {quote_value(key)}, {reason}."
                )
        else:
            matched = list(filter(None, [names.find(str(key), dataset.askable)]))
        dtype_name = str(column.dtype).lower().split("[")[0]
        stated = next(
            (t for pattern, t in _PANDERA_TYPES.items() if re.fullmatch(pattern, dtype_name)), None
        )
        for name in matched:
            rules[name] = Rules(type=stated, nullable=column.nullable, unique=column.unique)
            origins[name] = (*origins.get(name, ()), key)
    if schema.strict is True and (unlisted := [n for n in dataset.names if n not in rules]):
        raise InputError(
            f"{dataset.display_name} has the columns {format_list(unlisted)}, which "
            f"{shorten_address(address)} does not list, and it is strict.\n"
            "Add them to the contract, or set strict: false in it."
        )
    if schema.ordered and [name for name in dataset.askable if name in rules] != list(rules):
        raise InputError(
            f"{dataset.display_name} does not have its columns in the order "
            f"{format_list(rules, 30)}, {reason}.\n"
            "Reorder them, or set ordered: false in the contract."
        )
    if schema.index is not None:
        notices.note(
            "contract_index",
            f"The index in {shorten_address(address)} is not checked: a file has none. List it as "
            f"a column.",
        )
    unique: list[tuple[str, ...]] = [
        (name,) for name, column_rules in rules.items() if column_rules.unique
    ]
    unique += [tuple(matches[name] for name in key) for key in keys]
    rules |= {name: Rules() for key in unique for name in key if name not in rules}
    return ResolvedContract(rules, tuple(unique), content, origins)
