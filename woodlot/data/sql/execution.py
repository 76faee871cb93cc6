"""Runs a query on stored tables, and loads its result."""

import glob
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import duckdb
import psutil

from woodlot import notices
from woodlot.data import database
from woodlot.data.database import Connection, quote_identifier
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.load import temporary_parts
from woodlot.data.load.loader import LoadResult
from woodlot.data.load.temporary_parts import TemporaryPart
from woodlot.data.sql import instants, result, sums
from woodlot.data.sql.query import QUERY_LABEL, ExecutionMode, Query
from woodlot.data.table import Table
from woodlot.data.types import zones
from woodlot.errors import InputError, WoodlotError
from woodlot.executor import WORKER_IMPORT_BYTES, Executor
from woodlot.schemas.columns import Format
from woodlot.schemas.stages.sql import Sql
from woodlot.store import files
from woodlot.store.scratch import create_scratch_directory
from woodlot.units import format_size

RESULT_LABEL = "The query's result"
_MEMORY_FRACTION = 0.55
"""Of the memory left after a worker's imports. DuckDB exceeds its limit; Dask pauses at 80%."""
_MIN_MEMORY_BYTES = 2**27
_QUERY_LOCK = threading.Lock()
"""An unpartitioned query assumes that it has all of its worker's memory."""
_QUERY_ERRORS = (duckdb.Error, OSError)
"""Arrow's reader turns DuckDB's later errors into its own."""


@dataclass(frozen=True)
class _QueryJob:
    query: Query
    directory: str
    zone: str
    memory: int
    projections: Mapping[str, str]
    """Each table's select list."""

    @contextmanager
    def open_session(
        self, parts: Mapping[str, Sequence[str]], threads: int
    ) -> Iterator["_Session"]:
        """Yield a session with the files `parts` as tables and `threads` threads.

        It spills beside the store, as /tmp may be in memory.
        """
        with create_scratch_directory(
            self.directory if files.is_local(self.directory) else None
        ) as scratch:
            paths = {
                name: [_get_local_path(path, scratch) for path in table_paths]
                for name, table_paths in parts.items()
            }
            patterns = {
                name: list(map(glob.escape, table_paths)) for name, table_paths in paths.items()
            }
            readable = [path for group in (*paths.values(), *patterns.values()) for path in group]
            file = os.path.join(scratch, "woodlot_tables.duckdb")
            with database.connect(threads, self.memory, readable, file, self.zone) as connection:
                for name, table_paths in patterns.items():
                    rows = connection.read_parquet(table_paths, hive_partitioning=False)
                    rows.project(self.projections[name]).create_view(name)
                yield _Session(connection, database.get_spill_directory(file))

    def translate_error(self, error: Exception) -> Exception:
        """Return the exception to raise for DuckDB's `error`."""
        error_details = database.parse_error(error)
        if error_details.get("exception_type") == "Out of Memory":
            return WoodlotError(
                f"{QUERY_LABEL} needs more than the {format_size(self.memory)} that its worker "
                "can give it, even with spilling to disk.\n"
                "Raise cluster.memory, or aggregate fewer rows or columns."
            )
        if error_details.get("exception_type") == "IO":
            return OSError(error_details["exception_message"])
        return self.query.translate_error(error) if "exception_type" in error_details else error


@dataclass(frozen=True)
class _Session:
    connection: Connection
    spill_directory: str


def _get_local_path(address: str, scratch: str) -> str:
    if files.is_local(address):
        return address
    copy = os.path.join(scratch, f"{len(os.listdir(scratch))}.parquet")
    files.copy(address, copy)
    return copy


