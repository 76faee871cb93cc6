"""Converts a foreign model's trees to woodlot's node layout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from woodlot.boost.model import BoostModel
from woodlot.forest.model import ForestModel
from woodlot.forest.treelite_import import encode_leaves
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT
from woodlot.models.importing.columns import Input
from woodlot.models.importing.foreign import ForeignModel, ForeignTree
from woodlot.schemas.columns import Label
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import ZERO_TREE, Nodes, check_trees
from woodlot.trees.ensemble.target import Target, compute_magnitude_range
from woodlot.trees.export.conversion import order_breadth_first
from woodlot.trees.model import TreeModel

_MIN_WEIGHT = 1e-30
_MIN_FLOAT = float(np.finfo(np.float64).min)


def assemble_model(
    foreign: ForeignModel, inputs: Sequence[Input], target_name: str, classes: Sequence[Label]
) -> TreeModel:
    """Return `foreign` as a forest or boosted model on `inputs`, with the given `classes`."""
    trees = [_reorder_nodes(tree, len(inputs)) for tree in foreign.trees]
    features, split_bins = _build_features(trees, inputs)
    columns = tuple(model_input.column for model_input in inputs)
    target = Target(target_name, digits=1)  # Keeps the leaves unscaled, in float64.
    if foreign.link == "mean" and classes:
        target = Target(target_name, tuple(classes))
    elif foreign.link == "mean":
        values = np.vstack([tree.values[tree.left < 0] for tree in trees])
        target = Target.from_numbers(target_name, *compute_magnitude_range(values))
    nodes = [
        _build_nodes(tree, tree_arrays, inputs, foreign.missing_values, target)
        for tree, tree_arrays in zip(trees, split_bins, strict=True)
    ]
    model: TreeModel
    if foreign.link == "mean":
        model = ForestModel(columns, features, target, tuple(nodes))
    else:
        by_output: list[list[Nodes]] = [[] for _ in foreign.base]
        for tree, tree_arrays in zip(trees, nodes, strict=True):
            by_output[tree.output].append(tree_arrays)
        interleaved = list(chain.from_iterable(zip_longest(*by_output, fillvalue=ZERO_TREE)))
        link, base = foreign.link, foreign.base
        model = BoostModel.from_trees(
            columns, features, target_name, classes, link, base, interleaved
        )
    check_trees(model.nodes, features, model.output)
    return model


def _reorder_nodes(tree: ForeignTree, feature_count: int) -> ForeignTree:
    """Return `tree` with siblings adjacent, and without nodes that pruning made unreachable."""
    arrays = (tree.right, tree.feature, tree.limit, tree.missing_left, tree.values, tree.weights)
    if any(len(array) != len(tree.left) for array in arrays):
        raise ValueError("the arrays of a tree differ in length")
    if tree.left.min() < -1:
        raise ValueError("a node has a child that does not exist")
    order = order_breadth_first(tree.left, tree.right)
    if order is None or order.min() < 0 or len(np.unique(order)) < len(order):
        raise ValueError("the nodes of a tree do not form one")
    is_split, new_indices = tree.left[order] >= 0, np.full(len(tree.left), -1)
    new_indices[order] = np.arange(len(order))
    feature, limit = tree.feature[order], np.maximum(tree.limit[order], _MIN_FLOAT)
    sets = {
        int(new_indices[node]): category_set
        for node, category_set in tree.sets.items()
        if new_indices[node] >= 0
    }
    limit[list(sets)] = np.inf
    if (is_split & ((feature < 0) | (feature >= feature_count) | np.isnan(limit))).any():
        raise ValueError("a split has no feature or no threshold")
    left = np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)
    field_names = ("missing_left", "values", "rows", "weights")
    return replace(
        tree,
        left=left,
        right=left + is_split,
        feature=np.where(is_split, feature, -1),
        limit=limit,
        sets=sets,
        **{name: getattr(tree, name)[order] for name in field_names},
    )


def _build_features(
    trees: Sequence[ForeignTree], inputs: Sequence[Input]
) -> tuple[tuple[Feature, ...], list[np.ndarray]]:
    """Return features whose edges are the thresholds, and each tree's split bins."""
    split_features = np.concatenate([tree.feature for tree in trees])
    limits = np.concatenate([tree.limit for tree in trees])
    order, split_bins, features = (
        np.argsort(split_features),
        np.zeros(len(split_features), np.int64),
        [],
    )
    groups = np.split(order, np.searchsorted(split_features[order], np.arange(len(inputs))))[1:]
    for model_input, splits in zip(inputs, groups, strict=True):
        if model_input.categories is None:
            edges, edge_indices = np.unique(limits[splits] + 0.0, return_inverse=True)
            split_bins[splits], edges = edge_indices + 1, edges[edges < np.inf]
        else:
            edges = np.arange(max(0, len(model_input.categories) - 1)) + 0.5
        features.append(Feature(model_input.column.name, None, model_input.categories, edges))
    return tuple(features), np.split(split_bins, np.cumsum([len(tree.left) for tree in trees])[:-1])


def _build_nodes(
    tree: ForeignTree,
    split_bins: np.ndarray,
    inputs: Sequence[Input],
    missing_values: Mapping[int, float],
    target: Target,
) -> Nodes:
    is_leaf = tree.left < 0
    if target.width > 1 and not tree.values[is_leaf].astype(np.float32).any(axis=1).all():
        raise ValueError("a leaf has no class")
    leaf_words, extras = encode_leaves(tree.values[is_leaf].reshape(is_leaf.sum(), -1), target)
    tests = tree.feature << FLAG_BITS | MISSING_RIGHT * ~tree.missing_left
    records, parts, size = np.column_stack([tests, split_bins, tree.left]), [extras], len(extras)
    for node in np.flatnonzero(~is_leaf & (split_bins == 0)).tolist():
        feature_index = int(tree.feature[node])
        right = _compute_right_bins(
            tree, node, inputs[feature_index], missing_values.get(feature_index)
        )
        records[node, :2] = feature_index << FLAG_BITS | IS_SET | MISSING_RIGHT * right[0], size
        bits = np.pad(right, (0, -len(right) % 32))
        parts.append(np.packbits(bits, bitorder="little").view("<i4"))
        size += len(parts[-1])
    row_counts = np.rint(np.nan_to_num(tree.rows[is_leaf]).clip(1, 2**31 - 1)).astype(np.int64)
    weights = np.fmax(tree.weights[is_leaf], _MIN_WEIGHT).astype(np.float32).view(np.int32)
    records[is_leaf] = np.column_stack([-row_counts, leaf_words, weights])
    return Nodes(records.astype(np.int32), np.concatenate(parts))


def _compute_right_bins(
    tree: ForeignTree, node: int, model_input: Input, missing_code: float | None
) -> np.ndarray:
    """Return a mask of the category's bins that go right. The split may be a numeric one."""
    codes, missing_right = (
        np.r_[model_input.blank or 0, model_input.codes],
        not tree.missing_left[node],
    )
    if node in tree.sets:
        listed_codes, listed_go_right = tree.sets[node]
        right = np.isin(codes, listed_codes) == listed_go_right
    else:
        right = codes > tree.limit[node]
    if missing_code is not None:
        right[codes == missing_code] = missing_right
    if model_input.blank is None:
        right[0] = missing_right
    return right
