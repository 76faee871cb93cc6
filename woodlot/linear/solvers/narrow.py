"""L-BFGS for up to a few hundred features, preconditioned by each output's full Hessian.

The Hessian kernels are compiled here, because LAPACK's results vary bitwise by machine.
"""

import math
from functools import partial

import numpy as np
from numpy import ndarray

from woodlot.kernels.cpu.compiler import allocating_kernel
from woodlot.linear.features.slices import Slice
from woodlot.linear.server import Vector
from woodlot.linear.solvers import updates
from woodlot.linear.solvers.descent import Descent
from woodlot.linear.solvers.kernels import DEVIANCE, LOGISTIC, compute_row_loss
from woodlot.linear.solvers.passes import Loss

_MAX_MARGIN_STEP = 3
"""A badly misclassified row has no curvature, so a floor limits its margin's step to this."""


@allocating_kernel
def compute_half_hessians(
    starts: ndarray,
    columns: ndarray,
    values: ndarray,
    targets: ndarray,
    row_weights: ndarray,
    offsets: ndarray,
    weights: ndarray,
    code: int,
    parameter: float,
    min_trace: float,
) -> ndarray:
    """Return one matrix per output, which plus its transpose is the Hessian at `weights`.

    Rows are skipped until their summed trace reaches `min_trace`. The row that reaches it is
    weighted to represent them.
    """
    width, output_count = weights.shape
    half_hessians = np.zeros((output_count, width, width))
    exponentials, skipped_trace = np.ones(output_count), np.zeros(output_count)
    for row in range(len(row_weights)):
        row_columns, row_values = (
            columns[starts[row] : starts[row + 1]],
            values[starts[row] : starts[row + 1]],
        )
        squared_norm = 1.0
        for k in range(output_count):
            exponentials[k] = weights[0, k] + (offsets[row] if len(offsets) else 0.0)
        for entry in range(len(row_columns)):
            column, value = row_columns[entry], np.float64(row_values[entry])
            squared_norm += value * value
            for k in range(output_count):
                exponentials[k] += weights[column, k] * value
        _, gradient, hessian = compute_row_loss(code, parameter, exponentials[0], targets[row])
        max_margin = exponentials.max() if output_count > 1 else max(exponentials[0], 0.0)
        normalizer = 0.0 if output_count > 1 else math.exp(-max_margin)
        for k in range(output_count):
            exponentials[k] = math.exp(exponentials[k] - max_margin)
            normalizer += exponentials[k]
        for k in range(output_count):
            probability = exponentials[k] / normalizer
            error = abs(probability - (targets[row] == (k if output_count > 1 else 1)))
            curvature = max(probability * (1 - probability), error / _MAX_MARGIN_STEP)
            if code != LOGISTIC:
                curvature = max(hessian, abs(gradient) / _MAX_MARGIN_STEP * (code == DEVIANCE))
            trace = row_weights[row] * squared_norm * curvature
            skipped_trace[k] += trace
            if skipped_trace[k] < min_trace:
                continue
            curvature, skipped_trace[k] = skipped_trace[k] / squared_norm, 0.0
            half_hessians[k, 0, 0] += curvature / 2
            for a in range(len(row_columns)):
                hessian_row, scaled_value = (
                    half_hessians[k, row_columns[a]],
                    curvature * row_values[a],
                )
                hessian_row[0] += scaled_value
                hessian_row[row_columns[a]] += scaled_value * row_values[a] / 2
                for b in range(a):
                    hessian_row[row_columns[b]] += scaled_value * row_values[b]
    return half_hessians


@allocating_kernel
def factorize_cholesky(matrices: ndarray) -> None:
    """Overwrite the lower triangle of each of `matrices` with its Cholesky factor."""
    for matrix in matrices:
        for i in range(len(matrix)):
            for j in range(i + 1):
                residual = matrix[i, j]
                for m in range(j):
                    residual -= matrix[i, m] * matrix[j, m]
                if i == j:
                    matrix[i, i] = math.sqrt(max(residual, 1e-10 * matrix[i, i]))
                else:
                    matrix[i, j] = residual / matrix[j, j]


