"""Trains a forest on rows in memory, on threads or a GPU, with no store."""

from collections.abc import Sequence
from functools import partial

from woodlot.executor import Executor
from woodlot.forest.assembly import assemble_model
from woodlot.forest.grow.cpu.grower import divide_into_batches
from woodlot.forest.grow.engines import open_grower
from woodlot.forest.model import ForestModel
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees.engines import CPU
from woodlot.trees.training_set import TrainingSet


def fit(
    columns: Sequence[Column], data: TrainingSet, settings: ForestSettings, executor: Executor
) -> ForestModel:
    """Returns a forest with `settings`, grown on `data` by the threads of `executor`."""
    parameters, tree_ranges = resolve_tree_parameters(settings, data), [range(settings.trees)]
    if data.engine is CPU:
        tree_ranges = divide_into_batches(tree_ranges[0], data.rows, parameters, executor.threads)
    grow = partial(open_grower(data.engine, data.matrix).grow, data.targets, parameters)
    grown = [tree for batch in executor.map(grow, tree_ranges) for tree in batch]
    return assemble_model(columns, data, settings, parameters, grown)
