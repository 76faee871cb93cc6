"""Column roles (feature, target, id, weight or excluded), and the choice of task."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from woodlot.data import derived, limits, names
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.load.count_targets import classify_target
from woodlot.data.read.dataset import Dataset
from woodlot.data.read.formats.libsvm import LABEL
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.columns import Column, Task
from woodlot.schemas.stages.load import Load
from woodlot.units import format_count

MAX_INTEGER_CLASSES = 30
"""An integer target with at most this many values is treated as classes, or as a count."""


@dataclass(frozen=True)
class Roles:
    """The column names in each role."""

    features: tuple[str, ...]
    target: str | None = None
    ids: tuple[str, ...] = ()
    weight: str | None = None
    sources: tuple[str, ...] = ()
    """Columns that are kept only because others are derived from them."""

    @property
    def training_names(self) -> tuple[str, ...]:
        return self.features if self.target is None else (*self.features, self.target)

    @property
    def passthrough_names(self) -> tuple[str, ...]:
        return (*self.ids, *filter(None, [self.weight]), *self.sources)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.training_names, *self.passthrough_names)

    @classmethod
    def from_table(cls, table: Table) -> "Roles":
        """Return the roles of the columns of `table`."""
        roles = cls(table.features, table.target, table.ids, table.weight)
        return roles.with_source_columns(
            column.name for column in derived.list_raw_columns(table.columns)
        )

    def with_source_columns(self, needed: Iterable[str]) -> "Roles":
        """Return these roles, with the columns in `needed` that have no role as `sources`."""
        assigned = set(self.names)
        return replace(self, sources=tuple(name for name in needed if name not in assigned))

    def rename_columns(self, names: Mapping[str, str]) -> "Roles":
        """Return these roles, with the columns renamed by `names`."""

        def rename_all(group: Sequence[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in group)

        target, weight = (name and names.get(name, name) for name in (self.target, self.weight))
        return Roles(
            rename_all(self.features),
            target,
            rename_all(self.ids),
            weight,
            rename_all(self.sources),
        )


def choose_roles(settings: Load, dataset: Dataset) -> Roles:
    """Return the roles that `settings` give the columns of `dataset`."""
    problems = []

    def resolve_names(role: str, requested: Sequence[str | None]) -> tuple[str, ...]:
        columns = []
        for name in requested:
            try:
                if name is not None:
                    columns.append(names.require(name, dataset.askable, role, dataset.display_name))
            except InputError as error:
                problems.append(str(error).split("\n"))
        return tuple(dict.fromkeys(columns))

    has_implicit_target = dataset.readers[0].sparse and LABEL not in (
        *settings.id,
        *settings.exclude,
    )
    by_role = {
        "target": resolve_names(
            "target", [settings.target or (LABEL if has_implicit_target else None)]
        ),
        "weight": resolve_names("weight", [settings.weight]),
        "id": resolve_names("id", settings.id),
        "exclude": resolve_names("exclude", settings.exclude),
        "features": resolve_names("features", settings.features or []),
    }
    if problems:
        raise InputError("\n".join([*(problem[0] for problem in problems), problems[0][-1]]))
    role_by_name: dict[str, str] = {}
    for role, columns in by_role.items():
        for name in columns:
            if role_by_name.setdefault(name, role) != role and {role_by_name[name], role} != {
                "id",
                "exclude",
            }:
                raise InputError(
                    f"Column {quote_value(name)} is named by both "
                    f"{role_by_name[name]} and {role}.\n"
                    "A column has one role; remove it from one of the two."
                )
    features = by_role["features"] or tuple(
        name for name in dataset.names if name not in role_by_name
    )
    if not features or settings.features == []:
        raise InputError(
            f"{dataset.display_name} has no column left to learn from; it has "
            f"{format_list(dataset.names)}.\n"
            "Check exclude, id and features; if it should have more columns, set the separator."
        )
    target, weight = (next(iter(by_role[role]), None) for role in ("target", "weight"))
    return Roles(features, target, by_role["id"], weight)


def inherit_roles(like: Table, dataset: Dataset) -> tuple[Roles, dict[str, str]]:
    """Return the roles of `like` under the names in `dataset`, and a map back to those in `like`.

    Columns that `like` derives are derived again, even if the file has a column of that name.
    """
    like_roles = Roles.from_table(like)
    reason = "which the table that it is read like has"
    needed = [
        raw_column.name
        for raw_column in derived.list_raw_columns(
            [like.get_column(n) for n in like_roles.training_names]
        )
    ]
    file_names = names.match(needed, dataset.askable, dataset.display_name, reason)
    others = (
        raw_column.name
        for raw_column in derived.list_raw_columns(like.columns)
        if raw_column.name not in file_names
    )
    file_names |= {n: file_name for n in others if (file_name := names.find(n, dataset.askable))}
    for column in (
        step_column for step in derived.sort_by_level(like.columns) for step_column in step
    ):
        if all(source.name in file_names for source in column.sources):
            file_names[column.name] = column.name
    roles = Roles(
        tuple(file_names[name] for name in like_roles.features),
        file_names.get(like_roles.target or ""),
        tuple(file_names[name] for name in like_roles.ids if name in file_names),
        file_names.get(like_roles.weight or ""),
    )
    return roles, {file_name: name for name, file_name in file_names.items()}


def choose_task(
    target: Column, labels: Counter[Any] | None, requested: Task | None, is_sample: bool = False
) -> tuple[Task, Notice | None]:
    """Return the task for `target`, and any notice. `requested` is the user's setting.

    `labels` counts the target's values, or is None if they are too many. With `is_sample`,
    ambiguity is not an error, as later rows may resolve it.
    """
    name = quote_value(target.name)
    if target.type == "datetime":
        raise InputError(
            f"The target {name} holds dates.\nPredict a number instead, such as the days until "
            f"then, or read the dates as classes: types: {{{name}: category}}"
        )
    if requested == "regress" and target.type != "number":
        raise InputError(
            f"The target {name} is not a number column (it holds "
            f"{format_list(labels or ['text'], 3)}), "
            "so it cannot be regressed.\nSet task: classify, or list what means missing."
        )
    is_integer = labels is not None and target.type == "number"
    is_integer = is_integer and all(float(label).is_integer() for label in labels or ())
    value_count = len(labels) if labels is not None else limits.MAX_CLASSES + 1
    has_few_values = labels is not None and value_count <= max(
        2, min(MAX_INTEGER_CLASSES, labels.total() // 2)
    )
    task = requested or (
        "classify" if target.type != "number" or (is_integer and has_few_values) else "regress"
    )
    if labels is not None and requested is None and is_integer and has_few_values:
        target_kind = classify_target(target.name, labels)
        if target_kind == "ambiguous" and not is_sample:
            raise _create_task_error(target.name, labels)
        if target_kind == "count":
            message = (
                f"The target {name} is distributed as a count, from {min(labels):g} to "
                f"{max(labels):g}, so the task is to regress. "
                'Set task to "classify" to override that.'
            )
            return "regress", Notice("note", "task", message)
    if task == "classify" and value_count > limits.MAX_CLASSES:
        raise InputError(
            f"The target {name} has more than {limits.MAX_CLASSES:,} different values, the limit "
            "for classes.\n"
            "Check that it is the right column; for a quantity, set task: regress."
        )
    if requested is not None or target.type != "number":
        return task, None
    description = (
        f"over {limits.MAX_CLASSES:,} different numbers" if labels is None else "fractions"
    )
    if is_integer:
        description = format_count(value_count, "different whole number")
    other = "regress" if task == "classify" else "classify"
    message = f"The target {name} holds {description}, so the task is to {task}."
    return task, Notice("note", "task", f'{message} Set task to "{other}" to override that.')


def _create_task_error(name: str, labels: Counter[Any]) -> InputError:
    fractions = (
        f"{value:g} ({labels[value] / labels.total():.1%})" for value in sorted(labels)[:8]
    )
    return InputError(
        f"The target {quote_value(name)} could be a count or a set of labels: it holds "
        f"{', '.join(fractions)}{' and more' * (len(labels) > 8)}.\n"
        "Set task: regress to predict the expected count, or task: classify to predict a label."
    )


def list_classes(target: Column, labels: Counter[Any]) -> tuple[Any, ...]:
    """Return the sorted classes of `target`, from its value counts `labels`."""
    if target.type != "number":
        return tuple(sorted(labels))
    is_integer = all(float(label).is_integer() and abs(label) < 2**63 for label in labels)
    return tuple(sorted(map(int if is_integer else float, labels)))


def check_labels(target: Column, labels: Counter[Any] | None, location: str) -> None:
    """Raise InputError if the `labels` of `target` have fewer than two values."""
    if labels is not None and not labels:
        raise InputError(
            f"{location}: the target {quote_value(target.name)} is empty in every row."
        )
    if labels is not None and len(labels) == 1:
        raise InputError(
            f"{location}: the target {quote_value(target.name)} has only one class: "
            f"{format_list(labels)} in all {format_count(labels.total(), 'row')}.\n"
            "A model needs at least two different values to learn from. Check the target, and "
            "that this is all of the data."
        )
