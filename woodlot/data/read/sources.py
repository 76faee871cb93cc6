"""Resolves source addresses to files."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from woodlot.data import connectors
from woodlot.data.connectors.base import Connector, ReadRequest, Snapshot
from woodlot.data.formatting import format_list, shorten_address
from woodlot.data.read import samples
from woodlot.data.read.file import VERTEX_SCHEME, SourceFile, find_catalog, is_data_file
from woodlot.data.read.table_formats import find_table_url, reject_logged_tables
from woodlot.errors import InputError, suggest_closest
from woodlot.executor import ThreadExecutor
from woodlot.schemas.locations import to_absolute
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.table_urls import find_table_name
from woodlot.store import checksums, files
from woodlot.store.artifacts import Store

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ResolvedSources:
    files: tuple[SourceFile, ...]
    origins: dict[str, str]
    """Managed datasets that named the files, each with its node in the service's lineage."""

    @property
    def snapshots(self) -> dict[str, Snapshot]:
        """The snapshot of each connector's table, by address."""
        return {file.address: file.snapshot for file in self.files if file.snapshot}


def resolve(
    addresses: Sequence[str],
    options: ReadOptions | None = None,
    store: Store | None = None,
    snapshots: Mapping[str, Snapshot] | None = None,
) -> ResolvedSources:
    """Return the distinct files of `addresses`, in order.

    Files of a directory or glob are in natural order: part-2 before part-10. A connector's table
    is taken from `snapshots`, or else read with any query in `options`. Any copy of its rows goes
    to the cache of `store`.
    """
    request = (
        ReadRequest(options.query, options.params, store) if options else ReadRequest(store=store)
    )
    if request.query and not any(map(_can_have_query, addresses)):
        raise InputError(
            "query needs a source that is a database's URL without table=.\n"
            "Remove one of the two. To query files, use an sql stage."
        )
    origins: dict[str, str] = {}
    by_address: dict[str, SourceFile] = {}
    problems = []
    pending = []
    for address in addresses:
        if address.startswith(VERTEX_SCHEME):
            from woodlot.data.read import vertex

            dataset = vertex.describe_dataset(address)
            origins[address] = dataset.lineage_node
            pending += dataset.addresses
        else:
            pending.append(address)
    for address in pending:
        try:
            for file in _expand_address(address, request, snapshots or {}):
                by_address.setdefault(file.address, file)
        except InputError as error:
            problems.append(str(error))
        except (PermissionError, FileNotFoundError) as error:
            name, cause = (
                shorten_address(str(error.filename or error)),
                error.strerror or "it is gone",
            )
            problems.append(f"{name} cannot be read: {cause}.")
    if problems:
        omitted = [f"And {len(problems) - 10:,} more."] if len(problems) > 10 else []
        raise InputError("\n".join(problems[:10] + omitted))
    return ResolvedSources(tuple(by_address.values()), origins)


def list_source_files(
    sources: Sequence[str] | Sequence[SourceFile], options: ReadOptions
) -> list[SourceFile]:
    """Return `sources` if they are files, or else the files of those addresses with `options`."""
    addresses = [to_absolute(source) for source in sources if isinstance(source, str)]
    resolved = resolve(addresses, options).files if addresses else ()
    return [*(source for source in sources if isinstance(source, SourceFile)), *resolved]


def find_connector(address: str) -> Connector | None:
    """Return the connector of `address`, a table's URL or local directory, or None for files."""
    url = address if connectors.is_table_url(address) else None
    url = url or find_table_url(address.removeprefix("file://"))
    return connectors.get_connector(url) if url else None


def _can_have_query(address: str) -> bool:
    connector = find_connector(address)
    return connector is not None and connector.is_database and "table" not in connector.url.options


