"""Converts one column of raw values to its canonical Arrow type."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types import dates, mixed, numbers, sparse, zones
from woodlot.data.types.few import match_categories
from woodlot.data.types.text import (
    as_it_looks,
    as_text,
    clean_text,
    flatten_values,
    is_text,
    to_mask,
)
from woodlot.schemas.columns import Column, ColumnType

NO_ROW_INDICES = np.empty(0, np.int64)
_EMPTY_TYPES: dict[ColumnType, pa.DataType] = {
    "number": pa.int64(),
    "category": pa.string(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "sparse": sparse.TYPE,
}
TYPE_DESCRIPTIONS = {
    "number": "a number",
    "boolean": "true or false",
    "datetime": "a date",
    "category": "text",
    "text": "text",
}
TYPE_DESCRIPTIONS["sparse"] = "a list of index:value pairs"

_INTEGRAL_FLOAT = r"^(-?\d+)\.0+$"
_TRUE_WORDS = ("true", "t", "yes", "y", "1", "1.0")
_FALSE_WORDS = ("false", "f", "no", "n", "0", "0.0")


def get_empty_type(column: Column) -> pa.DataType:
    """Return the Arrow type for `column` when it has no values."""
    return zones.get_arrow_type(column) if column.type == "datetime" else _EMPTY_TYPES[column.type]


def get_column_type(arrow_type: pa.DataType) -> ColumnType | None:
    """Return the column type of a flat `arrow_type`, or None for text and nested values."""
    types = pa.types
    if types.is_boolean(arrow_type):
        return "boolean"
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return "datetime"
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration)
    return "number" if any(predicate(arrow_type) for predicate in numeric) else None


def convert(raw: pa.Array | pa.ChunkedArray, column: Column) -> tuple[pa.Array, np.ndarray]:
    """Return `raw` in the type of `column`, and the indices of invalid rows, which become null."""
    if column.type == "sparse":
        return sparse.parse(flatten_values(raw))
    if mixed.is_mixed(raw.type):
        converted = [
            (rows, *convert(group_values, column)) for rows, group_values in mixed.split_groups(raw)
        ]
        all_invalid_rows = np.sort(
            np.concatenate([rows[invalid_rows] for rows, _, invalid_rows in converted])
        )
        return mixed.merge_groups(
            [(rows, group_values) for rows, group_values, _ in converted]
        ), all_invalid_rows
    values = flatten_values(raw)
    if values.null_count == len(values) and get_column_type(values.type) != column.type:
        return pa.nulls(len(values), get_empty_type(column)), NO_ROW_INDICES
    if pa.types.is_nested(values.type):
        invalid_rows = np.flatnonzero(to_mask(values.is_valid()))
        return pa.nulls(len(values), get_empty_type(column)), invalid_rows
    return _CONVERTERS[column.parsed_type](values, column)


def _parse_distinct(
    text: pa.Array, column: Column, parse: Callable[[pa.Array], pa.Array]
) -> tuple[pa.Array, np.ndarray]:
    encoded = text.dictionary_encode()
    distinct = clean_text(
        encoded.dictionary, column.reading.get("missing", ()), use_missing_words=True
    )
    return _expand_to_rows(encoded, distinct, parse(distinct))


def _expand_to_rows(
    encoded: pa.DictionaryArray, distinct: pa.Array, parsed: pa.Array
) -> tuple[pa.Array, np.ndarray]:
    is_invalid = pc.and_(distinct.is_valid(), parsed.is_null())
    invalid_rows = (
        np.flatnonzero(to_mask(is_invalid.take(encoded.indices)))
        if is_invalid.true_count
        else NO_ROW_INDICES
    )
    return parsed.take(encoded.indices), invalid_rows


def _convert_number(values: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    invalid_rows = NO_ROW_INDICES
    if get_column_type(values.type) not in ("number", "boolean"):
        values, invalid_rows = _parse_numbers(as_text(values), column)
    values = numbers.to_canonical(values)
    for number in column.missing_numbers:
        is_missing = pc.equal(values.cast(pa.float64(), safe=False), number)
        values = pc.if_else(is_missing, None, values)
    return values, invalid_rows


def _parse_numbers(text: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    decimal, unit = column.reading.get("decimal"), column.reading.get("unit", "")
    text = numbers.remove_flags(text, column.reading.get("flags", ()))
    if not unit:
        values = numbers.try_cast(text, decimal)
        if values is None:
            text = clean_text(text, column.reading.get("missing", ()), use_missing_words=True)
            values = numbers.try_cast(text, decimal)
        if values is not None:
            return values, NO_ROW_INDICES
    return _parse_distinct(text, column, lambda distinct: numbers.parse(distinct, decimal, unit))


def _convert_datetime(values: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    if get_column_type(values.type) != "datetime":
        values = as_text(values)
        if (
            column.reading.get("times") == "zoned"
            or (naive_times := dates.try_cast(values)) is None
        ):
            return _parse_datetimes(values, column)
        values = naive_times
    values = _mask_missing_dates(values, zones.to_wall_clock(values), column)
    converted = zones.localize_typed(values, column)
    if converted.null_count == values.null_count:
        return converted, NO_ROW_INDICES
    return converted, np.flatnonzero(to_mask(pc.and_(values.is_valid(), converted.is_null())))


def _parse_datetimes(text: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    encoded = text.dictionary_encode()
    distinct = clean_text(
        encoded.dictionary, column.reading.get("missing", ()), use_missing_words=True
    )
    wall_times = _parse_wall_times(distinct, column)
    distinct = _mask_missing_dates(distinct, wall_times, column)
    converted = zones.localize_parsed(
        _mask_missing_dates(wall_times, wall_times, column), dates.parse_offsets(distinct), column
    )
    return _expand_to_rows(encoded, distinct, converted)


def _parse_wall_times(text: pa.Array, column: Column) -> pa.Array:
    parse_format = column.reading
    default = (
        dates.FIRST_YEAR if "times" in parse_format else dates.POSIX_FIRST_YEAR
    )  # As 0.1.0 had it.
    return dates.parse(
        text, parse_format.get("order"), first_year=parse_format.get("first_year", default)
    )


def parse_missing_dates(column: Column) -> pa.Array:
    """Return the wall-clock times among the missing markers of `column`, such as 1900-01-01."""
    return _parse_wall_times(
        pa.array(column.reading.get("missing", ()), pa.string()), column
    ).drop_null()


def _mask_missing_dates(values: pa.Array, wall_times: pa.Array, column: Column) -> pa.Array:
    if "missing" not in column.reading:
        return values
    return pc.if_else(pc.is_in(wall_times, parse_missing_dates(column)), None, values)


def _convert_boolean(values: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    if pa.types.is_boolean(values.type):
        return values, NO_ROW_INDICES

    def parse(distinct: pa.Array) -> pa.Array:
        index = pc.index_in(pc.ascii_lower(distinct), pa.array(_TRUE_WORDS + _FALSE_WORDS))
        return pc.less(index, len(_TRUE_WORDS))

    return _parse_distinct(as_text(values), column, parse)


def _convert_category(values: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    text = clean_text(as_text(values), column.reading.get("missing", ()))
    if normalization := column.reading.get("alike"):
        text = as_it_looks(text)
        if normalization == "codes" and pc.match_substring(text, ".").true_count:
            text = pc.replace_substring_regex(text, _INTEGRAL_FLOAT, r"\1")
        if is_text(values.type) and column.categories:
            text = _restore_codes(text, column.categories)
    if not is_text(values.type) and column.categories:
        if pa.types.is_decimal(values.type):  # Its trailing zeros depend on the other rows.
            trimmed = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
            text = pc.if_else(match_categories(text, column.categories), text, trimmed)
        text = _restore_spelling(text, column.categories)
    return text, NO_ROW_INDICES


def _restore_codes(text: pa.Array, categories: tuple[str, ...]) -> pa.Array:
    """A file that has been through a spreadsheet or pandas has 501 or 501.0 for 00501."""
    unseen = pc.and_not(text.is_valid(), match_categories(text, categories))
    if not unseen.true_count:
        return text
    trimmed = pc.replace_substring_regex(text, _INTEGRAL_FLOAT, r"\1")
    codes = pc.and_(unseen, pc.match_substring_regex(trimmed, r"^-?\d+$"))
    if not codes.true_count:
        return text
    restored = _restore_spelling(trimmed, categories)
    return pc.if_else(pc.and_(codes, match_categories(restored, categories)), restored, text)


def _restore_spelling(text: pa.Array, categories: tuple[str, ...]) -> pa.Array:
    """Undo another reader's conversion of `text`: pandas turns 00501 into 501, and TRUE
    into True.
    """
    is_known = match_categories(text, categories)
    if is_known.true_count == len(text) - text.null_count:
        return text
    spellings, normalized = _list_unique_spellings(categories)
    restored = spellings.take(pc.index_in(text, normalized))
    return pc.if_else(is_known, text, pc.coalesce(restored, text))


@lru_cache(maxsize=32)  # A server asks again for every request with an unseen category.
def _list_unique_spellings(categories: tuple[str, ...]) -> tuple[pa.Array, pa.Array]:
    """Return the `categories` that are unique as numbers or in lower case, and those forms."""
    spellings = pa.array(categories, pa.string())
    normalized = pc.coalesce(as_text(numbers.parse(spellings, None, "")), pc.ascii_lower(spellings))
    counts = pc.value_counts(normalized)
    is_unique = pc.is_in(
        normalized, counts.field("values").filter(pc.equal(counts.field("counts"), 1))
    )
    return spellings.filter(is_unique), normalized.filter(is_unique)


_CONVERTERS = {
    "number": _convert_number,
    "datetime": _convert_datetime,
    "boolean": _convert_boolean,
    "category": _convert_category,
}
