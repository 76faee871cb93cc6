"""A shard on the CPU's threads."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from woodlot.boost.custom_loss import compute_gradient_pairs
from woodlot.boost.growers.protocol import Tree
from woodlot.boost.kernels import histograms, routing, scores
from woodlot.boost.kernels.layout import DIGITS, EXPONENTS, MAXIMA, SET
from woodlot.boost.kernels.trees import run_update
from woodlot.boost.losses.base import Loss
from woodlot.boost.packed_matrix import pack_rows
from woodlot.boost.rows import Rows, Totals
from woodlot.boost.shard import GradientRequest, SplitBatch, Update, replay_trees
from woodlot.kernels.cpu.arrays import allocate_aligned
from woodlot.kernels.cpu.thread_pool import KernelArguments, PreparedJob, SpinThreadPool
from woodlot.schemas.stages.boost import MAX_LEAVES
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.binning.sparse import SparseBinnedMatrix

_CELLS_PER_LANE = 30_000
_ROW_OVERHEAD = 8
"""The other work on a row costs as much as this many cells."""
_SPARSE_COLUMN_FIELDS = ("column_starts", "column_rows", "zero_bins")
_NO_UPDATE = Update(SplitBatch(np.empty((0, SET), np.int32), 1), np.empty(0), -1)
_NO_LEAF = 255
"""The leaf of the padding rows in the last word, which no split may move."""


class CpuShard:
    def __init__(
        self,
        matrix: BinnedMatrix | SparseBinnedMatrix,
        rows: Rows,
        thread_pool: SpinThreadPool,
        builds_histograms: bool = True,
    ) -> None:
        """Without `builds_histograms`, the shard only adds given trees to its scores."""
        self._rows, self._thread_pool, count = rows, thread_pool, matrix.rows
        self.matrix, cells = matrix, len(matrix.data) + count * _ROW_OVERHEAD
        self._lanes = lanes = max(1, min(thread_pool.threads, cells // _CELLS_PER_LANE))
        blocks = -(-count // (routing.BLOCK * lanes)) * lanes
        self._padded = -(-count // 64) * 64
        self._leaves = allocate_aligned(self._padded, np.uint8)
        self._leaves[count:] = _NO_LEAF
        packed_fields = pack_rows(matrix, lanes) if builds_histograms else {"table_size": 0}
        if isinstance(matrix, SparseBinnedMatrix):
            packed_fields |= {name: getattr(matrix, name) for name in _SPARSE_COLUMN_FIELDS}
        self._job = KernelArguments(
            routing.SHARD,
            rows=count,
            first_row=rows.first,
            block=-(-count // (64 * blocks)) * 64,
            cells=matrix.data,
            columns=matrix.description,
            features=len(matrix.features),
            bins=sum(feature.bins for feature in matrix.features),
            leaves=self._leaves,
            moved=allocate_aligned(
                histograms.SPLITS_PER_PASS * self._padded // 64, np.int64, zeros=False
            ),
            targets=np.ascontiguousarray(rows.targets.values),
            has_labels=rows.targets.classes > 0,
            pairs=allocate_aligned(self._padded, np.int64),
            tables=allocate_aligned(lanes * packed_fields["table_size"], np.int64),
            **packed_fields,
            scratch=allocate_aligned(lanes * routing.SCRATCH, np.int64),
            reports=allocate_aligned(lanes * scores.REPORT, np.int64),
            flags=(flags := np.zeros(MAX_LEAVES, np.int64)),
        )
        self._flags, self._scores = flags, np.empty(0)
        self._update = thread_pool.prepare(scores.update_scores_and_gradients, self._job, lanes)

    @property
    def scores(self) -> np.ndarray:
        """A view of the current scores, with a row for each output."""
        return self._scores.reshape(-1, self._padded)[:, : len(self._rows)]

    def compute_totals(self) -> Totals:
        return self._rows.compute_totals(self._thread_pool.threads)

    def apply_class_weights(self, class_weights: np.ndarray) -> None:
        self._rows = self._rows.with_class_weights(class_weights)

    def select_validation_rows(self, table_bits: np.ndarray) -> None:
        self._rows = self._rows.with_validation_rows(table_bits)

    def start(self, loss: Loss, base: np.ndarray, trees: Sequence[Tree] = ()) -> None:
        if not self._scores.size:
            self._scores = allocate_aligned(loss.outputs * self._padded, np.float64, zeros=False)
        self._loss, self.scores[:] = loss, self._rows.compute_initial_scores(loss, base)
        weights, eligible = self._rows.targets.weights, self._rows.eligible
        self._job.set(
            loss=loss.code,
            given_pairs=0,
            parameter=loss.parameter,
            outputs=loss.outputs,
            scores=self._scores,
            stride=self._padded,
            normalisers=np.empty(self._padded if loss.outputs > 1 else 0),
            weights=np.ascontiguousarray(weights) if len(weights) else 0,
            validation_bits=self._rows.validation_bits if self._rows.validation_bits.any() else 0,
            eligible=eligible,
            drawn=eligible.copy(),
        )
        replay_trees(self, loss.outputs, trees)

    def update_scores_and_gradients(
        self, update: Update | None, request: GradientRequest | None
    ) -> np.ndarray:
        if request and not request.output and self._loss.function:
            self._run_update(update, None)
            pairs = compute_gradient_pairs(self._loss, self.scores, self._rows.targets)
            self._job.set(given_pairs=pairs)
            return self._run_update(None, request)
        return self._run_update(update, request)

    def _run_update(self, update: Update | None, request: GradientRequest | None) -> np.ndarray:
        (splits, first_new), values, output = update or _NO_UPDATE
        self._reserve_leaves(first_new + len(splits))
        report, next_tree = np.zeros(MAXIMA + EXPONENTS, np.int64), tuple(request or (-1, 0, 0))
        run_update(
            self._job.record, self._update, splits, first_new, values, output, next_tree, report
        )
        return report

    def build_histograms(
        self,
        split_batch: SplitBatch,
        scales: tuple[float, float],
        out: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        self._flags[: len(slots)] = histograms.UNINITIALIZED
        self._set_arguments(
            split_batch, out=out, slots=slots, gradient_scale=scales[0], hessian_scale=scales[1]
        )
        self._thread_pool.run(histograms.build_histograms, self._job, self._lanes)

    def prepare_histograms(self, leaf_count: int) -> tuple[np.ndarray, PreparedJob]:
        """Returns the record and the job with which a kernel grows `leaf_count` leaves."""
        self._reserve_leaves(leaf_count)
        return self._job.record, self._histograms

    @cached_property
    def _histograms(self) -> PreparedJob:
        return self._thread_pool.prepare(histograms.build_histograms, self._job, self._lanes)

    def count_residuals(
        self, split_batch: SplitBatch, prefixes: np.ndarray, shift: int
    ) -> np.ndarray:
        out = np.zeros((self._lanes, len(prefixes), DIGITS), np.int64)
        self._set_arguments(
            split_batch, out=out, prefixes=prefixes, leaf_count=len(prefixes), shift=shift
        )
        self._thread_pool.run(scores.count_residuals, self._job, self._lanes)
        return np.asarray(out.sum(axis=0) if self._lanes > 1 else out[0])

    def close(self) -> None:
        self._thread_pool.close()

    def _reserve_leaves(self, leaf_count: int) -> None:
        if leaf_count > _NO_LEAF and self._leaves.itemsize == 1:
            self._leaves = self._leaves.astype(np.uint16)
            self._leaves[len(self._rows) :] = MAX_LEAVES
            self._job.set(leaves=self._leaves, wide_leaves=True)

    def _set_arguments(self, split_batch: SplitBatch, **fields: object) -> None:
        count, width = split_batch.splits.shape
        self._reserve_leaves(split_batch.first_new + count)
        self._job.set(
            splits=split_batch.splits,
            split_count=count,
            split_width=width,
            first_new=split_batch.first_new,
            **fields,
        )
