"""Formats values, lists and paths for messages."""

import os
from collections.abc import Iterable
from typing import Any

_MAX_VALUE_LENGTH = 60


def quote_value(value: Any) -> str:
    """Return `value` in double quotes, truncated, with unprintable characters escaped."""
    text = str(value)
    if len(text) > _MAX_VALUE_LENGTH:
        text = text[:_MAX_VALUE_LENGTH] + "…"
    # A cell must not be able to move the terminal's cursor.
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in text) + '"'


def format_list(values: Iterable[Any], max_count: int = 8) -> str:
    """Return the first `max_count` of `values`, quoted, and the number omitted."""
    all_values = list(values)
    text = ", ".join(quote_value(value) for value in all_values[:max_count])
    return (
        text if len(all_values) <= max_count else f"{text} and {len(all_values) - max_count:,} more"
    )


def shorten_address(address: str) -> str:
    """Return `address` relative to the working directory if it is under it, else unchanged."""
    return address.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)
