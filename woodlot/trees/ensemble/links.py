"""Link functions, from operations that every machine rounds identically."""

import numpy as np

from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.elementary import exp
from woodlot.kernels.cpu.pointers import advance, get_pointer


def apply_link(link: str, margins: np.ndarray) -> np.ndarray:
    """Applies `link` to `margins`, which has a row for each output and may be overwritten."""
    if link in ("logistic", "sigmoid"):
        probabilities = np.empty((2, margins.shape[1]))
        _apply_logistic(margins, probabilities)
        return probabilities if link == "logistic" else probabilities[1:]
    if link == "softmax":
        _apply_softmax(margins, np.empty(margins.shape[1]))
    elif link == "exp":
        _apply_exp(margins)
    return margins


@kernel
def _apply_exp(margins: np.ndarray) -> None:
    values = get_pointer(margins)
    for i in range(margins.size):
        values[i] = exp(values[i])


@kernel
def _apply_logistic(margins: np.ndarray, probabilities: np.ndarray) -> None:
    values = get_pointer(margins)
    first = get_pointer(probabilities)
    second = advance(get_pointer(probabilities), margins.size)
    for i in range(margins.size):
        odds = exp(values[i])
        first[i], second[i] = 1.0 / (1.0 + odds), odds / (1.0 + odds)


@kernel
def _apply_softmax(margins: np.ndarray, scratch: np.ndarray) -> None:
    outputs, size = margins.shape
    maxima = total = get_pointer(scratch)
    for i in range(size):
        maxima[i] = -np.inf
    for output in range(outputs):
        row = advance(get_pointer(margins), output * size)
        for i in range(size):
            maxima[i] = row[i] if row[i] > maxima[i] else maxima[i]
    for output in range(outputs):
        row = advance(get_pointer(margins), output * size)
        for i in range(size):
            row[i] = exp(row[i] - maxima[i])
    for i in range(size):
        total[i] = 0.0
    for output in range(outputs):
        row = advance(get_pointer(margins), output * size)
        for i in range(size):
            total[i] += row[i]
    for output in range(outputs):
        row = advance(get_pointer(margins), output * size)
        for i in range(size):
            row[i] /= total[i]
