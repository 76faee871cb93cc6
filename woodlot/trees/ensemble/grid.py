"""Rounds additive trees' leaves to the fixed-point grid of their votes, for exact exports."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from woodlot.errors import InputError
from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import advance, choose, double_bits, get_pointer, join_double
from woodlot.trees.ensemble.nodes import Nodes, concatenate_trees
from woodlot.trees.ensemble.sums import MAX_DIGITS
from woodlot.trees.ensemble.target import VOTE_BITS

_MEDIAN_LEAF_BITS = 24
_BIAS = 1022
"""A float64 whose exponent field holds `e` is less than 2 ** (e - _BIAS)."""
_MAX_EXPONENT = 960


def quantize_leaves(trees: Sequence[Nodes]) -> tuple[tuple[Nodes, ...], float, int]:
    """Returns `trees` with leaves divided by `unit` and rounded, `unit`, and the digit count.

    The median non-zero leaf keeps at least the precision of a float32.
    """
    records, extras, starts = concatenate_trees(trees)
    indices, counts = np.empty(len(records) + 1, np.int64), np.zeros(2048, np.int64)
    leaves = _find_leaves(records, extras, starts, indices, counts)
    counts[0] = 0
    max_exponent = median_exponent = 0
    if counts.any():
        max_exponent = int(np.flatnonzero(counts)[-1]) - _BIAS
        median_exponent = int(np.searchsorted(2 * counts.cumsum(), counts.sum())) - _BIAS
    if max_exponent > _MAX_EXPONENT:
        raise InputError(
            "A tree has a leaf that is missing, infinite or beyond 1e288.\n"
            "Scale the target down, or lower the learning rate."
        )
    max_exponent = max(max_exponent, -_MAX_EXPONENT)
    digits = min(
        MAX_DIGITS, max(1, -(-(max_exponent - median_exponent + _MEDIAN_LEAF_BITS) // VOTE_BITS))
    )
    unit, scaled = math.ldexp(1.0, max_exponent), extras.copy()
    _round(extras, indices[:leaves], 1 / unit, math.ldexp(1.0, VOTE_BITS * digits), scaled)
    spans = zip(trees, pairwise(starts[:, 1].tolist()), strict=True)
    return tuple(Nodes(tree.records, scaled[a:b]) for tree, (a, b) in spans), unit, digits


@kernel
def _find_leaves(
    records: np.ndarray,
    extras: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Fills `indices` with the leaf values' offsets, and `counts` by exponent.

    Returns the count.
    """
    leaf_count = 0
    for tree in range(len(starts) - 1):
        for node in range(starts[tree, 0], starts[tree + 1, 0]):
            node_words = advance(get_pointer(records), 3 * node)
            get_pointer(indices)[leaf_count] = starts[tree, 1] + node_words[1]
            leaf_count += choose(node_words[0] < 0, 1, 0)
    for leaf in range(leaf_count):
        get_pointer(counts)[
            int64(get_pointer(extras)[get_pointer(indices)[leaf] + 1]) >> 20 & 2047
        ] += 1
    return leaf_count


@kernel
def _round(
    extras: np.ndarray, indices: np.ndarray, scale: float, steps: float, out: np.ndarray
) -> None:
    step = 1 / steps
    for index in indices:
        value = join_double(get_pointer(extras)[index], get_pointer(extras)[index + 1])
        bits = double_bits(np.rint(value * scale * steps) * step + 0.0)  # No negative zero.
        get_pointer(out)[index], get_pointer(out)[index + 1] = bits, bits >> 32
