"""Members that average independent trees: random forests and extremely randomised trees."""

from collections.abc import Callable
from functools import partial

import numpy as np

from woodlot.ensembles.members.base import FitRequest, FoldFit, build_matrix
from woodlot.ensembles.parts.trees import TreeSum, TreeVote
from woodlot.executor import DEVICE
from woodlot.forest.grow import engines
from woodlot.forest.grow.extra_trees import ExtraTreeGrower
from woodlot.forest.grow.protocol import Grower
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.devices import get_engine
from woodlot.trees.engines import CPU
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.training_set import TrainingSet

_TREES_PER_BATCH = 16
_SMOOTHING = 0.02
"""The weight of the class frequencies, which keeps the probabilities' logarithms finite."""


def fit_forest(request: FitRequest) -> FoldFit:
    """Grows a random forest on the current device."""
    engine = get_engine(DEVICE.get())
    return _fit(request, lambda matrix: engines.open_grower(engine, engine.from_host(matrix)))


def fit_extra_trees(request: FitRequest) -> FoldFit:
    """Grows extremely randomised trees, on the CPU."""
    return _fit(request, ExtraTreeGrower)


def _fit(request: FitRequest, open_grower: Callable[[BinnedMatrix], Grower]) -> FoldFit:
    rows = np.flatnonzero(request.is_training)
    matrix = build_matrix(request.features.get_binned(request.inputs), rows)
    target, targets = request.build_targets(rows)
    settings = ForestSettings(**request.settings, seed=request.seed)
    parameters = resolve_tree_parameters(settings, TrainingSet(CPU, matrix, target, targets))
    grow, grown = partial(open_grower(matrix).grow, targets, parameters), []
    for first in range(0, settings.trees, _TREES_PER_BATCH):
        request.raise_if_cancelled()
        grown += grow(range(first, min(first + _TREES_PER_BATCH, settings.trees)))
    inputs, nodes = tuple(request.inputs), tuple(tree.nodes for tree in grown)
    part: TreeSum | TreeVote
    if target.classes:
        fractions = request.labels[rows].compute_baseline()
        smoothed = target.with_smoothing(_SMOOTHING, fractions, len(rows))
        part = TreeVote(inputs, matrix.features, smoothed, nodes)
    else:
        mean = SumTarget("", unit=target.unit / len(nodes), digits=min(target.digits, 2))
        part = TreeSum(inputs, matrix.features, mean, nodes)
    margins = part.predict_margins(request.get_validation_values())
    return FoldFit(part, margins[None], np.sum([tree.gains for tree in grown], axis=0))
