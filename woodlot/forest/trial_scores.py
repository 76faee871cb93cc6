"""A forest's out-of-bag predictions, made comparable between tuning trials.

A tree that draws fewer rows leaves more out, so a low `rows_per_tree` would get more trees for each
row, and a better score. A row's draw compares one hash with a threshold, so a row that a full
bootstrap omits is also omitted by every smaller one. Only those trees vote, so each row is scored
by the same trees in every trial.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import sample_row_indices
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import DEVICE, Executor
from woodlot.forest import defaults
from woodlot.forest.model import ForestModel
from woodlot.forest.out_of_bag import SCORED_ROWS, OutOfBag
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees import training_cache
from woodlot.trees.devices import get_engine

_MIN_ROWS_PER_TASK = 20_000


def predict_out_of_bag(
    directory: str,
    table: Table,
    settings: ForestSettings,
    executor: Executor,
    cache: Callable[[str], str],
) -> tuple[ForestModel, pa.ChunkedArray, pa.Table, np.ndarray | None]:
    """Returns the forest in `directory` without trees, and sample targets, predictions, weights."""
    bins = defaults.resolve_bins(settings, table.rows, len(table.features))
    data = cache(training_cache.compute_key(table, bins))
    training_cache.prepare(table, bins, data, executor, force=False)
    rows = sample_row_indices(table.rows, max(SCORED_ROWS, table.rows // 5))
    row_chunks = np.array_split(rows, min(executor.devices, -(-len(rows) // _MIN_ROWS_PER_TASK)))
    predictions = np.vstack(
        list(executor.map(partial(_predict_rows, directory, data, settings), row_chunks))
    )
    is_scored = ~np.isnan(predictions[:, 0])
    if not is_scored.any():
        raise InputError("Every tree drew every row, so none is out of bag.\nGrow more trees.")
    model, predictions = ForestModel.load_shard(directory, 0, 2**31), predictions[is_scored]
    y_true = table.read([model.target])[model.target].take(rows[is_scored])
    weights = table.read_weights()
    return (
        model,
        y_true,
        model.to_prediction_table(predictions),
        None if weights is None else weights[rows[is_scored]],
    )


def _predict_rows(
    directory: str, binned: str, settings: ForestSettings, rows: np.ndarray
) -> np.ndarray:
    with training_cache.use_training_set(binned, get_engine(DEVICE.get())) as data:
        full_bootstrap = replace(resolve_tree_parameters(settings, data), row_rate=1.0)
        return OutOfBag(ForestModel.load(directory), data, full_bootstrap).predict(rows)
