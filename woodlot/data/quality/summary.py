"""Statistics of a table's columns, accumulated part by part."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import limits
from woodlot.data.formatting import quote_value
from woodlot.data.hashing import mix
from woodlot.data.quality.histogram import compute_histogram
from woodlot.data.types.free_text import is_free_text
from woodlot.data.types.sparse import Entries
from woodlot.data.types.text import flatten_values, to_floats
from woodlot.errors import InputError
from woodlot.schemas.columns import Column

SAMPLE_ROWS = 10_000
_SAMPLE_CELLS = 2_000_000
FREQUENT_FRACTION = 0.05
"""A number that this fraction of the rows hold gets a bin of its own, to measure drift."""
_QUANTILE_COUNT = 10
_MAX_TOP_VALUES = 12


def select_sample_rows(
    first_row: int, row_count: int, total_rows: int, column_count: int
) -> np.ndarray:
    """Return the indices of a part's rows in the table's sample, independent of partitioning.

    The part has `row_count` rows from `first_row`. The table has `total_rows` rows and
    `column_count` columns.
    """
    size = max(200, min(SAMPLE_ROWS, _SAMPLE_CELLS // max(column_count, 1)))
    if total_rows <= size:
        return np.arange(row_count)
    # One row from each of `size` equal strata, at a hashed offset, to avoid periodic patterns.
    bounds = np.arange(size + 1, dtype=np.int64) * total_rows // size
    offsets = mix(np.arange(size, dtype=np.uint64)) % np.diff(bounds).astype(np.uint64)
    rows = bounds[:-1] + offsets.astype(np.int64) - first_row
    return rows[(rows >= 0) & (rows < row_count)]


def get_finite_values(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return the finite number or datetime `values`, with dates in microseconds."""
    present = flatten_values(values).drop_null()
    if not pa.types.is_floating(present.type):
        return np.asarray(present.cast(pa.int64()).to_numpy())
    numbers = np.asarray(present.to_numpy())
    if len(numbers) and not (np.isfinite(numbers.min()) and np.isfinite(numbers.max())):
        return np.asarray(numbers[np.isfinite(numbers)])
    return numbers


@dataclass
class ColumnStatistics:
    """The statistics of one column. Those of a table's parts add up to the table's."""

    missing: int = 0
    count: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    total: float = 0.0
    values: Counter[Any] = field(default_factory=Counter)
    is_over_limit: bool = False
    """Whether it has more distinct values than a category may. `values` is then empty."""
    numbers: list[np.ndarray] = field(default_factory=list)
    """All values, if the table is small enough for its histogram to count every row."""

    @classmethod
    def from_values(
        cls, values: pa.ChunkedArray, column_type: str, is_passthrough: bool, keep_numbers: bool
    ) -> "ColumnStatistics":
        """Return the statistics of `values`, which are of `column_type`.

        With `is_passthrough`, distinct values are not counted. `keep_numbers` fills `numbers`.
        """
        stats = cls(missing=values.null_count)
        if column_type in ("number", "datetime", "sparse"):
            numbers = (
                Entries.from_column(values).indices
                if column_type == "sparse"
                else get_finite_values(values)
            )
            if len(numbers):
                stats.count = len(numbers)
                stats.numbers = [numbers] if keep_numbers and column_type == "number" else []
                stats.minimum, stats.maximum = numbers.min().item(), numbers.max().item()
                with np.errstate(over="ignore"):
                    stats.total = (
                        0.0 if column_type == "sparse" else float(numbers.sum(dtype=np.float64))
                    )
        elif not is_passthrough and column_type != "text":
            stats.values = count_values(values)
        return stats

    def add(self, other: "ColumnStatistics") -> None:
        """Merge `other` into these statistics."""
        self.missing += other.missing
        self.count += other.count
        self.minimum, self.maximum = (
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
        )
        self.total += other.total
        self.values.update(other.values)
        self.is_over_limit |= other.is_over_limit or len(self.values) > limits.MAX_CATEGORIES
        if self.is_over_limit:
            self.values.clear()
        self.numbers += other.numbers


def count_values(values: pa.Array | pa.ChunkedArray) -> Counter[Any]:
    """Return the count of each non-null value in `values`."""
    distinct, counts = pc.value_counts(values.drop_null()).flatten()
    return Counter(dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True)))


