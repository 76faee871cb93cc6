"""Discretises features into buckets, and combinations of buckets into cells."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import mix, sample_row_indices
from woodlot.features.definitions import Definition
from woodlot.features.kinds.base import Batch, Compute, FeatureKind, Rows, State, TrainingRows
from woodlot.schemas.columns import Column
from woodlot.trees.binning import edges
from woodlot.trees.export.onnx_graph import ML, Graph

_SAMPLE_ROWS = 30_000
_KEY_BITS = 50
"""Keys are exact in a float64, and leave an int64 room for the number of their feature."""


def compute_edges(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Returns the edges of at most `bin_count` quantile bins, from a sample of `values`."""
    sample = values[sample_row_indices(len(values), _SAMPLE_ROWS)].astype(np.float64)
    return edges.compute_numeric_edges(edges.sort_column(sample)[0], bin_count)


class Bucket(FeatureKind):
    """The operand's bin from 1, or 0 if it is missing.

    The argument is the maximum bin count, or 0 if the operand is a category's code.
    """

    name, is_cached = "bucket", True

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        return operand_names[0]

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        if not (bin_count := int(definition.argument[0] or 0)):
            return {}
        return {"edges": compute_edges(training.get_values(definition.operands[0]), bin_count)}

    def compile(self, batch: Batch) -> Compute:
        operand_rows = batch.get_operand_rows(0)
        binned = [(index, state["edges"]) for index, state in enumerate(batch.states) if state]

        def compute(values: np.ndarray, rows: Rows) -> np.ndarray:
            buckets = values[operand_rows].astype(np.float64, copy=False)
            is_missing = np.isnan(buckets)
            for index, bin_edges in binned:
                buckets[index] = bin_edges.searchsorted(buckets[index])
            return np.where(is_missing, 0, buckets + 1).astype(np.int32)

        return compute

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        index = operands[0]
        if state:
            column = graph.add("Unsqueeze", index, [1])
            is_above = graph.add("Greater", column, np.r_[state["edges"], np.inf])
            counted = graph.add("Cast", is_above, to=graph.onnx.TensorProto.DOUBLE)
            index = graph.add("ReduceSum", counted, [1], keepdims=0)
        return graph.add(
            "Where", graph.add("IsNaN", operands[0]), 0.0, graph.add("Add", index, 1.0)
        )


class Cell(FeatureKind):
    """The index of the operands' combination among those of training, or their count if it is new.

    A combination's key is a linear hash of its buckets.
    """

    name, is_cached = "cell", True

    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        leading_names = ", ".join(operand_names[:4])
        return leading_names + f" and {len(operand_names) - 4} more" * (len(operand_names) > 4)

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        return self._encode(definition, training)[0]

    def fit_transform(self, definition: Definition, training: TrainingRows) -> np.ndarray:
        return self._encode(definition, training)[1]

    def _encode(self, definition: Definition, training: TrainingRows) -> tuple[State, np.ndarray]:
        buckets = [training.get_values(operand) for operand in definition.operands]
        # A new row's bucket may exceed the training maximum by an empty bin or two.
        limit = 2**_KEY_BITS // sum(2 * int(bucket.max()) + 2 for bucket in buckets)
        hashes = mix(np.arange(len(buckets), dtype=np.uint64)) % np.uint64(limit)
        factors = hashes.astype(np.int64) | 1
        keys = np.zeros(len(buckets[0]), np.int64)
        for factor, bucket in zip(factors, buckets, strict=True):
            keys += factor * bucket
        encoded = pa.array(keys).dictionary_encode()
        distinct = encoded.dictionary.to_numpy()
        ranks = distinct.argsort().argsort().astype(np.int32)
        return {"factors": factors, "keys": np.sort(distinct)}, ranks[encoded.indices.to_numpy()]

    def compile(self, batch: Batch) -> Compute:
        bucket_rows = np.unique(np.concatenate(batch.operand_indices))
        factors = np.zeros((len(batch.states), len(bucket_rows)))
        for row, indices, state in zip(factors, batch.operand_indices, batch.states, strict=True):
            row[bucket_rows.searchsorted(indices)] = state["factors"]
        # One sorted array serves the whole batch, with each feature's keys in a range of its own.
        prefixes = np.arange(len(factors))[:, None] << _KEY_BITS
        tables = [state["keys"] + prefixes[index] for index, state in enumerate(batch.states)]
        all_keys = np.concatenate([*tables, [np.iinfo(np.int64).max]])
        sizes = np.array([[len(table)] for table in tables])
        starts = np.cumsum(sizes, axis=0) - sizes

        def compute(values: np.ndarray, rows: Rows) -> np.ndarray:
            keys = (factors @ values[bucket_rows]).astype(np.int64) + prefixes  # Exact integers.
            indices = all_keys.searchsorted(keys)
            return np.where(all_keys[indices] == keys, indices - starts, sizes)

        return compute

    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        tensor_types, keys = graph.onnx.TensorProto, state["keys"]
        factors = zip(operands, state["factors"].tolist(), strict=True)
        total = graph.add(
            "Sum", *(graph.add("Mul", name, float(factor)) for name, factor in factors)
        )
        index = graph.add(
            "LabelEncoder",
            graph.add("Cast", total, to=tensor_types.INT64),
            domain=ML,
            keys_tensor=graph.create_tensor(keys, np.int64),
            values_tensor=graph.create_tensor(np.arange(len(keys)), np.int64),
            default_tensor=graph.create_tensor([len(keys)], np.int64),
        )
        return graph.add("Cast", index, to=tensor_types.DOUBLE)
