"""Collects column statistics, and chooses each feature's bins from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot import notices
from woodlot.executor import Executor
from woodlot.kernels.cpu.arrays import to_strided_arguments
from woodlot.schemas.stages.trees import MAX_BINS
from woodlot.trees.binning import edges
from woodlot.trees.binning.change_points import ChangeFinder
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.search import gather_columns
from woodlot.trees.binning.windows import compute_column_edges, is_sparse_column
from woodlot.trees.limits import Bins

_COLUMNS_PER_TASK = 8


@dataclass
class BinningStatistics:
    """The data from which bins are chosen. Those of a table's parts merge to the table's."""

    samples: list[np.ndarray]
    """For each feature; empty for a category."""
    counts: list[Counter[str]]
    """For each feature; empty for a number."""

    @classmethod
    def from_table(
        cls, table: pa.Table, features: Sequence[Feature], rows: np.ndarray
    ) -> "BinningStatistics":
        """Counts all categories of `table`, and samples its numbers at `rows`."""
        sampled, statistics = table.take(rows), cls([], [])
        for feature in features:
            counts: Counter[str] = Counter()
            if feature.categories is not None:
                value_counts = pc.value_counts(table[feature.column].drop_null())
                names, numbers = (value_counts.field(i).to_pylist() for i in range(2))
                counts.update(dict(zip(names, numbers, strict=True)))
            statistics.counts.append(counts)
            statistics.samples.append(
                feature.extract_values(sampled) if feature.categories is None else np.empty(0)
            )
        return statistics

    @classmethod
    def merge(cls, parts: Sequence["BinningStatistics"]) -> "BinningStatistics":
        counts: list[Counter[str]] = [Counter() for _ in parts[0].counts]
        for part in parts:
            for total, part_counts in zip(counts, part.counts, strict=True):
                total.update(part_counts)
        samples = zip(*(part.samples for part in parts), strict=True)
        return cls([np.concatenate(part_samples) for part_samples in samples], counts)

    def fit(
        self, features: Sequence[Feature], bins: Bins, finder: ChangeFinder | None = None
    ) -> tuple[Feature, ...]:
        """Returns `features` with their edges and categories, without constant date parts."""
        fitted = []
        for feature, sample, counts in zip(features, self.samples, self.counts, strict=True):
            if feature.categories is None:
                if finder is None:
                    feature_edges = edges.compute_numeric_edges(
                        edges.sort_column(sample)[0], bins.default
                    )
                else:
                    feature_edges = compute_column_edges(sample[finder.shuffle], bins, finder)
                fitted.append(replace(feature, edges=feature_edges))
                continue
            retained = edges.select_categories(counts, feature.is_text)
            fitted.append(
                replace(
                    feature, categories=retained, edges=edges.create_category_edges(len(retained))
                )
            )
            if len(retained) < len(counts) and not feature.is_text:
                reason = "are the rarest" if len(retained) == MAX_BINS else "occur only once"
                notices.note(
                    "rare_categories",
                    f"{len(counts) - len(retained):,} of the {len(counts):,} values of "
                    f'"{feature.name}"'
                    f" {reason}, so the trees treat them as missing.",
                )
        varying = {feature.column for feature in fitted if len(feature.edges)}
        return tuple(
            feature
            for feature in fitted
            if len(feature.edges)
            or feature.part is None
            or (feature.part == "year" and feature.column not in varying)
        )


def fit_numeric_features(
    values: np.ndarray,
    rows: np.ndarray,
    names: Sequence[str],
    bins: Bins,
    finder: ChangeFinder,
    executor: Executor,
) -> tuple[Feature, ...]:
    """Returns a feature for each column of float `values`, with `finder`'s sample at `rows`."""
    width, shuffled = values.shape[1], rows[finder.shuffle]
    step = min(_COLUMNS_PER_TASK, -(-width // executor.threads))

    def fit(first: int) -> list[Feature]:
        columns = np.empty((min(step, width - first), len(rows)), values.dtype)
        start, _, row_step, feature_step = to_strided_arguments(values[:, first : first + step])
        gather_columns(start, row_step, feature_step, shuffled, columns)
        return [
            Feature(name, edges=compute_column_edges(column, bins, finder))
            for name, column in zip(names[first : first + step], columns, strict=True)
        ]

    return tuple(feature for group in executor.map(fit, range(0, width, step)) for feature in group)


def fit_sparse_features(
    values: Any, rows: np.ndarray, names: Sequence[str], bins: Bins, finder: ChangeFinder
) -> tuple[Feature, ...]:
    """As `fit_numeric_features`, with the same results, for a SciPy matrix of sparse rows."""
    sample, features = values[rows[finder.shuffle]].tocsc(), []
    sample.eliminate_zeros()
    for name, (start, stop) in zip(names, pairwise(sample.indptr.tolist()), strict=True):
        if start == stop:
            feature_edges = np.empty(0)
        elif is_sparse_column(stop - start, bins, finder):
            feature_edges = edges.compute_sparse_edges(sample.data[start:stop], bins)
        else:
            column = np.zeros(len(rows), sample.dtype)
            column[sample.indices[start:stop]] = sample.data[start:stop]
            feature_edges = compute_column_edges(column, bins, finder)
        features.append(Feature(name, edges=feature_edges))
    return tuple(features)
