"""The `Grower` protocol and its parameters. Every grower returns byte-identical trees."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Protocol

import numpy as np

from woodlot.kernels.cpu import draws
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.targets import Targets


@dataclass(frozen=True)
class TreeParameters:
    seed: int
    max_depth: int
    min_leaf_rows: int
    tried_feature_count: int
    """The number of splittable features from which a node takes the best."""
    row_rate: float
    replace: bool
    class_weights: tuple[float, ...] = ()
    """At most 1; empty where all classes weigh the same."""

    @property
    def has_out_of_bag_rows(self) -> bool:
        return self.replace or self.row_rate < 1

    @property
    def draw_levels(self) -> np.ndarray:
        return draws.compute_draw_levels(self.row_rate, self.replace)

    def to_key(self) -> dict[str, object]:
        """Returns the fields under the names that the tree cache's key has always hashed."""
        names = {"min_leaf_rows": "least_rows", "tried_feature_count": "tries"}
        return {names.get(name, name): value for name, value in asdict(self).items()}

    def derive_key(self, tree: int, purpose: str) -> int:
        """Returns the key of the random stream for `tree` and `purpose`."""
        return draws.derive_key(self.seed, tree, purpose)

    def draw_row_counts(self, tree: int, count: int) -> np.ndarray:
        """Returns how often each of the table's `count` rows is drawn for `tree`."""
        draw_counts = np.empty(count, np.uint8)
        draws.draw_rows(self.derive_key(tree, "rows"), self.draw_levels, draw_counts)
        return draw_counts


KERNEL_VERSION = 2
"""Incremented whenever the same rows and parameters would give another tree."""


@dataclass(frozen=True, eq=False)
class GrownTree:
    nodes: Nodes
    gains: np.ndarray
    """The impurity that each feature's splits removed."""


class Grower(Protocol):
    """Grows trees on one binned matrix. Any number of threads may call it."""

    def grow(
        self, targets: Targets, parameters: TreeParameters, trees: Sequence[int]
    ) -> list[GrownTree]:
        """Returns the trees with the indices `trees`.

        A tree that draws no weight takes all rows.
        """
