"""Times the same short fits on the CPU and on each GPU, for `woodlot devices --benchmark`."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from woodlot.compute.gpu import self_check
from woodlot.compute.gpu.nvml import Gpu
from woodlot.compute.gpu.speeds import write_speeds
from woodlot.executor import count_usable_cores

_FEATURE_COUNT = 28
_WARMUP_ROWS = 1000


def time_fits(device: str, row_count: int) -> dict[str, float]:
    """Returns each workload's seconds on `device`, from `row_count` rows in host memory."""
    import numpy as np

    from woodlot import BoostClassifier, ForestClassifier

    random = np.random.default_rng(0)
    x = random.standard_normal((row_count, _FEATURE_COUNT), np.float32)
    y = x[:, :6].sum(axis=1) + x[:, 6] * x[:, 7] + random.standard_normal(row_count) > 0
    common: dict[str, Any] = {"device": device, "n_jobs": -1, "random_state": 0}
    estimators = {
        "boost": BoostClassifier(100, max_leaf_nodes=31, early_stopping=False, **common),
        "forest": ForestClassifier(32, max_depth=12, **common),
    }
    seconds = {}
    for workload, estimator in estimators.items():
        tree_count = estimator.n_estimators
        estimator.set_params(n_estimators=2).fit(x[:_WARMUP_ROWS], y[:_WARMUP_ROWS])
        estimator.set_params(n_estimators=tree_count)
        start = time.perf_counter()
        estimator.fit(x, y)
        seconds[workload] = time.perf_counter() - start
    return seconds


def measure_devices(gpus: Sequence[Gpu], row_count: int) -> tuple[dict[str, float], dict[str, str]]:
    """Stores each GPU's speed. Returns the CPU's seconds, and each GPU's error message by UUID.

    The GPUs run one after another, each in a child process, so none competes for the cores.
    """
    cpu_seconds, errors = time_fits("cpu", row_count), dict[str, str]()
    for gpu in gpus:
        measure = partial(_store_gpu_speed, gpu.name, cpu_seconds, row_count)
        errors |= self_check.run_in_children(measure, [gpu.uuid])
    return cpu_seconds, {uuid: message for uuid, message in errors.items() if message}


def _store_gpu_speed(name: str, cpu_seconds: Mapping[str, float], row_count: int) -> None:
    gpu_seconds, core_count = time_fits("cuda", row_count), count_usable_cores()
    speeds = {key: core_count * seconds / gpu_seconds[key] for key, seconds in cpu_seconds.items()}
    write_speeds(name, speeds)
