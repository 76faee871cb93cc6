"""Unreadable values and contract violations, collected to be reported together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from woodlot.data.formatting import quote_value
from woodlot.data.read.formats import stacked_tables
from woodlot.data.read.formats.base import RaggedRow, Reader
from woodlot.data.types import numbers, zones
from woodlot.data.types.convert import TYPE_DESCRIPTIONS, convert
from woodlot.schemas.columns import Column
from woodlot.units import format_count

_MAX_EXAMPLES = 3
_MAX_REPORTED_RULES = 50
WHOLE_ROW = ""
"""The column name of an error that concerns the entire row."""
REQUIRED = "is not allowed"
"""The problem with an empty cell in a column that is not nullable."""


def describe_problem(problem: str) -> str:
    """Return `problem` worded to follow a column's name, with no value between."""
    return "is empty" if problem == REQUIRED else problem


@dataclass(frozen=True)
class RuleViolation:
    """The rows of one batch that break one rule."""

    column: str
    problem: str
    """Follows the value: "is not a number"."""
    rows: np.ndarray
    unreadable: bool = False


def build_parse_violation(
    column: Column, raw: pa.Array | pa.ChunkedArray, rows: np.ndarray
) -> RuleViolation:
    """Return the violation for the `rows` of `raw` that cannot be parsed as `column`."""
    format_hint = ""
    if order := column.reading.get("order"):
        format_hint = f" with the {order.replace('_', ' ')}"
    elif unit := column.reading.get("unit"):
        format_hint = f" in {unit}"
    elif column.reading.get("decimal") == ",":
        format_hint = " with a decimal comma"
    if column.type == "datetime" and _can_parse_with_timezone(raw.take(rows), column):
        format_hint = f" {zones.describe_expected_offset(column)}"
    return RuleViolation(
        column.name, f"is not {TYPE_DESCRIPTIONS[column.type]}{format_hint}", rows, unreadable=True
    )


def _can_parse_with_timezone(cells: pa.Array | pa.ChunkedArray, column: Column) -> bool:
    parse_format = column.reading.copy()
    parse_format["timezone"] = "UTC"
    return not len(convert(cells, replace(column, reading=parse_format))[1])


@dataclass(frozen=True)
class Example:
    """The location and value of one invalid cell or row."""

    file: str
    location: str
    number: int
    value: str | None


@dataclass(frozen=True)
class RuleError:
    """How many rows violate one rule, with examples."""

    count: int
    examples: tuple[Example, ...]
    unreadable: bool = False


