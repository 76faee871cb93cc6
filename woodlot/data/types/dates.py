"""Parses formatted dates: 2020-01-13, 13/01/2020, Jan 13 2020, 1949-01, with any time.

The wall-clock time and the UTC offset are parsed separately. `zones` combines them.

pandas 3.0 is not used: it infers no format for 9 of 16 common forms. Its `mixed` parser is 40 times
slower, reads 2024-02-11 as 2 November when days come first, and dates 10:30 today.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types.text import match_pattern, to_mask

TIMESTAMP = pa.timestamp("us")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|\.)?"
_OFFSET = r"z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<offset_h>\d\d?)(?::?(?P<offset_m>\d\d))?"
_CLOCK = (
    r"(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,9}))?)?)? ?(?:(?P<half>[ap])\.?m\.?)?"
)
_BEFORE_TIME = r"(?:t|,? +|[_:])"
_TIME = rf"(?:{_BEFORE_TIME}{_CLOCK} ?(?:{_OFFSET})?)?"
_MODERN_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_EITHER_ORDER = (
    r"(?P<a>\d{1,2})[-/.] ?(?P<b>\d{1,2})[-/.] ?(?P<year>\d{4})",
    r"(?P<a>\d{1,2})/(?P<b>\d{1,2})/(?P<year>\d\d)",
    r"(?P<a>\d\d)[-.](?P<b>\d\d)[-.](?P<year>\d\d)",  # Not 1.2.10, which is a version.
)
_DATE_PATTERNS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d{1,2})[-/.月](?P<day>\d{1,2})日?",
    *_EITHER_ORDER,
    rf"{_MODERN_YEAR}[-/年m](?P<month>\d{{1,2}})月?",
    rf"(?P<month>\d{{1,2}})[-/]{_MODERN_YEAR}",
    rf"{_MODERN_YEAR}[- ]?q(?P<quarter>[1-4])",
    rf"{_MODERN_YEAR}[- ]?w(?P<week>\d\d?)(?:-(?P<weekday>[1-7]))?",
    rf"{_MONTH_NAME}[- ]{_DAY}(?:,? |-)(?P<year>\d{{4}})",
    rf"{_DAY}[- /]?{_MONTH_NAME},?[- /]?(?P<year>\d{{4}}|\d\d)",
    rf"{_MONTH_NAME},?[- ](?P<year>\d{{4}})",
    rf"(?P<year>\d{{4}})[- ]{_MONTH_NAME}(?:[- ]{_DAY})?",
    rf"{_MONTH_NAME}{_DAY}[-,/ ] ?{_MODERN_YEAR}",
    rf"{_MONTH_NAME}(?P<day>\d\d)?{_MODERN_YEAR}",
    rf"{_MODERN_YEAR}[-/ ]?{_MONTH_NAME}(?:/?{_DAY})?",
)
_REWRITES = (
    (r"^(\d{4}):?(\d\d):?(\d\d)[:t ](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)[:t ](\d\d):?(\d\d)", r"\1-\2-\3 \4:\5"),
    (
        r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d(?: utc| gmt| [+-]\d{4})?) (\d{4})$",
        r"\2 \1 \4 \3",
    ),
)
"""Times as loggers write them: 20160101:0010, 2016:01:01 00:10:00, Fri Jan  1 00:10:00 2016."""
_MONTH_YEAR = rf"{_MONTH_NAME}(?:[-/']| '?)(?P<year>\d\d)"
_COMPACT = (rf"{_MODERN_YEAR}(?P<month>\d\d)(?P<day>\d\d)?", _MODERN_YEAR)
"""20200113 and 200101 are numbers unless the column is known to hold dates."""
_SIX_DIGITS = r"(?P<a>\d\d)(?P<b>\d\d)(?P<year>\d\d)"
FIRST_YEAR = 1940
"""A two-digit year is in the century from this year, unless a column's years span it."""
POSIX_FIRST_YEAR = 1969


def _normalize_text(text: pa.Array) -> pa.Array:
    text = pc.utf8_lower(text)
    for pattern, replacement in _REWRITES:
        if pc.match_substring_regex(text, pattern).true_count:  # Much faster than replacing.
            text = pc.replace_substring_regex(text, pattern, replacement)
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pc.replace_substring_regex(text, "[\u00a0\u2009\u202f]", " ")  # As web pages write.


