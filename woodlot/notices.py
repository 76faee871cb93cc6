"""Notes and warnings for the user about inferred settings, dropped rows and fallbacks.

Call `note` and `warn` on the stage's own thread, not inside `Executor.map`: return counts from the
mapped function, and emit one notice.
"""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from woodlot.errors import InputError


class WoodlotWarning(UserWarning):
    """A warning raised outside a pipeline, where nothing collects notices."""


@dataclass(frozen=True)
class Notice:
    level: Literal["note", "warning"]
    code: str
    message: str


_collector = ContextVar[tuple[Collection[str], list[Notice]]]("woodlot_notices")


@contextmanager
def collect(fail_on: Collection[str] = ()) -> Iterator[list[Notice]]:
    """Yield the list of the block's notices. A warning with a code in `fail_on` raises at once."""
    token = _collector.set((fail_on, collected := list[Notice]()))
    try:
        yield collected
    finally:
        _collector.reset(token)


def note(code: str, message: str) -> None:
    """Emit `message` under `code`, about a choice made for the user, such as a separator."""
    emit_notices(Notice("note", code, message))


def warn(code: str, message: str) -> None:
    """Emit `message` under `code`, about a problem that may affect the result."""
    emit_notices(Notice("warning", code, message))


def emit_notices(*notices: Notice) -> None:
    """Add `notices` to the active collector. Without one, issue the warnings as WoodlotWarning."""
    fail_on, collected = _collector.get(((), None))
    for notice in notices:
        if collected is None:
            if notice.level == "warning":
                warnings.warn(notice.message, WoodlotWarning, stacklevel=4)
        elif notice.level == "warning" and notice.code in fail_on:
            raise InputError(
                f'{notice.message}\nThis stops the run because fail_on has "{notice.code}".'
            )
        elif notice not in collected:
            collected.append(notice)
