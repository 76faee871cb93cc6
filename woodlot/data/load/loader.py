"""Loads files into a stored table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from woodlot import notices
from woodlot.data import derived, limits
from woodlot.data.formatting import format_list, quote_value, shorten_address
from woodlot.data.load import rejects, roles, uniqueness
from woodlot.data.load.finalize import Contents, finalize_parts, find_novel_values
from woodlot.data.load.plan import Plan, make_plan
from woodlot.data.load.roles import Roles
from woodlot.data.load.scan import ScanResult, ScanStatistics, WrittenPart, scan_dataset
from woodlot.data.quality import overlap
from woodlot.data.quality.audit import audit_labels, audit_table
from woodlot.data.read.dataset import Dataset
from woodlot.data.read.file import SourceFile
from woodlot.data.table import Part, Table
from woodlot.data.types import free_text, zones
from woodlot.data.types.convert import get_empty_type
from woodlot.errors import InputError
from woodlot.executor import Executor, ThreadExecutor
from woodlot.schemas.columns import Column, ColumnType, Format, Label, Task, derivations
from woodlot.schemas.stages.load import Load
from woodlot.schemas.summary import Validation
from woodlot.store import documents, files
from woodlot.units import format_count


@dataclass(frozen=True)
class LoadResult:
    table: Table
    validation: Validation
    """rows (kept), checked, filtered, dropped, unlabelled, rejects (a file, or None), faults."""

    @property
    def headline(self) -> str:
        """A one-line summary of the table and of the dropped rows."""
        table = self.table
        # Without a target there are no features yet: a later query may make one of them the target.
        names, noun = (table.features, "feature") if table.target else (table.columns, "column")
        text = f"{format_count(table.rows, 'row')}, {format_count(len(names), noun)}"
        if derived_count := sum(
            table.get_column(name).expression is not None for name in table.features
        ):
            text += f" ({derived_count:,} derived)"
        if table.classes:
            text += f", {format_count(len(table.classes), 'class', 'classes')}"
        if filtered := self.validation["filtered"]:
            text += f"; {filtered:,} left out by where"
        if dropped := self.validation["dropped"]:
            text += f"; {dropped:,} dropped"
        return text


def load(
    settings: Load, directory: str, executor: Executor | None = None, like: Table | None = None
) -> Table:
    """Read, validate and store the source of `settings` in `directory`, and return the table.

    `directory` belongs to the table alone. `like` is a table whose roles and types to follow.
    """
    return load_checked(settings, directory, executor or ThreadExecutor(), like).table


def load_checked(
    settings: Load,
    directory: str,
    executor: Executor,
    like: Table | None = None,
    sources: Sequence[SourceFile] | Dataset | None = None,
    readings: Mapping[str, Format] | None = None,
    original_types: Mapping[str, ColumnType] | None = None,
) -> LoadResult:
    """Like `load`, but also return the validation report.

    `sources` are the files, if already resolved. `readings` are the columns' parse formats in the
    files that an earlier stage read, and `original_types` the types that its features had.
    """
    plan = make_plan(settings, executor, like, sources)
    drop_invalid = settings.on_invalid == "drop"
    scanned = scan_dataset(plan, directory, executor, keep_rejects=drop_invalid)
    notices.emit_notices(*scanned.notices)
    if plan.terms.unique and scanned.stats.written_parts:
        uniqueness.enforce_unique_keys(scanned, plan, directory, executor, drop_invalid)
    validation = _validate_scan(scanned, plan, settings, directory)
    written_parts = [part for part in scanned.stats.written_parts if part.rows]
    columns = [_with_original_format(column, readings or {}) for column in scanned.columns]
    fixed_types = {**(original_types or {}), **plan.hints.stated}
    if like is not None:
        fixed_types = {column.name: column.type for column in like.columns}
    table = _assemble_table(
        written_parts, columns, fixed_types, plan, settings, directory, executor, like
    )
    retained_files = {part.file for part in written_parts} | {rejects.REJECTS_FILE}
    for name in files.list_names(directory):
        if name not in retained_files and (
            name == rejects.TEMPORARY_DIRECTORY or name.startswith("part")
        ):
            files.remove(files.join(directory, name))
    table.save()
    return LoadResult(table, validation)


def _with_original_format(column: Column, readings: Mapping[str, Format]) -> Column:
    return replace(column, reading=column.reading | readings.get(column.name, Format()))


def check_rows(row_count: int, min_rows: int, location: str) -> None:
    """Raise InputError if the source at `location` has fewer than `min_rows` rows."""
    if row_count == 0 and min_rows:
        raise InputError(f"{location} is empty: it has a header, but no rows.")
    if row_count < min_rows:
        raise InputError(
            f"{location} has {format_count(row_count, 'usable row')}, "
            f"and min_rows is {min_rows:,}.\n"
            "Check that the data is complete, or lower min_rows."
        )


def build_validation_error(stats: ScanStatistics) -> InputError:
    """Return the error that reports the invalid rows in `stats`."""
    advice = f"To leave out the {format_count(stats.invalid, 'such row')} instead: on_invalid: drop"
    return InputError(f"{stats.validation_errors.report()}\n{advice}")


def _validate_scan(scanned: ScanResult, plan: Plan, settings: Load, directory: str) -> Validation:
    """Raise InputError if the load must fail. Otherwise warn of dropped rows and report them."""
    stats, location = scanned.stats, plan.dataset.display_name
    if stats.filtered and not stats.rows:
        raise InputError(
            f"None of the {format_count(stats.filtered, 'row')} of {location} meets where: "
            f"{quote_value(settings.where)}.\nCheck the condition, "
            "and the values that it compares with."
        )
    check_rows(stats.rows, 1, location)
    fraction = stats.invalid / stats.rows
    invalid_text = f"{stats.invalid:,} of {format_count(stats.rows, 'row')} ({fraction:.2%})"
    if stats.validation_errors and settings.on_invalid == "fail":
        raise build_validation_error(stats)
    if fraction > settings.max_dropped:
        raise InputError(
            f"{stats.validation_errors.report()}\n"
            f"{invalid_text} would be dropped, and max_dropped allows {settings.max_dropped:.2%}. "
            "Correct the data, or raise max_dropped."
        )
    rejects_path = None
    if stats.invalid:
        reject_files = [
            (path, scanned.pieces[piece].reader.file.display_name, scanned.line_offsets[piece])
            for path, piece in stats.reject_files
        ]
        rejects_path = rejects.merge_rejects(directory, reject_files, plan.names)
        reasons = "; ".join(stats.validation_errors.describe_rules()[:5])
        message = (
            f"Dropped {invalid_text} as invalid: {reasons}. They are in "
            f"{shorten_address(rejects_path)}."
        )
        notices.warn("dropped_rows", message)
    row_count = sum(part.rows for part in stats.written_parts)
    if stats.unlabelled and not row_count:
        raise InputError(
            f"{location}: the target {quote_value(plan.roles.target)} is empty in every row."
        )
    if stats.unlabelled:
        notices.warn(
            "missing_target",
            f"Left out {format_count(stats.unlabelled, 'row')} with a missing target "
            f"({quote_value(plan.roles.target)}).",
        )
    if not row_count:
        raise InputError(
            f"{stats.validation_errors.report()}\nNo row is left once these are dropped."
        )
    check_rows(row_count, settings.min_rows, location)
    return {
        "rows": row_count,
        "checked": stats.rows,
        "filtered": stats.filtered,
        "dropped": stats.invalid,
        "unlabelled": stats.unlabelled,
        "rejects": rejects_path,
        "faults": stats.validation_errors.count_by_rule(),
    }


def _assemble_table(
    written_parts: list[WrittenPart],
    scanned_columns: Sequence[Column],
    fixed_types: Mapping[str, str],
    plan: Plan,
    settings: Load,
    directory: str,
    executor: Executor,
    like: Table | None,
) -> Table:
    def rename_column(column: Column) -> Column:
        return replace(column, name=plan.renames.get(column.name, column.name))

    table_roles, by_name = (
        plan.roles.rename_columns(plan.renames),
        {column.name: column for column in scanned_columns},
    )
    selected = derived.transform_sources(
        (by_name[name] for name in plan.roles.names), rename_column
    )
    columns = {column.name: column for column in map(rename_column, selected)}
    types = {name: _find_common_type(column, written_parts) for name, column in columns.items()}
    task, classes = None, ()
    if table_roles.target is not None:
        target, location = columns[table_roles.target], plan.dataset.display_name
        task, classes = _resolve_task(
            target, _merge_label_counts(written_parts), settings, like, location
        )
        if classes and target.type == "number" and all(isinstance(c, int) for c in classes):
            types[table_roles.target] = pa.int64()

    stored = tuple(Part(part.file, part.rows) for part in written_parts)
    row_count = sum(part.rows for part in stored)
    stated_text = [name for name in table_roles.features if fixed_types.get(name) == "text"]
    described = free_text.with_text_type(columns.values(), stated_text)
    probe_among = like.rows + row_count if like else 0
    describe = partial(
        Contents.from_rows, described, table_roles, row_count, probe_among, charted=True
    )
    schema = pa.schema(
        [derived.build_field(columns[name], arrow_type) for name, arrow_type in types.items()]
    )
    contents = finalize_parts(directory, stored, schema, describe, executor)
    detected_text = contents.summary.find_text_columns(
        columns[name] for name in table_roles.features if name not in fixed_types
    )
    free_text.note_detected_text(detected_text)
    described = free_text.with_text_type(described, detected_text)
    table = build_table(directory, stored, described, table_roles, task, classes, contents)
    if like is None:
        audit_table(table, contents.summary)
    else:
        find_novel_values(
            contents.summary, [like.get_column(name) for name in like.features]
        ).warn()
        probe = partial(overlap.sample_part_hashes, table_roles.training_names, probe_among)
        overlap.report_overlap(
            list(executor.map(probe, like.addresses)), contents.probes, table.rows
        )
    return table


def build_table(
    directory: str,
    stored: Sequence[Part],
    columns: Sequence[Column],
    table_roles: Roles,
    task: Task | None,
    classes: Sequence[Label],
    contents: Contents,
) -> Table:
    """Return the `Table` of the parts `stored` in `directory`, with its profiles and digest."""
    identity = {
        # The same instants have another calendar in another zone.
        "columns": [(c.name, c.type, *{zones.get_zone_name(c)} - {None, "UTC"}) for c in columns],
        "roles": [table_roles.features, table_roles.target, table_roles.ids, table_roles.weight],
        "task": [task, classes],
        "rows": [contents.summary.rows, contents.checksum],
    }
    if expressions := derivations(columns):
        identity["derived"] = expressions
    return Table(
        directory,
        tuple(stored),
        derived.with_sources_of(
            contents.summary.describe(columns, table_roles.weight), table_roles.features
        ),
        documents.compute_digest(identity),
        table_roles.features,
        table_roles.target,
        task,
        tuple(classes),
        table_roles.ids,
        table_roles.weight,
    )


def _find_common_type(column: Column, written_parts: Sequence[WrittenPart]) -> pa.DataType:
    types = {part.types[column.name] for part in written_parts if column.name in part.types}
    if len(types) > 1:
        return pa.float64()
    return types.pop() if types else get_empty_type(column)


def _merge_label_counts(written_parts: Sequence[WrittenPart]) -> Counter[Any] | None:
    labels: Counter[Any] = Counter()
    for part in written_parts:
        labels.update(part.labels or ())
        if part.labels is None or len(labels) > limits.MAX_CLASSES:
            return None
    return labels


def _resolve_task(
    target: Column, labels: Counter[Any] | None, settings: Load, like: Table | None, location: str
) -> tuple[Task, Any]:
    if like is not None and like.task is not None:
        if like.task == "classify":
            _compare_labels(target.name, labels, like.classes, location)
        return like.task, like.classes
    task, notice = roles.choose_task(target, labels, settings.task)
    roles.check_labels(target, labels, location)
    if notice is not None:
        notices.emit_notices(notice)
    if task == "regress" or labels is None:
        return task, ()
    audit_labels(target.name, labels)
    return task, roles.list_classes(target, labels)


def _compare_labels(
    name: str, labels: Counter[Any] | None, classes: Sequence[Label], location: str
) -> None:
    """A few rows of a new class are a warning. Labels written another way are an error."""

    def normalize_label(label: Any) -> str:
        return str(label).casefold().strip(" .'\"")

    counts = labels or Counter()
    unseen = sorted(counts.keys() - set(classes))
    unseen_row_count = sum(counts[label] for label in unseen)
    respelt = {normalize_label(label) for label in unseen} & {
        normalize_label(label) for label in classes
    }
    if labels is None or respelt or unseen_row_count * 2 >= labels.total():
        description = (
            format_list(sorted(labels), 12) if labels else f"over {limits.MAX_CLASSES:,} values"
        )
        raise InputError(
            f"{location}: the labels in {quote_value(name)} differ from those in training.\n"
            f"Training has {format_list(classes, 12)}.\nThis file has {description}.\n"
            "Write the labels the same way in both files."
        )
    if unseen:
        notices.warn(
            "unseen_label",
            f"{format_count(unseen_row_count, 'row')} with a label that training lacks "
            f"({format_list(unseen)}) can only "
            f"be predicted wrongly. Training has {format_list(classes)}.",
        )
