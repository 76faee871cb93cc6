"""Presents a stored table's column of sparse rows, as from LIBSVM, as a matrix of numbers."""

from dataclasses import replace

import numpy as np

from woodlot import notices
from woodlot.boost.in_memory import LabelledRows
from woodlot.boost.model import BoostModel
from woodlot.data.table import Table
from woodlot.data.types.sparse import Entries
from woodlot.errors import InputError
from woodlot.schemas.columns import Column
from woodlot.trees import table_statistics
from woodlot.trees.ensemble.merging import merge_feature_spaces

_MIN_FEATURE_ROWS = 2
MAX_FEATURES = 200_000
"""Each feature costs time in every split's search, so only the most frequent are kept."""


def read_sparse_rows(table: Table) -> tuple[LabelledRows, list[Column]]:
    """Returns the rows of `table`, and a column called `name.index` for each frequent index."""
    name, *others = table.features
    if others:
        raise InputError(
            "Trees learn from one column of sparse rows, and no other.\nList it alone in features."
        )
    parts = [
        table_statistics.read_training_part(table, index, ())[1:]
        for index in table_statistics.list_nonempty_parts(table)
    ]
    entries = Entries.from_column(table.read([name])[name])
    indices, counts = np.unique(entries.indices, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[
        : min(MAX_FEATURES, max(1, np.sum(counts >= _MIN_FEATURE_ROWS)))
    ]
    if (dropped_count := np.sum(counts >= _MIN_FEATURE_ROWS) - len(frequent)) > 0:
        notices.note(
            "rare_features",
            f"Trees use the {MAX_FEATURES:,} commonest features, not {dropped_count:,} others.",
        )
    indices = np.sort(indices[frequent]) if len(frequent) else np.zeros(1, np.uint64)
    weights = np.concatenate([part[1] for part in parts]) if table.weight else None
    rows = LabelledRows(
        entries.to_matrix(indices), np.concatenate([part[0] for part in parts]), weights
    )
    return rows, [Column(f"{name}.{index}", "number") for index in indices.tolist()]


def restore_sparse_column(model: BoostModel, column: Column) -> BoostModel:
    """Returns `model`, trained on `read_sparse_rows`, as one that reads the sparse `column`."""
    space = {
        feature.column: replace(feature, column=column.name, part=feature.column.rpartition(".")[2])
        for feature in model.features
    }
    features, trees = merge_feature_spaces([space], [model.nodes])
    gains = {name: model.facts["importances"]["gain"][name] for name in features}
    facts = {**model.facts, "importances": {"gain": gains}}
    return replace(
        model, columns=(column,), features=tuple(features.values()), nodes=trees, facts=facts
    )
