"""Files by address: a local path, `gs://`, `s3://`, or anything else that fsspec opens."""

import base64
import glob
import io
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

from woodlot.errors import InputError
from woodlot.store import cloud, disk

Result = TypeVar("Result")
_TIMESTAMP_KEYS = ("mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class Entry:
    """Metadata of a file or directory."""

    size: int
    version: str = ""
    """Changes with the content. Empty for a local file, whose timestamps are unreliable."""
    is_directory: bool = False
    stamp: str = field(default="", compare=False)
    """For a local file, `disk.get_change_token`: it changes on every write."""
    checksum: str = field(default="", compare=False)
    """Empty unless the storage service lists a checksum."""


def is_local(address: str) -> bool:
    """Return whether `address` is a local path, with no URL scheme."""
    return "://" not in address


def is_temporary(address: str) -> bool:
    """Return whether `address` is the temporary file of an unfinished `open_for_writing`."""
    return bool(re.search(r"/\.[^/]*\.[0-9a-f]{8}\.tmp$", address))


def join(directory: str, *names: str) -> str:
    """Return the address of the path components `names` under `directory`."""
    return "/".join([directory.rstrip("/"), *names])


@contextmanager
def _connect_remote(address: str, action: cloud.Action) -> Iterator[tuple[Any, str]]:
    fs, path = cloud.connect(address)
    with cloud.translate_errors(address, fs, action):
        yield fs, path


def map_names(address: str, read: Callable[[str], Result], names: Iterable[str]) -> list[Result]:
    """Return `read(name)` for each of `names`, in order.

    Uses threads if `address` is remote, where latency dominates.
    """
    if is_local(address):
        return list(map(read, names))
    with ThreadPoolExecutor(16) as pool:
        futures = [pool.submit(copy_context().run, read, name) for name in names]
        return [future.result() for future in futures]


def describe(address: str) -> Entry | None:
    """Return the metadata of `address`, or None if it does not exist.

    Unlike fsspec's `exists`, this does not treat a denied request as a missing file.
    """
    try:
        if is_local(address):
            return _stat_local(address)
        with _connect_remote(address, "get") as (fs, path):
            return _parse_remote_entry(fs.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _stat_local(path: str) -> Entry:
    status = os.stat(path)
    return Entry(
        status.st_size,
        is_directory=stat.S_ISDIR(status.st_mode),
        stamp=disk.get_change_token(status),
    )


def _parse_remote_entry(info: dict[str, Any]) -> Entry:
    version_keys = ("generation", "ETag", "etag", "mtime", "created")
    version = next((f"{key}:{info[key]}" for key in version_keys if info.get(key)), "")
    md5 = f"md5:{base64.b64decode(info['md5Hash']).hex()}" if info.get("md5Hash") else ""
    return Entry(int(info.get("size") or 0), version, info["type"] == "directory", checksum=md5)


def _convert_listing(address: str, path: str, listing: dict[str, Any]) -> dict[str, Entry]:
    """Key fsspec's `listing` by full address. Its paths may lack the scheme and the host."""
    full_address, path = address.rstrip("/"), path.strip("/")
    prefix = (
        full_address.removesuffix(path)
        if full_address.endswith(path)
        else full_address.split("://")[0] + "://"
    )
    return {prefix + name.lstrip("/"): _parse_remote_entry(info) for name, info in listing.items()}


def list_files(directory: str) -> dict[str, Entry]:
    """Return the metadata of every file under `directory`, recursively, by address."""
    if is_local(directory):

        def raise_error(error: OSError) -> None:
            raise error  # By default, os.walk silently skips unreadable directories.

        tree = os.walk(directory, onerror=raise_error, followlinks=True)
        paths = (os.path.join(root, name) for root, _, file_names in tree for name in file_names)
        return {path: _stat_local(path) for path in paths if not is_temporary(path)}
    with _connect_remote(directory, "list") as (fs, path):
        return _convert_listing(directory, path, fs.find(path, detail=True))


def expand_glob(pattern: str) -> dict[str, Entry]:
    """Return the metadata of the files and directories that match `pattern`, by address."""
    if is_local(pattern):
        return {path: _stat_local(path) for path in glob.glob(pattern, recursive=True)}
    with _connect_remote(pattern, "list") as (fs, path):
        return _convert_listing(pattern, path, fs.glob(path, detail=True))


def exists(address: str) -> bool:
    """Return whether a file or directory exists at `address`."""
    return os.path.exists(address) if is_local(address) else describe(address) is not None


def list_names(directory: str) -> list[str]:
    """Return the sorted entry names of `directory`, or an empty list if it does not exist."""
    try:
        if is_local(directory):
            return sorted(os.listdir(directory))
        with _connect_remote(directory, "list") as (fs, path):
            paths = {name.rstrip("/") for name in fs.ls(path, detail=False)} - {path.rstrip("/")}
        return sorted({name.rsplit("/", 1)[-1] for name in paths})
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk(directory: str) -> dict[str, tuple[int, float]]:
    """Return (size in bytes, modification time) of each file under `directory`, by
    relative path.
    """
    entries = {}
    if is_local(directory):  # Several times faster than fsspec, which matters to `clean`.
        paths = [
            f"{root}/{name}" for root, _, file_names in os.walk(directory) for name in file_names
        ]
        for path in [directory] if os.path.isfile(directory) else paths:
            with suppress(FileNotFoundError):
                status = os.stat(path)
                entries[path[len(directory) :].lstrip("/")] = (status.st_size, status.st_mtime)
        return entries
    with _connect_remote(directory, "list") as (fs, path):
        for name, info in fs.find(path, detail=True).items():
            # A file with no timestamp counts as new, so that `clean` keeps it.
            modified = next(filter(None, map(info.get, _TIMESTAMP_KEYS)), time.time())
            seconds = modified.timestamp() if hasattr(modified, "timestamp") else float(modified)
            entries[name[len(path) :].lstrip("/")] = (int(info["size"]), seconds)
    return entries


@contextmanager
def open_for_reading(address: str) -> Iterator[IO[bytes]]:
    """Open `address` for binary reading and yield the seekable file."""
    if is_local(address):
        with open(address, "rb") as file:
            yield file
        return
    with _connect_remote(address, "get") as (fs, path):
        remote = fs.open(path, "rb")
        is_gzip_encoded = (
            cloud.get_object_store(address) and remote.details.get("contentEncoding") == "gzip"
        )
    with remote:
        if is_gzip_encoded:
            raise InputError(
                f"{address} is stored with Content-Encoding: gzip, which cannot be read in "
                "ranges.\nUpload it as a plain .gz file, without -z or -Z."
            )
        with io.BufferedReader(cloud.RemoteFile(address, fs, remote)) as file:
            yield file


@contextmanager
def open_for_writing(
    address: str, exclusive: bool = False, durable: bool = False
) -> Iterator[IO[bytes]]:
    """Yield a binary file that atomically replaces `address` if the block succeeds.

    With `exclusive`, raise FileExistsError if `address` exists. With `durable`, fsync a local file
    before returning. A replaced file keeps its mode, and a symlink stays a symlink.
    """
    if is_local(address):
        with disk.open_atomic(address, exclusive, durable) as file:
            yield file
    else:
        import tempfile

        with tempfile.TemporaryDirectory() as directory:
            temporary_path = os.path.join(directory, "draft")
            with open(temporary_path, "wb") as file:
                yield file
            cloud.upload(temporary_path, address, exclusive)


def read_bytes(address: str) -> bytes:
    """Return the content of the file at `address`."""
    if is_local(address):
        with open(address, "rb") as file:
            return file.read()
    with _connect_remote(address, "get") as (fs, path):
        return bytes(fs.cat_file(path))


def write_bytes(address: str, content: bytes, exclusive: bool = False) -> None:
    """Write `content` to `address` atomically. With `exclusive`, fail if it exists."""
    with open_for_writing(address, exclusive) as file:
        file.write(content)


def write_json(address: str, value: Any) -> None:
    """Write `value` to `address` atomically, as JSON."""
    write_bytes(address, json.dumps(value, indent=1, ensure_ascii=False).encode())


def copy(source: str, destination: str) -> None:
    """Copy the file `source` to `destination` atomically. Either may be remote."""
    with open_for_reading(source) as original, open_for_writing(destination) as duplicate:
        shutil.copyfileobj(original, duplicate, 2**23)


def remove(address: str) -> None:
    """Remove the file or directory tree at `address`, if it exists."""
    with suppress(FileNotFoundError):
        if not is_local(address):
            _remove_remote(address)
        elif os.path.isdir(address) and not os.path.islink(address):
            shutil.rmtree(address)
        else:
            os.unlink(address)


def _remove_remote(address: str) -> None:
    """Delete objects individually: batch deletion has its own errors, and treats [ ] as a glob."""
    with _connect_remote(address, "delete") as (fs, path):
        has_directories = not cloud.get_object_store(address)
        listing = fs.find(path, withdirs=has_directories, detail=True)
        for name in sorted(listing, reverse=True):
            with suppress(FileNotFoundError):
                is_directory = has_directories and listing[name]["type"] == "directory"
                fs.rmdir(name) if is_directory else fs.rm_file(name)


def remove_if_empty(directory: str) -> None:
    """Remove `directory` if it is empty. Safe while another writer creates a file in it."""
    with suppress(OSError):
        if is_local(directory):
            os.rmdir(directory)
        elif not cloud.get_object_store(directory):
            fs, path = cloud.connect(directory)
            fs.rmdir(path)
