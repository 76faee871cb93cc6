"""Series of one frequency on different anchors, such as weeks from Monday and from Wednesday."""

from dataclasses import replace

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.forecast.series.frequency import Frequency, list_anchorings, select_best_fit
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.timestamps import assign_steps, find_nearest_steps
from woodlot.units import format_count

_MIN_ON_GRID_FRACTION = 0.5
_MIN_EXACT_ROWS = 6


def assign_anchored_steps(
    times: np.ndarray, series: np.ndarray, names: list[str], spec: SeriesSpec, source_name: str
) -> tuple[np.ndarray, dict[str, Frequency]]:
    """Return the step of each of `times`, and the calendars that differ from `spec.frequency`.

    The rows are sorted by `series`, which has indices into `names`.
    """
    assert spec.frequency is not None
    calendars = _find_calendars(times, series, spec)
    distinct = list(dict.fromkeys(calendars.values()))
    calendar_indices = np.zeros(len(names), np.intp)
    calendar_indices[list(calendars)] = [distinct.index(item) + 1 for item in calendars.values()]
    steps = np.empty(len(times), np.int64)
    for index, calendar in enumerate([spec.frequency, *distinct]):
        mask = calendar_indices[series] == index
        steps[mask] = assign_steps(times[mask], spec, calendar, source_name)
    anchors = {names[index]: calendar for index, calendar in calendars.items()}
    if anchors:
        notices.note(
            "anchors",
            f"{format_count(len(anchors), 'series', 'series')} have the same step on other days "
            f"or times, and are forecast on those: {format_list(list(anchors))}.",
        )
    return steps, anchors


def _find_calendars(
    times: np.ndarray, series: np.ndarray, spec: SeriesSpec
) -> dict[int, Frequency]:
    """Return, by series index, the calendars of those series that are off the common one."""
    common, calendars = spec.frequency, dict[int, Frequency]()
    assert common is not None
    if not spec.series or spec.aggregate or common.open:
        return calendars
    far_series = set(series[~find_nearest_steps(times, common)[1]].tolist())
    # The 15th and the last day are all near the 1st and the 15th, yet they are not moved holidays.
    is_half_month = common.unit == "half month"
    for index in np.unique(series[~common.is_on_grid(times)]).tolist():
        if index not in far_series and not is_half_month:
            continue
        series_times = times[slice(*np.searchsorted(series, [index, index + 1]))]
        best = select_best_fit(list_anchorings(common, series_times), series_times)
        on_grid = best.is_on_grid(series_times)
        is_exact = on_grid.all() and len(on_grid) >= _MIN_EXACT_ROWS
        if on_grid.mean() > _MIN_ON_GRID_FRACTION and (index in far_series or is_exact):
            # Number its steps like the common steps that contain them.
            shifts = best.to_positions(series_times) - common.to_positions(series_times)
            shift = int(np.median(shifts))
            calendars[index] = replace(
                best, phase=best.phase + shift * best.step, open=(), days=tuple(best.days)
            )
    return calendars
