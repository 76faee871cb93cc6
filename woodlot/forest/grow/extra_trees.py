"""Grows extremely randomised trees on the CPU: each tried feature gets one random threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from woodlot.forest.grow.protocol import GrownTree, TreeParameters
from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import inlined, kernel
from woodlot.kernels.cpu.draws import hash_counter, reduce_to_range
from woodlot.kernels.cpu.pointers import advance, get_pointer
from woodlot.kernels.flags import FLAG_BITS, MISSING_RIGHT
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.targets import Targets


class ExtraTreeGrower:
    """Every tree takes all rows. Categories are ordered by code, and missing values come last."""

    def __init__(self, matrix: BinnedMatrix) -> None:
        self._cells = np.empty((len(matrix.features), matrix.rows), np.uint16)
        for index, feature in enumerate(matrix.features):
            self._cells[index] = matrix.get_column(index)
            self._cells[index, self._cells[index] == 0] = feature.bins
        self._has_missing = np.array(matrix.missing, np.int64)

    def grow(
        self, targets: Targets, parameters: TreeParameters, trees: Sequence[int]
    ) -> list[GrownTree]:
        """Returns the trees with the indices `trees`."""
        feature_count, row_count = self._cells.shape
        weights = targets.weights.astype(np.float64) if len(targets.weights) else np.ones(row_count)
        width = targets.sorted_classes or 1
        outputs = targets.values.astype(np.int32) * (width > 1)
        amounts = weights if width > 1 else weights * targets.values
        limits = parameters.max_depth, parameters.min_leaf_rows, parameters.tried_feature_count
        grown = []
        for tree in trees:
            rows = np.flatnonzero(weights).astype(np.int32)
            capacity = 2 * max(1, len(rows) // parameters.min_leaf_rows)
            records, sums = np.empty((capacity, 3), np.int32), np.zeros((capacity, width + 1))
            gains, key = np.zeros(feature_count), parameters.derive_key(tree, "extra")
            scratch = np.empty((capacity, 3), np.int32), np.arange(feature_count), np.empty(width)
            labels = outputs, amounts, weights
            node_count = _grow_tree(
                self._cells,
                self._has_missing,
                *labels,
                *limits,
                key,
                rows,
                *scratch,
                records,
                sums,
                gains,
            )
            nodes = _store_leaves(records[:node_count].copy(), sums[:node_count], targets.classes)
            grown.append(GrownTree(nodes, gains))
        return grown


def _store_leaves(records: np.ndarray, sums: np.ndarray, class_count: int) -> Nodes:
    """`sums` has each node's weighted sum of each output, and then its weight."""
    is_leaf = records[:, 0] < 0
    weights = sums[is_leaf, -1]
    means, extras = sums[is_leaf, :-1] / weights[:, None], np.empty(0, np.int32)
    records[is_leaf, 2] = weights.astype(np.float32).view(np.int32)
    if not class_count:
        records[is_leaf, 1], extras = 2 * np.arange(len(means)), means.ravel().view(np.int32)
    elif class_count == 2:
        records[is_leaf, 1] = means[:, 0].astype(np.float32).view(np.int32)
    else:
        leaves, classes = np.nonzero(means)
        counts = np.bincount(leaves)
        starts = np.cumsum(1 + 2 * counts) - (1 + 2 * counts)
        pairs, extras = (
            leaves + 1 + 2 * np.arange(len(leaves)),
            np.empty(len(counts) + 2 * len(leaves), "i4"),
        )
        extras[starts], extras[pairs] = counts, classes
        extras[pairs + 1] = means[leaves, classes].astype(np.float32).view(np.int32)
        records[is_leaf, 1] = np.where(counts == 1, means.argmax(axis=1), class_count + starts)
    return Nodes(records, extras)


@inlined
def _draw_cut(cells: Any, rows: Any, size: int, bits: int) -> int:
    """Returns a bin between those of two rows that differ, or 0 if all `size` rows are equal."""
    position = reduce_to_range(bits, size)
    first = second = int64(cells[rows[reduce_to_range(bits >> 31, size)]])
    for _ in range(size):
        second = int64(cells[rows[position]])
        if second != first:
            return min(first, second) + reduce_to_range(hash_counter(bits, 0), abs(second - first))
        position = position + 1 if position + 1 < size else 0
    return 0


