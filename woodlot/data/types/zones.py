"""The time zone of a datetime column. Its `reading` holds it, and training fixes it.

| training's times | `get_zone_name(column)` | its Arrow values |
| --- | --- | --- |
| in a declared zone, all in UTC, or with `timezone` set | that zone | instants, in that zone |
| with other offsets, listed in `reading["offsets"]` | None | each row's wall clock, as written |
| plain | None | the wall clock |
| not recorded, as in a model of 0.1.0 | None | plain times as they are, and others in UTC |

For any of them:

    to_wall_clock(values)   # the time of each row on the data's own clock
    as_instants(column)    # a column that reads the same cells as instants, in UTC or the zone
    to_input_format(...)  # wall-clock times as the input had them

The wall clock less the instant is the row's offset.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.formatting import quote_value
from woodlot.data.types import dates, mixed
from woodlot.data.types.dates import TIMESTAMP
from woodlot.data.types.text import clean_text, flatten_values, is_text, to_mask
from woodlot.notices import Notice
from woodlot.schemas.columns import Column, Format

INSTANT_PREFIX = "__instant__"
_MICROSECONDS_PER_MINUTE = 60 * 10**6


def get_zone_name(column: Column) -> str | None:
    """Return the name of the time zone of `column`, or None."""
    return column.reading.get("zone")


def get_arrow_type(column: Column) -> pa.DataType:
    """Return the Arrow timestamp type of `column`."""
    return pa.timestamp("us", get_zone_name(column))


def to_wall_clock(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the dates or timestamps `values` as local times with no zone."""
    if getattr(values.type, "tz", None) not in (None, "UTC"):
        values = pc.local_timestamp(values)
    return values.cast(TIMESTAMP, safe=False)


def get_instant_name(name: str) -> str:
    """Return the name under which a part stores the instants of the offset column `name`."""
    return f"{INSTANT_PREFIX}{name}"


def find_fixed_zone(offsets: Collection[str]) -> str | None:
    """Return the fixed-offset zone for `offsets`, or None unless they are one whole hour."""
    hours, _, minutes = min(offsets).partition(":")
    if len(offsets) > 1 or minutes != "00" or not -12 <= int(hours) <= 14:
        return None
    return f"Etc/GMT{-int(hours):+}"  # These names have POSIX's inverted sign.


def as_instants(column: Column, zone_name: str = "UTC") -> Column:
    """Return `column` changed to parse instants. Times with no offset are in `zone_name`."""
    if "offsets" not in column.reading:
        return column
    parse_format = column.reading.copy()
    del parse_format["offsets"]
    parse_format["zone"] = zone_name
    return replace(column, reading=parse_format)


def to_input_format(
    wall_times: pa.Array, column: Column, offsets: np.ndarray | None = None
) -> pa.Array:
    """Return `wall_times` in the input form of `column`: plain, zoned, or ISO 8601 text.

    `offsets` are in minutes. In a zone, they distinguish the two hours that share a wall-clock time
    when clocks go back.
    """
    wall_times = wall_times.cast(TIMESTAMP)
    if column.reading.get("times") != "zoned":
        return wall_times
    if (name := get_zone_name(column)) and offsets is None:
        return _assume_zone(wall_times, name)
    if offsets is None:
        return wall_times
    if name:
        return _compute_instants(wall_times, pa.array(offsets)).cast(get_arrow_type(column))
    text = pc.replace_substring_regex(wall_times.cast(pa.string()), r"\.0+$", "")
    return pc.binary_join_element_wise(text, pa.array(map(format_offset, offsets), pa.string()), "")


def format_offset(minutes: int) -> str:
    """Return the UTC offset of `minutes` as +HH:MM."""
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def _assume_zone(wall_times: pa.Array, zone_name: str) -> pa.Array:
    if zone_name == "UTC":
        return wall_times.cast(pa.timestamp("us", zone_name))
    return pc.assume_timezone(wall_times, zone_name, ambiguous="earliest", nonexistent="latest")


def _compute_instants(wall_times: pa.Array, offsets: pa.Array) -> pa.Array:
    micros = pc.multiply(offsets.cast(pa.int64()), _MICROSECONDS_PER_MINUTE)
    return pc.subtract(wall_times.cast(pa.int64()), micros).cast(TIMESTAMP)


def localize_parsed(wall_times: pa.Array, offsets: pa.Array, column: Column) -> pa.Array:
    """Return `wall_times` in the zone of `column`. `offsets` are minutes, null for a plain time."""
    return _localize(wall_times, _compute_instants(wall_times, offsets), column)


def localize_typed(values: pa.Array, column: Column) -> pa.Array:
    """Return the Arrow timestamps `values` in the zone of `column`, or null if incompatible."""
    if getattr(values.type, "tz", None):
        return _localize(to_wall_clock(values), values.cast(TIMESTAMP, safe=False), column)
    if "offsets" in column.reading:  # Such a column's own values look like this.
        return to_wall_clock(values)
    return _localize(to_wall_clock(values), pa.nulls(len(values), TIMESTAMP), column)


