"""A Treelite checkpoint, in its version 4 format.

Treelite's builder takes a call for each node, which is minutes for a large model, so whole
arrays are written here. Treelite then reads the file back, and its predictor is the check.
"""

import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.store import files
from woodlot.trees.binning.features import build_feature_matrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.export.mapping import NUMBER_LIMIT, describe_mapping
from woodlot.trees.model import TreeModel

FILE, MAPPING_FILE = "model.treelite", "model.treelite.json"

_FLOAT64, _AT_MOST = 3, 3
_BINARY, _REGRESSOR, _CLASSIFIER = 0, 1, 2
_LEAF, _NUMBER_TEST, _SET_TEST = 0, 1, 2
POSTPROCESSORS = {
    "identity": "identity",
    "exp": "exponential",
    "logistic": "sigmoid",
    "sigmoid": "sigmoid",
    "softmax": "softmax",
}
"""Treelite's name for each link."""


def write(model: TreeModel, directory: str) -> None:
    """Writes `model` to `FILE` in `directory`."""
    trees, target = len(model.nodes), model.output
    if isinstance(target, SumTarget):
        base, leaf_width, postprocessor = target.base, 1, POSTPROCESSORS[target.link]
        outputs = [number % len(base) for number in range(trees)]
    else:
        leaf_width = max(1, len(model.classes))
        base, outputs = (0.0,) * leaf_width, [-1 if leaf_width > 1 else 0] * trees
        postprocessor = "identity_multiclass" if leaf_width > 1 else "identity"
    task = _BINARY if _is_binary(model) else _CLASSIFIER if len(base) > 1 else _REGRESSOR
    averaged = not isinstance(target, SumTarget)
    with files.open_for_writing(files.join(directory, FILE)) as file:
        file.write(struct.pack("<3i2BQ", 4, 0, 0, _FLOAT64, _FLOAT64, trees))
        file.write(struct.pack("<iB?i", len(model.features), task, averaged, 1))
        for values in ([len(base)], [1, leaf_width], [0] * trees, outputs):
            _write_array(file, values, "<i4")
        _write_array(file, list(postprocessor.encode()), "u1")
        file.write(struct.pack("<2f", 1, 1))
        _write_array(file, base, "<f8")
        _write_array(file, list(b"{}"), "u1")
        file.write(struct.pack("<i", 0))
        for tree in model.nodes:
            _write_tree(file, model, tree)
    described = {**describe_mapping(model), "limits": _describe_limits(model)}
    if _is_binary(model):
        described["outputs"]["value"] = "the probability of the second of classes"
    files.write_json(files.join(directory, MAPPING_FILE), described)


def _is_binary(model: TreeModel) -> bool:
    """Whether two classes have one output, as Treelite's readers expect of boosted trees."""
    return isinstance(model.output, SumTarget) and model.output.link == "logistic"


def load_predictor(model: TreeModel, directory: str) -> Callable[[pa.Table], dict[str, np.ndarray]]:
    """Returns a function that predicts a canonical table with the export in `directory`."""
    import treelite

    address = files.join(directory, FILE)
    if files.is_local(address):
        loaded = treelite.Model.deserialize(address)
    else:
        loaded = treelite.Model.deserialize_bytes(files.read_bytes(address))

    def predict(rows: pa.Table) -> dict[str, np.ndarray]:
        inputs = build_feature_matrix(model.features, model.inputs.underived.read(rows))
        predictions = treelite.gtil.predict(loaded, inputs, nthread=1).reshape(rows.num_rows, -1)
        return {
            "predictions": np.hstack([1 - predictions, predictions])
            if _is_binary(model)
            else predictions
        }

    return predict


def _describe_limits(model: TreeModel) -> list[str]:
    limits = [NUMBER_LIMIT, "Give the inputs as float64: float32 can cross a threshold."]
    if model.calibration:
        limits.append("Treelite's output is not calibrated. Apply calibration before all else.")
        limitation = (
            "no interval" if model.calibration.level else "the probabilities before calibration"
        )
        notices.warn(
            "export_limit",
            f"Treelite gives {limitation}. {MAPPING_FILE} says what to apply; ONNX has it built "
            f"in.",
        )
    if model.threshold is not None:
        limits.append("Treelite gives probabilities only. Apply the threshold in outputs yourself.")
        notices.note(
            "export_limit",
            f"Treelite cannot hold the threshold of {model.threshold:.4g}. "
            f"{MAPPING_FILE} says how to apply it.",
        )
    return limits


def _write_array(file: IO[bytes], values: Any, dtype: str) -> None:
    flat = np.ascontiguousarray(values, dtype).ravel()
    file.write(struct.pack("<Q", flat.size))
    file.write(flat.tobytes())


def _write_spans(file: IO[bytes], lengths: np.ndarray) -> None:
    ends = np.cumsum(lengths)
    _write_array(file, ends - lengths, "<u8")
    _write_array(file, ends, "<u8")


def _write_tree(file: IO[bytes], model: TreeModel, tree: Nodes) -> None:
    leaf, is_set, feature, left = tree.is_leaf, tree.is_set, tree.feature, tree.left
    predictions = model.output.convert_leaf_values(tree.get_leaf_values(model.output))
    scalars, vectors = np.zeros(len(tree)), predictions.shape[1] > 1
    if not vectors:
        scalars[leaf] = predictions[:, 0]
    lists, lengths = [np.empty(0)], np.zeros(len(tree), np.int64)
    lists_right = np.zeros(len(tree), bool)
    for index in np.flatnonzero(is_set).tolist():
        codes, lists_right[index] = tree.get_smaller_category_set(
            index, model.features[feature[index]]
        )
        lists.append(codes)
        lengths[index] = len(codes)

    file.write(struct.pack("<i?", len(tree), bool(is_set.any())))
    _write_array(file, np.where(leaf, _LEAF, np.where(is_set, _SET_TEST, _NUMBER_TEST)), "i1")
    for links in (left, np.where(leaf, -1, left + 1), feature):
        _write_array(file, links, "<i4")
    _write_array(file, ~leaf & ~tree.missing_right, "u1")
    _write_array(file, scalars, "<f8")
    _write_array(file, tree.get_thresholds(model.features), "<f8")
    _write_array(file, np.where(leaf | is_set, 0, _AT_MOST), "i1")
    _write_array(file, lists_right, "u1")
    _write_array(file, predictions if vectors else [], "<f8")
    _write_spans(file, leaf * predictions.shape[1] * vectors)
    _write_array(file, np.concatenate(lists), "<u4")
    _write_spans(file, lengths)
    _write_array(file, tree.count_rows(), "<u8")
    _write_array(file, np.ones(len(tree)), "u1")
    for _ in range(4):  # No sums of hessians and no gains, nor marks for having them.
        _write_array(file, [], "u1")
    file.write(struct.pack("<2i", 0, 0))
