"""Describes how raw columns map to an export's inputs, and its outputs to labels."""

from typing import Any

from woodlot.answers.calibration import Calibration
from woodlot.schemas.columns import Column
from woodlot.trees.binning.features import CALENDAR, Feature
from woodlot.trees.export.source import ModelLayout
from woodlot.trees.model import TreeModel

NUMBER_LIMIT = "Numbers are compared as float64, as in the model: whole numbers are exact to 2^53."


def describe_mapping(model: TreeModel) -> dict[str, Any]:
    """Returns the inputs, outputs and any calibration of `model`, as JSON for its export."""
    columns = {column.name: column for column in model.columns}
    return {
        "model_digest": model.digest,
        "task": model.task,
        "target": model.target,
        "spec": model.inputs.to_json(),
        "inputs": [
            {
                "index": index,
                "name": feature.name,
                **_describe_input(feature, columns[feature.column]),
            }
            for index, feature in enumerate(model.features)
        ],
        "outputs": describe_outputs(model),
        **({"calibration": _describe_calibration(model.calibration)} if model.calibration else {}),
    }


def _describe_calibration(calibration: Calibration) -> dict[str, Any]:
    rule = "A curve joins its points with straight lines, and is flat beyond them. "
    if calibration.level:
        rule += "Add each curve's value at the prediction to it, for lower and for upper. "
        rule += "With never_negative, raise a bound that is below 0 to 0."
    elif len(calibration.curves) == 1:
        rule += "Put the second class's probability through it. The first class has the rest."
    else:
        rule += "Put each class's probability through its own, and divide them by their sum."
    return {"rule": rule, **calibration.to_json()}


def _describe_input(feature: Feature, column: Column) -> dict[str, Any]:
    column_type = column.parsed_type
    described: dict[str, Any] = {"column": feature.column, "type": column_type, "missing": "NaN"}
    if column.expression:
        described["derived"] = f"the caller computes it: {column.expression}"
    if feature.categories is not None:
        described["value"] = "the trimmed text's place in categories, from 0; NaN for any other"
        described["categories"] = list(feature.categories)
    elif feature.is_sparse_entry:
        described.update(sparse_index=int(str(feature.part)), value="0 if the row does not list it")
    elif feature.part:
        described.update(part=feature.part, value=CALENDAR[feature.part])
    else:
        described["value"] = "0 or 1" if column_type == "boolean" else "as it is"
    return described


def describe_outputs(model: ModelLayout) -> dict[str, Any]:
    """Returns what each output of an export of `model` means, as JSON."""
    if not model.classes:
        return {"value": "the prediction"}
    described = {
        "value": "a probability for each of classes",
        "classes": list(model.classes),
        "prediction": "the likeliest class; the first of equals",
    }
    if model.threshold is None or model.positive is None:
        return described
    return {
        **described,
        "positive": model.classes[model.positive],
        "threshold": model.threshold,
        "prediction": "positive if its probability is at least threshold, else the likeliest other",
    }
