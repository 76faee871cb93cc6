"""Validates a source and estimates its size from its first rows, before any cluster starts."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from woodlot import notices
from woodlot.data.load import roles
from woodlot.data.load.loader import build_validation_error, check_rows, load_checked
from woodlot.data.load.plan import Plan, make_plan
from woodlot.data.load.scan import count_labels, scan_dataset
from woodlot.data.read.dataset import open_dataset
from woodlot.data.read.file import SourceFile
from woodlot.data.types.convert import convert
from woodlot.data.types.sampling import TypeInference
from woodlot.data.types.sparse import Entries
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.schemas.columns import Column
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.load import Load


def peek_sources(settings: Load, sources: Sequence[SourceFile]) -> Facts:
    """Return the estimated `Facts` of loading `sources` with `settings`.

    Raises the errors that the first rows reveal. Emits no notices, as the load does that.
    """
    executor = ThreadExecutor()
    if settings.like is not None:  # Its roles come from a table that may not exist yet.
        dataset = open_dataset(sources, settings.to_read_options(), executor)
        check_rows(dataset.read_head(dataset.names[:1], 1)[0].num_rows, 1, dataset.display_name)
        if settings.where:
            from woodlot.data.expressions.validation import validate_expression

            validate_expression(settings.where, "where")
        return Facts(0 if settings.where else dataset.estimate, len(dataset.names) - 1)
    plan = make_plan(settings, executor, sources=sources)
    inference = plan.dataset.infer_types_from_head(plan.names, plan.hints)
    if inference.complete and (settings.where or settings.derive):
        return _describe_loaded_table(settings, plan, sources)
    if inference.complete:
        _validate_all_rows(plan, settings, sources)
        check_rows(inference.rows, settings.min_rows, plan.dataset.display_name)
    facts = Facts(
        rows=inference.rows if inference.complete else max(inference.rows, plan.dataset.estimate),
        features=len(plan.roles.features),
        columns=list(plan.roles.names),
        inputs=plan.deriving.list_raw_columns(plan.roles.features),
        target=plan.roles.target,
        weight=settings.weight,
        task=settings.task,
    )
    if settings.where:  # The first rows do not predict how many will meet it.
        facts = replace(facts, rows=0)
    try:
        columns = {column.name: column for column in inference.settle()[0]}
    except InputError:
        if inference.complete:
            raise
        return facts  # Later rows may resolve the ambiguity.
    empty = {name for name, guess in inference.guesses.items() if guess.empty}
    if not empty & set(
        plan.deriving.list_raw_columns([*plan.deriving.reads, *plan.deriving.where_reads])
    ):
        columns |= {
            column.name: column for column in plan.build_derivation(list(columns.values())).columns
        }
    if not empty & set(plan.terms.rules):
        plan.check(list(columns.values()))
    types = {
        name: columns[name].type
        for name in plan.roles.names
        if name in columns and name not in empty
    }
    facts = replace(facts, types=types)
    for name in plan.dataset.readers[0].sparse:
        if name in plan.roles.features:  # Its features so far; the rest of the file may add more.
            first_rows = Entries.from_column(convert(inference.values[name], columns[name])[0])
            facts = replace(facts, sparse=len(np.unique(first_rows.indices)))
    if plan.roles.target in inference.values and not settings.where:
        facts = _with_target(facts, plan, inference, columns[str(plan.roles.target)], settings)
    return facts


def _describe_loaded_table(settings: Load, plan: Plan, sources: Sequence[SourceFile]) -> Facts:
    """Load a small table, whose rows and labels differ from its files', and return its facts."""
    with tempfile.TemporaryDirectory(prefix="woodlot-") as scratch, notices.collect():
        table = load_checked(settings, scratch, ThreadExecutor(1), sources=sources).table
    return Facts(
        rows=table.rows,
        features=len(table.features),
        columns=list(plan.roles.names),
        types={column.name: column.type for column in table.columns},
        inputs=plan.deriving.list_raw_columns(table.features),
        target=table.target,
        weight=table.weight,
        task=table.task,
        classes=len(table.classes),
        labels=list(table.classes) if table.task else None,
    )


def _validate_all_rows(plan: Plan, settings: Load, sources: Sequence[SourceFile]) -> None:
    """A small table is checked in full, which takes less time than starting a cluster."""
    executor = ThreadExecutor(1)
    if settings.contract is not None or settings.on_invalid == "drop":
        with tempfile.TemporaryDirectory(prefix="woodlot-") as scratch, notices.collect():
            load_checked(settings, scratch, executor, sources=sources)
    elif (stats := scan_dataset(plan, None, executor).stats).validation_errors:
        raise build_validation_error(stats)


def _with_target(
    facts: Facts, plan: Plan, inference: TypeInference, target: Column, settings: Load
) -> Facts:
    values, invalid_rows = convert(inference.values[target.name], target)
    labels = count_labels(values)
    # The sample keeps one file's values of a column that files store in different types.
    is_complete = inference.complete and not len(invalid_rows) and len(plan.dataset.readers) == 1
    if is_complete:
        roles.check_labels(target, labels, plan.dataset.display_name)
    is_final = is_complete and settings.on_invalid != "drop"  # Other rows could change the classes.
    task, _ = roles.choose_task(target, labels, settings.task, not is_final)
    is_classification, final_labels = task == "classify", None
    if settings.task == "regress" or is_final:
        final_labels = (
            list(roles.list_classes(target, labels)) if is_classification and labels else []
        )
    classes = max(2, len(labels or ())) if is_classification else 0
    return replace(facts, task=task, classes=classes, labels=final_labels)
