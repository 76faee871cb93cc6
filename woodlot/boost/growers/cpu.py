"""The grower on the CPU. Its rows are in a `Shard`: on this process's threads, or on workers."""

from collections.abc import Generator, Sequence

import numpy as np

from woodlot.boost import quantiles
from woodlot.boost.growers.protocol import GrowthPlan, Round, Tree
from woodlot.boost.kernels import layout
from woodlot.boost.kernels.trees import shrink_leaves
from woodlot.boost.rows import Totals
from woodlot.boost.shard import GradientRequest, Shard, SplitBatch, Update
from woodlot.boost.tree_builder import TreeBuilder
from woodlot.kernels.cpu.thread_pool import SpinThreadPool


class CpuGrower:
    def __init__(self, shard: Shard, thread_pool: SpinThreadPool) -> None:
        """`thread_pool` searches the histograms. Closing the grower closes it and the `shard`."""
        self._shard, self._thread_pool = shard, thread_pool

    def compute_totals(self) -> Totals:
        return self._shard.compute_totals()

    def apply_class_weights(self, class_weights: np.ndarray) -> None:
        self._shard.apply_class_weights(class_weights)

    def select_validation_rows(self, table_bits: np.ndarray) -> None:
        self._shard.select_validation_rows(table_bits)

    def grow_rounds(self, plan: GrowthPlan, trees: Sequence[Tree]) -> Generator[Round, None, None]:
        shard = self._shard
        builder = TreeBuilder(plan, shard, self._thread_pool)
        output_count = plan.loss.outputs
        shard.start(plan.loss, plan.base, trees)
        report = shard.update_scores_and_gradients(None, _request_gradients(plan, len(trees)))
        yield Round([], report[layout.MAXIMA :])
        for first_index in range(len(trees), plan.tree_count, output_count):
            new_trees = []
            for output, tree_index in enumerate(range(first_index, first_index + output_count)):
                tree, split_batch = builder.grow(tree_index, report)
                update = Update(*self._finalize_leaves(plan, tree, split_batch), output)
                report = shard.update_scores_and_gradients(
                    update, _request_gradients(plan, tree_index + 1)
                )
                new_trees.append(tree)
            yield Round(new_trees, report[layout.MAXIMA :])

    def close(self) -> None:
        self._shard.close()
        self._thread_pool.close()

    def _finalize_leaves(
        self, plan: GrowthPlan, tree: Tree, split_batch: SplitBatch
    ) -> tuple[SplitBatch, np.ndarray]:
        """Turns Newton's steps into the tree's values. Returns the unapplied splits, and those."""
        values, loss = np.empty(len(tree.leaves)), plan.loss
        if loss.has_quantile_leaves:
            tree.leaves[:, layout.VALUE] = quantiles.compute_leaf_quantiles(
                self._shard, split_batch, len(values), loss.parameter
            )
            split_batch = SplitBatch(split_batch.splits[:0], len(values))
            if plan.monotone.any() and len(tree.splits):
                quantiles.enforce_monotone(tree, plan.monotone)
        shrink_leaves(tree.leaves, plan.parameters.learning_rate, loss.max_step, values)
        return split_batch, values


def _request_gradients(plan: GrowthPlan, tree_index: int) -> GradientRequest:
    output = tree_index % plan.loss.outputs
    if output or not plan.draw_level:
        return GradientRequest(output)
    return GradientRequest(0, plan.derive_row_key(tree_index), plan.draw_level)
