"""Inventories of an artifact's files with their checksums, and their verification."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from woodlot.store import checksums, disk, files

Mapper = Callable[[Any, Any], Iterable[Any]]
_CORRUPTION_MARKER_FILE = ".damaged"
_ALWAYS_READ_BYTES = 16 * 2**20
_MIN_PARALLEL_BYTES = 512 * 2**20


class FileRecord(NamedTuple):
    """The recorded state of one file."""

    size: int
    checksum: str
    stamp: str
    """Its inode and ctime, or its object generation, when it last matched the checksum."""


Inventory = Mapping[str, FileRecord]
"""File records by path relative to the directory."""


def build_inventory(directory: str, mapper: Mapper = map) -> dict[str, FileRecord]:
    """Return the inventory of `directory`, and fsync it. `mapper` hashes large inputs."""
    entries = _list_records(directory)
    unhashed = [name for name, entry in entries.items() if not entry.checksum]
    selected_mapper = (
        mapper if sum(entries[name].size for name in unhashed) > _MIN_PARALLEL_BYTES else map
    )
    for name, checksum in zip(
        unhashed, selected_mapper(partial(_flush_and_hash, directory), unhashed), strict=True
    ):
        entries[name] = entries[name]._replace(checksum=checksum)
    if files.is_local(directory):
        subdirectories = [root for root, _, _ in os.walk(directory)]
        for path in (*subdirectories, os.path.dirname(os.path.dirname(directory))):
            disk.flush(path)
    return entries


def verify_inventory(
    directory: str, expected: Inventory, thorough: bool = False, mapper: Mapper = map
) -> tuple[dict[str, str], dict[str, FileRecord]]:
    """Compare `directory` with `expected`. Return the problems by file, and the updated records.

    One listing detects most corruption. Files in a large or remote directory are read only if their
    stamps changed or, if local, with `thorough`. `mapper` hashes large inputs.
    """
    entries, problems, to_hash = _list_records(directory), {}, []
    is_small = sum(entry.size for entry in expected.values()) <= _ALWAYS_READ_BYTES
    read_all = files.is_local(directory) and (thorough or is_small)
    for name, entry in expected.items():
        if (current := entries.get(name)) is None:
            problems[name] = "is missing"
        elif current.size != entry.size:
            problems[name] = f"has {current.size:,} bytes in place of {entry.size:,}"
        elif current.checksum != entry.checksum and (
            read_all or not _has_same_stamp(current, entry)
        ):
            to_hash.append((name, entry.checksum))
    selected_mapper = (
        mapper if sum(expected[name].size for name, _ in to_hash) > _MIN_PARALLEL_BYTES else map
    )
    for (name, _), is_intact in zip(
        to_hash, selected_mapper(partial(_has_checksum, directory), to_hash), strict=True
    ):
        if not is_intact:
            problems[name] = "does not match its checksum"
    if _CORRUPTION_MARKER_FILE in entries and not problems:
        name = files.read_bytes(files.join(directory, _CORRUPTION_MARKER_FILE)).decode(
            errors="replace"
        )
        problems[name] = "was found damaged"
    intact_names = expected.keys() - problems.keys()
    return problems, {
        name: expected[name]._replace(stamp=entries[name].stamp) for name in intact_names
    }


def mark_corrupt(directory: str, name: str) -> None:
    """Record that the file `name` in `directory` is corrupt, which a listing may not show.

    Every later `verify_inventory` reports it.
    """
    files.write_bytes(files.join(directory, _CORRUPTION_MARKER_FILE), name.encode())


def restore_files(directory: str, expected: Inventory, source: str) -> None:
    """Repair the files of `directory` that differ from `expected`, copying them from `source`."""
    files.remove(files.join(directory, _CORRUPTION_MARKER_FILE))
    for name in verify_inventory(directory, expected, thorough=True)[0]:
        checksums.copy(
            files.join(source, name), files.join(directory, name), expected[name].checksum
        )


def _has_same_stamp(current: FileRecord, recorded: FileRecord) -> bool:
    return bool(current.stamp) and current.stamp == recorded.stamp


def _list_records(directory: str) -> dict[str, FileRecord]:
    try:
        listing = files.list_files(directory)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {
        address.removeprefix(f"{directory}/"): FileRecord(
            entry.size, entry.checksum, entry.version or entry.stamp
        )
        for address, entry in sorted(listing.items())
        if not files.is_temporary(address)
    }


def _flush_and_hash(directory: str, name: str) -> str:
    address = files.join(directory, name)
    if files.is_local(address):
        disk.flush(address)
    return checksums.compute_checksum(address)


def _has_checksum(directory: str, file: tuple[str, str]) -> bool:
    name, checksum = file
    try:
        return checksums.compute_checksum(files.join(directory, name), checksum) == checksum
    except FileNotFoundError:
        return False
