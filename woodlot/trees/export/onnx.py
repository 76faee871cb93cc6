"""An ONNX model that takes the raw columns, and gives the prediction and the probabilities."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import __version__
from woodlot.answers.tables import format_quantile_name
from woodlot.data.types.zones import to_wall_clock
from woodlot.errors import InputError, import_extra
from woodlot.store import files
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.sums import SumTarget, get_offset_columns
from woodlot.trees.ensemble.target import Target
from woodlot.trees.export.mapping import NUMBER_LIMIT, describe_outputs
from woodlot.trees.export.onnx_calibration import add_calibration, add_interval_bounds
from woodlot.trees.export.onnx_graph import ML, NO_TIME, Graph, declare_input
from woodlot.trees.export.source import ExportSource, TreeSet

FILE = "model.onnx"
_AT_MOST, _MEMBER = 0, 6
_MAX_BYTES = 2**31 - 2**26
_BYTES_PER_NODE = 24
_BATCH_VALUES = 2**23


def write(model: ExportSource, directory: str) -> None:
    """Writes `model` to `FILE` in `directory`."""
    onnx = import_extra("onnx", "onnx", "Exporting to ONNX")
    _validate_size(sum(map(len, model.nodes)) * _BYTES_PER_NODE)
    helper, tensor_types = onnx.helper, onnx.TensorProto
    graph = Graph(onnx, {column.name for column in model.columns})
    predictions, calibration = model.add_onnx_predictions(graph), model.calibration
    if model.classes:
        predictions = (
            add_calibration(graph, calibration, predictions) if calibration else predictions
        )
        labels = np.array(model.classes, object if isinstance(model.classes[0], str) else None)
        label = graph.add(
            "Gather", labels, _add_decision(graph, model, predictions), out="prediction"
        )
        results = [
            (label, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
            (
                graph.add("Identity", predictions, out="probabilities"),
                tensor_types.DOUBLE,
                ["rows", len(labels)],
            ),
        ]
    else:
        levels = model.output.quantiles if isinstance(model.output, SumTarget) else ()
        numbers = [
            graph.add("Gather", predictions, index, axis=1, out=name)
            for index, name in enumerate(["prediction", *map(format_quantile_name, levels)])
        ]
        numbers += add_interval_bounds(graph, calibration, numbers[0]) if calibration else ()
        results = [(output_name, tensor_types.DOUBLE, ["rows"]) for output_name in numbers]
    built = helper.make_model(
        helper.make_graph(
            graph.nodes,
            model.family,
            [declare_input(graph, column) for column in model.columns],
            [helper.make_tensor_value_info(*result) for result in results],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(ML, 5)],
        ir_version=10,
        producer_name="woodlot",
        producer_version=__version__,
        doc_string=NUMBER_LIMIT,
    )
    described = {"spec": model.inputs.to_json(), "outputs": describe_outputs(model)}
    properties = {name: json.dumps(value) for name, value in described.items()}
    helper.set_model_props(built, {"model_digest": model.digest, **properties})
    files.write_bytes(files.join(directory, FILE), built.SerializeToString())


def _add_smoothing(graph: Graph, target: Target, fractions: str) -> str:
    if not target.smoothing:
        return fractions
    scaled = graph.add("Mul", fractions, 1 - target.smoothing)
    return graph.add("Add", scaled, target.smoothing * np.array(target.prior))


def _validate_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise InputError(
            f"The model would take {size / 2**30:.1f} GB as ONNX, which holds at most 2 GB.\n"
            "Train fewer or smaller trees, or export to Treelite."
        )


def add_tree_predictions(graph: Graph, model: TreeSet, features: str) -> str:
    """Adds the ensemble's nodes. An ONNX leaf adds to one output, so mixed leaves use a table."""
    trees, width, output = model.nodes, model.output.width, model.output
    if isinstance(output, SumTarget):
        margins = _add_offsets(
            graph, model, output, features, add_tree_margins(graph, model, output, features)
        )
        return _add_quantiles(graph, output, add_link(graph, output.link, margins))
    if width == 1:
        values = [tree.get_leaf_values(output)[:, 0] for tree in trees]
        sums = _add_ensemble(
            graph,
            model,
            features,
            1,
            [np.zeros(len(tree_values)) for tree_values in values],
            values,
        )
        mean = graph.add("Div", sums, float(len(trees)))
        if not output.classes:
            return graph.add("Add", graph.add("Mul", mean, output.unit), output.centre)
        both = [graph.add("Sub", 1.0, mean), mean][: len(output.classes)]
        return _add_smoothing(graph, output, graph.add("Concat", *both, axis=1))
    leaf_words = [tree.cut[tree.is_leaf] for tree in trees]
    mixed = sum(int((tree_values >= width).sum()) for tree_values in leaf_words)
    if not mixed:
        sums = _add_ensemble(
            graph,
            model,
            features,
            width,
            leaf_words,
            [np.ones(len(tree_values)) for tree_values in leaf_words],
        )
    else:  # Each tree selects a row of a table of class fractions, pure leaves first.
        _validate_size(sum(map(len, trees)) * _BYTES_PER_NODE + 4 * mixed * width)
        table, rows, used = [np.eye(width, dtype=np.float32)], [], width
        for tree, tree_words in zip(trees, leaf_words, strict=True):
            table.append(tree.get_leaf_values(output)[tree_words >= width].astype(np.float32))
            rows.append(
                np.where(tree_words < width, tree_words, used + np.cumsum(tree_words >= width) - 1)
            )
            used += len(table[-1])
        output_indices = [
            np.full(len(tree_words), number) for number, tree_words in enumerate(leaf_words)
        ]
        tensor_types = graph.onnx.TensorProto
        table_rows = _add_ensemble(graph, model, features, len(trees), output_indices, rows)
        fractions = graph.add(
            "Gather", np.vstack(table), graph.add("Cast", table_rows, to=tensor_types.INT64)
        )
        sums = graph.add(
            "ReduceSum", graph.add("Cast", fractions, to=tensor_types.DOUBLE), [1], keepdims=0
        )
    return _add_smoothing(graph, output, graph.add("Div", sums, graph.add("ReduceSum", sums, [1])))


