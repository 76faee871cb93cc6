"""Copies a stream of rows, which has no defined order, to sorted Parquet partitions.

The rows are sorted by all columns from the left, so their order depends on the content alone: not
on the database's query plan, its physical layout or its collation.
"""

import os
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from woodlot.data import parts
from woodlot.data.connectors.base import Partition, Snapshot
from woodlot.data.connectors.sorting import sort_rows
from woodlot.data.types.extensions import convert_interval
from woodlot.data.types.numbers import parse_decimals
from woodlot.store import checksums, files
from woodlot.store.artifacts import Store

PARTITION_ROWS = 250_000
_PARTITION_BYTES = 32 * 2**20
DECIMAL_TEXT = pa.opaque(pa.string(), "numeric", "PostgreSQL")
"""Decimals with no declared precision, which arrive as text."""


class _Directory:
    """A directory that is removed once no partition in the creating process refers to it."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.remove = weakref.finalize(self, _remove_directory, address, os.getpid())

    def __getstate__(self) -> dict[str, str]:
        return {"address": self.address}


def _remove_directory(address: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with suppress(Exception):  # `woodlot clean` removes what is left.
            files.remove(address)


@dataclass(frozen=True, kw_only=True)
class _SpooledPartition(Partition):
    directory: _Directory
    file_name: str
    schema: pa.Schema
    checksum: str
    byte_count: int

    @property
    def address(self) -> str:
        return files.join(self.directory.address, self.file_name)

    def iter_tables(self, names: Sequence[str], batch_size: int) -> Iterator[pa.Table]:
        stored = parts.read(self.address, [f"c{self.schema.get_field_index(n)}" for n in names])
        for offset in range(0, stored.num_rows, batch_size):
            columns = zip(names, stored.slice(offset, batch_size).columns, strict=True)
            yield pa.table(
                {name: _restore(values, self.schema.field(name).type) for name, values in columns}
            )


def _get_storage_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return a type for `arrow_type` that Parquet keeps exactly, and Arrow can sort."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return arrow_type.storage_type
    if pa.types.is_dictionary(arrow_type):
        return _get_storage_type(arrow_type.value_type)
    if pa.types.is_interval(arrow_type):
        return pa.duration("us")
    is_text = pa.types.is_string_view(arrow_type) or pa.types.is_null(arrow_type)
    if pa.types.is_binary_view(arrow_type):
        return pa.binary()
    return pa.string() if is_text else arrow_type


def _to_storage(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [
        (convert_interval(values) if pa.types.is_interval(values.type) else values).cast(field.type)
        for values, field in zip(batch.columns, schema, strict=True)
    ]
    return pa.record_batch(columns, schema=schema)


def _restore(values: pa.ChunkedArray, arrow_type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if arrow_type == DECIMAL_TEXT:
        return parse_decimals(values.combine_chunks())
    if pa.types.is_dictionary(arrow_type):
        return values.combine_chunks().dictionary_encode()
    return values.cast(arrow_type) if isinstance(arrow_type, pa.BaseExtensionType) else values


class _OrderCheck:
    """Tells whether the first column increases strictly, in which case no sort is needed."""

    def __init__(self, first_type: pa.DataType) -> None:
        predicates = (pa.types.is_integer, pa.types.is_timestamp, pa.types.is_string)
        self.is_sorted = any(predicate(first_type) for predicate in predicates)
        self._last: pa.Scalar | None = None

    def add(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Check and return the next `batch`."""
        if self.is_sorted and len(values := batch.column(0)):
            self.is_sorted = (
                not values.null_count
                and not pc.greater_equal(values[:-1], values[1:]).true_count
                and (self._last is None or pc.less(self._last, values[0]).as_py())
            )
            self._last = values[-1]
        return batch


def spool_rows(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    store: Store | None,
    format_description: str,
) -> Snapshot:
    """Return a snapshot of `batches`, cast to `schema`, whose version is a hash of the content.

    Its files are in the cache of `store`, or in a temporary directory, while it is in use.
    """
    cache = ""
    if store:
        store.create()
        cache = store.get_cache_directory(f"snapshot-{uuid.uuid4().hex}")
    is_cache_local = bool(cache) and files.is_local(cache)
    directory = _Directory(cache if is_cache_local else tempfile.mkdtemp(prefix="woodlot-"))
    stored = pa.schema((f"c{i}", _get_storage_type(field.type)) for i, field in enumerate(schema))
    order = _OrderCheck(schema.types[0])
    try:
        converted = (order.add(_to_storage(batch, stored)) for batch in batches)
        partitions = _write_partitions(converted, schema, directory, "rows")
        if partitions and not order.is_sorted:
            unsorted = [partition.address for partition in partitions]
            numeric_text = [
                f"c{i}" for i, type_ in enumerate(schema.types) if type_ == DECIMAL_TEXT
            ]
            converted = (_to_storage(batch, stored) for batch in sort_rows(unsorted, numeric_text))
            partitions = _write_partitions(converted, schema, directory, "sorted")
            for address in unsorted:
                files.remove(address)
    except BaseException:
        directory.remove()
        raise
    if cache and not is_cache_local:
        remote = _Directory(cache)
        for partition in partitions:
            files.copy(partition.address, files.join(cache, partition.file_name))
        partitions = [replace(partition, directory=remote) for partition in partitions]
    content = [
        [(field.name, str(field.type)) for field in schema],
        [p.checksum for p in partitions],
    ]
    return Snapshot(
        version=f"xxh128:{xxhash.xxh128_hexdigest(repr(content).encode())}",
        names=tuple(schema.names),
        partitions=tuple(partitions),
        byte_count=sum(partition.byte_count for partition in partitions),
        format_description=format_description,
    )


def _write_partitions(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, directory: _Directory, prefix: str
) -> list[_SpooledPartition]:
    """Write each partition on a second thread, while the next one is fetched."""

    def write_partition(index: int, rows: pa.Table) -> _SpooledPartition:
        file_name = f"{prefix}-{index:05}.parquet"
        address = files.join(directory.address, file_name)
        with files.open_for_writing(address) as file:
            options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
            pq.write_table(rows.combine_chunks(), file, write_page_checksum=True, **options)
        return _SpooledPartition(
            row_count=rows.num_rows,
            directory=directory,
            file_name=file_name,
            schema=schema,
            checksum=checksums.compute_checksum(address, "xxh128:"),
            byte_count=os.path.getsize(address),
        )

    futures: list[Future[_SpooledPartition]] = []
    with ThreadPoolExecutor(1) as writer:
        for index, rows in enumerate(_group_batches(batches)):
            if futures:
                futures[-1].result()
            futures.append(writer.submit(write_partition, index, rows))
    return [future.result() for future in futures]


def _group_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield tables of `PARTITION_ROWS` rows, or fewer if they reach `_PARTITION_BYTES`."""
    pending: list[pa.RecordBatch] = []
    row_count = byte_count = 0
    for batch in batches:
        while batch.num_rows:
            taken, batch = batch[: PARTITION_ROWS - row_count], batch[PARTITION_ROWS - row_count :]
            pending.append(taken)
            row_count, byte_count = row_count + taken.num_rows, byte_count + taken.nbytes
            if row_count == PARTITION_ROWS or byte_count >= _PARTITION_BYTES:
                yield pa.Table.from_batches(pending)
                pending, row_count, byte_count = [], 0, 0
    if pending:
        yield pa.Table.from_batches(pending)
