"""Recognizes directories that store a table with a transaction log, such as Delta or Iceberg."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from woodlot.data.formatting import shorten_address
from woodlot.errors import InputError
from woodlot.schemas.table_urls import escape_path
from woodlot.store import files

_FORMAT_BY_MARKER = {
    "_delta_log": "Delta",
    ".hoodie": "Hudi",
    "_spark_metadata": "Spark streaming",
    "_orc_acid_version": "Hive ACID",
    "schema/schema-0": "Paimon",
}
_FORMAT_BY_PATH = {
    r"/(?:base_\d{7}|(?:delete_)?delta_\d{7}_\d{7})(?:_v?\d+)*/": "Hive ACID",
    r"/data/[^/]+\.lance$": "Lance",
    r"/ducklake-[0-9a-f-]{36}(?:-delete)?\.parquet$": "DuckLake",
}
_READABLE_FORMATS = ("Delta", "Iceberg")


def find_table_url(address: str) -> str | None:
    """Return the URL of the Delta or Iceberg table whose root is the local `address`, or None."""
    root = address.rstrip("/")
    if not files.is_local(root):
        return None
    if files.exists(files.join(root, "_delta_log")):
        return _format_url(root, "Delta")
    is_iceberg = files.exists(files.join(root, "metadata", "version-hint.text"))
    return _format_url(root, "Iceberg") if is_iceberg else None


def _format_url(root: str, table_format: str) -> str:
    scheme = table_format.lower()
    return f"{scheme}:///{escape_path(root)}" if files.is_local(root) else f"{scheme}+{root}"


def reject_logged_tables(root: str, addresses: Collection[str]) -> None:
    """Raise InputError if the files `addresses` under `root` belong to such a table."""
    for pattern, table_format in _FORMAT_BY_PATH.items():
        for match in filter(None, map(re.compile(pattern).search, addresses)):
            raise _create_error(match.string[: match.start()], table_format)
    for directory in _list_possible_roots(root, addresses):
        table = None
        with suppress(InputError, PermissionError):  # Access may end at the files themselves.
            table = _find_table(directory)
        if table:
            raise _create_error(*table)


def _find_table(directory: str) -> tuple[str, str] | None:
    """Return the root and format of the table whose files `directory` holds, or None."""
    names = set(files.list_names(directory))
    for marker, table_format in _FORMAT_BY_MARKER.items():
        if marker.partition("/")[0] in names and files.exists(files.join(directory, marker)):
            return directory, table_format
    parent, _, name = directory.rpartition("/")
    return (parent, "Iceberg") if name == "data" and _has_iceberg_metadata(parent) else None


def _has_iceberg_metadata(directory: str) -> bool:
    return any(".metadata.json" in name for name in files.list_names(f"{directory}/metadata"))


def _list_possible_roots(root: str, addresses: Iterable[str]) -> list[str]:
    """Return `root` and each file's directory, without trailing partitions such as year=2024."""
    directories = {root, *(address.rpartition("/")[0] for address in addresses)}
    partitions = r"(/[^/]*=[^/]*|/bucket-\d+)+$"
    return sorted({re.sub(partitions, "", directory) for directory in directories})


def _create_error(directory: str, table_format: str) -> InputError:
    fix = (
        f"Read it through its log: {_format_url(directory, table_format)}"
        if table_format in _READABLE_FORMATS
        else "woodlot cannot read its log. Export the current rows to Parquet, and read that."
    )
    return InputError(
        f"{shorten_address(directory)} is a{'n' * (table_format == 'Iceberg')} {table_format} "
        f"table, so its data files may also hold deleted, superseded or uncommitted rows.\n{fix}"
    )
