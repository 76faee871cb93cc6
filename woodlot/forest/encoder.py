"""Prepares rows for a learner that takes only finite float32 numbers, such as cuML."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import sample_row_indices
from woodlot.data.labels import find_class_indices
from woodlot.data.table import Table
from woodlot.executor import Executor
from woodlot.schemas.columns import Column, Label
from woodlot.trees.binning.features import Feature, build_feature_matrix, create_features
from woodlot.trees.binning.statistics import BinningStatistics
from woodlot.trees.limits import Bins

FLOAT32_MAX = float(np.finfo(np.float32).max)
_SAMPLE_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Encoder:
    """Encodes rows as float32 features. It is small enough to send to workers.

    A category is encoded as its index in `Feature.categories`, and a missing number as the median.
    A missing or unlisted category gets the code `len(categories)` if training had such rows, and
    otherwise the code of the most frequent category. `treelite_import.from_treelite` builds these
    codes and fill values into the model.
    """

    columns: tuple[Column, ...]
    features: tuple[Feature, ...]
    fill_values: tuple[float, ...]
    target: str
    classes: tuple[Label, ...]

    @classmethod
    def fit(cls, table: Table, executor: Executor) -> "Encoder":
        assert table.target is not None
        columns = tuple(table.get_column(name) for name in table.features)
        unfitted = create_features(columns)
        collect = partial(_collect_statistics, replace(table, columns=()), unfitted)
        statistics = BinningStatistics.merge(
            list(executor.map(collect, range(len(table.parts)), label="parts"))
        )
        # Numeric edges only detect constant date parts, which `fit` drops.
        features = statistics.fit(unfitted, Bins(default=2, maximum=2))
        indices = {(feature.column, feature.part): index for index, feature in enumerate(unfitted)}
        fill_values = []
        for feature in features:
            index = indices[feature.column, feature.part]
            if feature.categories is None:
                finite_values = np.sort(
                    statistics.samples[index][np.isfinite(statistics.samples[index])]
                )
                fill_values.append(
                    float(finite_values[len(finite_values) // 2]) if len(finite_values) else 0.0
                )
            else:
                counts = [statistics.counts[index][name] for name in feature.categories]
                fill_values.append(
                    float(len(counts) if sum(counts) < table.rows else np.argmax(counts))
                )
        classes = table.classes if table.task == "classify" else ()
        return cls(columns, features, tuple(fill_values), table.target, classes)

    def encode(self, rows: pa.Table) -> np.ndarray:
        """Returns a float32 matrix of `rows`, which has the Arrow types of a stored table."""
        values = build_feature_matrix(self.features, rows)
        filled = np.where(np.isnan(values), np.array(self.fill_values), values)
        return np.clip(filled, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)

    def encode_targets(self, rows: pa.Table) -> np.ndarray:
        """Returns each row's index in `classes` as int32, or its numeric target as float32."""
        if self.classes:
            return find_class_indices(rows[self.target], self.classes)
        return Feature(self.target).extract_values(rows).astype(np.float32)


def _collect_statistics(
    table: Table, features: list[Feature], part_index: int
) -> BinningStatistics:
    rows = table.read_part(part_index, table.features)
    selected = sample_row_indices(table.rows, _SAMPLE_ROWS) - sum(
        part.rows for part in table.parts[:part_index]
    )
    return BinningStatistics.from_table(
        rows, features, selected[(selected >= 0) & (selected < rows.num_rows)]
    )
