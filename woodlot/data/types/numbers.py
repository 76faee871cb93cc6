"""Parses formatted numbers: 1,234.50, 1 234,50, $12, 12%, (12), 1e3."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types import durations
from woodlot.data.types.text import match_pattern, to_mask

_CURRENCY = r"US\$|R\$|A\$|C\$|[$€£¥￥₹₩₽₺₪฿]|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|CAD|AUD|BRL|kr|zł"
_SPACE = r"[ \x{00a0}\x{202f}\x{2009}]"
_GROUP_SEPARATOR = r"[ \x{00a0}\x{202f}\x{2009}'’]"
_UNIT = rf"{_CURRENCY}|%"
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "￥", "₹")
_FLAGGED_NUMBER = re.compile(
    r"\s*(?:-?\d[\d.,]*|:)(\s[a-zA-Z]{1,2}|[a-zA-Z]|\s?(?:\*+|[†‡]|[(\[][a-zA-Z]{1,2}[)\]]))\s*"
)
_INTEGER = r"[+-]?\d+"


def _build_pattern(decimal: str | None) -> str:
    """Return the pattern for the `decimal` mark.

    With None, a point is decimal and a comma invalid.
    """
    mark = "," if decimal == "," else r"\."
    groups = [r"\d+", rf"[1-9]\d{{0,2}}(?:{_GROUP_SEPARATOR}\d{{3}})+"]
    if decimal == ".":
        groups += [r"[1-9]\d{0,2}(?:,\d{3})+", r"[1-9]\d?(?:,\d\d)+,\d{3}"]  # 12,34,567 is Indian.
    elif decimal == ",":
        groups += [r"[1-9]\d{0,2}(?:\.\d{3})+"]
    digits = rf"(?:{'|'.join(groups)})(?:{mark}\d*)?|{mark}\d+"
    return rf"[+-]?(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))"


def _split_unit(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each value of `text` without its unit, and the unit, or "" if it has none."""
    text = pc.replace_substring(text, "−", "-")
    if pc.match_substring_regex(text, "[０-９]").true_count:  # Not NFKC, which makes 102 of 10².
        for narrow in "0123456789.,+-%":
            text = pc.replace_substring(text, chr(ord(narrow) + 0xFEE0), narrow)
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
    text = pc.replace_substring_regex(text, r"^([^+-]*\d)-$", r"-\1")
    if not pc.match_substring_regex(text, _UNIT).true_count:
        return text, pa.repeat(pa.scalar(""), len(text))
    parts = pc.extract_regex(
        text,
        rf"(?s)^(?P<sign>[+-]?)(?P<before>{_CURRENCY})?{_SPACE}?"
        rf"(?P<bare>.*?){_SPACE}?(?P<after>{_UNIT})?$",
    )
    sign, before, unitless, after = parts.flatten()
    join = pc.binary_join_element_wise
    return join(sign, unitless, ""), join(before, after, "")


@dataclass(frozen=True)
class NumberEvidence:
    """What a column's values show about its number format."""

    readable: np.ndarray
    """A mask of the values that are numbers in the most likely format."""
    unit: str
    decimal: str | None
    """The mark, where some value can be read only one way."""
    ambiguous_value: str | None
    """A value such as 1,234 or 1.234, where no other settles the mark."""
    likely: str | None
    """The mark that an ambiguous column suggests, if nothing else in the file decides it."""
    two_way_value: str | None = None
    """A value that each mark reads as another number, whether or not others settle the mark."""


