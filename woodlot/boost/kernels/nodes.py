"""Turns a list of splits into the nodes that a model stores."""

import numpy as np

from woodlot.boost.kernels.layout import (
    CUT,
    FEATURE,
    FLAGS,
    LEAF,
    MOVES_RIGHT,
    ROWS,
    SET,
    VALUE,
    WEIGHT,
)
from woodlot.kernels.cpu.casts import float32, int64
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import double_bits, float_bits
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT


@kernel
def write_nodes(
    splits: np.ndarray,
    leaves: np.ndarray,
    bins: np.ndarray,
    factor: float,
    leaf_nodes: np.ndarray,
    records: np.ndarray,
    extras: np.ndarray,
) -> int:
    """Fills `records` and `extras`, and returns the extras used. `leaf_nodes` is scratch."""
    leaf_nodes[0], used = 0, 2 * len(leaves)
    for split_index in range(len(splits)):
        leaf = splits[split_index, LEAF]
        feature = splits[split_index, FEATURE]
        flags = splits[split_index, FLAGS]
        node = leaf_nodes[leaf]
        left = 2 * split_index + 1
        moves_right = int64(flags & MOVES_RIGHT > 0)
        records[node, 0] = feature << FLAG_BITS | flags & (MISSING_RIGHT | IS_SET)
        records[node, 1], records[node, 2] = (
            used if flags & IS_SET else splits[split_index, CUT],
            left,
        )
        for word in range((bins[feature] + 31) // 32 if flags & IS_SET else 0):
            extras[used], used = splits[split_index, SET + word], used + 1
        leaf_nodes[leaf], leaf_nodes[split_index + 1] = left + 1 - moves_right, left + moves_right
    for leaf in range(len(leaves)):
        node, bits = leaf_nodes[leaf], double_bits(leaves[leaf, VALUE] * factor)
        records[node, 0], records[node, 1] = -max(1, int64(leaves[leaf, ROWS])), 2 * leaf
        records[node, 2] = float_bits(float32(max(leaves[leaf, WEIGHT], 1e-30)))
        extras[2 * leaf], extras[2 * leaf + 1] = bits, bits >> 32
    return used
