"""Forwards records of the `woodlot` logger from the thread that wrote them to the run's log."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("woodlot")
SECRET_NAMES = "WOODLOT_SECRET_NAMES"
"""The variable that lists which other variables hold secrets."""


class _ThreadHandler(logging.Handler):
    def __init__(self, receive: Callable[[int, str], None]) -> None:
        super().__init__()
        self._receive = receive
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread:
            self._receive(record.levelno, redact_secrets(record.getMessage()))


@contextmanager
def forward_records(receive: Callable[[int, str], None]) -> Iterator[None]:
    """In the block, pass the level and text of each record that this thread logs to `receive`."""
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    handler = _ThreadHandler(receive)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def redact_secrets(text: str) -> str:
    """Return `text` with each secret's value replaced by its variable's name."""
    for name in os.environ.get(SECRET_NAMES, "").split():
        if value := os.environ.get(name):
            text = text.replace(value, f"<{name}>")
    return text
