"""Parses time columns in the user's format, and writes times back in that format.

`SeriesSpec.time_formats` names each column's format. It is empty for a date, which an hour column
may follow.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.formatting import format_list, quote_value
from woodlot.data.types import dates, zones
from woodlot.data.types.text import flatten_values
from woodlot.errors import InputError
from woodlot.forecast.series.frequency import DAY, HOUR, SECOND
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.schemas.columns import Column
from woodlot.units import format_count

OFFSETS = "\0offsets"
"""An added column: each time's UTC offset in minutes, where no time zone is known."""
_MINUTE = 60 * SECOND
_EPOCH_UNITS = {"epoch s": 1, "epoch ms": 10**3, "epoch us": 10**6, "epoch ns": 10**9}
_COMPACT_FORMATS = {10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_SUBDIVISIONS = {"quarter": 4, "month": 12, "week": 53, "day of year": 366}
_NAME_PATTERNS = {"quarter": r"q(u|tr|$)", "month": r"m(o|th|$)", "week": r"w(e|k|$)"}
_MONTH_PARTS = ("year", "month", "day", "hour", "minute")


def detect_time_format(text: pa.Table, as_numbers: bool, source_name: str) -> list[str]:
    """Return the format of each column of `text`, whose first column is numeric.

    `as_numbers` rules out that the first column is a date.
    """
    (name, *others), first_values = (
        text.column_names,
        flatten_values(text.column(0)).drop_null().unique(),
    )
    numbers = _parse_numbers(first_values)
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    if others and low >= 1600 and high < 2200:
        second_name = others[0].casefold()
        maximum = np.nanmax(_parse_numbers(flatten_values(text.column(1))), initial=0)
        parts_by_name = (
            part for part, pattern in _NAME_PATTERNS.items() if re.match(pattern, second_name)
        )
        parts_by_range = (part for part, size in _YEAR_SUBDIVISIONS.items() if maximum <= size)
        part = next(parts_by_name, None) or (
            "month" if len(others) > 1 else next(parts_by_range, "month")
        )
        return list(_MONTH_PARTS if part == "month" else ("year", part))[: text.num_columns]
    if not as_numbers and (
        others or dates.parse(first_values, None).null_count < 0.1 * len(first_values)
    ):
        return []
    if others:
        raise InputError(
            f"{source_name}: {quote_value(name)} is neither a date nor a year.\nGive it alone."
        )
    compact = _COMPACT_FORMATS.get(len(f"{low:.0f}"))
    if (
        compact
        and pd.to_datetime(first_values.to_pandas(), format=compact, errors="coerce").notna().all()
    ):
        return [compact]
    if epoch := [
        unit
        for unit, units_per_second in _EPOCH_UNITS.items()
        if 1e8 <= low / units_per_second <= high / units_per_second < 1e10
    ]:
        return epoch
    if not as_numbers and low > 20_000 and high < 60_000:
        raise InputError(
            f"{source_name}: column {quote_value(name)} holds {low:.15g}, "
            "which may be a spreadsheet's number "
            "for a day, or a step's.\nFormat the column as dates and save it again, or count "
            f"steps: types: {{{quote_value(name)}: number}}"
        )
    return ["step"]


def _parse_numbers(values: pa.Array) -> np.ndarray:
    """Return `values` as floats, also parsing 03, Q3, W03 and March. Anything else is NaN."""
    if not pa.types.is_string(values.type):
        return np.array(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    encoded = values.dictionary_encode()
    digits = pc.replace_substring_regex(encoded.dictionary, r"^[QqWwMm]", "").to_pandas()
    month_dates = dates.parse(pc.binary_join_element_wise(encoded.dictionary, "2000", " "), None)
    numbers = pd.to_numeric(digits, errors="coerce").fillna(pc.month(month_dates).to_pandas())
    return _parse_numbers(pa.array(numbers.astype(float)).take(encoded.indices))


def with_offsets(rows: pa.Table, text: pa.ChunkedArray) -> pa.Table:
    """Return `rows` with an `OFFSETS` column, parsed from the raw time column `text`."""
    encoded = flatten_values(text).dictionary_encode()
    return rows.append_column(
        OFFSETS, dates.parse_offsets(encoded.dictionary).take(encoded.indices)
    )


def get_raw_time_column(columns: Sequence[Column], time: str) -> Column | None:
    """Return a Column that rereads `time` as text if only that has its offsets, else None."""
    (time_column,) = (column for column in columns if column.name == time)
    return Column(time, "category") if "offsets" in time_column.reading else None


def parse_times(
    rows: pa.Table, spec: SeriesSpec, source_name: str, row_offset: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's wall-clock time, and its UTC offset in minutes or NaN.

    `row_offset` is the number of data rows before `rows`, for error messages.
    """
    for name in spec.keys:
        if count := rows[name].null_count:
            row_number = row_offset + int(rows[name].is_null().to_numpy().argmax()) + 1
            raise InputError(
                f"{source_name}: column {quote_value(name)} is empty in "
                f"{format_count(count, 'row')}, first in row {row_number:,} of the data.\n"
                "Fill it in, or remove those rows."
            )
    values, offsets = flatten_values(rows[spec.time[0]]), np.full(rows.num_rows, np.nan)
    if spec.time_formats:
        values = _parse_numeric_times(rows, spec, source_name, row_offset)
    wall_times = zones.to_wall_clock(values).to_numpy()
    if not spec.time_formats and len(spec.time) > 1:
        return wall_times + _parse_time_of_day(
            flatten_values(rows[spec.time[1]]), spec.time[1], source_name
        ), offsets
    if OFFSETS in rows.column_names:
        offsets = _parse_numbers(flatten_values(rows[OFFSETS]))
    elif get_time_zone(spec):
        offsets = (wall_times - values.cast(dates.TIMESTAMP).to_numpy()).astype(np.int64) / _MINUTE
    return wall_times, offsets


def to_instants(times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return wall-clock `times` in UTC, given `offsets` in minutes. NaN counts as 0."""
    return times - np.nan_to_num(offsets * 60).astype("timedelta64[s]")


def get_time_zone(spec: SeriesSpec) -> str | None:
    """Return the zone of `spec` if its times are instants. Naive times have None."""
    column = spec.get_column(spec.time[0])
    return spec.zone or (
        zones.get_zone_name(column) if column.reading.get("times") == "zoned" else None
    )


def _parse_numeric_times(
    rows: pa.Table, spec: SeriesSpec, source_name: str, row_offset: int
) -> pa.Array:
    time_format, first = spec.time_formats[0], flatten_values(rows[spec.time[0]])
    if time_format in _COMPACT_FORMATS.values():
        times = pd.to_datetime(first.to_pandas().astype(str), format=time_format, errors="coerce")
    elif time_format == "year":
        times = _parse_date_parts(
            {
                part: flatten_values(rows[name])
                for part, name in zip(spec.time_formats, spec.time, strict=True)
            }
        )
    else:
        scale = SECOND / _EPOCH_UNITS.get(time_format, 1)
        micros = (
            np.round(_parse_numbers(first) * scale) if scale != 1e-3 else first.to_numpy() // 1000
        )
        return pa.array(micros.astype(np.int64)).cast(pa.timestamp("us", spec.zone))
    if times.isna().any():
        row = int(times.isna().argmax())
        cells = format_list(rows[name][row].as_py() for name in spec.time)
        raise InputError(
            f"{source_name}: row {row_offset + row + 1:,} of the data has {cells} in "
            f"{format_list(spec.time)}, which is no time as {', '.join(spec.time_formats)}.\n"
            "Correct it, or name the time columns in that order."
        )
    return pa.array(times.astype("datetime64[us]"))


def _parse_date_parts(columns: dict[str, pa.Array]) -> pd.Series:
    parts = pd.DataFrame({part: _parse_numbers(values) for part, values in columns.items()})
    if "hour" in columns:
        parts["hour"] = _parse_hours(columns["hour"])
    if "quarter" in parts:
        parts["month"] = 3 * parts.pop("quarter") - 2
    for part, time_format in (("week", "%G %V %u"), ("day of year", "%Y %j %S")):
        if part in parts:
            text = parts["year"].map("{:g}".format) + parts[part].map(" {:g} ".format)
            return pd.to_datetime(
                text + str(int(part == "week")), format=time_format, errors="coerce"
            )
    return pd.to_datetime(parts.assign(day=parts.get("day", 1)), errors="coerce")


def _parse_hours(values: pa.Array) -> np.ndarray:
    if pa.types.is_string(values.type):
        return _parse_numbers(dates.parse_time_of_day(values).cast(pa.int64())) / HOUR
    hours = _parse_numbers(values)
    return np.where((hours >= 0) & (hours <= 24), hours, np.nan)


def _parse_time_of_day(values: pa.Array, name: str, source_name: str) -> np.ndarray:
    if (is_invalid := np.isnan(hours := _parse_hours(values))).any():
        raise InputError(
            f"{source_name}: column {quote_value(name)} holds "
            f"{quote_value(values[is_invalid.argmax()].as_py())}, which "
            "is no time of day.\nThe second time column holds hours from 0 to 24, or 13:30."
        )
    return np.round(hours * 3600).astype("timedelta64[s]")


def format_time_columns(
    spec: SeriesSpec, times: np.ndarray, offsets: np.ndarray | None
) -> dict[str, Any]:
    """Return the time columns of `spec` for `times`, by name, in the input's format.

    `offsets` are the data's UTC offsets, where no time zone is known.
    """
    assert spec.frequency is not None
    column, zone = spec.get_column(spec.time[0]), get_time_zone(spec)
    days, time_format = (
        times.astype("datetime64[D]"),
        spec.time_formats[0] if spec.time_formats else None,
    )
    arrays: list[Any]
    if time_format == "year":
        timestamps = pd.DatetimeIndex(times)
        parts = timestamps.isocalendar() if "week" in spec.time_formats else timestamps
        arrays = [
            np.array(getattr(parts, part.replace(" ", "_")), np.int64) for part in spec.time_formats
        ]
    elif time_format in _COMPACT_FORMATS.values():
        arrays = [pd.DatetimeIndex(times).strftime(time_format).astype(np.int64).to_numpy()]
    elif len(spec.time) > 1:
        time_of_day = (times - days).astype(np.int64)
        as_text = spec.get_column(spec.time[1]).type != "number"
        seconds = pa.array((time_of_day // SECOND).astype(np.int32), pa.time32("s"))
        arrays = [days, seconds if as_text else _divide_exactly(time_of_day, HOUR)]
    elif zone and spec.frequency.utc:
        arrays = [pa.array(times).cast(pa.timestamp("us", zone))]
    elif zone:
        arrays = [
            zones.to_input_format(
                pa.array(times), Column("", "datetime", reading={"times": "zoned", "zone": zone})
            )
        ]
    elif offsets is not None:
        wall_times = times + offsets.astype("timedelta64[m]") * spec.frequency.utc
        arrays = [zones.to_input_format(pa.array(wall_times), column, offsets)]
    else:
        is_date = (
            not time_format and not spec.frequency.is_shorter_than(DAY) and (days == times).all()
        )
        arrays = [days if is_date else pa.array(times)]
    if time_format == "step" or time_format in _EPOCH_UNITS:
        micros, units_per_second = (
            arrays[0].cast(pa.int64()).to_numpy(),
            _EPOCH_UNITS.get(time_format or "", 1),
        )
        arrays = [
            micros * 1000
            if units_per_second > SECOND
            else _divide_exactly(micros, SECOND // units_per_second)
        ]
    return dict(zip(spec.time, arrays, strict=True))


def _divide_exactly(values: np.ndarray, unit: int) -> np.ndarray:
    return values / unit if (values % unit).any() else values // unit
