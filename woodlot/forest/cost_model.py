"""Estimates a forest's time and memory, and divides its trees. Has no heavy imports."""

import math
from collections.abc import Collection, Sequence
from itertools import groupby

from woodlot.forest import defaults
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees.limits import compute_gpu_row_bytes, estimate_gpu_tree_bytes

_SECONDS_PER_CELL = 1.8e-8
"""On one core: for a drawn row and a tried feature, in a tree of `_DEPTH` levels."""
_DEPTH = 16
_ROW_OVERHEAD = 4
"""Drawing and moving a row costs as much as trying so many more features."""


def estimate_tree_seconds(
    row_count: int, feature_count: int, class_count: int, settings: ForestSettings
) -> float:
    """Returns the seconds for one tree on one core. `class_count` is 0 for regression."""
    drawn = row_count * defaults.resolve_row_rate(settings, row_count)
    depth = min(settings.max_depth or math.inf, math.log2(drawn + 2))
    tried_count = defaults.resolve_tried_feature_count(
        settings, max(1, feature_count), bool(class_count)
    )
    return _SECONDS_PER_CELL * drawn * (tried_count + _ROW_OVERHEAD) * depth / _DEPTH


_KERNEL_BYTES = 150 * 2**20
"""Numba's compiler, the machine code, and memory retained after reading the parts."""
_SCRATCH_BYTES_PER_ROW = 20
_NODE_BYTES = 12
_PACKED_NODE_BYTES = 16
_GPU_CONTEXT_BYTES = 700 * 2**20
"""CUDA's context, the machine code, and the rows being uploaded."""


def estimate_worker_bytes(
    row_count: int, feature_count: int, class_count: int, settings: ForestSettings, threads: int
) -> int:
    """Returns a worker's peak bytes above its imports. `class_count` is 0 for regression.

    This is the worker that also gathers the trees. It assumes noisy labels, which grow the
    largest trees, and counts a date as one feature where it makes up to five.
    """
    drawn, leaves = _estimate_tree_size(row_count, class_count, settings)
    cell = 1 if defaults.resolve_bins(settings, row_count, feature_count).default <= 255 else 2
    mapped = row_count * (feature_count * cell + (4 if class_count else 8))
    tree = leaves * (2 * _NODE_BYTES + _estimate_leaf_extra_bytes(class_count))
    blocks = min(row_count / 7, drawn) * feature_count * cell
    growing = min(threads, settings.trees) * (
        drawn * (_SCRATCH_BYTES_PER_ROW + 4 * (not class_count)) + row_count + blocks + 3 * tree
    )
    scores = settings.out_of_bag or settings.permutation_importance
    voting = settings.trees * 2 * leaves * _PACKED_NODE_BYTES if scores else 0
    return int(_KERNEL_BYTES + mapped + settings.trees * tree + max(growing, voting))


def estimate_gpu_bytes(
    row_count: int, feature_count: int, class_count: int, settings: ForestSettings
) -> int:
    """Returns the minimum free GPU memory: for the table, and one tree at a time."""
    drawn, leaves = _estimate_tree_size(row_count, class_count, settings)
    cell = 1 if defaults.resolve_bins(settings, row_count, feature_count).default <= 255 else 2
    table = row_count * (
        compute_gpu_row_bytes(feature_count * cell) + 12
    )  # With targets, weights or their order.
    tree = estimate_gpu_tree_bytes(
        drawn, leaves, 3 if class_count else 4, class_count if class_count > 2 else 0
    )
    return _GPU_CONTEXT_BYTES + table + tree


def estimate_leaf_count(row_count: int, class_count: int, settings: ForestSettings) -> int:
    """Returns the number of leaves in all trees, assuming noisy labels."""
    # With many classes nearly every row ends in a leaf of its own, as it does with numbers.
    return int(
        settings.trees
        * _estimate_tree_size(row_count, class_count if class_count <= 10 else 0, settings)[1]
    )


def _estimate_tree_size(
    row_count: int, class_count: int, settings: ForestSettings
) -> tuple[float, float]:
    """Returns the number of distinct rows that a tree draws, and its leaf count."""
    rate = defaults.resolve_row_rate(settings, row_count)
    drawn = row_count * (-math.expm1(-rate) if settings.bootstrap else rate)
    min_leaf_rows = defaults.resolve_min_leaf_rows(settings, row_count)
    leaves = drawn * (0.7 / min_leaf_rows if min_leaf_rows > 1 else 0.35 if class_count else 1.0)
    if settings.max_depth and settings.max_depth < 40:
        leaves = 1 / (1 / max(leaves, 1) + 1 / 2**settings.max_depth)
    return drawn, leaves


def _estimate_leaf_extra_bytes(class_count: int) -> int:
    return 4 + 8 * min(class_count, 3) if class_count > 2 else 0 if class_count else 8


CORES_PER_GPU = 200
"""Sizes a GPU's batches, and the CPU workers' fraction of the trees. Never selects the engine."""
_BATCH_SECONDS = 10.0
"""The maximum GPU time before its trees are written to the cache."""
_BATCH_TREES = 250
"""Bounds the memory of a batch's trees before they are written."""


def group_into_ranges(trees: Collection[int]) -> list[range]:
    """Returns the indices `trees` as contiguous ranges."""
    runs = [
        list(run) for _, run in groupby(enumerate(sorted(trees)), lambda pair: pair[1] - pair[0])
    ]
    return [range(run[0][1], run[-1][1] + 1) for run in runs]


def count_cpu_trees(tree_count: int, gpu_count: int, core_count: int) -> int:
    """Returns how many trees the CPU cores can finish before the GPUs have grown the others."""
    return core_count * (tree_count // (CORES_PER_GPU * gpu_count + core_count))


def divide_into_gpu_batches(
    trees: Sequence[int], gpu_count: int, tree_seconds: float
) -> list[range]:
    """Returns the fewest batches of `trees`, equally many per GPU.

    `estimate_tree_seconds` is per core.
    """
    max_batch_size = max(1, min(_BATCH_TREES, int(_BATCH_SECONDS * CORES_PER_GPU / tree_seconds)))
    count = -(-len(trees) // (max_batch_size * gpu_count)) * gpu_count
    batches = (trees[len(trees) * i // count : len(trees) * (i + 1) // count] for i in range(count))
    return [run for batch in batches for run in group_into_ranges(batch)]
