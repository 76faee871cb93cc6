"""The training targets and weights of a binned matrix."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from woodlot.errors import InputError


@dataclass(frozen=True, eq=False)
class Targets:
    """What trees are to fit, for each row of a binned matrix."""

    values: np.ndarray
    """A class index as float32, or a number between -1 and 1 as float64."""
    classes: int = 0
    """0 for a number."""
    weights: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """float32, at most 1; empty where all rows weigh the same."""
    margins: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """What boosting starts from, besides its base: a row for each output, or one for all."""

    @property
    def sorted_classes(self) -> int:
        """The classes by which growers sort rows. Two need no sorting: they are 0 and 1."""
        return self.classes if self.classes > 2 else 0

    @cached_property
    def word_count(self) -> int:
        """The 32-bit words of a value that growers must move. Whole numbers mostly need one."""
        return 2 if not self.classes and self.values.view(np.int32)[::2].any() else 1

    def sum_class_weights(self, weighted: bool) -> np.ndarray:
        """Returns each class's total weight if `weighted`, else its row count."""
        totals = np.zeros(self.classes)
        for start in range(0, len(self.values), 2**17):
            row_slice = slice(start, start + 2**17)
            weights = self.weights[row_slice] if weighted and len(self.weights) else None
            totals += np.bincount(self.values[row_slice].astype(np.intp), weights, len(totals))
        return totals


def create_zero_weight_error() -> InputError:
    return InputError("Every row's weight is too small to count.\nUse less extreme weights.")
