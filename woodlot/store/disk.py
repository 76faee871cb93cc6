"""Local files: atomic replacement that preserves modes and symlinks, and fsync."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

SHARED_MARKER_FILE = ".shared"
"""Marks a group's store. Everything under it is group-writable, regardless of the umask."""
_GROUP_DIRECTORY_MODE = stat.S_ISGID | stat.S_IRWXG


def is_group_directory(directory: str) -> bool:
    """Return whether `directory` has the setgid bit and full group permissions."""
    return os.stat(directory).st_mode & _GROUP_DIRECTORY_MODE == _GROUP_DIRECTORY_MODE


def _is_shared(directory: str) -> bool:
    ancestors = (Path(directory), *Path(directory).parents)
    return is_group_directory(directory) and any(
        (ancestor / SHARED_MARKER_FILE).exists() for ancestor in ancestors
    )


def make_directory(directory: str) -> None:
    """Create `directory` and its parents. In a shared store, make them group-writable."""
    if os.path.isdir(directory):
        return
    parent = os.path.dirname(directory)
    if not os.path.exists(parent):
        make_directory(parent)
    os.makedirs(directory, exist_ok=True)
    if _is_shared(parent):
        with suppress(PermissionError):  # Another group member created it first.
            os.chmod(directory, os.stat(directory).st_mode | _GROUP_DIRECTORY_MODE)


@contextmanager
def open_atomic(path: str, exclusive: bool, durable: bool) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` on success.

    Arguments are as in `files.open_for_writing`.
    """
    if not exclusive and os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        with open(path, "wb") as file:  # A pipe or device must not be replaced.
            yield file
        return
    path = os.path.realpath(path)
    directory, name = os.path.split(path)
    make_directory(directory)
    old_status = os.stat(path) if os.path.isfile(path) else None
    temporary_path = os.path.join(directory, f".{name[:50]}.{uuid.uuid4().hex[:8]}.tmp")
    mode = 0o600 if old_status else 0o666
    try:
        with open(
            temporary_path,
            "xb",
            opener=lambda opened_path, flags: os.open(opened_path, flags, mode),
        ) as file:
            if old_status:
                _copy_permissions(temporary_path, old_status)
            elif _is_shared(directory):
                os.chmod(
                    temporary_path, os.stat(temporary_path).st_mode | stat.S_IRGRP | stat.S_IWGRP
                )
            yield file
            if durable or old_status:  # Without fsync, a power failure could lose both versions.
                file.flush()
                os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(temporary_path, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary_path)
    if durable:
        flush(directory)


def _copy_permissions(temporary_path: str, old_status: os.stat_result) -> None:
    mode = old_status.st_mode & 0o777
    try:
        os.chown(temporary_path, old_status.st_uid if os.geteuid() == 0 else -1, old_status.st_gid)
    except OSError:
        # Limit the new group to the permissions that others had.
        mode &= ~stat.S_IRWXG | (mode << 3)
    with suppress(PermissionError):  # Some file systems have no modes.
        os.chmod(temporary_path, mode)


def flush(path: str) -> None:
    """Call fsync on `path`, to persist a file's content or a directory's entries."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # A directory may be writable but not readable.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def get_change_token(status: os.stat_result) -> str:
    """Return a change token from `status`. It uses ctime, which, unlike mtime, cannot be set."""
    return f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"