def detect_number_format(text: pa.Array) -> NumberEvidence:
    """Return the evidence on the number format of `text`, which is cleaned and has no nulls."""
    if match_pattern(text, r"-?\d+").all():
        return NumberEvidence(np.ones(len(text), bool), "", None, None, None)
    if (is_duration := to_mask(durations.parse(text).is_valid())).mean() > 0.5:
        return NumberEvidence(is_duration, durations.UNIT, None, None, None)
    unitless, units = _split_unit(text)
    point, comma = (
        match_pattern(unitless, _build_pattern(".")),
        match_pattern(unitless, _build_pattern(",")),
    )
    unit = ""
    if (point | comma).any():
        unit = Counter(units.filter(point | comma).to_pylist()).most_common(1)[0][0]
    is_unit_valid = _match_unit(unitless, units, unit)
    point_count, comma_count = int((point & ~comma).sum()), int((comma & ~point).sum())
    is_ambiguous = point & comma & to_mask(pc.match_substring_regex(unitless, "[.,]"))
    first = int(is_ambiguous.argmax())
    two_way_value = text[first].as_py() if is_ambiguous.any() else None
    if point_count or comma_count:
        decimal = "." if point_count >= comma_count else ","
        readable = (point if decimal == "." else comma) & is_unit_valid
        return NumberEvidence(readable, unit, decimal, None, None, two_way_value)
    if two_way_value is None:
        return NumberEvidence(point & is_unit_valid, unit, None, None, None)
    # Beside 12 and 999, 1,234 is a count: decimals would not all have none or three places.
    is_count = (
        match_pattern(unitless, r"[+-]?[1-9]\d{0,2}").any()
        and not match_pattern(unitless, r"[+-]?\d{4,}").any()
    )
    is_point_likely = "." in unitless[first].as_py() or is_count or unit in _POINT_CURRENCIES
    return NumberEvidence(
        point & is_unit_valid,
        unit,
        None,
        two_way_value,
        "." if is_point_likely else None,
        two_way_value,
    )


def detect_plain_numbers(text: pa.Array) -> NumberEvidence | None:
    """Return `detect_number_format`'s result quickly if raw `text` is all plain
    numbers, else None.
    """
    values = try_cast(text, None)
    if values is None or values.null_count == len(values):
        return None
    readable = np.ones(len(text), bool)
    if values.type == pa.int64():
        return None if can_hold_codes(text) else NumberEvidence(readable, "", None, None, None)
    unambiguous_count = pc.match_substring_regex(text[:200], r"^-?0\.|\.(\d\d?|\d{4,})$").true_count
    return NumberEvidence(readable, "", ".", None, None) if unambiguous_count else None


def list_flags(values: Iterable[str | None]) -> list[str]:
    """Return the marks after `values` if all are like `1297 p` or `3.5*`, and else none."""
    matches = [_FLAGGED_NUMBER.fullmatch(value or "") for value in values]
    return sorted({match[1].strip() for match in matches if match}) if all(matches) else []


def remove_flags(text: pa.Array, flags: Sequence[str]) -> pa.Array:
    """Return `text` without any of `flags` after a number or the colon that marks a missing one."""
    if not flags:
        return text
    alternatives = "|".join(rf"\Q{flag}\E" for flag in flags)
    return pc.replace_substring_regex(text, rf"([\d:%])(?:{_SPACE}*(?:{alternatives}))+\s*$", r"\1")


def _match_unit(unitless: pa.Array, units: pa.Array, unit: str) -> np.ndarray:
    has_unit = to_mask(pc.equal(units, unit))
    if not unit:
        return has_unit
    has_no_unit = to_mask(pc.equal(units, ""))
    # 12 among $12 is unambiguous, but 0.5 among 12% could be 0.5% or 50%.
    return has_unit | (has_no_unit & match_pattern(unitless, "0") if unit == "%" else has_no_unit)


def find_codes(text: pa.Array) -> np.ndarray:
    """Return a mask of the digit strings in `text` that a number cannot preserve, such as 00501."""
    past_int64 = match_pattern(text, r"\d{19}") & to_mask(pc.greater(text, str(2**63 - 1)))
    return np.asarray(match_pattern(text, r"0\d+|\d{20,}") | past_int64)


def can_hold_codes(text: pa.Array) -> bool:
    """Return whether `text` may hold `find_codes`, by a fast check of its bytes."""
    return _has_prefix(text, b"0123456789") or _get_max_length(text) >= 19 or _has_padding(text)


