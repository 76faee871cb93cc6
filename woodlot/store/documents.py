"""Versioned, checksummed JSON documents, which hold the metadata of everything stored."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xxhash

from woodlot import notices
from woodlot.errors import DamageError, InputError
from woodlot.store import files

BACKUP_SUFFIX = ".spare"
"""The suffix of the backup copy of a document that cannot be regenerated."""


def compute_digest(value: Any) -> str:
    """Return the SHA-256 of the JSON `value`, independent of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write(
    address: str,
    version: int,
    content: dict[str, Any],
    exclusive: bool = False,
    spare: bool = False,
) -> None:
    """Write `content` durably to `address`, with the format `version` and a checksum.

    With `exclusive`, raise FileExistsError if it exists. With `spare`, also write a backup copy.
    """
    document = {"format": version, **content}
    text = json.dumps(
        {**document, "checksum": _compute_checksum(document)}, indent=1, ensure_ascii=False
    )
    if exclusive and spare and files.exists(address + BACKUP_SUFFIX):
        raise FileExistsError(address)
    with files.open_for_writing(address, exclusive, durable=True) as file:
        file.write(text.encode())
    if spare:
        files.write_bytes(address + BACKUP_SUFFIX, text.encode())


def read(address: str, version: int | None, spare: bool = False) -> dict[str, Any]:
    """Return the content of the document at `address`.

    Raise DamageError if it is corrupt, and InputError if its format is newer than `version`. With
    `spare`, fall back to the backup copy.
    """
    try:
        return _read_verified(address, version)
    except (FileNotFoundError, DamageError):
        if spare:
            with suppress(FileNotFoundError, DamageError):
                content = _read_verified(address + BACKUP_SUFFIX, version)
                notices.warn(
                    "damaged",
                    f"{address} is damaged or missing, so its spare copy is used. "
                    f"Copy {address}{BACKUP_SUFFIX} over it.",
                )
                return content
        raise


def _read_verified(address: str, version: int | None) -> dict[str, Any]:
    try:
        content = json.loads(files.read_bytes(address))
        # The first release wrote no checksum.
        if (checksum := content.pop("checksum", None)) and checksum != _compute_checksum(content):
            raise ValueError("it does not match its checksum")
        stored_version = int(content.pop("format")) if version else 0
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise build_damage_error(address, error) from error
    if version and stored_version > version:
        raise InputError(
            f"{address} has format {stored_version}, but this woodlot reads formats up to "
            f"{version}.\n"
            "Upgrade woodlot to open it."
        )
    return dict(content)


def build_damage_error(address: str, cause: Exception) -> DamageError:
    """Return the error for a document at `address` that is unreadable because of `cause`."""
    return DamageError(
        f"{address} is damaged, or was not written by woodlot ({cause}).\n"
        "Restore it from a copy, or run the pipeline that made it again.",
        address,
    )


def _compute_checksum(content: dict[str, Any]) -> str:
    """Hash the parsed values, so that indentation and line endings do not matter."""
    return xxhash.xxh3_64_hexdigest(json.dumps(content).encode())


def rename_keys(document: Mapping[str, Any], new_keys: Mapping[str, str]) -> dict[str, Any]:
    """Return `document` with each key in `new_keys` replaced, keeping the order."""
    return {new_keys.get(key, key): value for key, value in document.items()}
