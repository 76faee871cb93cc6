"""Full-batch solvers: L-BFGS, and gradient descent, which is L-BFGS with no history.

Both are preconditioned by the Hessian's diagonal, so rare and common features converge together.
Every vector stays on the servers, which return only dot products.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from woodlot.linear.features.slices import Slice
from woodlot.linear.server import Pool, Vector
from woodlot.linear.solvers import updates
from woodlot.linear.solvers.passes import PassRunner

_ARMIJO = 1e-4
_MAX_LINE_SEARCH_TRIALS = 30
_CURVATURE_INTERVAL = 5


class Descent:
    convergence_window = 10
    """Epochs over which improvement is averaged, since one step may improve little."""

    def __init__(
        self, pool: Pool, passes: PassRunner, slices: Sequence[Slice], history_size: int
    ) -> None:
        self.pool, self.passes, self.slices, self.history = pool, passes, slices, history_size
        self.penalty = updates.Penalty(passes.loss.l1, passes.loss.l2, passes.loss.outputs)
        self.weights, self.gradient, self.slope, self.curvature = (pool.zeros() for _ in range(4))
        self.start, self.start_slope, self.direction = (pool.zeros() for _ in range(3))
        self.weight_deltas = [pool.zeros() for _ in range(max(history_size, 1))]
        self.gradient_deltas = [pool.zeros() for _ in self.weight_deltas]
        self.vectors = [self.weights, self.gradient, self.slope, self.curvature]
        self.vectors += [*self.weight_deltas, *self.gradient_deltas]
        self.state: dict[str, Any] = {
            "objective": None,
            "size": 1.0,
            "kept": [],  # Indices into `weight_deltas` and `gradient_deltas`, oldest first.
            "products": [
                [0.0] * len(self.weight_deltas) for _ in self.weight_deltas
            ],  # [weight][gradient]
        }

    def initialize(self) -> None:
        """Compute the initial objective, gradient and step size."""
        self.state["objective"] = self._evaluate(with_curvature=True)
        # The diagonal ignores correlation between a row's features, so shrink the first step.
        row_count = sum(row_slice.rows.targets.count for row_slice in self.slices)
        self.state["size"] = row_count / (
            row_count + sum(row_slice.entries for row_slice in self.slices)
        )

    def run_epoch(self, epoch: int) -> float | None:
        """Take the step of `epoch`. Return the new objective, or None if no step lowers it."""
        for _ in range(2):
            self._compute_direction()
            # The pair that this step replaces is no longer needed.
            history_indices = self.state["kept"]
            index = (
                history_indices.pop(0)
                if len(history_indices) == len(self.weight_deltas)
                else self._find_unused_index()
            )
            self.gradient_deltas[index].combine((-1, self.gradient))
            if self._run_line_search(with_curvature=epoch % _CURVATURE_INTERVAL == 0 or epoch < 5):
                self._update_history(index)
                return float(self.state["objective"])
            self.weights.combine((1, self.start))
            self._evaluate(with_curvature=True)
            history_indices.clear()
        return None

    def _find_unused_index(self) -> int:
        return min(set(range(len(self.weight_deltas))) - set(self.state["kept"]))

    def _evaluate(self, with_curvature: bool) -> float:
        sums = [self.gradient, self.curvature] if with_curvature else [self.gradient]
        for vector in sums:
            vector.fill(0)
        loss = self.passes.run(self.slices, self.weights, *sums)
        for vector in sums:
            vector.flush()
        self.pool.apply(
            self.penalty.compute_pseudo_gradient, self.slope, self.gradient, self.weights
        )
        return loss + self.pool.total(self.penalty.compute_cost, self.weights)[0]

    def _precondition(self) -> None:
        self.pool.apply(self.penalty.precondition, self.direction, self.curvature)

    def _compute_scaled_square(self, gradient_delta: Vector) -> float:
        return self.pool.total(self.penalty.compute_scaled_squares, gradient_delta, self.curvature)[
            0
        ]

    def _compute_direction(self) -> None:
        """Set `direction` by the L-BFGS two-loop recursion, on batched dot products."""
        history_indices, products = (
            self.state["kept"] if self.history else [],
            self.state["products"],
        )
        weight_deltas, gradient_deltas = (
            [self.weight_deltas[i] for i in history_indices],
            [self.gradient_deltas[i] for i in history_indices],
        )
        alphas = dict(zip(history_indices, self.slope.dots(weight_deltas), strict=True))
        for position, i in reversed(list(enumerate(history_indices))):
            newer_sum = sum(alphas[j] * products[i][j] for j in history_indices[position + 1 :])
            alphas[i] = (alphas[i] - newer_sum) / products[i][i]
        step_size = self.state["size"]
        self.direction.combine(
            (step_size, self.slope),
            *((-step_size * alphas[i], self.gradient_deltas[i]) for i in history_indices),
        )
        self._precondition()
        factors: dict[int, float] = {}
        for i, product in zip(history_indices, self.direction.dots(gradient_deltas), strict=True):
            older_sum = sum(factor * products[j][i] for j, factor in factors.items())
            factors[i] = alphas[i] - (product + older_sum) / products[i][i]
        self.direction.combine(
            (-1, self.direction), *((-factors[i], self.weight_deltas[i]) for i in history_indices)
        )

    def _run_line_search(self, with_curvature: bool) -> bool:
        self.start.combine((1, self.weights))
        self.start_slope.combine((1, self.slope))
        start_objective, step_size = self.state["objective"], 1.0
        for _ in range(_MAX_LINE_SEARCH_TRIALS):
            move = partial(self.penalty.take_step, step_size)
            self.pool.apply(move, self.weights, self.start, self.direction, self.start_slope)
            predicted_change = self.pool.total(
                updates.predict_objective_change, self.weights, self.start, self.start_slope
            )[0]
            if abs(predicted_change) <= 1e-15 * start_objective:
                break
            if predicted_change > 0:  # Clipping weights at zero made it an ascent direction.
                step_size /= 2
                continue
            objective = self._evaluate(with_curvature)
            if objective <= start_objective + _ARMIJO * predicted_change:
                self.state["objective"] = objective
                return True
            # Step to the minimum of the interpolating parabola. NaN gives the factor 0.1.
            step_size *= min(
                0.5,
                max(
                    0.1, -predicted_change / (2 * (objective - start_objective - predicted_change))
                ),
            )
        return False

    def _update_history(self, index: int) -> None:
        weight_delta, gradient_delta, history_indices = (
            self.weight_deltas[index],
            self.gradient_deltas[index],
            self.state["kept"],
        )
        weight_delta.combine((1, self.weights), (-1, self.start))
        gradient_delta.axpy(1, self.gradient)
        products = gradient_delta.dots([self.weight_deltas[i] for i in (*history_indices, index)])
        scaled_square = self._compute_scaled_square(gradient_delta)
        if products[-1] > 0 and scaled_square > 0:
            history_indices.append(index)
            for i, product in zip(history_indices, products, strict=True):
                self.state["products"][i][index] = product
            self.state["size"] = products[-1] / scaled_square
