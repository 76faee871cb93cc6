"""Reads the partitions of a connector's snapshot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from woodlot.data import names as column_names
from woodlot.data.connectors.base import Partition, Snapshot
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats.base import Batch, Reader, Span, compute_batch_size
from woodlot.data.types.text import cast_string_views
from woodlot.schemas.read_options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class PartitionReader(Reader):
    typed: ClassVar[bool] = True
    has_schema: ClassVar[bool] = True

    stored_names: tuple[str, ...]
    partition: Partition | None
    """None for a table without rows."""
    first_row: int
    skip_footer: int | None = 0
    """A table's rows are all records: none is a total or a note."""

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        stored = dict(zip(self.names, self.stored_names, strict=True))
        requested, row = [stored[name] for name in names], self.first_row
        batch_size = compute_batch_size(len(self.names), small_batches)
        for table in self.partition.iter_tables(requested, batch_size) if self.partition else ():
            rows = pa.table(list(map(cast_string_views, table.columns)), list(names))
            yield Batch(rows, np.arange(row + 1, row + 1 + rows.num_rows))
            row += rows.num_rows


def open_snapshot(file: SourceFile, snapshot: Snapshot, options: ReadOptions) -> list[Reader]:
    """Return a reader for each partition of `snapshot`, so that a worker receives only its own."""
    names = column_names.resolve_stored_names(snapshot.names, options.names, file.display_name)
    empty = PartitionReader(
        file=replace(file, snapshot=None),
        names=names,
        estimate=0,
        format_description=snapshot.format_description,
        stored_names=snapshot.names,
        partition=None,
        first_row=0,
    )
    offsets = np.cumsum([0, *(partition.row_count for partition in snapshot.partitions)]).tolist()
    return [
        replace(empty, estimate=partition.row_count, partition=partition, first_row=offset)
        for partition, offset in zip(snapshot.partitions, offsets, strict=False)
    ] or [empty]
