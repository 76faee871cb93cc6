"""Encodes rows as sparse features, each identified by a 64-bit key.

A sparse column's key is its index. Any other key is the hash of a name: `age` for a number, which
is standardised, or `job=nurse` for a category.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from woodlot.data.table import Table
from woodlot.data.types.sparse import Entries
from woodlot.data.types.text import flatten_values, to_floats
from woodlot.data.types.zones import to_wall_clock
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.schemas.columns import Column

_CALENDAR_FIELDS = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


@dataclass(frozen=True)
class Scale:
    """Statistics of a column's finite training values. The extremes replace infinities."""

    mean: float = 0.0
    deviation: float = 1.0
    minimum: float = 0.0
    maximum: float = 0.0

    def to_json(self) -> dict[str, float]:
        """Return the stored form, which is part of the model's digest."""
        return {
            "mean": self.mean,
            "deviation": self.deviation,
            "least": self.minimum,
            "most": self.maximum,
        }

    @classmethod
    def from_json(cls, stored: dict[str, float]) -> "Scale":
        """Return the scale that `to_json` wrote as `stored`."""
        return cls(stored["mean"], stored["deviation"], stored["least"], stored["most"])

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return `values` standardised, with NaN replaced by the mean."""
        finite = np.nan_to_num(values, nan=self.mean, posinf=self.maximum, neginf=self.minimum)
        return np.asarray(np.clip((finite - self.mean) / self.deviation, -1e30, 1e30))


def _hash_feature(column: str, value: str | None = "") -> int:
    return xxhash.xxh3_64_intdigest(f"{column}\0{chr(0) if value is None else value}".encode())


def _hash_categories(name: str, values: pa.Array) -> np.ndarray:
    encoded = values.cast(pa.string()).dictionary_encode(null_encoding="encode")
    keys = np.array(
        [_hash_feature(name, value) for value in encoded.dictionary.to_pylist()], np.uint64
    )
    return np.asarray(keys[encoded.indices.to_numpy()])


@dataclass(frozen=True)
class Encoder:
    types: Mapping[str, str]
    scales: Mapping[str, Scale]
    """For each number and date column."""
    dimension: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the form that a model's digest covers."""
        scales = {name: scale.to_json() for name, scale in self.scales.items()}
        return {"types": dict(self.types), "scales": scales, "dimension": self.dimension}

    def encode(self, rows: pa.Table) -> Entries:
        """Return the non-zero features of `rows` as sparse entries, indexed by feature key."""
        blocks = [
            Entries.from_column(rows[name])
            for name, column_type in self.types.items()
            if column_type == "sparse"
        ]
        if dense := list(self._iter_dense_features(rows)):
            values = np.empty((rows.num_rows, len(dense)), np.float32)
            keys = np.empty(values.shape, np.uint64)
            for index, (column_keys, column_values) in enumerate(dense):
                keys[:, index], values[:, index] = column_keys, column_values
            is_nonzero = values != 0
            blocks.append(
                Entries(
                    np.append(0, is_nonzero.sum(axis=1).cumsum()),
                    keys[is_nonzero],
                    values[is_nonzero],
                )
            )
        merged = blocks[0] if len(blocks) == 1 else _concatenate_columns(blocks)
        return Entries(merged.starts, self.fold_keys(merged.indices), merged.values)

    def fold_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return `keys` modulo `dimension`, or unchanged if `dimension` is None."""
        return keys % np.uint64(self.dimension) if self.dimension else keys

    def _iter_dense_features(
        self, rows: pa.Table
    ) -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
        for name, column_type in self.types.items():
            if column_type in ("category", "text"):
                yield _hash_categories(name, flatten_values(rows[name])), 1.0
            elif column_type != "sparse":
                values = to_floats(rows[name])
                missing = np.isnan(values)
                keys = np.array([_hash_feature(name), _hash_feature(name, None)], np.uint64)[
                    missing.astype(np.intp)
                ]
                scaled = self.scales[name].apply(values) if name in self.scales else values
                yield keys, np.where(missing, 1.0, scaled)
                for field_name, extract_field in (
                    _CALENDAR_FIELDS.items() if column_type == "datetime" else ()
                ):
                    calendar = extract_field(to_wall_clock(flatten_values(rows[name])))
                    yield _hash_categories(f"{name}.{field_name}", calendar), 1.0 - missing

    def get_feature_names(self, keys: Sequence[int], columns: Sequence[Column]) -> list[str]:
        """Return a display name from `columns` for each of `keys`.

        On a collision the first wins.
        """
        requested_keys, names_by_key = set(keys), dict[int, str]()
        for column, value in _iter_features(columns):
            key = _hash_feature(column, value) % (self.dimension or 2**64)
            if key in requested_keys:
                display_name = f"{column} is missing" if value is None else f"{column}={value}"
                names_by_key.setdefault(key, column if value == "" else display_name)
        return [names_by_key.get(key, f"feature {key}") for key in keys]


def _iter_features(columns: Sequence[Column]) -> Iterator[tuple[str, str | None]]:
    for column in columns:
        yield from ((column.name, value) for value in ("", None, *column.categories))
        for field_name in _CALENDAR_FIELDS if column.type == "datetime" else ():
            yield from ((f"{column.name}.{field_name}", str(value)) for value in range(24))


def _concatenate_columns(blocks: Sequence[Entries]) -> Entries:
    order = np.argsort(np.concatenate([block.get_row_indices() for block in blocks]), kind="stable")
    return Entries(
        np.sum([block.starts for block in blocks], axis=0),
        np.concatenate([block.indices for block in blocks])[order],
        np.concatenate([block.values for block in blocks])[order],
    )


def compute_column_scales(
    table: Table, names: Sequence[str], spans: Sequence[range], executor: Executor
) -> dict[str, Scale]:
    """Return the Scale of each column of `table` in `names`, with one task per span."""
    if not names:
        return {}
    moments = np.array(list(executor.map(partial(_compute_moments, table, names), spans, "scales")))
    return {name: _merge_moments(name, moments[:, index]) for index, name in enumerate(names)}


def _compute_moments(table: Table, names: Sequence[str], span: range) -> np.ndarray:
    moments = np.zeros((len(names), 5))
    for index, column in enumerate(table.read_rows(span, names).columns):
        values = to_floats(column)
        if len(values := values[np.isfinite(values)]):
            with np.errstate(over="ignore", invalid="ignore"):
                moments[index] = (
                    len(values),
                    values.mean(),
                    values.var(),
                    values.min(),
                    values.max(),
                )
    return moments


def _merge_moments(name: str, moments: np.ndarray) -> Scale:
    counts, means, variances, lows, highs = moments[moments[:, 0] > 0].T
    if not len(counts):
        return Scale()
    minimum, maximum = float(lows.min()), float(highs.max())
    if minimum == maximum:
        return Scale(minimum, 1.0, minimum, maximum)
    if max(-minimum, maximum) > 1e150:
        raise InputError(
            f'Column "{name}" holds {max(minimum, maximum, key=abs):g}, '
            "which is too large to scale.\n"
            "If that stands for a missing value, list it under missing."
        )
    mean = float(np.average(means, weights=counts))
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    return Scale(mean, math.sqrt(variance) or 1.0, minimum, maximum)
