"""Fits an L2-penalised linear model to sparse rows in memory, with the same bits on any machine."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from woodlot.features.labels import Labels
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import advance, get_pointer

_HISTORY_SIZE, _MAX_STEP_HALVINGS = 6, 30
_ARMIJO, _TOLERANCE = 1e-4, 1e-5


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A CSR matrix. SciPy's products may fuse multiplication and addition, depending on the CPU."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: np.ndarray) -> "SparseRows":
        lengths = np.diff(self.starts)[rows]
        starts = np.append(0, np.cumsum(lengths))
        entries = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return SparseRows(starts, self.indices[entries], self.values[entries], self.width)

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        """Returns the product with each row of `weights`, which has at least `width` columns."""
        products = np.empty((len(weights), len(self)))
        _multiply(self.starts, self.indices, self.values, np.ascontiguousarray(weights), products)
        return products

    def multiply_transposed(self, factors: np.ndarray) -> np.ndarray:
        """Returns the sum of the rows times each row of `factors`, then the sum of that row."""
        sums = np.zeros((len(factors), self.width + 1))
        _multiply_transposed(self.starts, self.indices, self.values, factors, sums)
        sums[:, -1] = factors.sum(axis=1)
        return sums


@kernel
def _multiply(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    columns, entries = get_pointer(indices), get_pointer(values)
    for output in range(len(weights)):
        row_weights = advance(get_pointer(weights), output * weights.shape[1])
        for row in range(len(starts) - 1):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += entries[entry] * row_weights[columns[entry]]
            out[output, row] = total


@kernel
def _multiply_transposed(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    columns, entries = get_pointer(indices), get_pointer(values)
    for output in range(len(factors)):
        sums = advance(get_pointer(out), output * out.shape[1])
        for row in range(len(starts) - 1):
            factor = factors[output, row]
            for entry in range(starts[row], starts[row + 1]):
                sums[columns[entry]] += entries[entry] * factor


def _sum_products(left: np.ndarray, right: np.ndarray) -> float:
    return float((left * right).sum())


def fit_ridge(
    matrix: SparseRows,
    labels: Labels,
    penalty: float,
    max_iterations: int,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Minimises the loss on `labels` plus `penalty` / 2 times the squared weights, by L-BFGS.

    Returns a row of weights for each output, with the unpenalised intercept last. `start` is an
    earlier result to continue from.
    """
    penalties = np.append(np.full(matrix.width, penalty), 1e-9)

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        margins = matrix.multiply(weights) + weights[:, -1:]
        loss, gradients, hessians = labels.compute_derivatives(margins)
        shrinkage = penalties * weights
        gradient = matrix.multiply_transposed(gradients) + shrinkage
        return loss + _sum_products(shrinkage, weights) / 2, gradient, hessians

    if start is None:
        zeros = np.zeros((labels.output_count, matrix.width))
        start = np.hstack([zeros, labels.compute_constant_margins()])
    weights, (objective, gradient, hessians) = start, evaluate(start)
    squares = SparseRows(matrix.starts, matrix.indices, matrix.values**2, matrix.width)
    preconditioner = 1 / (squares.multiply_transposed(hessians) + penalty)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY_SIZE)
    scale = len(matrix) / (len(matrix) + len(matrix.values))
    for _ in range(max_iterations):
        direction = _compute_direction(gradient, scale * preconditioner, history)
        slope, step = _sum_products(gradient, direction), 1.0
        for _ in range(_MAX_STEP_HALVINGS):
            new_weights = weights + step * direction
            new_objective, new_gradient, _ = evaluate(new_weights)
            if new_objective <= objective + _ARMIJO * step * slope:
                break
            step /= 2
        else:
            break
        weight_delta, gradient_delta = new_weights - weights, new_gradient - gradient
        has_converged = objective - new_objective <= _TOLERANCE * objective and len(history) > 2
        weights, objective, gradient = new_weights, new_objective, new_gradient
        if has_converged or (curvature := _sum_products(weight_delta, gradient_delta)) <= 1e-200:
            break
        history.append((weight_delta, gradient_delta, curvature))
        scale = curvature / _sum_products(gradient_delta * preconditioner, gradient_delta)
    return weights


def _compute_direction(
    gradient: np.ndarray,
    inverse_diagonal: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, float]],
) -> np.ndarray:
    """The two-loop recursion of L-BFGS."""
    direction, alphas = -gradient, []
    for weight_delta, gradient_delta, curvature in reversed(history):
        alphas.append(_sum_products(weight_delta, direction) / curvature)
        direction -= alphas[-1] * gradient_delta
    direction *= inverse_diagonal
    for weight_delta, gradient_delta, curvature in history:
        direction += (
            alphas.pop() - _sum_products(gradient_delta, direction) / curvature
        ) * weight_delta
    return direction
