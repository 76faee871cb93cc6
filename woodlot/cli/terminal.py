"""Terminal output. User data is printed literally, with no markup or control sequences."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from woodlot.notices import WoodlotWarning

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: object) -> str:
    """Return `text` with its control and bidirectional characters escaped."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def print_result(text: str = "") -> None:
    """Print `text` to standard output."""
    print(escape_controls(text))


def print_message(text: str) -> None:
    """Print `text` to standard error."""
    print(escape_controls(text), file=sys.stderr)


def print_json(value: Any) -> None:
    """Print `value` to standard output as one line of JSON."""
    print(json.dumps(value))


def format_table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> str:
    """Return `rows` aligned and unwrapped, so paths can be copied.

    `right` indexes right-aligned columns.
    """
    cells = [[escape_controls(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return space + cell if index in right else cell + space

    return "\n".join(
        "  ".join(pad_cell(*cell) for cell in enumerate(row)).rstrip() for row in cells
    )


def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """Print `message` if `category` is WoodlotWarning. Hide other libraries' warnings."""
    if issubclass(category, WoodlotWarning):
        print_message(f"warning: {message}")
