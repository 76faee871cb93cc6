"""Runs expressions over rows.

Numbers are cast to DOUBLE, so a row's result does not depend on its batch's inferred type. Rows
with an integer of magnitude 2^53 or more use HUGEINT: see `long_integers`. A time with a zone is
passed as an instant, and any other as local time.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from woodlot.data import database, names
from woodlot.data.database import quote_identifier
from woodlot.data.expressions import long_integers, single_rows
from woodlot.data.expressions.validation import Expression, validate_expression
from woodlot.data.formatting import quote_value
from woodlot.data.types import zones
from woodlot.data.types.convert import NO_ROW_INDICES
from woodlot.data.types.text import flatten_values, to_mask
from woodlot.errors import InputError
from woodlot.schemas.columns import Column, ColumnType

_SQL_TYPES = {
    "number": "DOUBLE",
    "category": "VARCHAR",
    "boolean": "BOOLEAN",
    "datetime": "TIMESTAMP",
}
_ARROW_TYPES = {"number": pa.float64(), "category": pa.string(), "boolean": pa.bool_()}
_MAX_SINGLE_ROW_BATCH = 8
"""Up to this many rows, a prepared statement per row is faster than planning one for all."""

Results = list[tuple[pa.Array, np.ndarray]]
"""Each column's values, and the rows in which its expression fails, which are null."""


@dataclass(frozen=True)
class Operand:
    """A column as DuckDB reads or gives it."""

    name: str
    type: ColumnType
    zone: str | None = None
    """Set for instants: the zone of their calendar."""
    in_utc: bool = False
    """Whether to pass times as naive UTC. Set for mixed zones if `is_exact` is false."""

    @property
    def sql_type(self) -> str:
        return "TIMESTAMPTZ" if self.zone else _SQL_TYPES[self.type]

    @property
    def arrow_type(self) -> pa.DataType:
        return _ARROW_TYPES.get(self.type) or pa.timestamp("us", self.zone)


@dataclass(frozen=True)
class ExpressionSpec:
    """One expression, with its result and source operands."""

    result: Operand
    expression: str
    sources: tuple[Operand, ...]
    is_exact: bool
    """Whether zoned times are instants and large integers unrounded. False in older models."""


def to_operands(columns: Sequence[Column], is_exact: bool = True) -> tuple[Operand, ...]:
    """Return `columns` as operands, in UTC if they have more than one time zone.

    `is_exact` is false for older models: see `ExpressionSpec.is_exact`.
    """
    has_several_zones = len({zones.get_zone_name(column) for column in columns} - {None}) > 1
    if not is_exact:
        return tuple(
            Operand(column.name, column.parsed_type, in_utc=has_several_zones) for column in columns
        )
    return tuple(
        Operand(
            column.name,
            column.parsed_type,
            zones.get_zone_name(column) and "UTC"
            if has_several_zones
            else zones.get_zone_name(column),
        )
        for column in columns
    )


def get_session_zone(sources: Sequence[Operand]) -> str:
    """Return the first time zone among `sources`, or UTC."""
    return next((source.zone for source in sources if source.zone), "UTC")


def get_program(columns: Sequence[Column]) -> "Program":
    """Return the cached program of the derived `columns`, which must not read each other."""
    specs = []
    for column in columns:
        result, is_exact = (
            Operand(column.name, column.parsed_type, zones.get_zone_name(column)),
            "exact" in column.reading,
        )
        sources = to_operands(column.sources, is_exact)
        specs.append(ExpressionSpec(result, str(column.expression), sources, is_exact))
    return _get_cached_program(tuple(specs))


@lru_cache(maxsize=512)
def _get_cached_program(specs: tuple[ExpressionSpec, ...]) -> "Program":
    return Program(specs)