def _localize(wall_times: pa.Array, instants: pa.Array, column: Column) -> pa.Array:
    """Return null where a time is incompatible with the zone of `column`."""
    parse_format, zone_name = column.reading, get_zone_name(column)
    stated, times = parse_format.get("timezone"), parse_format.get("times")
    if zone_name:
        zoned_times = _assume_zone(wall_times, stated or zone_name).cast(TIMESTAMP)
        localized = pc.coalesce(instants, zoned_times).cast(get_arrow_type(column))
    elif stated or not times:
        localized = pc.coalesce(
            to_wall_clock(instants.cast(pa.timestamp("us", stated))), wall_times
        )
    else:
        localized = wall_times
    if stated or not times:
        return localized
    is_incompatible = np.zeros(len(wall_times), bool)
    if not parse_format.get("mixed"):
        is_incompatible = to_mask(instants.is_valid()) != (times == "zoned")
    if "+00:00" not in parse_format.get("offsets", ["+00:00"]):  # UTC does not tell the local time.
        is_incompatible = is_incompatible | to_mask(pc.equal(instants, wall_times))
    return pc.if_else(is_incompatible, None, localized) if is_incompatible.any() else localized


def describe_expected_offset(column: Column) -> str:
    """Return the offset requirement of `column`, to follow "a date", or "" if there is none."""
    parse_format = column.reading
    if "timezone" in parse_format or "times" not in parse_format:
        return ""
    if parse_format["times"] == "plain":
        return "without an offset"
    return "with a local offset" if "offsets" in parse_format else "with an offset"


@dataclass(frozen=True)
class ZoneEvidence:
    """What a sample of a column shows about its time zone."""

    has_naive_times: bool = False
    offsets: frozenset[int] = frozenset()
    declared: str | None = None

    @property
    def zoned(self) -> bool:
        return bool(self.offsets or self.declared)

    @classmethod
    def from_values(cls, raw: pa.Array | pa.ChunkedArray, missing: list[str]) -> "ZoneEvidence":
        """Return the evidence in `raw`, ignoring the texts in `missing`."""
        if mixed.is_mixed(raw.type):
            children = [
                cls.from_values(group_values, missing)
                for _, group_values in mixed.split_groups(raw)
            ]
            return cls(
                any(child.has_naive_times for child in children),
                frozenset().union(*(child.offsets for child in children)),
                next((child.declared for child in children if child.declared), None),
            )
        values = flatten_values(raw)
        if is_text(values.type) and dates.try_cast(values) is None:
            offsets = dates.parse_offsets(
                clean_text(values, missing, use_missing_words=True).drop_null().unique()
            )
            return cls(offsets.null_count > 0, frozenset(offsets.drop_null().unique().to_pylist()))
        zone_name = getattr(values.type, "tz", None)
        if not zone_name or values.null_count == len(values):
            return cls(values.null_count < len(values))
        if zone_name[0] in "+-":
            return cls(
                offsets=frozenset(dates.parse_offsets(pa.array([f" 0:00{zone_name}"])).to_pylist())
            )
        return cls(declared=zone_name)


def choose_zone_format(evidence: ZoneEvidence, timezone: str | None, in_utc: bool) -> Format:
    """Return the zone format of a new column, from `evidence` and the `timezone` setting.

    `in_utc` converts offsets to UTC, to keep the instants of ids.
    """
    parse_format = Format(times="zoned" if evidence.zoned else "plain")
    if zone_name := timezone or evidence.declared:
        parse_format["zone"] = zone_name
    elif evidence.offsets == {0} or (evidence.offsets and in_utc):
        parse_format["zone"] = "UTC"
    elif evidence.offsets:
        parse_format["offsets"] = [format_offset(minutes) for minutes in sorted(evidence.offsets)]
    return parse_format


def build_zone_notice(column: Column) -> Notice | None:
    """Return a notice that names the inferred time zone of `column`, or None."""
    parse_format, prefix = column.reading, f"Times in column {quote_value(column.name)} are read on"
    if "offsets" in parse_format:
        clock = (
            f"their own clock ({', '.join(parse_format['offsets'][:4])}), as written and not in UTC"
        )
    elif get_zone_name(column) and "timezone" not in parse_format:
        clock = f"the clock of {get_zone_name(column)}"
    else:
        return None
    return Notice("note", "time_zone", f"{prefix} {clock}. The timezone setting chooses another.")


def allow_mixed_zones(column: Column, evidence: ZoneEvidence) -> tuple[Column, Notice | None]:
    """Return `column` and None; or, if `evidence` mixes zoned and plain times, a `column` that
    accepts both and a warning.
    """
    parse_format, times = column.reading.copy(), column.reading.get("times")
    parse_format.pop("mixed", None)
    if "timezone" in parse_format or not (
        evidence.has_naive_times if times == "zoned" else evidence.zoned
    ):
        return replace(column, reading=parse_format), None
    if times == "zoned":
        clock = f"times in {get_zone_name(column)}" if get_zone_name(column) else "local times"
        description = f"times without an offset, where others have one. They are taken for {clock}"
    elif times:
        description = "times with an offset, but training had none. Each is read as it is written"
    else:
        description = (
            "times with an offset. The model does not record its clock, so they become UTC"
        )
    parse_format["mixed"] = True
    message = (
        f"Column {quote_value(column.name)} has {description}. If that is wrong, write all times "
        "alike, or name the zone of the plain ones, as in timezone: Europe/Berlin"
    )
    return replace(column, reading=parse_format), Notice("warning", "mixed_zones", message)
