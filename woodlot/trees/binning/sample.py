"""The sample from which bins are chosen: evenly spaced rows, plus rows with a rare target."""

from dataclasses import dataclass

import numpy as np

_ROWS_PER_GROUP = 1000
_MIN_COMMON_GROUP_ROWS = 250
_TAILS = (512, 4096)


@dataclass(frozen=True, eq=False)
class RareTargetSampler:
    """The probability that a row outside the uniform sample is added, by its target alone.

    A rare class therefore looks no more clustered in the sample than in the table.
    """

    cuts: np.ndarray
    """The group boundaries in a numeric target's tails. Empty for classes, which are the groups."""
    probabilities: np.ndarray

    @classmethod
    def from_sample(
        cls, uniform: "Sample", class_count: int, row_count: int
    ) -> "RareTargetSampler":
        """Builds the sampler from the `uniform` sample of a table of `row_count` rows."""
        targets, cuts = uniform.targets[uniform.has_weight], np.empty(0)
        if not len(targets):
            return cls(cuts, np.empty(0))
        if not class_count:
            ordered, ranks = np.sort(targets), len(targets) // np.array(_TAILS)
            below = np.nextafter(ordered[ranks[::-1]], -np.inf)
            cuts = np.concatenate([below, ordered[-1 - ranks]])
            counts = np.diff(
                np.searchsorted(ordered, cuts, "right"), prepend=0, append=len(targets)
            )
        else:
            counts = np.bincount(targets.astype(np.intp), minlength=class_count)
        rare = counts < _MIN_COMMON_GROUP_ROWS
        quota = min(_ROWS_PER_GROUP, len(uniform.rows) / 8 / max(1, int(rare.sum())))
        return cls(cuts, rare * quota / ((counts + 1) * row_count / len(uniform.rows)))

    def select_rows(self, targets: np.ndarray, first: int) -> np.ndarray:
        """Returns the indices of the rows to add, for a part that starts at row `first`."""
        if not self.probabilities.any():
            return np.empty(0, np.int64)
        if len(self.cuts):
            low, high = self.cuts[len(_TAILS) - 1 : len(_TAILS) + 1, None]
            rows = np.flatnonzero((targets <= low) | (targets > high))
            groups = np.searchsorted(self.cuts, targets[rows])
        else:
            rows = np.flatnonzero((self.probabilities > 0).take(targets.astype(np.intp)))
            groups = targets[rows].astype(np.intp)
        draws = (rows + first).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11)
        return rows[draws < self.probabilities[groups] * 2.0**53]


@dataclass(frozen=True, eq=False)
class Sample:
    """The concatenated samples of a table's parts have the targets of the table's sample."""

    rows: np.ndarray
    """Ascending within each part, and relative to its start."""
    targets: np.ndarray
    """Numbers or class indices, as float64."""
    has_weight: np.ndarray
    """Whether each row has a weight above zero."""
    is_uniform: np.ndarray
    """Whether each row is in the uniform sample, which alone determines the quantiles."""

    @classmethod
    def from_part(
        cls,
        uniform: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        rare_sampler: RareTargetSampler | None = None,
        first: int = 0,
    ) -> "Sample":
        """Samples the part that starts at row `first`. `uniform` holds row indices of the table."""
        start, stop = np.searchsorted(uniform, [first, first + len(targets)])
        rows, is_uniform = uniform[start:stop] - first, np.ones(stop - start, bool)
        if rare_sampler is not None:
            extra_rows = rare_sampler.select_rows(targets, first)
            index = np.searchsorted(rows, extra_rows)
            new = np.append(rows, -1)[index] != extra_rows
            if weights is not None:
                new &= weights[extra_rows] > 0
            rows = np.insert(rows, index[new], extra_rows[new])
            is_uniform = np.insert(is_uniform, index[new], False)
        has_weight = np.ones(len(rows), bool) if weights is None else weights[rows] > 0
        return cls(rows, targets[rows].astype(np.float64), has_weight, is_uniform)

    @classmethod
    def from_targets(
        cls, uniform: np.ndarray, targets: np.ndarray, class_count: int, weights: np.ndarray | None
    ) -> "Sample":
        """Samples a whole table: the `uniform` rows, plus rows with rare `targets`."""
        sample = cls.from_part(uniform, targets, weights)
        if len(uniform) == len(targets):
            return sample
        return cls.from_part(
            uniform,
            targets,
            weights,
            RareTargetSampler.from_sample(sample, class_count, len(targets)),
        )
