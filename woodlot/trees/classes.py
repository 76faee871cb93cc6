"""Validates a tree family's settings against a table and its classes. Has no heavy imports."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from woodlot import notices
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.columns import Label, format_label
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.calibration import validate_calibration_task
from woodlot.schemas.stages.trees import ClassificationSettings

if TYPE_CHECKING:
    from woodlot.data.table import Table


def find_class_index(text: str, classes: Sequence[Label], setting: str) -> int:
    """Returns the index in `classes` of the label `text`. `setting` is named in the error."""
    texts = [format_label(label) for label in classes]
    if text in texts:
        return texts.index(text)
    normalized = _normalize_label(text)
    matches = [
        index
        for index, label_name in enumerate(texts)
        if _normalize_label(label_name) == normalized
    ]
    if len(matches) == 1:
        return matches[0]
    label_list = ", ".join(f'"{label_name}"' for label_name in texts[:12]) + (
        ", …" if len(texts) > 12 else ""
    )
    raise InputError(
        f'{setting} names "{text}", but the target\'s labels are {label_list}.'
        + (suggest_closest(text, texts) or " Name one of them.")
    )


def _normalize_label(text: str) -> float | str:
    lowercase = text.casefold()
    try:
        return float({"true": 1, "yes": 1, "false": 0, "no": 0}.get(lowercase, lowercase))
    except ValueError:
        return lowercase


def validate_class_settings(
    settings: ClassificationSettings, target: str, classes: Sequence[Label]
) -> None:
    """Raises InputError if `settings` do not fit the `classes` of `target`."""
    validate_calibration_task(settings, target, bool(classes))
    for name in ("class_weight", "positive", "threshold"):
        if not classes and getattr(settings, name) is not None:
            raise InputError(
                f'{name} is for classes, but "{target}" is a number to regress.\n'
                f"Remove {name}, or set the task to classify."
            )
    if settings.positive is not None:
        find_class_index(settings.positive, classes, "positive")
    elif settings.threshold is not None and len(classes) != 2:
        raise InputError(
            f'"{target}" has {len(classes)} classes, so threshold needs to know which to find.\n'
            "Name it with positive."
        )
    if isinstance(settings.class_weight, dict):
        for label in settings.class_weight:
            find_class_index(label, classes, "class_weight")


def validate_before_run(settings: ClassificationSettings, facts: Facts) -> None:
    """Raises InputError for the mismatches that `facts` reveal before the run."""
    if facts.target and facts.labels is not None:
        validate_class_settings(settings, facts.target, facts.labels)


def validate_training_rows(table: "Table") -> None:
    """Raises InputError unless `table` has a target, features and rows."""
    if table.target is None:
        raise InputError("Trees need a column to predict.\nName it with target.")
    if not table.features:
        raise InputError(
            f'The table has no column to predict "{table.target}" from.\n'
            "Check exclude and features."
        )
    if not table.rows:
        raise InputError("The table has no rows to learn from.\nHold fewer out for testing.")


def validate_training_table(table: "Table", settings: ClassificationSettings) -> None:
    """Raises InputError unless trees can train on `table` with `settings`."""
    validate_training_rows(table)
    validate_class_settings(
        settings, str(table.target), table.classes if table.task == "classify" else ()
    )


def choose_positive_class(
    settings: ClassificationSettings, classes: Sequence[Label], fractions: Any
) -> int | None:
    """Returns the index of `settings.positive`; else, with a threshold, that of the rarer class."""
    if settings.positive is not None:
        return find_class_index(settings.positive, classes, "positive")
    if settings.threshold is None:
        return None
    index = int(fractions[1] <= fractions[0])
    notices.note("positive", f'The threshold is for "{classes[index]}", the rarer class.')
    return index
