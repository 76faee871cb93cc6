"""Reads more series than fit in a worker's memory, and stores them in parts.

Workers first sort chunks of the files by series. Each part then reads one row range from each of
these sorted runs.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from woodlot import notices
from woodlot.data import parts
from woodlot.data.read.dataset import Dataset, Piece, concatenate_tables
from woodlot.data.read.formats.base import CutInsideQuotes
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.forecast.series import time_columns
from woodlot.forecast.series.calendars import infer_calendar
from woodlot.forecast.series.collection import Collection, emit_merged_notices, get_part_directory
from woodlot.forecast.series.keys import index_series, is_selected
from woodlot.forecast.series.reader import (
    Files,
    open_typed_series,
    read_future,
    read_panel,
    select_names,
)
from woodlot.forecast.series.regular import (
    build_panel,
    create_no_history_error,
    infer_blank_modes_from_rows,
    warn_of_similar_names,
)
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.stray_times import check_stray_times
from woodlot.forecast.series.time_columns import parse_times, to_instants
from woodlot.forecast.series.timestamps import find_nearest_steps
from woodlot.schemas.stages.forecast import Series
from woodlot.store import documents, files
from woodlot.trees.table_statistics import create_scratch_directory

PART_ROWS = 500_000
_GROUP_ROWS = 8192
_RowRange = tuple[str, int, int]


@dataclass(frozen=True)
class _SortedRun:
    """A file of rows that are sorted by series."""

    address: str
    names: list[str]
    starts: np.ndarray
    """Each series' first row, and then the number of rows."""
    has_target: np.ndarray
    times: pd.DataFrame
    """The `row_count` of each distinct `time`, `offset` and `has_target`."""

    def get_row_range(self, low: str, high: str | None) -> _RowRange:
        """Return the rows of the series from name `low` up to `high`, or to the end if None."""
        stop = len(self.names) if high is None else bisect_left(self.names, high)
        return self.address, int(self.starts[bisect_left(self.names, low)]), int(self.starts[stop])


def store_series(
    settings: Series,
    sources: Files | None,
    directory: str,
    executor: Executor,
    part_rows: int = PART_ROWS,
) -> tuple[Collection, str]:
    """Store the series of `sources` in `directory`. Return their collection and digest."""
    dataset, spec = open_typed_series(settings, sources, executor)
    if not spec.series or spec.hierarchy or dataset.estimate <= 2 * part_rows:
        panel = read_panel(dataset, spec, settings)
        return Collection.from_panel(panel), panel.save(directory)
    source_name = dataset.display_name
    with create_scratch_directory(directory) as scratch_directory:
        runs = _write_sorted_runs(
            dataset, spec, scratch_directory, part_rows, settings.only, executor
        )
        lower_bounds = _choose_part_boundaries(runs, spec, settings, source_name, part_rows)
        bounds = list(zip(lower_bounds, [*lower_bounds[1:], None], strict=True))
        ranges = [[run.get_row_range(*name_range) for run in runs] for name_range in bounds]
        spec, end = _infer_global_calendar(
            _read_ranges(ranges[0], spec), runs, spec, settings, source_name
        )
        futures = _split_future(read_future(settings, spec), spec, lower_bounds)
        part_directories = [
            get_part_directory(directory, part_index) for part_index in range(len(lower_bounds))
        ]
        build_part = partial(_build_part, spec, source_name, end)
        results = list(
            executor.map(build_part, zip(ranges, futures, part_directories, strict=True), "parts")
        )
    collections, digests, collected_notices = zip(*results, strict=True)
    emit_merged_notices(collected_notices)
    collection = Collection.concatenate(collections)
    collection.save_index(directory)
    return collection, documents.compute_digest(digests)