def add_tree_margins(graph: Graph, model: TreeSet, target: SumTarget, features: str) -> str:
    """Adds nodes that sum the trees of `model` on the matrix `features`, and the base margins."""
    values = [
        target.convert_leaf_values(tree.get_leaf_values(target))[:, 0] for tree in model.nodes
    ]
    output_indices = [
        np.full(len(tree_values), number % target.outputs)
        for number, tree_values in enumerate(values)
    ]
    sums = _add_ensemble(graph, model, features, target.outputs, output_indices, values)
    return graph.add("Add", sums, np.array(target.base))


def _add_offsets(
    graph: Graph, model: TreeSet, target: SumTarget, features: str, margins: str
) -> str:
    for name in get_offset_columns(target):
        index = [feature.column for feature in model.features].index(name)
        values = graph.add("Gather", features, [index], axis=1)
        margins = graph.add(
            "Add", margins, graph.add("Log", values) if name == target.exposure else values
        )
    return margins


def _add_quantiles(graph: Graph, target: SumTarget, values: str) -> str:
    """Adds the nodes of `SumTarget.arrange_quantiles`."""
    if not target.quantiles:
        return values
    ordered = graph.add("TopK", values, [target.outputs], axis=1, largest=0)
    graph.nodes[-1].output.append(f"{ordered} indices")
    return graph.add("Gather", ordered, [target.central_output, *range(target.outputs)], axis=1)


def add_link(graph: Graph, link: str, margins: str) -> str:
    """Adds nodes that convert `margins` to predictions, and returns their output's name."""
    if link == "logistic":
        return graph.add("Sigmoid", graph.add("Mul", margins, np.array([-1.0, 1.0])))
    operators = {"identity": "Identity", "exp": "Exp", "sigmoid": "Sigmoid", "softmax": "Softmax"}
    return graph.add(operators[link], margins)


