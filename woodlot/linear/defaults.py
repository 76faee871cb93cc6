"""Defaults for unset settings. None of them depends on the number of workers or servers."""

import math

from woodlot.linear.server.context import check_pool_memory
from woodlot.linear.server.sharding import Sharding
from woodlot.schemas.stages.linear import LinearSettings

VERSION = 2
"""Increment, with the stage's version, when the same rows and settings give other weights."""
NO_TARGET = (
    "A linear model needs a column to predict.\n"
    "Name it with --target COLUMN, or with target in the load stage."
)
HISTORY = 10
"""The number of steps in the L-BFGS history."""
MIN_MULTIPLICATIONS_PER_TASK = 300_000
"""Fewer multiplications take less time than a scheduler round trip."""
MAX_SLICES_PER_STEP = 64
_VECTOR_COUNTS = {"gd": 9, "lbfgs": 7 + 2 * HISTORY, "adagrad": 5, "ftrl": 5}
_FULL_BATCH_ROWS = 1_000_000
_FULL_BATCH_WEIGHTS = 10_000_000
_PARTITION_ENTRIES = 3_000_000
_BYTES_PER_ENTRY = 70


def count_outputs(class_count: int) -> int:
    """Return the number of weights per feature: `class_count` if it exceeds 2, else 1."""
    return class_count if class_count > 2 else 1


def choose_solver(settings: LinearSettings, row_count: int, weight_count: int) -> str:
    """Return `settings.solver`, resolving "auto" by the problem's size and the other settings."""
    if settings.solver != "auto":
        return settings.solver
    is_large = row_count > _FULL_BATCH_ROWS or weight_count > _FULL_BATCH_WEIGHTS
    if is_large or settings.learning_rate or settings.batch_size:
        return "ftrl" if settings.l1 else "adagrad"
    return "lbfgs"


def is_full_batch(solver_name: str) -> bool:
    """Return whether each step of `solver_name` uses every row."""
    return solver_name in ("gd", "lbfgs")


def get_max_epochs(settings: LinearSettings, solver_name: str) -> int:
    """Return `settings.epochs`, or the default for `solver_name`."""
    return settings.epochs or (1000 if is_full_batch(solver_name) else 10)


def choose_batch_size(settings: LinearSettings, row_count: int, feature_count: int) -> int:
    """Return `settings.batch_size`, or a default from `row_count` and `feature_count`.

    Rare features seldom repeat within a batch, so a wide table can use larger batches and still
    update each feature as often.
    """
    dense_size, sparse_size = (
        min(row_count // 64, 65_536),
        min(row_count // 16, feature_count // 4, 262_144),
    )
    return settings.batch_size or max(dense_size, sparse_size, 16)


def count_slices_per_step(batch_size: int, width: float) -> int:
    """Return the number of slices for a batch of `batch_size` rows with `width` values each.

    Larger slices share more weights, so they transfer fewer. A power of two divides evenly among
    workers.
    """
    task_count = batch_size * width / MIN_MULTIPLICATIONS_PER_TASK
    if task_count < 1:
        return 1
    return min(1 << max(1, math.ceil(math.log2(task_count / 5))), MAX_SLICES_PER_STEP, batch_size)


def choose_learning_rate(settings: LinearSettings, width: float) -> float:
    """Return `settings.learning_rate`, or a default that decreases with `width`.

    All weights of a row are updated together, so a wider row needs a smaller step for each.
    """
    return settings.learning_rate or min(0.5, 1 / math.sqrt(width + 1))


def choose_partition_size(row_count: int, width: float) -> int:
    """Return the rows per partition for `row_count` rows with `width` values each."""
    max_rows = max(256, min(262_144, int(_PARTITION_ENTRIES / max(width, 1))))
    partition_count = max(-(-row_count // max_rows), min(4, row_count // 16_384))
    return -(-row_count // partition_count)


def count_vectors(settings: LinearSettings, solver_name: str) -> int:
    """Return the number of server vectors for `solver_name`, plus one for early stopping."""
    return _VECTOR_COUNTS[solver_name] + bool(settings.early_stopping)


def require_fit(
    settings: LinearSettings, row_count: int, feature_count: int, class_count: int
) -> None:
    """Raise PoolFull if the model does not fit in `settings.servers.memory`."""
    weight_count = (feature_count + 1) * count_outputs(class_count)
    if settings.servers.memory:
        vector_count = count_vectors(settings, choose_solver(settings, row_count, weight_count))
        check_pool_memory(
            Sharding(weight_count, settings.servers.instances),
            vector_count,
            settings.servers.memory,
        )


def estimate_worker_memory(row_count: int, width: int, thread_count: int) -> int:
    """Return a worker's peak memory in bytes, which it reaches while encoding partitions."""
    partition_size = choose_partition_size(row_count, width)
    return (
        _BYTES_PER_ENTRY
        * partition_size
        * width
        * min(thread_count, -(-row_count // partition_size))
    )
