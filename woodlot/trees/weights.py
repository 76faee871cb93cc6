"""Sample and class weights, scaled to at most 1."""

from collections.abc import Sequence

import numpy as np

from woodlot.errors import InputError
from woodlot.schemas.columns import Label
from woodlot.schemas.stages.trees import ClassificationSettings
from woodlot.trees.classes import find_class_index
from woodlot.trees.ensemble.target import find_power_of_two_above


def compute_weight_unit(name: str, low: float, high: float) -> float:
    """Returns the divisor for weights from `low` to `high`.

    Raises InputError if they are invalid.
    """
    if not (low >= 0 and high < 2.0**1000):
        raise InputError(
            f"{name} holds a negative, infinite or missing weight.\n"
            "Give every row a weight of 0 or more."
        )
    if high == 0:
        raise InputError(f"All weights in {name} are zero.\nGive some rows a weight above zero.")
    return find_power_of_two_above(high)


def compute_class_weights(
    settings: ClassificationSettings, classes: Sequence[Label], totals: np.ndarray
) -> np.ndarray:
    """Returns each class's weight from `settings`. `totals` are the classes' sample weights."""
    if isinstance(settings.class_weight, dict):
        weights = np.ones(len(totals))
        for label, weight in settings.class_weight.items():
            weights[find_class_index(label, classes, "class_weight")] = weight
    else:
        weights = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
    if not (weights * totals).any():
        raise InputError("class_weight leaves no row with any weight.\nGive a class more than 0.")
    return np.asarray(weights / find_power_of_two_above(weights.max()))
