"""Curves from a class's raw probability to its observed frequency.

Both kinds are strictly increasing, which preserves the row order and the AUC, and neither reaches 0
or 1. Every machine fits the same curve: sums have a fixed order, and `exp` and `log` are computed
as series, because NumPy's last digit varies by processor.
"""

import math

import numpy as np

from woodlot.answers.calibration import Curve

_LOG_2 = 0.6931471805599453
_RAW_FRACTION = 1e-6
"""This fraction of the raw probability is mixed in, so that no segment is flat."""
_SMOOTHING_VALUES = (1e-6, 1e-3, 1e-2, 1e-1, 1.0)
_MAX_NEWTON_STEPS = 40


def fit_isotonic(raw: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> Curve:
    """Return a curve through the step midpoints of the isotonic regression on `raw`."""
    from scipy.optimize import isotonic_regression  # Takes 0.5 s; rarely needed.

    values, value_indices = np.unique(raw, return_inverse=True)
    sums = np.array(
        [np.bincount(value_indices, weights * terms) for terms in (1, is_positive, raw)]
    )
    for prior in (0.0, 0.5):  # A half-row prior keeps a small, pure step from 0 or 1.
        rates = (sums[1] + prior) / (sums[0] + 2 * prior)
        starts = isotonic_regression(rates, weights=sums[0]).blocks[:-1]
        step = np.searchsorted(starts, np.arange(sums.shape[1]), "right") - 1
        sums = np.array([np.bincount(step, terms) for terms in sums])
    middles, first_indices = np.unique(
        np.clip(sums[2] / sums[0], *values[[0, -1]]), return_index=True
    )
    rates = np.maximum.accumulate((sums[1] + 0.5) / (sums[0] + 1))[first_indices]
    x, first_indices = np.unique(np.r_[0.0, middles, 1.0], return_index=True)
    return _build_increasing_curve(x, np.r_[rates[0], rates, rates[-1]][first_indices])


def fit_sigmoid(raw: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> Curve:
    """Return Platt's logistic fit on log((p + s) / (1 - p + s)), with the best `s`.

    A small `s` gives the log-odds of `raw`, which suit boosting. A large one gives the probability
    itself, which suits a forest, with its many predictions of exactly 0.
    """
    x = _choose_knots(raw)
    indices, fractions = Curve(x, x).locate_values(raw)
    knot_indices, knot_weights = (
        np.r_[indices, indices + 1],
        np.r_[weights * (1 - fractions), weights * fractions],
    )
    row_weights, positive_weights = (
        np.bincount(knot_indices, knot_weights * item, len(x))
        for item in (1, np.tile(is_positive, 2))
    )
    positive_total, negative_total = (
        math.fsum(positive_weights),
        math.fsum(row_weights - positive_weights),
    )
    positive_weights = positive_weights * (positive_total + 1) / (positive_total + 2) + (
        row_weights - positive_weights
    ) / (negative_total + 2)  # Platt's smoothed labels.
    fits = (
        _fit_logistic(_log((x + s) / (1 - x + s)), row_weights, positive_weights)
        for s in _SMOOTHING_VALUES
    )
    return _build_increasing_curve(
        x, np.clip(min(fits, key=lambda item: item[0])[1], 1e-9, 1 - 1e-9)
    )


def _build_increasing_curve(x: np.ndarray, y: np.ndarray) -> Curve:
    return Curve(x, y + _RAW_FRACTION * (x - y))


def _fit_logistic(
    scores: np.ndarray, row_weights: np.ndarray, positive_weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit log-odds increasing in `scores` by Newton's method. Return loss and probabilities."""
    has_weight = row_weights > 0
    z, row_weights, positive_weights = (
        scores[has_weight],
        row_weights[has_weight],
        positive_weights[has_weight],
    )

    def compute_loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = _compute_sigmoid(line[0] * z + line[1])
        return -math.fsum(
            positive_weights * _log(probabilities)
            + (row_weights - positive_weights) * _log(1 - probabilities)
        ), probabilities

    base_rate = np.array([math.fsum(positive_weights) / math.fsum(row_weights)])
    line = np.r_[0.0, _log(base_rate / (1 - base_rate))]
    (loss, probabilities), step_size = compute_loss(line), 1.0
    for _ in range(_MAX_NEWTON_STEPS):
        errors, curvature = (
            row_weights * probabilities - positive_weights,
            row_weights * probabilities * (1 - probabilities),
        )
        slope_gradient, intercept_gradient = math.fsum(errors * z), math.fsum(errors)
        a, b, c = (math.fsum(curvature * factor) for factor in (z * z, z, 1))
        step = np.array(
            [
                c * slope_gradient - b * intercept_gradient,
                a * intercept_gradient - b * slope_gradient,
            ]
        )
        candidate = line - step_size * step / (a * c - b * b + 1e-12)
        new_loss, new_probabilities = (
            compute_loss(candidate) if candidate[0] >= 0 else (math.inf, probabilities)
        )
        if new_loss > loss:
            step_size /= 2
            continue
        line, gain, loss, probabilities, step_size = (
            candidate,
            loss - new_loss,
            new_loss,
            new_probabilities,
            1.0,
        )
        if gain < 1e-7 * loss:
            break
    return loss, _compute_sigmoid(line[0] * scores + line[1])


def _choose_knots(raw: np.ndarray) -> np.ndarray:
    """Return knots spaced evenly in log-odds, plus the quantiles of `raw`."""
    quantiles = np.sort(raw)[np.arange(65) * (len(raw) - 1) // 64]
    return np.unique(np.r_[0.0, _compute_sigmoid(np.arange(-24, 25) / 2), quantiles, 1.0])


def _compute_sigmoid(values: np.ndarray) -> np.ndarray:
    small, odds = np.clip(-values, -30, 30) / 256, np.ones(len(values))
    for term in range(10, 0, -1):
        odds = 1 + odds * small / term
    for _ in range(8):
        odds *= odds
    return np.asarray(1 / (1 + odds))


def _log(values: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(values)
    z, total = (fraction - 1) / (fraction + 1), np.zeros(len(values))
    for power in range(33, 0, -2):
        total = 1 / power + total * z * z
    return np.asarray(2 * z * total + exponent * _LOG_2)
