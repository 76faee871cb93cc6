"""Converts typed rows, in any order, to series with one row per step."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.forecast.series.anchors import assign_anchored_steps
from woodlot.forecast.series.calendars import infer_calendar
from woodlot.forecast.series.covariates import fill_covariates, infer_blank_modes, zero_blank_cells
from woodlot.forecast.series.frequency import Frequency
from woodlot.forecast.series.gaps import fill_gaps
from woodlot.forecast.series.holidays import validate_countries
from woodlot.forecast.series.keys import index_series
from woodlot.forecast.series.omitted_zeros import find_omitted_zeros
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.static import extract_static_values
from woodlot.forecast.series.stray_times import check_stray_times
from woodlot.forecast.series.time_columns import get_time_zone, parse_times, to_instants
from woodlot.forecast.series.timestamps import check_repeats
from woodlot.forecast.series.totals import with_totals
from woodlot.units import format_count

_MAX_STEPS_PER_ROW = 50
"""A grid with this many steps for each row comes from a wrong frequency, or a mistyped date."""


def build_panel(
    rows: pa.Table,
    spec: SeriesSpec,
    source_name: str,
    future: pa.Table | None = None,
    frequency: str | None = None,
    closures: bool = True,
    end: int | None = None,
) -> Panel:
    """Return the Panel of history `rows` and `future` rows, with gaps filled.

    `end` is the last step of all the data, if `rows` holds only some of its series.
    """
    history_row_count = rows.num_rows
    times, offsets = parse_times(rows, spec, source_name)
    if future is not None:
        future_times = parse_times(future, spec, "The future file")
        times, offsets = map(np.concatenate, zip((times, offsets), future_times, strict=True))
        rows = pa.concat_tables([rows, future], promote_options="permissive")
    values, categories = _encode_values(rows, spec)
    target_count = len(spec.targets)
    has_target = ~np.isnan(values[:, :target_count]).all(axis=1)
    labels, series = index_series(rows, spec.series)
    series_has_target = np.bincount(series[has_target], minlength=len(labels)) > 0
    names = list(compress(labels, series_has_target))
    if not names:
        raise create_no_history_error(spec, source_name)
    warn_of_similar_names(names)
    if empty := list(compress(labels, ~series_has_target)):
        notices.warn(
            "empty_series", f"No target, so no forecast, for the series {format_list(empty)}."
        )
    series = np.where(series_has_target, np.cumsum(series_has_target) - 1, -1)[series]
    static = extract_static_values(rows, series, names, spec, source_name)
    order = _sort_rows(series, times, values)
    order = order[series[order] >= 0]
    # A naive time among zoned ones takes its neighbour's offset. The reader has warned of it.
    offsets[order] = pd.Series(offsets[order]).ffill().bfill()
    if spec.frequency is None:
        history_rows = order[order < history_row_count]
        calendar = infer_calendar(
            times[history_rows],
            offsets[history_rows],
            series[history_rows],
            has_target[history_rows],
            spec,
            source_name,
            frequency,
            closures,
        )
        history_rows = history_rows[has_target[history_rows]]
        spec = infer_blank_modes(
            values[history_rows, target_count:], series[history_rows], spec, source_name
        )
        spec = replace(spec, frequency=calendar)
    assert spec.frequency is not None
    times = to_instants(times, offsets) if spec.frequency.utc else times
    order = order[(has_target | ~spec.frequency.is_closed(times))[order]]
    times, offsets, series, values, has_target = (
        array[order] for array in (times, offsets, series, values, has_target)
    )
    is_history = order < history_row_count
    steps, anchors = assign_anchored_steps(times, series, names, spec, source_name)
    keys = pd.DataFrame({"series": series, "step": steps})
    check_repeats(keys[is_history], names, spec, spec.frequency, source_name)
    if end is None:  # Otherwise the caller has checked all the series together.
        check_stray_times(steps[has_target], None, spec, source_name)
        end = int(steps[has_target].max())
    zero_blank_cells(values[:, target_count:], spec)
    spans = keys[has_target].groupby("series")["step"]
    first, last = spans.min().to_numpy(), spans.max().to_numpy()
    # On another anchor, the last step may lie after the last time in the file.
    ends = np.maximum(last, end - np.array([name in anchors for name in names]))

    def build_grid(last: np.ndarray) -> tuple[Panel, np.ndarray]:
        """Return the panel whose histories end at `last`, and a mask of steps with a row."""
        assert spec.frequency is not None
        is_future = ~is_history & (steps > last[series])
        check_repeats(keys[is_future], names, spec, spec.frequency, "The future file")
        # The future file takes precedence for a step that both files hold.
        is_overridden = steps > last[series]
        later_keys = pd.MultiIndex.from_frame(keys[is_overridden])
        is_overridden[is_overridden] = (
            later_keys.isin(later_keys[is_future[is_overridden]]) if is_future.any() else False
        )
        is_retained = is_future | (is_history & ~is_overridden & (steps >= first[series]))
        sizes = (
            np.maximum(keys[is_retained].groupby("series")["step"].max().to_numpy(), last)
            - first
            + 1
        )
        _check_density(times, int(sizes.sum()), spec.frequency, source_name)
        slots = ((np.cumsum(sizes) - sizes - first)[series] + steps)[is_retained]
        grid = _aggregate_to_grid(values[is_retained], slots, int(sizes.sum()), spec, categories)
        arrays = (
            first,
            last - first + 1,
            sizes,
            grid[:, :target_count],
            ~np.isnan(grid[:, :target_count]),
        )
        panel = Panel(
            spec,
            source_name,
            names,
            *arrays,
            grid[:, target_count:],
            categories,
            static=static,
            anchors=anchors,
        )
        if not get_time_zone(spec) and not np.isnan(offsets).all():
            row_offsets = (
                pd.Series(offsets[is_retained]).groupby(slots).first().reindex(range(len(grid)))
            )
            panel = replace(panel, offsets=row_offsets.ffill().to_numpy(np.int64))
        if spec.holidays:
            validate_countries(panel)
        return panel, np.bincount(slots, minlength=len(grid)) > 0

    # A series that omits its zeros has not ended early if it sold nothing on the last day.
    if spec.gaps == "zero":
        return _complete_panel(build_grid(ends)[0], np.array(True))
    panel, has_row = build_grid(last)
    omits_zeros = np.zeros((len(names), target_count), bool)
    if spec.gaps == "auto" and spec.aggregate != "mean":
        omits_zeros = find_omitted_zeros(panel, has_row)
        if (ends_early := omits_zeros.all(axis=1) & (last < ends)).any():
            panel, has_row = build_grid(np.where(ends_early, ends, last))
    return _complete_panel(panel, omits_zeros[panel.series_indices] & ~has_row[:, None])


def _complete_panel(panel: Panel, is_omitted_zero: np.ndarray) -> Panel:
    panel = fill_covariates(fill_gaps(panel, is_omitted_zero))
    return with_totals(panel) if panel.spec.hierarchy else panel


def _check_density(
    times: np.ndarray, step_count: int, frequency: Frequency, source_name: str
) -> None:
    if step_count > max(_MAX_STEPS_PER_ROW * len(times), 100_000):
        raise InputError(
            f"{source_name}: {format_count(len(times), 'row')} are spread over {step_count:,} "
            f"steps, from {frequency.format_time(times.min())} to "
            f"{frequency.format_time(times.max())}.\n"
            "Correct a stray date, or take longer steps, as in: frequency: day, aggregate: sum"
        )


def infer_blank_modes_from_rows(rows: pa.Table, spec: SeriesSpec, source_name: str) -> SeriesSpec:
    """Return `spec` with blank modes inferred from the `rows` that have a target.

    `build_panel` does this itself if `spec` has no frequency.
    """
    if not spec.covariates:
        return spec
    with notices.collect():  # `build_panel` emits them.
        values, series = _encode_values(rows, spec)[0], index_series(rows, spec.series)[1]
        order = np.lexsort((parse_times(rows, spec, source_name)[0], series))
    target_count = len(spec.targets)
    order = order[~np.isnan(values[order, :target_count]).all(axis=1)]
    return infer_blank_modes(values[order, target_count:], series[order], spec, source_name)


def create_no_history_error(spec: SeriesSpec, source_name: str) -> InputError:
    """Return the error for `source_name` having no value of `spec.targets`."""
    return InputError(
        f"{source_name} has no value of {format_list(spec.targets)}.\nAdd some history."
    )


def _sort_rows(series: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.lexsort((times, series))
    if ((np.diff(series[order]) == 0) & (np.diff(times[order].view(np.int64)) == 0)).any():
        # By value too, so that sums do not depend on the order of the rows.
        return np.lexsort((*values.T, times, series))
    return order


def warn_of_similar_names(names: list[str]) -> None:
    """Warn of `names` that differ only in case, trailing full stops or Unicode form."""
    folded = (unicodedata.normalize("NFKC", name).casefold() for name in names)
    normalized = [re.sub(r"\.+(?= / |$)", "", name) for name in folded]
    spellings = Counter(normalized)
    if similar_names := [
        name for key, name in sorted(zip(normalized, names, strict=True)) if spellings[key] > 1
    ]:
        notices.warn(
            "suspect_series",
            f"The series {format_list(similar_names)} differ only in case, "
            "a full stop or how a letter is "
            "stored. They are forecast apart; if they are one, write its name one way.",
        )


def _encode_values(rows: pa.Table, spec: SeriesSpec) -> tuple[np.ndarray, dict[str, list[str]]]:
    columns, categories = [], {}
    for name in (*spec.targets, *spec.covariates):
        if spec.get_column(name).type == "category":
            codes, texts = pd.factorize(rows[name].to_pandas(), sort=True)
            categories[name] = list(texts)
            columns.append(np.where(codes < 0, np.nan, codes))
        else:
            columns.append(rows[name].cast(pa.float64(), safe=False).to_numpy())
    values = np.column_stack(columns)
    if infinite_count := int(np.isinf(values).sum()):
        notices.warn(
            "infinite", f"{format_count(infinite_count, 'infinite value')} taken as missing."
        )
    return np.where(np.isinf(values), np.nan, values), categories


def _aggregate_to_grid(
    values: np.ndarray,
    slots: np.ndarray,
    size: int,
    spec: SeriesSpec,
    categories: dict[str, list[str]],
) -> np.ndarray:
    grid = np.full((size, values.shape[1]), np.nan)
    if (np.diff(slots) > 0).all():
        grid[slots] = values
        return grid
    groups = pd.DataFrame(values).groupby(slots)
    for index, name in enumerate((*spec.targets, *spec.covariates)):
        if name in spec.targets and spec.aggregate == "sum":
            aggregated = groups[index].sum(min_count=1)
        else:
            aggregated = groups[index].last() if name in categories else groups[index].mean()
        grid[aggregated.index, index] = aggregated
    return grid
