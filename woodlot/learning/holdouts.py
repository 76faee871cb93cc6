"""Chooses the validation rows of every split, fold, calibration and early stop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data import parts
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.hashing import mix, mix_seed
from woodlot.data.labels import find_class_indices
from woodlot.data.table import Table
from woodlot.data.types import zones
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.learning import sampling
from woodlot.learning.keys import TimeKeys, read_group_keys, read_time_keys, resolve_columns
from woodlot.learning.masks import Holdout, PartMasks
from woodlot.schemas.columns import Label
from woodlot.schemas.holdout import HoldoutRule

Sampling = Literal["stratified", "unstratified", "interval"]
"""How rows are drawn where the rule is empty. `interval` is stratified too. Boosted trees use it,
as their estimators draw the same rows from arrays."""
_GAP_ADVICE = (
    "Lower gap or folds, or load earlier rows. Each fold, search, calibration and early stop "
    "leaves a gap of its own."
)


def choose_holdout(
    table: Table,
    rule: HoldoutRule,
    fraction: float,
    seed: int,
    executor: Executor,
    method: Sampling = "stratified",
) -> Holdout:
    """Holds out about `fraction` of the rows: the latest, whole groups, or else at random.

    No training row shares a group with a validation row, or lies within a gap before the first.
    """
    if not rule:
        return _sample_rows(table, fraction, seed, executor, method)
    rule = resolve_columns(rule, [column.name for column in table.columns])
    if rule.times:
        return choose_period(table, rule, [fraction], seed, executor)
    keys = mix(read_group_keys(table.addresses, rule.groups, executor) ^ mix_seed(seed))
    is_validation = _select_highest(keys, fraction, rule.groups)
    return Holdout.from_masks(table, ~is_validation, is_validation)


def choose_early_stopping_rows(
    table: Table,
    rule: HoldoutRule,
    fraction: float,
    seed: int,
    executor: Executor,
    method: Sampling = "stratified",
) -> Holdout:
    """As `choose_holdout`, with notices and errors that name early stopping."""
    try:
        with notices.collect():  # They would read as if they were of the test rows.
            holdout = choose_holdout(table, rule, fraction, seed, executor, method)
    except InputError as error:
        raise InputError(
            f"No training rows can be held out to stop early. {error}\nOr turn early_stopping off."
        ) from None
    if rule:
        excluded = holdout.excluded_count
        notices.note(
            "early_stopping",
            f"{holdout.validation_count:,} rows, chosen {rule.describe()}, are held out to stop "
            "early." + f" {excluded:,} more are left out to keep them apart." * bool(excluded),
        )
    return holdout


def choose_period(
    table: Table, rule: HoldoutRule, fractions: Sequence[float], seed: int, executor: Executor
) -> Holdout:
    """Cuts each of `fractions` off the end of the remaining rows, and validates on the last cut.

    `rule` has a time column, and its columns are spelled as in the table.
    """
    *earlier_keys, keys = (read_time_keys(table, order, executor) for order in rule.times)
    is_training = np.ones(table.rows, bool)
    for fraction in fractions:
        is_validation = np.zeros(table.rows, bool)
        is_validation[is_training] = _select_highest(
            keys.values[is_training], fraction, [keys.column.name]
        )
        is_training &= ~is_validation
    _note_boundary(keys, is_validation)
    for time in (keys, *earlier_keys):
        is_training &= time.values < time.values[is_validation].min() - time.gap
        if not is_training.any():
            advice = _GAP_ADVICE if time.gap else "Split by one time column."
            raise InputError(
                f"No row precedes the held-out rows in {quote_value(time.column.name)}"
                f"{' by more than gap' * bool(time.gap)}, so none is left to train on.\n{advice}"
            )
    if rule.groups:
        group_keys = mix(read_group_keys(table.addresses, rule.groups, executor) ^ mix_seed(seed))
        _separate_groups(group_keys, is_training, is_validation, rule)
    return Holdout.from_masks(table, is_training, is_validation)


def _select_highest(keys: np.ndarray, fraction: float, columns: Sequence[str]) -> np.ndarray:
    """Marks the rows with the highest keys. Rows of one key stay together."""
    row_count = len(keys)
    requested = min(max(1, round(row_count * fraction)), row_count - 1)
    boundary = np.partition(keys, -requested)[-requested]
    masks = [mask for mask in (keys >= boundary, keys > boundary) if mask.any() and not mask.all()]
    if not masks:
        raise _create_single_value_error(columns)
    selected = min(masks, key=lambda mask: abs(int(mask.sum()) - requested))
    if abs(int(selected.sum()) - requested) > max(1, 0.25 * requested):
        notices.warn(
            "uneven_split",
            f"Rows with the same {format_list(columns)} stay together, "
            f"so {selected.mean():.0%} of the "
            f"rows are held out, not {fraction:.0%}.",
        )
    return selected


def _create_single_value_error(columns: Sequence[str]) -> InputError:
    if len(columns) == 1:
        return InputError(
            f"Column {format_list(columns)} has one value, so nothing can be split by it."
        )
    return InputError(
        f"The group columns {format_list(columns)} link all rows into one group, "
        "so none can be held "
        "out.\nName only one of them as group, in this stage and the splits before it."
    )


def _note_boundary(keys: TimeKeys, is_validation: np.ndarray) -> None:
    arrow_type = zones.get_arrow_type(keys.column) if keys.column.type == "datetime" else None
    first = pa.scalar(keys.values[is_validation].min().item(), arrow_type).as_py()
    notices.note(
        "split", f"Rows with {quote_value(keys.column.name)} from {first} on are held out."
    )


def _separate_groups(
    keys: np.ndarray, is_training: np.ndarray, is_validation: np.ndarray, rule: HoldoutRule
) -> None:
    """Updates both masks. The groups that have rows on both sides go to each side in turn."""
    shared = np.intersect1d(keys[is_training], keys[is_validation])
    # An odd group goes to validation only if that would otherwise be empty.
    first = int(not np.isin(keys[is_validation], shared).all())
    is_training &= ~np.isin(keys, shared[first::2])
    is_validation &= ~np.isin(keys, shared[1 - first :: 2])
    if not is_training.any():
        raise _create_single_value_error(rule.groups)


def _sample_rows(
    table: Table, fraction: float, seed: int, executor: Executor, method: Sampling
) -> Holdout:
    is_stratified = table.task == "classify" and method != "unstratified"
    target, classes = (table.target, table.classes) if is_stratified else (None, ())
    if is_stratified:
        counts = count_classes(table, executor)
    else:
        counts = np.array([[part.rows] for part in table.parts])
    if method == "interval":
        sample = partial(sampling.sample_by_interval, fraction, seed)
    else:
        sizes = counts.sum(axis=0)
        quotas = sampling.allocate_quotas(sizes, fraction, seed)
        if not quotas.any():
            raise InputError(
                "Every class has a single row, so none can be held out.\n"
                "Check the target; for a quantity, set task: regress."
            )
        sample = partial(sampling.sample_by_permutation, sizes, quotas, seed)
    jobs = zip(table.addresses, counts, np.cumsum(counts, axis=0) - counts, strict=True)
    return Holdout(tuple(executor.map(partial(_sample_part, target, classes, sample), jobs)))


def _sample_part(
    target: str | None,
    classes: Sequence[Label],
    sample: Callable[[np.ndarray, np.ndarray], np.ndarray],
    job: tuple[str, np.ndarray, np.ndarray],
) -> PartMasks:
    address, counts, offsets = job
    strata = _read_strata(target, classes, address) if target else np.zeros(counts[0], np.int64)
    is_validation = sample(strata, offsets)
    return PartMasks.pack(~is_validation, is_validation)


def _read_strata(target: str, classes: Sequence[Label], address: str) -> np.ndarray:
    """Labels outside the classes, which a table read like another may have, form the last."""
    indices = find_class_indices(parts.read(address, [target])[target], classes)
    return np.where(indices < 0, len(classes), indices)


def _count_strata(target: str, classes: Sequence[Label], address: str) -> np.ndarray:
    return np.bincount(_read_strata(target, classes, address), minlength=len(classes) + 1)


def count_classes(table: Table, executor: Executor) -> np.ndarray:
    """The row count of each class in each part."""
    assert table.target is not None
    count = partial(_count_strata, table.target, table.classes)
    return np.array(list(executor.map(count, table.addresses)))
