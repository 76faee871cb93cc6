"""Merges trees that were grown on different features and bins into one model."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from woodlot.kernels.flags import FLAG_BITS
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import Nodes, concatenate_trees, split_trees

Key = TypeVar("Key", bound=Hashable)


def scale_leaves(trees: Sequence[Nodes], factor: float) -> tuple[Nodes, ...]:
    """Returns `trees`, whose leaves are float64, with each leaf multiplied by `factor`."""
    records, extras, starts = concatenate_trees(trees)
    offsets = records[:, 1] + np.repeat(starts[:-1, 1], np.diff(starts[:, 0]))
    halves = offsets[records[:, 0] < 0, None] + np.arange(2)
    extras[halves] = (extras[halves].view(np.float64) * factor).view(np.int32)
    return split_trees(records, extras, starts)


def merge_feature_spaces(
    spaces: Sequence[Mapping[Key, Feature]],
    tree_lists: Sequence[Sequence[Nodes]],
    retained: Mapping[Key, Feature] | None = None,
) -> tuple[dict[Key, Feature], tuple[Nodes, ...]]:
    """Returns shared features, and all trees rewritten to split on them with unchanged results.

    Each of `tree_lists` splits on the features of its entry in `spaces`, in order. Features with
    equal keys have equal values and categories. Only the features and edges that a split uses
    remain, and at least one feature. Those of `retained` come first, and remain if unused.
    """
    arrays = [concatenate_trees(trees) for trees in tree_lists]
    uses: dict[Key, list[tuple[Feature, np.ndarray, np.ndarray]]] = defaultdict(list)
    for space, (records, _, _) in zip(spaces, arrays, strict=True):
        splits = np.flatnonzero(records[:, 0] >= 0)
        feature_indices = records[splits, 0] >> FLAG_BITS
        ends = np.bincount(feature_indices, minlength=len(space)).cumsum()[:-1]
        groups = np.split(splits[feature_indices.argsort(kind="stable")], ends)
        for (key, feature), node_indices in zip(space.items(), groups, strict=True):
            if len(node_indices):
                uses[key].append((feature, records, node_indices))
    merged = dict(retained or {})
    for index, key in enumerate(dict.fromkeys([*merged, *uses])):
        if key in uses:
            merged[key] = _merge_feature(index, uses[key])
    trees = tuple(tree for tree_arrays in arrays for tree in split_trees(*tree_arrays))
    return merged or dict([next(iter(spaces[0].items()))]), trees


def _merge_feature(index: int, uses: Sequence[tuple[Feature, np.ndarray, np.ndarray]]) -> Feature:
    """Rewrites the words of the nodes in `uses`, to split on the result as feature `index`."""
    merged = uses[0][0]
    if merged.categories is None:
        thresholds = [
            np.append(feature.edges, np.inf)[records[node_indices, 1] - 1]
            for feature, records, node_indices in uses
        ]
        merged = replace(merged, edges=np.setdiff1d(np.concatenate(thresholds) + 0.0, [np.inf]))
        for (_, records, node_indices), values in zip(uses, thresholds, strict=True):
            records[node_indices, 1] = merged.edges.searchsorted(values) + 1
    for _, records, node_indices in uses:
        records[node_indices, 0] = (
            records[node_indices, 0] & (2**FLAG_BITS - 1) | index << FLAG_BITS
        )
    return merged
