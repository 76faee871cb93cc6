"""Checksums of whole files, as `ALGORITHM:HEX`."""

import os
from collections.abc import Iterable
from functools import lru_cache, partial
from hashlib import md5
from typing import IO, Any

import xxhash

from woodlot.errors import DamageError
from woodlot.store import disk, files

_CHUNK_BYTES = 2**20
_TRAILER_BYTES = 8
_ALGORITHMS: dict[str, Any] = {"md5": partial(md5, usedforsecurity=False), "xxh128": xxhash.xxh128}


def create_damage_error(address: str, problem: str = "does not match its checksum") -> DamageError:
    """Return the error for the corrupt file `address`. `problem` completes "it ..."."""
    return DamageError(
        f"{address} is damaged: it {problem}.\n"
        f"Run the pipeline that made it, and it is made again.",
        address,
    )


def compute_checksum(
    address: str, like: str = "xxh3:", copy_to: IO[bytes] | None = None, salt: bytes = b""
) -> str:
    """Return the checksum of `salt` and the file at `address`, by the algorithm of `like`.

    The content is also written to `copy_to`, if given. MD5 is supported because Cloud Storage lists
    it.
    """
    algorithm = like.partition(":")[0]
    hasher = _ALGORITHMS.get(algorithm, xxhash.xxh3_64)(salt)
    with files.open_for_reading(address) as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
            if copy_to:
                copy_to.write(chunk)
    return f"{algorithm}:{hasher.hexdigest()}"


def verify_file(path: str, checksum: str) -> None:
    """Raise DamageError unless the local file `path` matches `checksum`.

    The result is cached in the process until the file is modified.
    """
    try:
        if _compute_cached_checksum(path, disk.get_change_token(os.stat(path))) != checksum:
            raise create_damage_error(path)
    except FileNotFoundError:
        raise create_damage_error(path, "is missing") from None


@lru_cache(4096)
def _compute_cached_checksum(path: str, stamp: str) -> str:
    return compute_checksum(path)


def copy(source: str, destination: str, checksum: str) -> None:
    """Copy `source` to `destination`. If it does not match `checksum`, raise and change nothing."""
    if not files.exists(source):
        raise create_damage_error(source, "is missing")
    with files.open_for_writing(destination, durable=True) as file:
        if compute_checksum(source, checksum, file) != checksum:
            raise create_damage_error(source)


def write(address: str, chunks: Iterable[Any]) -> None:
    """Write `chunks` to `address`, followed by the checksum that `read` verifies."""
    hasher = xxhash.xxh3_64()
    with files.open_for_writing(address) as file:
        for chunk in chunks:
            hasher.update(chunk)
            file.write(chunk)
        file.write(hasher.digest())


def read(address: str) -> memoryview:
    """Return the verified content of the file that `write` wrote at `address`."""
    try:
        content = memoryview(files.read_bytes(address))
    except FileNotFoundError:
        raise create_damage_error(address, "is missing") from None
    if xxhash.xxh3_64_digest(content[:-_TRAILER_BYTES]) != content[-_TRAILER_BYTES:]:
        raise create_damage_error(address)
    return content[:-_TRAILER_BYTES]