def run_query(
    settings: Sql,
    tables: Mapping[str, Table],
    directory: str,
    executor: Executor,
    like: Table | None = None,
) -> tuple[LoadResult, str]:
    """Run the query of `settings` on `tables`, and store the result in `directory`.

    Returns the load's result and a description of the execution mode. `like` is a table whose roles
    and types to follow.
    """
    query = Query.from_settings(settings)
    tables = {name: tables[name] for name in query.tables}
    _reject_case_duplicates(tables)
    threads, memory = get_worker_resources(executor)
    zone_names = {
        zones.get_zone_name(column) for name in query.tables for column in tables[name].columns
    } - {None}
    zone = str(zone_names.pop()) if len(zone_names) == 1 else "UTC"
    instant_names = instants.choose_instants(query, settings.derive, tables, zone)
    projections = {name: instants.get_projection(tables[name], instant_names) for name in tables}
    memory //= threads if query.mode is ExecutionMode.BY_PARTS else 1
    work = _QueryJob(query, directory, zone, memory, projections)
    with work.open_session(
        {name: tables[name].addresses[:1] for name in query.tables}, 1
    ) as session:
        try:
            columns = result.bind_columns(query, session.connection)
        except duckdb.Error as error:
            raise work.translate_error(error) from None
    passthrough = result.find_passthrough_columns(query, tables)
    passthrough = {
        name: column
        for name, column in passthrough.items()
        if columns.get(name) == column.parsed_type
    }
    for name in passthrough.keys() & instant_names:
        passthrough[name] = zones.as_instants(passthrough[name], zone)
    schema = result.ResultSchema(
        tuple(columns),
        {
            column_name: zone_name
            for column_name, column in passthrough.items()
            if (zone_name := zones.get_zone_name(column))
        },
    )
    if query.mode is ExecutionMode.BY_PARTS:
        parts = enumerate(tables[query.tables[0]].addresses)
        results = executor.map(partial(_run_on_part, work, schema), parts, "parts")
        parts_written = [part for group in results for part in group]
    else:
        addresses = {name: tables[name].addresses for name in query.tables}
        parts_written = _run_on_all_parts(work, schema, addresses, threads, executor.is_cancelled)
    # A model reads new rows as the files were written, so it needs those files' formats.
    readings = {
        column_name: column.reading
        for column_name, column in passthrough.items()
        if not like and column_name not in settings.types
    }
    for name in [name for name, reading in readings.items() if "offsets" in reading]:
        readings[name] = readings[name] | Format(
            offsets=instants.list_offsets(tables.values(), name)
        )
    features = {name for table in tables.values() for name in table.features}
    original_types = {name: passthrough[name].type for name in features & passthrough.keys()}
    loaded = temporary_parts.load_temporary_parts(
        parts_written, RESULT_LABEL, settings, directory, executor, like, readings, original_types
    )
    if derived_features := [
        column_name
        for column_name in loaded.table.features
        if column_name in passthrough and passthrough[column_name].expression and not like
    ]:
        notices.note(
            "derived_before",
            f"A model of this table will ask for {format_list(derived_features)}, as a query's "
            "columns are plain values. For a model to compute them, move their derive to this "
            "stage.",
        )
    return loaded, query.mode.value + (f", for {query.order_reason}" if query.order_reason else "")


def _reject_case_duplicates(tables: Mapping[str, Table]) -> None:
    for name, table in tables.items():
        seen: dict[str, str] = {}
        for column in (entry.name for entry in table.columns):
            if (first := seen.setdefault(column.lower(), column)) != column:
                raise InputError(
                    f"Table {quote_value(name)} has both {format_list([first, column])}, "
                    "which SQL cannot "
                    "tell apart.\nIn its load, exclude one, or rename it with names."
                )


def get_worker_resources(executor: Executor) -> tuple[int, int]:
    """Return the thread count of a worker of `executor`, and the bytes that a query may use."""
    hosts = executor.list_hosts()
    hosts = [host for host in hosts if host.is_current] or hosts
    total_memory = min([psutil.virtual_memory().total, *(host.memory for host in hosts)])
    threads = min((host.threads for host in hosts), default=executor.threads)
    return threads, max(
        _MIN_MEMORY_BYTES, int(_MEMORY_FRACTION * (total_memory - WORKER_IMPORT_BYTES))
    )


