"""Finds change points of the target along a column, so that bins can be finer there."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from woodlot.trees.binning.sample import Sample
from woodlot.trees.binning.scan import RUNS, scan_groups

_TAILS = (4, 10, 64, 512, 4096)
_MARGIN_BITS = 10
"""About one pure-noise table in 2¹⁰ has a false change point in any of its columns."""
_MIN_VARIANCE_FRACTION = 5e-4


class Change(NamedTuple):
    rank: int
    """The rank of the first row after the change point."""
    direction: int
    """-1 if the anomalous rows begin here, and 1 if they end here."""
    variance_fraction: float
    """The fraction of the class's or the target's variance that the adjacent rows explain."""


class ChangeFinder:
    """Tests each class against the others.

    A numeric target is tested by its halves and nested tails, so that neither its scale nor its
    outliers matter.
    """

    def __init__(self, sample: Sample, class_count: int, row_count: int, column_count: int) -> None:
        """`row_count` and `column_count` are those of the table that `sample` is from."""
        self.column_count = column_count
        self.rows_per_sample = row_count / len(sample.rows)
        # Equal values keep this shuffled order, as the table may be sorted by class. RandomState's
        # stream is frozen, unlike Generator's.
        self.shuffle = np.random.RandomState(0).permutation(len(sample.rows))
        self.is_uniform = None if sample.is_uniform.all() else sample.is_uniform[self.shuffle]
        self.has_weight = None if sample.has_weight.all() else sample.has_weight[self.shuffle]
        self._targets, self._classes = sample.targets[self.shuffle], class_count
        if class_count:
            self._groups, self._depths = self._targets.astype(np.int32), np.empty(0, np.uint8)
            fractions = np.bincount(self._groups, self.has_weight) / max(1, sample.has_weight.sum())
            self._deviations = np.sqrt(fractions * (1 - fractions))
        else:
            ordered = np.sort(sample.targets[sample.has_weight])
            ordered = ordered if len(ordered) else np.zeros(1)
            self._groups, self._depths = _assign_halves_and_tails(self._targets, ordered)
            # The standard deviation of a normal distribution, estimated robustly from quantiles.
            tail = len(ordered) // 64
            self._deviations = np.full(2, (ordered[-1 - tail] - ordered[tail]) / 4.3)
        counts = np.bincount(self._groups, minlength=2) + 1
        self._starts = np.cumsum(counts) - counts
        bits = (len(sample.rows) * column_count).bit_length() + _MARGIN_BITS
        self._min_log_likelihood_ratio = bits * 0.6931471805599453
        # Rounded, since the last bit of a power differs between machines.
        self._ratios = np.round(2.0 ** (bits / np.array(RUNS)), 3)

    def find(self, ordered: np.ndarray, order: np.ndarray, edges: np.ndarray) -> list[Change]:
        """Returns the change points near which `edges` skip a gap, the largest first.

        `order` holds the index in the shuffled sample of each of the column's `ordered` values.
        """
        scratch = np.empty(len(self._groups) + 2 * len(self._starts), np.int32)
        runs, max_run_rows = np.empty((len(order), 5), np.int32), max(64, len(order) // 256)
        tables = self._groups, self._depths, self._starts, self._ratios
        runs = runs[
            : scan_groups(
                order, *tables, max_run_rows, self._min_log_likelihood_ratio, scratch, runs
            )
        ]
        if not len(runs):
            return []
        # Many runs detect each change point. The longest and densest locates it best.
        runs = runs[np.lexsort((runs[:, 4], -runs[:, 3]))]
        keys = np.ravel_multi_index(runs.T[[0, 2, 3]], runs.max(axis=0)[[0, 2, 3]] + 1)
        runs = runs[np.sort(np.unique(keys, return_index=True)[1])]
        uncertainties = 4 * runs[:, 4] // runs[:, 3]
        coarse = _has_skipped_gap(
            ordered, edges, runs[:, 0] - uncertainties - 1, runs[:, 0] + uncertainties
        )
        changes, accepted_ranks = [], [-math.inf, math.inf]
        for rank, direction, group, _, rows, uncertainty in np.c_[runs, uncertainties][
            coarse
        ].tolist():
            index = bisect_left(accepted_ranks, rank)
            if accepted_ranks[index - 1] + uncertainty < rank < accepted_ranks[index] - uncertainty:
                fraction = self._compute_variance_fraction(
                    order, rank, group, rows, max(rows // 4, uncertainty)
                )
                if fraction >= _MIN_VARIANCE_FRACTION:
                    changes.append(Change(rank, direction, fraction))
                    accepted_ranks.insert(index, rank)
        return sorted(changes, key=lambda change: -change.variance_fraction)

    def _compute_variance_fraction(
        self, order: np.ndarray, rank: int, group: int, far: int, near: int
    ) -> float:
        """Returns 0 for a gradual slope, where the `near` rows differ much less than the `far`
        rows.
        """
        values = self._targets[order[max(0, rank - far) : rank + far]]
        if self._classes:
            values = values == group
        center = min(rank, far)
        before, after = np.cumsum(values[:center][::-1]), np.cumsum(values[center:])
        close, wide = (
            _compute_mean(after, rows) - _compute_mean(before, rows) for rows in (near, far)
        )
        if not wide or close / wide < 0.6:
            return 0.0
        deviation = float(self._deviations[group])
        jump = min(abs(close), abs(wide)) / deviation if deviation else math.inf
        return min(1.0, jump * jump * far / len(order))


def _has_skipped_gap(
    ordered: np.ndarray, edges: np.ndarray, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """Returns whether the values from each `first` rank to its `last` have more gaps
    than `edges`.
    """
    ranks = np.clip([first, last], 0, len(ordered) - 1)
    gaps = np.searchsorted(np.flatnonzero(ordered[1:] != ordered[:-1]), ranks)
    skipped = gaps - np.searchsorted(edges, ordered[ranks])
    return skipped[1] > skipped[0]


def _compute_mean(sums: np.ndarray, row_count: int) -> float:
    row_count = min(row_count, len(sums))
    return float(sums[row_count - 1]) / row_count


def _assign_halves_and_tails(
    targets: np.ndarray, ordered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each of `targets` is in the upper half, and how many tails contain it."""
    median = ordered[len(ordered) // 2]
    below, up_to = np.searchsorted(ordered, median), np.searchsorted(ordered, median, "right")
    upper = targets > median if below + up_to < len(ordered) else targets >= median
    depths = np.zeros(len(targets), np.uint8)
    for tail in _TAILS:
        rank = len(ordered) // tail
        depths += (targets < ordered[rank]) | (targets > ordered[-1 - rank])
    return upper.astype(np.int32), depths
