"""The solvers' arithmetic, as rules that run on the servers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

MIN_CURVATURE = 1e-3


@dataclass(frozen=True)
class Penalty:
    l1: float
    l2: float
    intercept_count: int
    """The leading coordinates, which are intercepts."""

    def _get_penalty_mask(self, offset: int, weights: ndarray) -> ndarray:
        return np.arange(offset, offset + len(weights)) >= self.intercept_count

    def compute_cost(self, offset: int, weights: ndarray) -> Iterator[ndarray]:
        """Yield the L1 and L2 penalty of each of `weights`, a slab that starts at `offset`."""
        yield (self.l1 * np.abs(weights) + self.l2 / 2 * weights**2) * self._get_penalty_mask(
            offset, weights
        )

    def compute_pseudo_gradient(
        self, offset: int, out: ndarray, gradient: ndarray, weights: ndarray
    ) -> None:
        """Add the L2 term to `gradient`, and write that plus the L1 term to `out`.

        Where a weight is 0, the L1 term is the subgradient of steepest descent.
        """
        is_penalized = self._get_penalty_mask(offset, weights)
        gradient += self.l2 * is_penalized * weights
        l1 = self.l1 * is_penalized
        out[:] = np.where(
            weights == 0, _apply_soft_threshold(gradient, l1), gradient + l1 * np.sign(weights)
        )

    def precondition(self, offset: int, direction: ndarray, curvature: ndarray) -> None:
        """Divide `direction` in place by the regularised `curvature`."""
        direction /= curvature + (self.l2 + MIN_CURVATURE)

    def compute_scaled_squares(
        self, offset: int, gradient_delta: ndarray, curvature: ndarray
    ) -> Iterator[ndarray]:
        """Yield `gradient_delta` squared, divided by the regularised `curvature`."""
        yield gradient_delta**2 / (curvature + (self.l2 + MIN_CURVATURE))

    def take_step(
        self,
        step_size: float,
        offset: int,
        out: ndarray,
        start: ndarray,
        direction: ndarray,
        slope: ndarray,
    ) -> None:
        """Write `start + step_size * direction` to `out`.

        With L1, a weight is clipped at zero, and leaves zero only against `slope` (OWL-QN).
        """
        out[:] = start + step_size * direction
        if self.l1:
            orthant = np.where(start == 0, -np.sign(slope), np.sign(start))
            out[(np.sign(out) != orthant) & self._get_penalty_mask(offset, start)] = 0


def predict_objective_change(
    offset: int, weights: ndarray, start: ndarray, slope: ndarray
) -> Iterator[ndarray]:
    """Yield the terms of the objective's first-order change from `start` to `weights`."""
    yield (weights - start) * slope


def _apply_soft_threshold(values: ndarray, threshold: ndarray | float) -> ndarray:
    return np.asarray(values - np.clip(values, -threshold, threshold))


def compute_feature_scales(
    offset: int, out: ndarray, squares: ndarray, fourth_powers: ndarray
) -> None:
    """Write each feature's scale, `sqrt(fourth_powers / squares)` but at least 1, to `out`."""
    out[:] = np.sqrt(np.maximum(fourth_powers / np.maximum(squares, 1e-300), 1))


@dataclass(frozen=True)
class Step:
    """One mini-batch update. The penalty is defined for the full table, so it accrues per epoch."""

    penalty: Penalty
    learning_rate: float
    epochs: float
    """Epochs elapsed, including this step."""

    def _compute_inverse_rate(self, squares: ndarray, feature_scale: ndarray | float) -> ndarray:
        return np.asarray((np.sqrt(squares) + feature_scale) * (feature_scale / self.learning_rate))

    # `adagrad` and `ftrl` are looked up by the solver's name.
    def adagrad(
        self,
        indices: ndarray,
        gradient: ndarray,
        weights: ndarray,
        squares: ndarray,
        last_update_epochs: ndarray,
        feature_scale: ndarray | float = 1.0,
    ) -> None:
        """Apply AdaGrad to `weights`, with the penalty accrued since `last_update_epochs`."""
        squares += gradient**2
        inverse_rate = self._compute_inverse_rate(squares, feature_scale)
        penalty_epochs = (self.epochs - last_update_epochs) * (
            indices >= self.penalty.intercept_count
        )
        numerator = weights * inverse_rate - gradient
        if self.penalty.l1:
            numerator = _apply_soft_threshold(numerator, self.penalty.l1 * penalty_epochs)
        weights[:] = numerator / (inverse_rate + self.penalty.l2 * penalty_epochs)
        last_update_epochs[:] = self.epochs

    def ftrl(
        self,
        indices: ndarray,
        gradient: ndarray,
        weights: ndarray,
        squares: ndarray,
        linear_terms: ndarray,
        feature_scale: ndarray | float = 1.0,
    ) -> None:
        """Apply FTRL-Proximal to `weights`, and update `squares` and `linear_terms`."""
        previous_inverse_rate = self._compute_inverse_rate(squares, feature_scale)
        squares += gradient**2
        inverse_rate = self._compute_inverse_rate(squares, feature_scale)
        linear_terms += (inverse_rate - previous_inverse_rate) * weights - gradient
        penalty_epochs = self.epochs * (indices >= self.penalty.intercept_count)
        weights[:] = _apply_soft_threshold(linear_terms, self.penalty.l1 * penalty_epochs) / (
            inverse_rate + self.penalty.l2 * penalty_epochs
        )
