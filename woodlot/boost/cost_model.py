"""Estimates boosting's time and memory, and the number of workers. Has no heavy imports."""

from collections.abc import Sequence

from woodlot.boost import defaults
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.limits import compute_gpu_row_bytes

_SECONDS_PER_CELL = 1.2e-9
"""On one core, for a row and a feature in one tree."""
_ROW_OVERHEAD = 6
_TYPICAL_ROUNDS = 500
"""Before early stopping."""
_EXCHANGE_SECONDS, _BYTES_PER_SECOND, _START_SECONDS = 0.03, 5e8, 4.0
"""One tree's calls to the workers, the histograms' transfer rate, and the actors' start-up."""
_KERNEL_BYTES = 200 * 2**20
"""Numba, the machine code, and memory retained after reading a part."""
_GPU_CONTEXT_BYTES = 700 * 2**20
_CELLS_PER_GPU = 2 * 10**9


def _count_outputs(class_count: int) -> int:
    return class_count if class_count > 2 else 1


def estimate_tree_count(
    row_count: int, feature_count: int, class_count: int, settings: BoostSettings
) -> int:
    """Returns the number of trees that a model is likely to have."""
    parameters = defaults.resolve_parameters(settings, row_count, max(1, feature_count))
    rounds = min(parameters.rounds, _TYPICAL_ROUNDS) if parameters.patience else parameters.rounds
    member_count = defaults.resolve_member_count(settings, row_count, feature_count, class_count)
    return member_count * rounds * _count_outputs(class_count)


def estimate_leaf_count(
    row_count: int, feature_count: int, class_count: int, settings: BoostSettings
) -> int:
    """Returns the leaves that a fit with `settings` on a table of this shape is likely to grow."""
    max_leaves = defaults.resolve_parameters(settings, row_count, max(1, feature_count)).max_leaves
    return estimate_tree_count(row_count, feature_count, class_count, settings) * max_leaves


def estimate_tree_seconds(row_count: int, feature_count: int) -> float:
    """Returns one tree's seconds on one core, for `row_count` rows of `feature_count` features."""
    return _SECONDS_PER_CELL * row_count * (feature_count + _ROW_OVERHEAD)


def _estimate_histogram_bytes(row_count: int, feature_count: int, settings: BoostSettings) -> int:
    max_leaves = defaults.resolve_parameters(settings, row_count, max(1, feature_count)).max_leaves
    return 24 * max_leaves * feature_count * (defaults.resolve_bins(settings).default + 1)


def _count_row_bytes(class_count: int) -> int:
    """Returns the bytes of a row's scores, gradient, leaf, target and weight."""
    return (
        8 * _count_outputs(class_count)
        + 8 * (class_count > 2)
        + 8
        + 2
        + (4 if class_count else 8)
        + 4
    )


def estimate_shard_bytes(
    shard_rows: int, row_count: int, feature_count: int, class_count: int, settings: BoostSettings
) -> int:
    """Returns the peak bytes above its imports of a process that holds `shard_rows` rows.

    Cells are held twice, by column and by row, or once in two bytes.
    """
    data_bytes = shard_rows * (2 * feature_count + _count_row_bytes(class_count))
    return (
        _KERNEL_BYTES + data_bytes + _estimate_histogram_bytes(row_count, feature_count, settings)
    )


def estimate_gpu_bytes(
    row_count: int, feature_count: int, class_count: int, settings: BoostSettings
) -> int:
    """Returns the GPU memory of a fit with `settings` on a table of this shape."""
    cell = 1 if defaults.resolve_bins(settings).default <= 255 else 2
    # Cells by row and by column, and two row indices in place of the leaf's number.
    row_bytes = (
        compute_gpu_row_bytes(feature_count * cell)
        + feature_count * cell
        + _count_row_bytes(class_count)
        + 6
    )
    # A split batch accumulates up to a third of the leaves' histograms in a buffer of its own.
    return (
        _GPU_CONTEXT_BYTES
        + row_count * row_bytes
        + _estimate_histogram_bytes(row_count, feature_count, settings) * 4 // 3
    )


def choose_worker_count(
    row_count: int,
    feature_count: int,
    class_count: int,
    settings: BoostSettings,
    local_threads: int,
    threads: Sequence[int],
    available_bytes: float,
) -> int:
    """Returns how many of the workers, with `threads` and `available_bytes` each, to use.

    0 means that the calling process holds all rows, on `local_threads`.
    """
    tree = estimate_tree_seconds(row_count, feature_count)
    count = estimate_tree_count(row_count, feature_count, class_count, settings)
    transfer_seconds = (
        _estimate_histogram_bytes(row_count, feature_count, settings) / _BYTES_PER_SECOND
    )

    def estimate_seconds(used: int) -> float:
        if not used:
            return tree / local_threads
        exchange = _EXCHANGE_SECONDS + used * transfer_seconds + _START_SECONDS / count
        return tree / sum(threads[:used]) + exchange

    def has_enough_memory(used: int) -> bool:
        return (
            estimate_shard_bytes(
                -(-row_count // max(1, used)), row_count, feature_count, class_count, settings
            )
            <= available_bytes
        )

    options = range(len(threads) + 1)
    return min(filter(has_enough_memory, options), key=estimate_seconds, default=len(threads))


def compute_local_extra_fraction(
    row_count: int, feature_count: int, threads: int, total_threads: int
) -> float:
    """Returns the extra fraction of rows for the process that sums the histograms.

    It has `threads` of `total_threads`, and keeps working while the others' results are in transit.
    """
    seconds = estimate_tree_seconds(row_count, feature_count) / total_threads
    return min(0.1, _EXCHANGE_SECONDS / seconds * (1 - threads / total_threads))


def choose_gpu_count(row_count: int, feature_count: int) -> int:
    """Returns how many GPUs the table keeps busy between exchanges."""
    return 1 + row_count * (feature_count + _ROW_OVERHEAD) // _CELLS_PER_GPU
