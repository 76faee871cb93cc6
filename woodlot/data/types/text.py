"""Cells as text: padding, missing value markers, and conversion of any value to a string."""

import datetime as dt
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types import extensions, mixed

MISSING_WORDS = (
    *("", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null"),
    *("(null)", "none", "nil", "\\n", "?", "-", "--", "–", "—", "."),
    *(":", "..", "...", "…", "*", "**", "***", "****", "*****"),  # As statistics offices write.
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
"""Missing among numbers, dates and booleans, in any case. Among text, NA may be a continent."""

PADDING = " \0\t\r\n\u00a0\u2007\u202f\u3000\u200b\ufeff"
SPACES = "\u00a0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u3000"
"""These look like a plain space."""
_ALREADY_FLAT = {kind.id for kind in (pa.string(), pa.int64(), pa.float32(), pa.float64())}
_BYTES = (pa.binary(), pa.binary(1), pa.large_binary(), pa.binary_view())
_STRINGS_OR_BYTES = {kind.id for kind in (pa.large_string(), pa.string_view(), *_BYTES)}
_NULL = pa.scalar(None, pa.string())


def is_text(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is Arrow's plain string type."""
    return bool(pa.types.is_string(arrow_type))


def cast_string_views(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `values` without the string views that Polars writes, which many functions reject."""
    arrow_type = values.type
    if pa.types.is_dictionary(arrow_type) and pa.types.is_string_view(arrow_type.value_type):
        return values.cast(pa.dictionary(arrow_type.index_type, pa.string()))
    return values.cast(pa.string()) if pa.types.is_string_view(arrow_type) else values


def flatten_values(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `values` as one array: dictionaries decoded, and text or mixed cells as strings."""
    if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
        values = values.chunk(0)
    if isinstance(values, pa.Array) and values.type.id in _ALREADY_FLAT:
        return values
    if mixed.is_mixed(values.type):
        return mixed.merge_groups(
            [
                (rows, _format_values(group_values))
                for rows, group_values in mixed.split_groups(values)
            ]
        )
    if pa.types.is_dictionary(values.type):
        values = cast_string_views(values)
        values = values.cast(values.type.value_type)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values.type, pa.BaseExtensionType):
        values = extensions.decode_extension(values)
    if pa.types.is_interval(values.type):
        return extensions.convert_interval(values)
    arrow_type = values.type
    if arrow_type.id in _STRINGS_OR_BYTES or pa.types.is_time(arrow_type):
        try:
            return values.cast(pa.string())
        except pa.ArrowException:
            return pa.array([value and value.hex() for value in values.to_pylist()], pa.string())
    return values


def _format_values(values: pa.Array) -> pa.Array:
    if is_text(values.type) or pa.types.is_integer(values.type):
        return values.cast(pa.string())
    return pa.array([format_cell(value) for value in values.to_pylist()], pa.string())


def is_missing(value: Any) -> bool:
    """Return whether the Python `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def format_cell(value: Any) -> str | None:
    """Return the Python `value` as a CSV file would hold it, or None if it is missing."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating):
        return (
            str(int(value))
            if float(value).is_integer() and abs(float(value)) < 2**62
            else str(value)
        )
    if isinstance(value, dt.timedelta):
        return format_cell(value.total_seconds())
    return str(value)


def to_mask(flags: pa.Array) -> np.ndarray:
    """Return the Arrow booleans `flags` as a NumPy array, with nulls as False."""
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def to_floats(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return `values` as float64, with NaN for nulls and timestamps in days."""
    if pa.types.is_timestamp(values.type):
        return to_floats(values.cast(pa.int64())) / 86_400e6
    return np.asarray(
        flatten_values(values).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    )


def match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the values of `text` that match all of `pattern`."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def clean_text(
    text: pa.Array, missing: Sequence[str] = (), use_missing_words: bool = False
) -> pa.Array:
    """Return `text` trimmed, with null for empty cells and those in `missing`.

    With `use_missing_words`, any of `MISSING_WORDS` also becomes null.
    """
    text = pc.utf8_trim(text, PADDING)
    is_absent = pc.equal(pc.binary_length(text), 0)
    if use_missing_words:
        is_absent = pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS))
    if missing:
        is_absent = pc.or_(is_absent, pc.is_in(text, pa.array([word.strip() for word in missing])))
    return pc.if_else(is_absent, _NULL, text) if is_absent.true_count else text


def as_it_looks(text: pa.Array) -> pa.Array:
    """Return `text` with plain spaces, and in Unicode normalization form C."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    encoded = text.dictionary_encode()
    spaced = pc.replace_substring_regex(encoded.dictionary, f"[{SPACES}]", " ")
    # Not Arrow's utf8_normalize: in PyArrow 22, its NFC decomposes accented letters.
    composed = [unicodedata.normalize("NFC", value) for value in spaced.to_pylist()]
    return pa.array(composed, pa.string()).take(encoded.indices)


def as_text(values: pa.Array) -> pa.Array:
    """Return the flat `values` as strings. An integral float has no decimal point."""
    if is_text(values.type):
        return values
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**62))
        digits = pc.if_else(is_integer, values, None).cast(pa.int64()).cast(pa.string())
        return pc.coalesce(digits, values.cast(pa.string()))
    if pa.types.is_nested(values.type):
        return pa.array(
            [value if value is None else str(value) for value in values.to_pylist()], pa.string()
        )
    if pa.types.is_timestamp(values.type):
        return pc.replace_substring_regex(values.cast(pa.string()), r"( 00:00:00)?\.0+$", "")
    return values.cast(pa.string())
