"""Makes a Treelite forest, trained elsewhere on an `Encoder`'s matrix, into an ordinary model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from woodlot.errors import WoodlotError
from woodlot.forest.encoder import FLOAT32_MAX, Encoder
from woodlot.forest.model import ForestModel
from woodlot.kernels.flags import FLAG_BITS, MISSING_RIGHT
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import Nodes, check_trees
from woodlot.trees.ensemble.target import Target, compute_magnitude_range
from woodlot.trees.export.conversion import (
    find_largest_left_value,
    order_breadth_first,
    widen_thresholds,
)

_BELOW, _AT_MOST = 2, 3


@dataclass(frozen=True)
class _ImportedTree:
    """A tree with adjacent siblings. Each array covers either its splits or its leaves."""

    is_leaf: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    """The largest float32 that goes left."""
    rows: np.ndarray
    values: np.ndarray


def from_treelite(
    forest: Any,
    encoder: Encoder,
    facts: Mapping[str, Any] | None = None,
    positive: int | None = None,
    threshold: float | None = None,
    labels: Sequence[int] | None = None,
) -> ForestModel:
    """Converts `forest`, a Treelite model or its bytes, of averaged trees with numeric tests.

    `facts` are added to `describe()`; without a `baseline` there, it is taken from the roots.
    `labels` are the indices in `encoder.classes` of the forest's outputs, if training lacked some
    classes.
    """
    if isinstance(forest, bytes):
        import treelite

        forest = treelite.Model.deserialize_bytes(forest)
    header = forest.get_header_accessor()
    _require(forest.num_feature == len(encoder.features), "has another number of features")
    _require(forest.num_tree > 0 and header.get_field("average_tree_output")[0], "is no average")
    _require(not header.get_field("base_scores").any(), "has a base score")
    outputs = list(range(max(1, len(encoder.classes))) if labels is None else labels)
    shape = header.get_field("leaf_vector_shape").tolist()
    _require(shape == [1, len(outputs)], "has another number of outputs")
    trees = [_read_tree(forest.get_tree_accessor(i), len(outputs)) for i in range(forest.num_tree)]

    target = Target(encoder.target, encoder.classes)
    if not target.classes:
        target = Target.from_numbers(
            target.name, *compute_magnitude_range(np.vstack([t.values for t in trees]))
        )
    tested, limits = (
        np.concatenate([getattr(tree, name) for tree in trees]) for name in ("feature", "threshold")
    )
    features = tuple(
        _with_edges(feature, limits[tested == index])
        for index, feature in enumerate(encoder.features)
    )
    fill_values = np.clip(encoder.fill_values, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    nodes = tuple(_build_nodes(tree, features, fill_values, target, outputs) for tree in trees)
    check_trees(nodes, features, target)
    metadata = dict(facts or {})
    if "baseline" not in metadata:
        roots = np.mean([tree.compute_values(target)[:1] for tree in nodes[:20]], axis=0)
        mean = target.convert_leaf_values(roots)[0].tolist()
        metadata["baseline"] = mean if target.classes else mean[0]
    return ForestModel(encoder.columns, features, target, nodes, positive, threshold, metadata)


def _require(condition: Any, error_message: str) -> None:
    if not condition:
        raise WoodlotError(
            f"The Treelite model cannot become a woodlot forest: it {error_message}."
        )


def _read_tree(tree: Any, output_count: int) -> _ImportedTree:
    field = tree.get_field
    _require(not field("has_categorical_split")[0], "has splits on sets of categories")
    left, right = field("cleft"), field("cright")
    order = order_breadth_first(left, right)
    _require(order is not None, "has a loop")
    assert order is not None
    is_leaf = left[order] < 0
    splits, leaves = order[~is_leaf], order[is_leaf]

    operator, limit = field("cmp")[splits], field("threshold")[splits]
    _require(np.isin(operator, (_BELOW, _AT_MOST)).all(), "compares with other than < and <=")
    thresholds = find_largest_left_value(limit, operator == _BELOW)
    if len(vectors := field("leaf_vector")):
        starts = field("leaf_vector_begin")[leaves].astype(np.int64)
        values = vectors[starts[:, None] + np.arange(output_count)]
    else:
        values = field("leaf_value")[leaves, None]
    counts = field("data_count")
    rows = np.clip(counts[leaves], 1, 2**31 - 1) if len(counts) else np.ones(len(leaves))
    return _ImportedTree(
        is_leaf, field("split_index")[splits], thresholds, rows, values.astype(np.float64)
    )


def _with_edges(feature: Feature, thresholds: np.ndarray) -> Feature:
    if feature.categories is not None:
        _require((thresholds >= 0).all(), "tests a category against a negative code")
        return feature
    edges = widen_thresholds(np.unique(thresholds))
    return replace(feature, edges=edges[edges < np.inf])


def _build_nodes(
    tree: _ImportedTree,
    features: Sequence[Feature],
    fill_values: np.ndarray,
    target: Target,
    outputs: list[int],
) -> Nodes:
    cuts, edges = np.empty(len(tree.feature), np.int64), widen_thresholds(tree.threshold)
    for index in np.unique(tree.feature):
        is_feature, feature = tree.feature == index, features[index]
        limits = (
            edges[is_feature]
            if feature.categories is None
            else np.floor(tree.threshold[is_feature])
        )
        cuts[is_feature] = np.searchsorted(feature.edges, limits) + 1
    tests = tree.feature << FLAG_BITS | MISSING_RIGHT * (fill_values[tree.feature] > tree.threshold)

    values = np.zeros((len(tree.values), max(1, len(target.classes))))
    values[:, outputs] = tree.values
    leaf_words, extras = encode_leaves(values, target)
    records = np.empty((len(tree.is_leaf), 3), np.int32)
    records[~tree.is_leaf] = np.column_stack([tests, cuts, 1 + 2 * np.arange(len(cuts))])
    weights = tree.rows.astype(np.float32).view(np.int32)
    records[tree.is_leaf] = np.column_stack([-tree.rows.astype(np.int64), leaf_words, weights])
    return Nodes(records, extras)


def encode_leaves(values: np.ndarray, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Returns each leaf's second word, and the tree's extras, from a row of `values` per leaf."""
    if target.digits:
        return 2 * np.arange(len(values)), target.scale_values(values[:, 0]).view(np.int32)
    fractions = values.astype(np.float32)
    if target.width > 1:
        return _encode_class_fractions(fractions)
    return (fractions[:, -1] * (len(target.classes) != 1)).view(np.int32), np.empty(0, np.int32)


def _encode_class_fractions(fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each leaf's second word, and the extras that the mixed leaves index."""
    leaf_words, counts = fractions.argmax(axis=1), np.count_nonzero(fractions, axis=1)
    _require(counts.all(), "has a leaf with no class")
    mixed, sizes = counts > 1, 1 + 2 * counts[counts > 1]
    starts, extras = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.int32)
    leaf_words[mixed], extras[starts] = fractions.shape[1] + starts, counts[mixed]
    leaf, label = np.nonzero(fractions[mixed])
    indices = 2 * np.arange(len(leaf)) + leaf + 1
    extras[indices], extras[indices + 1] = label, fractions[mixed][leaf, label].view(np.int32)
    return leaf_words, extras
