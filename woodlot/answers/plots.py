"""Matplotlib plots of any model: its importances, partial dependence and learning curve."""

from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.answers.explaining import find_class_index, get_explained_class_index
from woodlot.data.hashing import sample_row_indices
from woodlot.data.inputs import InputSpec
from woodlot.data.types.text import to_floats
from woodlot.errors import InputError, import_extra, suggest_closest
from woodlot.schemas.columns import Label, format_label

_GRID_POINTS, _MAX_CATEGORIES, _MAX_ROWS = 40, 20, 1000


def plot_importance(model: Any, ax: Any = None, max_columns: int = 20) -> Any:
    """Draws the `max_columns` most important columns of `model` on `ax`, and returns the axes.

    In each function here, `model` may be a fitted estimator, and `ax` is by default a new figure.
    """
    if not (importances := _get_model(model).describe().get("importances")):
        raise InputError("The model records no importances.\nUse its explain method.")
    method, values = next(iter(importances.items()))
    names = sorted(values, key=lambda name: -abs(values[name]))[:max_columns][::-1]
    ax = _get_axes(ax)
    ax.barh(range(len(names)), [values[name] for name in names])
    ax.set_yticks(range(len(names)), map(_escape, names))
    ax.set_xlabel("fraction of the gain" if method == "gain" else method)
    return ax


def plot_learning_curve(model: Any, ax: Any = None) -> Any:
    """Draws the loss of `model` after each round or epoch on `ax`, and returns the axes."""
    description = _get_model(model).describe()
    name, curves = description.get("loss_name", "loss"), description.get("loss_curve")
    recorded = getattr(model, "evals_result_", {})
    curves = {
        rows: metrics[name] for rows, metrics in recorded.items() if name in metrics
    } or curves
    if not curves:
        raise InputError(
            "The model has no learning curve.\nTrain with early stopping, or pass eval_set."
        )
    ax = _get_axes(ax)
    for rows, values in curves.items():
        ax.plot(range(1, len(values) + 1), values, label=_escape(rows))
    if best_round := description.get("loss_kept"):
        ax.axvline(best_round, color="grey", linestyle="--", label=f"best: {best_round:,}")
    ax.set(xlabel=description.get("loss_step", "epoch"), ylabel=_escape(name))
    ax.legend()
    return ax


def compute_partial_dependence(
    model: Any, rows: Any, column: str, label: Label | None = None
) -> tuple[list[Any], np.ndarray]:
    """Returns values of `column`, and the mean prediction of `rows` with `column` set to each.

    For classes the prediction is the probability of `label`, by default the positive class.
    """
    rows = model.to_named_rows(rows) if hasattr(model, "model_") else rows
    model = _get_model(model)
    if column not in (names := model.inputs.names):
        raise InputError(f'The model has no column "{column}".{suggest_closest(column, names)}')
    table = InputSpec(model.inputs.raw).read(rows)
    table = table.take(sample_row_indices(table.num_rows, _MAX_ROWS))
    grid, output = _choose_grid(table[column], column), 0
    if model.classes:
        output = 1 + (
            get_explained_class_index(model)
            if label is None
            else find_class_index(label, model.classes)
        )
    repeated = pa.concat_tables([table] * len(grid))
    values = grid.take(np.repeat(np.arange(len(grid)), table.num_rows))
    predicted = model.predict_table(repeated.set_column(names.index(column), column, values))
    return grid.to_pylist(), to_floats(predicted[output]).reshape(len(grid), -1).mean(axis=1)


def plot_partial_dependence(
    model: Any, rows: Any, column: str, label: Label | None = None, ax: Any = None
) -> Any:
    """Draws the result of `compute_partial_dependence` on `ax`, and returns the axes."""
    values, means = compute_partial_dependence(model, rows, column, label)
    model, ax = _get_model(model), _get_axes(ax)
    quantity = f"mean prediction of {model.target}"
    if model.classes:
        label = model.classes[get_explained_class_index(model)] if label is None else label
        quantity = f"mean probability of {format_label(label)}"
    if isinstance(values[0], str | bool):
        order = means.argsort()
        ax.plot(means[order], range(len(values)), "o")
        ax.set_yticks(range(len(values)), [_escape(format_label(values[index])) for index in order])
        ax.set(xlabel=_escape(quantity), ylabel=_escape(column))
    else:
        ax.plot(values, means)
        ax.set(xlabel=_escape(column), ylabel=_escape(quantity))
    return ax


def _choose_grid(values: pa.ChunkedArray, name: str) -> pa.Array:
    present = values.drop_null().combine_chunks()
    if not len(present) or pa.types.is_nested(values.type):
        raise InputError(f'"{name}" has no values to vary in these rows.\nChoose another column.')
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        categories, counts = present.value_counts().flatten()
        return categories.take(np.argsort(-counts.to_numpy(), kind="stable")[:_MAX_CATEGORIES])
    ranks = np.linspace(0.01, 0.99, _GRID_POINTS) * (len(present) - 1)
    return present.sort().take(ranks.round().astype(np.intp)).unique()


def _get_model(model: Any) -> Any:
    if hasattr(model, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    return getattr(model, "model_", model)


def _get_axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "notebook", "Plotting").subplots(layout="constrained")[
        1
    ]


def _escape(text: str) -> str:
    """Matplotlib would parse the text between two dollar signs as mathematics."""
    return text.replace("$", r"\$")
