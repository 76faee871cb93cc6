"""`duckdb:///shop.duckdb?table=orders`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import pyarrow as pa

from woodlot.data.connectors.databases.database import (
    Cursor,
    Relation,
    fetch_all,
    read_schema,
)
from woodlot.data.connectors.databases.file_database import FileDatabase

_SETTINGS = {"autoinstall_known_extensions": "false", "allow_community_extensions": "false"}


class DuckDb(FileDatabase):
    name: ClassVar[str] = "DuckDB"
    extra: ClassVar[str] = "adbc"
    exclusive_suffix: ClassVar[str] = ""

    def open_connection(self, dbapi: Any, read_only: bool) -> Any:
        import adbc_driver_duckdb

        settings = _SETTINGS | {"path": self.url.require_path()}
        return dbapi.connect(
            adbc_driver_duckdb.driver_path(),
            entrypoint="duckdb_adbc_init",
            db_kwargs=settings | {"access_mode": "read_only" if read_only else "read_write"},
            autocommit=True,
        )

    def begin_transaction(self, cursor: Cursor, read_only: bool) -> None:
        cursor.execute("SET TimeZone = 'UTC'")  # Otherwise results depend on the machine's zone.
        super().begin_transaction(cursor, read_only)

    def read_table_schema(self, cursor: Cursor) -> pa.Schema | None:
        *schemas, name = self.table_components
        sql = (
            "SELECT 1 FROM information_schema.tables WHERE lower(table_name) = lower(?) "
            "AND lower(table_schema) = lower(?)"
        )
        exists = fetch_all(cursor, sql, [name, schemas[-1] if schemas else "main"])
        return read_schema(cursor, Relation(self.table_sql)) if exists else None

    def list_relations(self, cursor: Cursor, relation: Relation) -> Iterable[str]:
        cursor.execute("PRAGMA disable_optimizer")  # It removes scans that statistics can answer.
        sql = f"EXPLAIN (FORMAT json) SELECT * FROM {relation.sql}"
        plan = json.loads(fetch_all(cursor, sql, relation.values)[0][1])
        cursor.execute("PRAGMA enable_optimizer")
        return [self.identify_table(name.partition(".")[2]) for name in _iter_tables(plan)]


def _iter_tables(operators: list[dict[str, Any]]) -> Iterator[str]:
    """Yield each `catalog.schema.table` that the plan's `operators` scan."""
    for operator in operators:
        yield from filter(None, [operator["extra_info"].get("Table")])
        yield from _iter_tables(operator["children"])
