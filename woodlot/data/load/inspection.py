"""Reports how a source is parsed, by reading all of it and storing nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from woodlot import notices
from woodlot.data.load.loader import check_rows
from woodlot.data.load.plan import make_plan
from woodlot.data.load.scan import scan_dataset
from woodlot.data.read.dataset import concatenate_tables
from woodlot.data.types import free_text
from woodlot.data.types.sampling import compute_sample_size
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.schemas.columns import Column
from woodlot.schemas.problems import validate_settings
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stages.load import Load

_FIRST_ROWS = 200


@dataclass(frozen=True)
class Inspection:
    """A source's row count, columns, formats, file count and first rows."""

    row_count: int
    columns: list[Column]
    format_descriptions: list[str]
    file_count: int
    first_rows: pa.Table
    """Up to 200 rows of the first file, converted to the types of `columns`."""


def inspect(sources: Sequence[str], options: ReadOptions, executor: Executor) -> Inspection:
    """Scan `sources` with the read `options` on `executor`, and return what was detected."""
    settings = validate_settings(Load, {"source": list(sources), **dict(options)}, "data")
    plan = make_plan(settings, executor)
    scanned = scan_dataset(plan, directory=None, executor=executor)
    stats, dataset = scanned.stats, plan.dataset
    if stats.validation_errors:
        raise InputError(stats.validation_errors.report())
    check_rows(stats.rows, min_rows=1, location=dataset.display_name)
    notices.emit_notices(*scanned.notices)
    first_file = dataset.with_whole_files().list_pieces()[0]
    sample_size = max(_FIRST_ROWS, compute_sample_size(len(plan.names)))
    first_batches: list[pa.Table] = []
    for batch in first_file.iter_batches(plan.names, small_batches=True):
        first_batches.append(
            first_file.convert(replace(batch, rows=batch.rows[:sample_size]), scanned.columns)
        )
        if sum(map(len, first_batches)) >= sample_size:
            break
    head = concatenate_tables(first_batches, scanned.columns)[:sample_size]
    text_names = [
        column.name
        for column in scanned.columns
        if column.type == "category"
        and plan.hints.stated.get(column.name, "text") == "text"
        and (column.name in plan.hints.stated or free_text.is_free_text_sample(head[column.name]))
    ]
    columns = free_text.with_text_type(scanned.columns, text_names)
    return Inspection(
        stats.rows,
        [replace(column, missing=stats.missing[column.name]) for column in columns],
        list(dict.fromkeys(reader.format_description for reader in dataset.readers)),
        len({reader.file for reader in dataset.readers}),
        head[:_FIRST_ROWS],
    )