def _add_ensemble(
    graph: Graph,
    model: TreeSet,
    features: str,
    width: int,
    targets: list[np.ndarray],
    weights: list[np.ndarray],
) -> str:
    """Adds a TreeEnsemble in which each leaf adds its weight to one of `width` targets."""
    lists: dict[str, list[np.ndarray]] = defaultdict(list)
    members: list[Any] = []
    roots, splits, leaves = [], 0, 0
    for tree in model.nodes:
        leaf, feature = tree.is_leaf, tree.feature
        onnx_indices = np.where(leaf, leaves + np.cumsum(leaf), splits + np.cumsum(~leaf)) - 1
        # A tree that is one leaf still needs a split: both sides lead to the leaf.
        split_indices = np.flatnonzero(~leaf) if len(tree) > 1 else np.zeros(1, np.int64)
        true_is_right = np.zeros(len(tree), bool)
        for index in np.flatnonzero(tree.is_set).tolist():
            codes, true_is_right[index] = tree.get_smaller_category_set(
                index, model.features[feature[index]]
            )
            members += [codes, [np.nan]]
        for branch, right in (("true", true_is_right), ("false", ~true_is_right)):
            child = np.maximum(0, tree.left + right)[split_indices]
            lists[f"nodes_{branch}nodeids"].append(onnx_indices[child])
            lists[f"nodes_{branch}leafs"].append(leaf[child])
        lists["nodes_featureids"].append(np.maximum(0, feature[split_indices]))
        lists["nodes_missing_value_tracks_true"].append(
            (tree.missing_right == true_is_right)[split_indices]
        )
        lists["modes"].append(np.where(tree.is_set, _MEMBER, _AT_MOST)[split_indices])
        lists["splits"].append(tree.get_thresholds(model.features)[split_indices])
        roots.append(splits)
        splits, leaves = splits + len(split_indices), leaves + int(leaf.sum())
    attributes = {name: np.concatenate(arrays) for name, arrays in lists.items()}
    tensors = {
        "nodes_modes": graph.create_tensor(attributes.pop("modes"), np.uint8),
        "nodes_splits": graph.create_tensor(attributes.pop("splits"), np.float64),
        "leaf_weights": graph.create_tensor(np.concatenate(weights), np.float64),
    }
    if members:
        tensors["membership_values"] = graph.create_tensor(np.concatenate(members), np.float64)
    attributes["leaf_targetids"] = np.concatenate(targets)
    out = graph.add(
        "TreeEnsemble", features, domain=ML, n_targets=width, tree_roots=roots, **tensors
    )
    for name, values in attributes.items():  # The helper would check each element's type.
        attribute = graph.nodes[-1].attribute.add(name=name, type=graph.onnx.AttributeProto.INTS)
        attribute.ints.extend(values.astype(np.int64).tolist())
    return out


def _add_decision(graph: Graph, model: ExportSource, probabilities: str) -> str:
    if model.threshold is None or model.positive is None:
        return graph.add("ArgMax", probabilities, axis=1, keepdims=0)
    is_positive = np.arange(len(model.classes)) == model.positive
    others = graph.add("Where", is_positive, -1.0, probabilities)
    probability = graph.add("Gather", probabilities, model.positive, axis=1)
    is_above_threshold = graph.add("GreaterOrEqual", probability, float(model.threshold))
    return graph.add(
        "Where", is_above_threshold, model.positive, graph.add("ArgMax", others, axis=1, keepdims=0)
    )


def build_inputs(model: ExportSource, rows: pa.Table) -> dict[str, np.ndarray]:
    """Returns the graph's inputs from `rows`, a table in canonical types."""
    inputs = {}
    for column in model.columns:
        values = rows[column.name]
        if column.parsed_type == "category":
            inputs[column.name] = values.fill_null("").to_numpy()
        elif column.type == "datetime":
            inputs[column.name] = (
                to_wall_clock(values).cast(pa.int64()).fill_null(NO_TIME).to_numpy()
            )
        else:
            inputs[column.name] = Feature(column.name).extract_values(rows)
    return inputs


def import_runtime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", "onnx", "Checking an ONNX export")


def load_predictor(
    model: ExportSource, directory: str
) -> Callable[[pa.Table], dict[str, np.ndarray]]:
    """Returns a function that predicts a canonical table with the export in `directory`."""
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    content = files.read_bytes(files.join(directory, FILE))
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    step = max(1, _BATCH_VALUES // (len(model.nodes) * model.output.width))

    def predict(rows: pa.Table) -> dict[str, np.ndarray]:
        starts = range(0, rows.num_rows, step)
        batches = [
            session.run(None, build_inputs(model, rows.slice(start, step))) for start in starts
        ]
        results: list[Any] = [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]
        if model.classes:
            return {"labels": results[0], "predictions": results[1]}
        return {"predictions": np.column_stack(results)}

    return predict
