"""`adbc://DRIVER?uri_env=VARIABLE&table=orders`: any installed ADBC driver, with standard SQL."""

import importlib
import importlib.util
import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa

from woodlot.data.connectors.databases.database import Cursor, Database, Relation
from woodlot.errors import InputError

_BACKTICK_DRIVERS = ("bigquery", "databricks", "mysql")


class AdbcDatabase(Database):
    name: ClassVar[str] = "ADBC"
    extra: ClassVar[str] = "adbc"
    option_names: ClassVar[Sequence[str] | None] = ("table", "uri", "uri_env")
    login_hint: ClassVar[str] = "Check the credentials in the variable that uri_env names."

    def _get_uri(self) -> str:
        if uri := self.read_variable("uri_env") or self.url.options.get("uri"):
            return uri
        raise InputError(
            f"{self.url} has no URI for its driver.\nAdd uri_env=VARIABLE, which names the "
            "environment variable that holds it, or uri=URI if that has no password."
        )

    def open_connection(self, dbapi: Any, read_only: bool) -> Any:
        """The driver is the Python package `adbc_driver_NAME`, or one with a manifest."""
        driver = self.url.location
        if not re.fullmatch(r"\w+", driver):
            raise InputError(f"{self.url} does not name a driver.\nWrite adbc://DRIVER?uri_env=…")
        if importlib.util.find_spec(package := f"adbc_driver_{driver}"):
            package_dbapi = importlib.import_module(f"{package}.dbapi")
            return package_dbapi.connect(self._get_uri(), autocommit=True)
        return dbapi.connect(driver, self._get_uri(), autocommit=True)

    def list_secrets(self) -> Iterable[str]:
        uri = self.read_variable("uri_env") or ""
        passwords = re.findall(r"(?i)(?::(?!//)|(?:password|pwd|token|secret)=)([^@&;]+)", uri)
        return [uri, *passwords, *map(unquote, passwords)]

    def begin_transaction(self, cursor: Cursor, read_only: bool) -> None:
        """A read is one statement. A write fails here if the driver has no transactions."""
        if not read_only:
            super().begin_transaction(cursor, read_only)

    def quote_name(self, name: str) -> str:
        if self.url.location in _BACKTICK_DRIVERS:
            return "`" + name.replace("`", "``") + "`"
        return super().quote_name(name)

    def read_table_schema(self, cursor: Cursor) -> pa.Schema | None:
        *schemas, name = self.table_components
        if name not in self.list_tables(cursor):
            return None
        filters = dict(zip(("db_schema_filter", "catalog_filter"), schemas[::-1], strict=False))
        return cursor.connection.adbc_get_table_schema(name, **filters)

    def list_tables(self, cursor: Cursor) -> list[str]:
        catalogs = cursor.connection.adbc_get_objects(depth="tables").read_all().to_pylist()
        schemas = [schema for item in catalogs for schema in item["catalog_db_schemas"] or ()]
        return sorted(t["table_name"] for s in schemas for t in s["db_schema_tables"] or ())

    def list_relations(self, cursor: Cursor, relation: Relation) -> Iterable[str]:
        """With no dialect to ask, any table whose name occurs in the SQL counts as read."""
        return [
            f"adbc:{self.url.location}:{name.casefold()}"
            for name in self.list_tables(cursor)
            if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", relation.sql)
        ]
