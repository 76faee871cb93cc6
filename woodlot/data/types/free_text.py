"""Tells free text from categories. Both are parsed alike, so this is decided after parsing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.schemas.columns import Column

MIN_DISTINCT_VALUES = 30
_WORD = r"\pP*\pL[\pL\pM'’-]+\pP*"
_UNSPACED_WORDS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{8}"
_SEVERAL_WORDS = rf"(?s)(^|\s){_WORD}\s(.*\s)?{_WORD}(\s|$)|{_UNSPACED_WORDS}"
"""Two words of letters, or eight characters of a script that has no spaces between words."""


def has_several_words(values: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether most of the non-null strings in `values` have several words."""
    match_count = pc.sum(pc.match_substring_regex(values, _SEVERAL_WORDS)).as_py() or 0
    return bool(2 * match_count > len(values) - values.null_count)


def is_free_text(
    sample: pa.Array | pa.ChunkedArray, distinct_count: int, present_count: int
) -> bool:
    """Return whether a string column is mostly distinct, and `sample` mostly of several words.

    The column has `distinct_count` different values in `present_count` non-null rows.
    """
    is_distinct = distinct_count >= MIN_DISTINCT_VALUES and 2 * distinct_count > present_count
    return is_distinct and has_several_words(sample)


def is_free_text_sample(values: pa.Array | pa.ChunkedArray) -> bool:
    """Return `is_free_text` for a column of which only `values` are known."""
    return is_free_text(values, pc.count_distinct(values).as_py(), len(values) - values.null_count)


def with_text_type(columns: Iterable[Column], names: Sequence[str]) -> list[Column]:
    """Return `columns`, with the categories among `names` as text."""
    return [
        replace(column, type="text", categories=())
        if column.type == "category" and column.name in names
        else column
        for column in columns
    ]


def note_detected_text(names: Sequence[str]) -> None:
    """Emit the note that the columns `names` were found to be text."""
    if names:
        subject = "Column {} is" if len(names) == 1 else "Columns {} are"
        notices.note(
            "text_column",
            f"{subject.format(format_list(names))} read as text: most values are distinct and "
            f"have several words. To override that: types: {{{quote_value(names[0])}: category}}",
        )


def note_text_as_category(columns: Iterable[Column]) -> None:
    """Emit the note that a single model reads the text among `columns` as categories."""
    if names := [column.name for column in columns if column.type == "text"]:
        notices.note(
            "text_as_category",
            f"This model reads each value of {format_list(names)} as one category. "
            "--model auto, or kind: auto, learns from the words.",
        )
