"""Divides a table into training and test rows, the same way however it is cut into parts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from woodlot import notices
from woodlot.data import parts
from woodlot.data.formatting import format_list
from woodlot.data.load.finalize import Contents, Describe
from woodlot.data.load.loader import build_table
from woodlot.data.load.roles import Roles
from woodlot.data.quality import overlap
from woodlot.data.table import Part, Table
from woodlot.errors import InputError
from woodlot.executor import Executor, ThreadExecutor
from woodlot.learning.holdouts import Sampling, choose_holdout, count_classes
from woodlot.learning.masks import Holdout, PartMasks
from woodlot.schemas.columns import Label
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.split import Split
from woodlot.store import files
from woodlot.units import format_count

_SIDES = ("train", "test")


def split(
    table: Table,
    settings: Split,
    directory: str,
    executor: Executor | None = None,
    inherited: HoldoutRule = RANDOM_ROWS,
) -> tuple[Table, Table]:
    """The training and test tables, in `directory`. Each keeps the rows' order.

    `inherited` is the rule of the splits that `table` came through.
    """
    executor = executor or ThreadExecutor()
    if table.rows < 2:
        raise InputError("The table has one row, and a split needs at least two.")
    rule = inherited.extend(settings.group, settings.time, settings.gap)
    method: Sampling = "stratified" if settings.stratify else "unstratified"
    holdout = choose_holdout(table, rule, settings.test, settings.seed, executor, method)
    if len(rule.columns) > bool(settings.group) + bool(settings.time):
        notices.note("split", f"After the earlier splits, rows are held out {rule.describe()}.")
    if excluded := holdout.excluded_count:
        notices.note(
            "split",
            f"{format_count(excluded, 'row')} left out, to keep the training rows apart from the "
            f"test rows {rule.describe()}.",
        )
    (train, test), contents = divide(table, holdout, directory, executor)
    overlap.report_overlap(contents[0].probes, contents[1].probes, test.rows)
    if absent := _find_absent_classes(train, executor):
        notices.warn(
            "rare_class",
            f"No training row has the class {format_list(absent)}, so it will never be predicted.",
        )
    return train, test


def _find_absent_classes(table: Table, executor: Executor) -> list[Label]:
    if not table.classes:
        return []
    counts = count_classes(table, executor).sum(axis=0)
    return [label for label, count in zip(table.classes, counts, strict=False) if not count]


def divide(
    table: Table, holdout: Holdout, directory: str, executor: Executor
) -> tuple[list[Table], list[Contents]]:
    """The training rows, then the validation rows, as tables in `directory`."""
    counts = np.array([(part.training_count, part.validation_count) for part in holdout.parts])
    starts, totals = (np.cumsum(counts, axis=0) - counts).tolist(), counts.sum(axis=0).tolist()
    columns = [replace(column, categories=(), profile={}) for column in table.columns]
    roles = Roles.from_table(table)
    describers = [
        partial(Contents.from_rows, columns, roles, total, sum(totals)) for total in totals
    ]
    names = [f"part-{index:05}.parquet" for index in range(len(table.parts))]
    jobs = zip(table.addresses, names, holdout.parts, starts, strict=True)
    contents = [Contents(), Contents()]
    for part_contents in executor.map(partial(_divide_part, directory, describers), jobs, "parts"):
        for total, part_content in zip(contents, part_contents, strict=True):
            total.add(part_content)
    tables = []
    for name, sizes, subset_contents in zip(_SIDES, counts.T.tolist(), contents, strict=True):
        stored = [Part(file, rows) for file, rows in zip(names, sizes, strict=True) if rows]
        subset_directory = files.join(directory, name)
        tables.append(
            build_table(
                subset_directory, stored, columns, roles, table.task, table.classes, subset_contents
            )
        )
        tables[-1].save()
    return tables, contents


def _divide_part(
    directory: str, describers: Sequence[Describe], job: tuple[str, str, PartMasks, Sequence[int]]
) -> list[Contents]:
    address, name, masks, starts = job
    rows = parts.read(address)
    contents = []
    for subset_name, mask, start, describe in zip(
        _SIDES, masks.unpack(), starts, describers, strict=True
    ):
        if not mask.any():
            contents.append(Contents())
            continue
        subset = rows.take(np.flatnonzero(mask))
        parts.write(files.join(directory, subset_name, name), subset)
        contents.append(describe(subset, start))
    return contents
