"""Features that are read from one column: as a tree reads it, or as one ordered number."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from woodlot.data.types.zones import get_arrow_type, to_wall_clock
from woodlot.features.definitions import Definition
from woodlot.features.kinds.base import Batch, Compute, FeatureKind, Rows, State, TrainingRows
from woodlot.schemas.columns import Column
from woodlot.trees.binning import edges
from woodlot.trees.binning.features import Feature, create_features
from woodlot.trees.binning.statistics import BinningStatistics
from woodlot.trees.export.onnx_graph import Graph, add_missing_date_mask, encode_feature
from woodlot.trees.limits import Bins

_BINS = Bins(255, 255)
_MICROSECONDS_PER_DAY = 86_400e6


def fit_raw_features(training: TrainingRows) -> dict[Definition, Feature]:
    """Returns the features that a tree model would read from the columns, with their bins."""

    def fit() -> dict[Definition, Feature]:
        unfitted = create_features(list(training.columns.values()))
        sample = edges.sample_rows(training.rows.num_rows, len(unfitted))
        features = BinningStatistics.from_table(training.rows, unfitted, sample).fit(
            unfitted, _BINS
        )
        return {
            Definition(RawColumn.name, (feature.column, feature.part)): feature
            for feature in features
        }

    raw_features: dict[Definition, Feature] = training.memoize(RawColumn.name, fit)
    return raw_features


def restore_raw_feature(definition: Definition, state: State) -> Feature:
    """Returns the feature that `RawColumn.fit` stored as `state`."""
    (column, part), categories = definition.argument, state["categories"]
    categories = None if categories is None else tuple(categories)
    return Feature(str(column), str(part) if part else None, categories, state["edges"])


def _extract_values(feature: Feature, rows: Rows) -> np.ndarray | list[float | None]:
    if isinstance(rows, dict):
        return feature.encode_cells(rows[feature.column])
    return feature.extract_values(rows)


class RawColumn(FeatureKind):
    """A number, a category's code or a part of a date. The argument is (column, part)."""

    name, is_cached = "column", True

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return ".".join(str(name) for name in definition.argument if name is not None)

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        feature = fit_raw_features(training)[definition]
        return {"categories": feature.categories, "edges": feature.edges}

    def compile(self, batch: Batch) -> Compute:
        features = list(map(restore_raw_feature, batch.definitions, batch.states))
        return lambda _, rows: np.array([_extract_values(item, rows) for item in features], float)

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        feature = restore_raw_feature(definition, state)
        return graph.add("Reshape", encode_feature(graph, feature, columns[feature.column]), [-1])


class Ordinal(FeatureKind):
    """A date as days since 1970, or a category's rank among all that training saw."""

    name, is_cached = "ordinal", True

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return str(definition.argument[0])

    def compile(self, batch: Batch) -> Compute:
        columns = [batch.columns[definition.source_columns[0]] for definition in batch.definitions]
        features = [Feature(column.name, categories=column.categories) for column in columns]

        def extract(column: Column, feature: Feature, rows: Rows) -> object:
            if column.type != "datetime":
                return _extract_values(feature, rows)
            times = rows[column.name]
            times = (
                pa.chunked_array([times], get_arrow_type(column))
                if isinstance(times, list)
                else times
            )
            microseconds = to_wall_clock(times).cast(pa.int64())
            return microseconds.cast(pa.float64(), safe=False).to_numpy() / _MICROSECONDS_PER_DAY

        pairs = list(zip(columns, features, strict=True))
        return lambda _, rows: np.array([extract(*pair, rows) for pair in pairs], float)

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        column = columns[definition.source_columns[0]]
        if column.type != "datetime":
            feature = Feature(column.name, categories=column.categories)
            return graph.add("Reshape", encode_feature(graph, feature, column), [-1])
        microseconds = graph.add("Cast", column.name, to=graph.onnx.TensorProto.DOUBLE)
        days = graph.add("Div", microseconds, _MICROSECONDS_PER_DAY)
        return graph.add("Where", add_missing_date_mask(graph, column), np.nan, days)