def resolve_aliases(
    expression: Expression, sources: Sequence[Operand], setting: str
) -> dict[str, Operand]:
    """Return each of `sources` by its case-folded name in `expression`.

    SQL names are case-insensitive. `setting` names the expression in errors.
    """
    by_name, by_alias = {operand.name: operand for operand in sources}, dict[str, Operand]()
    for spelling in expression.columns:
        source = by_name[names.require(spelling, by_name, setting, "The model")]
        if source.type not in _SQL_TYPES:
            raise InputError(
                f"{setting}: {quote_value(spelling)} is sparse, and cannot be read by SQL."
            )
        if by_alias.setdefault(_fold_case(spelling), source) != source:
            raise InputError(
                f"{setting}: {quote_value(spelling)} and another column differ only in letter case."
            )
    return by_alias


def _fold_case(name: str) -> str:
    return name.encode().lower().decode()  # As DuckDB does: only ASCII letters.


def build_null_row(sources: Mapping[str, Operand], integers: Sequence[str] = ()) -> str:
    """Return a subquery of nulls typed as `sources`, with `integers` as HUGEINT, for binding."""
    cells = (
        f"NULL::{'HUGEINT' if name in integers else source.sql_type} AS {quote_identifier(name)}"
        for name, source in sources.items()
    )
    return f"(SELECT {', '.join(cells) or 'NULL'})"


