"""The `split` stage, and single folds, which only other stages run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from woodlot.errors import InputError
from woodlot.schemas.stages.split import Split
from woodlot.schemas.stages.tune import Fold
from woodlot.store import files
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared

if TYPE_CHECKING:
    from woodlot.data.table import Table


def prepare(settings: Split, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate `settings` against the input table, and return the training rows' facts."""
    facts = inputs["table"].facts
    rule = facts.holdout.extend(settings.group, settings.time, settings.gap)
    if settings.gap is not None and not rule.times:
        raise InputError("gap needs a column to measure it in.\nAdd to the split: time: COLUMN")
    if rule and facts.columns:
        from woodlot.learning.keys import resolve_columns

        resolve_columns(rule, facts.columns)
    row_count = round(facts.rows * (1 if settings.folds else 1 - settings.test))
    facts = replace(facts, rows=row_count, folds=settings.folds or 0, holdout=rule)
    return Prepared(facts=facts, code=rule.to_key())


def run(settings: Split, context: Context) -> Outcome:
    """Split the input table as `settings` specify, and return the training and test tables."""
    from woodlot.learning.splitting import split

    table, rule = context.table("table"), context.prepared.facts.holdout
    if settings.folds:
        return _copy_for_folds(table, settings.folds, context.folder)
    return _build_outcome(*split(table, settings, context.folder, context.executor, rule))


def _copy_for_folds(table: "Table", fold_count: int, directory: str) -> Outcome:
    """Output all rows as both train and test. `evaluate` assigns the folds and trains on each."""
    copy = replace(table, folder=directory)
    for address, destination in zip(table.addresses, copy.addresses, strict=True):
        files.copy(address, destination)
    copy.save()
    outputs = dict.fromkeys(("train", "test"), copy.reference)
    return Outcome(
        f"{copy.rows:,} rows, in {fold_count} folds", outputs, {"rows": {"train": copy.rows}}
    )


def run_fold(settings: Fold, context: Context) -> Outcome:
    """Return the training and test tables of the input table's fold `settings.number`."""
    from woodlot.learning.folds import choose_fold
    from woodlot.learning.splitting import divide

    table, rule, executor = context.table("table"), context.prepared.facts.holdout, context.executor
    holdout = choose_fold(table, rule, settings.number, settings.folds, settings.seed, executor)
    return _build_outcome(*divide(table, holdout, context.folder, executor)[0])


def _build_outcome(train: "Table", test: "Table") -> Outcome:
    tables = {"train": train, "test": test}
    return Outcome(
        f"{train.rows:,} rows to train on, {test.rows:,} held out",
        {name: table.reference for name, table in tables.items()},
        {"rows": {name: table.rows for name, table in tables.items()}},
    )


KIND = Kind(Split, run, version=2, prepare=prepare)
FOLD = Kind(Fold, run_fold, version=2, prepare=lambda settings, inputs: Prepared.after(inputs))
