"""The statements that append, replace or upsert rows, within the caller's transaction."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from woodlot.data.connectors.staged_rows import StagedRows
from woodlot.schemas.table_urls import TableUrl

_INGESTED, _STAGED = "woodlot_ingested", "woodlot_staged"
"""Temporary tables: the rows in the driver's types, and in the types of the destination."""


class Destination(Protocol):
    """What a write needs of a `Database`, where these are documented."""

    url: TableUrl

    @property
    def table_sql(self) -> str: ...
    def quote_name(self, name: str) -> str: ...
    def normalize_name(self, name: str) -> str: ...
    def read_table_schema(self, cursor: Any) -> pa.Schema | None: ...
    def list_casts(self, cursor: Any, schema: pa.Schema) -> Mapping[str, str]: ...
    def to_ingestible(self, values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray: ...


def write_rows(database: Destination, cursor: Any, rows: StagedRows) -> bool:
    """Write `rows` to the table of `database`. Return False if it had them all already."""
    mode, keys = database.url.get_write_mode()
    table, names = database.table_sql, rows.schema.names
    columns = ", ".join(map(database.quote_name, names))
    _stage_rows(database, cursor, rows, columns)
    if mode == "upsert":
        _upsert_rows(database, cursor, names, keys)
        return True
    if mode == "replace":  # Unlike DROP, this keeps grants, indexes and dependent views.
        cursor.execute(f"DELETE FROM {table}")
    else:
        # A commit may succeed although its reply is lost, so only the table can tell.
        new_rows = f"SELECT {columns} FROM {_STAGED} EXCEPT SELECT {columns} FROM {table}"
        cursor.execute(f"SELECT count(*) FROM ({new_rows}) new_rows")
        if not cursor.fetchall()[0][0]:
            return False
    cursor.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {_STAGED}")
    return True


def _stage_rows(database: Destination, cursor: Any, rows: StagedRows, columns: str) -> None:
    """Fill `_STAGED` with `rows`, and create the destination if it does not exist."""
    table, quote = database.table_sql, database.quote_name
    aliases = {name: f"c{index}" for index, name in enumerate(rows.schema.names)}
    if (table_schema := database.read_table_schema(cursor)) is not None:
        rows.validate_columns(table_schema, database.normalize_name)

    def to_ingestible(batch: pa.Table) -> pa.Table:
        return pa.table(list(map(database.to_ingestible, batch.columns)), list(aliases.values()))

    reader = rows.open_reader(to_ingestible)
    cursor.adbc_ingest(_INGESTED, reader, "create", temporary=True)
    if table_schema is None:
        renamed = ", ".join(f"{alias} AS {quote(name)}" for name, alias in aliases.items())
        cursor.execute(f"CREATE TABLE {table} AS SELECT {renamed} FROM {_INGESTED} WHERE 1 = 0")
    cursor.execute(f"CREATE TEMPORARY TABLE {_STAGED} AS SELECT {columns} FROM {table} WHERE 1 = 0")
    casts = database.list_casts(cursor, pa.schema(zip(aliases, reader.schema.types, strict=True)))
    values = ", ".join(
        f"CAST({alias} AS {casts[name]})" if name in casts else alias
        for name, alias in aliases.items()
    )
    cursor.execute(f"INSERT INTO {_STAGED} SELECT {values} FROM {_INGESTED}")


def _upsert_rows(
    database: Destination, cursor: Any, names: Sequence[str], keys: Sequence[str]
) -> None:
    """Not ON CONFLICT or MERGE, which need a unique index or a recent server."""
    table, quote = database.table_sql, database.quote_name
    is_match = " AND ".join(f"target.{key} = {_STAGED}.{key}" for key in map(quote, keys))
    updated = [quote(name) for name in names if name not in keys]
    if assignments := ", ".join(f"{name} = {_STAGED}.{name}" for name in updated):
        cursor.execute(
            f"UPDATE {table} AS target SET {assignments} FROM {_STAGED} WHERE {is_match}"
        )
    cursor.execute(
        f"INSERT INTO {table} ({', '.join(map(quote, names))}) SELECT {_STAGED}.* FROM {_STAGED} "
        f"LEFT JOIN {table} AS target ON {is_match} WHERE target.{quote(keys[0])} IS NULL"
    )
