"""`delta:///path?version=3` or `delta+s3://bucket/path`: Delta Lake tables, through deltalake."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from woodlot.data.connectors.base import Connector, Partition, ReadRequest, Snapshot
from woodlot.data.connectors.spool import spool_rows
from woodlot.data.connectors.staged_rows import StagedRows
from woodlot.data.types.text import flatten_values
from woodlot.errors import InputError, import_extra
from woodlot.schemas.table_urls import WRITE_OPTIONS
from woodlot.store import files

_PLAIN_FILE_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
"""Reader features with which a data file's rows and columns are still the table's."""
_BYTES_PER_ROW = 50
"""For the row count of a file that the log has no statistics for."""


@dataclass(frozen=True, kw_only=True)
class _DataFile(Partition):
    address: str
    schema: pa.Schema
    partition_values: Mapping[str, Any]

    def iter_tables(self, names: Sequence[str], batch_size: int) -> Iterator[pa.Table]:
        try:
            with files.open_for_reading(self.address) as file:
                parquet = pq.ParquetFile(file, pre_buffer=False, coerce_int96_timestamp_unit="us")
                available = parquet.schema_arrow.names
                stored = [n for n in names if n in available and n not in self.partition_values]
                for batch in parquet.iter_batches(batch_size, columns=stored, use_threads=False):
                    yield pa.table({name: self._get_column(batch, name) for name in names})
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise InputError(
                f"{self.address}, which the Delta log lists, cannot be read: {error}.\n"
                "If VACUUM has removed this version's files, read a later version."
            ) from error

    def _get_column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        """A column that the file lacks is a partition column, or was added later."""
        arrow_type = self.schema.field(name).type
        if name not in batch.schema.names:
            return pa.repeat(pa.scalar(self.partition_values.get(name), arrow_type), len(batch))
        return batch[name] if pa.types.is_nested(arrow_type) else batch[name].cast(arrow_type)


class DeltaLake(Connector):
    name: ClassVar[str] = "Delta Lake"

    @contextmanager
    def _import_library(self) -> Iterator[Any]:
        """Yield the module `deltalake`, and translate its errors in the block."""
        library = import_extra("deltalake", "delta", "A Delta table")
        try:
            yield library
        except Exception as error:  # Its native code also raises plain Exception and OSError.
            if not isinstance(error, library.exceptions.DeltaError) and (
                type(error) not in (Exception, OSError) or getattr(error, "errno", None)
            ):
                raise
            cause = " ".join(str(error).split())
            raise InputError(f"{self.url}: deltalake reports: {cause}") from None

    def _exists(self) -> bool:
        return bool(files.list_names(files.join(self.url.require_path(), "_delta_log")))

    def _open_table(self, library: Any) -> Any:
        self.url.reject_unknown_options(["version"])
        if not self._exists():
            raise InputError(f"{self.url} is not a Delta table: it has no _delta_log directory.")
        table = library.DeltaTable(self.url.require_path())
        if (version := self.url.options.get("version")) is not None:
            if not version.isdecimal() or int(version) > table.version():
                raise InputError(
                    f"{self.url}: the table has no version {version}.\n"
                    f"Give a number up to {table.version()}, its latest."
                )
            table.load_as_version(int(version))
        return table

    def read_version(self) -> str:
        with self._import_library() as library:
            return _format_version(self._open_table(library))

    def read_snapshot(self, request: ReadRequest) -> Snapshot:
        with self._import_library() as library:
            table = self._open_table(library)
            description = f"Delta Lake, version {table.version()}"
            if not _has_plain_files(table):
                # Only the library's engine applies deletion vectors and column mapping.
                reader = pa.RecordBatchReader.from_stream(table.scan())
                snapshot = spool_rows(reader, reader.schema, request.store, description)
                return replace(snapshot, version=_format_version(table))
            schema, actions = pa.schema(table.schema().to_arrow()), _list_add_actions(table)
        partitions = tuple(
            _DataFile(
                row_count=action.get("num_records") or action["size_bytes"] // _BYTES_PER_ROW,
                address=self._resolve_file(action["path"]),
                schema=schema,
                partition_values=action.get("partition") or {},
            )
            for action in actions
        )
        return Snapshot(
            version=_format_version(table),
            names=tuple(schema.names),
            partitions=partitions,
            byte_count=sum(action["size_bytes"] for action in actions),
            format_description=description,
        )

    def _resolve_file(self, uri: str) -> str:
        path = unquote(uri).removeprefix("file://")
        is_absolute = "://" in path or path.startswith("/")  # As in a shallow clone.
        return path if is_absolute else files.join(self.url.require_path(), path)

    def check_output(self) -> frozenset[str]:
        self.url.reject_unknown_options(WRITE_OPTIONS)
        self.url.get_write_mode()
        import_extra("deltalake", "delta", "A Delta table")
        names = files.list_names(path := self.url.require_path())
        # A first write that was killed leaves only data files, which no log lists.
        if os.path.isfile(path) or (
            not self._exists() and any(not name.startswith(("part-0", "_")) for name in names)
        ):
            raise InputError(
                f"{self.url}: {path} holds other files, and is not a Delta table.\n"
                "Name a Delta table, or a new directory."
            )
        return frozenset()

    def write(self, rows: StagedRows) -> bool:
        mode, keys = self.url.get_write_mode()
        with self._import_library() as library:
            if not self._exists():
                library.write_deltalake(self.url.path, rows.open_reader(_to_delta_types))
                return True
            table = library.DeltaTable(self.url.path)
            schema = pa.schema(table.schema().to_arrow())
            rows.validate_columns(schema, str)

            def to_table_types(batch: pa.Table) -> pa.Table:
                fields = [schema.field(name) for name in batch.column_names]
                return _to_delta_types(batch).cast(pa.schema((f.name, f.type) for f in fields))

            try:
                for _ in rows.open_reader(to_table_types):
                    pass
            except pa.ArrowException as error:
                raise InputError(
                    f"{self.url}: the rows do not fit the table's types: {error}.\n"
                    "Change the table's types, or name a new table."
                ) from error
            if mode == "append" and _contains_rows(table, rows.open_reader(to_table_types)):
                return False
            reader = rows.open_reader(to_table_types)
            if mode == "upsert":
                _upsert_rows(table, reader, keys)
            else:  # "merge" fills the table's other columns with nulls.
                library_mode = "append" if mode == "append" else "overwrite"
                library.write_deltalake(table, reader, mode=library_mode, schema_mode="merge")
        return True


def _format_version(table: Any) -> str:
    """The id tells a table from one that was created again at the same path."""
    return f"version {table.version()} of {table.metadata().id}"


def _has_plain_files(table: Any) -> bool:
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    features = set(table.protocol().reader_features or ())
    return mapping == "none" and features <= _PLAIN_FILE_FEATURES


def _list_add_actions(table: Any) -> list[dict[str, Any]]:
    """Return the live files, oldest first."""
    actions = pa.table(table.get_add_actions())
    needed = {"path", "size_bytes", "modification_time", "num_records", "partition"}
    rows = actions.select([name for name in actions.column_names if name in needed]).to_pylist()
    return sorted(rows, key=lambda action: (action["modification_time"], action["path"]))


def _to_delta_types(rows: pa.Table) -> pa.Table:
    return pa.table(list(map(_to_delta_type, rows.columns)), rows.column_names)


def _to_delta_type(values: pa.ChunkedArray) -> pa.Array:
    """Delta has no null, UUID, dictionary or time-of-day type."""
    if pa.types.is_decimal(values.type):  # So that a new table has room for later, larger values.
        values = values.cast(pa.decimal128(38, values.type.scale))
    return flatten_values(values.cast(pa.string()) if pa.types.is_null(values.type) else values)


def _upsert_rows(table: Any, reader: pa.RecordBatchReader, keys: Sequence[str]) -> None:
    quoted = {name: "`" + name.replace("`", "``") + "`" for name in reader.schema.names}
    is_match = " AND ".join(f"target.{quoted[key]} = source.{quoted[key]}" for key in keys)
    values = {name: f"source.{name}" for name in quoted.values()}
    merger = table.merge(reader, is_match, source_alias="source", target_alias="target")
    merger.when_matched_update(values).when_not_matched_insert(values).execute()


def _contains_rows(table: Any, reader: pa.RecordBatchReader) -> bool:
    from woodlot.data import database

    existing = pa.RecordBatchReader.from_stream(table.scan(reader.schema.names))
    with (
        tempfile.TemporaryDirectory(prefix="woodlot-") as scratch,
        database.connect(memory=2**29, file=os.path.join(scratch, "rows.duckdb")) as connection,
    ):
        connection.register("staged", reader).register("existing", existing)
        query = "SELECT count(*) FROM (FROM staged EXCEPT FROM existing)"
        return not connection.execute(query).fetchall()[0][0]
