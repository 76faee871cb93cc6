"""The columns of a query's result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from woodlot.data import database
from woodlot.data.expressions.definitions import to_column_type
from woodlot.data.formatting import quote_value
from woodlot.data.read.formats.base import compute_batch_size
from woodlot.data.sql.query import QUERY_LABEL, Query
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.schemas.columns import Column, ColumnType

_OTHER_TYPES: dict[str, ColumnType] = {"uuid": "category", "time": "category", "null": "number"}


def bind_columns(query: Query, connection: database.Connection) -> dict[str, ColumnType]:
    """Bind `query` on `connection` without running it, and return its column types.

    The caller translates DuckDB's errors.
    """
    relation = database.bind_relation(connection, query.text, query.parameters)
    columns: dict[str, ColumnType] = {}
    for name, sql_type in zip(relation.columns, relation.types, strict=True):
        if name in columns:
            raise InputError(
                f"{QUERY_LABEL} gives two columns named {quote_value(name)}.\n"
                f"Rename one with AS, leave one "
                f"out with EXCLUDE, or join with USING ({name})."
            )
        if (result_type := to_column_type(sql_type) or _OTHER_TYPES.get(sql_type.id)) is None:
            raise InputError(
                f"{QUERY_LABEL} gives {quote_value(name)} as {sql_type}, which is no number, text, "
                f"boolean or "
                "date.\nCast it or leave it out. For the time between two dates, write "
                "date_diff('day', first, last)."
            )
        columns[name] = result_type
    return columns


def find_passthrough_columns(query: Query, tables: Mapping[str, Table]) -> dict[str, Column]:
    """Return the columns of `tables` that `query` leaves unchanged if its result has them."""
    by_name: dict[str, list[Column]] = {}
    for column in (table_column for name in query.tables for table_column in tables[name].columns):
        by_name.setdefault(column.name, []).append(column)
    changed = query.list_assigned_names()
    return {
        name: first
        for name, (first, *others) in by_name.items()
        if name.lower() not in changed
        and all(
            (other.parsed_type, other.reading) == (first.parsed_type, first.reading)
            for other in others
        )
    }


@dataclass(frozen=True)
class ResultSchema:
    """The result's column names and time zones, for passing DuckDB's rows to the load."""

    names: tuple[str, ...]
    zones: Mapping[str, str]
    """DuckDB returns all times in one zone, so a table's column is converted back to its own."""

    def iter_tables(
        self, connection: database.Connection, sql: str, query: Query
    ) -> Iterator[pa.Table]:
        """Run `sql` on `connection` with the parameters of `query`, and yield batches of rows."""
        relation = database.bind_relation(connection, sql, query.parameters)
        with relation.to_arrow_reader(compute_batch_size(len(self.names))) as reader:
            for batch in reader:
                yield pa.table(list(map(self._cast_column, self.names, batch.columns)), self.names)

    def _cast_column(self, name: str, values: pa.Array) -> pa.Array:
        arrow_type = values.type
        if pa.types.is_string(arrow_type):
            return values.dictionary_encode()  # So that text stays text, whatever it looks like.
        if pa.types.is_timestamp(arrow_type) and arrow_type.tz and name in self.zones:
            return values.cast(pa.timestamp("us", self.zones[name]))
        if pa.types.is_decimal(arrow_type) and arrow_type.scale == 0:  # A sum of whole numbers.
            try:
                return values.cast(pa.int64())
            except pa.ArrowInvalid:
                return values
        return values
