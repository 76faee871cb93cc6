"""The metrics of losses other than the squared error, and the normalised Gini coefficient."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.learning.metrics import Estimate, build_normal_estimate, compute_standard_error
from woodlot.schemas.metrics import LOSS_METRICS
from woodlot.schemas.stage import as_list

_MIN_RELATIVE_MEAN = 1e-15
"""Of the largest target. A prediction of 0 or less would have an infinite deviance."""


@dataclass(frozen=True)
class LossParameters:
    """A model's loss, whose parameters the metrics take. The defaults serve any other model."""

    name: str = "squared"
    tweedie_power: float = 1.5
    quantiles: tuple[float, ...] = (0.5,)
    huber_delta: float | None = None
    """None stands for the interquartile range of the scored targets."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "LossParameters":
        """Returns the loss in a training stage's `settings`, or squared if they name none."""
        if str(settings.get("loss")) not in LOSS_METRICS:
            return cls()
        quantiles = tuple(sorted(as_list(settings.get("quantile") or 0.5)))
        power = settings.get("tweedie_power") or cls.tweedie_power
        return cls(settings["loss"], power, quantiles, settings.get("huber_delta"))

    @property
    def metric(self) -> str:
        return LOSS_METRICS[self.name]


def compute_row_losses(
    metric: str, loss: LossParameters, y_true: np.ndarray, predicted: np.ndarray
) -> np.ndarray | None:
    """Returns each row's term of `metric`, or None if `y_true` is outside its domain.

    `predicted` has one column, or for the pinball loss one for each of `loss.quantiles`.
    """
    errors = y_true[:, None] - predicted
    if metric == "pinball_loss":
        return np.asarray((errors * (np.array(loss.quantiles) - (errors < 0))).mean(axis=1))
    sizes = np.abs(errors[:, 0])
    if metric in ("rmse", "mae"):
        return sizes**2 if metric == "rmse" else sizes
    if metric == "huber_loss":
        delta = loss.huber_delta or float(np.ptp(np.quantile(y_true, [0.25, 0.75]))) or 1.0
        clipped = np.minimum(sizes, delta)
        return np.asarray(clipped / delta * (sizes - clipped / 2))
    power = {"poisson_deviance": 1.0, "gamma_deviance": 2.0}.get(metric, loss.tweedie_power)
    if y_true.min() < 0 or (power == 2 and y_true.min() == 0):
        return None
    means = np.maximum(predicted[:, 0], _MIN_RELATIVE_MEAN * (y_true.max() or 1))
    ratios = y_true / means
    log_ratios = np.log(np.where(ratios > 0, ratios, 1))
    if power in (1, 2):
        return np.asarray(
            2 * (y_true * log_ratios - y_true + means if power == 1 else ratios - 1 - log_ratios)
        )
    halves = (ratios - ratios ** (2 - power)) / (power - 1) + (1 - ratios ** (2 - power)) / (
        2 - power
    )
    return np.asarray(2 * means ** (2 - power) * halves)


def compute_rates(amounts: np.ndarray, exposures: np.ndarray | None) -> np.ndarray:
    """Returns `amounts` for one unit of `exposures`, or 0 for no exposure.

    They are rounded, so that equal rates stay equal after being multiplied and divided again.
    """
    if exposures is None:
        return amounts
    mantissas, exponents = np.frexp(amounts / np.where(exposures > 0, exposures, np.inf))
    return np.asarray(np.ldexp(mantissas.round(9), exponents))


def estimate_gini(
    y_true: np.ndarray, predicted: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
) -> Estimate | None:
    """Returns the Gini coefficient of ordering by predicted rate, over that of the true order.

    It is None if all true rates are equal. The interval is that of a ratio of U-statistics.
    """
    sizes = np.ones(len(y_true)) if exposures is None else exposures

    def compute_level_means(amounts: np.ndarray) -> np.ndarray:
        levels = np.unique(compute_rates(amounts, exposures), return_inverse=True)[1]
        sums = (np.bincount(levels, weights * values) for values in (sizes, y_true))
        size_balances, amount_balances = (2 * part.cumsum() - part - part.sum() for part in sums)
        return np.asarray(y_true * size_balances[levels] - sizes * amount_balances[levels])

    achieved, perfect = compute_level_means(predicted), compute_level_means(y_true)
    if not (scale := np.average(perfect, weights=weights)) > 0 or not np.ptp(
        compute_rates(y_true, exposures)
    ):
        return None
    value = np.average(achieved, weights=weights) / scale
    error = 2 * compute_standard_error(achieved - value * perfect, weights) / scale
    return build_normal_estimate(value, error, -1, 1)
