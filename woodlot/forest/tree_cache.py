"""Stores batches of finished trees, so that an interrupted run can resume."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from woodlot import notices
from woodlot.executor import DEVICE
from woodlot.forest.grow.engines import open_grower
from woodlot.forest.grow.protocol import GrownTree, TreeParameters
from woodlot.store import files
from woodlot.trees.devices import get_engine
from woodlot.trees.ensemble.nodes import Nodes, check_trees
from woodlot.trees.table_statistics import read_arrays, write_arrays
from woodlot.trees.training_cache import use_training_set
from woodlot.trees.training_set import TrainingSet

_NAME = re.compile(r"trees-(\d+)-(\d+)\.npz")
_NEXT_BATCH_SECONDS = 5.0


class CachedTree(NamedTuple):
    grown: GrownTree
    engine: str
    """The name of the engine that grew it."""


def _get_batch_address(directory: str, trees: range) -> str:
    return files.join(directory, f"trees-{trees.start}-{trees.stop}.npz")


def grow_batch(
    cells_directory: str, parameters: TreeParameters, directory: str, trees: range
) -> None:
    """Grows `trees` on the table in `cells_directory`, and stores them in `directory`."""
    engine = get_engine(DEVICE.get())
    with (
        engine.retain_memory(_NEXT_BATCH_SECONDS),
        use_training_set(cells_directory, engine) as data,
    ):
        grown = open_grower(data.engine, data.matrix).grow(data.targets, parameters, trees)
    write_arrays(
        _get_batch_address(directory, trees),
        engine=data.engine.name,
        sizes=np.array([(len(entry.nodes), len(entry.nodes.extras)) for entry in grown]),
        records=np.concatenate([entry.nodes.records for entry in grown]),
        extras=np.concatenate([entry.nodes.extras for entry in grown]),
        gains=np.array([entry.gains for entry in grown]),
    )


def read_batch(directory: str, trees: range) -> Iterator[tuple[int, CachedTree]]:
    """Yields the index and the cached tree of each of `trees`, from their file in `directory`."""
    engine, sizes, records, extras, gains = read_arrays(_get_batch_address(directory, trees))
    ends = np.cumsum(sizes, axis=0)[:-1]
    nodes = map(Nodes, np.split(records, ends[:, 0]), np.split(extras, ends[:, 1]))
    for tree, grown in zip(trees, map(GrownTree, nodes, gains), strict=True):
        yield tree, CachedTree(grown, str(engine))


def read_finished_trees(
    directory: str, data: TrainingSet, tree_count: int
) -> dict[int, CachedTree]:
    """Returns the intact cached trees below `tree_count`, and removes damaged batches."""
    cached_trees: dict[int, CachedTree] = {}
    for name in files.list_names(directory):
        if (match := _NAME.fullmatch(name)) and int(match[1]) < tree_count:
            try:
                for tree, entry in read_batch(directory, range(int(match[1]), int(match[2]))):
                    if tree < tree_count and tree not in cached_trees:
                        check_trees([entry.grown.nodes], data.features, data.target)
                        cached_trees[tree] = entry
            except ValueError:
                notices.note("damaged", f"The cached {name} was damaged, and is grown again.")
                files.remove(files.join(directory, name))
    return cached_trees
