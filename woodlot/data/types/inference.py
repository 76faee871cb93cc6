"""Infers each column's type and parse format from a sample of its values."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.formatting import format_list, quote_value
from woodlot.data.types import dates, durations, free_text, numbers, zones
from woodlot.data.types.convert import get_column_type
from woodlot.data.types.text import (
    as_it_looks,
    as_text,
    clean_text,
    flatten_values,
    is_text,
    match_pattern,
    to_mask,
)
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.columns import Column, ColumnType, Format
from woodlot.schemas.read_options import ReadOptions

MIN_PARSED_FRACTION = 0.9
"""From this fraction of numbers or dates, a column's other values are errors, not categories."""
_PARSED_TYPES: dict[str, ColumnType] = {"integer": "number", "text": "category"}
_MAX_LEVELS = 12
MAX_CODES = 30
_TRAINING_TIME_KEYS = ("times", "zone", "offsets", "timezone", "first_year")


@dataclass(frozen=True)
class Hints:
    """What is known of the columns before their values are seen."""

    options: ReadOptions = field(default_factory=ReadOptions)
    known_types: Mapping[str, Column] = field(default_factory=dict)
    """Columns of a model or an earlier table. They fix the type, and any ambiguous format."""
    stated: Mapping[str, str] = field(default_factory=dict)
    """Types that the user gave."""
    declared_text: Collection[str] = ()
    """Columns that a typed format, such as Parquet, stores as text."""
    verbatim: Collection[str] = ()
    """Columns, such as ids, that stay text unless they are plain whole numbers."""
    decimal_comma_likely: bool = False
    """Whether the file's dialect, such as semicolons, suggests that 1.234 may be thousands."""
    target: str | None = None

    def get_type(self, name: str) -> ColumnType | None:
        """Return the known or stated type to parse the column `name` as, or None."""
        stated: Any = (
            self.known_types[name].type if name in self.known_types else self.stated.get(name)
        )
        return _PARSED_TYPES.get(stated, stated)

    def get_missing_words(self, name: str) -> list[str]:
        """Return the texts that mean a missing value in the column `name`, beyond the standard
        ones.
        """
        setting = self.options.missing
        missing_words = setting.get(name, []) if isinstance(setting, dict) else setting
        trained_words = (
            self.known_types[name].reading.get("missing", []) if name in self.known_types else []
        )
        return sorted({*missing_words, *trained_words})

    def get_flags(self, name: str) -> list[str]:
        """Return the marks to remove after the numbers of the column `name`."""
        return sorted({*self.options.flags, *_get_trained_format(name, self).get("flags", ())})


@dataclass(frozen=True)
class TypeGuess:
    """One column's type, inferred from its own values alone."""

    type: ColumnType
    number: numbers.NumberEvidence | None = None
    date: dates.DateEvidence | None = None
    empty: bool = False
    notice: Notice | None = None
    clock: zones.ZoneEvidence = field(default_factory=zones.ZoneEvidence)
    text: pa.Array | None = None
    """A date column's distinct text."""
    alike: str | None = None


def guess_type(name: str, raw: pa.Array | pa.ChunkedArray, hints: Hints) -> TypeGuess:
    """Return the guess for the column `name` from its `raw` values and `hints`."""
    result = _guess_base_type(name, raw, hints)
    if result.type == "category" and name not in hints.known_types and name not in hints.verbatim:
        text = clean_text(
            as_text(flatten_values(raw)).unique(),
            hints.get_missing_words(name),
            use_missing_words=True,
        ).drop_null()
        is_integer_codes = name != hints.target and match_pattern(text, r"-?\d+(\.0+)?|\pL+").all()
        is_integer_codes = is_integer_codes and match_pattern(text, r".*\d").any()
        is_inferred = name != hints.target and hints.get_type(name) is None
        notice = result.notice or (_detect_spelling_variants(name, text) if is_inferred else None)
        if notice and free_text.is_free_text(text, len(text), len(raw) - raw.null_count):
            notice = result.notice
        return replace(result, notice=notice, alike="codes" if is_integer_codes else "spaces")
    if result.type != "datetime":
        return result
    missing = hints.get_missing_words(name)
    text = clean_text(flatten_values(raw), missing).drop_null().unique() if result.date else None
    return replace(result, clock=zones.ZoneEvidence.from_values(raw, missing), text=text)


