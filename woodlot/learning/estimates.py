"""Estimates the metrics that apply to a model's predictions, by name."""

from dataclasses import replace

import numpy as np

from woodlot.learning import metrics
from woodlot.learning.metrics import Estimate
from woodlot.learning.predictions import (
    ModelDescription,
    PredictionResult,
    compute_rankings,
    get_loss_parameters,
    get_positive_index,
)
from woodlot.learning.regression_metrics import LossParameters, compute_row_losses, estimate_gini
from woodlot.schemas.metrics import LOSS_METRICS
from woodlot.schemas.stages.losses import LOG_LINK_LOSSES

_RANKING_METRICS = {
    "auc": metrics.estimate_auc,
    "average_precision": metrics.estimate_average_precision,
}


def estimate_metrics(
    model: ModelDescription, predictions: PredictionResult, needed: str | None = None
) -> dict[str, Estimate]:
    """Return the metrics of `predictions` by name, or nothing if no row has a positive weight.

    With `needed`, other metrics may be omitted. A number has the metric of its own loss, and any
    others that are `needed` or in its `scored_by`.
    """
    predictions = predictions.drop_zero_weights()
    if not len(predictions.y_true):
        return {}
    if predictions.weights is not None:  # So that no squared weight overflows.
        predictions = replace(predictions, weights=predictions.weights / predictions.weights.max())
    y_true, predicted, weights = predictions.y_true, predictions.predicted, predictions.row_weights
    if model.task != "classify":
        errors = _estimate_loss_metrics(model, predictions, needed)
        if predictions.bounds is not None:
            lower, upper = predictions.bounds.T
            errors["coverage"] = metrics.estimate_proportion(
                (lower <= y_true) & (y_true <= upper), weights
            )
            errors["interval_width"] = metrics.estimate_mean(upper - lower, weights)
        return errors

    def is_needed(*names: str) -> bool:
        return needed is None or needed in names

    is_hit, results = y_true == predicted, {}
    if is_needed("accuracy"):
        results["accuracy"] = metrics.estimate_proportion(is_hit, weights)
    if is_needed("balanced_accuracy") and (is_known := y_true >= 0).any():
        results["balanced_accuracy"] = metrics.estimate_balanced_accuracy(
            y_true[is_known], is_hit[is_known], weights[is_known]
        )
    if is_needed(*_RANKING_METRICS) and (
        rankings := [*compute_rankings(model, predictions).values()]
    ):
        results |= {
            name: estimate(rankings)
            for name, estimate in _RANKING_METRICS.items()
            if is_needed(name)
        }
    if is_needed("precision", "recall") and (positive := get_positive_index(model)) is not None:
        for name, mask in (("precision", predicted == positive), ("recall", y_true == positive)):
            if mask.any():
                results[name] = metrics.estimate_proportion(is_hit[mask], weights[mask])
    if is_needed("log_loss"):
        losses = metrics.compute_log_losses(predictions.get_true_class_probabilities())
        results["log_loss"] = metrics.estimate_mean(losses, weights)
    return results


def compute_losses(
    metric: str, loss: LossParameters, predictions: PredictionResult
) -> np.ndarray | None:
    """Return each row's term of `metric`, one of `LOSS_METRICS`, or None if it has none."""
    has_quantiles = metric == "pinball_loss" and predictions.quantiles is not None
    predicted = predictions.quantiles if has_quantiles else predictions.predicted[:, None]
    return compute_row_losses(metric, loss, predictions.y_true, np.asarray(predicted))


def _estimate_loss_metrics(
    model: ModelDescription, predictions: PredictionResult, needed: str | None
) -> dict[str, Estimate]:
    """The metric of the model's own loss comes first, as a summary's headline."""
    loss, weights = get_loss_parameters(model), predictions.row_weights
    results = metrics.estimate_regression_metrics(
        predictions.y_true, predictions.predicted, weights
    )
    gini = ["gini"] * (loss.name in LOG_LINK_LOSSES and needed is None)
    for name in (loss.metric, *gini, *model.describe().get("scored_by", ()), needed):
        estimate = results.get(str(name))
        if name == "gini" and not estimate:
            estimate = estimate_gini(
                predictions.y_true, predictions.predicted, weights, predictions.exposures
            )
        elif name in LOSS_METRICS.values() and not estimate:
            losses = compute_losses(str(name), loss, predictions)
            estimate = None if losses is None else metrics.estimate_mean(losses, weights)
        if estimate:
            results[str(name)] = estimate
    is_headline = loss.name != "squared" and loss.metric in results
    return {loss.metric: results[loss.metric]} | results if is_headline else results
