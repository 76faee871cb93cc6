"""Counts trees' votes on a GPU. See vote.cuh."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from woodlot.executor import ThreadExecutor, count_usable_cores
from woodlot.kernels.cuda.gpu import COPY_THREADS, THREADS, Arguments, Buffer, Gpu
from woodlot.trees.binning.cuda import Blocks, GpuMatrix, RowLayout, Values, create_block_reader
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference.protocol import Finish, OutOfBagRows

_BLOCK_BYTES = 2**25
_BLOCK_ROWS = 2**18
_TREES_PER_THREAD = 4
_STAGED_BYTES = 64


class CudaTreeEvaluator:
    """Rows are binned by the model's own edges, so each takes the same path as on the CPU."""

    def __init__(
        self, gpu: Gpu, features: Sequence[Feature], trees: Sequence[Nodes], target: Target
    ) -> None:
        self.gpu, self.width, self.trees = gpu, target.vote_width, len(trees)
        sizes = np.array([(0, 0), *((len(tree), len(tree.extras)) for tree in trees)], np.int64)
        starts = sizes.cumsum(axis=0)
        with gpu.run_operation("loading the trees"):
            self.layout = RowLayout(gpu, features)
            records = gpu.empty((starts[-1, 0], 3), np.int32)
            extras = gpu.empty(starts[-1, 1], np.int32, long_lived=True)
            gpu.upload_all([tree.records for tree in trees], records)
            gpu.upload_all([tree.extras for tree in trees], extras)
            self._arguments: Arguments = {
                "extras": extras,
                "starts": gpu.upload(starts),
                "steps": gpu.empty((len(records) + len(trees), 4), np.int32, long_lived=True),
                "trees": len(trees),
                "columns": self.layout.columns,
                "classes": target.width if target.width > 1 else 0,
                "digits": target.digits,
                "outputs": target.outputs,
                "row_bytes": self.layout.row_bytes,
            }
            gpu.launch("pack_trees", len(trees), THREADS, {**self._arguments, "words": records})

    def evaluate_matrix(
        self, values: Values, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        if values.shape[1] != len(self.layout.features):
            raise ValueError(
                f"expected {len(self.layout.features)} features, got {values.shape[1]}"
            )
        return self._evaluate(
            values.__getitem__, len(values), values.dtype.itemsize, threads, finish
        )

    def evaluate_table(
        self, table: pa.Table, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        blocks = create_block_reader(table, self.layout.features)
        return self._evaluate(blocks, table.num_rows, 8, threads, finish)

    def evaluate_out_of_bag(
        self, matrix: GpuMatrix, out_of_bag: OutOfBagRows
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        gpu, layout, count = self.gpu, self.layout, len(out_of_bag.rows)
        with gpu.run_operation("scoring out-of-bag rows"):
            selected = gpu.upload(
                np.r_[out_of_bag.rows, out_of_bag.rows[out_of_bag.donors]].astype(np.int64)
            )
            draws: Arguments = {
                "draw_keys": gpu.upload(out_of_bag.keys),
                "draw_level": out_of_bag.level,
            }
            cells = layout.allocate_cells(count)
        for indices in out_of_bag.shuffles:
            starts = np.zeros(len(layout.features), np.int64)
            starts[list(indices)] = count
            with gpu.run_operation("scoring out-of-bag rows"):
                arguments = {
                    "cells": matrix.cells,
                    "selected_rows": selected,
                    "starts": gpu.upload(starts),
                }
                layout.launch("sample_cells", count, {**arguments, "out": cells})
                tree_counts = gpu.zeros(count, np.int32)
                votes = self._compute_votes(
                    cells, {**draws, "row_numbers": selected, "tree_counts": tree_counts}
                )
                result = votes, gpu.download(tree_counts)
            yield result

    def _evaluate(
        self,
        blocks: Blocks,
        row_count: int,
        item_size: int,
        threads: int | None,
        finish: Finish | None,
    ) -> np.ndarray:
        """While the GPU works on one thread's block, the others prepare or finish theirs."""
        executor = ThreadExecutor(min(threads or count_usable_cores(), COPY_THREADS))
        finish = finish or np.asarray
        row_bytes = item_size * len(self.layout.features) + 8 * self.width
        step = max(
            1,
            min(
                _BLOCK_BYTES // row_bytes,
                _BLOCK_ROWS,
                max(2**14, -(-row_count // executor.threads)),
            ),
        )
        sample = finish(np.empty((0, self.width), np.int64))
        results = np.empty((row_count, *sample.shape[1:]), sample.dtype)

        def evaluate_block(start: int) -> None:
            row_slice = slice(start, start + step)
            values = blocks(row_slice)
            with self.gpu.run_operation("predicting"):
                cells = self.layout.allocate_cells(len(values))
                self.layout.fill(cells, values)
                votes = self._compute_votes(cells, {})
            results[row_slice] = finish(votes)

        for _ in executor.map(evaluate_block, range(0, row_count, step)):
            pass
        return results

    def _compute_votes(self, cells: Buffer, arguments: Arguments) -> np.ndarray:
        votes, row_bytes = self.gpu.zeros((len(cells), self.width), np.int64), self.layout.row_bytes
        launch_arguments = {
            **self._arguments,
            **arguments,
            "cells": cells,
            "rows": len(cells),
            "votes": votes,
        }
        blocks = -(-len(cells) // THREADS) * -(-self.trees // _TREES_PER_THREAD)
        staged = THREADS * row_bytes if row_bytes <= _STAGED_BYTES else 0
        self.gpu.launch("vote", blocks, THREADS, launch_arguments, staged)
        return self.gpu.download(votes, threads=1)
