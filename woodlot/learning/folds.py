"""Assigns a table's rows to folds, the same way however it is cut into parts."""

from collections.abc import Sequence

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.hashing import mix, mix_seed
from woodlot.data.labels import find_class_indices
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.learning.holdouts import choose_period
from woodlot.learning.keys import read_group_keys, resolve_columns
from woodlot.learning.masks import Holdout
from woodlot.schemas.holdout import HoldoutRule
from woodlot.units import format_count


def choose_fold(
    table: Table, rule: HoldoutRule, index: int, fold_count: int, seed: int, executor: Executor
) -> Holdout:
    """Returns the holdout of fold `index` of `fold_count`, by `rule`.

    By time, the rows form `fold_count + 1` periods. Fold 0 is the latest, and each is predicted
    from the rows before it.
    """
    rule = resolve_columns(rule, [column.name for column in table.columns])
    if not rule.times:
        is_validation = assign_folds(table, fold_count, seed, rule.groups, executor) == index
        return Holdout.from_masks(table, ~is_validation, is_validation)
    fractions = [1 / (fold_count + 1 - earlier) for earlier in range(index + 1)]
    try:
        with notices.collect():  # They would name a fraction that no setting has.
            return choose_period(table, rule, fractions, seed, executor)
    except InputError as error:
        if not index:
            raise
        time = rule.times[-1]
        raise InputError(
            f"Column {quote_value(time.column)} has too few different "
            f"times for {fold_count} folds.\n"
            f"Lower folds{' or gap' * bool(time.gap)}."
        ) from error


def assign_folds(
    table: Table, fold_count: int, seed: int, groups: Sequence[str], executor: Executor
) -> np.ndarray:
    """Returns each row's fold by `assign_folds_by_key`, for the `groups` and classes of `table`."""
    if groups:
        keys = read_group_keys(table.addresses, groups, executor)
    else:
        keys = np.arange(table.rows, dtype=np.uint64)
    if (key_count := len(np.unique(keys)) if groups else len(keys)) < fold_count:
        if len(groups) > 1:
            finding = (
                f"Columns {format_list(groups)} link the rows into "
                f"{format_count(key_count, 'group')}"
            )
        elif groups:
            finding = f"Column {format_list(groups)} has {format_count(key_count, 'value')}"
        else:
            finding = f"The table has {format_count(key_count, 'row')}"
        raise InputError(f"{finding}, too few for {fold_count} folds.\nLower folds.")
    classes = np.zeros(len(keys), np.int64)
    if table.target and table.task == "classify":
        classes = find_class_indices(table.read([table.target])[table.target], table.classes)
    return assign_folds_by_key(keys, classes, fold_count, seed)


def assign_folds_by_key(
    keys: np.ndarray, classes: np.ndarray, fold_count: int, seed: int
) -> np.ndarray:
    """Returns each row's fold, assigned round-robin within each class to stratify the folds.

    The rows of a uint64 key are assigned together, the largest group first, with the class of
    their first row.
    """
    keys, first_rows, key_indices, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    folds = np.empty(len(keys), np.int16)
    order = np.lexsort((mix(keys ^ mix_seed(seed)), -sizes, classes[first_rows]))
    folds[order] = np.arange(len(keys)) % fold_count
    return folds[key_indices]