def _write_sorted_runs(
    dataset: Dataset,
    spec: SeriesSpec,
    directory: str,
    max_rows: int,
    only: list[str],
    executor: Executor,
) -> list[_SortedRun]:
    sort, pieces = (
        partial(_sort_piece, spec, dataset.display_name, directory, max_rows, only),
        dataset.list_pieces(),
    )
    runs: list[_SortedRun] = []
    row_offset = 0
    for piece, result in zip(pieces, executor.map(sort, pieces, "pieces"), strict=True):
        if isinstance(result, CutInsideQuotes):
            return _write_sorted_runs(
                dataset.with_whole(piece), spec, directory, max_rows, only, executor
            )
        if isinstance(result, InputError):  # Repeat it, now that the row offset is known.
            result = sort(piece, row_offset)
        if isinstance(result, Exception):
            raise result
        runs += result[0]
        row_offset += result[1]
        notices.emit_notices(*result[2])
    return runs


def _sort_piece(
    spec: SeriesSpec,
    source_name: str,
    directory: str,
    max_rows: int,
    only: list[str],
    piece: Piece,
    row_offset: int = 0,
) -> tuple[list[_SortedRun], int, list[notices.Notice]] | Exception:
    """Return the runs of `piece`, its row count and the reader's notices, or the exception."""
    runs: list[_SortedRun] = []
    row_count = 0
    try:
        with notices.collect() as collected_notices:
            for rows in _iter_chunks(piece, spec, max_rows):
                times, offsets = parse_times(rows, spec, source_name, row_offset + row_count)
                row_count += rows.num_rows
                address = files.join(directory, f"{piece.index}-{len(runs)}.parquet")
                runs.append(_write_run(rows, times, offsets, spec, only, address))
    except (CutInsideQuotes, InputError) as error:
        return error
    return runs, row_count, collected_notices


def _iter_chunks(piece: Piece, spec: SeriesSpec, max_rows: int) -> Iterator[pa.Table]:
    text_column, buffered = time_columns.get_raw_time_column(spec.columns, spec.time[0]), []
    for batch in piece.iter_batches(spec.names):
        notices.emit_notices(*batch.notices)
        rows = piece.convert(batch, spec.columns)
        if text_column:
            rows = time_columns.with_offsets(
                rows, piece.convert(batch, [text_column])[text_column.name]
            )
        buffered += [rows] * bool(rows.num_rows)
        if sum(map(len, buffered)) >= max_rows:
            yield _concatenate_tables(buffered, spec)
            buffered = []
    if buffered:
        yield _concatenate_tables(buffered, spec)


def _concatenate_tables(tables: Sequence[pa.Table], spec: SeriesSpec) -> pa.Table:
    rows = concatenate_tables(
        [table.select(spec.names) for table in tables], [*map(spec.get_column, spec.names)]
    )
    if (name := time_columns.OFFSETS) in tables[0].column_names:
        return rows.append_column(
            name, pa.concat_tables(table.select([name]) for table in tables)[name]
        )
    return rows


def _write_run(
    rows: pa.Table,
    times: np.ndarray,
    offsets: np.ndarray,
    spec: SeriesSpec,
    only: list[str],
    address: str,
) -> _SortedRun:
    names, series = index_series(rows, spec.series)
    selected_rows = np.flatnonzero(is_selected(names, spec.series, only)[series])
    has_target = _has_target(rows, spec)
    with files.open_for_writing(address) as file:
        order = selected_rows[series[selected_rows].argsort(kind="stable")]
        pq.write_table(rows.take(order), file, _GROUP_ROWS, write_page_checksum=True)
    starts = np.append(0, np.bincount(series[selected_rows], minlength=len(names)).cumsum())
    distinct = pd.DataFrame({"time": times, "offset": offsets, "has_target": has_target})
    series_has_target = np.bincount(series[has_target], minlength=len(names)) > 0
    counts = distinct.iloc[selected_rows].value_counts(dropna=False, sort=False)
    return _SortedRun(
        address, names, starts, series_has_target, counts.reset_index(name="row_count")
    )


def _has_target(rows: pa.Table, spec: SeriesSpec) -> np.ndarray:
    values = (rows[name].cast(pa.float64(), safe=False).to_numpy() for name in spec.targets)
    return np.asarray(np.any([np.isfinite(column) for column in values], axis=0))


