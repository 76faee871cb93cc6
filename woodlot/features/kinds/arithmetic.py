"""The sum, difference, product or ratio of two features."""

from collections.abc import Mapping, Sequence

import numpy as np

from woodlot.features.definitions import Definition
from woodlot.features.kinds.base import Batch, Compute, FeatureKind, Rows, State
from woodlot.schemas.columns import Column
from woodlot.trees.export.onnx_graph import Graph

OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_ONNX_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


class Arithmetic(FeatureKind):
    """The argument is a key of `OPERATORS`. As in IEEE 754, 1 / 0 is infinite and 0 / 0 missing."""

    name = "arithmetic"

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        left, right = (
            f"({name})" if operand.kind == self.name else name
            for operand, name in zip(definition.operands, operand_names, strict=True)
        )
        return f"{left} {definition.argument[0]} {right}"

    def compile(self, batch: Batch) -> Compute:
        symbols = np.array([definition.argument[0] for definition in batch.definitions])
        left, right = batch.get_operand_rows(0), batch.get_operand_rows(1)
        steps = [
            (OPERATORS[symbol], mask := symbols == symbol, left[mask], right[mask])
            for symbol in np.unique(symbols).tolist()
        ]

        def compute(values: np.ndarray, rows: Rows) -> np.ndarray:
            results = np.empty((len(symbols), values.shape[1]))
            with np.errstate(all="ignore"):
                for operator, mask, left_rows, right_rows in steps:
                    # Adding 0.0 turns -0.0 into 0.0, which as a divisor gives another infinity.
                    results[mask] = operator(values[left_rows], values[right_rows] + 0.0)
            return results

        return compute

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        left, right = operands
        right = graph.add("Where", graph.add("Equal", right, 0.0), 0.0, right)
        return graph.add(_ONNX_OPERATORS[str(definition.argument[0])], left, right)
