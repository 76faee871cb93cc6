"""Model directories of every family, in which `model.json` holds the other files' checksums."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from zipfile import BadZipFile

from woodlot.errors import DamageError, InputError
from woodlot.store import documents, files
from woodlot.store.artifacts import Reference

MODEL_FILE = "model.json"
_PROVENANCE_KEYS = ("format", "facts", "training", "checksum")
_MALFORMED_MODEL_ERRORS = (
    FileNotFoundError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    EOFError,
    BadZipFile,
)
ModelValidator = Callable[[str], object]
"""Raises if a directory does not hold an intact model."""


def compute_fingerprint(model: Reference) -> str:
    """Return the identity of `model`, used for reuse, the registry, rollback and `diff`.

    It distinguishes models with the same digest, which may parse text differently or have another
    positive class. Raises InputError if the directory no longer holds the model.
    """
    return _compute_fingerprint(model, _read_header(model))


def get_stored_identity(directory: str, digest: str) -> str:
    """Return the `compute_fingerprint` of the model in `directory`, or `digest` if it is gone."""
    try:
        return compute_fingerprint(Reference("model", directory, digest))
    except InputError:
        return digest


@contextmanager
def open_model_file(directory: str, family: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield the `model.json` in `directory`, checking its `family` and format `version`.

    Errors in the block from missing or malformed content are raised as DamageError.
    """
    try:
        stored = documents.read(files.join(directory, MODEL_FILE), version)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{directory} is not a model: it has no {MODEL_FILE}.\n"
            "Give the directory that training or save wrote."
        ) from None
    if stored.get("family") != family:
        raise InputError(
            f"{directory} holds a {stored.get('family')} model, not a {family} model.\n"
            "Give one of those, or open it with woodlot.load_model."
        )
    try:
        yield stored
    except InputError:
        raise
    except _MALFORMED_MODEL_ERRORS as error:
        raise DamageError(
            f"The model in {directory} is damaged ({error}).\n"
            "Restore it from a copy, or train it again.",
            directory,
        ) from error


def require_room(directory: str, family: str, names: Iterable[str]) -> None:
    """Raise InputError if saving the files `names` in `directory` would overwrite other files.

    Only a model of the same `family` may be overwritten.
    """
    present = set(files.list_names(directory)) & {MODEL_FILE, *names}
    if MODEL_FILE in present:
        with suppress(DamageError, IsADirectoryError):
            stored = documents.read(files.join(directory, MODEL_FILE), None)
            if {"format", "family", "digest"} <= stored.keys():
                if stored["family"] == family:
                    return
                raise InputError(
                    f"{directory} holds a {stored['family']} model, which saving a {family} model "
                    "would destroy.\nSave to another directory, or remove it."
                )
    if present:
        name = MODEL_FILE if MODEL_FILE in present else min(present)
        raise InputError(
            f"{files.join(directory, name)} is no part of a woodlot model there, and saving would "
            "replace it.\nSave to another directory, or remove that file."
        )


def require_unchanged(model: Reference, expected: str) -> None:
    """Raise InputError unless the fingerprint of `model` is `expected`."""
    if compute_fingerprint(model) != expected:
        raise _build_changed_error(model)


def copy(
    model: Reference, expected: str, directory: str, check: ModelValidator | None = None
) -> None:
    """Copy `model` to `directory`, validating it with `check`.

    `model.json` is written last, and only if the fingerprint is still `expected`.
    """
    header = _read_header(model)
    for file in files.walk(model.folder).keys() - {MODEL_FILE}:
        files.copy(files.join(model.folder, file), files.join(directory, file))
    # After copying, to detect a concurrent save that has not yet written its header.
    if check:
        check(model.folder)
    if _read_header(model) != header or _compute_fingerprint(model, header) != expected:
        raise _build_changed_error(model)
    files.write_bytes(files.join(directory, MODEL_FILE), header)


def _compute_fingerprint(model: Reference, header: bytes) -> str:
    """Includes the digest, because a user-defined stage may store its model in its own format."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads(header)
        if stored["family"]:  # Training statistics and provenance do not affect predictions.
            computed = {key: value for key, value in stored.items() if key not in _PROVENANCE_KEYS}
            return documents.compute_digest(
                [model.digest, computed, stored.get("facts", {}).get("baseline")]
            )
    return hashlib.sha256(model.digest.encode() + header).hexdigest()


def _read_header(model: Reference) -> bytes:
    try:
        header = files.read_bytes(files.join(model.folder, MODEL_FILE))
        if model.artifact or str(json.loads(header)["digest"]) == model.digest:
            return header
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        if model.artifact:
            return b""
    raise _build_changed_error(model)


def _build_changed_error(model: Reference) -> InputError:
    return InputError(
        f"The model in {model.folder} changed while the run was reading it.\n"
        "Run again. To replace a model that is in use, register the new one and name it by alias."
    )
