"""Trees as JSON: for each tree, a list for each property, with an entry for each node."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from woodlot import notices
from woodlot.store import files
from woodlot.trees.binning.features import build_feature_matrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.export.mapping import NUMBER_LIMIT, describe_mapping
from woodlot.trees.model import TreeModel

FILE, FORMAT = "trees.json", 1
_RULE = (
    "Start at node 0. A NaN goes left if missing_left. Otherwise a value goes left if it is in "
    "categories, or, where that is null, if threshold is null or the value is at most threshold. "
    "A node whose left is -1 is a leaf. "
)
_MEAN = "The forest's output is the mean of the leaves' values."
_SUM = (
    "Each margin is its base plus the leaves' values of the trees that have it as their output. "
    "With the link identity the answer is the margin; with exp, exp(margin); with sigmoid, "
    "1 / (1 + exp(-margin)); with logistic, the "
    "second class has the probability 1 / (1 + exp(-margin)); with softmax, each class has "
    "exp(its margin) divided by the sum of those."
)
_EXTRA_RULES = {
    "offset": " Before the link, add the input with the index offset to each margin.",
    "exposure": " Multiply the answer by the input with the index exposure.",
    "quantiles": " The sorted margins are the quantiles, and prediction is an index in them.",
}
_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda margins: margins,
    "exp": np.exp,
    "sigmoid": special.expit,
    "logistic": lambda margins: special.expit(margins * [-1, 1]),
    "softmax": lambda margins: special.softmax(margins, axis=1),
}


def write(model: TreeModel, directory: str) -> None:
    """Writes `model` to `directory`, with one line for each tree so that it can be streamed."""
    target = model.output
    rule: dict[str, Any] = {"rule": _RULE + _MEAN}
    if isinstance(target, SumTarget):
        rule = {"rule": _RULE + _SUM, "link": target.link, "base": target.base}
        columns = [feature.column for feature in model.features]
        for name, column in (("offset", target.offset), ("exposure", target.exposure)):
            if column:
                rule |= {name: columns.index(column), "rule": rule["rule"] + _EXTRA_RULES[name]}
        if target.quantiles:
            rule |= {"quantiles": target.quantiles, "prediction": target.central_output}
            rule["rule"] += _EXTRA_RULES["quantiles"]
    if model.calibration:
        rule["rule"] += " Then apply calibration."
        if model.calibration.level:
            message = f"The trees in {FILE} give no interval. Its calibration says what to add."
            notices.warn("export_limit", message)
    header = {"format": FORMAT, **describe_mapping(model), **rule, "limits": [NUMBER_LIMIT]}
    with files.open_for_writing(files.join(directory, FILE)) as file:
        file.write(json.dumps(header)[:-1].encode() + b', "trees": [\n')
        for number, tree in enumerate(model.nodes, 1):
            described = _serialize_tree(model, tree)
            if isinstance(target, SumTarget):
                described["output"] = (number - 1) % target.outputs
            line = json.dumps(described, separators=(",", ":"), allow_nan=False)
            file.write(line.encode() + (b",\n" if number < len(model.nodes) else b"\n"))
        file.write(b"]}\n")


def _serialize_tree(model: TreeModel, tree: Nodes) -> dict[str, Any]:
    feature, left, thresholds = tree.feature, tree.left, tree.get_thresholds(model.features)
    categories: list[list[int] | None] = [None] * len(tree)
    for index in np.flatnonzero(tree.is_set).tolist():
        right = tree.get_right_category_mask(index, model.features[feature[index]])
        categories[index] = np.flatnonzero(~right).tolist()
    has_threshold = ~tree.is_leaf & ~tree.is_set & (thresholds < np.inf)
    values = model.output.convert_leaf_values(tree.compute_values(model.output))
    has_probabilities = model.classes and not isinstance(model.output, SumTarget)
    return {
        "input": feature.tolist(),
        "threshold": np.where(has_threshold, thresholds.astype(object), np.array(None)).tolist(),
        "categories": categories,
        "missing_left": (~tree.is_leaf & ~tree.missing_right).tolist(),
        "left": left.tolist(),
        "right": np.where(left < 0, -1, left + 1).tolist(),
        "rows": tree.count_rows().tolist(),
        "value": (values if has_probabilities else values[:, 0]).tolist(),
    }


def load_predictor(model: TreeModel, directory: str) -> Callable[[pa.Table], dict[str, np.ndarray]]:
    """Returns a predictor that follows the file's rule, and uses only the inputs of `model`."""

    def predict(rows: pa.Table) -> dict[str, np.ndarray]:
        inputs, count = build_feature_matrix(model.features, model.inputs.underived.read(rows)), 0
        with files.open_for_reading(files.join(directory, FILE)) as file:
            header = json.loads(file.readline() + b"]}")
            totals = [np.full((len(inputs), 1), base) for base in header.get("base", [0.0])]
            for line in file:
                if line.startswith(b'{"input"'):
                    tree, count = json.loads(line.rstrip(b",\n")), count + 1
                    output = tree.get("output", 0)
                    totals[output] = totals[output] + _traverse_tree(tree, inputs)
        total = np.hstack(totals)
        if "offset" in header:
            total += inputs[:, [header["offset"]]]
        total = _LINKS[header["link"]](total) if "link" in header else total / count
        if "exposure" in header:
            total *= inputs[:, [header["exposure"]]]
        if "quantiles" in header:
            total = np.sort(total)[:, [header["prediction"], *range(total.shape[1])]]
        return {"predictions": total}

    return predict


def _traverse_tree(tree: dict[str, Any], inputs: np.ndarray) -> np.ndarray:
    feature, missing_left, left, right = (
        np.array(tree[name]) for name in ("input", "missing_left", "left", "right")
    )
    threshold = np.array([np.inf if entry is None else entry for entry in tree["threshold"]])
    is_set = np.array([entry is not None for entry in tree["categories"]])
    node_categories = enumerate(tree["categories"])
    members = np.sort(
        [2**62, *(node << 32 | code for node, codes in node_categories for code in codes or ())]
    )
    node_indices, active_rows = np.zeros(len(inputs), np.int64), np.arange(len(inputs))
    while len(active_rows := active_rows[left[node_indices[active_rows]] >= 0]):
        current_nodes = node_indices[active_rows]
        values = inputs[active_rows, feature[current_nodes]]
        goes_left = np.where(
            np.isnan(values), missing_left[current_nodes], values <= threshold[current_nodes]
        )
        if (is_set_test := is_set[current_nodes] & ~np.isnan(values)).any():
            keys = current_nodes[is_set_test] << 32 | values[is_set_test].astype(np.int64)
            goes_left[is_set_test] = members[np.searchsorted(members, keys)] == keys
        node_indices[active_rows] = np.where(goes_left, left[current_nodes], right[current_nodes])
    return np.array(tree["value"])[node_indices].reshape(len(inputs), -1)
