"""Matches column names, tolerating differences in case and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from woodlot.data import limits
from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError, suggest_closest


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def find(requested: str, names: Collection[str]) -> str | None:
    """Return `requested` if in `names`, else the only name equal but for case or
    spacing, or None.
    """
    if requested in names:
        return requested
    normalized = _normalize_name(requested)
    matches = [name for name in names if _normalize_name(name) == normalized]
    return matches[0] if len(matches) == 1 else None


def require(requested: str, names: Collection[str], role: str, location: str) -> str:
    """Like `find`, but raise InputError, naming `location` and the setting `role`, for no match."""
    name = find(requested, names)
    if name is None:
        raise InputError(
            f"{location} has no column {quote_value(requested)}, which {role} names."
            f"{suggest_closest(requested, names)}\nIts columns are {format_list(names, 30)}."
        )
    return name


def match(
    requested: Iterable[str], names: Sequence[str], location: str, reason: str
) -> dict[str, str]:
    """Return the match in `names` of each `requested` name.

    Raises one InputError for all that are absent, with `location` and `reason`.
    """
    requested, present = list(requested), set(names)
    unclaimed = present.difference(requested)
    matches = {name: name if name in present else find(name, unclaimed) for name in requested}
    absent = [name for name, match in matches.items() if match is None]
    if absent:
        raise InputError(
            f"{location} lacks the column{'s' * (len(absent) > 1)} "
            f"{format_list(absent, 30)}, {reason}."
            f"{suggest_closest(absent[0], unclaimed)}\nIts columns are {format_list(names, 30)}."
        )
    return {name: match for name, match in matches.items() if match is not None}


def check_width(column_count: int, location: str) -> None:
    """Raise InputError if `column_count` of the file at `location` is over the limit."""
    if column_count > limits.MAX_COLUMNS:
        raise InputError(
            f"{location} has {column_count:,} columns, and the limit is {limits.MAX_COLUMNS:,}.\n"
            "Check the separator and line ends, or write fewer columns."
        )


def check(names: Sequence[str], location: str) -> None:
    """Raise InputError if the file at `location` has too many `names`, or a duplicate."""
    check_width(len(names), location)
    for name, count in Counter(names).items():
        if count > 1:
            positions = " and ".join(str(i) for i, other in enumerate(names, 1) if other == name)
            raise InputError(
                f"{location} has {count} columns named {quote_value(name)}: columns {positions}.\n"
                "Rename or remove one, or name every column yourself with the names setting."
            )


def resolve_stored_names(
    stored: Sequence[str], override: Sequence[str] | None, location: str
) -> tuple[str, ...]:
    """Return the names setting `override`, or else the `stored` names of the file at `location`."""
    names = tuple(override or (name.strip() for name in stored))
    if len(names) != len(stored):
        raise InputError(f"{location} has {len(stored)} columns, but names lists {len(names)}.")
    check(names, location)
    return names
