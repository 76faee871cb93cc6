"""The metrics that boosting watches: its own loss, a named metric, or a user's function."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from woodlot.boost.kernels.layout import EXPONENTS
from woodlot.boost.losses.base import Loss
from woodlot.errors import InputError
from woodlot.learning.estimates import estimate_metrics
from woodlot.learning.predictions import PredictionResult, ScoringSpec
from woodlot.schemas.metrics import LOWER_IS_BETTER, validate_metric_name

_MANTISSA_UNITS = np.ldexp(1.0, np.maximum(np.arange(EXPONENTS), 1) - 150)


_LIGHTGBM_NAMES = {
    "l1": "mae",
    "logloss": "log_loss",
    "binary_logloss": "log_loss",
    "multi_logloss": "log_loss",
    "mlogloss": "log_loss",
}
"""Its and XGBoost's names for the same quantities."""


class MetricInput(NamedTuple):
    y_true: np.ndarray
    predictions: np.ndarray
    """A column for each class, or one of numbers."""
    weights: np.ndarray | None
    loss: Loss
    exposures: np.ndarray | None


class Score(NamedTuple):
    name: str
    value: float
    is_higher_better: bool


MetricFunction = Callable[[MetricInput], Score]


def compute_mean_loss(loss: Loss, loss_sums: np.ndarray, weight: float) -> float:
    """Returns the metric of `loss`, from a grower's `loss_sums` over rows of total `weight`."""
    terms = loss_sums * _MANTISSA_UNITS
    return loss.convert_to_metric(math.fsum(terms[terms > 0].tolist()) / weight)


def resolve_metric(metric: str | Callable[..., Any], task: str) -> MetricFunction:
    """Returns the function that scores by `metric`: a name for `task`, or a user's function."""
    if isinstance(metric, str):
        validate_metric_name(metric := _LIGHTGBM_NAMES.get(metric, metric), task)
        return partial(_score_by_name, metric)
    parameters = inspect.signature(metric).parameters
    positional = [item for item in parameters.values() if item.kind <= item.POSITIONAL_OR_KEYWORD]
    weight_names = [name for name in ("sample_weight", "weight", "weights") if name in parameters]
    weight_names += [item.name for item in positional[2:3] if item.default is item.empty]
    return partial(_score_by_function, metric, weight_names[:1])


def _score_by_name(name: str, rows: MetricInput) -> Score:
    loss, width = rows.loss, rows.predictions.shape[1]
    settings = {"loss": loss.name, **loss.describe_parameter()}
    spec = ScoringSpec(range(width if width > 1 else 0), {"settings": settings})
    result = PredictionResult.from_arrays(rows.y_true, rows.predictions, rows.weights)
    estimate = estimate_metrics(spec, replace(result, exposures=rows.exposures), name).get(name)
    if estimate is None:
        raise InputError(
            f"{name} cannot be measured on the rows to stop on: they lack a class, or hold a value "
            "that it does not take.\nChoose another metric."
        )
    value = estimate.value
    # The last bits of NumPy's sums and logarithms differ between machines.
    return Score(name, float(np.float32(value)), name not in LOWER_IS_BETTER)


def _score_by_function(
    function: Callable[..., Any], weight_names: list[str], rows: MetricInput
) -> Score:
    predictions = rows.predictions if rows.predictions.shape[1] > 2 else rows.predictions[:, -1]
    result = function(rows.y_true, predictions, **dict.fromkeys(weight_names, rows.weights))
    name = getattr(getattr(function, "func", function), "__name__", "metric")
    # A bare number follows scikit-learn's convention for names.
    score = (
        Score(*result)
        if isinstance(result, tuple)
        else Score(name, result, name.endswith("_score"))
    )
    if np.ndim(score.value) or not np.isfinite(score.value):
        raise InputError(
            f'The metric "{score.name}" returned {score.value!r}.\n'
            "Return a finite number, or (name, number, is_higher_better)."
        )
    return score._replace(value=float(score.value))
