"""What boosting asks of a device. Every grower gives the same trees and losses, in every bit."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from woodlot.boost.defaults import Parameters
from woodlot.boost.kernels.layout import SET
from woodlot.boost.losses.base import Loss
from woodlot.boost.rows import Totals
from woodlot.kernels.cpu.draws import derive_key
from woodlot.trees.binning.features import Feature

CATEGORY_ROWS = 10
"""A category with fewer rows joins the missing values. The hessian of this many rows also smooths
each category's step, and is added to the L2 penalty of a split on a set."""
_MIN_HESSIAN = 1e-3


@dataclass(frozen=True, eq=False)
class Tree:
    """In the arrays that `kernels.layout` describes."""

    splits: np.ndarray
    leaves: np.ndarray


class Round(NamedTuple):
    trees: list[Tree]
    """One for each output of the loss."""
    loss_sums: np.ndarray
    """The validation loss after these trees: the sum of the mantissas for each float32 exponent."""


@dataclass(frozen=True, eq=False)
class GrowthPlan:
    """Everything but the rows that determines a fit's trees."""

    features: tuple[Feature, ...]
    loss: Loss
    base: np.ndarray
    """Each output's score before the first tree."""
    parameters: Parameters
    monotone: np.ndarray
    """For each feature: 1, -1 or 0."""
    penalty_units: tuple[float, float]
    """The factors of the L1 and L2 penalties, for a row of mean weight."""
    feature_groups: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.int64))
    """For each feature, a bit for each interaction group that holds it. Empty without groups."""

    @property
    def tree_count(self) -> int:
        return self.parameters.rounds * self.loss.outputs

    @property
    def l1(self) -> float:
        return self.parameters.l1 * self.penalty_units[0]

    @property
    def l2(self) -> float:
        return self.parameters.l2 * self.penalty_units[1]

    @property
    def min_hessian(self) -> float:
        return _MIN_HESSIAN * self.penalty_units[1]

    @property
    def min_category_rows(self) -> int:
        return min(CATEGORY_ROWS, self.parameters.min_samples_leaf)

    @property
    def split_width(self) -> int:
        """The int32 words of a split, with room for the largest set of categories."""
        sizes = (feature.bins for feature in self.features if feature.categories is not None)
        return SET + -(-max(sizes, default=0) // 32)

    @property
    def draw_level(self) -> int:
        """A row is drawn if its 31-bit hash is below this. With 0 all rows are."""
        fraction = self.parameters.rows_per_tree
        return 0 if fraction == 1 else math.ceil(fraction * 2**31)

    def get_leaf_budget(self, tree_index: int) -> int:
        return self.parameters.get_leaf_budget(tree_index // self.loss.outputs)

    def derive_feature_key(self, tree_index: int) -> int:
        """Returns the key of the random stream that samples features for tree `tree_index`."""
        is_sampled = self.parameters.max_features < len(self.features)
        return derive_key(self.parameters.seed, tree_index, "features") if is_sampled else 0

    def derive_row_key(self, tree_index: int) -> int:
        """The trees of a round draw the same rows."""
        return derive_key(self.parameters.seed, tree_index - tree_index % self.loss.outputs, "rows")


class Grower(Protocol):
    """Holds a binned matrix and its targets on a device, and grows trees on them there."""

    def compute_totals(self) -> Totals:
        """Returns the exact sums of the rows' weights and targets."""

    def apply_class_weights(self, class_weights: np.ndarray) -> None:
        """Multiplies each row's weight by its class's, for all later calls."""

    def select_validation_rows(self, table_bits: np.ndarray) -> None:
        """Replaces the validation rows for all later calls. `table_bits` covers the whole table."""

    def grow_rounds(self, plan: GrowthPlan, trees: Sequence[Tree]) -> Generator[Round, None, None]:
        """Continues from `trees`, which are whole rounds, up to the plan's last round.

        The first item has no trees, and holds the loss before any new round. A grower may work
        ahead of its caller, who closes the generator to stop early.
        """

    def close(self) -> None:
        """Releases threads, workers and memory."""
