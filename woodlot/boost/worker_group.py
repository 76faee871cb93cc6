"""Several workers, each with a row partition, that act as one CPU shard or one GPU grower."""

from collections.abc import Generator, Sequence
from concurrent.futures import wait
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from woodlot.boost import cost_model
from woodlot.boost.growers.protocol import GrowthPlan, Round, Tree
from woodlot.boost.losses.base import Loss
from woodlot.boost.row_partition import RowPartition
from woodlot.boost.rows import Totals
from woodlot.boost.shard import GradientRequest, SplitBatch, Update, merge_reports
from woodlot.kernels.cpu.thread_pool import SpinThreadPool


class ShardActor:
    """A worker's CPU shard or CUDA grower, as a Dask actor or in this process."""

    shard: Any

    def __init__(self, _: int = 1) -> None:
        self._bins = 0

    def open(self, partition: RowPartition, device: str, threads: int) -> None:
        is_cpu = device == "cpu"
        self.shard = (
            partition.open_shard(SpinThreadPool(threads))
            if is_cpu
            else partition.open_cuda_grower(threads)
        )
        self._bins = sum(feature.bins for feature in partition.features)

    def call(self, method: str, *args: Any) -> Any:
        """Returns the result of the shard's `method` on `args`."""
        return getattr(self.shard, method)(*args)

    def build_histograms(self, split_batch: SplitBatch, scales: tuple[float, float]) -> np.ndarray:
        out = np.zeros((max(1, len(split_batch.splits)), 3, self._bins), np.int64)
        self.shard.build_histograms(split_batch, scales, out, np.arange(len(out)))
        return out


class _WorkerGroup:
    """Any call raises `ConnectionError` if a worker is lost."""

    def __init__(
        self,
        client: Any,
        remote_threads: dict[str, int],
        local_threads: int,
        full_partition: RowPartition,
        device: str,
    ) -> None:
        """`remote_threads` maps each worker's address to its thread count.

        With `local_threads`, this process also holds a partition, whose histograms are not sent.
        """
        from woodlot.compute.actors.processes import ActorGroup

        self._actors = ActorGroup(client, ShardActor, len(remote_threads), among=remote_threads)
        self._local_actors = [ShardActor()] if local_threads else []
        threads = [remote_threads[remote.worker] for remote in self._actors.remotes] + [
            local_threads
        ] * bool(local_threads)
        sizes = [float(count if device == "cpu" else 1) for count in threads]
        if local_threads and device == "cpu":
            extra_size = local_threads * cost_model.compute_local_extra_fraction(
                len(full_partition.span), len(full_partition.features), local_threads, sum(threads)
            )
            sizes = [size * (1 - extra_size / sum(sizes[:-1])) for size in sizes[:-1]] + [
                local_threads + extra_size
            ]
        partitions = full_partition.divide(sizes)
        try:
            self._call_each(
                "open",
                [(partition, device, n) for partition, n in zip(partitions, threads, strict=True)],
            )
        except BaseException:
            self.close()
            raise

    @property
    def worker_count(self) -> int:
        return len(self._actors.remotes) + len(self._local_actors)

    def compute_totals(self) -> Totals:
        return reduce(add, self._call_all("call", "compute_totals"))

    def apply_class_weights(self, class_weights: np.ndarray) -> None:
        self._call_all("call", "apply_class_weights", class_weights)

    def select_validation_rows(self, table_bits: np.ndarray) -> None:
        self._call_all("call", "select_validation_rows", table_bits)

    def close(self) -> None:
        self._actors.close()
        while self._local_actors:
            if shard := getattr(self._local_actors.pop(), "shard", None):
                shard.close()

    def _call_all(self, method: str, *args: Any) -> list[Any]:
        return self._call_each(method, [args] * self.worker_count)

    def _call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        pairs = zip(self._actors.remotes, arguments, strict=False)
        calls = [remote.send(method, *values) for remote, values in pairs]
        local_results = [getattr(actor, method)(*arguments[-1]) for actor in self._local_actors]
        wait(calls)
        return [call.result() for call in calls] + local_results


class DistributedShard(_WorkerGroup):
    """A `Shard` of all the rows, on CPU workers."""

    def start(self, loss: Loss, base: np.ndarray, trees: Sequence[Tree] = ()) -> None:
        self._call_all("call", "start", loss, base, trees)

    def update_scores_and_gradients(
        self, update: Update | None, request: GradientRequest | None
    ) -> np.ndarray:
        return merge_reports(
            np.array(self._call_all("call", "update_scores_and_gradients", update, request))
        )

    def build_histograms(
        self,
        split_batch: SplitBatch,
        scales: tuple[float, float],
        out: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        out[slots] = reduce(add, self._call_all("build_histograms", split_batch, scales))

    def count_residuals(
        self, split_batch: SplitBatch, prefixes: np.ndarray, shift: int
    ) -> np.ndarray:
        return np.asarray(
            reduce(add, self._call_all("call", "count_residuals", split_batch, prefixes, shift))
        )


class DistributedGpuGrower(_WorkerGroup):
    """A `Grower` on several GPUs. Each searches the summed histograms, and finds the same tree."""

    def grow_rounds(self, plan: GrowthPlan, trees: Sequence[Tree]) -> Generator[Round, None, None]:
        self._call_all("call", "start_exchanges", plan, trees)
        total = None
        while True:
            # The first worker alone returns the rounds, which are the same on all.
            arguments = [("exchange_sums", total, index == 0) for index in range(self.worker_count)]
            partial_sums, rounds = zip(*self._call_each("call", arguments), strict=True)
            yield from rounds[0]
            if partial_sums[0] is None:
                return
            is_report = partial_sums[0].ndim == 1
            total = (
                merge_reports(np.array(partial_sums)) if is_report else reduce(add, partial_sums)
            )
