"""Remote storage: connections, uploads, and translation of client errors.

A failure that outlasts the client's own retries is raised as TransientError, so that the stage as
a whole may be retried.
"""

import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

from woodlot.errors import InputError, WoodlotError
from woodlot.store import gcs, s3

Action = Literal["get", "list", "create", "delete"]


class ObjectStore(Protocol):
    """A service without directories, with atomic writes and conditional object creation."""

    def connect(self) -> Any: ...

    def upload(self, fs: Any, local_path: str, path: str, exclusive: bool) -> None:
        """Upload `local_path` to `path` on `fs`. With `exclusive`, fail if `path` exists."""

    def translate_error(
        self, error: Exception, address: str, fs: Any, action: str
    ) -> Exception | None:
        """Return the exception to raise for `error` from `action` on `address`, or None."""


_OBJECT_STORES: dict[str, ObjectStore] = {"gs": gcs, "gcs": gcs, "s3": s3, "s3a": s3}


def get_object_store(address: str) -> ObjectStore | None:
    """Return the service for the scheme of `address`, or None if it is not an object store."""
    return _OBJECT_STORES.get(address.partition("://")[0])


def connect(address: str) -> tuple[Any, str]:
    """Return the fsspec file system of `address`, and the path within it."""
    import fsspec

    if service := get_object_store(address):
        return service.connect(), address.partition("://")[2].rstrip("/")
    try:
        fs, path = fsspec.core.url_to_fs(address)
    except (ImportError, ValueError) as error:
        raise InputError(f"{address} cannot be opened: {error}") from error
    fs.invalidate_cache()
    return fs, path


def upload(local_path: str, address: str, exclusive: bool) -> None:
    """Upload the file `local_path` to `address` atomically.

    Outside an object store, `exclusive` detects an existing file but not a concurrent writer.
    """
    from fsspec import AbstractFileSystem

    fs, path = connect(address)
    if service := get_object_store(address):
        with translate_errors(address, fs, "create"):
            service.upload(fs, local_path, path, exclusive)
        return
    if exclusive and fs.exists(path):
        raise FileExistsError(address)
    directory, _, name = path.rpartition("/")
    temporary_path = f"{directory}/.{name}.{uuid.uuid4().hex[:8]}.tmp"
    # No native rename, and the default `mv` expands globs.
    if type(fs).mv is AbstractFileSystem.mv:
        fs.put_file(local_path, temporary_path)
        fs.cp_file(temporary_path, path)
        fs.rm_file(temporary_path)
    else:
        fs.makedirs(directory, exist_ok=True)
        fs.put_file(local_path, temporary_path)
        fs.mv(temporary_path, path)


@contextmanager
def translate_errors(address: str, fs: Any, action: Action) -> Iterator[None]:
    """Translate the errors that `fs` raises for `address` in the block into woodlot's errors.

    `action` is the block's operation, used if the service does not name the denied permission.
    """
    try:
        yield
    except (WoodlotError, FileExistsError):
        raise
    except Exception as error:
        service = get_object_store(address)
        if service and (translated := service.translate_error(error, address, fs, action)):
            raise translated from error
        raise


class RemoteFile(io.RawIOBase):
    """An open remote file whose read errors pass through `translate_errors`."""

    def __init__(self, address: str, fs: Any, file: Any) -> None:
        self._address, self._fs, self._file = address, fs, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Move to `offset` relative to `whence`, and return the new position."""
        return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes, or all remaining bytes if `size` is negative."""
        with translate_errors(self._address, self._fs, "get"):
            return bytes(self._file.read(size))

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        """Read into `buffer`, and return the number of bytes read."""
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)
