"""The main columns' effects on a model's prediction, on a sample of rows, for the report."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.answers.explaining import get_explained_class_index
from woodlot.data import names
from woodlot.data.table import Table
from woodlot.data.types.text import flatten_values, to_floats
from woodlot.executor import Executor
from woodlot.learning.predictions import PredictionResult
from woodlot.models.interface import Ensemble
from woodlot.models.loading import get_model_class
from woodlot.models.segments import assign_segments
from woodlot.schemas.summary import Effects

_MAX_NODE_VISITS, _ROW_COUNT_RANGE = 100_000_000, (48, 150)
"""Rows times nodes, which take about half a second."""
_MAX_COLUMNS, _MAX_CATEGORIES, _MIN_NODES_PER_TASK = 6, 10, 1_000_000


def compute_effects(
    model_directory: str,
    model: Any,
    table: Table,
    predictions: PredictionResult,
    executor: Executor,
) -> Effects:
    """Return plot data for the columns of `table` with the largest contributions.

    `model` may lack its trees, which are loaded from `model_directory`. For a multiclass model the
    contributions are towards the most common class.
    """
    description, class_index = model.describe(), 0
    if len(model.classes) > 2 and "positive" not in description:
        class_index = int(np.bincount(predictions.y_true + 1, predictions.weights)[1:].argmax())
    elif model.classes:
        class_index = get_explained_class_index(model)
    node_count = description.get("nodes", 1)
    rows = table.sample_rows(int(np.clip(_MAX_NODE_VISITS // node_count, *_ROW_COUNT_RANGE)))
    weights = to_floats(rows[table.weight]) if table.weight else np.ones(rows.num_rows)
    if not weights.any():
        return {"rows": 0, "of": model.explained_as(class_index), "columns": []}
    rows, weights = rows.filter(weights > 0), weights[weights > 0]
    is_ensemble = isinstance(model, Ensemble)
    shard_count = min(executor.devices, 1 + node_count // _MIN_NODES_PER_TASK) if is_ensemble else 1
    compute_shard = partial(_compute_contributions, model_directory, rows, class_index, shard_count)
    contributions: Any = (
        sum(executor.map(compute_shard, range(shard_count)))
        if shard_count > 1
        else compute_shard(0)
    )
    mean_magnitudes = np.average(np.abs(contributions), axis=0, weights=weights)
    columns = []
    for index in np.argsort(-mean_magnitudes, kind="stable")[:_MAX_COLUMNS].tolist():
        name = model.explained[index]
        if mean_magnitudes[index] > 0 and (column_name := names.find(name, rows.column_names)):
            columns.append(
                {
                    "name": name,
                    **_build_plot_data(
                        flatten_values(rows[column_name]), contributions[:, index], weights
                    ),
                }
            )
    return {
        "rows": rows.num_rows,
        "of": model.explained_as(class_index),
        "columns": [column for column in columns if len(column) > 1],
    }


def _compute_contributions(
    model_directory: str, rows: pa.Table, class_index: int, shard_count: int, shard_index: int
) -> np.ndarray:
    cls = get_model_class(model_directory)
    model = (
        cls.load_shard(model_directory, shard_index, shard_count)
        if shard_count > 1
        else cls.load(model_directory)
    )
    with notices.collect():  # The evaluation has already emitted them, for all rows.
        return np.asarray(model.contributions(rows, class_index, 1)[:, :-1])


def _build_plot_data(values: pa.Array, effects: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    def compute_mean_effect(mask: np.ndarray) -> float:
        return float(np.average(effects[mask], weights=weights[mask]))

    if pa.types.is_nested(values.type):
        return {}
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = to_floats(values)
        is_finite = np.isfinite(numbers)
        if len(np.unique(numbers[is_finite])) > 2:
            gaps = {"missing": compute_mean_effect(~is_finite)} if not is_finite.all() else {}
            return {"points": np.column_stack([numbers, effects])[is_finite].tolist(), **gaps}
    labels, segment_indices = assign_segments(values, weights)
    counts = np.bincount(segment_indices, weights)
    top_indices = [
        index for index in np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES] if counts[index]
    ]
    return {
        "means": {
            labels[index]: compute_mean_effect(segment_indices == index) for index in top_indices
        }
    }
