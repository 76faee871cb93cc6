"""Fits a blend's prediction intervals to its errors on held-out windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from woodlot import notices
from woodlot.forecast.blend import Blend, mark_total_windows
from woodlot.forecast.evaluation.intervals import Errors, Intervals
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.networks.defaults import choose_stride
from woodlot.forecast.task import Candidate, Task, Trial
from woodlot.forecast.validation import choose_test_origins

_SHORT_WINDOWS = 1000
_MAX_QUICK_WINDOWS = 1000
"""From this many validation windows, `model: boost` adds no test windows, to stay quick."""
_ONE_WINDOW_WIDENING = 0.2
_MIN_SEASONAL_WINDOW_FRACTION = 0.9


class HeldOutErrors(NamedTuple):
    origins: np.ndarray
    by_kind: list[Errors]
    """For each kind of series in `Intervals.margins`."""


def create_intervals(task: Task) -> Intervals:
    """Return the intervals of `task` without margins.

    Their error scale uses seasonal changes if nearly all validation windows follow two seasons.
    """
    panel, horizon, settings = task.periods.panel, task.horizon, task.settings
    has_two_seasons = panel.ages[task.validation_origins] >= 2 * horizon.season
    return Intervals(
        settings.interval,
        sorted(set(settings.quantiles)),
        horizon.get_recent_length(panel.frequency),
        np.empty(0),
        lag=horizon.season if has_two_seasons.mean() >= _MIN_SEASONAL_WINDOW_FRACTION else 1,
    )


def compute_validation_errors(
    task: Task, blend: Blend, trials: Sequence[Trial], tools: ExecutionContext
) -> HeldOutErrors:
    """Return the errors on the validation windows of `blend`, whose methods are from `trials`."""
    panel, origins = task.periods.panel, task.validation_origins
    if panel.spec.hierarchy:
        points = blend.predict_points(panel, origins, tools)
    else:
        trial_points = np.array([trial.points for trial in trials])
        weights = blend.compute_method_weights(panel, origins).weights
        weights = weights.transpose(2, 0, 1)[:, :, None] * ~np.isnan(trial_points)
        with np.errstate(invalid="ignore"):
            mixed = np.nansum(weights * trial_points, axis=0) / weights.sum(axis=0)
        points = blend.bounds.clip_values(mixed, panel, origins)
    regular, *totals = _compute_errors_by_level(task, blend, points, origins)
    short = _compute_short_history_errors(task, blend, tools) if panel.spec.series else regular
    return HeldOutErrors(origins, [regular, short, *totals])


def fit_intervals(task: Task, blend: Blend, errors: HeldOutErrors) -> Intervals:
    """Return the intervals of `blend`, with margins from `errors`.

    The errors of many series at few times show how the series differ, but not how one period
    differs from the next, so their margins are widened.
    """
    intervals = blend.intervals.fit_margins(*errors.by_kind)
    if task.series.series == 1:
        return intervals
    widening = _ONE_WINDOW_WIDENING / task.count_disjoint_windows(errors.origins) ** 2
    return replace(intervals, margins=intervals.margins * (1 + widening))


def refit_intervals(
    task: Task,
    blend: Blend,
    validation_errors: HeldOutErrors,
    candidates: Sequence[Candidate],
    tools: ExecutionContext,
) -> Intervals:
    """Return intervals for the refitted model, from the validation and test errors of `blend`.

    The test windows are the latest and have the most history, and they chose no weight.
    """
    if task.settings.model == "boost" and len(validation_errors.origins) >= _MAX_QUICK_WINDOWS:
        return blend.intervals
    origins = choose_test_origins(task, candidates)
    if not len(origins):
        return blend.intervals
    with notices.collect():  # The backtest emits the notices of these windows.
        points = blend.predict_points(task.periods.panel, origins, tools)
    test_regular, *test_totals = _compute_errors_by_level(task, blend, points, origins)
    regular, short, *totals = validation_errors.by_kind
    regular = regular.concatenate(test_regular)
    by_kind = [regular, short if task.series.spec.series else regular]
    by_kind += map(Errors.concatenate, totals, test_totals)
    return fit_intervals(
        task, blend, HeldOutErrors(np.r_[validation_errors.origins, origins], by_kind)
    )


def _compute_errors_by_level(
    task: Task, blend: Blend, points: np.ndarray, origins: np.ndarray
) -> list[Errors]:
    """Return the errors of the bottom level's `points`, then in a hierarchy those of the totals."""
    panel = task.periods.panel
    if not panel.spec.hierarchy:
        return [blend.intervals.compute_errors(points, panel, origins, task.horizon)]
    is_total = mark_total_windows(panel, origins)
    # An outage in one series is one in its totals, and may leave them no window.
    return [
        blend.intervals.compute_errors(points[mask], panel, origins[mask], task.horizon)
        for mask in (~is_total, is_total if is_total.any() else ~is_total)
    ]


def _compute_short_history_errors(task: Task, blend: Blend, tools: ExecutionContext) -> Errors:
    """Return the errors on validation windows with histories truncated like a new series'."""
    panel, origins, horizon = task.periods.panel, task.validation_origins, task.horizon
    origins = origins[:: choose_stride(len(origins), _SHORT_WINDOWS, horizon.season)]
    max_length = max((blend.min_history or blend.required_steps) - 1, 1)
    lengths = np.minimum(max_length - np.arange(len(origins)) % max_length, panel.ages[origins])
    truncated = panel.select_ranges(origins - lengths, lengths, lengths + horizon.reach)
    points = blend.predict_base_points(truncated, truncated.ends, tools)
    return blend.intervals.compute_errors(points, truncated, truncated.ends, horizon)
