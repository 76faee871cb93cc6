"""Scores a model's predictions against the true values: metrics, baseline and plot data."""

from dataclasses import replace
from typing import Any

import numpy as np

from woodlot.learning import metrics
from woodlot.learning.estimates import compute_losses, estimate_metrics
from woodlot.learning.metrics import Estimate
from woodlot.learning.predictions import (
    ModelDescription,
    PredictionResult,
    compute_rankings,
    get_loss_parameters,
    get_positive_index,
)
from woodlot.models.figures import compute_figures
from woodlot.schemas.columns import Label
from woodlot.schemas.metrics import LOSS_METRICS
from woodlot.schemas.summary import Scores

_MAX_JACKKNIFE_ROWS = 20_000
_UNBOUNDED_METRICS = ("log_loss", "interval_width", *LOSS_METRICS.values())


def build_scorecard(model: ModelDescription, predictions: PredictionResult) -> Scores:
    """Return the metrics, intervals, baseline metrics and plot data of `predictions`."""
    description, predictions = model.describe(), predictions.drop_zero_weights()
    results = estimate_with_clusters(model, predictions)
    baseline, baseline_description = _build_baseline(
        model, description.get("baseline"), predictions
    )
    return {
        "metrics": {name: estimate.value for name, estimate in results.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in results.items()},
        "baseline": {
            name: estimate.value for name, estimate in estimate_metrics(model, baseline).items()
        },
        "baseline_is": baseline_description,
        "figures": compute_figures(model, predictions),
    }


def estimate_with_clusters(
    model: ModelDescription, predictions: PredictionResult
) -> dict[str, Estimate]:
    """Return `estimate_metrics`, with intervals widened by a jackknife over the rows' clusters."""
    predictions = predictions.drop_zero_weights()
    results, clusters = estimate_metrics(model, predictions), predictions.clusters
    if clusters is None or len(np.unique(clusters)) < 2:
        return results
    for name, values in compute_replicates(model, predictions, clusters).items():
        floor = {"r2": -np.inf, "gini": -1.0}.get(name, 0.0)
        ceiling = np.inf if name in _UNBOUNDED_METRICS else 1.0
        results[name] = metrics.widen_interval(results[name], values, floor, ceiling)
    return results


def compute_replicates(
    model: ModelDescription,
    predictions: PredictionResult,
    groups: np.ndarray,
    needed: str | None = None,
) -> dict[str, list[float]]:
    """Return each metric's value per group, scaled so their deviation is its standard error."""
    distinct, groups = np.unique(groups, return_inverse=True)
    group_count = len(distinct)
    # A jackknife omits each group in turn. Scoring each group alone costs a twentieth as much, but
    # needs every class in every group.
    use_single_groups = len(groups) > _MAX_JACKKNIFE_ROWS
    if use_single_groups and model.classes:
        present = np.unique((predictions.y_true.astype(np.int64) + 1) * group_count + groups)
        use_single_groups = len(present) == group_count * len(np.unique(predictions.y_true))
    results = [
        estimate_metrics(model, predictions[(groups == item) == use_single_groups], needed)
        for item in range(group_count)
    ]
    scale = (group_count - 1) ** (-0.5 if use_single_groups else 0.5)
    return {
        name: [item[name].value * scale for item in results]
        for name in results[0]
        if all(name in item for item in results)
    }


def find_insignificant_metric(model: ModelDescription, predictions: PredictionResult) -> str | None:
    """Return the metric on which `model` does not significantly beat the baseline, or None."""
    predictions = predictions.drop_zero_weights()
    if model.task == "classify" and (
        rankings := list(compute_rankings(model, predictions).values())
    ):
        return None if metrics.is_better_than_chance(rankings) else "auc"
    baseline = _build_baseline(model, model.describe().get("baseline"), predictions)[0]
    if model.task == "classify":  # The rows are of one class, which leaves nothing to rank.
        correct = [
            (predictions.predicted == predictions.y_true).astype(float)
            for predictions in (predictions, baseline)
        ]
        name, gains = "accuracy", correct[0] - correct[1]
    else:
        name = (loss := get_loss_parameters(model)).metric
        errors, baseline_errors = (
            compute_losses(name, loss, item) for item in (predictions, baseline)
        )
        if errors is None or baseline_errors is None:
            return None
        gains = baseline_errors - errors
    is_proven = (
        len(gains) > 1 and metrics.estimate_mean(gains, predictions.weights, -np.inf).low > 0
    )
    return None if is_proven else name


def get_positive_label(model: ModelDescription) -> Label | None:
    """Return the label of the positive class of `model`, or None."""
    index = get_positive_index(model)
    return None if index is None else model.classes[index]


def _build_baseline(
    model: ModelDescription, training_prior: Any, predictions: PredictionResult
) -> tuple[PredictionResult, str]:
    """Return constant predictions from `training_prior`, else from these rows, and a label."""
    y_true, weights = predictions.y_true, predictions.weights
    row_count, has_prior = len(y_true), training_prior is not None
    if model.task != "classify":
        constant = PredictionResult(
            y_true, y_true, weights=weights, exposures=predictions.exposures
        )
        loss = get_loss_parameters(model)
        if loss.name in ("absolute", "huber", "quantile"):
            levels = np.quantile(y_true, loss.quantiles, method="inverted_cdf", weights=weights)
            quantiles = np.broadcast_to(levels, (row_count, len(levels)))
            central = quantiles[:, np.abs(np.array(loss.quantiles) - 0.5).argmin()]
            name = "median" if loss.quantiles == (0.5,) else "quantile" + "s" * (len(levels) > 1)
            return replace(constant, predicted=central, quantiles=quantiles), f"these rows' {name}"
        if (exposures := predictions.exposures) is not None and exposures.any():
            rate = np.average(y_true, weights=weights) / np.average(exposures, weights=weights)
            return replace(constant, predicted=rate * exposures), "these rows' mean rate"
        mean = float(training_prior if has_prior else np.average(y_true, weights=weights))
        source = "the training rows'" if has_prior else "these rows'"
        return replace(constant, predicted=np.full(row_count, mean)), f"{source} mean"
    if not has_prior:
        totals = np.bincount(y_true + 1, weights, len(model.classes) + 1)[1:]
        training_prior = totals / (totals.sum() or 1)
    fractions = np.array(
        list(training_prior.values()) if isinstance(training_prior, dict) else training_prior,
        dtype=float,
    )
    majority_class, probabilities = (
        int(fractions.argmax()),
        np.broadcast_to(fractions, (row_count, len(fractions))),
    )
    constant = PredictionResult(
        y_true, np.full(row_count, majority_class), probabilities, weights=weights
    )
    source_name = "training" if has_prior else "these rows"
    return (
        constant,
        f'always "{model.classes[majority_class]}", the commonest class in {source_name}',
    )
