"""Encodes the table, one fixed row range per task, and stores each as a shuffled partition."""

from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from woodlot.data.hashing import mix, mix_seed
from woodlot.data.labels import find_class_indices
from woodlot.data.table import Table
from woodlot.data.types.text import to_floats
from woodlot.learning.masks import PartMasks
from woodlot.linear.features import selection
from woodlot.linear.features.encoder import Encoder
from woodlot.linear.features.targets import TargetTransform
from woodlot.linear.features.vocabulary import Keys
from woodlot.linear.storage.arrays import StoredArray, find_unique_keys
from woodlot.store import files


class Rows(NamedTuple):
    """Compressed sparse rows: the arrays that every kernel takes first."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray
    offsets: np.ndarray
    """What each row adds to its margin, or empty."""

    def take(self, row_indices: np.ndarray) -> "Rows":
        """Return the rows at `row_indices`, in that order."""
        lengths = self.starts[row_indices + 1] - self.starts[row_indices]
        starts = np.append(0, lengths.cumsum())
        columns, values = (
            selection.gather_ranges(array, self.starts[row_indices], starts)
            if len(array)
            else array
            for array in (self.columns, self.values)
        )
        return Rows(
            starts,
            columns,
            values,
            *(array[row_indices] if len(array) else array for array in self[3:]),
        )


@dataclass(frozen=True)
class StoredRows:
    starts: StoredArray
    columns: StoredArray
    values: StoredArray
    """Empty if all values are 1, as with categories."""
    targets: StoredArray
    row_weights: StoredArray
    offsets: StoredArray

    @classmethod
    def write(cls, file: IO[bytes], address: str, rows: Rows) -> "StoredRows":
        """Append `rows` to `file`, whose final path is `address`, and return their handle."""
        starts, labels = rows.starts.astype(np.uint32), map(_downcast_to_uint8, rows[3:])
        arrays = (starts, rows.columns, rows.values, *labels)
        return cls(
            *(
                StoredArray.write(file, address, array, f"<{array.dtype.str[1:]}")
                for array in arrays
            )
        )

    def read(self) -> Rows:
        """Return the rows, with `starts` rebased to 0."""
        labels = (
            array.read().astype(np.float64)
            for array in (self.targets, self.row_weights, self.offsets)
        )
        starts = self.starts.read().astype(np.int64)
        return Rows(starts - starts[0], self.columns.read(), self.values.read(), *labels)

    def slice_rows(self, start: int, end: int) -> "StoredRows":
        """Return a handle on the rows from `start` up to, but excluding, `end`."""
        starts = self.starts.slice_elements(start, end + 1)
        span = starts.read()[[0, -1]].tolist()
        labels = (
            array.slice_elements(start, end)
            for array in (self.targets, self.row_weights, self.offsets)
        )
        return StoredRows(
            starts, self.columns.slice_elements(*span), self.values.slice_elements(*span), *labels
        )


def _downcast_to_uint8(values: np.ndarray) -> np.ndarray:
    """Return `values` as uint8 if that is lossless, as for most labels, else as float64."""
    downcast = values.clip(0, 255).astype(np.uint8)
    return downcast if np.array_equal(downcast, values) else values.astype(np.float64)


@dataclass(frozen=True)
class Partition:
    rows: StoredRows
    """Their columns are the features' keys."""
    keys: Keys
    totals: np.ndarray
    """The total weight per class; for regression, the total weight, and the weighted sums of the
    targets and of the offsets after the link."""
    largest_value: float
    training_count: int
    validation_count: int
    """The training rows come first, then the validation rows, then any that are in neither."""


@dataclass(frozen=True)
class Partitioner:
    table: Table
    encoder: Encoder
    target: TargetTransform
    directory: str
    seed: int

    def write(self, job: tuple[range, PartMasks | None]) -> Partition:
        """Encode, shuffle and store the row range in `job`, and return its Partition."""
        span, masks = job
        rows, totals = self._encode_span(span)
        keys = find_unique_keys(rows.columns)
        sort_keys = mix(np.arange(span.start, span.stop, dtype=np.uint64) ^ mix_seed(self.seed))
        order, counts = np.argsort(sort_keys), (len(span), 0)
        if masks:
            is_training, is_validation = masks.unpack()[:, order]
            order = order[np.lexsort((~is_validation, ~is_training))]
            counts = masks.training_count, masks.validation_count
        min_value, max_value = rows.values.min(initial=1), rows.values.max(initial=1)
        if min_value == max_value:
            rows = rows._replace(values=rows.values[:0])
        address = files.join(self.directory, f"partition-{span.start}")
        key_dtype = "<u4" if keys.max(initial=0) < 2**32 else "<u8"
        rows = rows._replace(columns=rows.columns.astype(key_dtype, copy=False))
        with files.open_for_writing(address) as file:
            stored = StoredRows.write(file, address, rows.take(order))
            return Partition(
                stored,
                Keys.write(file, address, keys, key_dtype),
                totals,
                float(max(max_value, -min_value)),
                *counts,
            )

    def _encode_span(self, span: range) -> tuple[Rows, np.ndarray]:
        table = self.table
        assert table.target is not None
        names = [*table.features, table.target, *filter(None, [table.weight])]
        rows = table.read_rows(span, names)
        entries = self.encoder.encode(rows)
        weights = to_floats(rows[table.weight]) if table.weight else np.ones(len(span))
        offsets = self.target.compute_offsets(rows, table.target)
        if table.classes:
            targets = find_class_indices(rows[table.target], table.classes)
            # A table loaded with another table's schema may have labels outside `classes`.
            weights, targets = np.where(targets < 0, 0.0, weights), np.maximum(targets, 0)
            totals = np.bincount(targets, weights, len(table.classes))
        else:
            targets = self.target.scale.apply(to_floats(rows[table.target]))
            totals = np.array([weights.sum(), (weights * targets).sum(), 0.0])
            if len(offsets):
                totals[2] = (
                    weights * (np.exp(offsets) if self.target.has_log_link else offsets)
                ).sum()
        return Rows(
            entries.starts, entries.indices, entries.values, targets, weights, offsets
        ), totals
