"""Compares a GPU's results with the CPU's, once for each GPU, driver and machine code."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from woodlot.errors import GpuError
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu import draws
from woodlot.kernels.cuda import compiler, errors
from woodlot.kernels.cuda.gpu import Gpu, import_cupy
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT
from woodlot.trees.binning.features import Feature
from woodlot.trees.cuda.engine import CudaEngine
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference.protocol import OutOfBagRows

PROGRAM = Path(__file__).with_name("kernels.cu")
_ROWS = 2400
_VERSION = 1
"""Incremented when `check` compares more results, so that every GPU is checked again."""
TARGETS = (Target.from_numbers("y", 1e-9, 9), Target("y", (0, 1)), Target("y", (0, 1, 2, 3, 4)))

Results = Iterator[tuple[str, bytes]]

_engines: dict[int, CudaEngine] = {}
_lock = threading.RLock()


def get_checked_engine(number: int | None) -> CudaEngine:
    """Returns the engine of GPU `number`, or of CuPy's current GPU, after its self-check."""
    if number is None:
        runtime = import_cupy().cuda.runtime
        with errors.translate_errors("looking for a GPU"):
            number = int(runtime.getDevice())
    with _lock:
        if number not in _engines:
            engine = CudaEngine(Gpu(number, PROGRAM))
            run_check_once(engine, _VERSION, check)
            _engines[number] = engine
        return _engines[number]


def run_check_once(
    engine: CudaEngine, version: object, check: Callable[[CudaEngine], None]
) -> None:
    """Runs `check`, unless its `version` has passed on this GPU, driver and machine code."""
    with _lock:
        if version in engine.passed_checks:
            return
        marker_path = compiler.get_cache_path(
            "passed", version, engine.gpu.identity, _get_driver_version()
        )
        if not os.path.exists(marker_path):
            check(engine)
            compiler.write_cache_file(marker_path, b"")
        engine.passed_checks.add(version)


def check(engine: CudaEngine) -> None:
    """Raises GpuError unless `engine` gives the CPU's results on a small synthetic table."""
    require_equal(engine, _compute_results(engine), _compute_results(CPU))


def require_equal(engine: CudaEngine, actual: Results, expected: Results) -> None:
    """Raises GpuError if any of `actual` differs from `expected`."""
    for (description, gpu_bytes), (_, cpu_bytes) in zip(actual, expected, strict=True):
        if gpu_bytes != cpu_bytes:
            raise GpuError(
                f"{engine.gpu.name} failed its self-check: its {description} differ from the "
                f"CPU's.\n"
                "Use the CPU, which gives the same model. Update the NVIDIA driver, and please "
                "report this if it goes on."
            )


def _get_driver_version() -> str:
    """Returns NVML's version, as CUDA's own is the same across many driver releases."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            return str(pynvml.nvmlSystemGetDriverVersion())
        finally:
            pynvml.nvmlShutdown()
    return ""


def create_check_data() -> tuple[np.ndarray, list[Feature], np.ndarray, np.ndarray]:
    """Returns values, features, a signal and weights, with NaNs, categories and denormals."""
    random = np.random.default_rng(0)
    values = random.normal(size=(_ROWS, 4))
    values[:, 2] = random.integers(0, 40, _ROWS)
    signal = values[:, 0] + values[:, 1] * np.sin(values[:, 2]) + random.normal(size=_ROWS) / 2
    values[:, 3] *= 1e-40
    values[random.random(values.shape) < 0.05] = np.nan
    features = [
        Feature("narrow", edges=np.linspace(-2, 2, 60)),
        Feature("wide", edges=np.linspace(-3, 3, 300)),
        Feature("category", categories=tuple(map(str, range(40))), edges=np.arange(39) + 0.5),
        Feature("tiny", edges=np.linspace(-1e-40, 1e-40, 9)),
    ]
    weights = (random.random(_ROWS) * np.where(values[:, 0] > 0.5, 1e-39, 1)).astype(np.float32)
    return values, features, signal, weights


def _compute_results(engine: TreeBackend) -> Results:
    values, features, _, _ = create_check_data()
    for dtype in (np.float32, np.float64):
        matrix = engine.bin_values(values.astype(dtype), features, ThreadExecutor(1))
        yield "bins", engine.to_host(matrix).data.tobytes()
    matrix = engine.from_host(engine.to_host(matrix))
    keys = np.array([draws.derive_key(0, tree, "rows") for tree in range(2)])
    out_of_bag = OutOfBagRows(
        np.arange(0, _ROWS, 3), keys, int(draws.compute_draw_levels(1.0, True)[0])
    )
    for target in TARGETS:
        evaluator = engine.create_evaluator(
            features, [_build_tree(features, target, n) for n in (0, 1)], target
        )
        yield "votes", evaluator.evaluate_matrix(values, 1).tobytes()
        yield (
            "out-of-bag votes",
            next(evaluator.evaluate_out_of_bag(matrix, out_of_bag))[0].tobytes(),
        )


def _build_tree(features: list[Feature], target: Target, seed: int) -> Nodes:
    """Returns a random complete tree of depth 5, with every kind of split and of leaf."""
    random = np.random.default_rng(seed)
    records, extras = [], list[int]()
    for node in range(31):
        index = int(random.integers(len(features)))
        test = index << FLAG_BITS | MISSING_RIGHT * (node % 2)
        cut = int(random.integers(1, features[index].bins))
        if features[index].categories:
            test, cut = test | IS_SET, len(extras)
            extras.extend(random.integers(-(2**31), 2**31, (features[index].bins + 31) // 32))
        records.append([test, cut, 2 * node + 1])
    for leaf, fraction in enumerate(random.random(32)):
        bits = np.array([fraction, 1 - fraction, 1], np.float32).view(np.int32)
        value = leaf % target.width if target.width > 1 else bits[0]
        if target.digits:
            value = len(extras)
            extras.extend(np.array([2 * fraction - 1]).view(np.int32))
        elif target.width > 1 and leaf % 2:
            value = target.width + len(extras)
            extras.extend([2, 0, bits[0], target.width - 1, bits[1]])
        records.append([-1, value, bits[2]])
    return Nodes(np.array(records, np.int32), np.array(extras, np.int32))
