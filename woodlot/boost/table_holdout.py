"""Chooses a stored table's validation rows for boosting, and reads them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.answers.fitting import ValidationPredictions
from woodlot.boost import defaults
from woodlot.boost.assembly import concatenate_holdouts
from woodlot.boost.in_memory import LabelledRows
from woodlot.boost.members import assign_folds
from woodlot.boost.model import BoostModel
from woodlot.boost.monitors import EvaluationSet
from woodlot.boost.row_partition import RowPartition
from woodlot.boost.rows import pack_bits, unpack_bits
from woodlot.data.labels import find_class_indices
from woodlot.data.table import Table
from woodlot.executor import Executor
from woodlot.learning.holdouts import choose_early_stopping_rows
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees import table_statistics


class TableHoldout(NamedTuple):
    validation_bits: np.ndarray
    excluded_bits: np.ndarray | None
    """The rows that are neither trained nor validated on."""
    description: str | None
    folds: np.ndarray | None = None
    """Each row's fold, if a bag is to be trained."""


def choose_holdout(
    table: Table, settings: BoostSettings, feature_count: int, executor: Executor, rule: HoldoutRule
) -> TableHoldout:
    """Returns the rows of `table` that `settings` and `rule` hold out."""
    if (folds := _choose_folds(table, settings, feature_count, rule)) is not None:
        return TableHoldout(pack_bits(folds == 0), None, rule.describe(), folds)
    return TableHoldout(*_choose_validation_rows(table, settings, executor, rule))


def _choose_folds(
    table: Table, settings: BoostSettings, feature_count: int, rule: HoldoutRule
) -> np.ndarray | None:
    """Returns each row's fold if a bag is to be trained, and otherwise None."""
    if defaults.resolve_member_count(settings, table.rows, feature_count, len(table.classes)) == 1:
        return None
    if rule:
        if settings.members:
            notices.note("members", f"There is one member, as rows are held out {rule.describe()}.")
        return None
    strata = np.zeros(table.rows)
    if table.target and table.task == "classify":
        strata = find_class_indices(table.read([table.target])[table.target], table.classes)
    return assign_folds(strata, settings.seed)


def _choose_validation_rows(
    table: Table, settings: BoostSettings, executor: Executor, rule: HoldoutRule
) -> tuple[np.ndarray, np.ndarray | None, str | None]:
    """Returns the validation bits, the bits of any excluded rows, and a description of the rule."""
    if not (fraction := defaults.resolve_validation_fraction(settings, table.rows)):
        if settings.early_stopping:
            notices.note("early_stopping", "The rows are too few to hold any out and stop early.")
        return pack_bits(np.zeros(table.rows, bool)), None, None
    holdout = choose_early_stopping_rows(table, rule, fraction, settings.seed, executor, "interval")
    is_training, is_validation = holdout.unpack()
    excluded = pack_bits(~(is_training | is_validation)) if holdout.excluded_count else None
    return pack_bits(is_validation), excluded, "as the latest " * bool(rule.times) + rule.describe()


def predict_validation(
    partition: RowPartition, model: BoostModel, bits: np.ndarray | None
) -> ValidationPredictions:
    """Returns the predictions of `model` for the rows with `bits`, or else the validation rows."""
    no_rows = ValidationPredictions(
        np.empty((0, max(1, len(model.classes)))), np.empty(0), None, "validation"
    )
    return concatenate_holdouts(
        [no_rows, *(part.predict(model, 1) for part in _iter_parts(partition, bits))]
    )


def bin_validation(partition: RowPartition, bits: np.ndarray | None) -> EvaluationSet:
    """Returns the rows with `bits`, or else the validation rows, as an evaluation set."""
    parts = list(_iter_parts(partition, bits))
    weights = [part.weights for part in parts if part.weights is not None]
    rows = LabelledRows(
        pa.concat_tables(part.rows for part in parts),
        np.concatenate([part.y for part in parts]),
        np.concatenate(weights) if weights else None,
    )
    return rows.bin(partition.features, partition.target, partition.margins)


def _iter_parts(partition: RowPartition, bits: np.ndarray | None) -> Iterator[LabelledRows]:
    table = partition.table
    is_selected = unpack_bits(partition.validation_bits if bits is None else bits, table.rows)
    for index, part in enumerate(table.parts):
        mask, is_selected = is_selected[: part.rows], is_selected[part.rows :]
        if mask.any():
            yield LabelledRows(
                *table_statistics.read_training_part(table, index, table.features)
            ).select(mask)
