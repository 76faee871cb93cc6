"""Log loss, for two classes and for more."""

from collections.abc import Sequence

import numpy as np

from woodlot.boost.kernels.rows import compute_log
from woodlot.boost.losses.base import Loss
from woodlot.kernels.cpu.elementary import exp, log
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.ensemble.target import Target

_MIN_FRACTION = 1e-12
"""The initial probability of a class with no weight."""


class LogisticLoss(Loss):
    name, metric, code = "log_loss", "log_loss", 6
    link, max_step = "logistic", 1.0

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        probability = 1.0 / (1.0 + exp(-score))
        return probability - y, probability * (1.0 - probability)

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        return log(1.0 + exp(score * (1.0 - 2.0 * y)))

    def compute_base_scores(self, class_fractions: Sequence[float], mean: float) -> np.ndarray:
        logs = _compute_logs([*class_fractions, 0])  # The target may have only one class.
        return logs[1:2] - logs[0]


class SoftmaxLoss(Loss):
    """A score is a log-probability: the kernels have subtracted its row's normaliser.

    `compute_value` gets that of the row's own class. `parameter` is a factor of the hessian.
    """

    name, metric, code = "log_loss", "log_loss", 7
    link, max_step = "softmax", 1.0

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> Loss:
        class_count = len(target.classes)
        return cls(class_count / (class_count - 1), class_count, 1.0)

    @staticmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        probability = exp(score)
        return probability - y, parameter * abs(probability * (1.0 - probability))

    @staticmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        return -score

    def compute_base_scores(self, class_fractions: Sequence[float], mean: float) -> np.ndarray:
        return _compute_logs(class_fractions)


def _compute_logs(fractions: Sequence[float]) -> np.ndarray:
    return np.array([compute_log(max(fraction, _MIN_FRACTION)) for fraction in fractions])
