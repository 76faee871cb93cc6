"""A model's predictions with the true values and the row weights, as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from woodlot.answers.tables import format_quantile_name
from woodlot.data.labels import find_class_indices
from woodlot.learning.metrics import Ranking, fill_weights
from woodlot.learning.regression_metrics import LossParameters
from woodlot.schemas.columns import Label
from woodlot.schemas.stages.losses import LOG_LINK_LOSSES

_BOUNDS = ("lower", "upper")


class ModelDescription(Protocol):
    """The part of `Model` that scoring its predictions needs."""

    @property
    def task(self) -> str: ...

    @property
    def classes(self) -> Sequence[Label]: ...

    def describe(self) -> dict[str, Any]:
        """Return the model's metadata, as `Model.describe` does."""


@dataclass(frozen=True)
class ScoringSpec:
    """A `ModelDescription` that may ask for further metrics, or for another model's loss."""

    classes: Sequence[Label]
    description: Mapping[str, Any]

    @classmethod
    def from_model(
        cls,
        model: ModelDescription,
        metrics: Iterable[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> "ScoringSpec":
        """Return `model` with `metrics` beside its usual ones, and any loss from `settings`."""
        changes = {"scored_by": tuple(metrics)} | (
            {} if settings is None else {"settings": settings}
        )
        return cls(model.classes, model.describe() | changes)

    @property
    def task(self) -> str:
        return "classify" if self.classes else "regress"

    def describe(self) -> dict[str, Any]:
        return dict(self.description)


def get_loss_parameters(model: ModelDescription) -> LossParameters:
    """Return the loss that `model` was trained with."""
    return LossParameters.from_settings(model.describe().get("settings") or {})


def get_exposure_column(model: ModelDescription) -> str | None:
    """Return the name of the column by which `model` multiplies its rates, if it has one."""
    is_rate = get_loss_parameters(model).name in LOG_LINK_LOSSES
    return model.describe()["settings"].get("exposure") if is_rate else None


@dataclass(frozen=True)
class PredictionResult:
    """True and predicted values as numbers. A class is its index, or -1 if the model lacks it."""

    y_true: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None = None
    bounds: np.ndarray | None = None
    """Each row's lower and upper prediction bound."""
    weights: np.ndarray | None = None
    """None if the table has no weight column."""
    clusters: np.ndarray | None = None
    """After a split by group, each row's jackknife group. None if rows are independent."""
    exposures: np.ndarray | None = None
    """The column by which the model multiplies its rates."""
    quantiles: np.ndarray | None = None
    """A column for each of the model's quantiles, if it has several."""

    @classmethod
    def from_predictions(
        cls,
        model: ModelDescription,
        target_values: pa.ChunkedArray,
        predictions: pa.Table,
        weights: np.ndarray | None = None,
    ) -> "PredictionResult":
        """Return the arrays of `target_values` and of the `predictions` table of `model`."""
        if model.task != "classify":
            bound_columns = [
                _to_floats(predictions[name])
                for name in _BOUNDS
                if name in predictions.column_names
            ]
            bounds = np.column_stack(bound_columns) if bound_columns else None
            levels = model.describe().get("quantiles", ())
            quantiles = [_to_floats(predictions[format_quantile_name(level)]) for level in levels]
            return cls(
                _to_floats(target_values),
                _to_floats(predictions["prediction"]),
                bounds=bounds,
                weights=weights,
                quantiles=np.column_stack(quantiles) if quantiles else None,
            )
        probabilities = [_to_floats(predictions.column(1 + i)) for i in range(len(model.classes))]
        predicted = find_class_indices(predictions["prediction"], model.classes)
        y_true = find_class_indices(target_values, model.classes)
        return cls(y_true, predicted, np.column_stack(probabilities), None, weights)

    @classmethod
    def from_arrays(
        cls, y_true: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
    ) -> "PredictionResult":
        """Return the result of `predictions`: a column for each class, or one of numbers."""
        if predictions.shape[1] == 1:
            return cls(y_true, predictions[:, 0], weights=weights)
        return cls(y_true.astype(np.int32), predictions.argmax(axis=1), predictions, None, weights)

    @classmethod
    def concatenate_folds(cls, folds: Sequence["PredictionResult"]) -> "PredictionResult":
        """Return all `folds` as one, because a single fold may lack a class or be very small."""
        fields = zip(*(vars(fold).values() for fold in folds), strict=True)
        arrays: list[Any] = [
            None if fold_arrays[0] is None else np.concatenate(fold_arrays)
            for fold_arrays in fields
        ]
        return cls(*arrays)

    def __getitem__(self, rows: np.ndarray) -> "PredictionResult":
        arrays: list[Any] = [
            None if array is None else array[rows] for array in vars(self).values()
        ]
        return PredictionResult(*arrays)

    @property
    def row_weights(self) -> np.ndarray:
        return fill_weights(self.weights, len(self.y_true))

    def drop_zero_weights(self) -> "PredictionResult":
        """Return the rows with a non-zero weight. A row of weight 0 counts as absent."""
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]

    def get_true_class_probabilities(self) -> np.ndarray:
        """Return each row's probability of its true class, or 0 if the model lacks that class."""
        assert self.probabilities is not None
        probabilities = self.probabilities[np.arange(len(self.y_true)), self.y_true]
        return np.where(self.y_true < 0, 0.0, probabilities)


def _to_floats(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.to_numpy(), dtype=np.float64)


def get_positive_index(model: ModelDescription) -> int | None:
    """Return the index of the positive class of `model`, or None if it has none."""
    label = model.describe().get("positive")
    if label is not None:
        return list(model.classes).index(label)
    return 1 if len(model.classes) == 2 else None


def compute_rankings(model: ModelDescription, result: PredictionResult) -> dict[int, Ranking]:
    """Return a Ranking by class index: of the positive class, else one-vs-rest for each."""
    assert result.probabilities is not None
    positive = get_positive_index(model)
    rankings = {}
    for index in range(len(model.classes)) if positive is None else [positive]:
        is_member = result.y_true == index
        if is_member.any() and not is_member.all():
            scores = result.probabilities[:, index]
            rankings[index] = Ranking.from_scores(scores, is_member, result.weights)
    return rankings
