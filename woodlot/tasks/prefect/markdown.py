"""Renders Markdown in which user values are escaped."""

import re
from collections.abc import Iterable, Sequence
from typing import Any


def escape_markdown(value: Any) -> str:
    """Return Markdown that displays `value` as literal text."""
    text = " ".join((f"{value:,}" if type(value) is int else str(value)).split())
    # Backslashes, as Prefect's UI shows an entity as it is written. A word's own _ is harmless.
    text = re.sub(r"[\\`*\[\]<>|~&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    # At the start of a paragraph, these would make a heading or a list.
    return re.sub(r"^(\d+(?=[.)] )|(?=#|[-+] ))", r"\g<0>\\", text)


def render_code(value: Any) -> str:
    """Return `value`, such as a path, as a code span. Not for tables, where | ends the cell."""
    text = " ".join(str(value).splitlines())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def render_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return a table of `header` and `rows`. Keep values short: the UI does not wrap cells."""
    lines = [
        map(escape_markdown, header),
        ["---"] * len(header),
        *(map(escape_markdown, row) for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
