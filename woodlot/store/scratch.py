"""Scratch directories that `clean` can detect as abandoned, for example after a SIGKILL."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

_PREFIX, _LOCK_FILE = "woodlot-sql-", "lock"


@contextmanager
def create_scratch_directory(parent: str | None) -> Iterator[str]:
    """Yield a locked temporary directory in `parent`, or in the system's if that is None."""
    os.makedirs(parent or tempfile.gettempdir(), exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as directory,
        FileLock(os.path.join(directory, _LOCK_FILE)),
    ):
        yield directory


def find_abandoned(parent: str | None) -> Iterator[str]:
    """Yield this user's scratch directories in `parent` that no process has locked."""
    pattern = os.path.join(glob.escape(parent or tempfile.gettempdir()), f"{_PREFIX}*", "")
    for directory in sorted(path.rstrip("/") for path in glob.glob(pattern)):
        with suppress(OSError):  # Also filelock's Timeout.
            if not os.path.islink(directory) and os.stat(directory).st_uid == os.getuid():
                with FileLock(os.path.join(directory, _LOCK_FILE), timeout=0):
                    pass
                yield directory
