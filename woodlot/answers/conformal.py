"""Split conformal intervals, which are wider where the model's errors are larger."""

import math

import numpy as np

from woodlot.answers.calibration import Curve

_MAX_BANDS, _ROWS_PER_BAND = 10, 200


def compute_min_rows(level: float) -> int:
    """Return the fewest rows whose extreme errors can reach the coverage `level`."""
    return math.ceil(2 / (1 - level) - 1e-9) - 1


def fit_offsets(
    predicted: np.ndarray, y_true: np.ndarray, weights: np.ndarray, level: float
) -> tuple[Curve, Curve]:
    """Return the curves to add to a prediction for its lower and upper bound at `level`."""
    errors = y_true - predicted
    error_scale = _fit_error_scale(predicted, np.abs(errors))
    scores, quantile_level = errors / error_scale(predicted), (1 + level) / 2
    low, high = (
        -_compute_conformal_quantile(-scores, weights, quantile_level),
        _compute_conformal_quantile(scores, weights, quantile_level),
    )
    # Widen slightly, so that rounding cannot exclude an error equal to the quantile.
    slack = 1e-9 * (high - low)
    return Curve(error_scale.x, (low - slack) * error_scale.y), Curve(
        error_scale.x, (high + slack) * error_scale.y
    )


def _fit_error_scale(predicted: np.ndarray, absolute_errors: np.ndarray) -> Curve:
    """Return the mean absolute error, in equal-count bands of `predicted`."""
    band_count = min(_MAX_BANDS, max(1, len(absolute_errors) // _ROWS_PER_BAND))
    edges = np.sort(predicted)[np.arange(1, band_count) * len(absolute_errors) // band_count]
    band_indices = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    x, y = (
        np.bincount(band_indices, values) / np.bincount(band_indices)
        for values in (predicted, absolute_errors)
    )
    if len(x) < 2 or not y.any() or (np.diff(x) <= 0).any():
        return Curve(np.array([0.0, 1.0]), np.ones(2))
    return Curve(x, np.maximum(y, 1e-3 * y.max()))


def _compute_conformal_quantile(scores: np.ndarray, weights: np.ndarray, level: float) -> float:
    """Count the future row as one more sample, which is what guarantees the coverage."""
    order = np.argsort(scores, kind="stable")
    index = weights[order].cumsum().searchsorted(level * (len(scores) + 1) - 1e-9)
    return float(scores[order[min(int(index), len(scores) - 1)]])
