"""What trees predict, and the units of their leaves and votes."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from woodlot.errors import InputError
from woodlot.schemas.columns import Label

VOTE_BITS = 40
VOTE = 2**VOTE_BITS
"""One tree's total vote. Votes are integers, so their sum does not depend on the order."""
MAX_DIGITS = 27
"""Enough for the smallest float64."""
_CHUNK_SIZE = 2**15


@dataclass(frozen=True)
class Target:
    """Trees hold a number as `(value - centre) / unit`, which lies between -1 and 1.

    Two classes are the number 0 or 1, so a leaf holds the second one's fraction.
    """

    name: str
    classes: tuple[Label, ...] = ()
    centre: float = 0.0
    """Only models of format 1 have one."""
    unit: float = 1.0
    digits: int = 0
    """The base-`VOTE` digits in which float64 leaves vote: enough for all 53 bits of the smallest
    target, whatever the largest. 0 for float32 leaves: for classes, and in format 1.
    """
    smoothing: float = field(default=0.0, kw_only=True)
    """The weight of `prior` in a forest's probabilities. The trees' mean has the rest."""
    prior: tuple[float, ...] = field(default=(), kw_only=True)
    """Each class's frequency, above 0. Empty without `smoothing`."""

    @classmethod
    def from_numbers(cls, name: str, minimum: float, maximum: float) -> "Target":
        """Returns a numeric target from the `minimum` and `maximum` magnitude of its values."""
        if not maximum < 2.0**1000:
            raise InputError(
                f'The target "{name}" holds a value that is missing, infinite or beyond 1e300.\n'
                "Remove those rows, or give them a number."
            )
        bits = math.frexp(maximum)[1] - math.frexp(min(minimum, maximum))[1] + 53
        digits = min(MAX_DIGITS, -(-bits // VOTE_BITS))
        return cls(name, unit=find_power_of_two_above(maximum), digits=digits)

    @property
    def width(self) -> int:
        """The number of values in a leaf."""
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def outputs(self) -> int:
        """The number of sums, to which the trees add in rotation."""
        return 1

    @property
    def vote_width(self) -> int:
        """The number of integers in a row's votes."""
        return self.digits or self.width

    def with_smoothing(self, smoothing: float, fractions: np.ndarray, row_count: int) -> "Target":
        """Returns the target smoothed towards the class `fractions` of `row_count` rows.

        Each class counts one more row, so that one with no weight still has a probability.
        """
        if not smoothing or len(self.classes) < 2:
            return self
        prior = (fractions * row_count + 1) / (row_count + len(fractions))
        return replace(self, smoothing=smoothing, prior=tuple(prior.tolist()))

    def scale_values(self, values: np.ndarray) -> np.ndarray:
        """Returns `values` as growers take them: float32 class indices, or float64 numbers."""
        if self.classes:
            return values.astype(np.float32, copy=False)
        return np.divide(values, self.unit, dtype=np.float64)

    def predict_from_votes(self, votes: np.ndarray, tree_count: int) -> np.ndarray:
        """Returns class probabilities or numbers from the `votes` of all `tree_count` trees."""
        return self.convert_leaf_values(self.average_votes(votes, tree_count))

    def average_votes(self, votes: np.ndarray, tree_counts: int | np.ndarray) -> np.ndarray:
        """Returns each row's mean leaf values from `votes`, the sum over `tree_counts` trees."""
        if not self.digits:
            return votes / (tree_counts * float(VOTE))
        total = votes[:, -1].astype(np.float64)
        for digit in reversed(range(self.digits - 1)):
            total *= 1 / VOTE
            total += votes[:, digit]
        return total[:, None] / (tree_counts * float(VOTE))

    def convert_leaf_values(self, means: np.ndarray) -> np.ndarray:
        """Returns class probabilities or one number for each row of mean leaf values `means`."""
        if not self.classes:
            return means * self.unit + self.centre
        if len(self.classes) > 2:
            fractions = means / means.sum(axis=1, keepdims=True)
        else:
            fractions = np.hstack([1 - means, means][: len(self.classes)])
        if self.smoothing:
            fractions *= 1 - self.smoothing
            fractions += self.smoothing * np.array(self.prior)
        return fractions

    def to_json(self) -> dict[str, Any]:
        """Omits the optional fields that are unused, which would change the model's digest."""
        optional = ("digits", "smoothing", "prior", "quantiles", "offset", "exposure")
        return {
            name: value for name, value in asdict(self).items() if value or name not in optional
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Target":
        tuples = {"classes": tuple(stored["classes"]), "prior": tuple(stored.get("prior", ()))}
        target = cls(**{**stored, **tuples})
        prior_size = len(target.classes) if target.smoothing else 0
        if len(target.prior) != prior_size or not all(
            0 <= value <= 1 for value in (target.smoothing, *target.prior)
        ):
            raise ValueError("the target's smoothing or prior is out of range")
        if target.digits not in range(1 if target.classes else MAX_DIGITS + 1):
            raise ValueError("the target's digits are out of range")
        return target


def compute_magnitude_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the smallest non-zero and the largest absolute value of `values`."""
    minimum_bits, maxima = np.array([np.inf]).view(np.uint64) - 1, []
    for start in range(0, len(values), _CHUNK_SIZE):
        sizes = np.abs(values[start : start + _CHUNK_SIZE], dtype=np.float64)
        maxima.append(sizes.max())
        # Sizes order as their bits do, and subtracting 1 wraps zero round to the top.
        minimum_bits = np.minimum(minimum_bits, (sizes.view(np.uint64) - 1).min())
    return float((minimum_bits + 1).view(np.float64)[0]), float(np.max(maxima))


def find_power_of_two_above(value: float) -> float:
    """Returns the smallest power of two above `value`. Dividing by it is exact."""
    return math.ldexp(1.0, math.frexp(value)[1])
