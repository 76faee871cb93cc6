"""The members of a bag: fits of several shapes, each of which stops early on its own fold.

Shapes that suit different tables err differently, so their mean beats the best single default.
"""

from typing import Any

import numpy as np

from woodlot.learning.folds import assign_folds_by_key
from woodlot.schemas.stages.boost import MAX_MEMBERS, BoostSettings

_PATIENCE = 50
_SHAPES: list[dict[str, Any]] = [
    {},
    {"rows_per_tree": 0.6, "min_samples_leaf": 3, "l2": 1.0, "category_splits": "ordered"},
    # Few features at a split keep a column of many categories from winning every split.
    {
        "learning_rate": 0.08,
        "max_leaves": 48,
        "min_samples_leaf": 2,
        "rows_per_tree": 0.9,
        "max_features": 0.15,
    },
    {
        "max_depth": 6,
        "max_leaves": 40,
        "min_samples_leaf": 2,
        "l2": 10.0,
        "rows_per_tree": 0.6,
        "max_features": 0.25,
    },
    {"learning_rate": 0.08, "max_depth": 3, "rows_per_tree": 0.7, "max_features": 0.4},
]


def get_member_settings(settings: BoostSettings, index: int) -> BoostSettings:
    """Returns the settings of member `index`. Those that `settings` changes apply to all."""
    patience = None if settings.learning_rate else _PATIENCE
    shape = {"patience": patience, **_SHAPES[index % len(_SHAPES)]}
    if settings.interactions is not True:  # A leaf may have few features left to split on.
        shape.pop("max_features", None)
    if settings.quantiles:  # Each needs enough rows in its tail.
        shape.pop("min_samples_leaf", None)
    changes = {name: value for name, value in shape.items() if settings.has_default(name)}
    return settings.model_copy(update={**changes, "seed": (settings.seed + index) % 2**32})


def assign_folds(class_indices: np.ndarray, seed: int) -> np.ndarray:
    """Returns each row's fold, round-robin within its class. For numbers, pass one class.

    A class's only row gets -1, so that every member learns from it.
    """
    class_indices, keys = (
        class_indices.astype(np.intp),
        np.arange(len(class_indices), dtype=np.uint64),
    )
    folds = assign_folds_by_key(keys, class_indices, MAX_MEMBERS, seed)
    folds[np.bincount(class_indices)[class_indices] == 1] = -1
    return folds
