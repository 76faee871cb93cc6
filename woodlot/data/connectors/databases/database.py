"""What all databases share: connections, errors, retries and reads. Subclasses hold the dialect."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from time import sleep
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from woodlot.data.connectors.base import Connector, ReadRequest, Snapshot
from woodlot.data.connectors.databases import writes
from woodlot.data.connectors.spool import spool_rows
from woodlot.data.connectors.staged_rows import StagedRows
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.parameters import bind_parameters, list_parameters, replace_parameters
from woodlot.errors import InputError, WoodlotError, import_extra, suggest_closest
from woodlot.logs import logger, redact_secrets
from woodlot.schemas.table_urls import WRITE_OPTIONS

RETRY_DELAYS = (2.0, 10.0, 30.0)
Cursor = Any
_Result = TypeVar("_Result")
_NAME_COMPONENT = re.compile(r'"((?:[^"]|"")+)"|([^.]+)')
_LOCK_CONFLICT = re.compile(
    r"database is locked|Could not set lock|SQLSTATE: (40001|40P01|55P03)|conflict with recovery"
)
_MESSAGE_NOISE = re.compile(
    r"^.*?\b(ERROR|FATAL): |^[A-Z_]+: |\[(libpq|SQLite)\] |Failed to prepare query: "
    r"|\nLINE \d+:.*\n *\^|\n(Query was|query):(.|\n)*"
)
_REFUSED_LOGIN = re.compile(r"(?i)authenticat|password|pg_hba|role \S+ does not exist")


class _RetryableError(WoodlotError):
    pass


class _UnreachableError(_RetryableError):
    pass


@dataclass(frozen=True)
class Relation:
    """A table or a subquery, as SQL that can follow FROM, and the values to bind to it."""

    sql: str
    values: Sequence[Any] = ()


class Database(Connector):
    is_database: ClassVar[bool] = True
    extra: ClassVar[str]
    option_names: ClassVar[Sequence[str] | None] = ("table",)
    """The options of a source's URL. None passes the unknown ones to the driver."""
    login_hint: ClassVar[str] = "Check the user's name and the password."
    list_tables_sql: ClassVar[str] = "SELECT table_name FROM information_schema.tables"

    @abstractmethod
    def open_connection(self, dbapi: Any, read_only: bool) -> Any:
        """Return a connection in autocommit mode. `dbapi` is `adbc_driver_manager.dbapi`."""

    @abstractmethod
    def list_relations(self, cursor: Cursor, relation: Relation) -> Iterable[str]:
        """Return an identifier for each table that `relation` reads."""

    @abstractmethod
    def read_table_schema(self, cursor: Cursor) -> pa.Schema | None:
        """Return the schema of the URL's table, or None if it does not exist."""

    def begin_transaction(self, cursor: Cursor, read_only: bool) -> None:
        """Start the transaction that holds all statements of a read or a write."""
        cursor.connection.adbc_connection.set_autocommit(False)

    def bind_query(self, cursor: Cursor, query: str, values: Mapping[str, Any]) -> Relation:
        """Return `query` as a subquery, with `values` for its `$name` parameters."""
        sql = replace_parameters(query, lambda name: "?")
        return Relation(f"({sql})", [values[name] for name in list_parameters(query)])

    def fetch_rows(
        self, cursor: Cursor, relation: Relation
    ) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        """Return the declared types of `relation`, and a stream of its rows."""
        reader = select_rows(cursor, "*", relation)
        return reader.schema, reader

    def list_tables(self, cursor: Cursor) -> list[str]:
        """Return the names of the tables and views."""
        return sorted(row[0] for row in fetch_all(cursor, self.list_tables_sql))

    def list_casts(self, cursor: Cursor, schema: pa.Schema) -> Mapping[str, str]:
        """Return the SQL type of each column of `schema` that INSERT would not convert itself."""
        return {}

    def to_ingestible(self, values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Return `values` in a type that the driver can insert."""
        if pa.types.is_dictionary(values.type):
            return values.cast(values.type.value_type)
        return values.cast(pa.string()) if pa.types.is_null(values.type) else values

    def normalize_name(self, name: str) -> str:
        """Return a result that is equal for quoted names that mean the same column."""
        return name.casefold()

    def quote_name(self, name: str) -> str:
        """Return `name` as a quoted identifier."""
        if "\0" in name:
            raise InputError(f"{self.url}: the name {quote_value(name)} holds a NUL character.")
        return '"' + name.replace('"', '""') + '"'

    def list_secrets(self) -> Iterable[str]:
        """Return the texts to remove from the driver's messages."""
        return ()

    @property
    def table_components(self) -> list[str]:
        """The schema, if any, and the name in the URL's `table`."""
        matches = _NAME_COMPONENT.findall(self.url.options.get("table", ""))
        return [quoted.replace('""', '"') or unquoted for quoted, unquoted in matches]

    @property
    def table_sql(self) -> str:
        return ".".join(map(self.quote_name, self.table_components))

    def read_variable(self, option: str) -> str | None:
        """Return the environment variable that the URL's `option` names, or None if it has none."""
        if (variable := self.url.options.get(option)) is None:
            return None
        if variable not in os.environ:
            raise InputError(
                f"{self.name}: the environment variable that {option} names is not set.\n"
                "Set it, or name a Prefect Secret block for it under the pipeline's secrets."
            )
        return os.environ[variable]

    def read_version(self) -> None:
        return None

    def read_snapshot(self, request: ReadRequest) -> Snapshot:
        if self.option_names is not None:
            self.url.reject_unknown_options(self.option_names)
        used = list_parameters(request.query)
        used_parameters = {name: value for name, value in request.params.items() if name in used}
        values = bind_parameters(used_parameters, used, "query")

        def read_rows(cursor: Cursor) -> Snapshot:
            if request.query and not self.table_components:
                relation = self.bind_query(cursor, request.query, values)
            else:
                self._require_table(cursor)
                relation = Relation(self.table_sql)
            relations = frozenset(self.list_relations(cursor, relation))
            schema, batches = self.fetch_rows(cursor, relation)
            if not 0 < len(set(schema.names)) == len(schema):
                raise InputError(
                    f"{self.url}: the query's columns are [{format_list(schema.names, 50)}].\n"
                    "Select at least one, and give each a name of its own with AS."
                )
            snapshot = spool_rows(batches, schema, request.store, self.name)
            return replace(snapshot, relations=relations)

        return self._run_with_retries(read_rows, read_only=True)

    def _require_table(self, cursor: Cursor) -> None:
        if self.table_components and self.read_table_schema(cursor) is not None:
            return
        tables, name = self.list_tables(cursor), self.url.options.get("table")
        listing = f"Its tables are {format_list(tables, 20)}." if tables else "It has no tables."
        if not name:
            raise InputError(
                f"{self.url} names no table. {listing}\n"
                "Add ?table=NAME to the URL, or give the stage a query."
            )
        raise InputError(
            f"{self.url}: the database has no table {quote_value(name)}."
            f"{suggest_closest(name, tables)}\n{listing}"
        )

    def check_output(self) -> frozenset[str]:
        if self.option_names is not None:
            self.url.reject_unknown_options([*self.option_names, *WRITE_OPTIONS])
        self.url.get_write_mode()
        if not self.table_components:
            raise InputError(f"{self.url} names no table to write.\nAdd table=NAME to the URL.")
        if self.url.path and not os.path.exists(self.url.path):
            return frozenset()

        def list_output_relations(cursor: Cursor) -> frozenset[str]:
            if self.read_table_schema(cursor) is None:
                return frozenset()
            return frozenset(self.list_relations(cursor, Relation(self.table_sql)))

        return self._run_with_retries(list_output_relations, read_only=True)

    def write(self, rows: StagedRows) -> bool:
        if self.url.path:
            os.makedirs(os.path.dirname(self.url.path), exist_ok=True)
        return self._run_with_retries(
            lambda cursor: writes.write_rows(self, cursor, rows), read_only=False
        )

    def _run_with_retries(self, action: Callable[[Cursor], _Result], read_only: bool) -> _Result:
        """Run `action` in a transaction, and from the start again if the connection drops."""
        delays = list(RETRY_DELAYS)
        while True:
            try:
                with self._open_transaction(read_only) as cursor:
                    return action(cursor)
            except _RetryableError as error:
                # A server that was never reached most likely has a mistyped address.
                is_first_contact = read_only and len(delays) == len(RETRY_DELAYS)
                if isinstance(error, _UnreachableError) and is_first_contact:
                    fix = "Check the URL, and that the server is running."
                    raise WoodlotError(f"{error}\n{fix}") from None
                if not delays:
                    raise WoodlotError(
                        f"{error}\nAll {len(RETRY_DELAYS) + 1} attempts failed. Run again once "
                        "the database is available: no row is written twice."
                    ) from None
                logger.warning("%s Retrying in %g s.", error, delays[0])
            sleep(delays.pop(0))

    @contextmanager
    def _open_transaction(self, read_only: bool) -> Iterator[Cursor]:
        dbapi = import_extra("adbc_driver_manager.dbapi", self.extra, f"A {self.name} table")
        try:
            connection = self.open_connection(dbapi, read_only)
        except dbapi.Error as error:
            raise self._translate_connection_error(error) from None
        cursor = connection.cursor()
        try:
            self.begin_transaction(cursor, read_only)
            yield cursor
            if not read_only:
                connection.adbc_connection.commit()
        except (dbapi.Error, OSError, pa.ArrowException) as error:
            if getattr(error, "errno", None):
                raise  # From a local file, such as a full disk, and not from the driver.
            raise self._translate_error(error, dbapi, cursor) from None
        finally:
            for resource in (cursor, connection):
                with suppress(dbapi.Error):
                    resource.close()

    def _translate_connection_error(self, error: Exception) -> WoodlotError:
        cause = self._describe_error(error)
        if _LOCK_CONFLICT.search(str(error)):
            return _RetryableError(f"{self.url} is locked: {cause}")
        if not self.url.path and _REFUSED_LOGIN.search(cause):
            return InputError(f"{self.url}: the login was refused: {cause}\n{self.login_hint}")
        if self.url.path or re.search(r"does not exist|invalid |Could not load", cause):
            return InputError(f"{self.url} cannot be opened: {cause}\nCheck the URL.")
        return _UnreachableError(f"{self.url} cannot be reached: {cause}")

    def _translate_error(self, error: Exception, dbapi: Any, cursor: Cursor) -> WoodlotError:
        cause, connection = self._describe_error(error), cursor.connection
        if _LOCK_CONFLICT.search(str(error)):
            return _RetryableError(f"{self.url} is locked: {cause}")
        # Test the connection: an error in a stream has no SQLSTATE, and its text may be localized.
        with suppress(dbapi.Error):
            cursor.close()
            connection.adbc_connection.rollback()
        try:
            if not self.url.path:
                with connection.cursor() as probe:
                    fetch_all(probe, "SELECT 1")
        except (dbapi.Error, OSError):
            return _RetryableError(f"{self.url}: the connection was lost: {cause}")
        return InputError(f"{self.url}: {self.name} reports: {cause}\nNothing was changed.")

    def _describe_error(self, error: Exception) -> str:
        """Return the driver's message on one line, without secrets or the generated SQL."""
        text = str(error)
        for secret in filter(None, self.list_secrets()):
            text = text.replace(secret, "<secret>")
        text = _MESSAGE_NOISE.sub("", redact_secrets(text))
        return " ".join(text.split()).rstrip(".") + "."


def fetch_all(cursor: Cursor, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """Return the rows of `sql`, with `values` bound to its placeholders."""
    cursor.execute(sql, list(values) or None)
    return list(cursor.fetchall())


def read_schema(cursor: Cursor, relation: Relation) -> pa.Schema:
    """Return the schema that the driver gives `relation` when it has no rows."""
    return select_rows(cursor, "*", relation, "LIMIT 0").read_all().schema


def select_rows(
    cursor: Cursor, columns: str, relation: Relation, clause: str = ""
) -> pa.RecordBatchReader:
    """Return a stream of the SQL expressions `columns` from `relation`, followed by `clause`."""
    sql = f"SELECT {columns} FROM {relation.sql} source {clause}"
    cursor.execute(sql, list(relation.values) or None)
    return cursor.fetch_record_batch()
