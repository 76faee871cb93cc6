"""Chooses the processes that hold a stored table's rows during boosting."""

from dataclasses import dataclass, field
from typing import Any

from woodlot.boost import cost_model
from woodlot.boost.growers.cpu import CpuGrower
from woodlot.boost.growers.protocol import Grower
from woodlot.boost.row_partition import RowPartition
from woodlot.boost.worker_group import DistributedGpuGrower, DistributedShard
from woodlot.executor import WORKER_IMPORT_BYTES, Executor, count_usable_cores
from woodlot.kernels.cpu.thread_pool import SpinThreadPool
from woodlot.schemas.stages.boost import BoostSettings


@dataclass(frozen=True)
class Placement:
    device: str
    threads: int
    """The threads of this process; 0 if it holds no rows."""
    client: Any = None
    remote_threads: dict[str, int] = field(default_factory=dict)
    """The thread count of each other worker that holds rows, by address."""

    @property
    def workers(self) -> int:
        return len(self.remote_threads) + bool(self.threads)

    def open_grower(self, partition: RowPartition) -> Grower:
        """Returns a grower for the rows of `partition`, in this process or on workers."""
        if not self.remote_threads and self.device == "cpu":
            thread_pool = SpinThreadPool(self.threads)
            return CpuGrower(partition.open_shard(thread_pool), thread_pool)
        if not self.remote_threads:
            return partition.open_cuda_grower(self.threads)
        workers = self.client, self.remote_threads, self.threads, partition, self.device
        return (
            CpuGrower(DistributedShard(*workers), SpinThreadPool(1))
            if self.device == "cpu"
            else DistributedGpuGrower(*workers)
        )


def choose_placement(
    partition: RowPartition,
    settings: BoostSettings,
    executor: Executor,
    worker_count: int | None,
    is_divisible: bool = True,
) -> Placement:
    """Returns where to hold `partition`. A `worker_count` of None chooses by its size.

    Unless `is_divisible`, this process holds all rows.
    """
    if not (hosts := executor.list_hosts()):
        return Placement(executor.device, executor.threads)
    rows, device = len(partition.span), executor.device
    hosts.sort(key=lambda host: (not host.is_current, -host.threads))
    # One process can use the cores of all workers on its machine, which avoids every exchange.
    local_threads = (
        min(count_usable_cores(), sum(host.threads for host in hosts if host.is_local)) or 1
    )
    if not is_divisible:
        return Placement(device, local_threads)
    if worker_count is None and device != "cpu":
        worker_count = cost_model.choose_gpu_count(rows, len(partition.features))
    elif worker_count is None:
        available_bytes = 0.9 * min(host.memory for host in hosts) - WORKER_IMPORT_BYTES
        shape = rows, len(partition.features), len(partition.target.classes)
        worker_count = cost_model.choose_worker_count(
            *shape, settings, local_threads, [host.threads for host in hosts], available_bytes
        )
        if not worker_count:
            return Placement(device, local_threads)
    selected_hosts = hosts[: min(worker_count, rows)]
    remote_threads = {host.address: host.threads for host in selected_hosts if not host.is_current}
    return Placement(
        device,
        selected_hosts[0].threads * selected_hosts[0].is_current,
        executor.client,
        remote_threads,
    )
