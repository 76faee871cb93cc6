"""Sums trees for a few rows, by traversing their nodes in the stored layout."""

from collections.abc import Sequence

import numpy as np

from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import advance, get_pointer, join_double, prefetch
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import Nodes, concatenate_trees, get_bin_upper_bounds
from woodlot.trees.ensemble.target import VOTE
from woodlot.trees.inference.additive.tiled_kernels import convert_code_to_bin

_GROUP_TREES = 128


class ScalarTraversal:
    def __init__(self, features: Sequence[Feature], trees: Sequence[Nodes], digits: int) -> None:
        self._trees = *concatenate_trees(trees), *get_bin_upper_bounds(features), digits

    def add_votes(self, values: np.ndarray, votes: np.ndarray) -> None:
        """Adds the trees' sums to `votes`, which has a column for each row of `values`."""
        scratch = np.empty(2 * _GROUP_TREES, np.int64)
        _traverse_rows(*self._trees, np.array(values, np.float64, order="C"), scratch, votes)


@kernel
def _traverse_rows(
    records: np.ndarray,
    extras: np.ndarray,
    starts: np.ndarray,
    upper_bounds: np.ndarray,
    bins: np.ndarray,
    digits: int,
    values: np.ndarray,
    scratch: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Advances a group of trees a level at a time, so that their cache misses overlap."""
    first_bins, all_words, all_extras = get_pointer(bins), get_pointer(records), get_pointer(extras)
    positions, pending = get_pointer(scratch), advance(get_pointer(scratch), _GROUP_TREES)
    for first_tree in range(0, len(starts) - 1, _GROUP_TREES):
        tree_count = min(_GROUP_TREES, len(starts) - 1 - first_tree)
        tree_starts = advance(get_pointer(starts), 2 * first_tree)
        for row in range(len(values)):
            x, pending_count = advance(get_pointer(values), row * values.shape[1]), 0
            for tree in range(tree_count):
                positions[tree], pending[pending_count] = 3 * tree_starts[2 * tree], tree
                pending_count += int64(all_words[positions[tree]] >= 0)
            while pending_count:
                for index in range(pending_count):
                    tree = pending[index]
                    node = advance(all_words, positions[tree])
                    test, cut = int64(node[0]), int64(node[1])
                    feature = test >> FLAG_BITS
                    value, first = x[feature], first_bins[feature]
                    if test & IS_SET:
                        bin_index = convert_code_to_bin(value, first_bins[feature + 1] - first - 1)
                        word = all_extras[tree_starts[2 * tree + 1] + cut + (bin_index >> 5)]
                        right = word >> (bin_index & 31) & 1
                    else:
                        right = int64(value > get_pointer(upper_bounds)[first + cut])
                        right |= int64(value != value) & test & MISSING_RIGHT
                    positions[tree] = 3 * (tree_starts[2 * tree] + node[2] + right)
                    prefetch(all_words, positions[tree])
                previous_count, pending_count = pending_count, 0
                for index in range(previous_count):
                    pending[pending_count] = tree = pending[index]
                    pending_count += int64(all_words[positions[tree]] >= 0)
            first_digit = first_tree * digits % len(votes)
            for tree in range(tree_count):
                leaf = advance(
                    all_extras, tree_starts[2 * tree + 1] + all_words[positions[tree] + 1]
                )
                remainder = join_double(leaf[0], leaf[1])
                for digit in range(first_digit, first_digit + digits):
                    rounded = np.rint(remainder * VOTE)
                    votes[digit, row] += int64(rounded)
                    remainder = remainder * VOTE - rounded
                first_digit = first_digit + digits if first_digit + digits < len(votes) else 0
