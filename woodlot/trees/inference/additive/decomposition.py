"""Decomposes an additive tree into trees that fit the tiled kernels and sum to it."""

import numpy as np

from woodlot.kernels.cpu.compiler import kernel
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.inference.additive.tiled_kernels import MAX_LEAVES

_MAX_NODES = 4096
"""Tiled traversal costs per node and the forest kernel per level, which suits larger trees."""


def decompose_tree(tree: Nodes) -> list[Nodes]:
    """Returns trees that sum to `tree`, or none if it is too large or too deep to benefit.

    Each has a range of adjacent leaves, and a zero leaf for every branch outside that range.
    """
    if len(tree) < 2 * MAX_LEAVES:
        return [tree]
    if len(tree) > _MAX_NODES:
        return []
    left, (first, count, depth) = tree.left.astype(np.int64), np.zeros((3, len(tree)), np.int64)
    _compute_leaf_ranges(left, first, count, depth)
    run = MAX_LEAVES - 2 * int(depth.max())  # At each level, a branch may leave on either side.
    if run < MAX_LEAVES // 2:
        return []
    subtrees, extras = [], np.concatenate([tree.extras, np.zeros(2, np.int32)])
    for start in range(0, count[0], run):
        inside = (first < start + run) & (first + count > start)
        splits, is_retained = inside & (left >= 0), np.arange(len(tree)) == 0
        is_retained[left[splits]] = is_retained[left[splits] + 1] = True
        records = tree.records[is_retained]
        records[splits[is_retained], 2] = np.cumsum(is_retained)[left[splits]] - 1
        records[~inside[is_retained], :2] = -1, len(tree.extras)
        subtrees.append(Nodes(records, extras))
    return subtrees


@kernel
def _compute_leaf_ranges(
    left: np.ndarray, first: np.ndarray, count: np.ndarray, depth: np.ndarray
) -> None:
    """Fills each node's `first` leaf from the left, its leaf `count`, and its `depth`."""
    for node in range(len(left) - 1, -1, -1):
        child = left[node]
        count[node] = 1 if child < 0 else count[child] + count[child + 1]
    for node in range(len(left)):
        child = left[node]
        if child >= 0:
            first[child], first[child + 1] = first[node], first[node] + count[child]
            depth[child] = depth[child + 1] = depth[node] + 1