def _expand_address(
    address: str, request: ReadRequest, snapshots: Mapping[str, Snapshot]
) -> list[SourceFile]:
    if address.startswith(samples.SCHEME):
        return [SourceFile(address, 1, samples.compute_version(address))]
    if connector := find_connector(address):
        snapshot = snapshots.get(address) or connector.read_snapshot(request)
        return [SourceFile(address, snapshot.byte_count, snapshot.version, snapshot=snapshot)]
    if not files.is_local(address) and find_table_name(address):
        raise InputError(
            f"There is no connector for {address.partition('://')[0]}://.\nInstall the database's "
            "ADBC driver, and write adbc://DRIVER?uri_env=VARIABLE&table=NAME"
        )
    address = address.removeprefix("file://")
    entry = files.describe(address) if files.is_local(address) or "*" not in address else None
    if entry is not None and not entry.is_directory:
        if files.is_local(address) and not os.path.isfile(address):
            raise InputError(
                f"{shorten_address(address)} is a pipe or a device, and a source is read more "
                f"than once.\n"
                "Save it to a file first."
            )
        if files.is_local(address) and not os.access(address, os.R_OK):
            raise InputError(f"{shorten_address(address)} cannot be read: permission denied.")
        if entry.size == 0:
            raise InputError(f"{shorten_address(address)} is empty: it has no bytes at all.")
        return [SourceFile(address, entry.size, entry.version)]
    if entry is not None:
        root, entries = address.rstrip("/"), files.list_files(address)
    elif glob.has_magic(address):
        root = re.split(r"[*?\[]", address)[0].rsplit("/", 1)[0]
        entries = {}
        for match, match_entry in files.expand_glob(address).items():
            entries |= files.list_files(match) if match_entry.is_directory else {match: match_entry}
    else:
        raise InputError(
            f"{shorten_address(address)} does not exist.{_suggest_similar_name(address)}"
        )
    reject_logged_tables(root, entries)
    source_files = []
    for name in sorted(entries, key=_get_natural_sort_key):
        components = name[len(root) :].strip("/").split("/")
        if entries[name].size and is_data_file(components):
            pairs = [component.split("=", 1) for component in components[:-1] if "=" in component]
            partition = tuple((k, "" if v == _HIVE_NULL else unquote(v)) for k, v in pairs)
            source_files.append(
                SourceFile(name, entries[name].size, entries[name].version, partition)
            )
    if not source_files:
        skipped = f", only {format_list(map(os.path.basename, entries))}" if entries else ""
        verb = "matches" if entry is None else "holds"
        raise InputError(f"{shorten_address(address)} {verb} no files with data{skipped}.")
    return source_files


def _get_natural_sort_key(name: str) -> list[Any]:
    return [
        [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))],
        name,
    ]


def _suggest_similar_name(address: str) -> str:
    directory, name = os.path.split(address)
    try:
        return (
            suggest_closest(name, files.list_names(directory or "."))
            if files.is_local(address)
            else ""
        )
    except OSError:
        return ""


def compute_fingerprints(sources: Sequence[SourceFile]) -> dict[str, str]:
    """Return a fingerprint of each of `sources`, by address. Nothing remote is downloaded."""
    values = ThreadExecutor().map(_compute_fingerprint, sources)
    return {file.address: fingerprint for file, fingerprint in zip(sources, values, strict=True)}


def check_unchanged(
    sources: Sequence[SourceFile], expected: Sequence[str], fingerprints: Mapping[str, str]
) -> None:
    """Raise InputError unless `sources` are the `expected` addresses, with `fingerprints`.

    A result is stored under fingerprints computed before reading, so they must still hold.
    """

    def recompute_fingerprint(file: SourceFile) -> str:
        if file.snapshot and file.snapshot.is_immutable:
            return file.version
        current = _expand_address(file.address, ReadRequest(), {})[0]
        return _compute_fingerprint(replace(current, partition=file.partition))

    changed = {file.address for file in sources}.symmetric_difference(expected)
    for file, fingerprint in zip(
        sources, ThreadExecutor().map(recompute_fingerprint, sources), strict=True
    ):
        if fingerprints.get(file.address) != fingerprint:
            changed.add(file.address)
    if changed:
        raise InputError(
            f"{shorten_address(min(changed))} changed while the run was reading it.\n"
            "Run again once it has been written."
        )


def _compute_fingerprint(file: SourceFile) -> str:
    # The same bytes in another partition directory are different rows.
    salt = repr(file.partition).encode() if file.partition else b""
    fingerprint = file.version or checksums.compute_checksum(file.address, "xxh128:", salt=salt)
    catalog = find_catalog(file)
    return f"{fingerprint}+{checksums.compute_checksum(catalog)}" if catalog else fingerprint
