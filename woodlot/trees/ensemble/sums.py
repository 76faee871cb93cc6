"""The target of additive trees: a base score, the sum of their leaves, and a link."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import advance, bits_double, get_pointer
from woodlot.schemas.columns import format_label
from woodlot.trees.ensemble.links import apply_link
from woodlot.trees.ensemble.target import VOTE, Target

MAX_DIGITS = 25
"""With more digits, the number of steps in a unit overflows a float64."""


@dataclass(frozen=True)
class SumTarget(Target):
    """Tree `t` adds to the margin of output `t % outputs`. A leaf is a float64, in `unit`s.

    A row's votes are the digits of its first output, then those of the next. With an `offset` or
    an `exposure`, a last word holds the bits of the float64 that they add to each margin.
    """

    link: str = "identity"
    """Two classes have one output under "logistic": the margin of the second. "sigmoid" is the
    same function for a number between 0 and 1."""
    base: tuple[float, ...] = (0.0,)
    """Each output's margin before any tree."""
    quantiles: tuple[float, ...] = ()
    """The ascending level of each output, if there are several. Sorting a row's margins keeps them
    from crossing. Its predictions are the quantile nearest the median, and then every quantile."""
    offset: str = ""
    exposure: str = ""
    """The names of the columns in `answers.offsets`. Each is a feature that no tree splits on."""

    def __post_init__(self) -> None:
        classes = len(self.classes)
        fits = {
            "identity": classes == 0 and self.outputs == (len(self.quantiles) or 1),
            "exp": classes == 0 and self.outputs == 1,
            "sigmoid": classes == 0 and self.outputs == 1,
            "logistic": classes == 2 and self.outputs == 1,
            "softmax": classes == self.outputs > 0,
        }
        if not fits.get(self.link):
            raise ValueError(
                f'the link "{self.link}" does not fit {classes} classes and {self.outputs} outputs'
            )
        if not 1 <= self.digits <= MAX_DIGITS or not all(map(math.isfinite, self.base)):
            raise ValueError("the target's digits or base scores are out of range")

    @property
    def outputs(self) -> int:
        return len(self.base)

    @property
    def has_offsets(self) -> bool:
        return bool(self.offset or self.exposure)

    @property
    def central_output(self) -> int:
        """The index of the quantile nearest the median."""
        return int(np.abs(np.array(self.quantiles) - 0.5).round(12).argmin())

    @property
    def width(self) -> int:
        return 1

    @property
    def vote_width(self) -> int:
        return self.outputs * self.digits

    @property
    def single_tree_target(self) -> "SumTarget":
        """The target whose prediction is one tree's contribution to its margin."""
        return SumTarget(self.name, unit=self.unit, digits=self.digits)

    def describe_margin(self, prediction: str) -> str:
        """Returns a description of the margin of a numeric `prediction`."""
        scale = {"exp": "the logarithm of ", "sigmoid": "the log-odds of "}.get(self.link, "")
        return scale + prediction

    def describe_tree(self, tree: int) -> str:
        """Returns a description of the round and the output of tree number `tree`."""
        round_number, output = divmod(tree, self.outputs)
        description = self.describe_margin("the prediction")
        if self.link == "logistic":
            description = f"the log-odds of {format_label(self.classes[1])}"
        elif self.quantiles:
            description = f"the {self.quantiles[output]:g} quantile"
        elif self.link == "softmax":
            description = f"the margin of {format_label(self.classes[output])}"
        return f"round {round_number + 1:,}, adds to {description}"

    def compute_margins(self, votes: np.ndarray) -> np.ndarray:
        """Returns a column of margins for each output, from the `votes` of all trees."""
        return self._sum_digits(votes).T

    def _sum_digits(self, votes: np.ndarray) -> np.ndarray:
        margins = np.empty((len(self.base), len(votes)))
        _convert_votes(
            np.ascontiguousarray(votes.T), self.digits, self.unit / VOTE, self._base_array, margins
        )
        return margins

    @cached_property
    def _base_array(self) -> np.ndarray:
        return np.array(self.base)

    def predict_from_votes(self, votes: np.ndarray, tree_count: int) -> np.ndarray:
        values = apply_link(self.link, self._sum_digits(votes)).T
        return self.arrange_quantiles(values) if self.quantiles else values

    def arrange_quantiles(self, values: np.ndarray) -> np.ndarray:
        """Returns the predictions of `quantiles` from each output's `values`."""
        return np.sort(values, axis=1)[:, [self.central_output, *range(self.outputs)]]

    def convert_leaf_values(self, means: np.ndarray) -> np.ndarray:
        """Returns each leaf's contribution to its margin, from the leaf values `means`."""
        return means * self.unit

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SumTarget":
        tuples = {name: tuple(stored.get(name, ())) for name in ("classes", "base", "quantiles")}
        return cls(**{**stored, **tuples})


def get_offset_columns(target: Target) -> list[str]:
    """Returns the names of any offset and exposure columns of `target`."""
    names = (target.offset, target.exposure) if isinstance(target, SumTarget) else ()
    return [name for name in names if name]


@kernel
def _convert_votes(
    votes: np.ndarray, digits: int, unit: float, base: np.ndarray, margins: np.ndarray
) -> None:
    """Both `votes` and `margins` have a column for each row."""
    size = margins.shape[1]
    for output in range(len(base)):
        out, first = (
            advance(get_pointer(margins), output * size),
            advance(get_pointer(votes), output * digits * size),
        )
        for i in range(size):
            out[i] = first[(digits - 1) * size + i]
        for digit in range(digits - 2, -1, -1):
            for i in range(size):
                out[i] = out[i] * (1 / VOTE) + first[digit * size + i]
        for i in range(size):
            out[i] = out[i] * unit + base[output]
        for i in range(size if len(votes) > len(base) * digits else 0):
            out[i] += bits_double(votes[len(votes) - 1, i])
