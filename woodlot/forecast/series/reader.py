"""Reads a user's files as series, through the shared data reader."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data import names
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.load.plan import with_names_of
from woodlot.data.read.dataset import Dataset, match_model_columns, open_dataset
from woodlot.data.read.sources import SourceFile
from woodlot.data.types import durations
from woodlot.data.types.convert import convert
from woodlot.data.types.inference import Hints
from woodlot.errors import InputError
from woodlot.executor import Executor, ThreadExecutor
from woodlot.forecast.series import holidays, keys, time_columns
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.regular import build_panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.schemas.columns import Column
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stages.forecast import Series

Files = Sequence[str] | Sequence[SourceFile]


def open_series(settings: Series, sources: Files) -> tuple[Dataset, SeriesSpec]:
    """Return the dataset of `sources` and its column roles from `settings`. Reads no rows."""
    hint = [*settings.time, *settings.target]
    dataset = open_dataset(sources, settings.to_read_options(), hint=hint)

    def resolve_names(role: str, requested_names: Sequence[str]) -> list[str]:
        return [
            names.require(name, dataset.askable, role, dataset.display_name)
            for name in requested_names
        ]

    hierarchy = resolve_names("hierarchy", settings.hierarchy)
    series, static = (
        [name for name in resolve_names(role, getattr(settings, role)) if name not in hierarchy]
        for role in ("series", "static")
    )
    spec = SeriesSpec(
        resolve_names("time", settings.time),
        resolve_names("target", settings.target),
        [*hierarchy, *series],
        resolve_names("known", settings.known),
        resolve_names("observed", settings.observed),
        [],
        settings.gaps,
        settings.aggregate,
        settings.max_gap,
        static=static,
        hierarchy=hierarchy,
        holidays=settings.holidays,
    )
    holidays.validate_setting(spec, dataset.display_name)
    covariates = "The list of known and observed covariates"
    for name, mode in settings.blanks.items():
        spec.blanks[names.require(name, spec.covariates, "blanks", covariates)] = mode
    if duplicates := [name for name, count in Counter(spec.names).items() if count > 1]:
        raise InputError(
            f"{dataset.display_name}: "
            f"{format_list(duplicates)} is named more than once among time, "
            "target, series, known, observed and static.\n"
            "Give each column one part."
        )
    reserved_names = {"prediction", "lower", "upper", "method", "target"}
    if conflicts := [
        name for name in spec.keys if name in reserved_names or name.startswith("quantile_0.")
    ]:
        raise InputError(
            f"{dataset.display_name}: "
            f"the forecast has a column {format_list(conflicts)} of its own.\n"
            "Rename that column in the file."
        )
    return dataset, spec


def read_series(settings: Series, sources: Files | None = None) -> Panel:
    """Return all series of `sources`, or of `settings.source`, as one in-memory Panel."""
    return read_panel(*open_typed_series(settings, sources), settings)


def read_panel(dataset: Dataset, spec: SeriesSpec, settings: Series) -> Panel:
    """Return all rows of `dataset` that `settings` selects, as one Panel."""
    rows = _read_rows(dataset, spec.columns, spec.time[0])
    if settings.only:
        labels, series = keys.index_series(rows := _drop_null_keys(rows, spec), spec.series)
        rows = rows.filter(select_names(labels, spec, settings.only, dataset.display_name)[series])
    future = read_future(settings, spec)
    return build_panel(
        rows, spec, dataset.display_name, future, settings.frequency, settings.closures
    )


def open_typed_series(
    settings: Series, sources: Files | None = None, executor: Executor | None = None
) -> tuple[Dataset, SeriesSpec]:
    """Return the result of `open_series`, with the column types inferred."""
    dataset, spec = open_series(settings, sources or settings.source)
    options = with_names_of(dataset, settings.to_read_options())
    stated: dict[str, str] = dict(options.types)
    time_format = _detect_time_format(dataset, spec.time, stated.get(spec.time[0]))
    stated |= dict.fromkeys(spec.targets, "number")
    stated[spec.time[0]] = "number" if time_format else "datetime"
    stated |= dict.fromkeys(spec.series, "category")
    hints = Hints(options, stated=stated, verbatim=spec.series)
    columns, typing_notices = dataset.infer_types(
        spec.names, hints, executor or ThreadExecutor(1)
    ).settle()
    notices.emit_notices(*dataset.list_notices(), *typing_notices)
    columns = [
        _keep_clock_text(column) if column.name in spec.time else column for column in columns
    ]
    spec = replace(spec, columns=columns, time_formats=time_format)
    if time_format and time_format[0].startswith("epoch"):
        spec = replace(spec, zone=settings.timezone)
    for name in (*spec.covariates, *spec.static):
        if spec.get_column(name).type == "datetime":
            raise InputError(
                f"{dataset.display_name}: the covariate {quote_value(name)} holds dates.\n"
                "Leave it out, or turn it into a number, such as the days until that date."
            )
    return dataset, spec


def read_future(settings: Series, spec: SeriesSpec) -> pa.Table | None:
    """Return the keys and known covariates of `settings.future`, or None if it is unset."""
    if not settings.future:
        return None
    columns = [spec.get_column(name) for name in (*spec.keys, *spec.known)]
    options = ReadOptions(date_order=settings.date_order)
    rows = read_columns(settings.future, columns, spec.time[0], options)[0]
    if settings.only:
        labels, series = keys.index_series(rows := _drop_null_keys(rows, spec), spec.series)
        rows = rows.filter(keys.is_selected(labels, spec.series, settings.only)[series])
    return rows


def _drop_null_keys(rows: pa.Table, spec: SeriesSpec) -> pa.Table:
    for name in spec.series:
        rows = rows.filter(rows[name].is_valid())
    return rows


def select_names(
    labels: list[str], spec: SeriesSpec, only: Sequence[str], source_name: str
) -> np.ndarray:
    """Return a mask of the `labels` that `only` selects. Raise InputError for an unknown name."""
    if absent := set(only).difference(
        labels, keys.split_names(labels, spec.series)[spec.series[0]]
    ):
        raise InputError(
            f"{source_name} has no series {format_list(sorted(absent))}, which only names.\n"
            f"Its series are {format_list(labels, 20)}."
        )
    return keys.is_selected(labels, spec.series, only)


def read_columns(
    sources: Files, columns: Sequence[Column], time: str, options: ReadOptions
) -> tuple[pa.Table, str]:
    """Return `sources` read with the types of `columns`, and their name for messages."""
    column_names = [column.name for column in columns]
    dataset = open_dataset(sources, options, hint=column_names).with_whole_files()
    source_columns = match_model_columns(
        dataset, columns, with_names_of(dataset, options), ThreadExecutor(1)
    )
    rows = _read_rows(dataset, source_columns, source_columns[column_names.index(time)].name)
    return rows.rename_columns(
        [*column_names, *rows.column_names[len(column_names) :]]
    ), dataset.display_name


def _keep_clock_text(column: Column) -> Column:
    """A number in a time column counts hours, so 13:30:00 must not become seconds."""
    is_clock = column.reading.get("unit") == durations.UNIT
    return Column(column.name, "category") if is_clock else column


def _detect_time_format(dataset: Dataset, time: Sequence[str], stated: str | None) -> list[str]:
    head = dataset.read_head(time[:1], 100)[0].column(0)
    numbers, unparsed = convert(head, Column("", "number"))
    time_format: list[str] = []
    if stated != "datetime" and not len(unparsed) and numbers.null_count < len(numbers):
        text = dataset.read([Column(name, "category") for name in time])
        time_format = time_columns.detect_time_format(
            text, stated == "number", dataset.display_name
        )
    if len(time) > (len(time_format) or 2):
        raise InputError(
            f"{dataset.display_name}: the time cannot be made of {format_list(time)}.\n"
            "Give a date and an hour column; year, month, day, hour and minute; or a year and "
            "its quarter or week."
        )
    if time_format:
        notices.note(
            "time_form", f"The time in {format_list(time)} is read as: {', '.join(time_format)}."
        )
    return time_format


def _read_rows(dataset: Dataset, columns: Sequence[Column], time: str) -> pa.Table:
    rows, text_column = dataset.read(columns), time_columns.get_raw_time_column(columns, time)
    return (
        time_columns.with_offsets(rows, dataset.read([text_column])[time]) if text_column else rows
    )