def _guess_base_type(name: str, raw: pa.Array | pa.ChunkedArray, hints: Hints) -> TypeGuess:
    required_type = hints.get_type(name)
    if required_type in ("category", "boolean", "sparse"):
        return TypeGuess(required_type)
    values = flatten_values(raw)
    if pa.types.is_nested(values.type):
        raise InputError(
            f"Column {quote_value(name)} holds nested values ({values.type}), which cannot be "
            "learnt from.\n"
            f"Leave it out: exclude: [{quote_value(name)}]"
        )
    if pa.types.is_null(values.type):
        return TypeGuess(required_type or "number", empty=True)
    if not is_text(values.type):
        if name in hints.verbatim and not required_type and _can_exceed_int64(values):
            return TypeGuess("category")
        if (
            not required_type
            and pa.types.is_dictionary(raw.type)
            and get_column_type(values.type) == "number"
        ):
            # Labels stay numbers, so that predictions are too.
            is_label = name == hints.target and len(values.unique()) <= MAX_CODES
            return TypeGuess("number" if is_label else "category")
        return TypeGuess(required_type or get_column_type(values.type) or "category")
    if not required_type and pa.types.is_dictionary(raw.type):
        return TypeGuess("category")
    undeclared = name not in hints.declared_text and name not in hints.verbatim
    may_be_plain = required_type == "number" or (not required_type and undeclared)
    has_custom_format = (
        hints.get_missing_words(name) or _get_trained_format(name, hints).get("decimal") == ","
    )
    if (
        may_be_plain
        and not has_custom_format
        and (evidence := numbers.detect_plain_numbers(values))
    ):
        return TypeGuess("number", number=evidence)
    if not required_type and name in hints.verbatim:
        return _guess_verbatim_type(clean_text(values).drop_null(), name in hints.declared_text)
    if required_type != "datetime":
        values = numbers.remove_flags(values, hints.get_flags(name))
    text = clean_text(values, hints.get_missing_words(name), use_missing_words=True).drop_null()
    if not len(text):
        return TypeGuess(required_type or "number", empty=True)
    if required_type == "number":
        return TypeGuess("number", number=numbers.detect_number_format(text.unique()))
    if required_type == "datetime":
        return TypeGuess("datetime", date=dates.detect_date_format(text.unique(), compact=True))
    declared = name in hints.declared_text and len(text) == len(clean_text(values).drop_null())
    return _guess_from_text(name, text, declared)


def _can_exceed_int64(values: pa.Array) -> bool:
    """Return whether `values` are integers that a number column could round."""
    if pa.types.is_decimal(values.type) and values.type.scale == 0:
        # Databases store unsigned 64-bit integers with a precision of 20.
        return values.type.precision == 20 or bool(numbers.find_codes(as_text(values)).any())
    return bool(values.type == pa.uint64())


def _guess_verbatim_type(text: pa.Array, declared: bool) -> TypeGuess:
    if len(text) and not declared and match_pattern(text, r"0|-?[1-9]\d{0,17}").all():
        return TypeGuess("number")
    if len(text) and (date := dates.detect_date_format(text.unique())).readable.all():
        return TypeGuess("datetime", date=date)
    return TypeGuess("category")


