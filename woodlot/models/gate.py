"""Tests whether a new model beats the current one, on rows that neither was trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from woodlot import notices
from woodlot.data.table import Table
from woodlot.errors import InputError, NoComparableRowsError
from woodlot.executor import Executor
from woodlot.learning.estimates import estimate_metrics
from woodlot.learning.predictions import PredictionResult, ScoringSpec, get_loss_parameters
from woodlot.models import evaluation
from woodlot.models.gate_rows import select_gate_rows
from woodlot.models.interface import Forecaster, Model
from woodlot.models.pairing import assign_by_time
from woodlot.models.scorecard import get_positive_label
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.leaderboard import GROUPS
from woodlot.schemas.metrics import LOWER_IS_BETTER, depends_on_positive_class, get_default_metric
from woodlot.schemas.stages.register import Gate
from woodlot.units import format_metric


@dataclass(frozen=True)
class GateResult:
    passed: bool
    finding: str
    rows: int
    new: float | None = None
    current: float | None = None
    least_gain: float | None = None
    """The gain is at least this, with 95% confidence."""


def compare_on_table(
    gate: Gate,
    new: str,
    current: str,
    table: Table,
    trained_on: Sequence[Table],
    rule: HoldoutRule,
    executor: Executor,
) -> GateResult:
    """Return the result of `gate` for the models in the directories `new` and `current`.

    They are compared on the rows of `table` that `rule` separates from `trained_on`.
    """
    try:
        groups, description = select_gate_rows(table, trained_on, rule)
    except NoComparableRowsError as error:
        return report_inconclusive(str(error), 0)
    with notices.collect():
        results = [
            evaluation.predict_for_evaluation(model_directory, table, executor)[:2]
            for model_directory in (new, current)
        ]
    (new_model, new_result), (current_model, current_result) = results
    settings = new_model.describe().get("settings") or {}
    metric = gate.metric or get_default_metric(new_model.task, settings)
    gate = gate.model_copy(update={"metric": metric})
    # Both are scored with the new model's loss parameters and exposures.
    exposures = current_result.exposures if new_result.exposures is None else new_result.exposures
    scored = [
        (ScoringSpec.from_model(model, settings=settings), replace(result, exposures=exposures))
        for model, result in results
    ]
    if reason := _find_incomparable_reason(metric, new_model, current_model):
        return report_inconclusive(reason, int((groups >= 0).sum()))
    return run_paired_test(
        gate,
        lambda mask: [_compute_metric(metric, *result, mask) for result in scored],
        groups,
        description,
    )


def compare_on_series(gate: Gate, new: Model, current: Model, series: str) -> GateResult:
    """Return the result of `gate` for two forecasters, on the stored `series`."""
    if not (isinstance(new, Forecaster) and isinstance(current, Forecaster)):
        raise InputError("One of them cannot forecast, so it cannot be tested on a series.")
    try:
        errors, window_starts, description = new.errors_beside(current, series, GROUPS)
    except NoComparableRowsError as error:
        return report_inconclusive(str(error), 0)
    gate = gate.model_copy(update={"metric": gate.metric or "mae"})
    power = 2 if gate.metric == "rmse" else 1

    def compute_errors(mask: np.ndarray) -> list[float]:
        return [
            float(np.nanmean(np.abs(model_errors[mask]) ** power) ** (1 / power))
            for model_errors in errors
        ]

    # Errors are autocorrelated, so each jackknife group is a contiguous time range.
    return run_paired_test(gate, compute_errors, assign_by_time(window_starts), description)


def run_paired_test(
    gate: Gate,
    compute_values: Callable[[np.ndarray], list[float]],
    groups: np.ndarray,
    description: str,
) -> GateResult:
    """Return the result of `gate` by a paired jackknife, which works for any metric.

    `compute_values` returns the new and the current model's metric on the rows of a mask. `groups`
    has each row's jackknife group, or -1 to exclude it.
    """
    is_usable = groups >= 0
    row_count = int(is_usable.sum())
    full_values, replicates = (
        compute_values(is_usable),
        [
            compute_values(is_usable & (groups != omitted_group))
            for omitted_group in np.unique(groups[is_usable])
        ],
    )
    if np.isnan(full_values).all():
        raise InputError(f'These models have no metric "{gate.metric}" here. Choose another.')
    sign = -1 if gate.metric in LOWER_IS_BETTER else 1
    gain, gains = (
        sign * (full_values[0] - full_values[1]),
        [sign * (new_value - current_value) for new_value, current_value in replicates],
    )
    degrees_of_freedom = len(gains) - 1
    lower_bound = float(
        gain - stdtrit(degrees_of_freedom, 0.95) * np.sqrt(degrees_of_freedom * np.var(gains))
    )
    if np.isnan(lower_bound):
        return report_inconclusive(
            f"{gate.metric} cannot be tested on {description}: a class is too rare", row_count
        )
    passed = (
        lower_bound > gate.min_gain
        if gate.min_gain < 0
        else lower_bound > 0 and gain >= gate.min_gain
    )
    if gate.min_gain < 0 and lower_bound <= 0:
        allowed = "within" if passed else "beyond"
        outcome = (
            f"a loss of up to {format_metric(-lower_bound)} with 95% confidence, {allowed} min_gain"
        )
    elif gain <= 0:
        outcome = "no gain"
    elif lower_bound <= 0:
        outcome = f"a gain of {format_metric(gain)} could be chance"
    elif gain < gate.min_gain:
        outcome = f"a gain of {format_metric(gain)} is under min_gain"
    else:
        outcome = (
            f"a gain of {format_metric(gain)}, at least {format_metric(lower_bound)} with 95% "
            f"confidence"
        )
    finding = (
        f"{gate.metric} {format_metric(full_values[0])} against {format_metric(full_values[1])} "
        f"on {description}: {outcome}"
    )
    return GateResult(passed, finding, row_count, full_values[0], full_values[1], lower_bound)


def report_inconclusive(finding: str, row_count: int) -> GateResult:
    """Warn with `finding`, and return a failed result on `row_count` rows."""
    notices.warn("gate_unsure", f"The gate does not promote the model, because {finding}.")
    return GateResult(False, finding, row_count)


def _compute_metric(
    metric: str, model: ScoringSpec, predictions: PredictionResult, mask: np.ndarray
) -> float:
    metric_estimates = estimate_metrics(model, predictions[mask], metric)
    return metric_estimates[metric].value if metric in metric_estimates else float("nan")


def _find_incomparable_reason(metric: str, new: Model, current: Model) -> str | None:
    """Return why the two models' values of `metric` are not comparable, or None."""
    if new.task != current.task:
        return f"the new model's task is to {new.task}, and the current one's to {current.task}"
    levels = [get_loss_parameters(model).quantiles for model in (new, current)]
    if metric == "pinball_loss" and len(levels[1]) > 1 and levels[0] != levels[1]:
        return "the new model has the quantiles {}, and the current one {}".format(
            *map(list, levels)
        )
    new_label, current_label = get_positive_label(new), get_positive_label(current)
    if depends_on_positive_class(metric, len(new.classes)) and new_label != current_label:
        names = [
            "all classes" if label is None else f'"{label}"' for label in (new_label, current_label)
        ]
        return f"the new model's {metric} is of {names[0]}, and the current one's of {names[1]}"
    return None
