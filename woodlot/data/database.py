"""Sandboxed DuckDB connections, and formatting of their errors."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection

_SANDBOX_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "errors_as_json": True,
}
_DATE_DIFF = """CASE
    WHEN regexp_matches(lower(part), '^(h|min|m$|s|ms|us|millis|micro)')
        AND 'TIMESTAMP WITH TIME ZONE' IN (typeof(a), typeof(b))
    THEN system.main.date_diff(
        part,
        make_timestamp(epoch_us(a::TIMESTAMPTZ) + 60000000 * timezone_minute(b::TIMESTAMPTZ)),
        make_timestamp(epoch_us(b::TIMESTAMPTZ) + 60000000 * timezone_minute(b::TIMESTAMPTZ))
    )
    ELSE system.main.date_diff(part, a, b)
END"""
"""DuckDB's `date_diff` treats the hour that repeats when clocks go back as its second instance."""


def connect(
    threads: int = 1,
    memory: int | None = None,
    readable: Sequence[str] = (),
    file: str | None = None,
    zone: str = "UTC",
) -> Connection:
    """Return a connection that can read only the files in `readable`.

    It uses `threads` threads, `memory` bytes and the time `zone`. With a database `file`, it spills
    beside that file.
    """
    limits: dict[str, Any] = {
        "threads": threads,
        "temp_directory": get_spill_directory(file) if file else "",
    }
    limits |= {"memory_limit": f"{memory}B"} if memory else {}
    connection = duckdb.connect(file or ":memory:", config=_SANDBOX_CONFIG | limits)
    settings = {
        "TimeZone": zone,  # Else the machine's, as is the calendar.
        "Calendar": "gregorian",
        "allowed_paths": list(readable),
        "enable_external_access": False,
        "lock_configuration": True,
    }
    for name, value in settings.items():
        connection.execute(f"SET GLOBAL {name} = $1", [value]).fetchall()
    for function in ("date_diff", "datediff") if zone != "UTC" else ():
        connection.execute(f"CREATE MACRO {function}(part, a, b) AS {_DATE_DIFF}").fetchall()
    return connection


def get_spill_directory(file: str) -> str:
    """Return the spill directory of the database `file`."""
    return f"{file}.spill"


@cache
def _get_shared_connection(zone: str) -> Connection:
    return connect(memory=2**31, zone=zone)


def open_cursor(zone: str = "UTC") -> Connection:
    """Return a per-thread cursor on the shared empty database of `zone`, whose start
    takes 25 ms.
    """
    return _get_shared_connection(zone).cursor()


def bind_relation(connection: Connection, sql: str, parameters: Mapping[str, Any] | None) -> Any:
    """Return `sql` with `parameters` as a relation on `connection`, bound but not run."""
    try:
        relation = connection.sql(sql, params=parameters or None)
        _ = relation.types
    except duckdb.Error:
        connection.execute(sql, parameters or None).abort()  # Fails too, with a position.
        raise
    return relation


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def parse_error(error: Exception) -> dict[str, Any]:
    """Return the `exception_message` of `error`, and any `position` and `error_subtype`."""
    with suppress(ValueError):
        return dict(json.JSONDecoder().raw_decode(str(error), str(error).index("{"))[0])
    return {"exception_message": str(error)}


def format_message(error_details: Mapping[str, Any]) -> str:
    """Return the message in `error_details` on one line, without the list of overloads."""
    message = re.split(r"\s*Candidate (?:functions|macros):", error_details["exception_message"])[0]
    message = re.sub(r",? or SET \w+=.*", "", " ".join(message.split()))
    return message if message.endswith((".", "?", "!")) else f"{message}."


def format_located_error(setting: str, text: str, position: Any, problem: str) -> str:
    """Return `problem` for `setting`, with a caret at the byte `position` of `text`, if known."""
    if position is None or int(position) > len(text.encode()):
        return f"{setting}: {problem}"
    before = text.encode()[: min(int(position), len(text.rstrip().encode()))]
    *above, start = before.decode(errors="ignore").split("\n")
    line = text.split("\n")[len(above)].replace("\t", " ").rstrip()
    location = f"{setting}, line {len(above) + 1}" if "\n" in text.strip() else setting
    return f"{location}: {problem}\n    {line}\n    {' ' * len(start)}^"
