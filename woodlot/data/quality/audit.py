"""Warns of identifiers, constant columns, and columns that leak the target."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.labels import find_class_indices
from woodlot.data.quality.summary import Summary
from woodlot.data.table import Table
from woodlot.data.types.text import MISSING_WORDS, flatten_values, to_floats
from woodlot.schemas.columns import Column
from woodlot.units import format_count

_MIN_ROWS = 30
_NEAR_PERFECT = 0.995
_ID_NAME = re.compile(r"(?i:(^|[\s_.-])(id|key|uuid|index|no)$)|[a-z]I[Dd]$")
_MAX_LINEAR_COLUMNS = 200


def audit_table(table: Table, summary: Summary) -> None:
    """Warn of constant, identifier and leaking features of `table`, using its `summary`."""
    sample = summary.sample()
    features = [
        column for column in map(table.get_column, table.features) if column.type != "sparse"
    ]
    constant = [
        column.name for column in features if table.rows > 1 and _is_constant(column, summary)
    ]
    if constant:
        notices.warn(
            "constant_column",
            f"{_format_columns(constant, 'has', 'have')} the same value in every row, so nothing "
            "is learnt there. Check the export, or use exclude.",
        )
    if sample.num_rows < _MIN_ROWS:
        return
    identifiers = [
        column.name
        for column in features
        if _is_identifier(column, sample[column.name], table.rows)
    ]
    if identifiers:
        notices.warn(
            "identifier",
            f"{_format_columns(identifiers, 'has', 'have')} a different value in nearly every "
            "row, as an identifier does, and a model can only memorise it. Use id: "
            f"[{format_list(identifiers)}]",
        )
    if table.target is not None:
        _warn_of_leaks(
            table, [column for column in features if column.name not in constant], sample
        )


def _format_columns(names: list[str], singular: str, plural: str) -> str:
    return (
        f"Column {format_list(names)} {singular}"
        if len(names) == 1
        else f"Columns {format_list(names)} {plural}"
    )


def _is_constant(column: Column, summary: Summary) -> bool:
    stats = summary.column_stats[column.name]
    if stats.missing:
        return stats.missing == summary.rows
    return len(stats.values) == 1 or (
        stats.count == summary.rows and stats.minimum == stats.maximum
    )


def _is_identifier(column: Column, sample: pa.ChunkedArray, row_count: int) -> bool:
    present_count = row_count - column.missing
    if column.type == "category":
        return present_count >= _MIN_ROWS and len(column.categories) >= 0.95 * present_count
    if sample.type != pa.int64() or column.missing or len(sample.unique()) < 0.99 * len(sample):
        return False
    is_dense = column.profile["max"] - column.profile["min"] < 2 * row_count
    return is_dense or _ID_NAME.search(column.name) is not None


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share a rank, and missing ones come last."""
    return np.searchsorted(np.sort(values), values)


def _warn_of_leaks(table: Table, features: list[Column], sample: pa.Table) -> None:
    assert table.target is not None
    is_classification = table.task == "classify"
    labels = sample[table.target]
    target = find_class_indices(labels, table.classes) if is_classification else to_floats(labels)
    with np.errstate(all="ignore"):
        leaking = [
            column.name
            for column in features
            if _is_target_leak(column, sample[column.name], target, is_classification)
        ]
        numbers = [
            column.name for column in features if column.type == "number" and not column.missing
        ]
        jointly_leaking = (
            [] if leaking or is_classification else _find_linear_terms(numbers, sample, target)
        )
    if leaking or jointly_leaking:
        subject = (
            _format_columns(leaking, "alone gives", "each give")
            if leaking
            else _format_columns(jointly_leaking, "gives", "together give")
        )
        notices.warn(
            "leak",
            f"{subject} the target {quote_value(table.target)} away almost exactly. If that is "
            "not known when a prediction is needed, use exclude: "
            f"[{format_list(leaking or jointly_leaking)}]",
        )