def _guess_from_text(name: str, text: pa.Array, declared: bool) -> TypeGuess:
    value_counts = pc.value_counts(text)
    distinct, counts = value_counts.field("values"), value_counts.field("counts").to_numpy()

    def compute_fraction(flags: np.ndarray) -> float:
        return float(counts[flags].sum() / counts.sum())

    def is_dominant(flags: np.ndarray) -> bool:
        # In 0, 1, 2, "3+", the non-numeric value is one of a few levels, not a typo.
        is_level = len(distinct) <= _MAX_LEVELS and counts[~flags].sum() >= max(3, 0.02 * len(text))
        is_single_typo = counts[~flags].sum() == 1 and flags.sum() >= 4
        return (compute_fraction(flags) >= MIN_PARSED_FRACTION and not is_level) or bool(
            is_single_typo
        )

    is_boolean = to_mask(pc.is_in(pc.ascii_lower(distinct), pa.array(["true", "false"])))
    if is_dominant(is_boolean):
        return TypeGuess("boolean")
    if (
        compute_fraction(
            to_mask(pc.match_substring_regex(distinct, r"[0-9０-９]|(?i)^.?inf(inity)?$"))
        )
        < 0.5
    ):
        return TypeGuess("category")
    number = numbers.detect_number_format(distinct)
    has_decimals = number.decimal is not None or number.ambiguous_value is not None
    if numbers.find_codes(distinct).any() and not has_decimals:
        return TypeGuess("category")
    if declared and match_pattern(distinct, r"-?\d+").all():
        description = "is stored as text, though it holds only digits"
        return TypeGuess(
            "category",
            notice=_build_mixed_notice(name, description) if len(distinct) > 100 else None,
        )
    first_counts = zip(distinct[: MAX_CODES + 1].to_pylist(), counts.tolist(), strict=False)
    if notice := detect_codes(name, Counter(dict(first_counts))):
        return TypeGuess("category", notice=notice)
    if is_dominant(number.readable):
        return TypeGuess("number", number=number)
    date = dates.detect_date_format(distinct)
    if is_dominant(date.readable):
        return TypeGuess("datetime", date=date)
    for noun, flags in (("numbers", number.readable), ("dates", date.readable)):
        if compute_fraction(flags) >= 0.5 and len(distinct) > _MAX_LEVELS:
            other = quote_value(distinct[int(flags.argmin())].as_py())
            description = f"holds {compute_fraction(flags):.0%} {noun}, and text such as {other}"
            return TypeGuess("category", notice=_build_mixed_notice(name, description))
    if (
        len(distinct) > _MAX_LEVELS
        and number.readable.any()
        and numbers.list_flags(distinct.filter(~number.readable).to_pylist())
    ):
        other = quote_value(distinct[int(number.readable.argmin())].as_py())
        description = f"holds numbers with and without a flag, such as {other}"
        return TypeGuess("category", notice=_build_mixed_notice(name, description))
    return TypeGuess("category")


def detect_codes(name: str, counts: Counter[str]) -> Notice | None:
    """Return a notice for the column `name` if `counts` holds a few codes, some of them letters.

    An example is 1 to 22, X and Y. Otherwise return None.
    """
    missing_words = [value for value in counts if not value.isdecimal()]
    if not missing_words or len(counts) > MAX_CODES or len(missing_words) == len(counts):
        return None
    word_count = sum(counts[word] for word in missing_words)
    if word_count < max(3, 0.02 * counts.total()) or not all(
        word.isalpha() for word in missing_words
    ):
        return None
    message = (
        f"Column {quote_value(name)} holds a few codes, "
        f"with {format_list(missing_words, 3)} among the numbers, so "
        "it is read as categories. If those mean missing, list them under missing."
    )
    return Notice("note", "codes", message)


def _detect_spelling_variants(name: str, distinct: pa.Array) -> Notice | None:
    values = as_it_looks(distinct).unique().to_pylist() if len(distinct) <= 1000 else []
    spellings = defaultdict(list)
    for value in values:
        spellings[unicodedata.normalize("NFKC", value).casefold().rstrip(".")].append(value)
    variants = next(
        (group for key, group in spellings.items() if len(group) > 1 and len(key) > 2), None
    )
    message = (
        f"Column {quote_value(name)} holds {format_list(variants or ())}, "
        "which are learnt as different "
        "categories. If they are one, write them alike; if not, state its type under types."
    )
    return Notice("warning", "suspect_category", message) if variants else None


def _build_mixed_notice(name: str, description: str) -> Notice:
    return Notice(
        "warning",
        "mixed_column",
        f"Column {quote_value(name)} {description}, so it is read as categories. If that is "
        "wrong, give its type under types, and list what means missing under missing, or marks "
        "after numbers under flags.",
    )


@dataclass(frozen=True)
class _FormatConsensus:
    """The decimal mark, or the date order, that a file's columns agree on."""

    proven: str | None
    changed: str | None
    """The consensus of the columns whose format differs from training."""
    trained: Mapping[str, Any]

    @classmethod
    def from_proven(cls, proven: Mapping[str, str], key: str, hints: Hints) -> "_FormatConsensus":
        """Return the consensus on the format `key`, from its `proven` value in each column."""
        trained = {name: column.reading.get(key) for name, column in hints.known_types.items()}
        changed = {value for name, value in proven.items() if value != trained.get(name)}
        return cls(_get_single(set(proven.values())), _get_single(changed), trained)

    def get_format(self, name: str) -> str | None:
        """Return the format for the column `name`, whose own values are ambiguous."""
        return (self.changed or self.trained[name]) if self.trained.get(name) else self.proven


def _get_single(formats: set[str]) -> str | None:
    return next(iter(formats)) if len(formats) == 1 else None