@allocating_kernel
def solve_cholesky(factors: ndarray, values: ndarray) -> None:
    """Solve each column of `values` in place, with its output's matrix in `factors`."""
    for k, lower in enumerate(factors):
        for i in range(len(lower)):
            for m in range(i):
                values[i, k] -= lower[i, m] * values[m, k]
            values[i, k] /= lower[i, i]
        for i in range(len(lower) - 1, -1, -1):
            values[i, k] /= lower[i, i]
            for m in range(i):
                values[m, k] -= lower[i, m] * values[i, k]


_MAX_FEATURES = 400
_MAX_HESSIAN_CELLS = 2_000_000
_REFRESH_INTERVAL = 3
_WARMUP_EPOCHS = 20
_NEGLIGIBLE_FRACTION = 0.02
"""A fraction of the penalty's curvature."""


def is_applicable(feature_count: int, output_count: int) -> bool:
    """Return whether full Hessians for `feature_count` and `output_count` are small enough."""
    return feature_count <= _MAX_FEATURES and output_count * feature_count**2 <= _MAX_HESSIAN_CELLS


class NarrowDescent(Descent):
    """`curvature` holds the weights at which the Hessians are taken, so checkpoints cover them."""

    _factors: np.ndarray | None = None

    def initialize(self) -> None:
        """Compute the initial objective and gradient."""
        self.state["objective"] = self._evaluate(with_curvature=False)

    def run_epoch(self, epoch: int) -> float | None:
        """Refresh the Hessians if due at `epoch`, then step as `Descent.run_epoch` does."""
        if epoch < 10 or epoch % _REFRESH_INTERVAL == 0:
            self.curvature.combine((1, self.weights))
            self._factors = None
        self.state["size"] = 1.0
        if epoch < _WARMUP_EPOCHS:  # The Hessian changes too fast for the history to help.
            self.state["kept"].clear()
        return super().run_epoch(epoch)

    def _evaluate(self, with_curvature: bool) -> float:
        return super()._evaluate(with_curvature=False)

    def _precondition(self) -> None:
        self.direction.assign(self._solve_hessian(self.direction.pull()))

    def _compute_scaled_square(self, gradient_delta: Vector) -> float:
        values = gradient_delta.pull()
        return math.fsum(values * self._solve_hessian(values))

    def _solve_hessian(self, values: np.ndarray) -> np.ndarray:
        if self._factors is None:
            self._factors = self._factorize_hessians()
        result = values.reshape(-1, self.passes.loss.outputs).copy()
        solve_cholesky(self._factors, result)
        return result.ravel()

    def _factorize_hessians(self) -> np.ndarray:
        loss = self.passes.loss
        weights = self.curvature.pull().reshape(-1, loss.outputs)
        weights[0] += loss.base
        ridge = loss.l2 + updates.MIN_CURVATURE
        hessians = np.zeros((loss.outputs, len(weights), len(weights)))
        compute_halves = partial(
            _compute_slice_half_hessians, weights, loss, _NEGLIGIBLE_FRACTION * ridge
        )
        run_locally = len(self.slices) == 1
        for half in (
            map(compute_halves, self.slices)
            if run_locally
            else self.passes.executor.map(compute_halves, self.slices)
        ):
            hessians += half
        hessians = hessians + hessians.transpose(0, 2, 1)
        hessians += ridge * np.eye(len(weights))
        factorize_cholesky(hessians)
        return hessians


def _compute_slice_half_hessians(
    weights: np.ndarray, loss: Loss, min_trace: float, row_slice: Slice
) -> np.ndarray:
    slots = row_slice.slots.read()
    rows = row_slice.read()
    half_hessians = np.zeros((weights.shape[1], len(weights), len(weights)))
    half_hessians[:, slots[:, None], slots] = compute_half_hessians(
        *rows, weights[slots], loss.code, loss.parameter, min_trace
    )
    return half_hessians
