"""A model's contributions as a table, and as the reasons for its predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.data.formatting import format_list
from woodlot.data.labels import find_class_indices
from woodlot.errors import InputError, import_extra
from woodlot.schemas.columns import Label, format_label


class Explaining:
    """A mixin that adds `explain` and the notebook's views to a model that has `contributions`."""

    def explain(
        self: Any, rows: Any, label: Label | None = None, threads: int | None = None
    ) -> pa.Table:
        """Return the Shapley values of `rows`: one column per model column, and `base`.

        A row sums to a forest's prediction before calibration, or to another model's margin. The
        values are for the class `label`: by default the positive one of two, and otherwise each
        row's predicted class.
        """
        if label is not None:
            classes: Any = find_class_index(label, self.classes)
        elif len(self.classes) > 2:
            classes = find_class_indices(
                self.predict_table(rows, threads)["prediction"], self.classes
            )
        else:
            classes = get_explained_class_index(self)
        contributions = self.contributions(rows, classes, threads)
        names, base = self.explained, "base"
        while base in names:
            base += "_"
        return pa.table(list(np.ascontiguousarray(contributions.T)), [*names, base])

    def shap_explanation(
        self: Any, rows: Any, label: Label | None = None, threads: int | None = None
    ) -> Any:
        """Return the values of `explain` as a `shap.Explanation`, for that library's plots.

        With three or more classes and no `label`, it has a last axis for the classes.
        """
        shap = import_extra("shap", "notebook", "A shap.Explanation")
        if isinstance(rows, np.ndarray):
            rows = dict(zip(self.inputs.names, rows.T, strict=True))
        has_all_classes = label is None and len(self.classes) > 2
        if has_all_classes:
            indices = list(range(len(self.classes)))
        elif label is None:
            indices = [get_explained_class_index(self)]
        else:
            indices = [find_class_index(label, self.classes)]
        values = np.stack([self.contributions(rows, index, threads) for index in indices], axis=2)
        values = values if has_all_classes else values[..., 0]
        table, data = self.inputs.read(rows), None
        if set(self.explained) <= set(table.column_names):
            data = table.select(self.explained).to_pandas().to_numpy()
        return shap.Explanation(
            values[:, :-1],
            values[:, -1],
            data,
            feature_names=self.explained,
            output_names=[*map(format_label, self.classes)] if has_all_classes else None,
        )

    def _repr_html_(self: Any) -> str:
        from woodlot.answers.html_view import render_model

        return render_model(self.describe())


def describe_margin(target: str, classes: Sequence[Label], class_index: int) -> str:
    """Return a description of the margin of `classes[class_index]`, or `target` if none."""
    if not classes:
        return target
    return (
        f"the {'log-odds' if len(classes) == 2 else 'margin'} of "
        f"{format_label(classes[class_index])}"
    )


def get_explained_class_index(model: Any) -> int:
    """Return the index of the positive class of `model`, which defaults to the last."""
    positive_label = model.describe().get("positive")
    return (
        max(0, len(model.classes) - 1)
        if positive_label is None
        else list(model.classes).index(positive_label)
    )


def find_class_index(label: Label, classes: Sequence[Label]) -> int:
    """Return the index in `classes` of `label`, which may be its text."""
    texts = [format_label(class_label) for class_label in classes]
    if label in classes or format_label(label) in texts:
        return list(classes).index(label) if label in classes else texts.index(format_label(label))
    if not classes:
        raise InputError("The model predicts a number, which has no labels.\nLeave label out.")
    raise InputError(f'The model has no class "{label}".\nChoose from {format_list(classes)}.')


def with_reasons(
    model: Any, rows: Any, predicted: pa.Table, reason_count: int, threads: int | None
) -> pa.Table:
    """Return `predicted` with the `reason_count` columns that contribute most to each row.

    For a class, only positive contributions are reasons, so a row may have fewer. For a number,
    they are ranked by magnitude.
    """
    classes = find_class_indices(predicted["prediction"], model.classes) if model.classes else 0
    effects = model.contributions(rows, classes, threads)[:, :-1]
    strengths = effects if model.classes else np.abs(effects)
    order = np.argsort(-strengths, axis=1, kind="stable")
    names, row_indices = pa.array(model.explained, pa.string()), np.arange(len(order))
    for rank in range(reason_count):
        column = order[:, min(rank, order.shape[1] - 1)]
        is_absent = (strengths[row_indices, column] <= 0) | (rank >= order.shape[1])
        name = f"reason_{rank + 1}"
        predicted = predicted.append_column(name, names.take(pa.array(column, mask=is_absent)))
        effect = pa.array(effects[row_indices, column], mask=is_absent)
        predicted = predicted.append_column(f"{name}_effect", effect)
    return predicted