def resolve_columns(
    guesses: Mapping[str, TypeGuess], hints: Hints
) -> tuple[list[Column], list[Notice]]:
    """Return the columns for `guesses`, and notices.

    An ambiguous format is resolved by `hints` or by the other columns.
    """
    marks = {
        name: column_guess.number.decimal
        for name, column_guess in guesses.items()
        if column_guess.number and column_guess.number.decimal
    }
    orders = {
        name: column_guess.date.order
        for name, column_guess in guesses.items()
        if column_guess.date and column_guess.date.order
    }
    mark, order = (
        _FormatConsensus.from_proven(marks, "decimal", hints),
        _FormatConsensus.from_proven(orders, "order", hints),
    )
    columns, notices = [], []
    for name, column_guess in guesses.items():
        parse_format = Format()
        column_type = column_guess.type
        if column_guess.notice:
            notices.append(column_guess.notice)
        if column_guess.number:
            parse_format = _resolve_number_format(
                name, column_guess.number, mark.get_format(name), hints, notices
            )
        elif (
            column_guess.date
            and (
                date_format := _resolve_date_format(
                    name, column_guess.date, order.get_format(name), hints, notices
                )
            )
            is not None
        ):
            parse_format = date_format
        elif column_guess.date:
            column_type = "category"
        elif name in hints.known_types:
            parse_format = hints.known_types[name].reading.copy()
        if column_type == "number" and (flags := hints.get_flags(name)):
            parse_format["flags"] = flags
        if column_guess.alike:
            parse_format["alike"] = column_guess.alike
        if missing := hints.get_missing_words(name):
            parse_format["missing"] = missing
        column = replace(
            hints.known_types.get(name, Column(name, column_type)), reading=parse_format
        )
        columns.append(
            _resolve_time_format(column, column_guess, hints, notices)
            if column_type == "datetime"
            else column
        )
    commas = [column.name for column in columns if column.reading.get("decimal") == ","]
    if commas and not hints.options.decimal:
        notices.append(Notice("note", "decimal", "Numbers are read with a decimal comma."))
    return columns, notices


def _resolve_time_format(
    column: Column, column_guess: TypeGuess, hints: Hints, notices: list[Notice]
) -> Column:
    """Return `column` with its time zone and century. A known column keeps those of training."""
    name, options = column.name, hints.options
    trained: Any = _get_trained_format(name, hints)
    parse_format: Any = {k: trained[k] for k in _TRAINING_TIME_KEYS if k in trained} | dict(
        column.reading
    )
    if options.timezone:
        parse_format["timezone"] = options.timezone
    if name not in hints.known_types:
        parse_format |= zones.choose_zone_format(
            column_guess.clock, options.timezone, name in hints.verbatim
        )
    if options.first_year:
        parse_format["first_year"] = options.first_year
    elif column_guess.text is not None and name not in hints.known_types:
        parse_format |= _resolve_century(
            name, dates.find_short_years(column_guess.text, parse_format.get("order")), notices
        )
    column, warning = zones.allow_mixed_zones(
        replace(column, reading=parse_format), column_guess.clock
    )
    notices += filter(
        None, [None if name in hints.known_types else zones.build_zone_notice(column), warning]
    )
    return column


def _resolve_century(name: str, short_years: np.ndarray, notices: list[Notice]) -> Format:
    if not len(short_years):
        return Format()
    first_year = dates.choose_first_year(short_years)
    years = first_year + (short_years - first_year) % 100
    message = (
        f"Two-digit years in column {quote_value(name)} are read "
        f"as {years.min()} to {years.max()}. "
        f"If that is wrong, set the earliest that they can mean, as in first_year: {first_year}"
    )
    is_certain = first_year == dates.FIRST_YEAR and years.max() < first_year + 90
    notices.append(
        Notice(
            "note" if is_certain else "warning",
            "century" if is_certain else "unsure_reading",
            message,
        )
    )
    return Format(first_year=first_year)


def _get_trained_format(name: str, hints: Hints) -> Format:
    return hints.known_types[name].reading if name in hints.known_types else Format()


def _build_conflict_error(
    name: str, value: str, setting: str, current: str, trained: str
) -> InputError:
    return InputError(
        f"Column {quote_value(name)} holds {quote_value(value)}, which can be read two ways: "
        f"training had {setting}: {quote_value(trained)}, but other values here need {setting}: "
        f"{quote_value(current)}.\n"
        f"Correct those values; or, if the whole file is written so, set {setting}: "
        f"{quote_value(current)}"
    )


