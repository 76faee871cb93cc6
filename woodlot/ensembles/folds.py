"""Chooses the folds that all members of an ensemble share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.data.table import Table
from woodlot.ensembles.portfolio import TrainingPlan
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.features.labels import Labels
from woodlot.learning.folds import assign_folds_by_key, choose_fold
from woodlot.learning.masks import PartMasks
from woodlot.schemas.holdout import HoldoutRule
from woodlot.units import format_count


@dataclass(frozen=True)
class Folds:
    masks: Sequence[PartMasks]
    """Each fold's training and validation rows."""
    description: str
    """Such as `5 folds by "customer"`."""
    needs_refit: bool = False
    """Whether the fold models only decide stages and weights, for a fit on all rows."""


def choose_random_folds(
    labels: Labels, groups: np.ndarray | None, plan: TrainingPlan, seed: int, rule: str = ""
) -> Folds:
    """Returns the stratified folds of `plan`, which keep `groups` together. `rule` names those."""
    keys = np.arange(len(labels), dtype=np.uint64) if groups is None else groups
    strata = labels.values.astype(np.int64) * bool(labels.class_count)
    strata[labels.weights == 0] = -1
    masks = []
    for index in range(plan.trained_fold_count):
        repeat, fold = divmod(index, plan.fold_count)
        if not fold:
            folds = assign_folds_by_key(keys, strata, plan.fold_count, seed + repeat)
        is_validation = folds == fold
        # A model that lacks a class would pull that class's mean margin far down.
        is_learnable = np.isin(strata, np.unique(strata[~is_validation]))
        if groups is None and (is_validation & is_learnable).any():
            is_validation &= is_learnable
        masks.append((~is_validation, is_validation))
    usable = pack_usable_folds(labels, masks)
    description = (
        plan.describe_folds() if len(usable) == len(masks) else format_count(len(usable), "fold")
    )
    # A fold can hold a very large group, which the model must not lack.
    is_unseen = (labels.weights > 0) & ~np.any([fold.unpack()[0] for fold in usable], axis=0)
    needs_refit = plan.needs_refit or is_unseen.mean() > 2 / max(8, plan.fold_count)
    return Folds(usable, f"{description} {rule}".strip(), bool(needs_refit))


def choose_time_folds(
    table: Table,
    labels: Labels,
    rule: HoldoutRule,
    plan: TrainingPlan,
    seed: int,
    executor: Executor,
) -> Folds:
    """Returns the latest periods of `plan` by `rule`, each with the rows before it to train on."""
    masks = []
    for index in range(plan.trained_fold_count):
        try:
            masks.append(
                choose_fold(table, rule, index, plan.fold_count - 1, seed, executor).unpack()
            )
        except InputError:
            if not index:
                raise
            break  # The times are too few for another period.
    description = f"the latest {format_count(len(masks), 'period')} {rule.describe()}"
    return Folds(pack_usable_folds(labels, masks), description, plan.needs_refit)


def pack_usable_folds(labels: Labels, masks: Sequence[Any]) -> list[PartMasks]:
    """Returns the pairs of `masks` without rows of weight 0, if neither side is then empty."""
    is_weighted = labels.weights > 0
    packed = [
        PartMasks.pack(training & is_weighted, validation & is_weighted)
        for training, validation in masks
    ]
    if usable := [fold for fold in packed if fold.training_count and fold.validation_count]:
        return usable
    raise InputError(
        "An ensemble needs at least two rows with a weight, in different groups, but the table has "
        "1 sample or group.\nTrain on more rows."
    )
