"""Chooses the best method, or a blend, on the validation windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.forecast.evaluation import demand
from woodlot.forecast.evaluation.groups import mark_seasonal
from woodlot.forecast.task import Task, Trial
from woodlot.schemas.stages.forecast import HOLIDAY_METHODS
from woodlot.units import format_metric

PER_SERIES_METHODS = ("chronos", "ets", "arima", "mstl", "theta", "croston")
"""The methods that take a fit or a large network's pass for each series, slowest first."""
_MAX_UNPRUNED_SERIES = 2000
_MAX_PRUNING_LOSS = 0.005
"""The fraction by which a blend's error may rise when it drops per-series methods."""
_MAX_PICKS = 5
_METHOD_PENALTY = 0.003
"""The fraction of the error that each added method must save, as it costs time to refit and run."""
_MIN_WINDOWS, _MIN_SERIES = 30, 10
_FULL_SAMPLE_SIZE = 80
"""From this effective sample size, the weights are not shrunk."""
_BASE_EXPONENT, _EXPONENT_PER_SAMPLE = 3, 0.2
"""A method's prior weight is its error to the power -(base + per sample × sample size)."""
_MIN_WEIGHT = 0.05


@dataclass(frozen=True)
class Selection:
    weights: np.ndarray
    """(series kind, trial), as in `Blend.weights`."""
    table: list[dict[str, Any]]
    """For each kind of series in the windows, each trial's `error` and `weight`."""


def select_methods(task: Task, trials: Sequence[Trial], points: np.ndarray) -> Selection:
    """Return the blend weights of `trials`, given their clipped forecasts `points`."""
    errors = task.compute_scaled_errors(points).transpose(0, 1, 3, 2)
    # A trial that lacks the history for a window is credited with the mean error of the others.
    with np.errstate(invalid="ignore"):
        mean_errors = np.nansum(errors, axis=0) / (~np.isnan(errors)).sum(axis=0)
    errors = np.where(np.isnan(errors), mean_errors, errors)
    is_blended, weights_by_kind, table = task.settings.model == "auto", {}, []
    for name, mask in _group_windows(task, len(trials) > 1).items():
        kind_errors = errors[:, mask].reshape(len(trials), -1)
        kind_errors = kind_errors[:, ~np.isnan(kind_errors).any(axis=0)]
        weights = _select_greedily(task, kind_errors, _MAX_PICKS if is_blended else 1)
        if is_blended:
            weights = _shrink_weights(task, trials, kind_errors, weights, mask)
        if is_blended and task.series.series > _MAX_UNPRUNED_SERIES:
            weights = _prune_per_series_methods(task, trials, kind_errors, weights)
        weights_by_kind[name] = weights
        lines = [
            (trial.label, kind_errors[index], weights[index]) for index, trial in enumerate(trials)
        ]
        lines += [("blend", _blend_errors(weights, kind_errors), 1)] * int((weights > 0).sum() > 1)
        entries: list[dict[str, Any]] = [
            {
                "series": name,
                "method": label,
                "error": task.compute_loss(trial_errors),
                "weight": float(weight),
            }
            for label, trial_errors, weight in lines
        ]
        table += sorted(entries, key=lambda line: line["error"])
    regular, *_ = weights_by_kind.values()
    intermittent = weights_by_kind.pop("intermittent", regular)
    short_weights = (regular + intermittent) / 2
    needs_no_history = np.array([trial.method.required_steps == 0 for trial in trials])
    if needs_no_history.any() and task.series.spec.series:  # Only trees generalise to a new series.
        short_weights = (
            short_weights * needs_no_history
            if short_weights[needs_no_history].any()
            else np.eye(len(trials))[needs_no_history.argmax()]
        )
    rows = [short_weights / short_weights.sum(), regular, intermittent]
    return Selection(np.array([*rows, *list(weights_by_kind.values())[1:]]), table)


def _group_windows(task: Task, separates_seasonal: bool) -> dict[str, np.ndarray]:
    """Return an (origin, target) mask for each kind of series that has enough windows."""
    panel, origins = task.periods.panel, task.validation_origins
    is_regular = demand.compute_grades(panel, origins, task.horizon) == 0
    masks = {"regular": is_regular, "intermittent": ~is_regular}
    if min(mask.sum() for mask in masks.values()) < _MIN_WINDOWS:
        masks = {"all": np.ones_like(is_regular)}
    if separates_seasonal:
        is_seasonal = is_regular & mark_seasonal(panel, origins, task.horizon)
        other = masks.get("regular", np.True_) & ~is_seasonal
        if min(_count_series(task, mask) for mask in (is_seasonal, other)) >= _MIN_SERIES:
            masks.pop("all", None)
            name = "seasonal" if task.horizon.season > 1 else "trending"
            masks = {"regular": other} | masks | {"regular": other, name: is_seasonal}
    return masks


