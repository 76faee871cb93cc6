"""Converts in-memory rows, in any common container, to an Arrow table of raw values."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.data import names
from woodlot.data.types import mixed
from woodlot.data.types.text import format_cell, is_missing, is_text
from woodlot.errors import InputError

WHERE = "The table"
_MAX_UNION_TYPES = 126
"""The most types in one Arrow union, besides the child for nulls."""


def as_frame(rows: Any) -> Any:
    """Return `rows` as a Narwhals DataFrame, or None if it is not a DataFrame or table."""
    if isinstance(rows, np.ndarray | Mapping | Sequence):
        return None
    import narwhals as nw

    try:
        frame = nw.from_native(rows, pass_through=True)
    except nw.exceptions.DuplicateError:
        names.check(list(map(str, getattr(rows, "column_names", rows.columns))), WHERE)
        raise
    if isinstance(frame, nw.LazyFrame):
        return frame.collect(backend="pyarrow")
    return frame if isinstance(frame, nw.DataFrame) else None


def to_raw_table(rows: Any, required: Collection[str] | None = None) -> pa.Table:
    """Return `rows` as an Arrow table. Columns not matching `required` may be omitted."""
    frame = as_frame(rows)
    if frame is not None and frame.implementation.is_pandas():
        pairs = list(rows.items())  # Not through Arrow, which rejects mixed types.
        if required is not None:
            levels = [
                level
                for level in rows.index.names
                if level in required and level not in rows.columns
            ]
            pairs += [(name, rows.index.get_level_values(name)) for name in levels]
    elif frame is not None or (hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "iloc")):
        table = pa.table(rows) if frame is None else frame.to_arrow()
        pairs = list(zip(table.column_names, table.columns, strict=True))
    elif isinstance(rows, Mapping) or hasattr(rows, "iloc"):
        pairs = list(rows.items())
        if not any(_is_column(values) for _, values in pairs):
            pairs = [(name, [value]) for name, value in pairs]
    elif isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
        pairs = _transpose_records(rows, required)
    else:
        raise InputError(
            f"Rows need column names, which a {type(rows).__name__} does not give.\n"
            "Pass a DataFrame, an Arrow table, a list of dicts, a dict of columns or a file."
        )
    pairs = [(str(name).strip(), values) for name, values in pairs]
    names.check([name for name, _ in pairs], WHERE)
    if required is not None and set(required) <= {name for name, _ in pairs}:
        needed = set(required)
        pairs = [pair for pair in pairs if pair[0] in needed]
    if not all(_is_column(values) and len(values) == len(pairs[0][1]) for _, values in pairs):
        raise InputError("The columns differ in length. Give each a value for every row.")
    return pa.table({name: to_raw_array(values) for name, values in pairs})


def _transpose_records(
    rows: Sequence[Mapping[Any, Any]], required: Collection[str] | None
) -> list[Any]:
    if required is None:
        keys = dict.fromkeys(key for row in rows for key in row)
        return [(key, [row.get(key) for row in rows]) for key in keys]
    # Each row's keys are matched independently of the other rows'.
    matched: dict[tuple[Any, ...], list[Any]] = {}
    cells: list[Any] = []
    for number, row in enumerate(rows, 1):
        if (row_keys := tuple(row)) not in matched:
            names.check(key_names := [str(key).strip() for key in row_keys], f"Row {number}")
            reason = "which the model needs (None stands for no value)"
            matches = names.match(required, key_names, f"Row {number}", reason)
            key_by_name = dict(zip(key_names, row_keys, strict=True))
            matched[row_keys] = [key_by_name[name] for name in matches.values()]
        cells.extend(map(row.__getitem__, matched[row_keys]))
    return [(name, cells[index :: len(required)]) for index, name in enumerate(required)]


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)


def to_raw_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return `values` as an Arrow array that keeps each value's type: a union if they differ."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "freq"):  # Arrow keeps a period as a bare count.
        values = values.array.to_timestamp()
    array = _try_to_arrow(values)
    if array is not None and (is_text(array.type) or getattr(dtype, "name", "object") != "object"):
        return array
    # By default, Arrow truncates a datetime next to a date, and converts True to a number.
    cells = list(values)
    if array is not None and set(map(type, cells)) <= {int, float, type(None)}:
        return array
    rows_by_type = defaultdict(list)
    for index, cell in enumerate(cells):
        rows_by_type[_get_type_key(cell)].append(index)
    nulls = rows_by_type.pop(None, [])
    if array is not None and len(rows_by_type) <= 1:
        return array
    groups = []
    for rows in rows_by_type.values():
        group_values = [cells[row] for row in rows]
        typed = _try_to_arrow(group_values)
        groups.append((np.array(rows), _to_text_array(group_values) if typed is None else typed))
    if (
        all(is_text(group_values.type) for _, group_values in groups)
        or len(groups) > _MAX_UNION_TYPES
    ):
        return _to_text_array(cells)
    return mixed.build_union(
        [*groups, (np.array(nulls, np.int64), pa.nulls(len(nulls), pa.string()))]
    )


def _try_to_arrow(values: Any) -> pa.Array | pa.ChunkedArray | None:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return None
    if getattr(array.type, "tz", None) and str(getattr(values, "dtype", "object")) == "object":
        # Importing pandera sets PYARROW_IGNORE_TIMEZONE, and Arrow then drops Python's offsets.
        return pa.array(map(_to_utc, values), pa.timestamp("us")).cast(array.type)
    is_extension_type = isinstance(
        getattr(array.type, "value_type", array.type), pa.BaseExtensionType
    )
    return None if is_extension_type else array


def _to_utc(value: Any) -> dt.datetime | None:
    if is_missing(value) or not isinstance(value, dt.datetime):
        return None
    return value.replace(tzinfo=None) - (value.utcoffset() or dt.timedelta())


def _to_text_array(values: Sequence[Any]) -> pa.Array:
    return pa.array([format_cell(value) for value in values], pa.string())


def _get_type_key(value: Any) -> Any:
    """Return a key shared by values that fit one Arrow array, or None for a missing value."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "digits"
    if isinstance(value, dt.datetime) and not is_missing(value):
        return type(value), str(value.tzinfo)  # Arrow would put all in the zone of the first.
    return None if is_missing(value) else type(value)


def find_text_columns(rows: pa.Table) -> frozenset[str]:
    """Return the columns of `rows` that hold values of a string or binary type."""
    text_types = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    return frozenset(
        name
        for name, values in zip(rows.column_names, rows.columns, strict=True)
        if (text := mixed.select_text_cells(values)).type in text_types
        and text.null_count < len(text)
    )
