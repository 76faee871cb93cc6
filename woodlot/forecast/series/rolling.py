"""Constant-time sums and means over row ranges of a series, from prefix sums."""

from itertools import pairwise

import numpy as np

from woodlot.forecast.series.panel import Panel


class PrefixSums:
    """Prefix sums of one value per panel row, ignoring NaN.

    A range is `[low, high)`, where `high` must be a row of the same series as `low`.
    """

    def __init__(self, panel: Panel, values: np.ndarray) -> None:
        present = ~np.isnan(values)
        self._counts = np.cumsum(present, dtype=np.int32) - present
        shifted = np.roll(np.where(present, values, 0), 1)
        shifted[panel.starts] = 0
        # Sum per series, so that a large series adds no rounding error to a small one.
        self._sums = np.empty(len(shifted), shifted[:0].cumsum().dtype)
        for low, high in pairwise([*panel.starts.tolist(), len(shifted)]):
            shifted[low:high].cumsum(out=self._sums[low:high])

    def count(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the number of values in each range `[low, high)`."""
        return self._counts[high] - self._counts[low]

    def sum(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the sum of each range `[low, high)`."""
        return self._sums[high] - self._sums[low]

    def compute_means(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the mean of each range `[low, high)`, or NaN if it has no value."""
        with np.errstate(invalid="ignore"):
            return self.sum(low, high) / self.count(low, high)


def compute_differences(panel: Panel, values: np.ndarray, lag: int = 1) -> np.ndarray:
    """Return the changes of `values` over `lag` steps, with NaN in a series' first `lag` rows."""
    differences = values - np.roll(values, lag)
    differences[panel.ages < lag] = np.nan
    return differences
