"""A model's input columns, and the single code path that parses its inputs."""

import datetime as dt
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from woodlot import notices
from woodlot.data import derived, names
from woodlot.data.formatting import quote_value
from woodlot.data.quality.novelty import UnseenValueCounts
from woodlot.data.read import memory
from woodlot.data.read.validation_errors import RuleViolation, build_parse_violation
from woodlot.data.types import few, zones
from woodlot.data.types.aliases import find_code_aliases
from woodlot.data.types.convert import convert, get_empty_type
from woodlot.data.types.text import MISSING_WORDS, PADDING, SPACES
from woodlot.errors import InputError
from woodlot.schemas.columns import Column
from woodlot.units import format_count

_SCALAR_TYPES = (float, int, str, dt.date, type(None))
_ADVICE_BY_TYPE = {
    "number": "Send numbers as numbers, or as text in the form that training had.",
    "datetime": "Write dates in ISO 8601, such as 2024-11-25, or as training had them.",
}
_DERIVED_COLUMNS_NOTE = (
    "This export does not compute the derived columns: it takes them as inputs. Compute each from "
    "its expression, in this order. They are DuckDB's SQL, with every number as a DOUBLE, or a "
    "HUGEINT past 2^53, and a time with a zone as a TIMESTAMPTZ in that zone."
)


@dataclass(frozen=True)
class InputSpec:
    """A model's columns, with the formats that training froze. Its features come from these."""

    columns: Sequence[Column]

    @cached_property
    def raw(self) -> Sequence[Column]:
        """What callers send: `columns`, with the derived ones' sources in place of those."""
        return derived.list_raw_columns(self.columns) if self.derives else self.columns

    @cached_property
    def derives(self) -> bool:
        return any(column.expression is not None for column in self.columns)

    @property
    def names(self) -> list[str]:
        """The names of the `raw` columns."""
        return [column.name for column in self.raw]

    @property
    def expressions(self) -> dict[str, str]:
        return derived.list_expressions(self.columns)

    @property
    def underived(self) -> "InputSpec":
        """The spec for rows that already have the derived columns, as an export's inputs do."""
        return InputSpec([_drop_expression(column) for column in self.columns])

    @property
    def is_numeric(self) -> bool:
        """Whether a numeric matrix needs no conversion."""
        return not self.derives and all(
            column.type == "number" and "missing" not in column.reading for column in self.columns
        )

    def read(self, rows: Any) -> pa.Table:
        """Return `rows` as exactly `columns`, in canonical types. Rows are parsed independently.

        `rows` is a pandas or Arrow table, a list of dicts, a dict of columns, or a file's address.
        """
        if not self.derives:
            return self._read_raw(rows)
        deriver = partial_deriver = derived.get_deriver(self.columns)
        if precomputed := deriver.find_precomputed(rows):
            partial_deriver = derived.Deriver(
                [_drop_expression(c) if c.name in precomputed else c for c in deriver.columns]
            )
        raw = InputSpec(partial_deriver.raw)._read_raw(rows)
        arrays, violations = partial_deriver.compute(raw)
        if violations:
            problems = [
                _format_violation(violation, raw[violation.column]) for violation in violations
            ]
            raise InputError("\n".join([*problems[:20], "Correct the values."]))
        return deriver.build_table(arrays)

    def derive(self, raw: pa.Table) -> tuple[pa.Table, list[RuleViolation]]:
        """Return `columns` computed from the canonical `raw` table, and any evaluation failures."""
        if not self.derives:
            return raw, []
        deriver = derived.get_deriver(self.columns)
        arrays, violations = deriver.compute(raw)
        return deriver.build_table(arrays), violations

    def check(self) -> None:
        """Raise InputError if an expression could do more than compute a value from its row."""
        if self.derives:
            derived.get_deriver(self.columns)

    def validate_array_shape(self, shape: tuple[int, ...]) -> None:
        """Raise InputError unless an array of `shape` has a column for each of `raw`."""
        if shape[1:] != (width := len(self.raw),):
            raise InputError(
                f"The model reads {width} columns, but the array has shape {shape}.\n"
                "Pass a row for each prediction, or a table with named columns."
            )

    def _read_raw(self, rows: Any) -> pa.Table:
        if isinstance(rows, str | os.PathLike):
            from woodlot.data.read.dataset import read_like

            return read_like(os.fspath(rows), self.columns)
        lists = self._to_short_lists(rows)
        arrays = {
            column.name: _to_array(cells, column)
            for column in self.columns
            if lists and (cells := few.read_cells(lists[column.name], column))
        }
        if unread := [column for column in self.columns if column.name not in arrays]:
            unread_rows = (
                {item.name: lists[item.name] for item in unread} if lists and arrays else rows
            )
            arrays |= InputSpec(unread)._convert_columns(unread_rows)
        return pa.table({name: arrays[name] for name in self.names})

    def _convert_columns(self, rows: Any) -> dict[str, pa.Array]:
        raw = memory.to_raw_table(rows, self.names)
        matches = names.match(self.names, raw.column_names, memory.WHERE, "which the model needs")
        arrays, problems, advice_by_type = {}, [], {}
        for column in self.columns:
            cells = raw[matches[column.name]]
            if column.type == "datetime":
                column = _allow_mixed_zones(column, cells, isinstance(rows, pa.Table))
            arrays[column.name], invalid_rows = convert(cells, column)
            if len(invalid_rows):
                problems.append(
                    _format_violation(build_parse_violation(column, cells, invalid_rows), cells)
                )
                advice_by_type[column.type] = _ADVICE_BY_TYPE.get(column.type)
        if problems:
            advice = [
                "Correct the values, or make them missing.",
                *filter(None, advice_by_type.values()),
            ]
            raise InputError("\n".join([*problems[:20], " ".join(advice)]))
        return arrays

    def read_small_batch(self, rows: Any) -> dict[str, list[Any]] | None:
        """Return `rows` as short lists by column, if they need no parsing or warning."""
        if (lists := self._to_short_lists(rows)) is None:
            return None
        batch = {}
        for column in self.columns:
            if (cells := few.read_cells(lists[column.name], column)) is None:
                return None
            batch[column.name] = cells
        return batch

    def _to_short_lists(self, rows: Any) -> dict[str, list[Any]] | None:
        """`rows` may be a dict of lists, one dict of values, or a list of such dicts."""
        if type(rows) is dict and self._has_columns(rows):
            if list not in (types := set(map(type, rows.values()))):
                is_row = all(issubclass(cell_type, _SCALAR_TYPES) for cell_type in types)
                return {name: [cell] for name, cell in rows.items()} if is_row else None
            lengths = set(map(len, rows.values())) if len(types) == 1 else set()
            return (
                rows if len(lengths) == 1 and 0 < min(lengths) <= few.MAX_SMALL_BATCH_ROWS else None
            )
        is_short = type(rows) is list and 0 < len(rows) <= few.MAX_SMALL_BATCH_ROWS
        if is_short and all(type(row) is dict and self._has_columns(row) for row in rows):
            return {name: [row[name] for row in rows] for name in self._name_set}
        return None

    def _has_columns(self, row: dict[Any, Any]) -> bool:
        keys = row.keys()
        return not self.derives and (
            keys == self._name_set or (keys > self._name_set and _are_distinct(tuple(row)))
        )

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    def to_json(self) -> dict[str, Any]:
        """Return the parsing rules, for programs that read rows without woodlot."""
        columns = [
            {"name": column.name, "type": column.parsed_type, **column.reading}
            for column in self.columns
        ]
        for described, column in zip(columns, self.columns, strict=True):
            described |= {"aliases": aliases} if (aliases := find_code_aliases(column)) else {}
        return {
            "columns": columns,
            **({"derived": self._describe_derived()} if self.derives else {}),
            "trim": PADDING,
            "spaces": SPACES,
            "missing_words": list(MISSING_WORDS),
        }

    def _describe_derived(self) -> dict[str, Any]:
        sources = derived.list_raw_columns([column for column in self.columns if column.expression])
        return {
            "note": _DERIVED_COLUMNS_NOTE,
            "expressions": self.expressions,
            "sources": [
                {"name": column.name, "type": column.type, **column.reading} for column in sources
            ],
        }


