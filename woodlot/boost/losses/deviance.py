"""Losses for targets of 0 or more, with a log link. `parameter` is the Tweedie power."""

from collections.abc import Sequence

import numpy as np

from woodlot.boost.kernels.rows import compute_exp, compute_log
from woodlot.boost.losses.base import Loss
from woodlot.kernels.cpu.elementary import exp, log
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.schemas.stages.losses import validate_amounts
from woodlot.trees.ensemble.target import Target

_TINY = 1e-300


class TweedieLoss(Loss):
    name, metric, code = "tweedie", "tweedie_deviance", 3
    link, max_step = "exp", 1.0

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> Loss:
        return cls(settings.tweedie_power or 1.5, 1, target.unit)

    def describe_parameter(self) -> dict[str, float]:
        return {"tweedie_power": self.parameter} if self.name == "tweedie" else {}

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        a, b = y * exp((1.0 - parameter) * score), exp((2.0 - parameter) * score)
        return b - a, (2.0 - parameter) * b + (parameter - 1.0) * a

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        y_power = exp((2.0 - parameter) * log(y + _TINY)) if y > 0 else 0.0
        a, b = y * exp((1.0 - parameter) * score), exp((2.0 - parameter) * score)
        return 2.0 * ((a - y_power) / (parameter - 1.0) + (b - y_power) / (2.0 - parameter))

    def validate_target(self, name: str, minimum: float, mean: float) -> None:
        validate_amounts(self.name, name, minimum * self.unit, mean)

    def compute_base_scores(self, class_fractions: Sequence[float], mean: float) -> np.ndarray:
        return np.array([compute_log(mean)])

    def compute_penalty_units(self, mean: float) -> tuple[float, float]:
        """They follow the target's mean, as the hessian does."""
        return (compute_exp((2 - self.parameter) * compute_log(mean)),) * 2

    def convert_to_metric(self, mean_loss: float) -> float:
        return mean_loss * compute_exp((2 - self.parameter) * compute_log(self.unit))

    def convert_to_margins(self, base_scores: np.ndarray) -> tuple[tuple[float, ...], float]:
        return tuple((base_scores + compute_log(self.unit)).tolist()), 1.0


class PoissonLoss(TweedieLoss):
    """The limit of the Tweedie loss at power 1."""

    name, metric, code = "poisson", "poisson_deviance", 2

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> Loss:
        return cls(1.0, 1, target.unit)

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        mean = exp(score)
        return mean - y, mean

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        return 2.0 * (y * (log(y + _TINY) - score - 1.0) + exp(score))


class GammaLoss(TweedieLoss):
    """The limit of the Tweedie loss at power 2."""

    name, metric, code = "gamma", "gamma_deviance", 4

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> Loss:
        return cls(2.0, 1, target.unit)

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        ratio = y * exp(-score)
        return 1.0 - ratio, ratio

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        return 2.0 * (score - log(y + _TINY) + y * exp(-score) - 1.0)
