"""Trains a learner once for each fold, and predicts the rows that each model did not train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from woodlot.data.table import Table
from woodlot.executor import Executor
from woodlot.learning.learner import Learner
from woodlot.schemas.holdout import HoldoutRule

Rows = TypeVar("Rows")
Settings = TypeVar("Settings")
Trained = TypeVar("Trained")
Predictions = TypeVar("Predictions")


@dataclass(frozen=True)
class Fold(Generic[Rows]):
    """One partition of a table. A single holdout is a cross-validation with one fold."""

    training_rows: Rows
    validation_rows: Table


def fit_folds(
    learner: Learner[Rows, Settings, Trained],
    folds: Sequence[Fold[Rows]],
    settings: Settings,
    executor: Executor,
    validation: HoldoutRule,
) -> list[Trained]:
    """Returns a model for each of `folds`. The other arguments are those of `Learner.fit`."""
    return [learner.fit(fold.training_rows, settings, executor, validation) for fold in folds]


def predict_out_of_fold(
    learner: Learner[Rows, Settings, Trained],
    folds: Sequence[Fold[Rows]],
    settings: Settings,
    executor: Executor,
    validation: HoldoutRule,
    predict: Callable[[Trained, Table], Predictions],
) -> tuple[list[Trained], list[Predictions]]:
    """Returns the models of `fit_folds`, and `predict(model, validation_rows)` for each fold."""
    models = fit_folds(learner, folds, settings, executor, validation)
    pairs = zip(models, folds, strict=True)
    return models, [predict(model, fold.validation_rows) for model, fold in pairs]
