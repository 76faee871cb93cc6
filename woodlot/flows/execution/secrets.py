"""Exposes Prefect Secret blocks as environment variables, only for the duration of a run."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from woodlot.errors import InputError
from woodlot.logs import SECRET_NAMES

_KEY_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"


@contextmanager
def export_secrets(blocks: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Set each variable of `blocks` to its Secret block's value. Yield the workers' variables."""
    with ExitStack() as stack:
        added = {variable: _load_secret(variable, block) for variable, block in blocks.items()}
        if added.get(_KEY_FILE_VARIABLE, "").lstrip().startswith("{"):
            key_file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json"))
            key_file.write(added[_KEY_FILE_VARIABLE])
            key_file.flush()
            added[_KEY_FILE_VARIABLE] = key_file.name
        if added:
            added[SECRET_NAMES] = " ".join([*os.environ.get(SECRET_NAMES, "").split(), *added])
        previous = {variable: os.environ.get(variable) for variable in added}
        os.environ.update(added)
        try:
            yield added
        finally:
            for variable, value in previous.items():
                if value is None:
                    os.environ.pop(variable, None)
                else:
                    os.environ[variable] = value


def _load_secret(variable: str, block: str) -> str:
    from prefect.blocks.system import Secret

    try:
        value = Secret.load(block, _sync=True).get()  # type: ignore[call-arg, union-attr]
    except ValueError:
        raise InputError(
            f"secrets.{variable} names a Secret block that this Prefect server does not have.\n"
            "Create it in the UI under Blocks, and give its name here, never its value."
        ) from None
    return value if isinstance(value, str) else json.dumps(value)