@dataclass
class ValidationErrors:
    """The errors of a batch or a dataset, by rule."""

    by_rule: dict[tuple[str, str], RuleError] = field(default_factory=dict)
    """By column and problem."""
    layout_hint: str = ""
    """The likely cause, if the file holds several tables."""

    def __bool__(self) -> bool:
        return bool(self.by_rule)

    @classmethod
    def from_violations(
        cls,
        violations: Sequence[RuleViolation],
        raw: pa.Table,
        row_numbers: np.ndarray,
        reader: Reader,
    ) -> "ValidationErrors":
        """Return the errors for `violations` in `raw`, located by `row_numbers` and `reader`."""
        errors = cls(layout_hint=_get_layout_hint(reader) if violations else "")
        for violation in violations:
            examples = []
            for row in violation.rows[:_MAX_EXAMPLES]:
                value = raw[violation.column][int(row)].as_py()
                text = None if value is None else str(value).strip() or None
                examples.append(
                    Example(
                        reader.file.display_name, reader.location_unit, int(row_numbers[row]), text
                    )
                )
            error = RuleError(len(violation.rows), tuple(examples), violation.unreadable)
            errors.add(cls({(violation.column, violation.problem): error}))
        return errors

    @classmethod
    def from_ragged_rows(cls, rows: Sequence[RaggedRow], reader: Reader) -> "ValidationErrors":
        """Return the errors for the ragged `rows` that `reader` found."""
        errors = cls(layout_hint=_get_layout_hint(reader) if rows else "")
        for row in rows:
            example = Example(
                reader.file.display_name, reader.location_unit, row.row_number, row.text
            )
            errors.add(cls({(WHOLE_ROW, row.problem): RuleError(1, (example,))}))
        return errors

    def add(self, other: "ValidationErrors") -> None:
        """Merge the counts and examples of `other` into this one."""
        self.layout_hint = self.layout_hint or other.layout_hint
        for rule, new in other.by_rule.items():
            old = self.by_rule.get(rule, RuleError(0, ()))
            examples = (*old.examples, *new.examples)[:_MAX_EXAMPLES]
            self.by_rule[rule] = RuleError(old.count + new.count, examples, new.unreadable)

    def with_line_offset(self, line_offset: int) -> "ValidationErrors":
        """Return a copy with `line_offset` added to each example's line or row number."""

        def shift_examples(error: RuleError) -> RuleError:
            examples = tuple(
                replace(example, number=example.number + line_offset) for example in error.examples
            )
            return replace(error, examples=examples)

        return ValidationErrors(
            {rule: shift_examples(error) for rule, error in self.by_rule.items()}, self.layout_hint
        )

    def count_by_rule(self) -> list[dict[str, str | int]]:
        """Return the column, problem and row count of each violated rule."""
        return [
            {"column": column, "problem": problem, "rows": error.count}
            for (column, problem), error in self.by_rule.items()
        ]

    def describe_rules(self) -> list[str]:
        """Return one line of text for each violated rule."""
        return [
            f"{error.count:,} where {quote_value(column) if column else 'the row'} "
            f"{describe_problem(problem)}"
            for (column, problem), error in self.by_rule.items()
        ]

    def report(self, retypable: bool = True) -> str:
        """Return the error message, with advice.

        Unset `retypable` if a model or series fixes the types, so that `types` is not suggested.
        """
        lines = [
            _format_error(*rule, error)
            for rule, error in list(self.by_rule.items())[:_MAX_REPORTED_RULES]
        ]
        if len(self.by_rule) > _MAX_REPORTED_RULES:
            lines.append(
                f"And {format_count(len(self.by_rule) - _MAX_REPORTED_RULES, 'more broken rule')}."
            )
        lines += filter(None, [self.layout_hint])
        unreadable_errors = {
            column: error for (column, _), error in self.by_rule.items() if error.unreadable
        }
        for (column, problem), error in self.by_rule.items():
            if problem == f"is not {TYPE_DESCRIPTIONS['datetime']}" and _are_day_counts(error):
                unreadable_errors.pop(column, None)
                lines.append(
                    f"{quote_value(column)} seems to hold a spreadsheet's day numbers. Format the "
                    "column as dates there, and save the file again."
                )
            elif error.unreadable and problem.endswith("offset"):
                unreadable_errors.pop(column, None)
                lines.append(
                    f"Write the times in {quote_value(column)} alike, "
                    "or name the zone of the local "
                    "ones, as in timezone: Europe/Berlin"
                )
            elif problem.startswith("is not a number") and (
                flags := numbers.list_flags(example.value for example in error.examples)
            ):
                unreadable_errors.pop(column, None)
                lines.append(
                    f"{quote_value(column)} has a flag or a unit after some numbers. To keep the "
                    f"numbers without it, set flags: [{', '.join(map(quote_value, flags))}]"
                )
        if unreadable_errors:
            values = dict.fromkeys(
                example.value for error in unreadable_errors.values() for example in error.examples
            )
            lines.append(
                "Correct the values, or list them as missing: "
                f"missing: [{', '.join(map(quote_value, list(values)[:8]))}]"
            )
        if unreadable_errors and retypable:
            first = quote_value(next(iter(unreadable_errors)))
            lines.append(f"If a column is meant as text: types: {{{first}: category}}")
        if any(column == WHOLE_ROW for column, _ in self.by_rule):
            lines.append(
                "Correct or remove such rows. A cell that holds the separator needs quotes."
            )
        return "\n".join(lines)


def _get_layout_hint(reader: Reader) -> str:
    hints = (notice for notice in reader.notices if notice.code == stacked_tables.NOTICE_CODE)
    return next((notice.message for notice in hints), "")


def _are_day_counts(error: RuleError) -> bool:
    """Spreadsheets count days from 1900, so today's dates have five digits."""
    values = [example.value or "" for example in error.examples]
    return error.count > 1 and all(
        re.fullmatch(r"[1-6]\d{4}([.,]\d+)?", example) for example in values
    )


def _format_error(column: str, problem: str, error: RuleError) -> str:
    first, *others = error.examples
    description = "is empty" if first.value is None else f"holds {quote_value(first.value)}"
    other_locations = [
        ("" if example.file == first.file else f"{example.file}, ")
        + f"{example.location} {example.number}"
        + (
            ""
            if example.value in (None, first.value) or not column
            else f" with {quote_value(example.value)}"
        )
        for example in others
    ]
    count = format_count(error.count, "row") + (
        f"; also {', '.join(other_locations)}" if other_locations else ""
    )
    if column == WHOLE_ROW:
        location = f"{first.file}, {first.location} {first.number}"
        return f"{location}: the row {problem}: {quote_value(first.value)} ({count})."
    return (
        f"{first.file}, {first.location} {first.number}: column {quote_value(column)} "
        f"{description}, which {problem} ({count})."
    )
