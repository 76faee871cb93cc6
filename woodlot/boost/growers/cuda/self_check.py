"""Compares a GPU's boosted trees with the CPU's before its grower is used."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from woodlot.boost.cpu import CpuShard
from woodlot.boost.defaults import VERSION
from woodlot.boost.growers.cpu import CpuGrower
from woodlot.boost.growers.cuda.device_fit import PROGRAM
from woodlot.boost.growers.cuda.grower import CudaGrower
from woodlot.boost.growers.protocol import Grower
from woodlot.boost.losses import REGRESSION_LOSSES
from woodlot.boost.rows import Rows, pack_bits
from woodlot.boost.trainer import BoostingTrainer, Extensions, History
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.thread_pool import SpinThreadPool
from woodlot.kernels.cuda import compiler
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.cuda import self_check
from woodlot.trees.cuda.engine import CudaEngine
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.ensemble.target import Target
from woodlot.trees.targets import Targets

_SETTINGS = {"max_leaves": 8, "rows_per_tree": 0.9}
_NAMES_BY_CODE = {loss.code: loss.name for loss in reversed(REGRESSION_LOSSES)}
"""The first loss of each code: the others share its kernels."""
_LOSSES: list[tuple[int, Any]] = [
    (2, "auto"),
    (3, "auto"),
    *((0, loss) for loss in _NAMES_BY_CODE.values()),
]


def require_passed(engine: CudaEngine) -> None:
    """Raises GpuError unless `engine` passes `check`, which runs once for each version."""
    self_check.run_check_once(engine, (VERSION, compiler.read_source(PROGRAM)), check)


def check(engine: CudaEngine) -> None:
    """Raises GpuError unless `engine` gives the CPU's results on a small synthetic table."""
    expected = _grow_trees(
        CPU,
        lambda matrix, rows: CpuGrower(
            CpuShard(matrix, rows, SpinThreadPool(1)), SpinThreadPool(1)
        ),
    )
    self_check.require_equal(engine, _grow_trees(engine, CudaGrower), expected)


def _compute_expectile_gradients(
    y_true: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A custom loss, whose gradients the host sends to the GPU."""
    hessians = np.where(margins > y_true, 1.0, 2.0)
    return hessians * (margins - y_true), hessians


def _grow_trees(
    engine: TreeBackend, open_grower: Callable[[Any, Rows], Grower]
) -> Iterator[tuple[str, bytes]]:
    values, features, signal, weights = self_check.create_check_data()
    matrix = engine.bin_values(values, features, ThreadExecutor(1))
    ranks = (signal.argsort().argsort() + 0.5) / len(signal)
    validation_bits = pack_bits(np.arange(len(signal)) % 7 == 0)
    cases = [*((*case, None) for case in _LOSSES), (0, "auto", _compute_expectile_gradients)]
    for classes, loss, function in cases:
        target = (
            Target("y", tuple(range(classes))) if classes else Target.from_numbers("y", 1e-9, 1)
        )
        targets = Targets(
            target.scale_values(ranks * classes // 1 if classes else ranks), classes, weights
        )
        monotone = {} if classes else {"narrow": 1}
        changes = {"loss": loss, "monotone": monotone, "interactions": loss != "gamma"}
        changes["huber_delta"] = 0.1 if loss == "huber" else None
        settings = BoostSettings.model_validate(_SETTINGS | changes)
        history = History()
        with closing(open_grower(matrix, Rows(targets, validation_bits))) as grower:
            extensions = Extensions(loss_function=function)
            trainer = BoostingTrainer(grower, features, target, len(ranks), settings, extensions)
            for round_count in (1, 2):  # The second run resumes from the first one's trees.
                trainer.parameters = replace(trainer.parameters, rounds=round_count)
                trainer.run(history, lambda _: None)
        grown = (tree.splits.tobytes() + tree.leaves.tobytes() for tree in history.trees)
        yield "boosted trees", b"".join(grown) + np.array(history.curve).tobytes()
