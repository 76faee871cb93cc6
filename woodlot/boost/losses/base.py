"""The base class of losses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.ensemble.target import Target
from woodlot.trees.targets import Targets


@dataclass(frozen=True)
class Loss(ABC):
    """The defaults are those of a regression loss with the identity link.

    Numba compiles `compute_gradient` and `compute_value`. growers/cuda/losses.cuh repeats their
    operations in the same order, so that both devices round alike.
    """

    name: ClassVar[str]
    metric: ClassVar[str]
    """The name of what `convert_to_metric` returns."""
    code: ClassVar[int]
    """Selects the loss in the kernels, as in losses.cuh. Losses of one code share formulas."""
    link: ClassVar[str] = "identity"
    max_step: ClassVar[float] = math.inf
    """Limits a leaf's Newton step, which overshoots where the hessian vanishes."""
    has_quantile_leaves: ClassVar[bool] = False
    """Whether a leaf's value is the quantile `parameter` of its residuals."""

    parameter: float
    """The quantile, Tweedie power or Huber delta; 0 if the loss has none."""
    outputs: int
    """The number of trees in a round."""
    unit: float
    """The scale by which numeric targets are divided for training."""
    first_output: int = 0
    """The index of the model's output that this fit trains, as each quantile has its own."""
    function: Callable[[np.ndarray, np.ndarray], Any] | None = None
    """A user's function of the targets and margins, whose gradients replace the loss's own."""

    @classmethod
    def from_settings(cls, settings: BoostSettings, target: Target) -> "Loss":
        return cls(0.0, 1, target.unit)

    @staticmethod
    @abstractmethod
    def compute_gradient(score: float, y: float, parameter: float) -> tuple[float, float]:
        """Returns one row's gradient and hessian. For a class, `y` is 1 or 0."""

    @staticmethod
    @abstractmethod
    def compute_value(score: float, y: float, parameter: float) -> float:
        """Returns one row's loss."""

    def describe_parameter(self) -> dict[str, float]:
        """Returns `parameter` as the setting that chooses it, if there is one."""
        return {}

    def restore_targets(self, targets: Targets) -> np.ndarray:
        """Returns the class indices of `targets`, or their numbers in the target's own units."""
        return targets.values.astype(np.intp) if targets.classes else targets.values * self.unit

    def validate_target(self, name: str, minimum: float, mean: float) -> None:
        """Raises InputError if the scaled target `name` is outside the loss's domain."""
        return None

    def compute_base_scores(self, class_fractions: Sequence[float], mean: float) -> np.ndarray:
        """Returns the constant score of each output, from which boosting starts."""
        return np.array([mean])

    def compute_penalty_units(self, mean: float) -> tuple[float, float]:
        """Returns the factors of `l1` and `l2`, for a row of weight 1 and the target's `mean`."""
        return 1.0, 1.0

    def convert_to_metric(self, mean_loss: float) -> float:
        """Returns `metric` in the target's own units."""
        return mean_loss * self.unit

    def convert_to_margins(self, base_scores: np.ndarray) -> tuple[tuple[float, ...], float]:
        """Returns the model's base margins, and the factor of its leaf values."""
        return tuple((base_scores * self.unit).tolist()), self.unit
