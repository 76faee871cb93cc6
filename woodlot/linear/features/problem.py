"""A table prepared for the solvers: encoded, sliced, and with indexed features."""

import math
from dataclasses import dataclass, replace

import numpy as np

from woodlot.data.table import Table
from woodlot.data.types.free_text import note_text_as_category
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.learning.holdouts import choose_early_stopping_rows
from woodlot.learning.masks import PartMasks
from woodlot.linear import defaults
from woodlot.linear.features import vocabulary
from woodlot.linear.features.encoder import Encoder, Scale, compute_column_scales
from woodlot.linear.features.partitions import Partitioner
from woodlot.linear.features.slices import Slice, assign_slices
from woodlot.linear.features.targets import TargetTransform
from woodlot.linear.features.vocabulary import Vocabulary
from woodlot.linear.solvers.passes import Loss
from woodlot.schemas.columns import Column
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.linear import LinearSettings
from woodlot.schemas.stages.losses import (
    validate_feature_names,
    validate_loss_task,
    validate_offset_type,
)

_MAX_SCALED_VALUE = 4
"""Sparse values up to this magnitude need no per-feature learning rate."""


@dataclass(frozen=True)
class Problem:
    encoder: Encoder
    target: TargetTransform
    training_slices: list[Slice]
    validation_slices: list[Slice]
    vocabulary: Vocabulary
    solver: str
    batch_size: int
    slices_per_step: int
    width: float
    """Values in an average row."""
    loss: Loss
    totals: np.ndarray
    unscaled: bool

    @property
    def dimension(self) -> int:
        return (len(self.vocabulary) + 1) * self.loss.outputs


def build_problem(
    table: Table,
    settings: LinearSettings,
    executor: Executor,
    model_directory: str,
    scratch_directory: str,
    rule: HoldoutRule = RANDOM_ROWS,
) -> Problem:
    """Encode and slice `table`, and return the Problem.

    Feature keys are written to `model_directory`, and slices to `scratch_directory`. `rule` selects
    the validation rows for early stopping.
    """
    if table.target is None:
        raise InputError(defaults.NO_TARGET)
    validate_loss_task(settings, table.target, len(table.classes))
    columns = _select_learnt_columns(table, settings)
    note_text_as_category(columns)
    entry_count = sum(
        column.profile.get("entries", 0) if column.type == "sparse" else table.rows
        for column in columns
    )
    width, output_count = entry_count / table.rows, defaults.count_outputs(len(table.classes))
    partition_size = defaults.choose_partition_size(table.rows, width)
    spans = [
        range(start, min(start + partition_size, table.rows))
        for start in range(0, table.rows, partition_size)
    ]

    # Workers need only the column names, not the categories and profiles.
    bare_table = replace(table, columns=())
    numeric = [column.name for column in columns if column.type in ("number", "datetime")]
    scales = compute_column_scales(
        bare_table, numeric + [table.target] * (not table.classes), spans, executor
    )
    target = TargetTransform.from_settings(settings, table, scales.pop(table.target, Scale()))
    encoder = Encoder({column.name: column.type for column in columns}, scales, settings.dimension)

    partitioner = Partitioner(bare_table, encoder, target, scratch_directory, settings.seed)
    masks = _choose_validation_rows(table, settings, rule, spans, executor)
    jobs = zip(spans, masks, strict=True)
    partitions = list(executor.map(partitioner.write, jobs, "encoded parts"))
    totals = np.sum([partition.totals for partition in partitions], axis=0)
    if not (totals.sum() if table.classes else totals[0]):
        raise InputError(f'Every row has the weight 0 in "{table.weight}".\nCheck that column.')
    feature_vocabulary = vocabulary.merge_keys(
        [partition.keys for partition in partitions], output_count, model_directory, executor
    )
    defaults.require_fit(settings, table.rows, len(feature_vocabulary), len(table.classes))

    solver = defaults.choose_solver(
        settings, table.rows, (len(feature_vocabulary) + 1) * output_count
    )
    requested_batch_size = defaults.choose_batch_size(settings, table.rows, len(feature_vocabulary))
    batch_size = min(requested_batch_size, table.rows)
    # A slice is no longer than a partition.
    slices_per_step = max(
        defaults.count_slices_per_step(batch_size, width * output_count),
        -(-batch_size // partition_size),
    )
    slice_rows = table.rows if defaults.is_full_batch(solver) else -(-batch_size // slices_per_step)
    training_slices, validation_slices = assign_slices(
        partitions, slice_rows, feature_vocabulary, output_count, scratch_directory, executor
    )

    base = _compute_base_margins(totals) if table.classes else (_compute_intercept(totals, target),)
    l1, l2 = settings.l1 / target.scale.deviation, settings.l2
    if target.has_log_link:
        l1, l2 = settings.l1 / target.loss_unit, settings.l2 / target.loss_unit
    loss = Loss(target.code, base, l1, l2, target.parameter)
    max_value = max(partition.largest_value for partition in partitions)
    unscaled = "sparse" in encoder.types.values() and max_value > _MAX_SCALED_VALUE
    return Problem(
        encoder,
        target,
        training_slices,
        validation_slices,
        feature_vocabulary,
        solver,
        requested_batch_size,
        slices_per_step,
        width,
        loss,
        totals,
        unscaled,
    )


def _select_learnt_columns(table: Table, settings: LinearSettings) -> list[Column]:
    """Return the features of `table` that get weights: all but the offset and the exposure."""
    for setting, name in (("offset", settings.offset), ("exposure", settings.exposure)):
        validate_feature_names(setting, [name], table.features)
        if name:
            validate_offset_type(name, table.get_column(name).type)
    names = [name for name in table.features if name not in (settings.offset, settings.exposure)]
    if not names:
        raise InputError(
            f'The table has no column to predict "{table.target}" from.\n'
            "Check exclude and features."
        )
    return [table.get_column(name) for name in names]


def _compute_intercept(totals: np.ndarray, target: TargetTransform) -> float:
    """Return the margin with which the predictions, with their offsets, add up to the targets."""
    weight, target_sum, offset_sum = totals.tolist()
    if target.has_log_link:
        return math.log(max(target_sum / (offset_sum or weight), 1e-300))
    return float((target_sum - offset_sum) / weight)


def _choose_validation_rows(
    table: Table,
    settings: LinearSettings,
    rule: HoldoutRule,
    spans: list[range],
    executor: Executor,
) -> list[PartMasks | None]:
    """The masks of each span's rows. They are None without early stopping."""
    if not settings.early_stopping:
        return [None] * len(spans)
    if settings.validation * table.rows < 1:
        raise InputError(
            f"A validation fraction of {settings.validation:g} leaves none of the {table.rows:,} "
            "rows for early stopping.\nRaise validation, or remove early_stopping."
        )
    holdout = choose_early_stopping_rows(table, rule, settings.validation, settings.seed, executor)
    masks = holdout.unpack()
    return [PartMasks.pack(*masks[:, span.start : span.stop]) for span in spans]


def _compute_base_margins(totals: np.ndarray) -> tuple[float, ...]:
    """Return the margins that predict the class frequencies in `totals`."""
    logs = [math.log(fraction + 1e-9) for fraction in totals / totals.sum()]
    return (logs[1] - logs[0],) if len(logs) == 2 else tuple(logs)
