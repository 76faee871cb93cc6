"""`iceberg://catalog/namespace.table` or `iceberg:///path`: Iceberg tables, through PyIceberg."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa

from woodlot.data.connectors.base import Connector, Partition, ReadRequest, Snapshot
from woodlot.errors import InputError, WoodlotError, import_extra
from woodlot.store import files


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except WoodlotError:
        raise
    except Exception as error:  # Each catalog raises its own client's errors.
        cause = " ".join(str(error).split())
        raise InputError(f"{url}: PyIceberg reports {type(error).__name__}: {cause}") from None


@dataclass(frozen=True, kw_only=True)
class _ScanTask(Partition):
    """One data file, with the delete files that apply to it."""

    url: str
    metadata: Any = field(repr=False)
    io: Any = field(repr=False)
    schema: Any
    task: Any

    def iter_tables(self, names: Sequence[str], batch_size: int) -> Iterator[pa.Table]:
        from pyiceberg.expressions import AlwaysTrue
        from pyiceberg.io.pyarrow import ArrowScan
        from pyiceberg.schema import Schema

        projection = Schema(*(column for column in self.schema.fields if column.name in names))
        with _translate_errors(self.url):
            rows = ArrowScan(self.metadata, self.io, projection, AlwaysTrue()).to_table([self.task])
        for offset in range(0, rows.num_rows, batch_size):
            yield rows.select(names).slice(offset, batch_size)


class Iceberg(Connector):
    name: ClassVar[str] = "Iceberg"

    def read_snapshot(self, request: ReadRequest) -> Snapshot:
        self.url.reject_unknown_options(["version"])
        import_extra("pyiceberg", "iceberg", "An Iceberg table")
        with _translate_errors(self.url.text):
            table = self._open_table()
            scan = table.scan(snapshot_id=self._find_snapshot_id(table))
            schema, snapshot = scan.projection(), scan.snapshot()
            tasks = sorted(scan.plan_files(), key=lambda task: task.file.file_path)
        # Each partition goes to a worker, which needs the schemas but not the history.
        history: dict[str, Any] = {"snapshots": [], "snapshot_log": [], "metadata_log": []}
        metadata = table.metadata.model_copy(update=history)
        shared = {"url": self.url.text, "metadata": metadata, "io": table.io, "schema": schema}
        snapshot_id = snapshot and snapshot.snapshot_id
        return Snapshot(
            # A change of schema alone, such as a renamed column, makes no new snapshot.
            version=f"snapshot {snapshot_id}, schema {schema.schema_id} of {metadata.table_uuid}",
            names=tuple(column.name for column in schema.fields),
            partitions=tuple(
                _ScanTask(row_count=task.file.record_count, task=task, **shared) for task in tasks
            ),
            byte_count=sum(task.file.file_size_in_bytes for task in tasks),
            format_description=f"Iceberg, snapshot {snapshot_id}",
        )

    def _open_table(self) -> Any:
        from pyiceberg.catalog import load_catalog
        from pyiceberg.table import StaticTable

        if (path := self.url.path) is None:
            catalog, _, identifier = self.url.location.partition("/")
            if not catalog or "." not in identifier:
                raise InputError(
                    f"{self.url} does not name a table.\nWrite iceberg://CATALOG/NAMESPACE.TABLE"
                )
            return load_catalog(catalog).load_table(unquote(identifier))
        hint_file = files.join(path, "metadata", "version-hint.text")
        if not path.endswith(".metadata.json") and not files.exists(hint_file):
            # The newest metadata file may belong to a commit that failed.
            raise InputError(
                f"{self.url} has no metadata/version-hint.text, so only its catalog knows the "
                "current version.\nWrite iceberg://CATALOG/NAMESPACE.TABLE, or end the URL with "
                "one of the table's metadata/*.metadata.json files."
            )
        return StaticTable.from_metadata(path)

    def _find_snapshot_id(self, table: Any) -> int | None:
        if (version := self.url.options.get("version")) is None:
            return None
        snapshot = table.snapshot_by_name(version)
        if snapshot is None and version.removeprefix("-").isdecimal():
            snapshot = table.snapshot_by_id(int(version))
        if snapshot is None:
            latest_ids = [str(snapshot.snapshot_id) for snapshot in table.snapshots()[-3:]]
            raise InputError(
                f"{self.url}: the table has no snapshot, tag or branch {version}.\n"
                f"It has {', '.join([*table.refs(), *latest_ids])}."
            )
        return int(snapshot.snapshot_id)
