"""Temporary files of the rows that a stage computed, which are then loaded like any source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from woodlot.data import names as column_names
from woodlot.data.formatting import format_list
from woodlot.data.load import rejects
from woodlot.data.load.loader import LoadResult, load_checked
from woodlot.data.read.dataset import Dataset
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats.base import Batch, Reader, Span, compute_batch_size
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.schemas.columns import ColumnType, Format
from woodlot.schemas.stages.load import Load, TableStage
from woodlot.store import files


@dataclass(frozen=True)
class TemporaryPart:
    address: str
    rows: int
    names: tuple[str, ...]


def write_temporary_parts(
    directory: str, writer_index: int, tables: Iterable[pa.Table]
) -> list[TemporaryPart]:
    """Write `tables` under the table's `directory`, and return the files' descriptions.

    `writer_index` distinguishes concurrent writers.
    """
    temporary_parts: list[TemporaryPart] = []
    for table in tables:
        size = compute_batch_size(table.num_columns)
        for first in range(0, table.num_rows, size):
            rows = table.slice(first, size).unify_dictionaries()
            address = files.join(
                directory,
                rejects.TEMPORARY_DIRECTORY,
                f"rows-{writer_index:05}-{len(temporary_parts):05}",
            )
            with (
                files.open_for_writing(address) as file,
                pa.ipc.new_stream(file, rows.schema) as stream,
            ):
                stream.write_table(rows)
            temporary_parts.append(TemporaryPart(address, rows.num_rows, tuple(rows.column_names)))
    return temporary_parts


@dataclass(frozen=True, kw_only=True)
class _TemporaryPartsReader(Reader):
    """Reads all parts as one file, so that an error counts rows from the first."""

    typed: ClassVar[bool] = True
    has_schema: ClassVar[bool] = True

    addresses: tuple[str, ...]
    firsts: tuple[int, ...]

    def list_spans(self) -> list[Span]:
        return [(index, index + 1) for index in range(len(self.addresses))]

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        for index in range(*(span or (0, len(self.addresses)))):
            rows = pa.ipc.open_stream(files.read_bytes(self.addresses[index])).read_all()
            yield Batch(rows.select(names), np.arange(rows.num_rows) + self.firsts[index] + 1)


def as_load(settings: TableStage) -> Load:
    """Return `settings` as a `Load`. A computed last row is never treated as a total."""
    shared = {name: getattr(settings, name) for name in TableStage.model_fields if name != "kind"}
    types = getattr(settings, "types", {})
    return Load.model_construct(source=[], skip_footer=0, types=types, **shared)


def build_dataset(
    title: str, names: Sequence[str], temporary_parts: Sequence[TemporaryPart] = ()
) -> Dataset:
    """Return `temporary_parts` as a dataset with the columns `names`, called `title` in errors."""
    column_names.check(names, title)
    row_offsets = np.cumsum([0, *(part.rows for part in temporary_parts)]).tolist()
    reader = _TemporaryPartsReader(
        file=SourceFile(title, 0),
        names=tuple(names),
        estimate=row_offsets[-1],
        format_description="computed",
        skip_footer=0,
        addresses=tuple(part.address for part in temporary_parts),
        firsts=tuple(row_offsets),
    )
    return Dataset((reader,), reader.names, None)


def load_temporary_parts(
    temporary_parts: Sequence[TemporaryPart],
    title: str,
    settings: TableStage,
    directory: str,
    executor: Executor,
    like: Table | None = None,
    readings: Mapping[str, Format] | None = None,
    original_types: Mapping[str, ColumnType] | None = None,
) -> LoadResult:
    """Load `temporary_parts` into a table in `directory`, and delete them.

    `title` names the rows in errors. The other arguments are as in `load_checked`.
    """
    if not temporary_parts:
        raise InputError(f"{title} has no rows.\nCheck its conditions, and the keys of any join.")
    names = temporary_parts[0].names
    if other := next(
        (part.names for part in temporary_parts if set(part.names) != set(names)), None
    ):
        raise InputError(
            f"{title} has the columns {format_list(names, 30)} in one part, "
            f"and {format_list(other, 30)} in "
            "another.\nGive every part the same."
        )
    dataset = build_dataset(title, names, temporary_parts)
    return load_checked(
        as_load(settings), directory, executor, like, dataset, readings, original_types
    )