def _run_on_part(
    work: _QueryJob, schema: result.ResultSchema, job: tuple[int, str]
) -> list[TemporaryPart]:
    part_index, address = job
    query = work.query
    with work.open_session({query.tables[0]: [address]}, 1) as session:
        try:
            rows = schema.iter_tables(session.connection, query.text, query)
            return temporary_parts.write_temporary_parts(work.directory, part_index, rows)
        except _QUERY_ERRORS as error:
            raise work.translate_error(error) from None


def _run_on_all_parts(
    work: _QueryJob,
    schema: result.ResultSchema,
    parts: Mapping[str, Sequence[str]],
    threads: int,
    cancelled: Callable[[], bool],
) -> list[TemporaryPart]:
    query, in_order = work.query, work.query.mode is ExecutionMode.IN_ORDER
    with _QUERY_LOCK, work.open_session(parts, 1 if in_order else threads) as session:
        connection = session.connection
        try:
            with _interrupt_on_cancel(connection, cancelled):
                for name in parts if in_order else ():
                    _materialize_table(connection, name)
                sums.define_macros(connection)
                parts_written = _run_deterministically(work, schema, connection)
        except _QUERY_ERRORS as error:
            raise (CancelledError() if cancelled() else work.translate_error(error)) from None
        if in_order and os.path.exists(session.spill_directory):
            notices.warn(
                "unsure_order",
                f"The query spilled to disk, which reorders rows, and it has "
                f"{query.order_reason}. If "
                "that leaves ties, another amount of memory may give another result. End each "
                "ORDER BY with a unique column, or raise cluster.memory.",
            )
    return parts_written


def _materialize_table(connection: Connection, name: str) -> None:
    """Even one thread's row order depends on file boundaries, which a DuckDB table lacks."""
    quoted_name = quote_identifier(name)
    for statement in (
        f"CREATE TABLE woodlot_copy AS FROM {quoted_name}",
        f"DROP VIEW {quoted_name}",
        f"ALTER TABLE woodlot_copy RENAME TO {quoted_name}",
    ):
        connection.execute(statement).fetchall()


def _get_schema(connection: Connection, table: str) -> dict[str, str]:
    relation = connection.sql(f"FROM {quote_identifier(table)}")
    return {
        name.lower(): sql_type.id
        for name, sql_type in zip(relation.columns, relation.types, strict=True)
    }


def _run_deterministically(
    work: _QueryJob, result_schema: result.ResultSchema, connection: Connection
) -> list[TemporaryPart]:
    query = work.query

    def run_attempt(schemas: sums.Schemas | None) -> list[TemporaryPart]:
        sql = query.to_deterministic_sql(len(result_schema.names), schemas)
        return temporary_parts.write_temporary_parts(
            work.directory, 0, result_schema.iter_tables(connection, sql, query)
        )

    try:
        try:
            return run_attempt(
                {name.lower(): _get_schema(connection, name) for name in query.tables}
            )
        except _QUERY_ERRORS as error:
            # The macros do not bind everywhere that sum does, as on a column's alias.
            unbound = database.parse_error(error).get("exception_type") in ("Binder", "Catalog")
            if not unbound and sums.OUT_OF_RANGE not in str(error):
                raise
        return run_attempt(None)
    except _QUERY_ERRORS as error:
        error_details = database.parse_error(error)
        if "position" not in error_details:
            raise
        # The position is in the rewritten query, so run the original to get its position.
        deque(result_schema.iter_tables(connection, query.text, query), maxlen=0)
        raise InputError(f"{QUERY_LABEL}: {database.format_message(error_details)}") from None


@contextmanager
def _interrupt_on_cancel(connection: Connection, cancelled: Callable[[], bool]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            if cancelled():
                with suppress(duckdb.Error):
                    connection.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
