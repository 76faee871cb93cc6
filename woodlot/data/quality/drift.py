"""Detects columns whose distribution differs from training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot import notices
from woodlot.data.formatting import quote_value
from woodlot.data.quality import drift_bins
from woodlot.schemas.columns import Column

THRESHOLD = 0.25
"""The population stability index that is commonly taken for a large shift."""
_MIN_ROWS = 50
_MAX_REPORTED_COLUMNS = 8
_Key = tuple[str, bool]
"""A column's name, and whether the bins are those of its weighted profile."""


def _list_references(column: Column) -> list[tuple[_Key, Column]]:
    """The training distributions, of which new rows must differ from all.

    Weights may undo a sampling, and new rows then follow the weighted distribution. Or they may be
    costs or exposures, and new rows follow the unweighted one. Text is compared by its lengths.
    """
    if lengths := column.profile.get("lengths"):
        column = replace(column, profile={"rows": column.profile["rows"], **lengths})
    references = [((column.name, False), column)]
    if profile := column.profile.get("weighted"):
        weighted = replace(column, profile=profile, missing=profile["missing"])
        references.append(((column.name, True), weighted))
    return references


@dataclass
class Drift:
    """Rows counted into each column's training bins. Those of batches add up."""

    counts: dict[_Key, np.ndarray] = field(default_factory=dict)
    """The last bin is for missing values."""
    rare_counts: dict[_Key, Counter[Any]] = field(default_factory=dict)
    """The counts of the commonest categories that have no bin of their own."""

    @classmethod
    def from_rows(cls, rows: pa.Table, columns: Sequence[Column]) -> "Drift":
        """Return the counts of `rows` in the training bins of `columns`."""
        drift = cls()
        for key, column in (pair for entry in columns for pair in _list_references(entry)):
            values = rows[column.name]
            values = pc.utf8_length(values) if column.type == "text" else values
            if "shares" in column.profile:
                counts = drift_bins.count_numbers(values, column.profile)
            elif "top" in column.profile:
                counts, drift.rare_counts[key] = drift_bins.count_categories(values, column)
            else:
                continue  # Dates are expected to drift.
            drift.counts[key] = np.append(counts, values.null_count)
        return drift

    def add(self, other: "Drift") -> None:
        """Merge the counts of `other` into this one."""
        for key, counts in other.counts.items():
            self.counts[key] = self.counts.get(key, 0) + counts
        for key, rare_counts in other.rare_counts.items():
            total = self.rare_counts.get(key, Counter()) + rare_counts
            self.rare_counts[key] = Counter(dict(total.most_common(drift_bins.MAX_RARE_VALUES)))

    def _measure_shift(self, key: _Key, column: Column) -> float:
        """The population stability index, or 0 where chance explains it."""
        counts, profile = self.counts.get(key), column.profile
        if counts is None or (row_count := counts.sum()) < _MIN_ROWS:
            return 0.0
        if "shares" in profile:
            fractions, present = drift_bins.compare_numbers(counts[:-1], profile)
        else:
            rare_counts = self.rare_counts[key]
            fractions, present = drift_bins.compare_categories(counts[:-1], rare_counts, column)
        missing = column.missing / profile["rows"]
        expected = np.append(fractions * (1 - missing), missing)
        actual = np.append(present, counts[-1]) / row_count
        floor = 0.5 / min(row_count, profile["rows"], 5_000)
        clipped_expected, clipped_actual = np.maximum(expected, floor), np.maximum(actual, floor)
        index = float(
            np.sum((clipped_actual - clipped_expected) * np.log(clipped_actual / clipped_expected))
        )
        # Two samples of one population score (bins - 1)(1/n + 1/m) on average.
        chance = np.count_nonzero(expected) * (1 / row_count + 1 / profile["rows"])
        return index if index > THRESHOLD + 2 * chance else 0.0

    def find_shifted_columns(self, columns: Sequence[Column]) -> dict[str, float]:
        """Return the stability index of each of `columns` that shifted beyond chance, largest
        first.
        """
        indices = {}
        for column in columns:
            if index := min(self._measure_shift(*pair) for pair in _list_references(column)):
                indices[column.name] = round(index, 2)
        return dict(sorted(indices.items(), key=lambda item: -item[1]))

    def warn(self, columns: Sequence[Column]) -> None:
        """Emit a warning if any of `columns` has shifted."""
        if shifted := self.find_shifted_columns(columns):
            descriptions = [f"{quote_value(name)} {index}" for name, index in shifted.items()]
            omitted = (
                f" and {len(descriptions) - _MAX_REPORTED_COLUMNS:,} more"
                if len(descriptions) > _MAX_REPORTED_COLUMNS
                else ""
            )
            notices.warn(
                "drift",
                f"These rows have drifted from training, so predictions may be worse. Population "
                f"stability index, where over {THRESHOLD}: "
                f"{', '.join(descriptions[:_MAX_REPORTED_COLUMNS])}{omitted}.",
            )
