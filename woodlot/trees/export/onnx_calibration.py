"""A model's calibration as nodes of an ONNX graph."""

import numpy as np

from woodlot.answers.calibration import Calibration, Curve
from woodlot.trees.export.onnx_graph import Graph


def add_calibration(graph: Graph, calibration: Calibration, raw: str) -> str:
    """Adds nodes that calibrate the probabilities `raw`, and returns their output's name."""
    is_binary = len(calibration.curves) == 1
    columns = [
        graph.add(
            "Unsqueeze",
            add_interpolation(graph, curve, graph.add("Gather", raw, index, axis=1)),
            [1],
        )
        for index, curve in enumerate(calibration.curves, int(is_binary))
    ]
    if is_binary:
        return graph.add("Concat", graph.add("Sub", 1.0, columns[0]), columns[0], axis=1)
    probabilities = graph.add("Concat", *columns, axis=1)
    return graph.add("Div", probabilities, graph.add("ReduceSum", probabilities, [1]))


def add_interval_bounds(graph: Graph, calibration: Calibration, prediction: str) -> list[str]:
    """Adds the outputs "lower" and "upper" around `prediction`, and returns their names."""
    minimum = 0.0 if calibration.never_negative else -np.inf
    return [
        graph.add(
            "Max",
            graph.add("Add", prediction, add_interpolation(graph, curve, prediction)),
            minimum,
            out=name,
        )
        for name, curve in zip(("lower", "upper"), calibration.curves, strict=True)
    ]


def add_interpolation(graph: Graph, curve: Curve, values: str) -> str:
    """Adds nodes that evaluate `curve` at `values`. Its `y` may have a column for each output."""
    values = graph.add("Min", graph.add("Max", values, curve.x[0]), curve.x[-1])
    passed = graph.add(
        "GreaterOrEqual", graph.add("Unsqueeze", values, [1]), np.r_[curve.x[1:-1], np.inf]
    )
    counted = graph.add("Cast", passed, to=graph.onnx.TensorProto.INT64)
    segment = graph.add("ReduceSum", counted, [1], keepdims=0)
    x, run, y, rise = (
        graph.add("Gather", table, segment)
        for table in (curve.x, np.diff(curve.x), curve.y, np.diff(curve.y, axis=0))
    )
    fraction = graph.add("Div", graph.add("Sub", values, x), run)
    if curve.y.ndim > 1:
        fraction = graph.add("Unsqueeze", fraction, [1])
    return graph.add("Add", y, graph.add("Mul", fraction, rise))
