"""`postgresql://user@host:port/database?table=schema.name`."""

import datetime as dt
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.connectors.databases.database import (
    Cursor,
    Database,
    Relation,
    fetch_all,
    read_schema,
    select_rows,
)
from woodlot.data.connectors.spool import DECIMAL_TEXT
from woodlot.data.parameters import replace_parameters
from woodlot.errors import import_extra
from woodlot.schemas.table_urls import WRITE_OPTIONS

_OWN_OPTIONS = ("table", "password_env", *WRITE_OPTIONS)
_PARAMETER_TYPES = {bool: "boolean", int: "bigint", float: "float8", dt.date: "date", str: "text"}
_MAX_NAME_BYTES = 63
_LOCKED_RELATIONS = """
    SELECT concat_ws(':', 'postgresql', current_database(), l.database, c.oid, c.relname)
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'p', 'f', 'm', 'v')
        AND c.relnamespace <> 'pg_catalog'::regnamespace"""
_NON_TEXT_COLUMNS = """
    SELECT attname::text, format_type(atttypid, -1)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND typcategory <> 'S'"""


class PostgreSql(Database):
    name: ClassVar[str] = "PostgreSQL"
    extra: ClassVar[str] = "postgresql"
    option_names: ClassVar[Sequence[str] | None] = None
    login_hint: ClassVar[str] = (
        "Check the user in the URL, and the password: PGPASSWORD, or the environment variable "
        "that the URL's password_env names."
    )
    list_tables_sql: ClassVar[str] = """
        SELECT concat(CASE WHEN NOT pg_table_is_visible(c.oid) THEN nspname || '.' END, relname)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'f', 'm', 'v') AND nspname !~ '^(pg_|information_schema$)'"""

    def open_connection(self, dbapi: Any, read_only: bool) -> Any:
        driver = import_extra("adbc_driver_postgresql.dbapi", self.extra, "A PostgreSQL table")
        options = {"fallback_application_name": "woodlot"}
        options["connect_timeout"] = os.environ.get("PGCONNECT_TIMEOUT", "30")
        options |= {k: v for k, v in self.url.options.items() if k not in _OWN_OPTIONS}
        if (password := self.read_variable("password_env")) is not None:
            options["password"] = password
        uri = f"postgresql://{self.url.location}?{urlencode(options, quote_via=quote)}"
        return driver.connect(uri, autocommit=True)

    def list_secrets(self) -> Iterable[str]:
        """libpq repeats a URI that it cannot parse."""
        password = self.read_variable("password_env")
        return [f"password={quote(password, safe='')}"] if password else []

    def begin_transaction(self, cursor: Cursor, read_only: bool) -> None:
        super().begin_transaction(cursor, read_only)
        if read_only:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        else:
            # Waits for other writers of the table, among them an attempt that is still committing.
            cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            lock = "SELECT 1 FROM pg_advisory_xact_lock(hashtext($1))"
            fetch_all(cursor, lock, [f"woodlot {self.table_components[-1]}"])

    def bind_query(self, cursor: Cursor, query: str, values: Mapping[str, Any]) -> Relation:
        """Bind `values` to settings of the transaction, which the query then reads.

        The driver streams only a statement without parameters, and holds any other's whole result.
        """
        placeholders = dict.fromkeys(values, "NULL")
        for index, (name, value) in enumerate(values.items()):
            if value is not None:
                setting, sql_type = f"woodlot.parameter_{index}", _PARAMETER_TYPES[type(value)]
                fetch_all(cursor, "SELECT set_config($1, $2, true)", [setting, str(value)])
                placeholders[name] = f"(current_setting('{setting}')::{sql_type})"
        return Relation(f"({replace_parameters(query, placeholders.__getitem__)})")

    def read_table_schema(self, cursor: Cursor) -> pa.Schema | None:
        if not fetch_all(cursor, "SELECT to_regclass($1) IS NOT NULL", [self.table_sql])[0][0]:
            return None
        return read_schema(cursor, Relation(self.table_sql))

    def list_relations(self, cursor: Cursor, relation: Relation) -> Iterable[str]:
        """Planning a query locks every table that it reads, also through views and partitions."""
        read_schema(cursor, relation)
        return [row[0] for row in fetch_all(cursor, _LOCKED_RELATIONS)]

    def fetch_rows(
        self, cursor: Cursor, relation: Relation
    ) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        fields = list(read_schema(cursor, relation))
        names = [field.name for field in fields]
        if not names or len(set(names)) < len(names):
            return pa.schema(fields), ()  # The caller reports it.
        expressions, types = zip(*map(self._plan_column, fields), strict=True)
        schema = pa.schema(zip(names, types, strict=True))
        reader = select_rows(cursor, ", ".join(expressions), relation)
        return schema, map(_mask_nan_decimals, reader)

    def _plan_column(self, field: pa.Field) -> tuple[str, pa.DataType]:
        """Return the expression that selects `field`, and the Arrow type to give it."""
        name, metadata = self.quote_name(field.name), field.metadata or {}
        if field.type == DECIMAL_TEXT:
            modifier = int(metadata.get(b"POSTGRESQL:typmod", -1)) - 4
            precision, scale = modifier >> 16, modifier & 0xFFFF
            is_declared = modifier >= 0 and scale <= precision <= 38
            return name, pa.decimal128(precision, scale) if is_declared else DECIMAL_TEXT
        if metadata.get(b"POSTGRESQL:type") == b"money":  # The driver gives a count of cents.
            return f"{name}::numeric", DECIMAL_TEXT
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            # The driver overflows on infinity. These bounds keep its place in comparisons.
            bounds = "WHEN 'infinity' THEN '9999-12-31' WHEN '-infinity' THEN '0001-01-02'"
            return f"CASE {name} {bounds} ELSE {name} END", field.type
        if field.type != pa.uuid() and re.search("extension<|struct<", str(field.type)):
            # Enums, JSON, addresses and the like, which arrive in the server's binary format.
            return f"{name}::text", pa.dictionary(pa.int32(), pa.string())
        return name, field.type

    def list_casts(self, cursor: Cursor, schema: pa.Schema) -> Mapping[str, str]:
        """Text must be cast to an enum, a UUID or a date. A cast to varchar would truncate it."""
        types = dict(fetch_all(cursor, _NON_TEXT_COLUMNS, [self.table_sql]))
        return {
            field.name: types[self.normalize_name(field.name)]
            for field in schema
            if field.type in (pa.string(), pa.large_string())
            and self.normalize_name(field.name) in types
        }

    def normalize_name(self, name: str) -> str:
        return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _mask_nan_decimals(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, field in enumerate(batch.schema):
        if field.type == DECIMAL_TEXT:
            text = batch.column(index).storage
            if (is_nan := pc.equal(text, "nan")).true_count:
                text = pc.if_else(is_nan, None, text)
            batch = batch.set_column(index, field.name, text)
    return batch
