"""Compares a GPU's trees with the CPU's before its grower is used."""

from collections.abc import Callable
from functools import partial
from typing import Any

from woodlot.executor import ThreadExecutor
from woodlot.forest.grow.cpu.grower import CpuGrower
from woodlot.forest.grow.cuda.grower import CudaGrower
from woodlot.forest.grow.cuda.levels import PROGRAM
from woodlot.forest.grow.cuda.scratch import Schedule, ThreadGroup
from woodlot.forest.grow.protocol import KERNEL_VERSION, Grower, TreeParameters
from woodlot.kernels.cuda import compiler
from woodlot.kernels.cuda.gpu import THREADS
from woodlot.trees.cuda import self_check
from woodlot.trees.cuda.engine import CudaEngine
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.targets import Targets

_SCHEDULE = Schedule(
    (ThreadGroup(48, 32, 700), ThreadGroup(200, 128, 2048), ThreadGroup(500, THREADS, 4096)), 1024
)
"""Its row limits are so low that a small table launches every kernel."""


def require_passed(engine: CudaEngine) -> None:
    """Raises GpuError unless `check` passes on the `engine`'s GPU, or has passed before."""
    self_check.run_check_once(engine, (KERNEL_VERSION, compiler.read_source(PROGRAM)), check)


def check(engine: CudaEngine) -> None:
    """Raises GpuError unless `engine` gives the CPU's results on a small synthetic table."""
    actual = _grow_trees(engine, partial(CudaGrower, schedule=_SCHEDULE))
    self_check.require_equal(engine, actual, _grow_trees(CPU, CpuGrower))


def _grow_trees(engine: TreeBackend, open_grower: Callable[[Any], Grower]) -> self_check.Results:
    values, features, signal, weights = self_check.create_check_data()
    grower = open_grower(engine.bin_values(values, features, ThreadExecutor(1)))
    ranks = signal.argsort().argsort()
    for target, min_leaf_rows in zip(self_check.TARGETS, (1, 4, 1), strict=True):
        class_count = len(target.classes)
        labels = ranks * class_count // len(ranks) if class_count else signal
        targets = Targets(target.scale_values(labels), class_count, weights)
        trees = grower.grow(targets, TreeParameters(0, 7, min_leaf_rows, 3, 1.0, True), range(2))
        yield "trees", b"".join(tree.nodes.to_bytes() + tree.gains.tobytes() for tree in trees)
