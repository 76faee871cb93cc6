"""Statistics of all series for training, and a sample of the series that fits in memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import hash_rows
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.series.collection import Collection, open_part
from woodlot.forecast.series.panel import Panel

SAMPLE_ROWS = 2_000_000


@dataclass(frozen=True)
class SeriesStatistics:
    names: list[str]
    sizes: np.ndarray
    first_negative: np.ndarray
    """(series, target): the step of the first value below zero, or infinity."""
    steps: np.ndarray
    counts: np.ndarray
    """For each of `steps` (those with values, ascending), the number of series with a value."""

    @classmethod
    def from_collection(cls, series: Collection, tools: ExecutionContext) -> "SeriesStatistics":
        """Return the statistics of all parts of `series`."""
        part_statistics = tools.map_parts(series, _compute_part_statistics)
        names = [name for part in part_statistics for name in part.names]
        sizes, negative, steps, counts = (
            np.concatenate([getattr(part, field) for part in part_statistics])
            for field in ("sizes", "first_negative", "steps", "counts")
        )
        steps, step_indices = np.unique(steps, return_inverse=True)
        return cls(
            names, sizes, negative, steps, np.bincount(step_indices, counts).astype(np.int64)
        )

    def count_steps(self, low: float, high: float) -> int:
        """Return the number of steps with values in `[low, high)`, over all series."""
        return int(self.counts[(self.steps >= low) & (self.steps < high)].sum())

    def find_negative_series(self, before: float) -> list[list[str]]:
        """Return, by target, the series with a negative value before step `before`."""
        return [
            [self.names[index] for index in np.flatnonzero(first_steps < before)]
            for first_steps in self.first_negative.T
        ]

    def sample(self, series: Collection, tools: ExecutionContext) -> Panel:
        """Return complete `series`, selected by name hash, up to about `SAMPLE_ROWS` rows."""
        if series.spec.hierarchy:  # A total is reconciled with all of its series.
            return open_part(series.parts[0])
        order = hash_rows(pa.table({"name": self.names}), ["name"]).argsort(kind="stable")
        row_offsets = self.sizes[order].cumsum() - self.sizes[order]
        selected_names = frozenset(self.names[index] for index in order[row_offsets < SAMPLE_ROWS])
        return Panel.concatenate(
            [
                panel
                for panel in tools.map_parts(series, partial(_select_series, selected_names))
                if panel.names
            ]
        )


def _compute_part_statistics(panel: Panel, _: ExecutionContext) -> SeriesStatistics:
    negative_steps = np.where(panel.values < 0, panel.positions[:, None], np.inf)
    complete_steps = panel.positions[~np.isnan(panel.values).any(axis=1)]
    negative = np.minimum.reduceat(negative_steps, panel.starts)
    return SeriesStatistics(
        panel.names, panel.sizes, negative, *np.unique(complete_steps, return_counts=True)
    )


def _select_series(names: frozenset[str], panel: Panel, _: ExecutionContext) -> Panel:
    return panel.select_series(np.array([name in names for name in panel.names]))
