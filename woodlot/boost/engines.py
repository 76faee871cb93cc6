"""Opens the grower for a binned matrix that lies in an engine's memory."""

from typing import Any

from woodlot.boost.cpu import CpuShard
from woodlot.boost.growers.cpu import CpuGrower
from woodlot.boost.growers.protocol import Grower
from woodlot.boost.rows import Rows
from woodlot.kernels.cpu.thread_pool import SpinThreadPool


def open_grower(engine: Any, matrix: Any, rows: Rows, threads: int) -> Grower:
    """Returns a grower for `rows` of the engine's `matrix`, which the caller must close."""
    if engine.name == "cpu":
        thread_pool = SpinThreadPool(threads)
        return CpuGrower(CpuShard(matrix, rows, thread_pool), thread_pool)
    from woodlot.boost.growers.cuda.grower import CudaGrower
    from woodlot.boost.growers.cuda.self_check import require_passed

    require_passed(engine)
    return CudaGrower(matrix, rows, threads)
