"""The errors that woodlot raises deliberately. Each holds only text, so it can be pickled."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class WoodlotError(Exception):
    """A failure with a message written for the user. The command line exits 1."""


class InputError(WoodlotError, ValueError):
    """The user's data or settings are invalid. Never retried; the command line exits 2."""


class DamageError(InputError):
    """The stored file at `address` is missing or corrupt."""

    def __init__(self, message: str, address: str = "") -> None:
        super().__init__(message)
        self.address = address


class UnknownModelError(InputError):
    """No model exists under the given name or in the given directory."""


class TransientError(WoodlotError):
    """A retryable failure, such as a storage service that is briefly unavailable."""


class GpuError(WoodlotError):
    """A GPU cannot be used, or has failed. The first line is the cause, and the second the fix."""


class NoComparableRowsError(WoodlotError):
    """No rows are known to be unseen by both models. The message has the cause and the fix."""


def suggest_closest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence, with a leading space, naming the closest of `choices` to `name`, or ""."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6)
    return f' Did you mean "{by_folded[matches[0]]}"?' if matches else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import and return the optional `module`, or raise InputError that `purpose` needs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{purpose} needs the "{extra}" extra ({error}).\n'
            f'In woodlot\'s source directory, run: pip install ".[{extra}]"'
        ) from error
