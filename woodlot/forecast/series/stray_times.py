"""Rejects a few rows that are far before or after all others, as after a mistyped year."""

import numpy as np

from woodlot.errors import InputError
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.units import format_count

_MIN_STEP_COUNT = 10
_MIN_GAP = 5
_MIN_GAP_UNLESS_ZERO = np.timedelta64(180, "D")
"""Without `gaps: zero`, a shorter gap is an ordinary outage."""


def check_stray_times(
    steps: np.ndarray, row_counts: np.ndarray | None, spec: SeriesSpec, source_name: str
) -> None:
    """Raise InputError if a few of `steps` are isolated from the others by a long gap.

    `steps` are those of the rows with a target, in all series. Each represents one row, or its
    element of `row_counts`.
    """
    steps, indices = np.unique(steps, return_inverse=True)
    if len(steps) < _MIN_STEP_COUNT:
        return
    assert spec.frequency is not None
    cumulative = np.bincount(indices, row_counts).cumsum()
    # The middle 80% of the rows show the usual density, and the usual gaps such as weekends.
    low, high = cumulative.searchsorted(cumulative[-1] * np.array([0.1, 0.9]))
    gaps, span = np.diff(steps) - 1, steps[high] - steps[low] + 1
    rows_per_step = 0.8 * cumulative[-1] / span
    limit = max(_MIN_GAP, 3 * gaps[low:high].max(initial=0), spec.max_gap or 0)
    for index in np.flatnonzero(gaps > limit):
        is_late, gap = index >= high, int(gaps[index])
        count = int(cumulative[-1] - cumulative[index] if is_late else cumulative[index])
        is_isolated = count <= min(3 * max(1, rows_per_step), 0.1 * rows_per_step * gap)
        times = spec.frequency.to_timestamps(steps[index : index + 2])
        is_long = np.diff(times)[0] >= _MIN_GAP_UNLESS_ZERO
        is_harmful = is_long or (spec.gaps == "zero" and (is_late or gap > span))
        if is_isolated and is_harmful:
            before, after = map(spec.frequency.format_time, times)
            finding = (
                f"{format_count(count, 'row')} from {after} on, but the others end on {before}"
                if is_late
                else f"{format_count(count, 'row')} up to {before}, but the others begin on {after}"
            )
            raise InputError(
                f"{source_name} has {finding}. No row has any of the {gap:,} steps between.\n"
                f"Correct a stray date. If the dates are right, set max_gap: {gap}"
            )
