"""Finds several tables, one under the other, in a text file or a sheet."""

import re
from collections.abc import Sequence

from woodlot.data.formatting import format_list
from woodlot.data.types.text import MISSING_WORDS
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions

NOTICE_CODE = "several_tables"
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")


def detect_stacked_tables(
    rows: Sequence[Sequence[str]], is_complete: bool, options: ReadOptions
) -> list[Notice]:
    """Return a notice if `rows`, a file's first or all if `is_complete`, hold several tables."""
    if options.skip_rows is not None or options.skip_footer is not None:
        return []
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    headers: dict[tuple[str, ...], int] = {}
    is_block_start = True
    for index, width in enumerate(widths):
        if width > 1 and is_block_start and _is_header(rows[index], rows[index + 1 : index + 3]):
            headers.setdefault(tuple(filter(None, rows[index])), index)
        is_block_start = width == 0 or (is_block_start and width == 1)  # A title may come first.
    if len(headers) < 2:
        return []
    (_, first), (second_names, second), *_ = headers.items()
    end = max(index for index in range(second) if not widths[index])
    footer_rows = sum(map(bool, widths[end:])) if is_complete else "ROWS"
    message = (
        f"The file holds {len(headers)} tables. The second begins on line {second + 1}, with "
        f"{format_list(second_names, 3)}. To read from there, set skip_rows: {second}; to read "
        f"only the first, set skip_rows: {first} and skip_footer: {footer_rows}"
    )
    return [Notice("note", NOTICE_CODE, message)]


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A header has no number, and heads a column of numbers."""
    if len(below) < 2 or any(map(_NUMBER.fullmatch, row)):
        return False
    columns = zip(row, *below, strict=False)
    return any(
        name.strip().lower() not in MISSING_WORDS and all(map(_NUMBER.fullmatch, cells))
        for name, *cells in columns
    )
