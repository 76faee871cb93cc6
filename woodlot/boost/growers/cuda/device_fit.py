"""One fit's state on a GPU, and the commands by which the host advances it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from woodlot.boost.custom_loss import compute_gradient_pairs
from woodlot.boost.growers.cuda import buffers, tree_log
from woodlot.boost.growers.cuda.buffers import Launch, Progress
from woodlot.boost.growers.protocol import GrowthPlan, Tree
from woodlot.boost.kernels.layout import CUT, FLAGS, MAXIMA, SET, VALUE
from woodlot.boost.rows import Rows
from woodlot.kernels.cuda.gpu import THREADS
from woodlot.kernels.flags import IS_SET
from woodlot.trees.binning.cuda import GpuMatrix

PROGRAM = Path(__file__).with_name("kernels.cu")
_MAX_BATCH_TREES = 16
_MAX_LOG_WORDS = 2**23
_LOG_SIZE_INDEX = Progress._fields.index("log_size")


class DeviceFit:
    """Make it and call it within `Gpu.use_stream`, always with the same stream."""

    def __init__(
        self, matrix: GpuMatrix, rows: Rows, plan: GrowthPlan, trees: Sequence[Tree]
    ) -> None:
        """Allocates the state, and sets the scores to the plan's base plus `trees`."""
        gpu = self._gpu = matrix.layout.gpu
        self._plan, self._row_blocks = plan, -(-matrix.rows // THREADS)
        batch_size = _MAX_LOG_WORDS // tree_log.count_words_per_tree(plan)
        self.batch_size = int(np.clip(batch_size, 1, _MAX_BATCH_TREES))
        """The most trees between two downloads of the log."""
        self.progress = Progress(tree_index=len(trees), rooted_count=len(trees))
        """As of the last call of `read_progress`."""
        matrix_fields = buffers.describe_matrix(matrix, plan)
        self.step = buffers.plan_step(gpu, plan, matrix_fields)
        self.fields: dict[str, Any] = {
            **matrix_fields,
            **buffers.describe_plan(plan),
            **buffers.upload_rows(gpu, rows),
            **buffers.allocate_state(gpu, plan, matrix_fields, self.batch_size + 1),
            "progress": gpu.upload(np.array(self.progress, np.int64)),
            "batch": gpu.empty(2 + 3 * (self.batch_size + 1), np.int64),
        }
        self._batch, self._targets = np.empty(0, np.int64), rows.targets
        self.launch(Launch("boost_initialize_state", 1, 32))
        if rows.targets.margins.size:
            initial_scores = rows.compute_initial_scores(plan.loss, plan.base)
            gpu.upload_all([initial_scores.ravel()], self.fields["scores"])
        else:
            scores = Launch("boost_initialize_scores", self._row_blocks, THREADS)
            self.launch(scores, leaf_values=gpu.upload(plan.base))
        for tree_index, tree in enumerate(trees):
            self._replay_tree(tree, tree_index % plan.loss.outputs)

    @property
    def is_finished(self) -> bool:
        """Whether the loss after the last round has been logged."""
        return self.progress.rooted_count > self._plan.tree_count

    def launch(self, launch: Launch, **overrides: Any) -> None:
        """Enqueues a kernel, with `overrides` in place of those fields."""
        kernel, block_count, thread_count, shared_bytes = launch
        arguments = self.fields | overrides
        self._gpu.launch(kernel, block_count, thread_count, arguments, shared_bytes, PROGRAM)

    def start_batch(self) -> int:
        """Lets later steps run up to `batch_size` trees past `progress`. Returns how many."""
        plan, first_tree = self._plan, self.progress.tree_index
        last_tree = min(first_tree + self.batch_size, plan.tree_count)
        words = [first_tree, last_tree]
        for index in range(first_tree, last_tree + 1):
            keys = plan.derive_feature_key(index), plan.derive_row_key(index)
            words += [plan.get_leaf_budget(index), *keys]
        self._batch = np.array(words, np.int64)
        self._gpu.enqueue_upload(self._batch, self.fields["batch"])
        return last_tree - first_tree

    def replace_gradients(self) -> None:
        """Gives the next tree the gradients of the loss's `function`, if it has one."""
        loss, gpu = self._plan.loss, self._gpu
        if not loss.function:
            return
        if not self.progress.tree_index % loss.outputs:
            scores = gpu.download(self.fields["scores"]).reshape(loss.outputs, -1)
            pairs = compute_gradient_pairs(loss, scores, self._targets)
            self.fields["given_pairs"] = gpu.upload(pairs)
        gpu.clear(self.fields["report"][:MAXIMA])
        self.launch(Launch("boost_take_gradients", self._row_blocks, THREADS))

    def read_progress(self) -> Progress:
        """Waits for the enqueued steps, and returns the state that they reached."""
        self.progress = Progress(*self._gpu.download(self.fields["progress"]).tolist())
        return self.progress

    def take_log(self) -> np.ndarray:
        """Returns the log's records up to `progress`, and empties it."""
        if not self.progress.log_size:
            return np.empty(0, np.int64)
        log = self._gpu.download(self.fields["log"][: self.progress.log_size], threads=1)
        self._gpu.clear(self.fields["progress"][_LOG_SIZE_INDEX : _LOG_SIZE_INDEX + 1])
        return log

    def _replay_tree(self, tree: Tree, output: int) -> None:
        splits, sets = tree.splits[:, :SET].copy(), tree.splits[:, SET:]
        set_indices = np.flatnonzero(splits[:, FLAGS] & IS_SET)
        splits[set_indices, CUT] = set_indices * sets.shape[1]
        arguments = {
            "splits": self._gpu.upload(splits),
            "tree_sets": self._gpu.upload(sets),
            "leaf_values": self._gpu.upload(tree.leaves[:, VALUE]),
            "replayed_leaf_count": len(tree.leaves),
            "replayed_output": output,
        }
        self.launch(Launch("boost_load_tree", 1, 32), **arguments)
        self.launch(Launch("boost_replay_tree", self._row_blocks, THREADS), **arguments)
