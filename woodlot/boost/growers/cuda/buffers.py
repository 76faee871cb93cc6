"""Allocates the fields of `Boosting` in state.cuh, and chooses each kernel's launch shape."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from woodlot.boost.growers.cuda import tree_log
from woodlot.boost.growers.protocol import CATEGORY_ROWS, GrowthPlan
from woodlot.boost.kernels.layout import DIGITS, EXPONENTS, MAXIMA, SET
from woodlot.boost.rows import Rows
from woodlot.kernels.cuda.gpu import THREADS, Gpu
from woodlot.trees.binning.cuda import GpuMatrix
from woodlot.trees.binning.matrix import ColumnLayout

_LEAF_WORDS, _CANDIDATE_WORDS, _SPLIT_BATCH_ENTRY_WORDS = 15, 5, 6
"""The sizes of the structs in state.cuh, in 8-byte words."""
_TABLE_BYTES_PER_COLUMN = 3 * 256 * 4
_MAX_SCRATCH_WORDS = 2**23
_HISTOGRAM_THREADS, _SELECTION_THREADS = 1024, 512
"""As in histograms.cuh and selection.cuh."""


class Phase(IntEnum):
    """As in state.cuh."""

    SCORING, SPLITTING, FINAL_PARTITION, HIGH_DIGITS, LOW_DIGITS = range(5)


class Progress(NamedTuple):
    """As in state.cuh."""

    phase: int = Phase.SCORING
    tree_index: int = 0
    rooted_count: int = 0
    step_count: int = 0
    log_size: int = 0
    split_batch_size: int = 0
    leaf_count: int = 0
    set_size: int = 0


class Launch(NamedTuple):
    kernel: str
    block_count: int
    thread_count: int
    shared_bytes: int = 0


def describe_matrix(matrix: GpuMatrix, plan: GrowthPlan) -> dict[str, Any]:
    """Returns the fields that say where each feature's cells, bins and sets lie."""
    layout, gpu = matrix.layout, matrix.layout.gpu
    # Each feature's bins begin at a 32-byte sector.
    bin_starts = np.cumsum([0, *((layout.bins + 3) & -4)])
    is_categorical = np.array([feature.categories is not None for feature in plan.features])
    set_starts = np.cumsum([0, *((layout.bins + 31) // 32 * is_categorical)])
    column_layout = ColumnLayout(matrix.features, matrix.rows)
    infos = np.column_stack([column_layout.starts, bin_starts[:-1], set_starts[:-1], plan.monotone])

    table_columns = 32 if gpu.max_shared_bytes >= 32 * _TABLE_BYTES_PER_COLUMN else 16
    is_wide = column_layout.wide > 0
    byte_bin_starts = np.full(layout.row_bytes, -1, np.int32)
    byte_bin_starts[layout.offsets[~is_wide]] = bin_starts[:-1][~is_wide]
    groups = [(int(feature), 0) for feature in np.flatnonzero(is_wide)]
    for offset in range(0, layout.row_bytes, table_columns):
        if len(used := np.flatnonzero(byte_bin_starts[offset : offset + table_columns] >= 0)):
            groups.append((offset, 1 << int(used[-1] // 4).bit_length()))
    return {
        "row_count": matrix.rows,
        "cells": matrix.cells,
        "row_bytes": layout.row_bytes,
        "column_cells": matrix.column_cells,
        "columns": layout.upload_columns([False] * len(plan.features), plan.features),
        "features": gpu.upload(infos.astype(np.int64)),
        "feature_count": len(matrix.features),
        "feature_groups": gpu.upload(plan.feature_groups) if plan.feature_groups.size else None,
        "groups": gpu.upload(np.array(groups, np.int32)),
        "group_count": len(groups),
        "byte_bin_starts": gpu.upload(byte_bin_starts),
        "bin_count": int(bin_starts[-1]),
        "table_columns": table_columns,
        "candidate_set_words": int(set_starts[-1]),
    }


def upload_rows(gpu: Gpu, rows: Rows) -> dict[str, Any]:
    """Returns the fields for the rows' targets, weights and roles."""
    weights = rows.targets.weights
    return {
        "first_row": rows.first,
        "eligible_bits": gpu.upload(rows.eligible),
        "validation_bits": gpu.upload(rows.validation_bits),
        "targets": gpu.upload(rows.targets.values),
        "weights": gpu.upload(weights) if len(weights) else None,
    }


def describe_plan(plan: GrowthPlan) -> dict[str, Any]:
    """Returns the fields for the loss and the parameters."""
    loss, parameters = plan.loss, plan.parameters
    return {
        "loss": loss.code,
        "loss_parameter": loss.parameter,
        "output_count": loss.outputs,
        "learning_rate": parameters.learning_rate,
        "max_step": loss.max_step,
        "l1": plan.l1,
        "l2": plan.l2,
        "min_hessian": plan.min_hessian,
        "max_depth": parameters.max_depth,
        "min_leaf_rows": parameters.min_samples_leaf,
        "min_category_rows": plan.min_category_rows,
        "category_smoothing": CATEGORY_ROWS,
        "sampled_feature_count": parameters.max_features,
        "draw_level": plan.draw_level,
        "has_monotone": int(plan.monotone.any()),
        "group_words": plan.feature_groups.shape[1],
        "sort_capacity": _compute_sort_capacity(plan),
    }


def allocate_state(
    gpu: Gpu, plan: GrowthPlan, matrix_fields: dict[str, Any], logged_tree_count: int
) -> dict[str, Any]:
    """Returns the buffers that the kernels write, with a log for `logged_tree_count` trees."""
    row_count, bin_count = matrix_fields["row_count"], matrix_fields["bin_count"]
    leaf_count, feature_count = plan.parameters.max_leaves, len(plan.features)
    split_batch_size = _compute_max_split_batch_size(plan)
    is_quantile = plan.loss.has_quantile_leaves
    scratch_words = _count_search_blocks(gpu, plan) * (4 * _compute_sort_capacity(plan) + 3)
    uninitialized = {
        "scores": (plan.loss.outputs * row_count, np.float64),
        "normalisers": (row_count * (plan.loss.outputs > 1), np.float64),
        "gradients": (2 * row_count, np.float32),
        "row_indices": (2 * row_count, np.int32),
        "leaf_gains": (leaf_count, np.float64),
        "feature_masks": (leaf_count * -(-feature_count // 32), np.int32),
        "leaf_groups": (leaf_count * plan.feature_groups.shape[1], np.int64),
        "split_batch": (split_batch_size * _SPLIT_BATCH_ENTRY_WORDS, np.int64),
        "leaf_histograms": ((leaf_count, 3, bin_count), np.int64),
        "candidate_sets": (leaf_count * matrix_fields["candidate_set_words"], np.int32),
        "search_scratch": (scratch_words, np.int64),
        "monotone_scratch": (3 * leaf_count * is_quantile, np.float64),
        "splits": ((leaf_count, SET), np.int32),
        "nodes": ((leaf_count, 4), np.int32),
        "tree_sets": (leaf_count * (plan.split_width - SET), np.int32),
        "leaf_values": (leaf_count, np.float64),
        "log": (logged_tree_count * tree_log.count_words_per_tree(plan), np.int64),
    }
    zeroed: dict[str, int | tuple[int, ...]] = {
        "report": MAXIMA + EXPONENTS,
        "leaves": leaf_count * _LEAF_WORDS,
        "split_batch_histograms": (split_batch_size, 3, bin_count),
        "candidates": 2 * split_batch_size * feature_count * _CANDIDATE_WORDS,
        "digit_weights": (leaf_count * is_quantile, DIGITS),
        "quantile_states": 2 * leaf_count * is_quantile,
    }
    buffers = {name: gpu.empty(*description) for name, description in uninitialized.items()}
    return buffers | {name: gpu.zeros(shape, np.int64) for name, shape in zeroed.items()}


def plan_step(gpu: Gpu, plan: GrowthPlan, matrix_fields: dict[str, Any]) -> list[Launch]:
    """Returns one step's launches, in order. A small table leaves most of the GPU to other fits."""
    row_count, split_batch_size = matrix_fields["row_count"], _compute_max_split_batch_size(plan)
    row_blocks = min(4 * gpu.processors, row_count // THREADS + split_batch_size)
    table_count = (row_count // 512 + split_batch_size) * matrix_fields["group_count"]
    histograms = Launch(
        "boost_build_histograms",
        min(gpu.processors, table_count),
        min(_HISTOGRAM_THREADS, gpu.max_block_threads),
        matrix_fields["table_columns"] * _TABLE_BYTES_PER_COLUMN,
    )
    search_shape = _count_search_blocks(gpu, plan), _count_search_threads(gpu, plan)
    launches = [
        Launch("boost_process_rows", row_blocks, THREADS),
        histograms,
        Launch("boost_search_splits", *search_shape),
    ]
    if plan.loss.has_quantile_leaves:
        leaf_blocks = min(plan.parameters.max_leaves, 2 * gpu.processors)
        launches += [
            Launch("boost_count_digits", row_blocks, THREADS),
            Launch("boost_select_digits", leaf_blocks, THREADS),
        ]
    selection_threads = min(_SELECTION_THREADS, gpu.max_block_threads)
    # The compiler reads the last indices 16 bytes at a time.
    shared_bytes = 10 * plan.parameters.max_leaves + 16
    return [*launches, Launch("boost_select_splits", 1, selection_threads, shared_bytes)]


def _compute_max_split_batch_size(plan: GrowthPlan) -> int:
    """A split batch splits existing leaves only, and at most 3 or half as many as
    remain to be made.
    """
    return max(3, plan.parameters.max_leaves // 3)


def _compute_sort_capacity(plan: GrowthPlan) -> int:
    """A power of two that holds any categorical feature's bins."""
    return 1 << (32 * (plan.split_width - SET) - 1).bit_length()


def _count_search_threads(gpu: Gpu, plan: GrowthPlan) -> int:
    """A thread for each bin has the least latency. With many features, small blocks do more."""
    return THREADS if len(plan.features) <= gpu.processors else 64


def _count_search_blocks(gpu: Gpu, plan: GrowthPlan) -> int:
    resident_count = gpu.processors * 2 * THREADS // _count_search_threads(gpu, plan)
    item_count = _compute_max_split_batch_size(plan) * len(plan.features)
    return min(resident_count, item_count, _MAX_SCRATCH_WORDS // (4 * _compute_sort_capacity(plan)))
