"""Formats that a library reads into Arrow, from start to end: Feather, ORC, ARFF and others."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import IO, ClassVar

import numpy as np
import pyarrow as pa

from woodlot.data import names as column_names
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats import statistical, streams
from woodlot.data.read.formats.base import (
    Batch,
    Reader,
    Span,
    compute_batch_size,
    find_index_column,
)
from woodlot.data.read.formats.text import build_decode_error
from woodlot.data.types.extensions import decode_unregistered_extension
from woodlot.data.types.text import cast_string_views
from woodlot.errors import InputError, import_extra
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions

FEATHER_MAGIC, ARROW_STREAM_MAGIC, ORC_MAGIC = b"ARROW1\0", b"\xff\xff\xff\xff", b"ORC"
_FORMAT_NAMES = {"feather": "Feather", "orc": "ORC", "arff": "ARFF"}


@dataclass(frozen=True, kw_only=True)
class ArrowReader(Reader):
    typed: ClassVar[bool] = True
    has_schema: ClassVar[bool] = True

    options: ReadOptions

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        row, size = 1, compute_batch_size(len(self.names), small_batches)
        for table, _ in _iter_tables(self.file, self.format_description, self.options, []):
            table = table.rename_columns(self.names).select(names)
            for first in range(0, table.num_rows, size):
                rows = pa.table(
                    list(map(cast_string_views, table[first : first + size].columns)), names
                )
                yield Batch(rows, np.arange(row, row + rows.num_rows))
                row += rows.num_rows


def _iter_tables(
    file: SourceFile, format_name: str, options: ReadOptions, notices: list[Notice]
) -> Iterator[tuple[pa.Table, int]]:
    """Yield the chunks of `file`, each with the estimated total row count. Add to `notices`."""
    if format_name in statistical.FORMAT_NAMES:
        table = statistical.read_table(file, options, notices)
        yield table, table.num_rows
        return
    if format_name == "ARFF":
        table = _read_arff(file, options.encoding or "utf-8")
        yield table, table.num_rows
        return
    with streams.open_stream(file) as stream:
        source = io.BytesIO(streams.read_all(file)) if stream.compression else stream.raw
        try:
            for table, row_count in (
                _read_orc(source) if format_name == "ORC" else _read_feather(source)
            ):
                table.validate(full=True)
                columns = map(decode_unregistered_extension, table.columns, table.schema)
                yield pa.table(list(columns), table.column_names), row_count
        except (pa.ArrowException, OSError) as error:
            raise streams.build_damage_error(file.display_name, format_name, error) from error


def _read_orc(source: IO[bytes]) -> Iterator[tuple[pa.Table, int]]:
    from pyarrow.orc import ORCFile

    orc = ORCFile(source)
    yield orc.schema.empty_table(), orc.nrows
    yield from ((pa.table(orc.read_stripe(index)), orc.nrows) for index in range(orc.nstripes))


def _read_feather(source: IO[bytes]) -> Iterator[tuple[pa.Table, int]]:
    is_stream = source.read(4) == ARROW_STREAM_MAGIC
    source.seek(0)
    reader = pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)
    batch_count = 1 if is_stream else reader.num_record_batches
    for batch in reader if is_stream else map(reader.get_batch, range(batch_count)):
        yield pa.table(batch), batch.num_rows * batch_count
    yield reader.schema.empty_table(), 0


def _read_arff(file: SourceFile, encoding: str) -> pa.Table:
    arff = import_extra("arff", "arff", f"Reading the ARFF file {file.display_name}")
    try:
        text = streams.read_all(file).decode(encoding).removeprefix("\ufeff")
        # The library has no dates or ranges. As text, a date is read like any other.
        text = re.sub(r"(?im)^(@attribute\s+(?:'.*?'|\S+)\s+)date\b.*", r"\1string", text)
        text = re.sub(r"(?im)^(@attribute\s.*\s(?:real|integer))\s*\[.*\]", r"\1", text)
        content = arff.loads(re.sub(r"(?im)^(@attribute|@relation)\t", r"\1 ", text))
    except UnicodeDecodeError as error:
        raise build_decode_error(file.display_name, encoding) from error
    except (arff.ArffException, ValueError) as error:
        cause = f"line {error.line}" if isinstance(error, arff.ArffException) else "its header"
        raise InputError(
            f"{file.display_name}, {cause}: this is not valid ARFF ({type(error).__name__}).\n"
            "Correct it, or save the table as CSV."
        ) from error
    columns = {}
    for index, (name, kind) in enumerate(content["attributes"]):
        values = [row[index] for row in content["data"]]
        numeric = kind in ("NUMERIC", "REAL", "INTEGER")
        array = pa.array(values, None if numeric else pa.string())
        columns[name] = array.dictionary_encode() if isinstance(kind, list) else array
    return pa.table(columns)


def open_arrow(
    file: SourceFile,
    format_name: str,
    options: ReadOptions,
    notices: tuple[Notice, ...] = (),
) -> ArrowReader:
    """Return the reader of `file` in `format_name`. `notices` are those of its detection."""
    format_name, all_notices = _FORMAT_NAMES.get(format_name, format_name), list(notices)
    with closing(_iter_tables(file, format_name, options, all_notices)) as tables:  # type: ignore[type-var]
        first_table, row_count = next(tables)
    names = column_names.resolve_stored_names(
        first_table.column_names, options.names, file.display_name
    )
    return ArrowReader(
        file=file,
        names=names,
        estimate=row_count,
        format_description=format_name,
        counter=find_index_column(names),
        notices=tuple(all_notices),
        options=options,
    )
