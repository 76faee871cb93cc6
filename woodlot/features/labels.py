"""Weighted targets, with the log loss or squared error of margins on them.

Margins have a row for each output and a column for each table row. No function here calls BLAS or
the C library's `exp` and `log`, whose last bits differ between machines.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from woodlot.answers.logarithms import compute_logarithms
from woodlot.trees.ensemble.links import apply_link

MIN_PROBABILITY = 1e-9


def get_link(class_count: int) -> str:
    """Returns the link function for `class_count` classes, where 0 means a numeric target."""
    return "softmax" if class_count > 2 else "logistic" if class_count else "identity"


def convert_to_predictions(margins: np.ndarray, class_count: int) -> np.ndarray:
    """Returns a row of probabilities for each class, or the one row of numeric `margins`."""
    return apply_link(get_link(class_count), np.array(margins, np.float64, order="C"))


def convert_to_margins(probabilities: np.ndarray) -> np.ndarray:
    """The inverse of `convert_to_predictions`, for a row of `probabilities` per class."""
    logs = compute_logarithms(np.maximum(probabilities, MIN_PROBABILITY))
    return logs[1:] - logs[:1] if len(logs) == 2 else logs


@dataclass(frozen=True, eq=False)
class Labels:
    values: np.ndarray
    """Class indices, or numbers between -1 and 1, as float64."""
    class_count: int
    """0 for a numeric target."""
    weights: np.ndarray
    """Sample weights, scaled so that the positive ones of the whole table have the mean 1."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        return Labels(self.values[rows], self.class_count, self.weights[rows])

    @property
    def output_count(self) -> int:
        return self.class_count if self.class_count > 2 else 1

    @cached_property
    def matrix(self) -> np.ndarray:
        """The true value of each output: one-hot rows for three or more classes."""
        return np.array([self.get_output(output) for output in range(self.output_count)])

    def get_output(self, output: int) -> np.ndarray:
        """Returns each row's true value of `output`."""
        return 1.0 * (self.values == output) if self.class_count > 2 else self.values

    def compute_baseline(self) -> np.ndarray:
        """Returns the weighted fraction of each class, or the weighted mean as one element."""
        if not self.class_count:
            return np.array([(self.values * self.weights).sum() / self.weights.sum()])
        totals = np.bincount(self.values.astype(np.intp), self.weights, self.class_count)
        return totals / totals.sum()

    def compute_constant_margins(self) -> np.ndarray:
        """Returns the column of margins that predicts the baseline."""
        baseline = self.compute_baseline()[:, None]
        return convert_to_margins(baseline) if self.class_count else baseline

    def compute_loss(self, margins: np.ndarray) -> float:
        """Returns the weighted sum of the log losses, or half squared errors, of `margins`."""
        return self._sum_losses(convert_to_predictions(margins, self.class_count))

    def compute_derivatives(self, margins: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Returns the loss of `margins`, and its weighted gradients and hessians by output."""
        predictions = convert_to_predictions(margins, self.class_count)
        outputs = predictions[-self.output_count :]
        hessians = outputs * (1 - outputs) if self.class_count else np.ones_like(outputs)
        gradients = (outputs - self.matrix) * self.weights
        return self._sum_losses(predictions), gradients, hessians * self.weights

    def _sum_losses(self, predictions: np.ndarray) -> float:
        if not self.class_count:
            return float(((predictions[0] - self.values) ** 2 * self.weights).sum()) / 2
        probabilities = np.maximum(predictions.take(self._true_indices), 1e-300)
        return -float((compute_logarithms(probabilities) * self.weights).sum())

    @cached_property
    def _true_indices(self) -> np.ndarray:
        return self.values.astype(np.intp) * len(self) + np.arange(len(self))
