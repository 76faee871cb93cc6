"""The curves, confusion matrix and residuals that the report plots for an evaluation."""

from typing import Any

import numpy as np

from woodlot.learning.predictions import (
    ModelDescription,
    PredictionResult,
    compute_rankings,
    get_positive_index,
)
from woodlot.learning.regression_metrics import compute_rates

_CURVE_POINTS = 120
_MAX_CURVES = 6
_MAX_CONFUSION_CLASSES = 30
_SCATTER_POINTS = 600
_LIFT_BANDS = 10


def compute_figures(model: ModelDescription, predictions: PredictionResult) -> dict[str, Any]:
    """Return the plot data of `predictions`, whose weights must be positive.

    The confusion matrix holds sums of weights.
    """
    if model.task == "classify":
        return _compute_class_figures(model, predictions)
    return _compute_residual_figures(predictions)


def _sum_by_class(predictions: PredictionResult, class_count: int) -> list[np.ndarray]:
    """The weight of each class's true positives, of its rows, and of the rows predicted as it."""
    y_true, predicted, weights = predictions.y_true, predictions.predicted, predictions.row_weights
    return [
        np.bincount(predicted, weights * (y_true == predicted), class_count),
        np.bincount(y_true[y_true >= 0], weights[y_true >= 0], class_count),
        np.bincount(predicted, weights, class_count),
    ]


def _compute_class_figures(
    model: ModelDescription, predictions: PredictionResult
) -> dict[str, Any]:
    assert predictions.probabilities is not None
    labels = [str(label) for label in model.classes]
    true_positives, support, predicted_totals = _sum_by_class(predictions, len(labels))
    row_counts = np.bincount(predictions.y_true[predictions.y_true >= 0], minlength=len(labels))
    per_class = [
        {
            "label": label,
            "rows": int(row_counts[i]),
            "precision": float(true_positives[i] / predicted_totals[i])
            if predicted_totals[i]
            else None,
            "recall": float(true_positives[i] / support[i]) if support[i] else None,
            "f1": float(2 * true_positives[i] / (support[i] + predicted_totals[i]))
            if support[i] + predicted_totals[i]
            else None,
        }
        for i, label in enumerate(labels)
    ]
    rankings = compute_rankings(model, predictions)
    roc, precision_recall = {}, {}
    for index in sorted(rankings, key=lambda index: -support[index])[:_MAX_CURVES]:
        ranking = rankings[index]
        precision, recall = ranking.compute_precision_recall()
        false_rate = ranking.negatives.cumsum() / ranking.negatives.sum()
        roc[labels[index]] = _downsample_curve(np.r_[0, false_rate], np.r_[0, recall])
        precision_recall[labels[index]] = _downsample_curve(
            np.r_[0, recall], np.r_[precision[0], precision]
        )
    positive = get_positive_index(model)
    if positive is None:
        confidence = predictions.probabilities.max(axis=1)
        is_correct = predictions.probabilities.argmax(axis=1) == predictions.y_true
    else:
        confidence, is_correct = (
            predictions.probabilities[:, positive],
            predictions.y_true == positive,
        )
    bin_indices = np.minimum((confidence * 10).astype(int), 9)
    calibration = [
        [
            float(np.average(values[mask], weights=predictions.row_weights[mask]))
            for values in (confidence, is_correct)
        ]
        for mask in (bin_indices == i for i in np.unique(bin_indices))
    ]
    return {
        "per_class": per_class,
        "confusion": _compute_confusion_matrix(labels, predictions, support - true_positives),
        "roc": roc,
        "precision_recall": precision_recall,
        "calibration": {
            "the likeliest class" if positive is None else labels[positive]: calibration
        },
        "calibration_rows": np.unique(bin_indices, return_counts=True)[1].tolist(),
    }


def _compute_confusion_matrix(
    labels: list[str], predictions: PredictionResult, misses: np.ndarray
) -> dict[str, Any]:
    """Return the matrix of the classes with the most `misses`. The rest share a last row."""
    selected_classes = np.sort(np.argsort(-misses, kind="stable")[:_MAX_CONFUSION_CLASSES])
    matrix_indices = np.full(len(labels) + 1, len(selected_classes))
    matrix_indices[selected_classes] = np.arange(len(selected_classes))
    names = [labels[i] for i in selected_classes]
    if len(selected_classes) < len(labels) or (predictions.y_true < 0).any():
        names.append("(all others)")
    cells = matrix_indices[predictions.y_true] * len(names) + matrix_indices[predictions.predicted]
    counts = np.bincount(cells, predictions.weights, len(names) ** 2).reshape(len(names), -1)
    return {"labels": names, "counts": counts.tolist()}


def _downsample_curve(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
    """Return points at equal arc lengths along the curve `x`, `y`."""
    arc_lengths = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    indices = np.unique(
        np.searchsorted(arc_lengths, np.linspace(0, arc_lengths[-1], _CURVE_POINTS))
    )
    indices = np.union1d(np.minimum(indices, len(x) - 1), [len(x) - 1])
    return np.round(np.column_stack([x[indices], y[indices]]), 4).tolist()


def _compute_residual_figures(predictions: PredictionResult) -> dict[str, Any]:
    residuals = predictions.y_true - predictions.predicted
    cumulative = predictions.row_weights.cumsum()
    sample_indices = np.unique(
        cumulative.searchsorted(np.linspace(0, cumulative[-1], _SCATTER_POINTS))
    )
    weights = (
        None if predictions.weights is None else predictions.weights / predictions.weights.mean()
    )
    if weights is None:
        low, high = np.quantile(residuals, [0.005, 0.995])
    else:  # NumPy has no other method for weights.
        low, high = np.quantile(residuals, [0.005, 0.995], method="inverted_cdf", weights=weights)
    counts, edges = np.histogram(residuals, 30, (low, high), weights=weights)
    return {
        "predicted_against_true": np.column_stack([predictions.predicted, predictions.y_true])[
            sample_indices
        ].tolist(),
        "residuals": {"counts": counts.tolist(), "edges": edges.tolist()},
        "lift": _compute_lift(predictions),
    }


def _compute_lift(predictions: PredictionResult) -> dict[str, list[float]]:
    """Return the true and predicted rate in bands of equal exposure, by rising predicted rate.

    Rows with equal predicted rates share a band, so that their order in the table shows no lift.
    """
    weights, exposures = predictions.row_weights, predictions.exposures
    sizes = weights if exposures is None else weights * exposures
    levels = np.unique(compute_rates(predictions.predicted, exposures), return_inverse=True)[1]
    level_sizes = np.bincount(levels, sizes)
    middles = (level_sizes.cumsum() - level_sizes / 2) / (level_sizes.sum() or 1)
    bands = np.minimum(middles * _LIFT_BANDS, _LIFT_BANDS - 1).astype(np.intp)[levels]
    totals = np.bincount(bands, sizes)
    return {
        name: (np.bincount(bands, weights * values)[totals > 0] / totals[totals > 0]).tolist()
        for name, values in (("true", predictions.y_true), ("predicted", predictions.predicted))
    }
