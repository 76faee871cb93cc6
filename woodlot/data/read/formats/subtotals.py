"""Detects rows within a table that are sums of the adjacent rows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.formatting import quote_value
from woodlot.data.read.formats.base import Batch, Reader
from woodlot.data.read.formats.header import is_value
from woodlot.data.types import numbers
from woodlot.data.types.convert import get_column_type
from woodlot.data.types.text import clean_text, flatten_values, is_text, to_floats, to_mask
from woodlot.notices import Notice
from woodlot.units import format_count

_SUBTOTAL = r"sub[- ]?tota(?:l[es]?|al)|sous[- ]total|zwischensumme|teilergebnis|小[计計]|소계"
_TOTAL = (
    rf"{_SUBTOTAL}|total[est]?|totaal|sum|summe|gesamt|ergebnis|итого|всего|[合总總][计計]|합계"
)
_LABEL = rf"(?i)^[^\pL\d]*(?:{_TOTAL})(?:[^\pL\d].*)?$|[^\pL\d](?:{_TOTAL})[^\pL\d]*$"
_TOLERANCE = 1e-4
_MIN_AGREEMENT = 0.8
"""The fraction of rows with such a label that must be sums before any is removed."""
_MAX_CHANCE = 1e-6
"""The probability that ordinary rows would hold the same sums, above which they prove nothing."""
_MAX_GROUPS = 1000
"""How many groups a total of a higher level may span."""


def drop_subtotals(batches: Iterator[Batch], reader: Reader) -> Iterator[Batch]:
    """Yield the `batches` of `reader` without subtotal rows.

    A subtotal has a label that says so, and its numbers are the sums of the rows above or below.
    """
    confirmed_columns: set[str] = set()
    for batch in batches:
        for name in batch.rows.column_names:
            candidates = _find_candidates(batch.rows[name], name == reader.names[0])
            if len(candidates):
                batch = _remove_subtotals(batch, name, candidates, confirmed_columns)
        yield batch


def _find_candidates(column: pa.ChunkedArray, is_first: bool) -> np.ndarray:
    start = flatten_values(column[:100])
    cells = start.drop_null().to_pylist() if is_text(start.type) else []
    # Searching every column of numbers would slow each load down.
    if not is_text(start.type) or (cells and not is_first and all(map(is_value, cells))):
        return np.empty(0, np.int64)
    encoded = flatten_values(column).dictionary_encode()
    # Arrow compiles a pattern at each call, and `_LABEL`'s Unicode classes take 25 times as long.
    if not pc.match_substring_regex(encoded.dictionary, f"(?i){_TOTAL}").true_count:
        return np.empty(0, np.int64)
    is_label = pc.match_substring_regex(encoded.dictionary, _LABEL)
    return np.flatnonzero(to_mask(is_label.take(encoded.indices)) if is_label.true_count else [])


def _remove_subtotals(
    batch: Batch, name: str, candidates: np.ndarray, confirmed_columns: set[str]
) -> Batch:
    labels = flatten_values(batch.rows[name]).take(candidates).to_pylist()
    columns = [_parse_numbers(column) for column in batch.rows.drop_columns(name).columns]
    is_subtotal = np.zeros(len(candidates), bool)
    for label_group in _group_labels(labels):
        for values in (values for values in columns if values is not None):
            for direction in (1, -1):
                rows = (
                    candidates[label_group]
                    if direction == 1
                    else len(values) - 1 - candidates[label_group]
                )
                is_sum = _find_sums(
                    values[::direction], rows[::direction], name in confirmed_columns
                )
                is_subtotal[label_group] |= is_sum[::direction]
    # `footer` judges the rows that end the batch, unless they follow other subtotals.
    is_trailing = candidates + np.arange(len(candidates), 0, -1) == len(batch.row_numbers)
    if is_trailing[is_subtotal].all() and name not in confirmed_columns:
        is_subtotal[:] = False
    emitted = list(batch.notices)
    unproven = (
        label for label, is_sum in zip(labels, is_subtotal | is_trailing, strict=True) if not is_sum
    )
    if label := next((text for text in unproven if re.search(f"(?i){_SUBTOTAL}", text)), None):
        message = (
            f"Rows with {quote_value(label)} in {quote_value(name)} "
            "are not the sums of the rows beside "
            "them, so they are kept. To leave them out, use where."
        )
        emitted.append(Notice("warning", "unsure_reading", message))
    if not is_subtotal.any():
        return replace(batch, notices=emitted)
    confirmed_columns.add(name)
    message = (
        f"Left out {format_count(int(is_subtotal.sum()), 'row')} of subtotals, such as "
        f"{quote_value(labels[int(is_subtotal.argmax())])} in {quote_value(name)}. To keep all "
        "rows, set skip_footer: 0"
    )
    emitted.append(Notice("warning", "subtotal_rows", message))
    retained = np.delete(np.arange(len(batch.row_numbers)), candidates[is_subtotal])
    return replace(
        batch,
        rows=batch.rows.take(retained),
        row_numbers=batch.row_numbers[retained],
        notices=emitted,
    )


def _group_labels(labels: list[str]) -> list[np.ndarray]:
    """Indices to judge together: each repeated label's, all others', and all.

    So a shop called Total Wine does not hide the subtotals in its column.
    """
    by_label = defaultdict(list)
    for index, label in enumerate(labels):
        by_label[label].append(index)
    groups = [indices for indices in by_label.values() if len(indices) > 2][:20]
    rare_indices = sorted(
        index for indices in by_label.values() if len(indices) <= 2 for index in indices
    )
    distinct = {
        tuple(indices) for indices in (*groups, rare_indices, range(len(labels))) if indices
    }
    return [np.array(indices) for indices in sorted(distinct)]


def _parse_numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    """Return `column` as floats, with 0 for other cells, or None if it is not numeric."""
    values = flatten_values(column)
    if is_text(values.type):
        values = clean_text(values, use_missing_words=True)
        sample = values.drop_null()[:1000]
        if (
            not len(sample)
            or (number_format := numbers.detect_number_format(sample)).readable.mean() < 0.5
        ):
            return None
        values = numbers.parse(values, number_format.decimal or ".", number_format.unit)
    if get_column_type(values.type) != "number":
        return None
    return np.nan_to_num(to_floats(numbers.to_canonical(values)), posinf=0, neginf=0)


def _estimate_chance(sums: np.ndarray, details: np.ndarray) -> float:
    """The probability that rows drawn from `details` equal `sums`, as small integers often do."""
    details = np.sort(details)
    match_counts = details.searchsorted(sums, "right") - details.searchsorted(sums)
    return float(np.prod(match_counts / len(details)))


def _find_sums(values: np.ndarray, rows: np.ndarray, is_confirmed: bool) -> np.ndarray:
    """Which of the ascending `rows` hold the sum of the rows before them.

    `is_confirmed` says that an earlier batch had subtotals, so one row is evidence enough.
    """
    stated, details = values[rows], values.copy()
    details[rows] = 0
    bounds = np.r_[0, np.cumsum(details)[rows]]
    term_counts = np.diff(np.r_[0, np.cumsum(details != 0)[rows]])
    is_sum = np.isclose(stated, np.diff(bounds), rtol=_TOLERANCE, atol=0)
    # The first group may have begun in an earlier batch, so it does not count against the others.
    votes = is_sum[(term_counts > 0) & (is_sum | (np.arange(len(rows)) > 0))]
    sums_of_several = stated[is_sum & (term_counts > 1)]
    is_proven = (
        len(sums_of_several) > 0
        and votes.mean() >= _MIN_AGREEMENT
        and _estimate_chance(sums_of_several, np.delete(values, rows)) <= _MAX_CHANCE
    )
    if not is_proven and not (is_confirmed and len(rows) == 1):
        return np.zeros(len(rows), bool)
    for index in np.flatnonzero(~is_sum).tolist():
        sums = bounds[index + 1] - bounds[max(0, index - _MAX_GROUPS) : index + 1]
        is_higher_level = np.isclose(stated[index], sums, rtol=_TOLERANCE, atol=0).any()
        begins_earlier = term_counts[index] == 0 or index == 0
        is_sum[index] = is_higher_level or (begins_earlier and abs(stated[index]) > abs(sums[0]))
    return is_sum
