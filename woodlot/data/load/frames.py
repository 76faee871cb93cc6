"""DataFrames as sources."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from woodlot import notices
from woodlot.data import derived
from woodlot.data.inputs import InputSpec
from woodlot.data.load.derivation import DerivationPlan
from woodlot.data.quality.summary import Summary
from woodlot.data.read import memory
from woodlot.data.types import free_text, mixed, numbers
from woodlot.data.types.convert import convert
from woodlot.data.types.inference import Hints, guess_type
from woodlot.data.types.sampling import TypeInference
from woodlot.data.types.text import clean_text, flatten_values
from woodlot.schemas.columns import Column, Format
from woodlot.store import checksums, files

_ROW_GROUP_SIZE = 250_000


def from_frame(frame: Any) -> tuple[pa.Table, tuple[Column, ...]]:
    """Return `frame` in canonical types, and its columns as `load` would infer them."""
    raw = memory.to_raw_table(frame)
    columns, type_notices = TypeInference.from_head(
        raw, True, Hints(declared_text=memory.find_text_columns(raw))
    ).settle()
    notices.emit_notices(*type_notices)
    table = InputSpec(columns).read(raw)
    summary = Summary()
    summary.add(Summary.from_rows(table, columns, 0, table.num_rows))
    # A categorical stays a category, as an estimator has no `types`.
    candidates = [column for column in columns if not pa.types.is_dictionary(raw[column.name].type)]
    return table, _describe_columns(summary, columns, candidates)


def _describe_columns(
    summary: Summary, columns: Sequence[Column], text_candidates: Sequence[Column]
) -> tuple[Column, ...]:
    text_names = summary.find_text_columns(text_candidates)
    free_text.note_detected_text(text_names)
    return summary.describe(free_text.with_text_type(columns, text_names))


def with_derived(
    frame: Any, table: pa.Table, columns: Sequence[Column], derive: Mapping[str, str]
) -> tuple[pa.Table, tuple[Column, ...]]:
    """Return `table` and `columns`, from `from_frame(frame)`, with the columns of
    `derive` added.
    """
    from woodlot.data.expressions.definitions import find_all_sources

    plan = DerivationPlan(derive, find_all_sources(derive, table.column_names))
    columns, emitted = plan.align_time_zones(columns)
    if emitted:
        notices.emit_notices(*emitted)
        table = InputSpec(columns).read(frame)
    sources = [replace(column, type=column.parsed_type) for column in columns]
    added = plan.build_derivation(sources).columns
    table = InputSpec([*columns, *added]).read(table)
    described = _describe_columns(Summary.from_rows(table, added, 0, table.num_rows), added, added)
    return table, derived.with_sources_of([*columns, *described], table.column_names)


def _to_storable_column(name: str, values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Parquet has no mixed columns. As text, a typed 1.234 could be parsed as thousands."""
    if not mixed.is_mixed(values.type):
        return values
    if guess_type(name, values, Hints(declared_text=[name])).type == "number":
        evidence = numbers.detect_number_format(
            clean_text(mixed.select_text_cells(values), use_missing_words=True).drop_null()
        )
        parse_format = Format(decimal=evidence.decimal or ".")
        converted, invalid_rows = convert(values, Column(name, "number", reading=parse_format))
        if not len(invalid_rows) and not evidence.two_way_value:
            return converted
    return flatten_values(values)


def to_storable_table(frame: Any) -> pa.Table:
    """Return `frame` as a table with any named index as columns, and one type per column."""
    index_names = [name for name in getattr(getattr(frame, "index", None), "names", ()) if name]
    if index_names and not set(index_names) & set(frame.columns):
        frame = frame.reset_index(index_names)
    raw = memory.to_raw_table(frame)
    return pa.table({name: _to_storable_column(name, raw[name]) for name in raw.column_names})


def stage_frame(frame: Any, directory: str) -> str:
    """Write `frame` as Parquet in `directory`, named by its content, and return its address."""
    sink = pa.BufferOutputStream()
    pq.write_table(to_storable_table(frame).combine_chunks(), sink, row_group_size=_ROW_GROUP_SIZE)
    content = sink.getvalue()
    checksum = f"xxh3:{xxhash.xxh3_64_hexdigest(content)}"
    address = files.join(directory, f"frame-{xxhash.xxh3_128_hexdigest(content)}.parquet")
    if not files.exists(address) or checksums.compute_checksum(address) != checksum:
        with files.open_for_writing(address) as file:
            file.write(content)
    return address
