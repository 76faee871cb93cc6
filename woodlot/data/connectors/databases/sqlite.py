"""`sqlite:///shop.db?table=orders`."""

import datetime as dt
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.connectors.databases.database import (
    Cursor,
    Relation,
    fetch_all,
    read_schema,
    select_rows,
)
from woodlot.data.connectors.databases.file_database import FileDatabase
from woodlot.data.types.text import as_text, flatten_values
from woodlot.errors import import_extra

_INTEGER, _REAL, _TEXT, _BLOB, _NOT_BOOLEAN = 1, 2, 4, 8, 16
_CELL_FLAGS = (
    f"CASE typeof({{0}}) WHEN 'integer' THEN {_INTEGER} + {_NOT_BOOLEAN} * ({{0}} NOT IN (0, 1)) "
    f"WHEN 'real' THEN {_REAL} WHEN 'text' THEN {_TEXT} * ({{0}} <> '') "
    f"WHEN 'blob' THEN {_BLOB} END"
)


class Sqlite(FileDatabase):
    name: ClassVar[str] = "SQLite"
    extra: ClassVar[str] = "sqlite"
    exclusive_suffix: ClassVar[str] = "-wal"
    list_tables_sql: ClassVar[str] = (
        "SELECT name FROM sqlite_master "
        "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    )

    def open_connection(self, dbapi: Any, read_only: bool) -> Any:
        driver = import_extra("adbc_driver_sqlite.dbapi", self.extra, "An SQLite table")
        path = quote(self.url.require_path())
        return driver.connect(f"file:{path}?mode={'ro' if read_only else 'rwc'}", autocommit=True)

    def bind_query(self, cursor: Cursor, query: str, values: Mapping[str, Any]) -> Relation:
        """SQLite stores dates as ISO 8601 text."""
        as_stored = {k: str(v) if isinstance(v, dt.date) else v for k, v in values.items()}
        return super().bind_query(cursor, query, as_stored)

    def read_table_schema(self, cursor: Cursor) -> pa.Schema | None:
        """No column converts its values with a loss, so the types are left open."""
        names = self._read_declared_types(cursor)
        return pa.schema((name, pa.null()) for name in names) if names else None

    def _read_declared_types(self, cursor: Cursor) -> dict[str, str]:
        sql = "SELECT name, upper(type) FROM pragma_table_xinfo(?)"
        return dict(fetch_all(cursor, sql, self.table_components[-1:] or [""]))

    def list_relations(self, cursor: Cursor, relation: Relation) -> Iterable[str]:
        """The query's program opens each table or index by its root page."""
        tables = dict(fetch_all(cursor, "SELECT rootpage, tbl_name FROM sqlite_master"))
        # All rows form one batch, as the driver infers types from the first.
        cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": "65536"})
        program = fetch_all(cursor, f"EXPLAIN SELECT * FROM {relation.sql}", relation.values)
        pages = {row[3] for row in program if row[1] in ("OpenRead", "ReopenIdx")}
        return [self.identify_table(tables[page]) for page in pages & tables.keys()]

    def fetch_rows(
        self, cursor: Cursor, relation: Relation
    ) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        """Any cell may have any type, and the driver goes by the first rows.

        So one pass finds each column's type, and a first row of examples declares it.
        """
        declared = self._read_declared_types(cursor)
        names = read_schema(cursor, relation).names
        columns = list(map(self.quote_name, names))
        flag_expressions = ", ".join(
            f"group_concat(DISTINCT {_CELL_FLAGS.format(c)})" for c in columns
        )
        cell_flags = select_rows(cursor, flag_expressions, relation).read_all().columns
        plans = [
            _plan_column(column, declared.get(name, ""), flags[0].as_py())
            for name, column, flags in zip(names, columns, cell_flags, strict=True)
        ]
        examples, expressions, types = zip(*plans, strict=True)
        all_columns = f"{', '.join(examples)} UNION ALL SELECT {', '.join(expressions)}"
        reader = select_rows(cursor, all_columns, relation)
        return pa.schema(zip(names, types, strict=True)), _skip_first_row(reader)

    def to_ingestible(self, values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        flat = flatten_values(super().to_ingestible(values))
        if pa.types.is_timestamp(flat.type):  # As SQLite's own functions write and read times.
            text = flat.cast(pa.timestamp(flat.type.unit)).cast(pa.string())
            suffix = "Z" if flat.type.tz else ""
            return pc.binary_join_element_wise(
                pc.replace_substring_regex(text, r"\.0+$", ""), suffix, ""
            )
        is_text = pa.types.is_decimal(flat.type) or pa.types.is_date(flat.type)
        return as_text(flat) if is_text else flat


def _plan_column(
    column: str, declared: str, cell_flags: str | None
) -> tuple[str, str, pa.DataType]:
    """Return an example value for `column`, the expression that selects it, and its Arrow type."""
    flags = 0
    for flag in (cell_flags or "0").split(","):
        flags |= int(flag)
    if flags & _BLOB:
        return "x'00'", f"CAST({column} AS BLOB)", pa.binary()
    if flags & _TEXT or not flags:  # CAST would round a real to 15 digits.
        text = f"iif(typeof({column}) = 'real', quote({column}), CAST({column} AS TEXT))"
        return "''", text, pa.string()
    number = f"nullif({column}, '')"  # SQLite's CSV import stores an empty cell as ''.
    if flags & _REAL:
        return "0.0", f"CAST({number} AS REAL)", pa.float64()
    is_boolean = re.match("BOOL", declared) and not flags & _NOT_BOOLEAN
    return "0", number, pa.bool_() if is_boolean else pa.int64()


def _skip_first_row(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    for index, batch in enumerate(reader):
        yield batch if index else batch.slice(1)
