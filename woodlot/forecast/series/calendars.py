"""Infers the calendar of series: the step, the closed periods and the clock (local or UTC)."""

from dataclasses import replace

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.forecast.series import frequency as frequencies
from woodlot.forecast.series.closures import with_closures
from woodlot.forecast.series.frequency import DAY, HOUR, Frequency
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.time_columns import to_instants


def infer_calendar(
    times: np.ndarray,
    offsets: np.ndarray,
    series: np.ndarray,
    has_target: np.ndarray,
    spec: SeriesSpec,
    source_name: str,
    frequency: str | None,
    closures: bool,
) -> Frequency:
    """Return the Frequency of rows sorted by `series`, then by `times`.

    `frequency` is the user's setting, if any. `closures` enables the detection of closed periods.
    """
    calendar = _resolve_frequency(times, series, frequency, spec, source_name)
    if closures and spec.gaps != "zero":
        calendar = with_closures(calendar, times[has_target])
    if not np.isnan(offsets).all():
        calendar = _choose_clock(calendar, times, to_instants(times, offsets), bool(spec.aggregate))
    if calendar.open or not frequency:
        hint = (
            "closures: false keeps the other times"
            if calendar.open
            else "The setting frequency changes it"
        )
        notices.note("frequency", f"The step is: {calendar}. {hint}.")
    return calendar


def _resolve_frequency(
    times: np.ndarray, series: np.ndarray, requested: str | None, spec: SeriesSpec, source_name: str
) -> Frequency:
    is_step_count = list(spec.time_formats) == ["step"]
    if requested and is_step_count != ("step" in requested):
        content, example = ("step numbers", "5 steps") if is_step_count else ("dates", "day")
        raise InputError(
            f"{source_name}: {format_list(spec.time)} holds {content}, "
            f"which have no frequency {requested}.\n"
            f"Write one such as frequency: {example}"
        )
    frequency = (
        frequencies.parse_frequency(requested, times)
        if requested
        else frequencies.infer_frequency(times, series, is_step_count)
    )
    if frequency is None:
        raise InputError(
            f"{source_name}: no series has two different times in {format_list(spec.time)}.\n"
            "Check the time column, or add history."
        )
    return frequency


def _choose_clock(
    frequency: Frequency, wall_times: np.ndarray, instants: np.ndarray, is_aggregated: bool
) -> Frequency:
    """Choose wall time for days and opening hours, or UTC for steps that ignore clock changes."""
    if frequency.open or not frequency.is_shorter_than(DAY):
        return frequency
    is_subhourly, utc_frequency = frequency.step <= HOUR, replace(frequency, utc=True)
    if is_aggregated:  # Align to the local hour, which differs from UTC's in India.
        phase = (frequency.phase - (wall_times[0] - instants[0]).astype(np.int64)) % frequency.step
        return replace(utc_frequency, phase=int(phase)) if is_subhourly else frequency
    utc_frequency = utc_frequency.align_to(instants)
    match_gain = utc_frequency.is_on_grid(instants).mean() - frequency.is_on_grid(wall_times).mean()
    return utc_frequency if match_gain > 0 or (is_subhourly and match_gain == 0) else frequency
