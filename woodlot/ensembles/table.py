"""An ensemble's training rows in memory, from a caller or from a stored table."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.features.cache import FeatureCache
from woodlot.features.inner_folds import RowDependence
from woodlot.features.labels import Labels
from woodlot.learning.keys import read_group_keys, read_time_keys, resolve_columns
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.holdout import HoldoutRule
from woodlot.trees.ensemble.target import Target, compute_magnitude_range
from woodlot.trees.table_statistics import list_nonempty_parts, read_training_part
from woodlot.trees.weights import compute_weight_unit

_RETENTION_SECONDS = 10.0
"""How long a worker keeps a table after a fit, for the next one."""


class TrainingTable(FeatureCache):
    def __init__(
        self,
        rows: pa.Table,
        columns: Sequence[Column],
        target_name: str,
        classes: Sequence[Label],
        y: np.ndarray,
        weights: np.ndarray | None,
        dependence: RowDependence,
    ) -> None:
        """`rows` have `columns` in canonical types. `y` holds class indices, or numbers."""
        if len(classes) == 1:
            raise InputError(
                f'The target "{target_name}" has only one class.\nTrain on rows of two or more.'
            )
        self.target = Target(target_name, tuple(classes))
        if not classes:
            self.target = Target.from_numbers(target_name, *compute_magnitude_range(y))
        weights = np.ones(len(y)) if weights is None else weights
        weights = weights / compute_weight_unit("weight", weights.min(), weights.max())
        weights[weights < 1e-30] = 0  # The growers hold weights as float32.
        values = np.divide(y, self.target.unit, dtype=np.float64)
        labels = Labels(values, len(classes), weights / weights[weights > 0].mean())
        with notices.collect():  # Those on rare categories are not true of an ensemble.
            super().__init__(rows, columns, labels, dependence)

    def open_table(self) -> AbstractContextManager["TrainingTable"]:
        """Returns a context of this table itself, as `StoredRows.open_table` does of its own."""
        return nullcontext(self)


_open_tables: weakref.WeakValueDictionary[tuple[str, HoldoutRule], TrainingTable] = (
    weakref.WeakValueDictionary()
)
_open_tables_lock = threading.Lock()


@dataclass(frozen=True)
class StoredRows:
    """A small reference, from which each worker reads the table once."""

    directory: str
    rule: HoldoutRule

    @contextmanager
    def open_table(self) -> Iterator[TrainingTable]:
        """Yields this process's one copy of the table, with the features cached so far."""
        with _open_tables_lock:
            key = self.directory, self.rule
            table = _open_tables[key] = _open_tables.get(key) or self._read()
        try:
            yield table
        finally:
            retainer = threading.Timer(_RETENTION_SECONDS, id, [table])
            retainer.daemon = True
            retainer.start()

    def _read(self) -> TrainingTable:
        table, executor = Table.open(self.directory), ThreadExecutor(1)
        parts = [read_training_part(table, i, table.features) for i in list_nonempty_parts(table)]
        rows, targets, weights = zip(*parts, strict=True)
        rule = resolve_columns(self.rule, [column.name for column in table.columns])
        groups = read_group_keys(table.addresses, rule.groups, executor) if rule.groups else None
        dependence = RowDependence(groups)
        if rule.times:
            times = read_time_keys(table, rule.times[-1], executor)
            dependence = RowDependence(groups, times.values, times.gap)
        return TrainingTable(
            pa.concat_tables(rows).select(table.features),
            [table.get_column(name) for name in table.features],
            str(table.target),
            table.classes if table.task == "classify" else (),
            np.concatenate(targets),
            np.concatenate(weights) if table.weight else None,
            dependence,
        )
