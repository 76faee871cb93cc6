"""Losses for numeric targets, with the identity link."""

import math

from woodlot.boost.losses.base import Loss
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.ensemble.target import Target


class SquaredLoss(Loss):
    name, metric, code = "squared", "rmse", 0

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        return score - y, 1.0

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        return (score - y) * (score - y)

    def compute_penalty_units(self, mean: float) -> tuple[float, float]:
        return 1 / self.unit, 1.0

    def convert_to_metric(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss) * self.unit


class QuantileLoss(Loss):
    name, metric, code = "quantile", "pinball_loss", 1
    has_quantile_leaves = True

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> Loss:
        return cls((*settings.quantiles, 0.5)[0], 1, target.unit)

    def describe_parameter(self) -> dict[str, float]:
        return {"quantile": self.parameter}

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        return (1.0 - parameter if score > y else 0.0) - (parameter if score < y else 0.0), 1.0

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        return (y - score) * (parameter if y > score else parameter - 1.0)


class AbsoluteLoss(QuantileLoss):
    """Twice the quantile loss of the median."""

    name, metric = "absolute", "mae"

    def convert_to_metric(self, mean_loss: float) -> float:
        return mean_loss * self.unit * 2


class HuberLoss(Loss):
    """Quadratic up to the error `parameter`, and linear beyond it with the slope 1.

    A `parameter` of 0 leaves it to the trainer. The hessian is the weight of iteratively
    reweighted least squares, so that a leaf's step is not limited to `parameter`.
    """

    name, metric, code = "huber", "huber_loss", 5

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> Loss:
        return cls((settings.huber_delta or 0.0) / target.unit, 1, target.unit)

    def describe_parameter(self) -> dict[str, float]:
        return {"huber_delta": self.parameter * self.unit}

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        size = abs(score - y)
        weight = parameter / (size if size > parameter else parameter)
        return (score - y) * weight, weight

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        size = abs(score - y)
        clipped = parameter if size > parameter else size
        return clipped * (size - 0.5 * clipped)

    def convert_to_metric(self, mean_loss: float) -> float:
        """Divides by `parameter` here, as that division would spill registers in a CUDA kernel."""
        return mean_loss / self.parameter * self.unit

    def compute_penalty_units(self, mean: float) -> tuple[float, float]:
        return 1 / self.unit, 1.0