@dataclass
class Summary:
    """Statistics of all rows, and a sample of rows for whatever needs the values themselves."""

    rows: int = 0
    column_stats: dict[str, ColumnStatistics] = field(default_factory=dict)
    samples: list[pa.Table] = field(default_factory=list)
    charted: bool = False
    """Whether its numbers get a histogram, which only a report needs."""

    @classmethod
    def from_rows(
        cls,
        rows: pa.Table,
        columns: Sequence[Column],
        first_row: int,
        total_rows: int,
        carried: Collection[str] = (),
        charted: bool = False,
    ) -> "Summary":
        """Return the summary of the part `rows`, which starts at `first_row` of `total_rows`.

        The values of `carried` columns, such as ids, are not counted. `charted` adds histograms.
        """
        keep_numbers = charted and total_rows * len(columns) <= _SAMPLE_CELLS
        column_stats = {
            c.name: ColumnStatistics.from_values(
                rows[c.name], c.type, c.name in carried, keep_numbers
            )
            for c in columns
        }
        sample = rows.take(select_sample_rows(first_row, rows.num_rows, total_rows, len(columns)))
        return cls(rows.num_rows, column_stats, [sample], charted)

    def add(self, other: "Summary") -> None:
        """Merge `other` into this summary."""
        self.rows += other.rows
        self.samples += other.samples
        self.charted |= other.charted
        for name, stats in other.column_stats.items():
            self.column_stats.setdefault(name, ColumnStatistics()).add(stats)

    def sample(self) -> pa.Table:
        """Return the sampled rows as one table."""
        if len(self.samples) > 1:
            self.samples = [pa.concat_tables(self.samples).combine_chunks()]
        return self.samples[0]

    def find_text_columns(self, columns: Iterable[Column]) -> list[str]:
        """Return the names of the categories among `columns` that hold free text."""
        names = []
        for column in (column for column in columns if column.type == "category"):
            stats = self.column_stats[column.name]
            present_count = self.rows - stats.missing
            distinct_count = present_count if stats.is_over_limit else len(stats.values)
            if is_free_text(self.sample()[column.name], distinct_count, present_count):
                names.append(column.name)
        return names

    def describe(self, columns: Sequence[Column], weight: str | None = None) -> tuple[Column, ...]:
        """Return `columns` with their missing counts, categories and profiles.

        With the column `weight`, a profile also has the distribution that the weights imply.
        Raise InputError if a category has too many values.
        """
        for column in columns:
            if column.type == "category" and self.column_stats[column.name].is_over_limit:
                check_categories(column.name, limits.MAX_CATEGORIES + 1)
        sample = self.sample()
        resampled = _resample_by_weight(sample, weight) if weight else None
        return tuple(
            replace(
                column,
                missing=(stats := self.column_stats[column.name]).missing,
                categories=tuple(sorted(stats.values)) if column.type == "category" else (),
                profile={
                    "rows": self.rows,
                    **_compute_profile(column, stats, sample[column.name], self.charted),
                    **_compute_weighted_profile(column, stats, resampled),
                },
            )
            for column in columns
        )


def _resample_by_weight(sample: pa.Table, weight: str) -> pa.Table | None:
    """A systematic resample of the same size. None if the weights are all equal."""
    weights = np.nan_to_num(to_floats(sample[weight])).clip(0)
    if not len(weights) or weights.min() == weights.max():
        return None
    cumulative = (weights / weights.max()).cumsum()
    points = (np.arange(len(weights)) + 0.5) / len(weights) * cumulative[-1]
    return sample.take(cumulative.searchsorted(points))


def _compute_weighted_profile(
    column: Column, stats: ColumnStatistics, resampled: pa.Table | None
) -> dict[str, Any]:
    has_distribution = stats.count if column.type == "number" else stats.values
    if resampled is None or column.type == "text" or not has_distribution:
        return {}
    values = resampled[column.name]
    weighted_stats = ColumnStatistics.from_values(
        values, column.type, is_passthrough=False, keep_numbers=False
    )
    weighted_stats.minimum, weighted_stats.maximum = stats.minimum, stats.maximum
    if not (profile := _compute_profile(column, weighted_stats, values, charted=False)):
        return {}
    return {"weighted": {"rows": len(values), "missing": values.null_count, **profile}}


def check_categories(name: str, count: int) -> None:
    """Raise InputError if the `count` of distinct values of the column `name` is over the limit."""
    if count > limits.MAX_CATEGORIES:
        raise InputError(
            f"Column {quote_value(name)} has more than "
            f"{limits.MAX_CATEGORIES:,} different values, the "
            f"limit for a category.\nCarry it along with id: [{quote_value(name)}], or exclude it."
        )


def _compute_profile(
    column: Column, stats: ColumnStatistics, sample: pa.ChunkedArray, charted: bool
) -> dict[str, Any]:
    if column.type == "text":
        lengths = pc.utf8_length(sample)
        length_stats = ColumnStatistics.from_values(lengths, "number", False, False)
        profile = _compute_profile(Column(column.name, "number"), length_stats, lengths, charted)
        return {"lengths": profile} if profile else {}
    if stats.values:
        present_count = stats.values.total()
        top = sorted(stats.values.items(), key=lambda item: (-item[1], item[0]))[:_MAX_TOP_VALUES]
        top_fractions = [[value, round(count / present_count, 6)] for value, count in top]
        return {"distinct": len(stats.values), "top": top_fractions}
    if not stats.count:
        return {}
    if column.type == "sparse":
        return {"min": stats.minimum, "max": stats.maximum, "entries": stats.count}
    if column.type == "datetime":
        epoch = dt.datetime(1970, 1, 1)
        try:
            first, last = (
                epoch + dt.timedelta(microseconds=t) for t in (stats.minimum, stats.maximum)
            )
        except OverflowError:
            return {}
        return {"min": first.isoformat(" "), "max": last.isoformat(" ")}
    profile = {"min": stats.minimum, "max": stats.maximum}
    if math.isfinite(stats.total):
        # Rounded, because the last digits of a sum depend on how the rows were cut.
        profile["mean"] = float(f"{stats.total / stats.count:.9g}")
    sampled = get_finite_values(sample)
    if len(numbers := sampled.astype(np.float64)):
        edges = np.unique(
            np.quantile(numbers, np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT, method="lower")
        )
        profile |= {
            "edges": edges.tolist(),
            "shares": compute_bin_fractions(numbers, edges).round(4).tolist(),
        }
        fractions = [round(float(np.mean(numbers == edge)), 4) for edge in edges]
        if max(fractions) >= FREQUENT_FRACTION:
            profile["edge_shares"] = fractions
    if charted:
        histogram_values = np.concatenate(stats.numbers) if stats.numbers else sampled
        profile["histogram"] = compute_histogram(histogram_values, stats.minimum, stats.maximum)
        if len(histogram_values) < stats.count:
            profile["histogram"]["sample"] = len(sample)
    return profile


def compute_bin_fractions(numbers: np.ndarray, edges: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the fraction of `numbers` up to each of `edges`, and above the last."""
    indices = np.searchsorted(edges, numbers, side="left")
    return np.bincount(indices, minlength=len(edges) + 1) / max(len(numbers), 1)
