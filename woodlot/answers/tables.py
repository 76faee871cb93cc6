"""A model's predictions as the table that `predict_table` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.errors import InputError
from woodlot.schemas.columns import format_label


def require_classes(model: Any) -> None:
    """Raises InputError if `model` predicts a number, and so has no probabilities."""
    if not model.classes:
        raise InputError(
            f'The model predicts "{model.target}" as a number, which has no probabilities.\n'
            "Call predict."
        )


def format_quantile_name(level: float) -> str:
    """Returns the name of the column that holds the quantile `level`."""
    return f"quantile_{level!r}"


def build_prediction_table(
    model: Any, predictions: np.ndarray, quantiles: Sequence[float] = ()
) -> pa.Table:
    """Returns `predictions`, a column for each class or one of numbers, under their names.

    `model` has `classes`, `calibration` and `choose_classes`. A column for each of `quantiles`
    follows the first.
    """
    if not model.classes:
        bounds = model.calibration.compute_bounds(predictions[:, 0]) if model.calibration else {}
        names = ["prediction", *map(format_quantile_name, quantiles)]
        return pa.table(dict(zip(names, np.ascontiguousarray(predictions.T), strict=True)) | bounds)
    names = [f"probability_{format_label(label)}" for label in model.classes]
    labels = pa.array(model.classes).take(model.choose_classes(predictions))
    return pa.table([labels, *np.ascontiguousarray(predictions.T)], ["prediction", *names])
