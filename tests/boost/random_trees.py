"""Boosted models of random trees, and their margins worked out the plain way."""

import numpy as np
import pyarrow as pa

from woodlot.boost.model import BoostModel
from woodlot.kernels.flags import FLAG_BITS, IS_SET
from woodlot.schemas.columns import Column
from woodlot.trees.binning.features import Feature, build_feature_matrix
from woodlot.trees.ensemble.nodes import Nodes


def create_category_feature(name, count):
    names = tuple(f"c{code:03}" for code in range(count))
    return Feature(name, categories=names, edges=np.arange(count - 1) + 0.5)


NUMBERS = (
    Feature("narrow", edges=np.linspace(-2, 2, 9)),
    Feature("unused"),
    Feature("full", edges=np.linspace(-2, 2, 254)),
    Feature("wide", edges=np.linspace(-3, 3, 900)),
)
FEATURES = (*NUMBERS, create_category_feature("few", 5), create_category_feature("many", 300))
LINKS = {"identity": 0, "exp": 0, "logistic": 2, "softmax": 3}


def generate_tree(random, features, leaves, scale=0.1):
    node_words, extras, waiting = [None], [], [0]
    usable = [index for index, feature in enumerate(features) if feature.name != "unused"]
    for _ in range(leaves - 1):
        node, index = waiting.pop(random.integers(len(waiting))), random.choice(usable)
        feature, flags = features[index], random.integers(2)
        cut = random.integers(1, feature.bins)
        if feature.categories and random.random() < 0.8:
            right = np.zeros(-(-feature.bins // 32) * 32, bool)
            right[: feature.bins] = random.random(feature.bins) < random.random()
            right[0], flags, cut = flags, flags | IS_SET, len(extras)
            extras += np.packbits(right, bitorder="little").view(np.int32).tolist()
        node_words[node] = (index << FLAG_BITS | flags, cut, len(node_words))
        waiting += [len(node_words), len(node_words) + 1]
        node_words += [None, None]
    for node in waiting:
        node_words[node] = (-3, len(extras), np.float32(1.5).view(np.int32))
        extras += np.array([random.normal() * scale]).view(np.int32).tolist()
    return Nodes(np.array(node_words, np.int32), np.array(extras, np.int32))


def build_model(trees, link="identity", features=FEATURES, classes=None, **overrides):
    classes = tuple("abc"[: LINKS[link]]) if classes is None else classes
    base = np.linspace(0.25, -0.5, len(classes) if link == "softmax" else 1)
    columns = [
        Column(
            feature.name,
            "category" if feature.categories else "number",
            1,
            feature.categories or (),
        )
        for feature in features
    ]
    return BoostModel.from_trees(columns, features, "y", classes, link, base, trees, **overrides)


def generate_model(
    link="identity", leaves=(1, 2, 31, 9, 31, 17) * 3, features=FEATURES, **overrides
):
    random = np.random.default_rng(0)
    return build_model(
        [generate_tree(random, features, n) for n in leaves], link, features, **overrides
    )


def generate_rows(count, features=FEATURES):
    """On the edges and beside them, with gaps and infinities."""
    random, columns = np.random.default_rng(1), {}
    for feature in features:
        if feature.categories:
            values = random.choice([*feature.categories, "unknown"], count)
        else:
            edges = random.choice(np.r_[feature.edges, -np.inf, np.inf], count)
            values = np.nextafter(edges, np.choose(random.integers(3, size=count), [-9, edges, 9]))
        columns[feature.name] = pa.array(values, mask=random.random(count) < 0.1)
    return pa.table(columns)


def get_leaf_values(tree, features, values):
    """The value of each row's leaf, as the tree holds it."""
    edges = [feature.edges for feature in features]
    bins = np.column_stack([*map(np.searchsorted, edges, values.T)]) + 1
    bins[np.isnan(values)] = 0
    node_indices = np.zeros(len(values), int)
    for node in np.flatnonzero(~tree.is_leaf):
        test, cut, left = tree.records[node]
        node_bins = bins[node_indices == node, test >> FLAG_BITS]
        if test & IS_SET:
            right = tree.extras[cut + node_bins // 32] >> node_bins % 32 & 1
        else:
            right = np.where(node_bins == 0, test & 1, node_bins > cut)
        node_indices[node_indices == node] = left + right
    return tree.extras[tree.cut[node_indices, None] + np.arange(2)].view("<f8")[:, 0]


def compute_reference_margins(model, rows):
    values = rows if isinstance(rows, np.ndarray) else build_feature_matrix(model.features, rows)
    sums = np.zeros((len(values), model.output.outputs))
    for number, tree in enumerate(model.nodes):
        sums[:, number % sums.shape[1]] += get_leaf_values(tree, model.features, values)
    return sums * model.output.unit + model.output.base