def _resolve_number_format(
    name: str,
    evidence: numbers.NumberEvidence,
    file_decimal: str | None,
    hints: Hints,
    notices: list[Notice],
) -> Format:
    decimal = hints.options.decimal or evidence.decimal or file_decimal
    trained_format = _get_trained_format(name, hints)
    trained, unit = trained_format.get("decimal"), trained_format.get("unit")
    if evidence.two_way_value and trained and decimal != trained and not hints.options.decimal:
        raise _build_conflict_error(name, evidence.two_way_value, "decimal", str(decimal), trained)
    if (
        name in hints.known_types
        and evidence.unit not in ("", unit)
        and (unit or evidence.unit == "%")
    ):
        raise InputError(
            f"Column {quote_value(name)} holds numbers in {quote_value(evidence.unit)}, "
            "but training had "
            f"{quote_value(unit) if unit else 'no unit'}.\nConvert them to that form."
        )
    if evidence.ambiguous_value is not None and decimal is None:
        decimal = evidence.likely
        if decimal is None:
            raise InputError(
                f"Column {quote_value(name)} holds numbers such as "
                f"{quote_value(evidence.ambiguous_value)}, and nothing in the file shows whether "
                "that comma marks thousands or decimals.\n"
                'Set the decimal mark: decimal: "." if it marks thousands, or decimal: ","'
            )
        if "." in evidence.ambiguous_value and hints.decimal_comma_likely:
            message = (
                f"In column {quote_value(name)}, {quote_value(evidence.ambiguous_value)} is read "
                "with a decimal point. "
                'If that point marks thousands, set decimal: ","'
            )
            notices.append(Notice("warning", "unsure_reading", message))
    other_mark = "." if decimal == "," else ","
    if (
        evidence.ambiguous_value is not None
        and other_mark in evidence.ambiguous_value
        and not hints.options.decimal
    ):
        message = (
            f"In column {quote_value(name)}, {quote_value(evidence.ambiguous_value)} is read as "
            "marking thousands."
        )
        notices.append(Notice("note", "decimal", message))
    if evidence.unit == durations.UNIT:
        notices.append(Notice("note", "unit", f"Column {quote_value(name)} is read as seconds."))
    elif evidence.unit:
        message = (
            f"Column {quote_value(name)} is read as numbers, "
            f"without its {quote_value(evidence.unit)}."
        )
        notices.append(Notice("note", "unit", message))
    parse_format = Format(decimal=decimal) if decimal else Format()
    if unit := unit or evidence.unit:
        parse_format["unit"] = unit
    return parse_format


def _resolve_date_format(
    name: str,
    evidence: dates.DateEvidence,
    file_order: str | None,
    hints: Hints,
    notices: list[Notice],
) -> Format | None:
    """Return the date format, or None if a column declared as text should stay text."""
    order = hints.options.date_order or evidence.order
    if (
        not hints.options.date_order
        and _get_trained_format(name, hints).get("order") == "year_first"
    ):
        order = "year_first"  # No value can show it, and 24/01/13 passes for day first.
    reason = ""
    if order is None and evidence.ambiguous_value is not None:
        order = file_order
        if order is None and evidence.likely == "any":
            return {"order": "day_first"}  # Every date is like 01/01, so the order is moot.
        if order is None and evidence.likely:
            order, reason = evidence.likely, ", the order that gives a regular series"
        if order is None:
            problem = (
                f"Column {quote_value(name)} holds dates such as "
                f"{quote_value(evidence.ambiguous_value)}, and every one can be read with the day "
                "or the month first."
            )
            fix = "Set the order: date_order: day_first, or date_order: month_first"
            can_stay_text = name in hints.declared_text or name in hints.verbatim
            if can_stay_text and hints.get_type(name) is None:
                message = f"{problem} It stays text. {fix}"
                notices.append(Notice("warning", "unsure_reading", message))
                return None
            raise InputError(f"{problem}\n{fix}")
    if order and not hints.options.date_order:
        if (
            evidence.two_way_value
            and (trained := _get_trained_format(name, hints).get("order", order)) != order
        ):
            raise _build_conflict_error(name, evidence.two_way_value, "date_order", order, trained)
        message = f"Dates in column {quote_value(name)} are read {order.replace('_', ' ')}{reason}."
        notices.append(Notice("note", "date_order", message))
    return {"order": order} if order else {}
