"""Rejects an output that would overwrite an input, or be read as one on the next run."""

import glob
import os
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from woodlot.data.connectors import get_connector, is_table_url
from woodlot.data.formatting import shorten_address
from woodlot.data.read.file import is_data_file
from woodlot.errors import InputError
from woodlot.schemas.locations import to_absolute
from woodlot.store import files


def get_file_identity(address: str) -> object:
    """Return a value equal for all names of the file `address`: links, spellings, letter case."""
    if is_table_url(address) and (connector := get_connector(address)).is_database:
        options = connector.url.options
        server = [options.get(name) for name in ("host", "port", "dbname", "uri", "uri_env")]
        path = connector.url.path
        location = get_file_identity(path) if path else connector.url.location
        return location, *server, options.get("table")
    address = _normalize_address(address)
    if not files.is_local(address):
        return address
    try:
        status = os.stat(address)
    except OSError:
        return os.path.realpath(address)
    return status.st_dev, status.st_ino


def reject_output_clash(
    output: str, sources: Iterable[str], relations: Collection[str] = ()
) -> None:
    """Raise InputError if `output` is, or would be read as, one of `sources`.

    `sources` are the files, directories, globs and table URLs that are read, and `relations` the
    database tables that those read. An `output` that is a table's URL must also be writable.
    """
    if is_table_url(output):
        connector = get_connector(output)
        if not connector.check_output().isdisjoint(relations):
            raise InputError(
                f"{output} is one of the tables that the run reads, directly or through a view.\n"
                "Write to another table."
            )
        if connector.is_database:  # Its other tables may be sources.
            sources = [source for source in sources if not is_table_url(source)]
    output = _normalize_address(output)
    output_identity = get_file_identity(output)
    for source in map(_normalize_address, sources):
        if get_file_identity(source) == output_identity:
            alias = "" if source == output else f", as {shorten_address(source)}"
            raise InputError(
                f"{shorten_address(output)} is one of the files to read{alias}, and would be "
                f"replaced.\n"
                "Write to another."
            )
        if _is_read_by_source(source, output):
            raise InputError(
                f"{shorten_address(output)} would be read as a part of {shorten_address(source)} "
                f"the next time.\n"
                "Write it outside that."
            )


def _normalize_address(address: str) -> str:
    if is_table_url(address):
        address = get_connector(address).url.path or address
    return to_absolute(address.removeprefix("file://")).rstrip("/")


def _is_read_by_source(source: str, output: str) -> bool:
    components, is_local = source.split("/"), files.is_local(source)
    is_literal = is_local and os.path.exists(source)
    glob_start = next(
        (
            index
            for index, component in enumerate(components)
            if glob.has_magic(component) and not is_literal
        ),
        None,
    )
    root, pattern = (
        get_file_identity("/".join(components[:glob_start]) or "/"),
        components[glob_start:] if glob_start else [],
    )
    if is_local and os.path.isfile(source):
        return False
    for path in {output, os.path.realpath(output) if files.is_local(output) else output}:
        names = path.split("/")
        for depth in range(1, len(names)):
            relative = names[depth:]
            is_root = get_file_identity("/".join(names[:depth]) or "/") == root
            if is_root and is_data_file(relative) and _match_glob(pattern, relative):
                return True
    return False


def _match_glob(pattern: list[str], names: list[str]) -> bool:
    """A glob that matches a directory matches all of its contents."""
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return any(_match_glob(pattern[1:], names[skip:]) for skip in range(len(names)))
    return fnmatchcase(names[0], pattern[0]) and _match_glob(pattern[1:], names[1:])
