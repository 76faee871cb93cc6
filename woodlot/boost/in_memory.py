"""Boosts on rows that are in this process: a canonical table, or a dense or sparse matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.answers.fitting import ValidationPredictions
from woodlot.boost import defaults
from woodlot.boost.constraints import constrain_features
from woodlot.boost.continuation import require_continuable
from woodlot.boost.engines import open_grower
from woodlot.boost.fitting import BinnedRows, fit_booster
from woodlot.boost.margins import InitialMargins, read_numbers
from woodlot.boost.model import BoostModel
from woodlot.boost.monitors import EvaluationSet
from woodlot.boost.rows import Rows, unpack_bits
from woodlot.boost.trainer import BoostingTrainer, Extensions, History
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cuda.arrays import to_host
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.binning.features import Feature
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.ensemble.target import Target
from woodlot.trees.sklearn.binning import bin_rows, build_training_set, scale_targets


@dataclass(frozen=True, eq=False)
class LabelledRows:
    rows: Any
    y: np.ndarray
    """Numbers, or class indices."""
    weights: np.ndarray | None = None
    name: str = "validation"

    def select(self, mask: np.ndarray) -> "LabelledRows":
        """Returns the rows where `mask` is true, on the host."""
        rows = (
            self.rows.filter(mask) if isinstance(self.rows, pa.Table) else to_host(self.rows)[mask]
        )
        return LabelledRows(
            rows, self.y[mask], None if self.weights is None else self.weights[mask]
        )

    def predict(self, model: BoostModel, threads: int) -> ValidationPredictions:
        """Returns the predictions of `model` for these rows."""
        predictions = model.evaluate_rows(self.rows, threads, CPU, model.predict_from_votes)
        return ValidationPredictions(predictions, self.y, self.weights, "validation")

    def bin(
        self, features: Sequence[Feature], target: Target, margins: InitialMargins
    ) -> EvaluationSet:
        """Returns these rows as an evaluation set, with the `features` and `target` of training."""
        names, rows = [feature.column for feature in features], to_host(self.rows)
        targets = scale_targets(target, self.y, self.weights)
        return EvaluationSet(
            self.name,
            bin_rows(rows, features, ThreadExecutor(1), CPU, keeps_sparse=True),
            replace(targets, margins=margins.compute(rows, names, self.y)),
            read_numbers(rows, names, margins.exposure) if margins.exposure else None,
        )


@dataclass(frozen=True, eq=False)
class InMemoryTask:
    training: LabelledRows
    columns: Sequence[Column]
    target_name: str
    classes: Sequence[Label]
    validation_bits: np.ndarray
    folds: np.ndarray | None = None
    """As in `BinnedRows`."""
    evaluation_rows: Sequence[LabelledRows] = ()


def fit_in_memory(
    task: InMemoryTask,
    settings: BoostSettings,
    extensions: Extensions,
    engine: TreeBackend,
    threads: int,
    history: History,
    after_round: Callable[[int, BoostingTrainer], bool | None],
) -> BoostModel:
    """Returns the model of `task`, grown by `engine`. `fit_booster` has the other parameters."""
    training, columns, row_count = task.training, task.columns, len(task.training.y)
    data = build_training_set(
        training.rows,
        columns,
        task.target_name,
        task.classes,
        training.y,
        training.weights,
        defaults.resolve_bins(settings),
        ThreadExecutor(threads),
        engine,
        partial(constrain_features, settings, columns),
        keeps_sparse=True,
    )
    if extensions.initial_model is not None:
        require_continuable(extensions.initial_model, settings, columns, data.target)
    margins = InitialMargins(settings.offset, settings.exposure, extensions.initial_model)
    names = [column.name for column in columns]
    targets = replace(data.targets, margins=margins.compute(training.rows, names, training.y))
    sets = [rows.bin(data.features, data.target, margins) for rows in task.evaluation_rows]

    def select_validation(bits: np.ndarray | None) -> LabelledRows:
        if task.evaluation_rows:
            return task.evaluation_rows[-1]
        return training.select(
            unpack_bits(task.validation_bits if bits is None else bits, row_count)
        )

    rows = BinnedRows(
        open_grower(engine, data.matrix, Rows(targets, task.validation_bits), threads),
        columns,
        data.features,
        data.target,
        row_count,
        lambda model, bits: select_validation(bits).predict(model, threads),
        task.folds,
        lambda bits: select_validation(bits).bin(data.features, data.target, margins),
    )
    metadata, extensions = (
        {"engine": engine.name, "rows": row_count},
        replace(extensions, evaluation_sets=sets),
    )
    return fit_booster(rows, settings, history, metadata, after_round, extensions)
