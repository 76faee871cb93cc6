"""Finds the days and hours on which a series is never measured, such as a shop's Sundays."""

from dataclasses import replace

import numpy as np

from woodlot.forecast.series.frequency import DAY, Frequency

_MAX_STEPS = 20_000_000
_SIGNIFICANCE_LEVEL = 0.01
"""The accepted probability of mistaking random gaps for a closure."""


def with_closures(frequency: Frequency, times: np.ndarray) -> Frequency:
    """Return `frequency` without the weekdays and times that never occur in `times`."""
    base = frequency
    if frequency.unit == "clock" and frequency.step in range(2 * DAY, 7 * DAY, DAY):
        base = Frequency("clock", DAY).align_to(times)  # For example, Mon, Wed and Fri.
    if base.unit != "clock" or DAY % base.step or base.step * _MAX_STEPS < 7 * DAY:
        return frequency
    steps_per_day = DAY // base.step
    steps = np.unique(base.to_positions(times)) + 3 * steps_per_day  # From a Monday.
    if np.ptp(steps) > _MAX_STEPS:
        return frequency
    grid = np.arange(steps[0], steps[-1] + 1)
    days = np.arange(steps[0] // steps_per_day, steps[-1] // steps_per_day + 1)
    is_open = np.repeat(
        ~_find_closed_groups(days % 7, np.isin(days, steps // steps_per_day), 7), steps_per_day
    )
    for cycle in (steps_per_day, 7 * steps_per_day) if steps_per_day > 1 else ():
        open_steps = grid[is_open[grid % (7 * steps_per_day)]]
        is_open &= np.tile(
            ~_find_closed_groups(open_steps % cycle, np.isin(open_steps, steps), cycle),
            7 * steps_per_day // cycle,
        )
    if is_open.all():
        return frequency
    edges = np.flatnonzero(np.diff(is_open, prepend=False, append=False))
    return replace(base, open=edges.reshape(-1, 2).tolist())


def _find_closed_groups(
    group_indices: np.ndarray, is_present: np.ndarray, group_count: int
) -> np.ndarray:
    """Return a mask of the groups with no row, where the others' gap rate cannot explain that."""
    step_counts, present_counts = (
        np.bincount(group_indices, minlength=group_count),
        np.bincount(group_indices, is_present, group_count),
    )
    missing_rate = 1 - present_counts.sum() / step_counts[present_counts > 0].sum()
    return np.asarray(
        (present_counts == 0)
        & (group_count * max(missing_rate, 0.02) ** step_counts < _SIGNIFICANCE_LEVEL)
    )
