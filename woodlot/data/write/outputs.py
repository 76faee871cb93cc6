"""Assembles a user's output file from the temporary parts that workers wrote."""

import gzip
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from woodlot.data import parts
from woodlot.data.connectors import is_table_url
from woodlot.data.types.mixed import is_mixed
from woodlot.data.types.text import as_text, flatten_values, match_pattern
from woodlot.data.write.csv_text import encode_csv
from woodlot.errors import InputError
from woodlot.store import files

_FORMAT_BY_SUFFIX = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".csv.gz": "csv.gz"}


@dataclass(frozen=True)
class TemporaryPart:
    """A temporary file with some of the output's rows."""

    address: str
    rows: int
    types: Mapping[str, pa.DataType]
    """The type that each column should have in Parquet; null where it holds no value."""


def infer_format(output: str | None) -> str:
    """Return the format that the suffix of `output` implies.

    None, standard output, gives CSV. The rows for a table's URL are staged as Parquet.
    """
    if output is None:
        return "csv"
    if is_table_url(output):
        return "parquet"
    for suffix, name in _FORMAT_BY_SUFFIX.items():
        if output.lower().endswith(suffix):
            return name
    raise InputError(f"{output} must end in .csv, .csv.gz or .parquet, which tells its format.")


def write_temporary_file(
    address: str, rows: pa.Table, file_format: str, untyped: Collection[str]
) -> TemporaryPart:
    """Write `rows` to the temporary file `address` for `file_format`, and describe that file.

    `untyped` columns came from a text format, and become numbers if that is lossless.
    """
    if file_format != "parquet":
        files.write_bytes(address, encode_csv(rows, header=False))
        return TemporaryPart(address, rows.num_rows, {})
    columns = [
        flatten_values(values) if is_mixed(values.type) else values for values in rows.columns
    ]
    rows = pa.table(columns, rows.column_names)  # Parquet has no unions.
    parts.write(address, rows)
    types = {
        name: pa.null()
        if values.null_count == len(values)
        else _find_lossless_type(flatten_values(values))
        if name in untyped
        else values.type
        for name, values in zip(rows.column_names, rows.columns, strict=True)
    }
    return TemporaryPart(address, rows.num_rows, types)


def _find_lossless_type(text: pa.Array) -> pa.DataType:
    text = text.drop_null()
    if match_pattern(text, r"0|-?[1-9]\d{0,14}").all():
        return pa.int64()
    if match_pattern(text, r"-?(0|[1-9]\d{0,14})(\.\d+)?").all():
        trimmed = pc.replace_substring_regex(text, r"\.0$", "")
        if as_text(text.cast(pa.float64())).equals(trimmed):
            return pa.float64()
    return pa.string()


def _unify_types(types: set[pa.DataType], fallback: pa.DataType) -> pa.DataType:
    types = types - {pa.null()}
    try:
        schemas = [pa.schema([("", arrow_type)]) for arrow_type in types or [fallback]]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def assemble(
    temporary_parts: Sequence[TemporaryPart], empty: pa.Table, file_format: str, output: IO[bytes]
) -> None:
    """Write `temporary_parts` to `output` in `file_format`. `empty` gives the columns."""
    if file_format == "parquet":
        schema = pa.schema(
            (
                field.name,
                _unify_types({part.types[field.name] for part in temporary_parts}, field.type),
            )
            for field in empty.schema
        )
        with pq.ParquetWriter(output, schema) as writer:
            for part in temporary_parts:
                rows = parts.read(part.address)
                columns = [
                    pa.nulls(part.rows, field.type)
                    if part.types[field.name] == pa.null()
                    else rows[field.name].cast(field.type)
                    for field in schema
                ]
                writer.write_table(pa.table(columns, schema=schema))
        return
    with ExitStack() as stack:
        sink = (
            stack.enter_context(gzip.GzipFile("", "wb", 6, output, 0))
            if file_format == "csv.gz"
            else output
        )
        sink.write(encode_csv(empty, header=True))
        for part in temporary_parts:
            with files.open_for_reading(part.address) as lines:
                shutil.copyfileobj(lines, sink, 2**22)