@lru_cache(maxsize=16)
def _are_distinct(keys: tuple[Any, ...]) -> bool:
    """Whether no two of `keys` differ only in case or padding, which needs a message."""
    return len({str(key).strip().casefold() for key in keys}) == len(keys)


def _to_array(cells: list[Any], column: Column) -> pa.Array:
    is_empty = all(cell is None for cell in cells)
    return pa.array(cells, get_empty_type(column) if is_empty else None)


def _drop_expression(column: Column) -> Column:
    return replace(column, expression=None, sources=())


def _format_violation(violation: RuleViolation, cells: pa.ChunkedArray) -> str:
    first = int(violation.rows[0])
    return (
        f"Row {first + 1}: column {quote_value(violation.column)} holds "
        f"{quote_value(cells[first].as_py())}, "
        f"which {violation.problem} ({format_count(len(violation.rows), 'such row')})."
    )


def _allow_mixed_zones(column: Column, cells: pa.ChunkedArray, from_arrow: bool) -> Column:
    if from_arrow and cells.type == zones.get_arrow_type(column):
        return column  # Already read.
    evidence = zones.ZoneEvidence.from_values(cells, column.reading.get("missing", []))
    column, warning = zones.allow_mixed_zones(column, evidence)
    if warning:
        notices.emit_notices(warning)
    return column


def conform(rows: Any, columns: Sequence[Column]) -> pa.Table:
    """Return `rows` converted to a model's `columns`, and warn of values unseen in training."""
    table = InputSpec(columns).read(rows)
    UnseenValueCounts.from_rows(table, columns).warn()
    return table
