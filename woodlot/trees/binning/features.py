"""Features, the numbers that trees split on, and their extraction from raw columns."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types.few import MAX_SMALL_BATCH_ROWS
from woodlot.data.types.sparse import Entries
from woodlot.data.types.zones import to_wall_clock
from woodlot.schemas.columns import Column

CALENDAR = {
    "year": "the year",
    "month": "1 to 12",
    "day": "of the month, from 1",
    "weekday": "0 is Monday",
    "hour": "hour + minute / 60",
}
_PART_GETTERS: dict[str, Callable[[dt.datetime], float]] = {
    **{part: attrgetter(part) for part in ("year", "month", "day")},
    "weekday": dt.datetime.weekday,
    "hour": lambda time: (time.hour * 60 + time.minute) / 60,
}


@dataclass(frozen=True, eq=False)
class Feature:
    """A number, a boolean as 0 or 1, an index into `categories`, part of a date, or an entry of a
    sparse column, whose index is its `part`.

    A missing value is NaN, and so is a category that is not listed.
    """

    column: str
    part: str | None = None
    categories: tuple[str, ...] | None = None
    edges: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Ascending. Bin 0 is for missing values, and bin `b` ends at `edges[b - 1]`, inclusive."""
    is_text: bool = False
    """Whether only repeated values become categories. It matters only until they are chosen."""

    @property
    def name(self) -> str:
        return f"{self.column}.{self.part}" if self.part else self.column

    @property
    def is_sparse_entry(self) -> bool:
        return bool(self.part and self.part.isdecimal())

    @property
    def source_name(self) -> str:
        """What importances and reasons call it: its column, unless that has sparse rows."""
        return self.name if self.is_sparse_entry else self.column

    @property
    def bins(self) -> int:
        return len(self.edges) + 2

    @cached_property
    def fits_float32(self) -> bool:
        with np.errstate(over="ignore"):
            return bool((self.edges.astype(np.float32) == self.edges).all())

    def get_threshold(self, cut: int) -> float:
        """Returns the largest value in bin `cut`."""
        return float(self.edges[cut - 1]) if cut <= len(self.edges) else np.inf

    def extract_values(self, table: pa.Table) -> np.ndarray:
        """Returns this feature's float64 values from `table`, which has canonical types."""
        column = to_wall_clock(table[self.column]) if self.part else table[self.column]
        if len(column) <= MAX_SMALL_BATCH_ROWS and not self.part:
            return np.array(self.encode_cells(column.to_pylist()), np.float64)
        if self.categories is not None:
            column = pc.index_in(column, self._category_array.cast(column.type))
        elif self.part == "hour":
            minutes = pc.add(pc.multiply(pc.hour(column), 60), pc.minute(column))
            column = pc.divide(minutes, 60.0)
        elif self.part:
            column = getattr(pc, "day_of_week" if self.part == "weekday" else self.part)(column)
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())

    def encode_cells(self, cells: list[Any]) -> list[Any]:
        """Returns this feature's values for the canonical `cells` of a small batch."""
        if self.part:
            return [cell and _PART_GETTERS[self.part](cell) for cell in cells]
        return cells if self.categories is None else [*map(self._codes.get, cells)]

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.categories or ())}

    @cached_property
    def _category_array(self) -> pa.Array:
        return pa.array(self.categories, pa.string())

    def to_json(self) -> dict[str, Any]:
        """Returns the fields, with the edge count in place of the edges."""
        return {
            "column": self.column,
            "part": self.part,
            "categories": self.categories,
            "edges": len(self.edges),
        }


def create_features(columns: Sequence[Column]) -> list[Feature]:
    """Returns the features of `columns`, with no edges or categories yet."""
    features = []
    for column in columns:
        if column.type == "datetime":
            features += [Feature(column.name, part) for part in CALENDAR]
        else:
            categories = () if column.parsed_type == "category" else None
            features.append(Feature(column.name, None, categories, is_text=column.type == "text"))
    return features


def build_feature_matrix(features: Sequence[Feature], table: pa.Table) -> np.ndarray:
    """Returns the values of `features` in `table` as a row-major float64 matrix."""
    if features[0].is_sparse_entry:
        indices = np.array([int(str(feature.part)) for feature in features], np.uint64)
        order = indices.argsort()
        matrix = Entries.from_column(table[features[0].column]).to_matrix(indices[order])
        return np.asarray(matrix[:, order.argsort()].astype(np.float64).toarray())
    out = np.empty((table.num_rows, len(features)))
    for index, feature in enumerate(features):
        out[:, index] = feature.extract_values(table)
    return out


def stack_feature_values(features: Sequence[Feature], table: pa.Table) -> np.ndarray:
    """Returns the same values as `build_feature_matrix`, column-major if that is faster."""
    if features[0].is_sparse_entry:
        return build_feature_matrix(features, table)
    return np.array([feature.extract_values(table) for feature in features]).T


def restore_features(features: Sequence[dict[str, Any]], edges: np.ndarray) -> tuple[Feature, ...]:
    """The inverse of `Feature.to_json` and `concatenate_edges`."""
    ends = np.cumsum([entry["edges"] for entry in features])
    if ends[-1] != len(edges):
        raise ValueError("the edges do not match the features")
    return tuple(
        Feature(
            entry["column"],
            entry["part"],
            None if entry["categories"] is None else tuple(entry["categories"]),
            edges[end - entry["edges"] : end],
        )
        for entry, end in zip(features, ends, strict=True)
    )


def concatenate_edges(features: Sequence[Feature]) -> np.ndarray:
    """Returns the edges of all `features` as one little-endian float64 array."""
    return np.concatenate([feature.edges for feature in features]).astype("<f8")


def sum_gains_by_column(features: Sequence[Feature], gains: np.ndarray) -> dict[str, float]:
    """Returns each raw column's fraction of the total of `gains`, which are by feature."""
    totals = dict.fromkeys((feature.column for feature in features), 0.0)
    if gains.any():
        for feature, fraction in zip(features, (gains / gains.sum()).tolist(), strict=True):
            totals[feature.column] += fraction
    return totals