@kernel
def _grow_tree(
    cells: np.ndarray,
    has_missing: np.ndarray,
    outputs: np.ndarray,
    amounts: np.ndarray,
    weights: np.ndarray,
    max_depth: int,
    min_leaf_rows: int,
    tried_feature_count: int,
    key: int,
    all_rows: np.ndarray,
    spans: np.ndarray,
    features: np.ndarray,
    left_sums: np.ndarray,
    records: np.ndarray,
    sums: np.ndarray,
    gains: np.ndarray,
) -> int:
    """Fills `records` breadth first, except for the leaves' values. Returns the node count.

    Row `i` adds `amounts[i]` to output `outputs[i]`. `spans` has each node's first row in
    `all_rows`, its row count and its depth.
    """
    output_of, amount_of, weight_of = (
        get_pointer(outputs),
        get_pointer(amounts),
        get_pointer(weights),
    )
    width, node, node_count, draw_count = len(left_sums), -1, 1, 0
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, len(all_rows), 0
    while node + 1 < node_count:
        node += 1
        rows, size = advance(get_pointer(all_rows), spans[node, 0]), int64(spans[node, 1])
        totals, is_pure = advance(get_pointer(sums), node * (width + 1)), True
        for index in range(size):
            row = rows[index]
            totals[output_of[row]] += amount_of[row]
            totals[width] += weight_of[row]
            is_pure &= output_of[row] == output_of[rows[0]]
            is_pure &= amount_of[row] * weight_of[rows[0]] == amount_of[rows[0]] * weight_of[row]
        records[node, 0] = -size
        if is_pure or size < 2 * min_leaf_rows or spans[node, 2] >= max_depth:
            continue
        best_gain, best_feature, best_cut, tried_count = -1.0, 0, 0, 0
        for position in range(len(features)):
            draw_count += 2
            remaining = len(features) - position
            other = position + reduce_to_range(hash_counter(key, draw_count), remaining)
            feature = features[other]
            features[other], features[position] = features[position], feature
            column = advance(get_pointer(cells), feature * cells.shape[1])
            cut = _draw_cut(column, rows, size, hash_counter(key, draw_count + 1))
            if not cut:
                continue
            left_count, left_weight, left_amount = 0, 0.0, 0.0
            for index in range(size):
                row = rows[index]
                is_left = int64(column[row] <= cut)
                left_count += is_left
                left_weight += is_left * weight_of[row]
                left_amount += is_left * amount_of[row]
            right_weight = totals[width] - left_weight
            if min(left_count, size - left_count) < min_leaf_rows or right_weight <= 0:
                continue
            left_sums[0] = left_amount
            if width > 1:
                for output in range(width):
                    left_sums[output] = 0.0
                for index in range(size):
                    row = rows[index]
                    left_sums[output_of[row]] += (column[row] <= cut) * amount_of[row]
            gain = 0.0
            for output in range(width):
                right_mean = (totals[output] - left_sums[output]) / right_weight
                difference = left_sums[output] / left_weight - right_mean
                gain += difference * difference * left_weight * right_weight / totals[width]
            if gain > best_gain:
                best_gain, best_feature, best_cut = gain, feature, cut
            tried_count += 1
            if tried_count == tried_feature_count:
                break
        if not best_cut:
            continue
        column, left_count = advance(get_pointer(cells), best_feature * cells.shape[1]), 0
        for index in range(size):
            row = rows[index]
            rows[index], rows[left_count] = rows[left_count], row
            left_count += int64(column[row] <= best_cut)
        is_missing_right = has_missing[best_feature] > 0 or 2 * left_count < size
        records[node, 0] = best_feature << FLAG_BITS | MISSING_RIGHT * is_missing_right
        records[node, 1], records[node, 2] = best_cut, node_count
        gains[best_feature] += best_gain
        spans[node_count, 0], spans[node_count, 1] = spans[node, 0], left_count
        spans[node_count + 1, 0] = spans[node, 0] + left_count
        spans[node_count + 1, 1] = size - left_count
        spans[node_count, 2] = spans[node_count + 1, 2] = spans[node, 2] + 1
        node_count += 2
    return node_count