def _choose_part_boundaries(
    runs: Sequence[_SortedRun], spec: SeriesSpec, settings: Series, source_name: str, max_rows: int
) -> list[str]:
    """Return the first series name of each part."""
    row_counts: dict[str, int] = {}
    with_target: set[str] = set()
    for run in runs:
        with_target.update(compress(run.names, run.has_target))
        for name, count in zip(run.names, np.diff(run.starts).tolist(), strict=True):
            row_counts[name] = row_counts.get(name, 0) + count
    labels = sorted(row_counts)
    selected_names = compress(labels, select_names(labels, spec, settings.only, source_name))
    if not (names := [name for name in selected_names if name in with_target]):
        raise create_no_history_error(spec, source_name)
    warn_of_similar_names(names)
    counts = np.array([row_counts[name] for name in names])
    boundaries = np.flatnonzero(np.diff((counts.cumsum() - counts) // max_rows)) + 1
    return ["", *(names[index] for index in boundaries)]


def _read_ranges(ranges: Sequence[_RowRange], spec: SeriesSpec) -> pa.Table:
    text_column = time_columns.get_raw_time_column(spec.columns, spec.time[0])
    columns = [*spec.names, *[time_columns.OFFSETS] * bool(text_column)]
    tables = [parts.read_rows(run, columns, low, high) for run, low, high in ranges if high > low]
    return _concatenate_tables(tables, spec)


def _infer_global_calendar(
    first_part: pa.Table,
    runs: Sequence[_SortedRun],
    spec: SeriesSpec,
    settings: Series,
    source_name: str,
) -> tuple[SeriesSpec, int]:
    """Return `spec` with the frequency and blank modes, and the last step of all series.

    The frequency is inferred from `first_part` plus one synthetic series with every distinct time.
    """
    times, offsets = parse_times(first_part, spec, source_name)
    first_part_times = pd.DataFrame(
        {"time": times, "offset": offsets, "has_target": _has_target(first_part, spec)}
    )
    counts = pd.concat([run.times for run in runs])
    distinct_times = counts.drop(columns="row_count").drop_duplicates()
    rows = pd.concat(
        [
            first_part_times.assign(series=index_series(first_part, spec.series)[1]),
            distinct_times.assign(series=-1),
        ]
    )
    rows = rows.sort_values(["series", "time"]).ffill().bfill()
    times, offsets, series, has_target = (
        rows[name].to_numpy() for name in ("time", "offset", "series", "has_target")
    )
    frequency = infer_calendar(
        times, offsets, series, has_target, spec, source_name, settings.frequency, settings.closures
    )
    spec = replace(infer_blank_modes_from_rows(first_part, spec, source_name), frequency=frequency)
    counts = counts.sort_values("time").ffill().bfill().query("has_target")
    times, offsets = counts["time"].to_numpy(), counts["offset"].to_numpy()
    times = to_instants(times, offsets) if frequency.utc else times
    check_stray_times(
        frequency.to_positions(times), counts["row_count"].to_numpy(), spec, source_name
    )
    latest = times.max(keepdims=True)
    nearest, is_near = find_nearest_steps(latest, frequency)
    is_moved = is_near[0] and not spec.aggregate
    return spec, int((nearest if is_moved else frequency.to_positions(latest))[0])


def _split_future(
    future: pa.Table | None, spec: SeriesSpec, lower_bounds: list[str]
) -> list[pa.Table | None]:
    if future is None:
        return [None] * len(lower_bounds)
    parse_times(future, spec, "The future file")
    names, series = index_series(future, spec.series)
    part_indices = (
        np.searchsorted(np.array(lower_bounds, object), np.array(names, object), "right") - 1
    )[series]
    return [future.filter(part_indices == part_index) for part_index in range(len(lower_bounds))]


def _build_part(
    spec: SeriesSpec, source_name: str, end: int, item: tuple[list[_RowRange], pa.Table | None, str]
) -> tuple[Collection, str, list[notices.Notice]]:
    ranges, future, directory = item
    with notices.collect() as collected_notices:
        panel = build_panel(_read_ranges(ranges, spec), spec, source_name, future, end=end)
    collected_notices = [
        notice for notice in collected_notices if notice.code != "suspect_series"
    ]  # Already emitted, for all series names.
    return (
        replace(Collection.from_panel(panel), parts=[directory]),
        panel.save(directory),
        collected_notices,
    )
