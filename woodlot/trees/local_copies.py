"""Keeps one local copy per machine of a remote file that is to be memory-mapped."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

from woodlot.errors import DamageError
from woodlot.kernels.cpu.compiler import get_private_temp_directory
from woodlot.store import checksums, files

_RETENTION_SECONDS = 3600


@contextmanager
def open_local_copy(address: str, checksum: str) -> Iterator[str]:
    """Yields a local path for `address`, whose content matches `checksum`.

    Making a copy removes those not used for an hour; a process that has mapped one keeps it.
    """
    if files.is_local(address):
        checksums.verify_file(address, checksum)
        yield address
        return
    directory = os.path.join(get_private_temp_directory(), "cells")
    os.makedirs(directory, exist_ok=True)
    path = os.path.join(directory, hashlib.sha256(address.encode()).hexdigest()[:32])
    with FileLock(directory + ".lock"):
        try:
            checksums.verify_file(path, checksum)
        except DamageError:
            for entry in os.scandir(directory):
                with suppress(OSError):
                    if entry.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                        os.unlink(entry.path)
            checksums.copy(address, path, checksum)
        if os.path.getmtime(path) < time.time() - _RETENTION_SECONDS / 2:
            os.utime(path)  # Seldom, as it makes each process check the file anew.
        yield path
