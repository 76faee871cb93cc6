"""Reads the boosting estimators' parameters and `fit` arguments, in other libraries' forms."""

import os
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from woodlot.boost.in_memory import LabelledRows
from woodlot.boost.model import BoostModel
from woodlot.data.formatting import format_list
from woodlot.data.read.memory import as_frame
from woodlot.errors import InputError
from woodlot.schemas.columns import Column
from woodlot.trees.sklearn import inputs
from woodlot.trees.sklearn.estimator import ModelEstimator

TRAINING_SET = "training"
_DIRECTION_STEPS = {"1": 1, "increasing": 1, "-1": -1, "decreasing": -1}


def resolve_column_name(column: Any, columns: Sequence[Column], parameter: str) -> Any:
    """Returns the name of `column` if it is an index of `columns`, and else `column` itself."""
    if not isinstance(column, Integral):
        return column
    if int(column) not in range(-len(columns), len(columns)):
        raise InputError(f"{parameter} names column {column}, but X has {len(columns)} columns.")
    return columns[int(column)].name


def resolve_monotone(constraints: Any, columns: Sequence[Column], rows: Any) -> dict[str, Any]:
    """Returns the setting `monotone`. An ordered categorical in `rows` gives its order."""
    if constraints is not None and not isinstance(constraints, Mapping):
        if len(constraints) != len(columns):
            raise InputError(
                f"monotonic_cst has {len(constraints)} entries for {len(columns)} columns.\n"
                "Give 1, -1 or 0 for each, or a dict by name."
            )
        constraints = dict(enumerate(constraints))
    monotone = {
        resolve_column_name(key, columns, "monotonic_cst"): sign
        for key, sign in (constraints or {}).items()
    }
    frame = as_frame(rows) if monotone else None
    for name, dtype in () if frame is None else frame.schema.items():
        step = _DIRECTION_STEPS.get(str(monotone.get(name)))
        if step and isinstance(dtype, nw.Enum):
            monotone[name] = dtype.categories[::step]
    return monotone


def resolve_interactions(groups: Any, columns: Sequence[Column]) -> Any:
    """Returns the setting `interactions` for scikit-learn's `interaction_cst`."""
    if not isinstance(groups, str):
        return groups is None or [
            [resolve_column_name(item, columns, "interaction_cst") for item in group]
            for group in groups
        ]
    if groups not in ("no_interactions", "pairwise"):
        raise InputError(
            f'interaction_cst is "{groups}".\n'
            'Give "no_interactions", "pairwise" or groups of columns.'
        )
    return groups == "pairwise" and [
        list(pair) for pair in combinations([item.name for item in columns], 2)
    ]


def open_initial_model(model: Any) -> Any:
    """Returns the model of `model`, which may be a fitted estimator or a model's directory."""
    if isinstance(model, ModelEstimator):
        check_is_fitted(model)
        return model.model_
    return BoostModel.load(model) if isinstance(model, str | os.PathLike) else model


def read_evaluation_rows(
    estimator: Any,
    training_rows: Any,
    columns: Sequence[Column],
    classes: np.ndarray | None,
    eval_set: Any,
    weights: Sequence[Any] | None,
    names: Sequence[str] | None,
) -> list[LabelledRows]:
    """Returns the pairs of `eval_set`. Those of the `training_rows` come first."""
    pairs = (
        [eval_set]
        if isinstance(eval_set, tuple) and not isinstance(eval_set[0], tuple | list)
        else list(eval_set)
    )
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError("eval_set must be a list of (X, y) pairs, as in [(X_valid, y_valid)].")
    for parameter, values in (("eval_sample_weight", weights), ("eval_names", names)):
        if values is not None and len(values) != len(pairs):
            raise InputError(
                f"{parameter} has {len(values)} entries for the {len(pairs)} of eval_set."
            )
    sets = []
    for index, (X, y) in sorted(enumerate(pairs), key=lambda item: item[1][0] is not training_rows):
        name = names[index] if names else TRAINING_SET if X is training_rows else f"valid_{index}"
        rows = inputs.read_prediction_rows(estimator, X, columns)
        targets = inputs.read_targets(estimator, y, rows.shape[0], numeric=classes is None)
        row_weights = inputs.read_sample_weights(
            None if weights is None else weights[index], len(targets)
        )
        sets.append(
            LabelledRows(
                rows,
                targets if classes is None else _encode(targets, classes, name),
                row_weights,
                name,
            )
        )
    return sets


def _encode(labels: np.ndarray, classes: np.ndarray, set_name: str) -> np.ndarray:
    distinct, codes = np.unique(labels, return_inverse=True)
    indices = {label: index for index, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct.tolist() if label not in indices]:
        raise InputError(
            f'"{set_name}" has labels that the training rows lack: {format_list(unknown)}.\n'
            "Split the rows so that each label is in training."
        )
    return np.array([indices[label] for label in distinct.tolist()], np.float32)[codes]
