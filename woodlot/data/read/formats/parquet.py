"""Parquet, a few row groups at a time."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from woodlot.data import names as column_names
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats import streams
from woodlot.data.read.formats.base import (
    Batch,
    Reader,
    Span,
    compute_batch_size,
    find_index_column,
)
from woodlot.data.types.extensions import convert_interval, decode_unregistered_extension
from woodlot.data.types.text import cast_string_views
from woodlot.schemas.read_options import ReadOptions

PARQUET_MAGIC = b"PAR1"


@dataclass(frozen=True, kw_only=True)
class ParquetReader(Reader):
    typed: ClassVar[bool] = True
    has_schema: ClassVar[bool] = True

    stored_names: tuple[str, ...]
    groups: tuple[int, ...]
    """Rows in each row group."""

    def list_spans(self) -> list[Span]:
        spans: list[Span] = []
        first = row_count = 0
        for index, group_size in enumerate(self.groups, 1):
            row_count += group_size
            if row_count >= compute_batch_size(len(self.names)) // 2 or index == len(self.groups):
                spans.append((first, index))
                first, row_count = index, 0
        return spans

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        first, last = span or (0, len(self.groups))
        stored = dict(zip(self.names, self.stored_names, strict=True))
        requested = [stored[name] for name in names]
        row, end = sum(self.groups[:first]), sum(self.groups[:last])
        if row == end:
            return
        # Use equal batch sizes, so that a row group does not end in a tiny part.
        size = -(
            -(end - row) // -(-(end - row) // compute_batch_size(len(self.names), small_batches))
        )
        with _open_parquet_file(self.file, lambda: row) as parquet:
            categorical_names = _find_categorical_columns(parquet)
            interval_names = {c.path for c in parquet.schema if c.converted_type == "INTERVAL"}
            for batch in parquet.iter_batches(
                size, range(first, last), requested, use_threads=False
            ):
                batch.validate(full=True)
                columns = [
                    batch[name].dictionary_encode()
                    if name in categorical_names
                    else convert_interval(batch[name])
                    if name in interval_names
                    else decode_unregistered_extension(batch[name], batch.schema.field(name))
                    for name in requested
                ]
                rows = pa.table(list(map(cast_string_views, columns)), list(names))
                yield Batch(rows, np.arange(row + 1, row + 1 + batch.num_rows))
                row += batch.num_rows
            if row != end:
                raise pa.ArrowInvalid(f"{end - row:,} rows that its footer lists are not there")


def _find_categorical_columns(parquet: pq.ParquetFile) -> set[str]:
    """Arrow restores only text dictionaries, though the writer's schema lists all of them."""
    stored = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else ()
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


@contextmanager
def _open_parquet_file(
    file: SourceFile, get_row_number: Callable[[], int] | None = None
) -> Iterator[pq.ParquetFile]:
    with streams.open_stream(file) as stream:
        source = io.BytesIO(streams.read_all(file)) if stream.compression else stream.raw
        try:
            yield pq.ParquetFile(
                source,
                buffer_size=2**20,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError) as error:
            location = (
                f"{file.display_name}, after row {get_row_number():,}"
                if get_row_number
                else file.display_name
            )
            raise streams.build_damage_error(location, "Parquet", error) from error


def open_parquet(file: SourceFile, options: ReadOptions) -> ParquetReader:
    """Return the reader of `file`, with any column names from `options`."""
    with _open_parquet_file(file) as parquet:
        stored = tuple(parquet.schema_arrow.names)
        groups = tuple(
            parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)
        )
    names = column_names.resolve_stored_names(stored, options.names, file.display_name)
    column_names.check(stored, file.display_name)
    return ParquetReader(
        file=file,
        names=names,
        estimate=sum(groups),
        format_description="Parquet",
        counter=find_index_column(names),
        stored_names=stored,
        groups=groups,
    )