class Program:
    """Evaluates expressions, which the constructor validates."""

    def __init__(self, specs: Sequence[ExpressionSpec]) -> None:
        self._specs = specs
        self._sources: dict[str, Operand] = {}
        self._bodies: list[str] = []
        session_zones = {get_session_zone(spec.sources) for spec in specs}
        self._zone, self._can_share_query = min(session_zones), len(session_zones) == 1
        for spec in specs:
            label = f"The expression of {quote_value(spec.result.name)}"
            expression = validate_expression(spec.expression, label)
            if not expression.columns:
                raise InputError(f"{label} reads no column.")
            self._bodies.append(expression.sql)
            for alias, source in resolve_aliases(expression, spec.sources, label).items():
                # One query cannot bind `alias` to different operands for two specs.
                if self._sources.setdefault(alias, source) != source:
                    self._can_share_query = False
        self._expressions = [
            f"{body}::{spec.result.sql_type}"
            for body, spec in zip(self._bodies, specs, strict=True)
        ]

    def run(self, rows: Mapping[str, Any], parameters: Mapping[str, Any] | None = None) -> Results:
        """Evaluate the expressions on the columns `rows`, with the SQL `parameters`."""
        source_arrays = [rows[source.name] for source in self._sources.values()]
        is_exact = any(spec.is_exact for spec in self._specs)
        groups = long_integers.group_rows(source_arrays) if is_exact else []
        if len(self._specs) > 1 and (groups or not self._can_share_query):
            return [_get_cached_program((spec,)).run(rows, parameters)[0] for spec in self._specs]
        if groups:
            return [self._run_groups(source_arrays, groups, parameters)]
        if len(source_arrays[0]) <= _MAX_SINGLE_ROW_BATCH and not parameters:
            with suppress(duckdb.Error):
                return [(values, NO_ROW_INDICES) for values in self._run_row_by_row(source_arrays)]
        return self._run_batch(self._expressions, source_arrays, parameters)

    def _run_groups(
        self,
        source_arrays: list[Any],
        groups: list[tuple[np.ndarray, list[bool]]],
        parameters: Mapping[str, Any] | None,
    ) -> tuple[pa.Array, np.ndarray]:
        """Runs the only expression on each of `long_integers.group_rows`."""
        pieces, failures, result = [], [], self._specs[0].result
        for rows, is_integer in groups:
            integers = list(compress(self._sources, is_integer))
            sql = long_integers.rewrite_quotients(
                self._bodies[0], build_null_row(self._sources, integers)
            )
            is_uncast = bool(integers) and result.type == "number"
            sql = sql if is_uncast else f"{sql}::{result.sql_type}"
            group_arrays = [values.take(rows) for values in source_arrays]
            ((values, failed),) = self._run_batch([sql], group_arrays, parameters, integers)
            pieces.append(long_integers.cast_to_stored_type(values) if is_uncast else values)
            failures.append(rows[failed])
        merged = long_integers.merge_groups(pieces, [rows for rows, _ in groups])
        return merged, np.sort(np.concatenate(failures))

    def _run_batch(
        self,
        expressions: Sequence[str],
        source_arrays: list[Any],
        parameters: Mapping[str, Any] | None,
        integers: Sequence[str] = (),
    ) -> Results:
        """Evaluate `expressions` in one query, casting the sources in `integers` to HUGEINT."""
        arrays, inputs = {}, []
        for (alias, source), values in zip(self._sources.items(), source_arrays, strict=True):
            arrays[alias] = (
                values.cast(pa.int64()) if alias in integers else _to_input(values, source)
            )
            inputs.append(
                f"{quote_identifier(alias)}{'::HUGEINT' * (alias in integers)} AS "
                f"{quote_identifier(alias)}"
            )

        def select(outputs: Sequence[str]) -> list[pa.Array]:
            select_list = ", ".join(f"{sql} AS _{index}_" for index, sql in enumerate(outputs))
            query = f"SELECT {select_list} FROM (SELECT {', '.join(inputs)} FROM given)"
            with database.open_cursor(self._zone) as cursor:
                cursor.register("given", pa.table(arrays))
                relation = cursor.sql(query, params=parameters or None)
                return [flatten_values(values) for values in relation.to_arrow_table().columns]

        try:
            return [(values, NO_ROW_INDICES) for values in select(expressions)]
        except duckdb.Error as error:
            problem = database.format_message(database.parse_error(error))
        # A list is non-null even if its element is null, so a null list marks a failure.
        try:
            return [
                _unpack_lists(lists) for lists in select([f"TRY([{sql}])" for sql in expressions])
            ]
        except duckdb.Error:
            raise InputError(f"An expression cannot be computed: {problem}") from None

    def _run_row_by_row(self, source_arrays: list[Any]) -> list[pa.Array]:
        rows = zip(*map(_to_python_values, source_arrays, self._sources.values()), strict=True)
        with single_rows.LOCK:
            evaluator = single_rows.get_evaluator(self._zone)
            results = [evaluator.execute(self._prepared, row) for row in rows]
        return [
            pa.array([row[index] for row in results], spec.result.arrow_type, from_pandas=False)
            for index, spec in enumerate(self._specs)
        ]

    @cached_property
    def _prepared(self) -> Any:
        cells = []
        for index, (alias, source) in enumerate(self._sources.items()):
            # `single_rows` registers the SQL functions cell_<type>(index).
            cell = f"cell_{source.type}({index})"
            cell = f"make_{source.sql_type}({cell})" if source.type == "datetime" else cell
            cells.append(f"{cell} AS {quote_identifier(alias)}")
        outputs = (
            f"{f'epoch_us({sql})' if spec.result.type == 'datetime' else sql} AS _{index}_"
            for index, (sql, spec) in enumerate(zip(self._expressions, self._specs, strict=True))
        )
        query = f"SELECT {', '.join(outputs)} FROM (SELECT {', '.join(cells)})"
        return single_rows.get_evaluator(self._zone).prepare(query)


def _to_input(values: Any, source: Operand) -> Any:
    if source.type == "datetime" and not (source.in_utc or source.zone):
        return zones.to_wall_clock(values)
    arrow_type = source.arrow_type
    return values if values.type == arrow_type else values.cast(arrow_type, safe=False)


def _to_python_values(values: Any, source: Operand) -> list[Any]:
    """Return the result of `_to_input` as Python values, with times in microseconds."""
    if source.type == "datetime":
        return [cell.value for cell in (_to_input(values, source) if values.type.tz else values)]
    if source.type == "number":
        return [None if cell is None else float(cell) for cell in values.to_pylist()]
    return list(values.to_pylist())


def _unpack_lists(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    failed = to_mask(lists.is_null())
    indices = pa.array(np.cumsum(~failed) - 1, mask=failed)
    return lists.flatten().take(indices), np.flatnonzero(failed)
