"""Progress reporting for long-running work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("woodlot_progress", default=None)


def report(label: str, done: int, total: int) -> None:
    """Report that `done` of `total` units of `label`, such as "trees", are finished. Cheap."""
    listener = _listener.get()
    if listener is not None:
        listener(label, done, total)


ON_COMPILING: ContextVar[Callable[[], object]] = ContextVar("woodlot_compiling", default=bool)
"""Called when a kernel is not in the cache."""


@contextmanager
def listen(listener: Listener | None) -> Iterator[None]:
    """Send the block's progress reports to `listener`, or discard them if it is None."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