def _is_target_leak(
    column: Column, values: pa.ChunkedArray, target: np.ndarray, is_classification: bool
) -> bool:
    """Return whether this column alone, fitted on half the rows, nearly predicts the other half."""
    if column.parsed_type == "category":
        keys = flatten_values(values).dictionary_encode(null_encoding="encode").indices.to_numpy()
    else:
        keys = _compute_ranks(to_floats(values))
    order = np.argsort(keys[0::2], kind="stable")
    known_keys, known_targets = keys[0::2][order], target[0::2][order]
    nearest = np.minimum(np.searchsorted(known_keys, keys[1::2]), len(known_targets) - 1)
    predicted, actual = known_targets[nearest], target[1::2]
    if column.parsed_type == "category" and np.mean(known_keys[nearest] == keys[1::2]) < 0.9:
        return False
    if is_classification:
        # In sorted order, each class boundary may cost one row even with perfect separation.
        slack = 0 if column.parsed_type == "category" else len(np.unique(known_targets)) - 1
        baseline_errors = len(actual) - np.bincount(actual).max()
        error_count = int(np.sum(predicted != actual))
        is_separable = error_count <= slack and _count_class_changes(keys, target) <= slack
        return baseline_errors >= 10 and (
            is_separable or error_count <= 4 * (1 - _NEAR_PERFECT) * baseline_errors
        )
    explained = 1 - np.mean((predicted - actual) ** 2) / np.var(actual)
    is_monotonic = (
        column.parsed_type != "category"
        and abs(np.corrcoef(keys, _compute_ranks(target))[0, 1]) > 0.9995
    )
    return bool(explained >= _NEAR_PERFECT or is_monotonic)


def _count_class_changes(keys: np.ndarray, target: np.ndarray) -> int:
    """Count the class changes along `keys`. Return the row count if a key has two classes."""
    order = np.lexsort((target, keys))
    changed = np.diff(target[order]) != 0
    return len(keys) if (changed & (np.diff(keys[order]) == 0)).any() else int(changed.sum())


def _find_linear_terms(names: list[str], sample: pa.Table, target: np.ndarray) -> list[str]:
    """Columns of which the target is an exact weighted sum, as a total is of its parts."""
    if not names or len(names) > min(_MAX_LINEAR_COLUMNS, sample.num_rows // 5):
        return []
    matrix = np.column_stack([*(to_floats(sample[name]) for name in names), target])
    matrix = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    usable = np.isfinite(matrix).all(axis=0)
    if not usable[-1] or usable.sum() < 2:
        return []
    inputs, output = matrix[:, usable][:, :-1], matrix[:, -1]
    weights = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ output, rcond=None)[0]
    if np.mean((inputs @ weights - output) ** 2) > 1e-6:
        return []
    retained = [name for name, is_usable in zip(names, usable, strict=False) if is_usable]
    return [name for name, weight in zip(retained, weights, strict=True) if abs(weight) > 1e-3]


def audit_labels(target: str, labels: Counter[Any]) -> None:
    """Warn of single-row, missing-like and near-duplicate classes among the `labels` of
    `target`.
    """
    if singletons := sorted(label for label, count in labels.items() if count == 1):
        notices.warn(
            "rare_class",
            f"{format_count(len(singletons), 'class', 'classes')} of {quote_value(target)} with a "
            f"single row: {format_list(singletons)}. A split keeps such a row in training, so it "
            "is never tested.",
        )
    texts = sorted(label for label in labels if isinstance(label, str))
    if missing_markers := [
        label for label in texts if label.lower() in MISSING_WORDS and label != "None"
    ]:
        notices.warn(
            "suspect_label",
            f"The target {quote_value(target)} has the class {format_list(missing_markers)}. "
            "If that means "
            f"missing, "
            f"say so: missing: {{{quote_value(target)}: [{format_list(missing_markers)}]}}",
        )
    spellings = Counter(label.casefold().rstrip(".") for label in texts if len(label) > 1)
    if variants := [label for label in texts if spellings[label.casefold().rstrip(".")] > 1]:
        notices.warn(
            "suspect_label",
            f"The target {quote_value(target)} has classes that "
            "differ only in case or a full stop: "
            f"{format_list(variants)}. They are learnt as different classes.",
        )
