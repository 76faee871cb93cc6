"""Statistics of a row's cell: its row count, the mean of a number, and the mean of the target."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import mix
from woodlot.features.definitions import Definition
from woodlot.features.inner_folds import iter_inner_folds
from woodlot.features.kinds.base import Batch, Compute, FeatureKind, State, TrainingRows
from woodlot.schemas.columns import Column
from woodlot.trees.export.onnx_graph import Graph

PRIOR_ROWS = 3.0
"""A cell's target mean is shrunk towards the overall mean, by the weight of this many rows."""
_INNER_FOLDS = 8
_MIN_GROUP_ROWS = 4
"""In a smaller cell, a training row's own value would make much of its mean."""


class _CellStatistic(FeatureKind):
    """Its first operand is a cell. Its state has a value for each cell, then one for a new cell."""

    def compile(self, batch: Batch) -> Compute:
        cell_rows = batch.get_operand_rows(0)
        table = np.concatenate([state["values"] for state in batch.states])
        sizes = np.array([[len(state["values"])] for state in batch.states])
        starts = np.cumsum(sizes, axis=0) - sizes
        return lambda values, _: table[values[cell_rows].astype(np.intp) + starts]

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        indices = graph.add("Cast", operands[0], to=graph.onnx.TensorProto.INT64)
        return graph.add("Gather", state["values"].astype(np.float64), indices)


class Count(_CellStatistic):
    """The training rows in the cell. A training row counts neither itself nor its own group."""

    name = "count"

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return f"count by {operand_names[0]}"

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        counts = np.bincount(training.get_values(definition.operands[0]))
        return {"values": np.append(counts, 0).astype(np.int32)}

    def fit_transform(self, definition: Definition, training: TrainingRows) -> np.ndarray:
        cells, groups = training.get_values(definition.operands[0]), training.dependence.groups
        counts = np.bincount(cells)[cells]
        if groups is None:
            return counts - 1.0
        pairs = _index_pairs(cells, groups)
        return np.asarray(counts - np.bincount(pairs)[pairs], np.float64)


class GroupMean(_CellStatistic):
    """The mean of the second operand in the cell. A training row's own group is left out."""

    name = "group_mean"

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return f"mean of {operand_names[1]} by {operand_names[0]}"

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        cells, values = map(training.get_values, definition.operands)
        return {"values": np.append(compute_group_means(cells, values), np.nan)}

    def fit_transform(self, definition: Definition, training: TrainingRows) -> np.ndarray:
        if (groups := training.dependence.groups) is None:
            return super().fit_transform(definition, training)
        cells, values = map(training.get_values, definition.operands)
        pairs = _index_pairs(cells, groups)
        totals = _sum_finite(cells, values)[:, cells] - _sum_finite(pairs, values)[:, pairs]
        return _divide_totals(totals)


def compute_group_means(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the mean of the finite `values` in each of `cells`, or NaN where they are few."""
    return _divide_totals(_sum_finite(cells, values))


def _sum_finite(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(values)
    return np.array(
        [np.bincount(cells, np.where(is_finite, values, 0)), np.bincount(cells, is_finite)]
    )


def _divide_totals(totals: np.ndarray) -> np.ndarray:
    sums, counts = totals
    return np.where(counts >= _MIN_GROUP_ROWS, sums / np.maximum(counts, 1), np.nan)


def _index_pairs(cells: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns a dense index of each row's pair of cell and group."""
    keys = mix(groups) ^ cells.astype(np.uint64)
    return np.asarray(pa.array(keys).dictionary_encode().indices.to_numpy())


class TargetMean(_CellStatistic):
    """The cell's shrunken mean of the target, less the overall mean.

    The argument is the output: a class index, where there are three or more classes.
    """

    name, reads_target = "target_mean", True

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return f"target mean by {operand_names[0]}"

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        cells, weights = training.get_values(definition.operands[0]), training.labels.weights
        targets = training.labels.get_output(int(definition.argument[0] or 0))
        means = _compute_cell_means(cells, targets, weights, int(cells.max()) + 2)
        return {"values": means.astype(np.float32)}

    def cross_fit(
        self,
        definitions: Sequence[Definition],
        training: TrainingRows,
        is_training: np.ndarray,
        seed: int,
    ) -> Sequence[np.ndarray]:
        labels = training.labels
        cells = [training.get_values(definition.operands[0]) for definition in definitions]
        outputs = [int(definition.argument[0] or 0) for definition in definitions]
        cell_counts = [int(column.max()) + 1 for column in cells]
        values = np.empty((len(definitions), len(labels)), np.float32)

        def fill(rows: np.ndarray, visible_rows: np.ndarray) -> None:
            visible = labels[visible_rows]
            targets = {output: visible.get_output(output) for output in set(outputs)}
            for index, column in enumerate(cells):
                arguments = targets[outputs[index]], visible.weights, cell_counts[index]
                means = _compute_cell_means(column[visible_rows], *arguments)
                values[index, rows] = means[column[rows]]

        fill(np.flatnonzero(~is_training), np.flatnonzero(is_training))
        for pair in iter_inner_folds(is_training, training.dependence, _INNER_FOLDS, seed):
            fill(*pair)
        return list(values)


def _compute_cell_means(
    cells: np.ndarray, targets: np.ndarray, weights: np.ndarray, cell_count: int
) -> np.ndarray:
    """A cell without rows gets exactly 0, so it reveals nothing of the other rows' labels."""
    totals = np.bincount(cells, weights, cell_count)
    sums = np.bincount(cells, targets * weights, cell_count)
    mean = sums.sum() / (totals.sum() or 1.0)
    return np.asarray((sums - mean * totals) / (totals + PRIOR_ROWS))
