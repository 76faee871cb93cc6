"""Columns that are computed from others. DuckDB is imported only once there is one."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached

from woodlot.data.formatting import quote_value
from woodlot.data.read.validation_errors import RuleViolation
from woodlot.data.types.convert import convert
from woodlot.data.types.text import PADDING
from woodlot.schemas.columns import Column
from woodlot.store import documents


def list_raw_columns(columns: Sequence[Column]) -> list[Column]:
    """Return the non-derived `columns`, then any other sources of the derived ones."""
    by_name: dict[str, Column] = {}
    visited: set[str] = set()

    def visit(siblings: Sequence[Column]) -> None:
        for column in siblings:
            if column.expression is None:
                by_name.setdefault(column.name, column)
        for column in siblings:
            if column.sources and column.name not in visited:
                visited.add(column.name)
                visit(column.sources)

    visit(columns)
    return list(by_name.values())


def transform_sources(
    columns: Iterable[Column], transform: Callable[[Column], Column]
) -> list[Column]:
    """Return `columns`, with `transform` applied once to each of their sources at any depth."""
    transformed: dict[str, Column] = {}

    def visit(column: Column) -> Column:
        for source in column.sources:
            if source.name not in transformed:
                transformed[source.name] = transform(visit(source))
        sources = tuple(transformed[source.name] for source in column.sources)
        return replace(column, sources=sources) if sources else column

    return [visit(column) for column in columns]


def sort_by_level(columns: Iterable[Column]) -> list[list[Column]]:
    """Return the derived `columns` and their derived sources in topological levels."""
    levels: list[list[Column]] = []
    step_indices: dict[str, int] = {}

    def assign_level(column: Column) -> int:
        if column.expression is None:
            return -1
        if column.name not in step_indices:
            step = step_indices[column.name] = 1 + max(
                map(assign_level, column.sources), default=-1
            )
            if step == len(levels):
                levels.append([])
            levels[step].append(column)
        return step_indices[column.name]

    for column in columns:
        assign_level(column)
    return levels


def list_expressions(columns: Iterable[Column]) -> dict[str, str]:
    """Return the expression of each derived column behind `columns`, in dependency order."""
    return {
        column.name: str(column.expression) for step in sort_by_level(columns) for column in step
    }


class Deriver:
    """Computes the derived columns among `columns`. The constructor validates their expressions."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = tuple(columns)
        self.raw = list_raw_columns(columns)
        self._field_metadata = {
            column.name: _build_field_metadata(column)
            for column in columns
            if column.expression is not None
        }
        self._steps = []
        for step in sort_by_level(columns):
            from woodlot.data.expressions.program import get_program

            self._steps.append(
                ([replace(column, categories=()) for column in step], get_program(step))
            )

    def compute(self, rows: pa.Table) -> tuple[dict[str, Any], list[RuleViolation]]:
        """Return the columns of canonical `rows` plus the derived ones, and any evaluation
        failures.
        """
        arrays, violations = dict(zip(rows.column_names, rows.columns, strict=True)), []
        for step, program in self._steps:
            for column, (values, failed) in zip(step, program.run(arrays), strict=True):
                arrays[column.name] = _to_canonical(values, column)
                if len(failed):
                    violations.append(build_failure_violation(column, failed))
        return arrays, violations

    def build_table(self, arrays: Mapping[str, Any]) -> pa.Table:
        """Return `columns` from `arrays` as a table.

        A derived column's field metadata identifies its expression, so it can replace its sources.
        """
        names = [column.name for column in self.columns]
        fields = [
            pa.field(name, arrays[name].type, metadata=self._field_metadata.get(name))
            for name in names
        ]
        return pa.Table.from_arrays([arrays[name] for name in names], schema=pa.schema(fields))

    def find_precomputed(self, rows: Any) -> set[str]:
        """Return the derived columns that `rows` hold, from these same expressions, without
        sources.
        """
        if not isinstance(rows, pa.Table):
            return set()
        present = set(rows.column_names)
        return {
            column.name
            for column in self.columns
            if column.name in present
            and column.name in self._field_metadata
            and rows.field(rows.column_names.index(column.name)).metadata
            == self._field_metadata[column.name]
            and not all(source.name in present for source in list_raw_columns([column]))
        }


@cached(LRUCache(16), key=lambda columns: tuple(map(id, columns)), lock=threading.Lock())
def get_deriver(columns: Sequence[Column]) -> Deriver:
    """Return the cached `Deriver` of `columns`, as building one takes longer than a row does.

    It references the columns, so the ids in the cache key stay valid.
    """
    return Deriver(columns)


def _to_canonical(values: pa.Array, column: Column) -> pa.Array:
    if len(values) == 1:  # Arrow's kernels would take longer than the expression did.
        value = values[0].as_py() if column.parsed_type in ("number", "category") else True
        if value == value and (
            not isinstance(value, str) or (value and value == value.strip(PADDING))
        ):
            return values
    return convert(values, column)[0]


def build_failure_violation(column: Column, rows: np.ndarray) -> RuleViolation:
    """Return the violation for the `rows` in which the expression of `column` fails."""
    problem = f"makes {quote_value(column.expression)} fail; within TRY(…) that would be missing"
    return RuleViolation(list_raw_columns([column])[0].name, problem, rows)


def build_field(column: Column, arrow_type: pa.DataType) -> pa.Field:
    """Return the Arrow field of `column` with `arrow_type`, as `Deriver.build_table` writes it."""
    return pa.field(
        column.name, arrow_type, metadata=_build_field_metadata(column) if column.sources else None
    )


def _build_field_metadata(column: Column) -> dict[bytes, bytes]:
    return {b"woodlot.derived": documents.compute_digest(column.derivation).encode()}


def with_sources_of(columns: Sequence[Column], features: Sequence[str]) -> tuple[Column, ...]:
    """Return `columns`, with each derived one's sources described as a model needs to parse them.

    `features` are the names of the table's features.
    """
    by_name = {entry.name: entry for entry in columns}

    def describe_source(column: Column) -> Column:
        if column.expression is not None:
            return replace(column, missing=0, categories=(), profile={})
        described = by_name[column.name]
        # Codes are needed to map 501 to 00501. A feature already has them, and other text, such as
        # addresses, must not be stored in a model.
        keeps_codes = described.reading.get("alike") == "codes" and described.name not in features
        example = {"min": described.profile["min"]} if "min" in described.profile else {}
        return replace(
            described,
            type=described.parsed_type,
            categories=described.categories if keeps_codes else (),
            profile=example,
        )

    return tuple(transform_sources(columns, describe_source))
