"""The `Shard` protocol, the CPU grower's interface to rows. All shards give the same integers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from woodlot.boost.growers.protocol import Tree
from woodlot.boost.kernels.layout import MAXIMA, VALUE
from woodlot.boost.losses.base import Loss
from woodlot.boost.rows import Totals


class SplitBatch(NamedTuple):
    """Splits that the shard has not yet applied."""

    splits: np.ndarray
    first_new: int
    """The index of the leaf that the first split creates."""


class Update(NamedTuple):
    """Ends a tree: applies its last split batch, and adds each row's leaf to one of its scores."""

    split_batch: SplitBatch
    values: np.ndarray
    output: int


class GradientRequest(NamedTuple):
    """The tree to compute gradients for. Output 0 starts a round: it validates and draws rows."""

    output: int
    draw_key: int = 0
    draw_level: int = 0
    """A row is drawn if its 31-bit hash is below this. With 0 all are."""


class Shard(Protocol):
    def compute_totals(self) -> Totals: ...

    def apply_class_weights(self, class_weights: np.ndarray) -> None:
        """Multiplies each row's weight by its class's. Call it before `start`."""

    def select_validation_rows(self, table_bits: np.ndarray) -> None:
        """Replaces the validation rows. Call it before `start`."""

    def start(self, loss: Loss, base: np.ndarray, trees: Sequence[Tree] = ()) -> None:
        """Sets every row's scores to `base` plus `trees`."""

    def update_scores_and_gradients(
        self, update: Update | None, request: GradientRequest | None
    ) -> np.ndarray:
        """Adds `update`'s leaf values to the scores, then computes the gradients for `request`.

        Returns an int64 array: the float32 bits of the maximum gradient and hessian, then 256
        partial sums of the validation loss.
        """

    def build_histograms(
        self,
        split_batch: SplitBatch,
        scales: tuple[float, float],
        out: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        """Applies `split_batch`, and fills `out[slots]` with the histograms that its splits need.

        Each covers the drawn rows that its split moves. With no splits it is the root's.
        """

    def count_residuals(
        self, split_batch: SplitBatch, prefixes: np.ndarray, shift: int
    ) -> np.ndarray:
        """Applies `split_batch`, and returns each leaf's drawn weight by key digit at `shift`.

        Only residuals whose keys' higher bits equal the leaf's entry in `prefixes` count.
        """

    def close(self) -> None: ...


def replay_trees(shard: Shard, output_count: int, trees: Sequence[Tree]) -> None:
    """Adds `trees`, which take the `output_count` outputs in rotation, to the scores of `shard`."""
    for tree_index, tree in enumerate(trees):
        values = tree.leaves[:, VALUE].copy()
        shard.update_scores_and_gradients(
            Update(SplitBatch(tree.splits, 1), values, tree_index % output_count), None
        )


def merge_reports(reports: np.ndarray) -> np.ndarray:
    """Returns the report on all rows, from the `reports` on their partitions."""
    report: np.ndarray = reports.sum(axis=0)
    report[:MAXIMA] = reports[:, :MAXIMA].max(axis=0)
    return report