def _count_series(task: Task, mask: np.ndarray) -> int:
    origins = task.validation_origins[mask.any(axis=1)]
    return len(np.unique(task.periods.panel.series_indices[origins]))


def _shrink_weights(
    task: Task, trials: Sequence[Trial], errors: np.ndarray, weights: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return `weights` moved towards a prior that is the more equal, the fewer the windows are.

    The effective sample size is the number of disjoint windows in time, times the square root of
    the number of series: series that are observed at the same time are not independent.
    """
    window_count = task.count_disjoint_windows(task.validation_origins[mask.any(axis=1)])
    sample_size = window_count * _count_series(task, mask) ** 0.5
    losses = np.array([task.compute_loss(trial_errors) for trial_errors in errors])
    # A method that cannot read the known covariates or holidays would dilute their effect.
    is_eligible = np.array([bool(trial.method.future) for trial in trials])
    if task.series.spec.holidays:
        is_eligible = np.array([trial.method.name in HOLIDAY_METHODS for trial in trials])
    is_eligible |= ~is_eligible.any()
    best_trials = {
        trials[index].method.name: index
        for index in (-losses).argsort(kind="stable")
        if is_eligible[index]
    }
    indices, prior = list(best_trials.values()), np.zeros(len(trials))
    if not losses.min():
        return weights
    exponent = _BASE_EXPONENT + _EXPONENT_PER_SAMPLE * sample_size
    prior[indices] = (losses[indices].min() / losses[indices]) ** exponent
    confidence = min(sample_size / _FULL_SAMPLE_SIZE, 1)
    shrunk = confidence * weights + (1 - confidence) * prior / prior.sum()
    shrunk[shrunk < _MIN_WEIGHT] = 0
    return np.asarray(shrunk / shrunk.sum())


def _prune_per_series_methods(
    task: Task, trials: Sequence[Trial], errors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return `weights` without the per-series methods that barely lower the blend's `errors`.

    On many series, such a method takes longer than all the rest, however small its weight is.
    """
    max_loss = (1 + _MAX_PRUNING_LOSS) * task.compute_loss(_blend_errors(weights, errors))
    for name in PER_SERIES_METHODS:
        pruned = weights * [trial.method.name != name for trial in trials]
        if pruned.any():
            pruned /= pruned.sum()
            if task.compute_loss(_blend_errors(pruned, errors)) <= max_loss:
                weights = pruned
    return weights


def _blend_errors(weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.asarray(
        sum(weight * trial_errors for weight, trial_errors in zip(weights, errors, strict=True))
    )


def _select_greedily(task: Task, errors: np.ndarray, picks: int) -> np.ndarray:
    """Return weights by Caruana's ensemble selection: add the best trial, with replacement."""
    counts, total = np.zeros(len(errors)), np.zeros(errors.shape[1])
    best = np.inf, counts
    for pick_count in range(1, picks + 1):
        costs = [
            task.compute_loss((total + trial_errors) / pick_count)
            * (1 + _METHOD_PENALTY * (np.count_nonzero(counts) + (not counts[index])))
            for index, trial_errors in enumerate(errors)
        ]
        counts[index := int(np.argmin(costs))] += 1
        total += errors[index]
        if costs[index] < best[0] * (1 - 1e-9):
            best = costs[index], counts / pick_count
    return best[1]


def format_table(table: Sequence[dict[str, Any]]) -> str:
    """Return the trials in `table` as aligned text, grouped by kind of series."""
    lines, width = [], max(len(entry["method"]) for entry in table)
    for kind in dict.fromkeys(entry["series"] for entry in table):
        lines.append(f"{f'{kind} series':<{width + 2}}  {'error':>7}  weight")
        for entry in (entry for entry in table if entry["series"] == kind):
            weight = f"{entry['weight']:.0%}" * (entry["weight"] > 0 and entry["method"] != "blend")
            line = f"  {entry['method']:<{width}}  {format_metric(entry['error']):>7}  {weight:>6}"
            lines.append(line.rstrip())
    return "\n".join(lines)
