"""The `$name` parameters of SQL text, and their values."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from woodlot.errors import InputError, suggest_closest

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
    |\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|`[^`]*`
    |\$(?P<tag>\w*)\$.*?\$(?P=tag)\$
    |\$(?P<name>[^\W\d]\w*)
    |\w[\w$]*""",
    re.DOTALL | re.VERBOSE,
)


def replace_parameters(query: str, get_placeholder: Callable[[str], str]) -> str:
    """Return `query` with `get_placeholder(name)` for each `$name` outside quotes.

    Comments and a final semicolon are removed, so that the result can be a subquery.
    """

    def replace_token(token: re.Match[str]) -> str:
        if token["comment"]:
            return " "
        return get_placeholder(token["name"]) if token["name"] else token[0]

    return _TOKEN.sub(replace_token, query).rstrip("; \t\r\n")


def list_parameters(query: str | None) -> list[str]:
    """Return the name of each `$name` in `query`, in order and with repeats."""
    return [token["name"] for token in _TOKEN.finditer(query or "") if token["name"]]


def bind_parameters(
    params: Mapping[str, Any], used: Collection[str], setting: str
) -> dict[str, Any]:
    """Return the values of `params`, with text such as 2026-03-01 as dates.

    Raises InputError, naming `setting`, unless `params` has exactly the names in `used`.
    """
    if absent := sorted(set(used) - set(params)):
        raise InputError(
            f"{setting}: ${absent[0]} has no value.{suggest_closest(absent[0], params)}\n"
            f"Give it one: params: {{{absent[0]}: ...}}"
        )
    if unused := sorted(set(params) - set(used)):
        raise InputError(
            f"{setting}: nothing uses params.{unused[0]}.\nWrite ${unused[0]}, or remove it."
        )
    return {name: _parse_date_parameter(value) for name, value in params.items()}


def _parse_date_parameter(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        with suppress(ValueError):
            return dt.date.fromisoformat(value)
    return value
