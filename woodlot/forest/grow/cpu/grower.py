"""Grows trees on one thread."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from woodlot.forest.grow.cpu import kernel
from woodlot.forest.grow.cpu.workspace import COPIES, COPY_STRIDE, SMALL_NODE_ROWS, Workspace
from woodlot.forest.grow.protocol import GrownTree, TreeParameters
from woodlot.kernels.cpu.arrays import allocate_aligned, as_read_only
from woodlot.kernels.cpu.simd import LANES
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.targets import Targets, create_zero_weight_error

CACHE_BYTES = 512 * 1024
_PADDING = 4 * LANES
_WORK_PER_BATCH = 10_000_000


def divide_into_batches(
    trees: range, row_count: int, parameters: TreeParameters, threads: int, work_factor: int = 1
) -> list[range]:
    """Returns ranges of `trees` that amortise a task's overhead, yet keep all `threads` busy.

    `work_factor` scales the work per batch, for tasks that cost more to dispatch.
    """
    work = row_count * parameters.row_rate * (parameters.tried_feature_count + 4) + 1
    size = max(1, min(int(work_factor * _WORK_PER_BATCH / work), -(-len(trees) // threads)))
    count = min(len(trees), -(-len(trees) // (size * threads)) * threads)
    bounds = [trees.start + len(trees) * i // count for i in range(count + 1)]
    return [range(bounds[i], bounds[i + 1]) for i in range(count)]


@dataclass(frozen=True)
class CpuGrower:
    matrix: BinnedMatrix

    def grow(
        self, targets: Targets, parameters: TreeParameters, trees: Sequence[int]
    ) -> list[GrownTree]:
        batch = _Batch(self.matrix, targets, parameters)
        return [batch.grow(tree) for tree in trees]


class _Batch:
    """Reuses its scratch memory from tree to tree."""

    def __init__(self, matrix: BinnedMatrix, targets: Targets, parameters: TreeParameters) -> None:
        self.matrix, self.targets, self.parameters = matrix, targets, parameters
        self.capacity, self.classes = -1, targets.sorted_classes
        self.row_bytes = int((matrix.layout.wide + 1).sum())
        self.limits = kernel.Limits(
            classes=self.classes,
            numbers=not targets.classes,
            fields=2 + targets.word_count,
            max_depth=parameters.max_depth,
            min_leaf_rows=parameters.min_leaf_rows,
            tried_feature_count=parameters.tried_feature_count,
            cached_rows=CACHE_BYTES // self.row_bytes,
        )

    def grow(self, tree: int) -> GrownTree:
        matrix, parameters = self.matrix, self.parameters
        size = self._draw_rows(tree)
        leaves = min(max(1, size // parameters.min_leaf_rows), 2 ** min(parameters.max_depth, 40))
        records = np.empty((2 * leaves, 3), np.int32)
        extras_capacity = min(3 * size, leaves * (3 + 2 * self.classes)) + 4096
        while True:
            extras, gains = np.empty(extras_capacity, np.int32), np.zeros(len(matrix.features))
            node_count, extra_count = kernel.grow(
                as_read_only(matrix.data),
                matrix.description,
                self.limits,
                self.buffers,
                parameters.derive_key(tree, "features"),
                size,
                records,
                extras,
                gains,
            )
            if node_count > 0:
                return GrownTree(
                    Nodes(records[:node_count].copy(), extras[:extra_count].copy()), gains
                )
            extras_capacity *= 8
            self._draw_rows(tree)

    def _draw_rows(self, tree: int) -> int:
        rows = self.matrix.rows
        size = self._load_rows(self.parameters.draw_row_counts(tree, rows)) or self._load_rows(
            np.ones(rows, np.uint8)
        )
        if not size:
            raise create_zero_weight_error()
        return size

    def _load_rows(self, draws: np.ndarray) -> int:
        drawn = np.count_nonzero(draws)
        if drawn > self.capacity:
            self._allocate(int(drawn + 6 * drawn**0.5))
        return kernel.take_rows(
            draws,
            as_read_only(self.targets.values.view(np.float32)),
            self.limits.numbers,
            as_read_only(self.targets.weights),
            np.array(self.parameters.class_weights, np.float32),
            np.empty(self.classes, np.int64),
            self.buffers.samples,
        )

    def _allocate(self, row_count: int) -> None:
        self.capacity = row_count
        self.__dict__.pop("buffers", None)
        features, lanes = len(self.matrix.features), self.classes + 2
        stride = int(self.matrix.description[1].max()) + 2 * LANES
        histogram = max(1, (self.classes + 1) // 2) * stride + _PADDING
        ints = partial(allocate_aligned, dtype=np.int32)
        longs = partial(allocate_aligned, dtype=np.int64)
        workspace = Workspace(
            packed=longs(row_count + _PADDING),
            planes=ints(SMALL_NODE_ROWS + _PADDING),
            keys=ints(SMALL_NODE_ROWS + _PADDING),
            histogram=longs(histogram),
            counts=ints(2 * stride),
            copies=longs(COPIES * COPY_STRIDE + _PADDING),
            reordered=longs(histogram),
            run_ends=ints(lanes),
            run_weights=np.zeros(lanes),
            sums=ints(lanes),
            fractions=np.zeros(lanes, np.float32),
            carries=ints(lanes * LANES),
            ranking=longs(2 * stride),
            sides=ints(stride),
        )
        block_rows = self.matrix.rows // (kernel.SPARSE_RATIO - 1) + 2 * kernel.MAX_BLOCKS
        self.buffers = kernel.Buffers(
            workspace,
            samples=np.empty((3 + self.limits.numbers, row_count + _PADDING), np.int32),
            blocks=np.empty(block_rows * self.row_bytes, np.uint8),
            sources=np.full((kernel.MAX_BLOCKS, features + 2), self.matrix.rows, np.int64),
            order=longs(3 * features),
            stack=longs(kernel.STACK_DEPTH * kernel.STACK_FIELDS),
        )
