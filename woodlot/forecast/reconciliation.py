"""Adjusts the forecasts of a hierarchy so that they add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.totals import compute_depths, find_parents


@dataclass(frozen=True)
class WindowTree:
    """The windows of all series of a hierarchy that start at some steps."""

    origins: np.ndarray
    parents: np.ndarray
    """For each window, the index of the window of the total directly above it."""
    levels: list[np.ndarray]
    """The indices of each level's windows, from the bottom up, without the grand total."""

    @classmethod
    def from_origins(cls, panel: Panel, origins: np.ndarray) -> Self:
        """Return the tree of every series that has begun, at each step of `origins`."""
        last_rows = np.flatnonzero(np.isin(panel.positions, panel.positions[origins - 1]))
        series = panel.series_indices[last_rows]
        parent_series = find_parents(panel)[series]
        parent_rows = (panel.starts - panel.first)[parent_series] + panel.positions[last_rows]
        depths = compute_depths(panel.names, panel.spec)[series]
        levels = [np.flatnonzero(depths == depth) for depth in np.unique(depths)[:0:-1]]
        return cls(last_rows + 1, np.searchsorted(last_rows, parent_rows), levels)

    def reconcile(self, points: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the forecasts nearest to `points` that add up, weighted by 1 / `variances`.

        This is MinT with a diagonal covariance. On a tree, one pass up and one down solve it. A
        total whose forecast is NaN only takes the sum of its children.
        """
        points, variances = points.copy(), variances.copy()
        child_sums, child_variances = np.zeros_like(points), np.zeros_like(points)
        for children in self.levels:
            np.add.at(child_sums, self.parents[children], np.nan_to_num(points[children]))
            np.add.at(child_variances, self.parents[children], variances[children])
            parents = np.unique(self.parents[children])
            sums, sum_variances = child_sums[parents], child_variances[parents]
            gains = _divide(sum_variances, sum_variances + variances[parents])
            gains[np.isnan(points[parents])] = 0
            points[parents] = sums + gains * np.nan_to_num(points[parents] - sums)
            variances[parents] = (1 - gains) * sum_variances
        for children in self.levels[::-1]:
            parents = self.parents[children]
            fractions = _divide(variances[children], child_variances[parents])
            points[children] += fractions * (points[parents] - child_sums[parents])
        return points

    def sum_leaves(self, points: np.ndarray) -> np.ndarray:
        """Return `points` with each total replaced by the sum of the series below it."""
        points = points.copy()
        for children in self.levels:
            points[self.parents[children]] = 0
            np.add.at(points, self.parents[children], points[children])
        return points


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    zeros = np.zeros_like(numerators)
    return np.asarray(np.divide(numerators, denominators, out=zeros, where=denominators > 0))
