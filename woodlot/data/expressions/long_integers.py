"""Exact arithmetic for the rows that hold an integer past 2^53, which a DOUBLE would round.

In such a row every whole number is a HUGEINT. That depends on the row alone, so its value does not
change with the rows beside it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from woodlot.data import database
from woodlot.data.expressions import syntax
from woodlot.data.types.text import flatten_values, to_floats

_MAX_EXACT = 2**53
_FLOOR_QUOTIENT = "({0} - (({0} % {1}) + {1}) % {1}) // {1}"


def find_long_rows(values: Any) -> np.ndarray | None:
    """Return a mask of the `values` of magnitude 2^53 or more, or None if there is none."""
    if values.type != pa.int64():
        return None
    integers = flatten_values(values)
    integers = (integers.fill_null(0) if integers.null_count else integers).to_numpy()
    is_long = (integers >= _MAX_EXACT) | (integers <= -_MAX_EXACT)
    return is_long if is_long.any() else None


def group_rows(columns: Sequence[Any]) -> list[tuple[np.ndarray, list[bool]]]:
    """Return groups of row indices, each with which `columns` are integers in those rows.

    The list is empty if no row has a long integer.
    """
    masks = [mask for values in columns if (mask := find_long_rows(values)) is not None]
    if not masks:
        return []
    is_long = np.logical_or.reduce(masks)
    patterns = np.column_stack([_find_integer_rows(values) & is_long for values in columns])
    distinct, groups = np.unique(patterns, axis=0, return_inverse=True)
    return [(np.flatnonzero(groups == index), row.tolist()) for index, row in enumerate(distinct)]


def _find_integer_rows(values: Any) -> np.ndarray:
    if not pa.types.is_floating(values.type):
        return np.full(len(values), values.type == pa.int64())
    numbers = to_floats(values)
    return np.isnan(numbers) | ((numbers == np.floor(numbers)) & (np.abs(numbers) <= _MAX_EXACT))


def rewrite_quotients(sql: str, relation: str) -> str:
    """Return `sql` with an exact floor(a / b), not through DOUBLE, for integers in `relation`."""
    tree = syntax.parse_expression(sql)
    for node in reversed(list(syntax.walk(tree))):
        if syntax.get_function_name(node) != "floor":
            continue
        quotient = node["arguments"][0]["expression"]
        if syntax.get_function_name(quotient) != "/":
            continue
        operands = (
            f"({syntax.format_expression(item['expression'])})" for item in quotient["arguments"]
        )
        exact = _FLOOR_QUOTIENT.format(*operands)
        # Inside a lambda, the operands name its parameters, so DuckDB cannot bind them alone.
        with suppress(duckdb.Error), database.open_cursor() as cursor:
            if cursor.sql(f"SELECT {exact} FROM {relation}").types[0].id == "hugeint":
                node.clear()
                node.update(syntax.parse_expression(exact))
    return f"({syntax.format_expression(tree)})"


def cast_to_stored_type(values: pa.Array) -> pa.Array:
    """Return `values` as int64 if they are of an integer type and fit, else as float64."""
    is_integer = pa.types.is_integer(values.type) or getattr(values.type, "scale", None) == 0
    with suppress(pa.ArrowInvalid):
        if is_integer:
            return values.cast(pa.int64())
    return values.cast(pa.float64(), safe=False)


def merge_groups(arrays: Sequence[pa.Array], rows: Sequence[np.ndarray]) -> pa.Array:
    """Return `arrays` in the order of their `rows`. Numbers stay int64 if all are integers."""
    if len({array.type for array in arrays}) > 1:
        is_integer = all(_find_integer_rows(array).all() for array in arrays)
        arrays = [array.cast(pa.int64() if is_integer else pa.float64(), False) for array in arrays]
    return pa.concat_arrays(list(arrays)).take(np.argsort(np.concatenate(rows)))
