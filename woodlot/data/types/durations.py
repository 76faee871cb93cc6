"""Parses durations and times of day, such as 00:01:11 or 2 days 03:00:00, as seconds."""

import pyarrow as pa
import pyarrow.compute as pc

UNIT = "h:mm:ss"
"""The `unit` in the format of a number column that is written so."""

_PATTERN = (
    r"^(?:(?P<days>-?\d{1,6}) days?,? \+?)?(?P<sign>-?)(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):"
    r"(?P<seconds>[0-5]\d(?:[.,]\d+)?)$"
)


def parse(text: pa.Array) -> pa.Array:
    """Return the seconds in each value of `text`, or null if it is not a duration."""
    if not pc.match_substring(text, ":").true_count:
        return pa.nulls(len(text), pa.float64())
    days, sign, hours, minutes, seconds = pc.extract_regex(text, _PATTERN).flatten()

    def to_microseconds(digits: pa.Array, unit_seconds: int) -> pa.Array:
        digits = pc.replace_substring(pc.if_else(pc.equal(digits, ""), "0", digits), ",", ".")
        return pc.round(pc.multiply(digits.cast(pa.float64()), unit_seconds * 1e6))

    time = pc.add(to_microseconds(hours, 3600), to_microseconds(minutes, 60))
    time = pc.add(time, to_microseconds(seconds, 1))
    # In "-1 days +23:59:59", as pandas and Python write it, the sign belongs to the days alone.
    signed = pc.if_else(pc.equal(sign, "-"), pc.negate(time), time)
    return pc.divide(pc.add(to_microseconds(days, 86_400), signed), 1e6)
