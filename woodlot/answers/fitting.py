"""Fits a calibration to a model's predictions on rows that it was not trained on."""

from dataclasses import dataclass

import numpy as np

from woodlot import notices
from woodlot.answers import conformal, probabilities
from woodlot.answers.calibration import Calibration
from woodlot.errors import InputError
from woodlot.schemas.stages.calibration import CalibrationSettings
from woodlot.units import format_count

MAX_ROWS, _MAX_CELLS = 500_000, 20_000_000
_MIN_ROWS = 10
_MIN_ISOTONIC_ROWS = 500


@dataclass(frozen=True)
class ValidationPredictions:
    predictions: np.ndarray
    """Raw predictions: a probability per class, or one column of numbers. NaN if absent."""
    y_true: np.ndarray
    """Each row's class index, or its target value."""
    weights: np.ndarray | None
    kind: str
    """Such as "out-of-bag"."""


def count_required_rows(class_count: int) -> int:
    """Return the most rows that a calibration uses, for `class_count` classes."""
    return min(MAX_ROWS, _MAX_CELLS // max(1, class_count))


def fit(settings: CalibrationSettings, validation: ValidationPredictions) -> Calibration | None:
    """Return the Calibration that `settings` requests, fitted on `validation`.

    Return None for a target with one class, whose probability is 1.
    """
    weights = (
        np.ones(len(validation.y_true))
        if validation.weights is None
        else validation.weights.astype(np.float64)
    )
    is_usable = ~np.isnan(validation.predictions[:, 0]) & (weights > 0)
    predictions, y_true, weights = (
        validation.predictions[is_usable],
        validation.y_true[is_usable],
        weights[is_usable],
    )
    row_description = format_count(len(y_true), f"{validation.kind} row")
    level, class_count = settings.interval, predictions.shape[1]
    if len(y_true) < (min_rows := conformal.compute_min_rows(level) if level else _MIN_ROWS):
        name = "interval" if level else "calibrate"
        raise InputError(
            f"{name} needs at least {min_rows:,} rows that the model was not trained on, and has "
            f"{row_description}.\nTrain on more rows, or remove {name}."
        )
    weights *= len(weights) / weights.cumsum()[-1]
    if level:
        offset_curves = conformal.fit_offsets(
            predictions[:, 0], y_true.astype(np.float64), weights, level
        )
        return Calibration(
            "conformal", row_description, offset_curves, level, bool(y_true.min() >= 0)
        )
    if class_count == 1:
        return None
    if settings.calibrate == "isotonic" and len(y_true) < _MIN_ISOTONIC_ROWS:
        notices.note(
            "calibration",
            f"The isotonic curve rests on only {row_description}. sigmoid needs fewer.",
        )
    fit_curve = (
        probabilities.fit_isotonic
        if settings.calibrate == "isotonic"
        else probabilities.fit_sigmoid
    )
    class_indices = [1] if class_count == 2 else range(class_count)
    curves = tuple(
        fit_curve(predictions[:, class_index], y_true == class_index, weights)
        for class_index in class_indices
    )
    return Calibration(str(settings.calibrate), row_description, curves)
