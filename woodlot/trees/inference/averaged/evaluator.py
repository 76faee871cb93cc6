"""Sums a forest's leaf votes on the CPU."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.arrays import allocate_aligned, as_read_only, to_strided_arguments
from woodlot.kernels.cpu.draws import mark_drawn_rows
from woodlot.kernels.cpu.simd import LANES
from woodlot.trees.binning.features import Feature, stack_feature_values
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference.averaged import vote as kernel
from woodlot.trees.inference.protocol import Finish, OutOfBagRows

_BLOCK_BYTES = 2**22
_MAX_DENSE_LEAF_CLASSES = 8
_VISITS_PER_TASK = 30_000
_NONE_SKIPPED = np.empty((0, 0), np.uint8)


class CpuForestEvaluator:
    """Evaluates trees in a packed layout that compares 32-bit keys.

    A feature with an edge that float32 cannot hold is *ranked*: its values are first replaced by
    the number of edges below them. Every result is therefore exact.
    """

    def __init__(self, features: Sequence[Feature], trees: Sequence[Nodes], target: Target) -> None:
        self.features, self.width, self._digits = features, target.vote_width, target.digits
        self._ranked = [index for index, feature in enumerate(features) if not feature.fits_float32]
        self._coded = np.array([feature.categories is not None for feature in features])
        self._coded[self._ranked] = True
        bins = np.array([feature.bins for feature in features])
        self._starts = np.cumsum(bins) - bins
        # For each bin, a value that takes the same branches as the bin's own values.
        self._bin_values = np.arange(bins.sum()) - np.repeat(self._starts + 1.0, bins)
        self._bin_values[self._starts] = np.nan
        for index in np.flatnonzero(~self._coded).tolist():
            first, edges = self._starts[index] + 1, features[index].edges
            self._bin_values[first : first + len(edges)], self._bin_values[first + len(edges)] = (
                edges,
                np.inf,
            )
        tiles = self._build_tiles(self._bin_values[:, None], np.zeros(1, bool))[0]
        keys = tiles[:, LANES:].ravel()[: len(self._bin_values)]
        thresholds = np.where(
            np.repeat(self._coded, bins), np.nan_to_num(self._bin_values + 1), keys
        )
        thresholds = thresholds.astype(np.uint32)

        sizes = np.array([(4 * (len(tree) + 1), len(tree.extras)) for tree in trees], np.int64)
        sizes = sizes.reshape(-1, 2)
        # Dense leaf tables avoid unpredictable branches on a mixed leaf's class count.
        has_few_classes = 1 < target.width <= _MAX_DENSE_LEAF_CLASSES
        mixed = np.array(
            [has_few_classes and (t.cut[t.is_leaf] >= target.width).sum() for t in trees], np.int64
        )
        rows = np.where(mixed, mixed + target.width, 0)
        firsts = np.where(mixed, 1 + np.cumsum(rows) - rows, 0)
        self._tables = np.zeros((1 + rows.sum(), target.width), np.int64)
        self._trees = np.column_stack([np.cumsum(sizes, axis=0) - sizes, sizes[:, ::-1], firsts])
        self._packed = allocate_aligned(sizes[:, 0].sum(), np.uint32, zeros=False)
        self._extras = np.concatenate([np.empty(0, np.int32), *(tree.extras for tree in trees)])
        for descriptor, tree in zip(self._trees, trees, strict=True):
            packed = self._packed[descriptor[0] :]
            descriptor[2] = kernel.pack(
                as_read_only(tree.records), thresholds, self._starts, packed
            )
            if descriptor[4]:
                arguments = as_read_only(tree.records), as_read_only(tree.extras)
                kernel.build_leaf_table(*arguments, packed, self._tables[descriptor[4] :])
        self._block_rows = max(
            256, _BLOCK_BYTES // (4 * len(features) + 8 * self.width) // LANES * LANES
        )

    def evaluate_matrix(
        self, values: np.ndarray, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        if values.shape[1] != len(self.features):
            raise ValueError(f"expected {len(self.features)} features, got {values.shape[1]}")
        return self._evaluate(values.__getitem__, len(values), threads, finish)

    def evaluate_table(
        self, table: pa.Table, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        def read_values(rows: slice) -> np.ndarray:
            return stack_feature_values(self.features, table[rows])

        return self._evaluate(read_values, table.num_rows, threads, finish)

    def evaluate_out_of_bag(
        self, matrix: BinnedMatrix, out_of_bag: OutOfBagRows
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rows = out_of_bag.rows
        upper_bounds = np.empty((len(self.features), len(rows)), np.float32)
        for index, start in enumerate(self._starts):
            upper_bounds[index] = self._bin_values[start + matrix.get_column(index)[rows]]
        drawn = np.empty((len(out_of_bag.keys), len(rows)), np.uint8)
        for key, out in zip(out_of_bag.keys, drawn, strict=True):
            mark_drawn_rows(key, rows, out_of_bag.level, out)
        tree_counts = len(drawn) - drawn.sum(axis=0, dtype=np.int32)
        blocks = [
            slice(start, start + self._block_rows)
            for start in range(0, len(rows), self._block_rows)
        ]
        for indices in map(list, out_of_bag.shuffles):
            original = upper_bounds[indices]
            if indices:
                upper_bounds[indices] = original[:, out_of_bag.donors]
            votes = [
                self._compute_votes(upper_bounds.T[row_slice], drawn[:, row_slice].copy())
                for row_slice in blocks
            ]
            yield np.vstack(votes), tree_counts
            upper_bounds[indices] = original

    def _evaluate(
        self,
        read_values: Callable[[slice], np.ndarray],
        row_count: int,
        threads: int | None,
        finish: Finish | None,
    ) -> np.ndarray:
        finish = finish or np.asarray
        if 0 < row_count <= LANES:
            return finish(
                self._compute_votes(
                    self._replace_with_ranks(read_values(slice(row_count))), _NONE_SKIPPED
                )
            )
        executor = ThreadExecutor(threads)
        blocks = -(-row_count // (self._block_rows * executor.threads)) * executor.threads
        min_task_rows = min(self._block_rows, max(256, _VISITS_PER_TASK // (len(self._trees) + 1)))
        step = max(min_task_rows, -(-row_count // max(1, blocks)))
        sample = finish(np.empty((0, self.width), np.int64))
        results = np.empty((row_count, *sample.shape[1:]), sample.dtype)

        def evaluate_block(start: int) -> None:
            row_slice = slice(start, start + step)
            results[row_slice] = finish(
                self._compute_votes(self._replace_with_ranks(read_values(row_slice)), _NONE_SKIPPED)
            )

        for _ in executor.map(evaluate_block, range(0, row_count, step)):
            pass
        return results

    def _replace_with_ranks(self, values: np.ndarray) -> np.ndarray:
        if self._ranked or values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        if self._ranked:
            missing = np.isnan(values)
            for index in self._ranked:
                values[:, index] = self.features[index].edges.searchsorted(values[:, index])
            values[missing] = np.nan
        return values

    def _build_tiles(self, values: np.ndarray, coded: np.ndarray) -> tuple[np.ndarray, bool]:
        stride, count = (len(coded) + 1) * LANES, -(-len(values) // LANES)
        tiles = allocate_aligned(count * stride, np.uint32, zeros=False).reshape(count, stride)
        return tiles, kernel.make_keys(*to_strided_arguments(values), coded, tiles)

    def _compute_votes(self, values: np.ndarray, skipped: np.ndarray) -> np.ndarray:
        tiles, missing = self._build_tiles(values, self._coded)
        rows = len(values)
        votes = np.zeros((self.width, rows) if self._digits else (rows, self.width), np.int64)
        scratch = np.empty(rows + LANES, np.int32), np.empty(rows if self._digits else 0)
        trees = self._packed, self._extras, self._tables, self._trees
        kernel.vote(*trees, tiles, missing, skipped, *scratch, votes)
        return votes.T if self._digits else votes