def parse(
    text: pa.Array, order: str | None, compact: bool = True, first_year: int = FIRST_YEAR
) -> pa.Array:
    """Return `text` as wall-clock timestamps, ignoring offsets, with null for invalid values.

    Without an `order`, dates such as 01/02/2020 are invalid. `compact` admits 20200113. Two-digit
    years are in the century from `first_year`.
    """
    text = _normalize_text(text)
    micros = np.zeros(len(text), np.int64)
    is_parsed = np.zeros(len(text), bool)
    pending = np.flatnonzero(to_mask(text.is_valid()))
    compact_patterns = (_SIX_DIGITS,) * (order == "year_first") + _COMPACT if compact else ()
    for date_pattern in (*_DATE_PATTERNS, _MONTH_YEAR, *compact_patterns):
        if not len(pending):
            break
        if date_pattern in _EITHER_ORDER and order is None:
            continue
        # Matching is many times faster than extracting.
        pattern = f"{_WEEKDAY}{date_pattern}{_TIME}"
        is_match = match_pattern(text.take(pending), pattern)
        if is_match.any():
            rows = pending[is_match]
            parts = _RegexGroups(text.take(rows), f"^{pattern}$")
            (days, is_day), (time, is_time) = (
                _compute_days(parts, order, first_year),
                _compute_time(parts),
            )
            # An hour alone is a time in ISO 8601, but 12 in "May 2020 12" is not.
            is_hour_only = (
                parts.is_present("hour") & ~parts.is_present("minute") & ~parts.is_present("half")
            )
            is_time &= ~is_hour_only | match_pattern(text.take(rows), r"\d{4}-\d\d-\d\d[t ]\d\d\D*")
            micros[rows], is_parsed[rows] = days * 86_400 * 10**6 + time, is_day & is_time
            pending = pending[~is_match]
    return pa.array(micros, pa.int64(), mask=~is_parsed).cast(TIMESTAMP)


def parse_offsets(text: pa.Array) -> pa.Array:
    """Return the UTC offset of each time in `text`, in minutes, or null if it has none."""
    clock = r"(?:t\d\d|\d:\d\d|[t _]\d\d?\.\d\d|\d ?[ap]\.?m)[\d:.,]* ?(?:[ap]\.?m\.?)? ?"
    text = _normalize_text(text)
    rows = np.flatnonzero(match_pattern(text, rf".*{clock}(?:{_OFFSET})"))
    # The suffix has few distinct values, so extracting from it is fast.
    ends = pc.utf8_slice_codeunits(text.take(rows), -6).dictionary_encode()
    parts = _RegexGroups(ends.dictionary, rf"(?:{_OFFSET})$")
    minutes = parts.parse_integers("offset_h") * 60 + parts.parse_integers("offset_m")
    result, absent = np.zeros(len(text), np.int64), np.ones(len(text), bool)
    result[rows] = np.where(parts.is_equal("sign", "-"), -minutes, minutes)[ends.indices.to_numpy()]
    absent[rows] = False
    return pa.array(result, mask=absent)


def parse_time_of_day(text: pa.Array) -> pa.Array:
    """Return `text`, such as 13:30, 18.00.00 or 1:00 PM, as durations since midnight, or null."""
    parts = _RegexGroups(_normalize_text(text), f"^{_CLOCK}$")
    time, valid = _compute_time(parts)
    return pa.array(time, pa.int64(), mask=~(valid & parts.is_present("hour"))).cast(
        pa.duration("us")
    )


class _RegexGroups:
    """A pattern's named groups."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        extracted = pc.extract_regex(text, pattern)
        self.size = len(text)
        self.text = {
            field.name: values.fill_null("")
            for field, values in zip(extracted.type, extracted.flatten(), strict=True)
        }

    def is_equal(self, name: str, value: str) -> np.ndarray:
        """Return a mask of the rows whose group `name` equals `value`."""
        return to_mask(pc.equal(self.text[name], value))

    def is_present(self, name: str) -> np.ndarray:
        """Return a mask of the rows whose group `name` is not empty."""
        return ~self.is_equal(name, "")

    def parse_integers(self, name: str, default: int = 0) -> np.ndarray:
        """Return the group `name` as integers, with `default` where it is empty."""
        if name not in self.text:
            return np.full(self.size, default)
        digits = pc.if_else(pc.equal(self.text[name], ""), str(default), self.text[name])
        return np.asarray(digits.cast(pa.int64()).to_numpy())


def _compute_days(
    parts: _RegexGroups, order: str | None, first_year: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the days since 1970, and a mask of the valid dates."""
    fields, number = parts.text, parts.parse_integers
    year, month, day = number("year"), number("month", 1), number("day", 1)
    two_digits = to_mask(pc.equal(pc.binary_length(fields["year"]), 2))
    valid = np.ones(parts.size, bool)
    if "name" in fields:
        abbreviations = pc.utf8_slice_codeunits(fields["name"], 0, 3)
        month = pc.index_in(abbreviations, pa.array(_MONTHS)).to_numpy().astype(np.int64) + 1
    elif "quarter" in fields:
        month = number("quarter") * 3 - 2
    elif "a" in fields and order == "year_first":
        year, month, day, valid = number("a"), number("b"), year, two_digits.copy()
    elif "a" in fields:
        a, b = number("a"), number("b")
        day, month = (a, b) if order == "day_first" else (b, a)
    year = np.where(two_digits, first_year + (year - first_year) % 100, year)

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid &= (year > 0) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    if "week" in fields:  # An ISO week belongs to the year of its Thursday.
        thursday = np.busday_offset(days, number("week") - 1, "forward", "Thu")
        valid &= thursday.astype("datetime64[Y]") == days.astype("datetime64[Y]")
        days = thursday + (number("weekday", 1) - 4)
    return days.astype(np.int64), valid


