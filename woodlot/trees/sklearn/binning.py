"""Bins rows that are in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.executor import Executor
from woodlot.schemas.columns import Column, Label
from woodlot.trees.binning import edges
from woodlot.trees.binning.change_points import ChangeFinder
from woodlot.trees.binning.features import Feature, create_features
from woodlot.trees.binning.matrix import validate_row_count
from woodlot.trees.binning.sample import Sample
from woodlot.trees.binning.sparse import SparseBinnedMatrix, is_sparse
from woodlot.trees.binning.statistics import (
    BinningStatistics,
    fit_numeric_features,
    fit_sparse_features,
)
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.ensemble.target import Target, compute_magnitude_range
from woodlot.trees.limits import Bins
from woodlot.trees.targets import Targets
from woodlot.trees.training_set import TrainingSet
from woodlot.trees.weights import compute_weight_unit


def build_training_set(
    rows: Any,
    columns: Sequence[Column],
    name: str,
    classes: Sequence[Label],
    values: np.ndarray,
    weights: np.ndarray | None,
    bins: Bins,
    executor: Executor,
    engine: TreeBackend = CPU,
    constrain: Callable[[Sequence[Feature]], Sequence[Feature]] = tuple,
    keeps_sparse: bool = False,
) -> TrainingSet:
    """Bins `rows`, a dense or sparse float matrix or a canonical table, as `bin_rows` does.

    `values` are numbers or class indices. `constrain` may change the features before their use.
    """
    validate_row_count(len(values))
    unfitted = create_features(columns)
    target = (
        Target(name, tuple(classes))
        if classes
        else Target.from_numbers(name, *compute_magnitude_range(values))
    )
    sample = Sample.from_targets(
        edges.sample_rows(len(values), len(unfitted)), values, len(classes), weights
    )
    finder = ChangeFinder(sample, len(classes), len(values), len(unfitted))
    targets = scale_targets(target, values, weights)
    names = [column.name for column in columns]
    if isinstance(rows, pa.Table):
        features = BinningStatistics.from_table(rows, unfitted, sample.rows).fit(
            unfitted, bins, finder
        )
    elif is_sparse(rows):
        features = fit_sparse_features(rows, sample.rows, names, bins, finder)
    else:
        features = fit_numeric_features(
            *engine.sample(rows, sample.rows), names, bins, finder, executor
        )
    matrix = bin_rows(rows, constrain(features), executor, engine, keeps_sparse)
    return TrainingSet(engine, matrix, target, targets)


def bin_rows(
    rows: Any,
    features: Sequence[Feature],
    executor: Executor,
    engine: TreeBackend,
    keeps_sparse: bool,
) -> Any:
    """Returns the bins of `features` for `rows`, in the memory of `engine`.

    A sparse matrix gives a sparse result on the CPU if `keeps_sparse`, and else a byte a value.
    """
    if isinstance(rows, pa.Table):
        return engine.bin_table(rows, features)
    if not is_sparse(rows):
        return engine.bin_values(rows, features, executor)
    matrix = SparseBinnedMatrix.from_values(rows, features)
    return matrix if keeps_sparse and engine is CPU else engine.from_host(matrix.to_dense())


def scale_targets(target: Target, values: np.ndarray, weights: np.ndarray | None) -> Targets:
    """Returns the numbers or class indices `values`, and any `weights`, in the growers' units."""
    if weights is None:
        weights = np.empty(0)
    else:
        weights = weights / compute_weight_unit("sample_weight", weights.min(), weights.max())
    return Targets(target.scale_values(values), len(target.classes), weights.astype(np.float32))
