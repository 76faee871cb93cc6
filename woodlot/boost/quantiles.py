"""Leaf values for the absolute and quantile losses, whose gradients give only a direction."""

import numpy as np

from woodlot.boost.growers.protocol import Tree
from woodlot.boost.kernels.layout import (
    DIGIT_BITS,
    DIGITS,
    FEATURE,
    FLAGS,
    LEAF,
    MOVES_RIGHT,
    ROWS,
    VALUE,
)
from woodlot.boost.shard import Shard, SplitBatch
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import advance, get_pointer

_SHIFTS = (32 - DIGIT_BITS, 32 - 2 * DIGIT_BITS)


def compute_leaf_quantiles(
    shard: Shard, split_batch: SplitBatch, leaf_count: int, quantile: float
) -> np.ndarray:
    """Returns each leaf's weighted residual `quantile`, to 13 bits, from additive digit counts."""
    prefixes = np.zeros(leaf_count, np.int64)
    remaining_weights = np.full(leaf_count, -1)
    for shift in _SHIFTS:
        weights = shard.count_residuals(split_batch, prefixes, shift)
        _select_digits(weights, quantile, remaining_weights, prefixes)
        split_batch = SplitBatch(split_batch.splits[:0], leaf_count)
    keys, low = (prefixes << _SHIFTS[-1]).astype(np.uint32), np.uint32(2 ** _SHIFTS[-1] - 1)
    floats = np.where(keys >> 31, keys ^ np.uint32(2**31), ~(keys | low)).view(np.float32)
    return np.where(remaining_weights == 0, 0, floats).astype(np.float64)


@kernel
def _select_digits(
    weights: np.ndarray, quantile: float, remaining_weights: np.ndarray, prefixes: np.ndarray
) -> None:
    """Appends to each leaf's prefix the digit at which its remaining weight is reached.

    A remaining weight of -1 stands for `quantile` of the leaf's total, and 0 for an empty leaf.
    """
    for leaf in range(len(prefixes)):
        digits, digit, remaining = (
            advance(get_pointer(weights), leaf * DIGITS),
            0,
            remaining_weights[leaf],
        )
        if remaining < 0:
            total = 0
            for index in range(DIGITS):
                total += digits[index]
            remaining = min(int(np.ceil(quantile * total)), total)
        while digit < DIGITS - 1 and digits[digit] < remaining:
            digit, remaining = digit + 1, remaining - digits[digit]
        remaining_weights[leaf], prefixes[leaf] = remaining, prefixes[leaf] << DIGIT_BITS | digit


def enforce_monotone(tree: Tree, monotone: np.ndarray) -> None:
    """Bounds the leaves, so that the sides of each constrained split keep their order."""
    values, rows = tree.leaves[:, VALUE], tree.leaves[:, ROWS].copy()
    sums, means = values * rows, np.empty((len(tree.splits), 2))
    for split_index in reversed(range(len(tree.splits))):
        children = [int(tree.splits[split_index, LEAF]), split_index + 1]
        means[split_index] = sums[children] / rows[children]
        sums[children[0]], rows[children[0]] = sums[children].sum(), rows[children].sum()
    bounds = np.full((len(values), 2), [-np.inf, np.inf])
    for new, split in enumerate(tree.splits, 1):
        bounds[new] = bounds[split[LEAF]]
        if sign := monotone[split[FEATURE]]:
            middle = np.clip(means[new - 1].mean(), *bounds[new])
            new_is_higher = (sign > 0) == bool(split[FLAGS] & MOVES_RIGHT)
            bounds[new, 1 - new_is_higher] = bounds[split[LEAF], int(new_is_higher)] = middle
    np.clip(values, *bounds.T, out=values)
