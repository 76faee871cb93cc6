"""A fast path for a request's few cells, where Arrow's call overhead exceeds the work."""

import datetime as dt
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.schemas.columns import Column

MAX_SMALL_BATCH_ROWS = 16
_CODE = re.compile(r"[0-9]+\.0")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?Z?)?")
_YEARS = range(1901, 2200)
_UNREAD = object()


def read_cells(cells: list[Any], column: Column) -> list[Any] | None:
    """Return `cells` as values of `column`, or None if they need parsing or may cause a warning."""
    if "missing" in column.reading:
        return None
    values, is_number = [], column.type == "number"
    for cell in cells:
        if is_number and type(cell) is float and cell == cell:
            values.append(cell)
        elif (value := _read_cell(cell, column)) is _UNREAD:
            return None
        else:
            values.append(value)
    return values


def _read_cell(cell: Any, column: Column) -> Any:
    if cell is None or (isinstance(cell, float) and cell != cell):
        return None if column.missing and column.type not in ("text", "sparse") else _UNREAD
    if column.type == "number":
        return (
            cell
            if isinstance(cell, float) or (type(cell) is int and abs(cell) < 2**53)
            else _UNREAD
        )
    if column.type == "category":
        # pandas writes the code 2 as 2.0 where the column has a missing value.
        if _is_known(cell, column.categories):
            return cell
        is_code = (
            column.reading.get("alike") == "codes" and type(cell) is str and _CODE.fullmatch(cell)
        )
        return cell[:-2] if is_code and _is_known(cell[:-2], column.categories) else _UNREAD
    if column.type == "datetime":
        return _read_time(cell, column)
    return cell if column.type == "boolean" and type(cell) is bool else _UNREAD


def _read_time(cell: Any, column: Column) -> Any:
    """Only a plain time for a column of plain times, and one in UTC for a column in UTC."""
    if type(cell) is dt.date or (type(cell) is str and _ISO_TIME.fullmatch(cell)):
        try:
            cell = dt.datetime.fromisoformat(str(cell))
        except ValueError:
            return _UNREAD
    if type(cell) is not dt.datetime or cell.year not in _YEARS:
        return _UNREAD
    reading = column.reading
    if cell.tzinfo is None:
        return cell if reading.get("times") == "plain" and "zone" not in reading else _UNREAD
    return cell if cell.tzinfo is dt.UTC and reading.get("zone") == "UTC" else _UNREAD


def _is_known(cell: Any, categories: Sequence[str]) -> bool:
    index = bisect_left(categories, cell) if type(cell) is str else len(categories)
    return index < len(categories) and categories[index] == cell


def find_unknown(cells: list[Any], categories: Sequence[str]) -> list[Any]:
    """Return the `cells` that are neither missing nor among `categories`, which may be unsorted."""
    return [
        cell
        for cell in cells
        if cell is not None and not _is_known(cell, categories) and cell not in categories
    ]


def match_categories(text: pa.Array | pa.ChunkedArray, categories: Sequence[str]) -> pa.Array:
    """Return whether each value of `text` is among `categories`. A missing value is not."""
    if len(text) > MAX_SMALL_BATCH_ROWS:
        return pc.is_in(text, pa.array(categories, pa.string()))
    cells = text.to_pylist()
    unknown = {None, *find_unknown(cells, categories)}
    return pa.array([cell not in unknown for cell in cells], pa.bool_())