def _compute_time(parts: _RegexGroups) -> tuple[np.ndarray, np.ndarray]:
    """Return the microseconds since midnight, and a mask of the valid times."""
    hour, minute, second = map(parts.parse_integers, ("hour", "minute", "second"))
    am, pm = parts.is_equal("half", "a"), parts.is_equal("half", "p")
    midnight = (hour == 24) & (minute == 0) & (second == 0)
    valid = np.where(am | pm, hour <= 12, (hour < 24) | midnight) & (minute < 60) & (second <= 60)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(parts.text["fraction"], 6, "0"), 0, 6)
    return (hour * 3600 + minute * 60 + second) * 10**6 + fraction.cast(
        pa.int64()
    ).to_numpy(), valid


def find_short_years(text: pa.Array, order: str | None) -> np.ndarray:
    """Return the distinct two-digit years of `text` in the date `order`, from 0 to 99."""
    if try_cast(text) is not None:
        return np.empty(0, np.int64)
    early, late = (parse(text, order, first_year=first) for first in (2000, 2400))
    return np.unique(pc.year(early.filter(pc.not_equal(early, late))).to_numpy()) - 2000


def choose_first_year(years: np.ndarray) -> int:
    """Return a first year for the two-digit `years` that does not separate adjacent ones."""
    before, after = years[years < FIRST_YEAR % 100], years[years >= FIRST_YEAR % 100]
    if not len(before) or not len(after) or after[0] - before[-1] > 15:
        return FIRST_YEAR
    gaps = np.diff(before, prepend=after[-1] - 100)
    return int(1900 + before[gaps.argmax()] - min(5, gaps.max() // 2))


def try_cast(text: pa.Array) -> pa.Array | None:
    """Return `text` as timestamps if every value is ISO 8601 with no offset, else None."""
    try:
        text[:32].cast(TIMESTAMP)
        return text.cast(TIMESTAMP)
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class DateEvidence:
    """What a column's values show about its date format."""

    readable: np.ndarray
    order: str | None
    """The order, if some value is valid in only one."""
    ambiguous_value: str | None
    """A value such as 01/02/2020, where no other settles the order."""
    likely: str | None
    """For an ambiguous column, the only order that gives a regular series."""
    two_way_value: str | None = None
    """A value that each order reads as another day, whether or not others settle the order."""


def detect_date_format(text: pa.Array, compact: bool = False) -> DateEvidence:
    """Return the evidence on the date format of `text`, which is cleaned and has no nulls.

    `compact` admits dates such as 20200113.
    """
    if try_cast(text) is not None:
        return DateEvidence(np.ones(len(text), bool), None, None, None)
    is_order_free = to_mask(parse(text, None, compact).is_valid())
    if not compact and _are_days_of_month(text):
        return DateEvidence(np.zeros(len(text), bool), None, None, None)
    if is_order_free.all():
        return DateEvidence(is_order_free, None, None, None)
    by_day, by_month = parse(text, "day_first", compact), parse(text, "month_first", compact)
    day, month = to_mask(by_day.is_valid()), to_mask(by_month.is_valid())
    differ = to_mask(pc.not_equal(by_day, by_month))
    two_way_value = text[int(differ.argmax())].as_py() if differ.any() else None
    if (day != month).any():
        if day.sum() >= month.sum():
            return DateEvidence(day, "day_first", None, None, two_way_value)
        return DateEvidence(month, "month_first", None, None, two_way_value)
    if not (day & ~is_order_free).any():
        return DateEvidence(is_order_free, None, None, None)
    if two_way_value is None:
        return DateEvidence(day, None, text[int((day & ~is_order_free).argmax())].as_py(), "any")
    regular_orders = [
        order
        for order, dates in (("day_first", by_day), ("month_first", by_month))
        if _is_regular_series(dates)
    ]
    likely = regular_orders[0] if len(regular_orders) == 1 else None
    return DateEvidence(day, None, two_way_value, likely, two_way_value)


def _are_days_of_month(text: pa.Array) -> bool:
    """Return whether Jan-21 is a day with no year: the numbers fill a month and end by 31."""
    numbers = np.unique(
        _RegexGroups(_normalize_text(text), f"^{_MONTH_YEAR}$").parse_integers("year", 1)
    )
    return len(numbers) > 26 and numbers[0] > 0 and numbers[-1] <= 31


def _is_regular_series(dates: pa.Array) -> bool:
    days = np.unique(dates.drop_null().to_numpy().astype("datetime64[D]"))
    if len(days) < 3:
        return False
    months = days.astype("datetime64[M]")
    same_day = len(np.unique(days - months.astype("datetime64[D]"))) == 1
    steps = [np.diff(days)]
    if same_day:
        steps.append(np.diff(months))
    if np.is_busday(days).all():
        steps.append(np.busday_count(days[:-1], days[1:]))
    return any(len(np.unique(step)) == 1 for step in steps)


def sample_per_day(text: pa.Array) -> pa.Array:
    """Return one value of `text` per day and offset, which suffices to detect the format."""
    days = pc.replace_substring_regex(text, rf"(?i)(\d){_BEFORE_TIME}\d\d?[:.][\d:.,]+", r"\1")
    return text.take(pc.index_in(days.unique(), days))
