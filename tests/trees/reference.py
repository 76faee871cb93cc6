"""A slow, plain forest: what the kernel must agree with.

Rounding decides between splits that are equally good, so `check_tree` follows the kernel's tree,
and at each node demands that no split it should have tried is better.
"""

import math

import numpy as np

MASK = 2**64 - 1
TOLERANCE = 1e-4


def hash_number(key, number):
    z = (key + (number + 1) * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
    return z ^ (z >> 31)


def count_draws(parameters, tree, row):
    chance = (hash_number(parameters.derive_key(tree, "rows"), row) & 0x7FFFFFFF) / 2**31
    if not parameters.replace:
        return int(chance >= 1 - parameters.row_rate)
    times, rate = 0, parameters.row_rate
    while (chance := chance - math.exp(-rate) * rate**times / math.factorial(times)) >= 0:
        times += 1
    return times


def compute_impurity(targets, weights):
    """Of a column of numbers, or of a column of ones and zeros for each class."""
    mean = weights @ targets / weights.sum()
    return float(weights @ ((targets - mean) ** 2).sum(axis=1))


def compute_gain(targets, weights, left):
    sides = (compute_impurity(targets[row_mask], weights[row_mask]) for row_mask in (left, ~left))
    return compute_impurity(targets, weights) - sum(sides)


def iter_thresholds(values):
    """Every way to cut the values, with missing ones on either side."""
    missing = np.isnan(values)
    for value in np.unique(values[~missing]):
        yield values <= value
        if missing.any():
            yield (values <= value) | missing


def find_best_gain(values, targets, weights, min_leaf_rows):
    allowed = [
        left for left in iter_thresholds(values) if min(left.sum(), (~left).sum()) >= min_leaf_rows
    ]
    return max((compute_gain(targets, weights, left) for left in allowed), default=None)


def route_left(node, feature, values):
    if node.categories is None:
        left = values <= node.threshold
    else:
        left = np.isin(values, [feature.categories.index(name) for name in node.categories])
    return np.where(np.isnan(values), node.missing_left, left)


def check_tree(model, number, parameters, values, targets, weights):
    """`values` must have no more distinct numbers than bins. `targets` is as for `impurity`."""
    tree, names = model.trees[number], [feature.name for feature in model.features]
    drawn = np.array([count_draws(parameters, number, row) for row in range(len(values))])
    weights = weights * drawn if (weights * drawn).any() else weights

    def visit(node, rows, key):
        x, y, w = values[rows], targets[rows], weights[rows]
        assert node.rows == len(rows) >= min(parameters.min_leaf_rows, tree.root.rows)
        value = list(node.value.values()) if model.classes else [node.value]
        np.testing.assert_allclose(value, w @ y / w.sum(), atol=1e-5 * np.abs(y).max())

        node_rows = {}
        if (
            (y != y[0]).any()
            and node.depth < parameters.max_depth
            and len(y) >= 2 * parameters.min_leaf_rows
        ):
            order = list(range(len(names)))
            for k in range(len(order)):
                other = k + ((hash_number(key, k) & 0x7FFFFFFF) * (len(order) - k) >> 31)
                order[k], order[other] = order[other], order[k]
                best = find_best_gain(x[:, order[k]], y, w, parameters.min_leaf_rows)
                is_used = node.categories is not None and node.feature == names[order[k]]
                if best is None and not is_used:
                    continue
                node_rows[names[order[k]]] = best or 0
                if len(node_rows) == (1 if len(rows) == 2 else parameters.tried_feature_count):
                    break
        assert node.is_leaf == (not node_rows)
        if node.is_leaf:
            return
        assert node.feature in node_rows
        feature_index = names.index(node.feature)
        left = route_left(node, model.features[feature_index], x[:, feature_index])
        assert compute_gain(y, w, left) >= max(node_rows.values()) - TOLERANCE * compute_impurity(
            y, w
        )
        children = [(node.left, rows[left], -3), (node.right, rows[~left], -2)]
        for index, child_rows, turn in sorted(children, key=lambda child: len(child[1])):
            visit(tree[index], child_rows, hash_number(key, turn))

    visit(tree.root, np.flatnonzero(weights), parameters.derive_key(number, "features"))


def predict(model, values):
    """The mean of the leaves' values, a row at a time."""
    names, predictions = [feature.name for feature in model.features], []
    trees = [list(tree) for tree in model.trees]
    for row in values:
        leaves = []
        for tree in trees:
            node = tree[0]
            while not node.is_leaf:
                feature_index = names.index(node.feature)
                left = route_left(
                    node, model.features[feature_index], row[feature_index : feature_index + 1]
                )[0]
                node = tree[node.left if left else node.right]
            leaves.append(list(node.value.values()) if model.classes else [node.value])
        predictions.append(np.mean(leaves, axis=0))
    return np.array(predictions)
