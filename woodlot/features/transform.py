"""The fitted features of a model, which compute each new row's values from that row alone."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from woodlot.features.definitions import Definition, deserialize_definitions, serialize_definitions
from woodlot.features.kinds import KINDS
from woodlot.features.kinds.base import Batch, Compute, Rows, State
from woodlot.features.kinds.columns import RawColumn, restore_raw_feature
from woodlot.schemas.columns import Column
from woodlot.trees.binning.features import Feature
from woodlot.trees.export.onnx_graph import Graph


class FeatureTransform:
    def __init__(
        self, columns: Sequence[Column], definitions: Sequence[Definition], states: Sequence[State]
    ) -> None:
        """`definitions` are in the order of `sort_with_operands`, and each has one of `states`."""
        self.columns = {column.name: column for column in columns}
        self.definitions, self.states = definitions, states
        self.indices = {definition: index for index, definition in enumerate(definitions)}

    @property
    def raw_features(self) -> dict[Definition, Feature]:
        """The features that are read directly from a column."""
        return {
            definition: restore_raw_feature(definition, state)
            for definition, state in zip(self.definitions, self.states, strict=True)
            if definition.kind == RawColumn.name
        }

    def compute_values(self, rows: Rows) -> np.ndarray:
        """Returns a matrix with a row for each definition, and a column for each of `rows`."""
        row_count = len(next(iter(rows.values()))) if isinstance(rows, dict) else rows.num_rows
        values = np.empty((len(self.definitions), row_count))
        for span, compute in self._steps:
            values[span] = compute(values, rows)
        return values

    @cached_property
    def _steps(self) -> list[tuple[slice, Compute]]:
        steps, start = [], 0
        for (_, kind), group in groupby(self.definitions, lambda item: (item.depth, item.kind)):
            definitions = list(group)
            span = slice(start, start := start + len(definitions))
            operands = [[self.indices[name] for name in item.operands] for item in definitions]
            batch = Batch(definitions, self.states[span], operands, self.columns)
            steps.append((span, KINDS[kind].compile(batch)))
        return steps

    def add_onnx_nodes(self, graph: Graph) -> dict[Definition, str]:
        """Adds nodes that compute every feature to `graph`, and returns their outputs' names."""
        names: dict[Definition, str] = {}
        for definition, state in zip(self.definitions, self.states, strict=True):
            operands = [names[operand] for operand in definition.operands]
            kind = KINDS[definition.kind]
            names[definition] = kind.add_onnx_nodes(
                graph, definition, state, operands, self.columns
            )
        return names

    def to_document(self) -> dict[str, Any]:
        """Returns the definitions and states, as JSON values and NumPy arrays."""
        return {"definitions": serialize_definitions(self.definitions), "states": self.states}

    @classmethod
    def from_document(cls, columns: Sequence[Column], stored: dict[str, Any]) -> "FeatureTransform":
        """The inverse of `to_document`."""
        return cls(columns, deserialize_definitions(stored["definitions"]), stored["states"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_steps"}
