"""Reads the log in which the device leaves its results for the host. trees.cuh writes it.

The log is a sequence of records, in int64 words. Each begins with a leaf count and a set size.

- A leaf count of 0 marks a validation loss, whose `EXPONENTS` sums follow.
- A tree follows with four int32 for each split, four float64 for each leaf, and the int32 words of
  its sets, padded to 16 bytes. The `CUT` of a split on a set is the index of its first word.
"""

import numpy as np

from woodlot.boost.growers.protocol import GrowthPlan, Round, Tree
from woodlot.boost.kernels.layout import CUT, EXPONENTS, FEATURE, FLAGS, SET
from woodlot.kernels.flags import IS_SET

_HEADER_WORDS = 2


def count_words_per_tree(plan: GrowthPlan) -> int:
    """Returns the most words that one tree and one validation loss take."""
    leaf_count = plan.parameters.max_leaves
    tree_words = _count_tree_words(leaf_count, leaf_count * (plan.split_width - SET))
    return tree_words + _HEADER_WORDS + EXPONENTS


def _count_tree_words(leaf_count: int, set_size: int) -> int:
    return 6 * leaf_count + (set_size + 3) // 4 * 2


class LogReader:
    """Groups the records of consecutive downloads into rounds."""

    def __init__(self, plan: GrowthPlan) -> None:
        self._split_width = plan.split_width
        self._set_sizes = np.array([(feature.bins + 31) // 32 for feature in plan.features])
        self._trees: list[Tree] = []

    def read_rounds(self, log: np.ndarray) -> list[Round]:
        """Returns the rounds that `log` completes. Trees of an incomplete round are retained."""
        rounds = []
        while len(log):
            leaf_count, set_size = log[:_HEADER_WORDS].tolist()
            if leaf_count:
                size = _count_tree_words(leaf_count, set_size)
                self._trees.append(self._read_tree(log[:size], leaf_count, set_size))
            else:
                size = _HEADER_WORDS + EXPONENTS
                rounds.append(Round(self._trees, log[_HEADER_WORDS:size]))
                self._trees = []
            log = log[size:]
        return rounds

    def _read_tree(self, record: np.ndarray, leaf_count: int, set_size: int) -> Tree:
        splits = np.zeros((leaf_count - 1, self._split_width), np.int32)
        splits[:, :SET] = record[_HEADER_WORDS : 2 * leaf_count].view(np.int32).reshape(-1, SET)
        if set_size:
            set_words = record[6 * leaf_count :].view(np.int32)
            is_set, word_indices = splits[:, FLAGS] & IS_SET > 0, np.arange(splits.shape[1] - SET)
            is_used = word_indices < (self._set_sizes[splits[:, FEATURE]] * is_set)[:, None]
            splits[:, SET:][is_used] = set_words[(splits[:, CUT, None] + word_indices)[is_used]]
            splits[is_set, CUT] = 0
        leaves = record[2 * leaf_count : 6 * leaf_count].view(np.float64).reshape(-1, 4)
        return Tree(splits, leaves.copy())
