"""Compiled loops over sparse rows.

Weight 0 is the intercept. fastmath is off, so that results are identical on every CPU.
"""

import math

import numpy as np
from numpy import ndarray

from woodlot.kernels.cpu.compiler import allocating_kernel

SQUARED, LOGISTIC, HUBER, DEVIANCE = range(4)
"""The codes of losses. `LOGISTIC` with several outputs is the multinomial loss."""


@allocating_kernel
def get_entry_range(starts: ndarray, index: int) -> range:
    """Return the entries of row or band `index`, unsigned to skip negative-index checks."""
    return range(np.uint64(starts[index]), np.uint64(starts[index + 1]))


@allocating_kernel
def add_margins(
    starts: ndarray, columns: ndarray, values: ndarray, weights: ndarray, margins: ndarray
) -> None:
    """Add each CSR row's dot product with `weights` to `margins`."""
    for row in range(len(margins)):
        margin = margins[row]
        for entry in get_entry_range(starts, row):
            margin += weights[columns[entry]] * values[entry]
        margins[row] = margin


@allocating_kernel
def add_column_sums(
    starts: ndarray, columns: ndarray, values: ndarray, factors: ndarray, sums: ndarray
) -> None:
    """Add each value, times its row's element of `factors`, to its column in `sums`."""
    for row, factor in enumerate(factors):
        for entry in get_entry_range(starts, row):
            sums[columns[entry]] += factor * values[entry]


@allocating_kernel
def compute_row_loss(
    code: int, parameter: float, margin: float, y: float
) -> tuple[float, float, float]:
    """Return one row's loss, and its first and second derivatives at `margin`.

    `parameter` is Huber's delta, or the power of a deviance, which is halved as a squared error is.
    """
    if code == LOGISTIC:
        odds = math.exp(-abs(margin))
        probability = (1.0 if margin >= 0 else odds) / (1 + odds)
        return (
            math.log1p(odds) + (max(margin, 0.0) - y * margin),
            probability - y,
            odds / (1 + odds) ** 2,
        )
    error = margin - y
    if code == SQUARED or (code == HUBER and abs(error) <= parameter):
        return error * error / 2, error, 1.0
    if code == HUBER:  # With the weight of iteratively reweighted least squares.
        weight = parameter / abs(error)
        return parameter * (abs(error) - parameter / 2), error * weight, weight
    a, b = y * math.exp((1 - parameter) * margin), math.exp((2 - parameter) * margin)
    if parameter == 1:
        loss = b - y + (y * (math.log(y) - margin) if y > 0 else 0.0)
    elif parameter == 2:
        loss = margin - math.log(y) + a - 1
    else:
        saturated = y ** (2 - parameter)
        loss = (a - saturated) / (parameter - 1) + (b - saturated) / (2 - parameter)
    return loss, b - a, (2 - parameter) * b + (parameter - 1) * a


@allocating_kernel
def compute_single_output_loss(
    margins: ndarray, targets: ndarray, row_weights: ndarray, code: int, parameter: float
) -> tuple[float, ndarray, ndarray]:
    """Return the summed loss at `margins`, and each row's first and second derivatives."""
    total, gradients, hessians = 0.0, np.empty(len(margins)), np.empty(len(margins))
    for row, margin in enumerate(margins):
        loss, gradient, hessian = compute_row_loss(code, parameter, margin, targets[row])
        total += row_weights[row] * loss
        gradients[row], hessians[row] = row_weights[row] * gradient, row_weights[row] * hessian
    return total, gradients, hessians


@allocating_kernel
def compute_softmax_loss(
    starts: ndarray,
    columns: ndarray,
    values: ndarray,
    targets: ndarray,
    row_weights: ndarray,
    weights: ndarray,
    gradient: ndarray,
    curvature: ndarray,
) -> float:
    """The summed multinomial loss. The three last arrays have a column for each class.

    Adds to `gradient` and to `curvature` (the Hessian's diagonal), unless that array is empty.
    """
    total, class_count = 0.0, weights.shape[1]
    gradients, hessians = np.empty(class_count), np.empty(class_count)
    for row in range(len(targets)):
        row_columns, row_values = (
            columns[starts[row] : starts[row + 1]],
            values[starts[row] : starts[row + 1]],
        )
        for k in range(class_count):
            gradients[k] = weights[0, k]
        for entry in range(len(row_columns)):
            column, value = row_columns[entry], np.float64(row_values[entry])
            for k in range(class_count):
                gradients[k] += weights[column, k] * value
        label, max_margin, normalizer = int(targets[row]), gradients.max(), 0.0
        label_gap = max_margin - gradients[label]
        for k in range(class_count):
            gradients[k] = math.exp(gradients[k] - max_margin)
            normalizer += gradients[k]
        total += row_weights[row] * (math.log(normalizer) + label_gap)
        for k in range(class_count):
            probability = gradients[k] / normalizer
            gradients[k] = row_weights[row] * (probability - (k == label))
            hessians[k] = row_weights[row] * probability * (1 - probability)
        if len(gradient):
            for k in range(class_count):
                gradient[0, k] += gradients[k]
            for entry in range(len(row_columns)):
                column, value = row_columns[entry], np.float64(row_values[entry])
                for k in range(class_count):
                    gradient[column, k] += gradients[k] * value
        if len(curvature):
            for k in range(class_count):
                curvature[0, k] += hessians[k]
            for entry in range(len(row_columns)):
                column, value = row_columns[entry], np.float64(row_values[entry]) ** 2
                for k in range(class_count):
                    curvature[column, k] += hessians[k] * value
    return total
