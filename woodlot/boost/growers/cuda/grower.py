"""Grows trees on one GPU, alone or in step with the other GPUs of a `DistributedGpuGrower`."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack

import numpy as np

from woodlot.boost.growers.cuda.buffers import Phase
from woodlot.boost.growers.cuda.device_fit import DeviceFit
from woodlot.boost.growers.cuda.tree_log import LogReader
from woodlot.boost.growers.protocol import GrowthPlan, Round, Tree
from woodlot.boost.rows import Rows, Totals
from woodlot.kernels.cuda.gpu import Buffer
from woodlot.trees.binning.cuda import GpuMatrix

_GRAPH_STEPS = 8
_QUANTILE_STEPS = 3
"""The steps that the quantile loss adds to a tree."""


class CudaGrower:
    """Has a stream of its own, so growers on other threads run beside it, on any shared matrix."""

    def __init__(self, matrix: GpuMatrix, rows: Rows, threads: int = 1) -> None:
        """`threads` sum the targets on the host."""
        self._threads = threads
        self._matrix, self._rows, self._gpu = matrix, rows, matrix.layout.gpu
        self._resources = ExitStack()
        self._resources.enter_context(self._gpu.retain_pool())
        self._stream = self._resources.enter_context(self._gpu.reserve_stream())
        self._exchanges: Iterator[Buffer] = iter(())
        self._exchanged: Buffer | None = None
        self._logs: list[np.ndarray] = []

    def compute_totals(self) -> Totals:
        return self._rows.compute_totals(self._threads)

    def apply_class_weights(self, class_weights: np.ndarray) -> None:
        self._rows = self._rows.with_class_weights(class_weights)

    def select_validation_rows(self, table_bits: np.ndarray) -> None:
        self._rows = self._rows.with_validation_rows(table_bits)

    def grow_rounds(self, plan: GrowthPlan, trees: Sequence[Tree]) -> Generator[Round, None, None]:
        """The GPU works on the next batch of trees while the caller takes those of the last."""
        if plan.loss.function:  # The host computes each round's gradients.
            self.start_exchanges(plan, trees)
            while True:
                sums, rounds = self.exchange_sums(None, True)
                yield from rounds
                if sums is None:
                    return
        reader, max_steps = LogReader(plan), plan.parameters.max_leaves + _QUANTILE_STEPS
        with self._use_stream():
            fit = DeviceFit(self._matrix, self._rows, plan, trees)
            graph = self._gpu.capture_graph(lambda: _enqueue_steps(fit, _GRAPH_STEPS))

        def enqueue_graphs(step_count: float) -> None:
            for _ in range(math.ceil(step_count / _GRAPH_STEPS)):
                graph.launch(self._stream)

        # Steps beyond a batch's last tree do nothing, so a wrong estimate costs only time.
        steps_per_tree, log = 2 * math.log2(plan.get_leaf_budget(0)) + 1, np.empty(0, np.int64)
        try:
            while not fit.is_finished:
                before = fit.progress
                with self._use_stream():
                    enqueue_graphs(fit.start_batch() * steps_per_tree + 1)
                yield from reader.read_rounds(log)
                with self._use_stream():
                    if fit.read_progress().tree_index == before.tree_index and not fit.is_finished:
                        enqueue_graphs(max_steps)
                        fit.read_progress()
                    log = fit.take_log()
                tree_count = max(1, fit.progress.tree_index - before.tree_index)
                steps_per_tree = (fit.progress.step_count - before.step_count) / tree_count
            yield from reader.read_rounds(log)
        finally:
            with self._use_stream():
                self._gpu.synchronize()

    def start_exchanges(self, plan: GrowthPlan, trees: Sequence[Tree]) -> None:
        """As `grow_rounds`, for a row partition. `exchange_sums` then advances the fit."""
        with self._use_stream():
            fit = DeviceFit(self._matrix, self._rows, plan, trees)
        self._reader, self._exchanges = LogReader(plan), self._run_until_exchanges(fit)
        self._logs, self._exchanged = [], None

    def exchange_sums(
        self, total: np.ndarray | None, returns_rounds: bool
    ) -> tuple[np.ndarray | None, list[Round]]:
        """Takes all GPUs' `total` of the sums that the last call returned, and works on.

        Returns the next sums over this GPU's rows, or None after the last round; and, if
        `returns_rounds`, the rounds completed since the last call.
        """
        with self._use_stream():
            if total is not None and self._exchanged is not None:
                self._gpu.upload_all([total], self._exchanged)
            self._exchanged = next(self._exchanges, None)
            sums = None if self._exchanged is None else self._gpu.download(self._exchanged)
        logs, self._logs = self._logs if returns_rounds else [], []
        return sums, [completed for log in logs for completed in self._reader.read_rounds(log)]

    def close(self) -> None:
        with self._resources, self._use_stream():
            self._gpu.synchronize()
            self._exchanges, self._exchanged = iter(()), None  # They hold the fit's buffers.

    def _use_stream(self) -> AbstractContextManager[None]:
        return self._gpu.use_stream(self._stream, "boosting trees")

    def _run_until_exchanges(self, fit: DeviceFit) -> Generator[Buffer, None, None]:
        """Launches step after step, and yields each buffer that must be summed over the GPUs."""
        while not fit.is_finished:
            phase, fields = fit.progress.phase, fit.fields
            if phase == Phase.SCORING:
                fit.start_batch()
            for launch in fit.step:
                fit.launch(launch)
                if launch.kernel == "boost_process_rows" and phase == Phase.SCORING:
                    fit.replace_gradients()
                    yield fields["report"]
                elif launch.kernel == "boost_build_histograms" and phase <= Phase.SPLITTING:
                    yield fields["split_batch_histograms"][: max(1, fit.progress.split_batch_size)]
                elif launch.kernel == "boost_count_digits" and phase >= Phase.HIGH_DIGITS:
                    yield fields["digit_weights"][: fit.progress.leaf_count]
            fit.read_progress()
            self._logs.append(fit.take_log())


def _enqueue_steps(fit: DeviceFit, step_count: int) -> None:
    for launch in fit.step * step_count:
        fit.launch(launch)
