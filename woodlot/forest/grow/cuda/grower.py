"""Grows as many trees at once as the GPU's memory holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from woodlot.errors import GpuError
from woodlot.forest.grow.cuda.levels import NODE, PROGRAM, IndexOverflowError, Level, Levels, Plan
from woodlot.forest.grow.cuda.scratch import Schedule, Scratch
from woodlot.forest.grow.protocol import GrownTree, TreeParameters
from woodlot.kernels.cuda.gpu import Gpu
from woodlot.trees.binning.cuda import GpuMatrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.limits import estimate_gpu_tree_bytes
from woodlot.trees.targets import Targets, create_zero_weight_error
from woodlot.units import format_size

_MAX_BATCH_BYTES = 2**35
"""Larger batches are no faster."""
_MAX_TILES = 2**26
"""Table tiles times trees in a batch: drawing the rows launches a block for each."""


@dataclass(frozen=True)
class CudaGrower:
    matrix: GpuMatrix
    schedule: Schedule = field(default_factory=Schedule)

    @property
    def gpu(self) -> Gpu:
        return self.matrix.layout.gpu

    def grow(
        self, targets: Targets, parameters: TreeParameters, trees: Sequence[int]
    ) -> list[GrownTree]:
        gpu, grown = self.gpu, list[GrownTree]()
        with gpu.memory_lock, gpu.run_operation("growing trees"):
            plan = self._build_plan(targets, parameters)
            max_batch_size = self._estimate_batch_size(targets, parameters)
            while remaining_count := len(trees) - len(grown):
                count = -(
                    -remaining_count // -(-remaining_count // max_batch_size)
                )  # Even batches.
                try:
                    grown += self._grow_batch(plan, parameters, trees[len(grown) :][:count])
                    continue
                except (gpu.cupy.cuda.memory.OutOfMemoryError, IndexOverflowError):
                    max_batch_size = count // 2
                gpu.release_unused_memory()  # The exception held the buffers until now.
                if not max_batch_size:
                    raise GpuError(
                        f"One tree does not fit the {format_size(gpu.get_free_bytes())} that "
                        f"{gpu.name} has free beside the table.\n"
                        "Lower rows_per_tree (max_samples in an estimator) or max_depth, free "
                        "the GPU's memory, or use the CPU."
                    )
            del plan
        return grown

    def _estimate_batch_size(self, targets: Targets, parameters: TreeParameters) -> int:
        fraction = 1 - parameters.draw_levels[0] / 2**31
        drawn = self.matrix.rows * fraction + 1
        leaves = min(drawn / parameters.min_leaf_rows + 1, 2 ** min(parameters.max_depth, 40))
        tree_bytes = estimate_gpu_tree_bytes(
            drawn, leaves, 2 + targets.word_count, targets.sorted_classes
        )
        tree_bytes += 8 * len(self.matrix.features)
        available_bytes = min(int(0.8 * self.gpu.get_free_bytes()), _MAX_BATCH_BYTES)
        tiles = -(-self.matrix.rows // self.schedule.tile_rows)
        return max(1, min(available_bytes // tree_bytes, _MAX_TILES // tiles))

    def _build_plan(self, targets: Targets, parameters: TreeParameters) -> Plan:
        gpu, layout, classes = self.gpu, self.matrix.layout, targets.sorted_classes
        plan: Plan = {
            "cells": self.matrix.cells,
            "row_bytes": layout.row_bytes,
            "columns": layout.upload_columns(self.matrix.missing),
            "features": len(layout.features),
            "max_bins": layout.bins.max(),
            "rows": self.matrix.rows,
            "targets": gpu.upload(targets.values),
            "numbers": not targets.classes,
            "classes": classes,
            "fields": 2 + targets.word_count,
            "draw_levels": gpu.upload(parameters.draw_levels),
            "max_depth": parameters.max_depth,
            "min_leaf_rows": parameters.min_leaf_rows,
            "tried_feature_count": parameters.tried_feature_count,
            "tile_rows": self.schedule.tile_rows,
        }
        if len(targets.weights):
            plan["weights"] = gpu.upload(targets.weights)
        if parameters.class_weights:
            plan["class_weights"] = gpu.upload(np.array(parameters.class_weights, np.float32))
        if classes:
            indices = targets.values.astype(np.min_scalar_type(classes))  # For a radix sort.
            plan["by_class"] = gpu.upload(np.argsort(indices, kind="stable").astype(np.int32))
        return plan

    def _grow_batch(
        self, plan: Plan, parameters: TreeParameters, trees: Sequence[int]
    ) -> list[GrownTree]:
        gpu, plan = self.gpu, plan | {"trees": len(trees)}
        keys = np.array([parameters.derive_key(tree, "rows") for tree in trees], np.int64)
        roots = np.zeros(len(trees), NODE)
        roots["key"] = [parameters.derive_key(tree, "features") for tree in trees]
        roots["tree"], roots["step"] = range(len(trees)), 1
        counted = parameters.min_leaf_rows > 1
        bins, free = self.matrix.layout.bins, gpu.get_free_bytes()
        scratch = Scratch(bins, plan["classes"], parameters.tried_feature_count, counted, free)
        roots["size"], samples = self._take_rows(plan | {"draw_keys": gpu.upload(keys)})
        levels = Levels(gpu, self.schedule, scratch, plan | samples).grow(roots)
        del samples
        return self._download_trees(plan, levels)

    def _take_rows(self, plan: Plan) -> tuple[np.ndarray, Plan]:
        """Returns each tree's drawn row count, and the plan fields that hold those rows."""
        gpu, trees, threads = self.gpu, plan["trees"], self.schedule.thread_groups[-1].threads
        tiles = -(-plan["rows"] // plan["tile_rows"])

        def count_drawn_rows(takes_all: np.ndarray) -> np.ndarray:
            plan["takes_all"] = gpu.upload(takes_all.astype(np.int32))
            plan["drawn"] = gpu.empty((tiles, trees), np.int32)
            gpu.launch("take_rows", tiles * trees, threads, plan, program=PROGRAM)
            return gpu.download(plan["drawn"])

        drawn = count_drawn_rows(np.zeros(trees))
        if not drawn.any(axis=0).all():
            drawn = count_drawn_rows(drawn.sum(axis=0) == 0)
        sizes = drawn.sum(axis=0)
        if not sizes.all():
            raise create_zero_weight_error()
        stride = (int(sizes.max()) + 31) & -32
        shape = (trees, plan["fields"], stride)
        samples = {"samples": gpu.empty(shape, np.int32), "moved": gpu.empty(shape, np.int32)}
        starts = gpu.upload((drawn.cumsum(axis=0) - drawn).astype(np.int32))
        fields: Plan = {**samples, "stride": stride}
        gpu.launch(
            "take_rows", tiles * trees, threads, plan | fields | {"drawn": starts}, program=PROGRAM
        )
        return sizes, fields

    def _download_trees(self, plan: Plan, levels: list[Level]) -> list[GrownTree]:
        gpu, trees = self.gpu, plan["trees"]

        def launch(kernel: str, depth: int) -> None:
            level = levels[depth]
            level_fields = {"level": level.nodes, "next": level.children, "extras": level.extras}
            count = len(level.nodes)
            gpu.launch_each(
                kernel, count, plan | level_fields | {"count": count, "depth": depth}, PROGRAM
            )

        for depth in reversed(range(len(levels))):
            launch("count_subtrees", depth)
        roots = gpu.download(levels[0].nodes)
        starts = np.zeros((trees + 1, 2), np.int64)
        starts[1:] = np.cumsum(np.column_stack([roots["splits"], roots["extras"]]), axis=0)
        splits, extras = starts[-1].tolist()
        plan = plan | {
            "tree_starts": gpu.upload(starts),
            "out_words": gpu.empty((2 * splits + trees, 3), np.int32),
            "out_extras": gpu.empty(extras, np.int32),
            "split_features": gpu.empty(splits, np.int32),
            "split_gains": gpu.empty(splits, np.float64),
            "gains": gpu.empty((trees, plan["features"]), np.float64),
        }
        for depth in range(len(levels)):
            launch("write_trees", depth)
        gpu.launch_each("sum_gains", 32 * trees * plan["features"], plan, PROGRAM)
        words = np.split(gpu.download(plan["out_words"]), 2 * starts[1:-1, 0] + np.arange(1, trees))
        tree_extras = np.split(gpu.download(plan["out_extras"]), starts[1:-1, 1])
        arrays = zip(words, tree_extras, gpu.download(plan["gains"]), strict=True)
        return [GrownTree(Nodes(tree_words, extra), gains) for tree_words, extra, gains in arrays]
