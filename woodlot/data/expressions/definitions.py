"""Defines columns from the expressions in a stage's settings."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import duckdb

from woodlot.data import database, names
from woodlot.data.expressions.program import (
    build_null_row,
    get_session_zone,
    resolve_aliases,
    to_operands,
)
from woodlot.data.expressions.validation import validate_expression
from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.columns import Column, ColumnType, Format

MAX_DEPTH = 150
"""A column nests its sources, and pickle and JSON recurse through them."""
_TYPES: dict[str, ColumnType] = {
    r"u?(tiny|small|big|huge)int|u?integer|float|double|decimal": "number",
    r"varchar|enum": "category",
    r"boolean": "boolean",
    r"date|timestamp.*": "datetime",
}


def to_column_type(sql_type: Any) -> ColumnType | None:
    """Return the column type for DuckDB's `sql_type`, or None if there is none."""
    return next(
        (kind for pattern, kind in _TYPES.items() if re.fullmatch(pattern, sql_type.id)), None
    )


def find_sources(text: str, setting: str, columns: Collection[str]) -> tuple[str, ...]:
    """Return which of `columns` the expression `text` reads. `setting` names it in errors."""
    source_names = []
    for spelling, position in validate_expression(text, setting).columns.items():
        if (name := names.find(spelling, columns)) is None:
            hint = suggest_closest(spelling, columns) or " Text goes in 'single quotes'."
            problem = f"there is no column {quote_value(spelling)}.{hint}"
            message = database.format_located_error(setting, text, position, problem)
            raise InputError(f"{message}\nIt can read {format_list(columns, 30)}.")
        source_names.append(name)
    if not source_names:
        raise InputError(
            f"{setting}: {quote_value(text)} reads no column, so it is the same in every row.\n"
            'Write a column\'s name bare or in "double quotes".'
        )
    return tuple(dict.fromkeys(source_names))


def find_all_sources(
    derive: Mapping[str, str], columns: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Return the sources of each expression in `derive`: `columns`, or earlier derived ones."""
    sources: dict[str, tuple[str, ...]] = {}
    depths: dict[str, int] = {}
    for name, text in derive.items():
        if existing := names.find(name, [*columns, *sources]):
            raise InputError(
                f"derive.{name}: there is a column {quote_value(existing)} already.\n"
                "Give the derived column another name, and exclude that one if it replaces it."
            )
        if parameters := validate_expression(text, f"derive.{name}").parameters:
            raise InputError(
                f"derive.{name}: a model would not have ${parameters[0]} when it predicts.\n"
                "Write the value out, or put it in a column."
            )
        sources[name] = find_sources(text, f"derive.{name}", [*columns, *sources])
        depths[name] = 1 + max(depths.get(source, 0) for source in sources[name])
        if depths[name] > MAX_DEPTH:
            raise InputError(
                f"derive.{name} ends a chain of {depths[name]} derived columns, and the limit is "
                f"{MAX_DEPTH}.\nCombine steps into one expression, or compute them in an sql stage."
            )
    return sources


def define_column(
    name: str,
    text: str,
    sources: Sequence[Column],
    setting: str,
    parameters: Mapping[str, Any] | None = None,
) -> Column:
    """Return the column `name` that the expression `text` computes from `sources`.

    Raises InputError, naming `setting`, if it does not bind to their types and `parameters`.
    """
    expression = validate_expression(text, setting)
    operands = to_operands(sources)
    row = build_null_row(resolve_aliases(expression, operands, setting))
    prefix = "SELECT "
    with database.open_cursor() as cursor:
        try:
            relation = database.bind_relation(
                cursor, f"{prefix}{expression.sql} FROM {row}", parameters
            )
            (sql_type,) = relation.types
        except duckdb.Error as error:
            details = database.parse_error(error)
            position = (
                max(0, int(details["position"]) - len(prefix) - 2)
                if "position" in details
                else None
            )
            message = database.format_located_error(
                setting, text, position, database.format_message(details)
            )
            source_types = ", ".join(
                f"{quote_value(source.name)} is a {source.type}" for source in sources
            )
            raise InputError(f"{message}\nHere {source_types}. Every number is a DOUBLE.") from None
        for quotient in expression.quotients:
            with suppress(duckdb.Error):  # As within a lambda, it may not stand alone.
                if cursor.sql(f"SELECT {quotient} FROM {row}").types[0].id == "double":
                    raise InputError(
                        f"{setting}: {quotient} would keep its fraction, as every number column is "
                        "a DOUBLE here.\nWrite floor(a / b)."
                    )
    if (kind := to_column_type(sql_type)) is None:
        raise InputError(
            f"{setting}: it gives {sql_type}, which is no number, text, boolean or date.\n"
            "Cast it. For the time between two dates, write date_diff('day', first, last)."
        )
    parse_format = Format(exact=True)
    if sql_type.id == "timestamp with time zone":
        parse_format |= Format(times="zoned", zone=get_session_zone(operands))
    elif kind == "datetime":
        parse_format["times"] = "plain"
    return Column(name, kind, reading=parse_format, expression=text, sources=tuple(sources))
