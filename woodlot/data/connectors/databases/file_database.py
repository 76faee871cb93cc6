"""What the databases that are one local file share."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import psutil

from woodlot.data.connectors.databases.database import Cursor, Database
from woodlot.errors import InputError

_transaction_lock = threading.Lock()


class FileDatabase(Database):
    exclusive_suffix: ClassVar[str]
    """Added to the path, it names a file that no other connection in this process may have open."""

    @contextmanager
    def _open_transaction(self, read_only: bool) -> Iterator[Cursor]:
        """File locks exclude only other processes, so a second connection here could lose rows."""
        path = self.url.require_path()
        if read_only and not os.path.isfile(path):
            raise InputError(
                f"The database file {path} does not exist.\nA relative path follows three slashes, "
                f"and an absolute one makes four: {self.url.scheme}:////data/shop.db"
            )
        with _transaction_lock:
            exclusive_path = os.path.realpath(path) + self.exclusive_suffix
            if any(file.path == exclusive_path for file in psutil.Process().open_files()):
                raise InputError(
                    f"{path} is open in this process, and a second connection could corrupt it.\n"
                    "Close your connection to it first."
                )
            with super()._open_transaction(read_only) as cursor:
                yield cursor

    def identify_table(self, name: str) -> str:
        """Return an identifier of the table `name` that is equal for all paths to the file."""
        status = os.stat(self.url.require_path())
        return f"{self.url.scheme}:{status.st_dev}:{status.st_ino}:{name.casefold()}"
