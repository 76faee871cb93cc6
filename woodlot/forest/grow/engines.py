"""Opens the grower for a binned matrix that lies in an engine's memory."""

from typing import Any

from woodlot.forest.grow.cpu.grower import CpuGrower
from woodlot.forest.grow.protocol import Grower


def open_grower(engine: Any, matrix: Any) -> Grower:
    """Returns a grower for the `engine`'s `matrix`. A GPU must first pass the self-check."""
    if engine.name == "cpu":
        return CpuGrower(matrix)
    from woodlot.forest.grow.cuda.grower import CudaGrower
    from woodlot.forest.grow.cuda.self_check import require_passed

    require_passed(engine)
    return CudaGrower(matrix)
