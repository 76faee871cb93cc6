"""Assigns each row its step, and reports times that repeat or are between steps."""

import numpy as np
import pandas as pd

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError
from woodlot.forecast.series.frequency import DAY, HOUR, Frequency
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.units import format_count

_LONG_WEEKEND = np.timedelta64(4, "D")


def find_nearest_steps(times: np.ndarray, frequency: Frequency) -> tuple[np.ndarray, np.ndarray]:
    """Return the step of each of `times`, and a mask of those close enough to be moved to it."""
    if frequency.is_monthly or frequency.unit == "half month":
        tolerance = _LONG_WEEKEND
    else:  # In UTC, local midnight moves by an hour twice a year.
        tolerance = np.timedelta64(0 if frequency.is_shorter_than(DAY) else HOUR, "us")
    positions = frequency.to_positions(times if frequency.is_monthly else times + tolerance)
    return positions, abs(frequency.to_timestamps(positions) - times) <= tolerance


def assign_steps(
    times: np.ndarray, spec: SeriesSpec, frequency: Frequency, source_name: str
) -> np.ndarray:
    """Return the step of each of `times`. Raise InputError if one is too far off the grid."""
    positions = frequency.to_positions(times)
    is_off_grid = frequency.to_timestamps(positions) != times
    if spec.aggregate or not is_off_grid.any():
        return positions
    nearest, is_near = find_nearest_steps(times, frequency)
    if is_near.all():
        count = format_count(int(is_off_grid.sum()), "time")
        if frequency.is_monthly or frequency.unit == "half month":
            message = f"{count} lay within four days of a step, as around a holiday"
            notices.note("moved", f"{message}, and moved to it.")
        else:
            notices.note(
                "clock_change",
                f"{count} lay within an hour of a step, as when clocks change, and moved to it. "
                "If they are local days that were written in UTC, name their zone, as in "
                "timezone: Europe/Berlin",
            )
        return nearest
    is_off_grid &= ~is_near
    hint = (
        "Correct the times, or gather the rows into steps, as in: frequency: day, aggregate: mean"
    )
    if frequency.is_closed(times[is_off_grid]).any():
        hint = "Remove the rows at closed times, or train on the times that are open now."
    elif len(spec.get_column(spec.time[0]).reading.get("offsets", ())) > 1:
        hint += "\nIf their offsets are of several clocks, choose one, as in timezone: UTC"
    raise InputError(
        f"{source_name}: the step in {format_list(spec.time)} is {quote_value(frequency)}, but "
        f"{frequency.format_time(times[is_off_grid][0])} lies between two steps "
        f"({format_count(int(is_off_grid.sum()), 'such row')}).\n{hint}"
    )


def check_repeats(
    keys: pd.DataFrame, names: list[str], spec: SeriesSpec, frequency: Frequency, source_name: str
) -> None:
    """Raise InputError for a repeated step, unless aggregation or a clock change explains it.

    `keys` has the `series` and `step` of each row, sorted by series.
    """
    if (np.diff(keys["series"]) | (np.diff(keys["step"]) > 0)).all():
        return
    counts = keys.value_counts(sort=False).sort_index()
    repeats = counts[counts > 1].reset_index()
    if repeats.empty:
        return
    if spec.aggregate:
        message = f"{format_count(len(keys), 'row')} became {format_count(len(counts), 'step')}"
        notices.note("aggregated", f"{message}, by the {spec.aggregate} of their targets.")
        median_count, latest = counts.median(), counts.groupby("series").last()
        if (
            spec.aggregate == "sum"
            and (counts == median_count).mean() > 0.8
            and latest.min() < median_count
        ):
            notices.warn(
                "partial_step",
                f"The last step sums {format_count(int(latest.min()), 'row')} where most sum "
                f"{median_count:g}, so it looks like a fall. Leave it out until it is complete.",
            )
        return
    times = pd.DatetimeIndex(frequency.to_timestamps(repeats["step"].to_numpy()))
    hours = repeats.assign(hour=times.floor("h")).groupby(["series", times.year, times.month > 6])
    is_clock_change = (
        (frequency.is_shorter_than(HOUR + 1) and not frequency.utc)
        & (repeats["count"] == 2)
        & (times.day_of_week == 6)
        & (times.hour <= 3)
        & times.month.isin([3, 4, 9, 10, 11])
        & (hours["hour"].transform("nunique") == 1)
    ).to_numpy()
    if is_clock_change.all():
        notices.note(
            "clock_change",
            f"{format_count(len(repeats), 'time')} came twice on a night when clocks go back, "
            f"first {frequency.format_position(repeats['step'][0])}. Each pair is averaged, and "
            "the hour that is skipped when clocks go forward is a gap.",
        )
        return
    series, step, count = repeats[~is_clock_change].iloc[0]
    series_suffix = f" in series {quote_value(names[series])}" if spec.series else ""
    hint = (
        "If another column tells its series apart, name it too: --series COL,COL\n"
        if spec.series
        else "If it holds many series, name their column: --series COL\n"
    )
    raise InputError(
        f"{source_name}: {frequency.format_position(step)} comes {count} times{series_suffix}, in "
        f"{format_list(spec.time)} ({format_count(len(repeats), 'repeated time')} in all).\n"
        f"{hint}To join the rows of one time, set aggregate: sum, or aggregate: mean"
    )
