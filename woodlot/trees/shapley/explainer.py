"""Adds up the trees' Shapley values, by the model's raw columns."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.arrays import as_read_only
from woodlot.kernels.cpu.simd import LANES
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.shapley.kernel import add_tree, compute_node_means, sum_weights

_CELLS_PER_BLOCK = 2**15


class _WeightedTree:
    """A tree, with each node's fraction of its parent's training weight."""

    def __init__(self, nodes: Nodes, target: Target, by_row_count: bool) -> None:
        self._nodes, self._target, self._values = nodes, target, dict[int, np.ndarray]()
        self.records, self.extras = as_read_only(nodes.records), as_read_only(nodes.extras)
        weights = -self.records[:, 0] if by_row_count else self.records[:, 2].view(np.float32)
        self.fractions = np.where(nodes.is_leaf, weights, 0).astype(np.float64)
        depths = np.zeros(len(nodes), np.int64)
        sum_weights(self.records, self.fractions, depths)
        self.depth = int(depths[0])

    def get_node_values(self, index: int) -> np.ndarray:
        """Returns each node's mean of leaf value number `index`."""
        if index not in self._values:
            values = np.zeros(len(self.records))
            values[self._nodes.is_leaf] = self._nodes.get_leaf_values(self._target)[:, index]
            compute_node_means(self.records, self.fractions, values)
            self._values[index] = values
        return self._values[index]


class Explainer:
    def __init__(
        self,
        features: Sequence[Feature],
        trees: Sequence[Nodes],
        target: Target,
        first: int,
        by_row_count: bool,
    ) -> None:
        """`first` is the index of the first of `trees` in their model.

        `by_row_count` weights each leaf by its training rows, and not by its stored weight.
        """
        self._features, self._target, self._first = features, target, first
        self._trees = [_WeightedTree(tree, target, by_row_count) for tree in trees]
        names = {
            name: index
            for index, name in enumerate(dict.fromkeys(feature.source_name for feature in features))
        }
        self.columns = list(names)
        self._column_indices = np.array(
            [names[feature.source_name] for feature in features], np.int64
        )

    def sum_contributions(self, values: np.ndarray, output: int, threads: int | None) -> np.ndarray:
        """Returns each column's contribution and then the base, summed over the trees of `output`.

        `values` is as from `build_feature_matrix`. The result is in the leaves' units.
        """
        outputs, index = self._target.outputs, output if self._target.width > 1 else 0
        output_trees = self._trees[(output - self._first) % outputs :: outputs]
        trees = [(tree, tree.get_node_values(index)) for tree in output_trees]
        executor = ThreadExecutor(threads)
        step = min(_CELLS_PER_BLOCK // len(self._features), len(values) // executor.threads)
        step = LANES * max(1, -(-step // LANES))
        blocks = [values[start : start + step] for start in range(0, len(values), step)]
        run = executor.map if len(blocks) > 1 else map
        result = np.empty((len(values), len(self.columns) + 1))
        for number, block in enumerate(run(partial(self._explain_block, trees), blocks)):
            result[number * step : (number + 1) * step, :-1] = block
        result[:, -1] = sum(means[0] for _, means in trees)
        return result

    def _explain_block(
        self, trees: list[tuple[_WeightedTree, np.ndarray]], values: np.ndarray
    ) -> np.ndarray:
        blocks, columns = -(-len(values) // LANES), len(self.columns)
        bins = np.zeros((blocks * LANES, len(self._features)))
        for index, (feature, column_values) in enumerate(
            zip(self._features, values.T, strict=True)
        ):
            bins[: len(column_values), index] = np.where(
                np.isnan(column_values), 0, feature.edges.searchsorted(column_values) + 1
            )
        bins = np.ascontiguousarray(bins.reshape(blocks, LANES, -1).transpose(0, 2, 1))
        levels = 1 + max((tree.depth for tree, _ in trees), default=0)
        points = (min(levels, columns) + 1) // 2
        scratch = (
            np.empty((levels, 4), np.int64),
            np.zeros(columns, np.int64),
            np.empty((levels, points + 1)),
            np.empty((levels, (2 * points + 2) * LANES)),
        )
        out, rule = np.zeros((blocks, columns, LANES)), _get_quadrature_rule(points)
        for tree, means in trees:
            column_values = tree.records, tree.extras, tree.fractions, means
            add_tree(*column_values, self._column_indices, rule, bins, *scratch, out)
        return out.transpose(0, 2, 1).reshape(-1, columns)[: len(values)]


@cache
def _get_quadrature_rule(points: int) -> np.ndarray:
    """Returns the Gauss-Legendre rule with `points` nodes on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return np.array([(1 + nodes) / 2, weights / 2, 2 / (1 - nodes)])
