"""Adds up the trees of a `SumTarget` on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.tiles import TILE
from woodlot.trees.binning.features import Feature, stack_feature_values
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference.additive.decomposition import decompose_tree
from woodlot.trees.inference.additive.scalar_traversal import ScalarTraversal
from woodlot.trees.inference.additive.tiled_traversal import TiledTraversal
from woodlot.trees.inference.averaged.evaluator import CpuForestEvaluator
from woodlot.trees.inference.protocol import Finish, OutOfBagRows

_BLOCK_VOTES = 2**16
_BLOCK_VALUES = 2**20
_CYCLES_PER_TASK = 2_000_000


class CpuAdditiveEvaluator:
    """Few rows use scalar traversal. Many use tiles, and the forest's kernels for large trees.

    All three give the same integers. Each lays the trees out when it is first needed.
    """

    def __init__(
        self, features: Sequence[Feature], trees: Sequence[Nodes], target: SumTarget
    ) -> None:
        self.features, self.trees, self.target = features, trees, target
        self._vote_width = target.vote_width
        nodes = sum(map(len, trees))
        self._max_scalar_rows = min(16, 2 + nodes // (64 * len(trees) + 1))
        cycles = nodes // 64 + len(trees) + 2 * len(features)
        block = min(_BLOCK_VOTES // target.vote_width, _BLOCK_VALUES // len(features), 2**14)
        self._max_tiles = max(4, block // TILE)
        self._min_tiles = min(self._max_tiles, 1 + _CYCLES_PER_TASK // (cycles * TILE))

    def evaluate_matrix(
        self, values: np.ndarray, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        if values.shape[1] != len(self.features):
            raise ValueError(f"expected {len(self.features)} features, got {values.shape[1]}")
        if len(values) <= self._max_scalar_rows:
            return self._traverse_few_rows(values, finish)
        return self._evaluate(values.__getitem__, len(values), threads, finish or np.asarray)

    def evaluate_table(
        self, table: pa.Table, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        def read_values(rows: slice) -> np.ndarray:
            return stack_feature_values(self.features, table[rows])

        if table.num_rows <= self._max_scalar_rows:
            return self._traverse_few_rows(stack_feature_values(self.features, table), finish)
        return self._evaluate(read_values, table.num_rows, threads, finish or np.asarray)

    def evaluate_out_of_bag(
        self, matrix: Any, out_of_bag: OutOfBagRows
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        raise TypeError("additive models have no out-of-bag rows")

    def _traverse_few_rows(self, values: np.ndarray, finish: Finish | None) -> np.ndarray:
        votes = np.zeros((self._vote_width, len(values)), np.int64)
        self._scalar_traversal.add_votes(values, votes)
        return np.ascontiguousarray(finish(votes.T) if finish else votes.T)

    def _evaluate(
        self,
        read_values: Callable[[slice], np.ndarray],
        row_count: int,
        threads: int | None,
        finish: Finish,
    ) -> np.ndarray:
        width, digits = self.target.vote_width, self.target.digits
        executor, tiles = ThreadExecutor(threads), -(-row_count // TILE)
        blocks = -(-tiles // (self._max_tiles * executor.threads)) * executor.threads
        step = max(self._min_tiles, -(-tiles // blocks)) * TILE
        sample = finish(np.empty((0, width), np.int64))
        results = np.empty((row_count, *sample.shape[1:]), sample.dtype)
        tiled_traversal, forest_evaluators = self._layouts

        def evaluate_block(start: int) -> None:
            block = read_values(slice(start, start + step))
            if block.dtype not in (np.float32, np.float64):
                block = block.astype(np.float64)
            votes = np.zeros((width, len(block)), np.int64)
            tiled_traversal.add_votes(block, votes)
            for output, forest_evaluator in forest_evaluators.items():
                votes[output * digits : (output + 1) * digits] += forest_evaluator.evaluate_matrix(
                    block, 1
                ).T
            results[start : start + step] = finish(votes.T)

        for _ in executor.map(evaluate_block, range(0, row_count, step)):
            pass
        return results

    @cached_property
    def _scalar_traversal(self) -> ScalarTraversal:
        return ScalarTraversal(self.features, self.trees, self.target.digits)

    @cached_property
    def _layouts(self) -> tuple[TiledTraversal, dict[int, CpuForestEvaluator]]:
        """The traversal of the small trees, and an evaluator of each output's large trees."""
        count, digits = self.target.outputs, self.target.digits
        small: list[list[Nodes]] = [[] for _ in range(count)]
        large = defaultdict(list)
        for tree_index, tree in enumerate(self.trees):
            if subtrees := decompose_tree(tree):
                small[tree_index % count] += subtrees
            else:
                large[tree_index % count].append(tree)
        single_output_target = Target(self.target.name, digits=digits)
        forest_evaluators = {
            output: CpuForestEvaluator(self.features, output_trees, single_output_target)
            for output, output_trees in large.items()
        }
        return TiledTraversal(self.features, small, digits), forest_evaluators
