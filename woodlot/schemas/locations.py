"""Settings that name files: relative to the pipeline file, and able to name the run's date.

`{date}` is the run's date, `{date-1}` the day before, `{date-7..date-1}` a window of days, and
`{date:%Y/%m/%d}` gives a format. Validation takes `base` and `date` from its context.
"""

import datetime as dt
import os
import posixpath
import re
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from woodlot.schemas.table_urls import PATH_URL, escape_path, reject_password

MAX_WINDOW_DAYS = 3660

_DAY = r"date\s*([+-]\s*\d{1,5})?"
_DATE = re.compile(rf"\{{\s*{_DAY}\s*(\.\.\s*{_DAY})?\s*(?::([^}}]+))?\}}")
_SCHEME = re.compile(r"^(sample:|[a-zA-Z][a-zA-Z0-9+.-]+://)")


def expand_dates(text: str, date: dt.date) -> list[str]:
    """Return one address for each day that `text` names, relative to `date`."""

    def parse_offset(offset_text: str | None) -> int:
        return int(offset_text.replace(" ", "")) if offset_text else 0

    windows = {(parse_offset(m[1]), parse_offset(m[3])) for m in _DATE.finditer(text) if m[2]}
    if len(windows) > 1:
        raise ValueError("an address can name only one window of days")
    first, last = windows.pop() if windows else (0, 0)
    if first > last:
        raise ValueError("a window runs from the earlier day to the later: {date-7..date-1}")
    if last - first >= MAX_WINDOW_DAYS:
        raise ValueError(f"a window holds at most {MAX_WINDOW_DAYS} days")

    def expand_for_offset(offset: int) -> str:
        def format_day(match: re.Match[str]) -> str:
            shift = offset if match[2] else parse_offset(match[1])
            return (date + dt.timedelta(days=shift)).strftime(match[4] or "%Y-%m-%d")

        return _DATE.sub(format_day, text)

    expanded = [expand_for_offset(offset) for offset in range(first, last + 1)]
    if "{date" in expanded[0]:
        raise ValueError("write a date as {date}, {date-1}, {date-7..date-1} or {date:%Y/%m/%d}")
    # A monthly format names the same file on many days; it is still read once.
    return list(dict.fromkeys(expanded))


def to_absolute(address: str, base: str | None = None) -> str:
    """Return `address` resolved against `base`, independent of a worker's working directory."""
    if url := PATH_URL.fullmatch(address):
        path = to_absolute(unquote(url[2]), base)
        if _SCHEME.match(path):  # The pipeline file is in a bucket.
            return f"{url[1]}+{path}{url[3]}"
        return f"{url[1]}:///{escape_path(path)}{url[3]}"
    if _SCHEME.match(address):
        return address
    address = os.path.expanduser(address)
    if base and _SCHEME.match(base) and not os.path.isabs(address):
        scheme, directory = base.split("://", 1)
        return f"{scheme}://{posixpath.normpath(posixpath.join(directory, address))}"
    return os.path.abspath(os.path.join(base or "", address))


def resolve_model_address(reference: str, base: str) -> str:
    """Return `reference` unchanged if it is `NAME@ALIAS`, else as a path resolved
    against `base`.
    """
    is_registered = "@" in reference and (
        "/" not in reference or re.fullmatch(r"[^/]+=.*@latest", reference)
    )
    return reference if is_registered else to_absolute(reference, base)


def _resolve(address: str, info: ValidationInfo) -> list[str]:
    reject_password(address)
    context = info.context or {}
    date = context.get("date") or dt.date.today()
    return [to_absolute(resolved, context.get("base")) for resolved in expand_dates(address, date)]


def _resolve_single(address: str, info: ValidationInfo) -> str:
    resolved = _resolve(address, info)
    if len(resolved) > 1:
        raise ValueError("this names one file, so it cannot hold a window of days")
    return resolved[0]


def _resolve_all(addresses: list[str], info: ValidationInfo) -> list[str]:
    return [resolved for address in addresses for resolved in _resolve(address, info)]


def _to_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _to_texts(value: Any) -> Any:
    return [_to_text(entry) for entry in (value if isinstance(value, list | tuple) else [value])]


Location = Annotated[str, BeforeValidator(_to_text), AfterValidator(_resolve_single)]
"""One file or directory."""

Sources = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(_to_texts, json_schema_input_type=str | list[str]),
    AfterValidator(_resolve_all),
]
"""Files, directories or globs, written as one or as a list."""