def _get_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    return starts, np.frombuffer(data or b"", np.uint8)


def _get_max_length(text: pa.Array) -> int:
    return int(np.diff(_get_buffers(text)[0]).max(initial=0))


def _has_padding(text: pa.Array) -> bool:
    starts, data = _get_buffers(text)
    return bool((data[starts[0] : starts[-1]] <= ord(" ")).any())


def _has_prefix(text: pa.Array, after_zero: bytes) -> bool:
    starts, data = _get_buffers(text)
    long_starts = starts[:-1][np.diff(starts) > 1]
    second = data[long_starts[data[long_starts] == ord("0")] + 1]
    return bool(len(second)) and bool(np.isin(second, list(after_zero)).any())


def try_cast(text: pa.Array, decimal: str | None) -> pa.Array | None:
    """Return `text` as numbers if a plain Arrow cast is right for the `decimal` mark, else None."""
    if not len(text):
        return text.cast(pa.int64())
    # A failing cast is slow, as it formats an error for each value, so try a few values first.
    for arrow_type in (pa.int64(), pa.float64()) if decimal != "," else (pa.int64(),):
        try:
            text[:32].cast(arrow_type)
            values = text.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
        if arrow_type == pa.int64() and _has_prefix(text, b"xX"):  # Arrow would read 0x1F as 31.
            return None
        return values
    return None


def parse(text: pa.Array, decimal: str | None, unit: str) -> pa.Array:
    """Parse `text` with the `decimal` mark and `unit`. Invalid values become null.

    The result is int64 if every value is an integer, else float64.
    """
    if unit == durations.UNIT:  # A plain number counts seconds, as a typed duration does.
        seconds = parse(text, decimal, "").cast(pa.float64(), safe=False)
        return pc.coalesce(durations.parse(text), seconds)
    unitless, units = _split_unit(text)
    is_valid = match_pattern(unitless, _build_pattern(decimal)) & _match_unit(unitless, units, unit)
    unitless = pc.if_else(is_valid, unitless, None)
    unitless = pc.replace_substring_regex(
        unitless, rf"^\+|{_GROUP_SEPARATOR}|[{'.' if decimal == ',' else ','}]", ""
    )
    unitless = pc.replace_substring(unitless, ",", ".")
    if match_pattern(unitless, _INTEGER).sum() == is_valid.sum():
        try:
            return unitless.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    return unitless.cast(pa.float64())


def parse_decimals(text: pa.Array) -> pa.Array:
    """Return plain `text` as the narrowest exact decimals, or as floats if they need 39 digits."""
    if pc.ends_with(text, "inf").true_count:
        return text.cast(pa.float64())
    lengths, points = pc.binary_length(text), pc.find_substring(text, ".")
    integer_lengths = pc.if_else(pc.less(points, 0), lengths, points)
    scale = max(0, (pc.max(pc.subtract(lengths, integer_lengths)).as_py() or 0) - 1)
    precision = scale + (pc.max(integer_lengths).as_py() or 1)
    return text.cast(pa.decimal128(precision, scale) if precision <= 38 else pa.float64())


def to_canonical(values: pa.Array) -> pa.Array:
    """Return numeric, boolean or duration `values` as int64, float32 or float64, NaN as null."""
    arrow_type = values.type
    if pa.types.is_duration(arrow_type):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[arrow_type.unit]
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_decimal(arrow_type):
        # Through text, so that 1.10 becomes the same float as it does in a CSV file.
        text = values.cast(pa.string())
        return text.cast(pa.float64()) if arrow_type.scale > 0 else parse(text, None, "")
    if pa.types.is_floating(arrow_type):
        values = values.cast(pa.float32()) if pa.types.is_float16(arrow_type) else values
        if values.null_count == 0 and not np.isnan(values.to_numpy().min(initial=0)):
            return values
        nan = pc.is_nan(values)
        return pc.if_else(nan, None, values) if nan.true_count else values
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values.cast(pa.float64(), safe=False)
