"""Flat arrays in the store's files, read by byte range."""

import mmap
import os
import threading
import zlib
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import IO, Any

import numpy as np
import xxhash
from cachetools import LRUCache, cached

from woodlot.errors import WoodlotError
from woodlot.store import checksums, disk, files

_BLOCK_SIZE = 2**18
_REMOTE_CACHE = LRUCache[Any, Any](256 * 2**20, lambda values: max(values.nbytes, 2**16))
"""Remote arrays. Local ones are mapped, and the system caches them."""


@dataclass(frozen=True)
class BlockChecksums:
    """Per-block checksums of an array, so that a range is verified without reading the rest."""

    offset: int
    size: int
    checksums: bytes

    @classmethod
    def from_content(cls, offset: int, content: bytes | memoryview) -> "BlockChecksums":
        """Return the checksums of `content`, which starts at byte `offset` of its file."""
        view = memoryview(content)
        blocks = (view[start : start + _BLOCK_SIZE] for start in range(0, len(view), _BLOCK_SIZE))
        return cls(offset, len(view), b"".join(map(xxhash.xxh3_64_digest, blocks)))

    def get_covering_blocks(self, offset: int, size: int) -> "BlockChecksums":
        """Return the blocks that cover `size` bytes from `offset`."""
        first, end = (
            (offset - self.offset) // _BLOCK_SIZE,
            -((self.offset - offset - size) // _BLOCK_SIZE),
        )
        size = min(end * _BLOCK_SIZE, self.size) - first * _BLOCK_SIZE
        return BlockChecksums(
            self.offset + first * _BLOCK_SIZE, size, self.checksums[8 * first : 8 * end]
        )

    def read(self, address: str) -> bytes:
        """Return the blocks' bytes from `address`. Raise DamageError on a checksum mismatch."""
        with files.open_for_reading(address) as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if BlockChecksums.from_content(self.offset, content) != self:
            raise checksums.create_damage_error(address)
        return content


@lru_cache(2**16)
def _check_once(path: str, stamp: str, blocks: BlockChecksums) -> None:
    """Verify `blocks` once per file `stamp`, because every epoch reads the same arrays."""
    blocks.read(path)


@dataclass(frozen=True)
class StoredArray:
    address: str
    offset: int
    dtype: str
    count: int
    blocks: BlockChecksums | None = None

    @classmethod
    def write(cls, file: IO[bytes], address: str, values: np.ndarray, dtype: str) -> "StoredArray":
        """Append `values` as `dtype` to `file`, whose final path is `address`. Return a handle."""
        file.write(bytes(-file.tell() % 8))
        content = np.ascontiguousarray(values, dtype).view(np.uint8).data
        stored = cls(
            address,
            file.tell(),
            dtype,
            len(values),
            BlockChecksums.from_content(file.tell(), content),
        )
        file.write(content)
        return stored

    def slice_elements(self, start: int, stop: int) -> "StoredArray":
        """Return a handle on the elements from `start` up to, but excluding, `stop`."""
        offset = self.offset + start * np.dtype(self.dtype).itemsize
        return replace(self, offset=offset, count=max(min(stop, self.count) - start, 0))

    def read(self) -> np.ndarray:
        """Return the read-only array, memory-mapped if local and cached if remote."""
        if not self.count:
            return np.frombuffer(b"", self.dtype)
        try:
            return self._map_file() if files.is_local(self.address) else self._fetch()
        except FileNotFoundError:
            if self.blocks is None:
                raise
            raise checksums.create_damage_error(self.address, "is missing") from None

    @property
    def _byte_count(self) -> int:
        return self.count * np.dtype(self.dtype).itemsize

    def _map_file(self) -> np.ndarray:
        """Map the array directly: `np.memmap` is several times slower, as it resolves the path."""
        padding = self.offset % mmap.ALLOCATIONGRANULARITY
        size = padding + self._byte_count
        with open(self.address, "rb", buffering=0) as file:
            if self.blocks:
                stamp = disk.get_change_token(os.fstat(file.fileno()))
                _check_once(
                    self.address,
                    stamp,
                    self.blocks.get_covering_blocks(self.offset, self._byte_count),
                )
            start = self.offset - padding
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return np.frombuffer(mapped, self.dtype, self.count, padding)

    @cached(_REMOTE_CACHE, lock=threading.Lock())
    def _fetch(self) -> np.ndarray:
        return np.frombuffer(self._download(), self.dtype)

    def _download(self) -> bytes:
        if self.blocks:
            covering_blocks = self.blocks.get_covering_blocks(self.offset, self._byte_count)
            return covering_blocks.read(self.address)[self.offset - covering_blocks.offset :][
                : self._byte_count
            ]
        with files.open_for_reading(self.address) as file:
            file.seek(self.offset)
            return file.read(self._byte_count)


def _get_lookup_table_size(keys: np.ndarray) -> int:
    """Return the largest key plus 1 if a lookup table is faster than sorting, else 0."""
    key_limit = int(keys.max(initial=0)) + 1
    return key_limit if key_limit <= 16 * len(keys) else 0


def find_unique_keys(keys: np.ndarray) -> np.ndarray:
    """Return the unique uint64 `keys`, sorted."""
    if key_limit := _get_lookup_table_size(keys):
        present = np.zeros(key_limit, bool)
        present[keys.view(np.int64)] = True
        return np.flatnonzero(present).view(np.uint64)
    keys = np.sort(keys)
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def compact_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique uint64 `keys`, and each key's index among them."""
    if key_limit := _get_lookup_table_size(keys):
        unique_keys, ranks = find_unique_keys(keys), np.empty(key_limit, np.int32)
        ranks[unique_keys.view(np.int64)] = np.arange(len(unique_keys), dtype=np.int32)
        return unique_keys, ranks.take(keys.view(np.int64))
    unique_keys, indices = np.unique(keys, return_inverse=True)
    return unique_keys, indices.astype(np.int32)


def locate_keys(known_keys: np.ndarray, query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the common keys in `query_keys` and in `known_keys`.

    Both arrays are sorted uint64.
    """
    low, high = known_keys[0], known_keys[-1]
    first, end = np.searchsorted(query_keys, low), np.searchsorted(query_keys, high, "right")
    if high - low == len(known_keys) - 1:  # Contiguous, as when keys are folded.
        return np.arange(first, end), (query_keys[first:end] - low).view(np.int64)
    if high - low < 16 * len(query_keys):
        table = np.full(int(high - low) + 1, -1, np.int32)
        table[(known_keys - low).view(np.int64)] = np.arange(len(known_keys), dtype=np.int32)
        indices = table.take((query_keys[first:end] - low).view(np.int64))
        present = np.flatnonzero(indices >= 0)
        return first + present, indices[present].astype(np.int64)
    indices = np.minimum(np.searchsorted(known_keys, query_keys), len(known_keys) - 1)
    present = np.flatnonzero(known_keys[indices] == query_keys)
    return present, indices[present]


@dataclass(frozen=True)
class CheckedArray(StoredArray):
    """An array that fills its file, verified against a CRC-32 `checksum`."""

    checksum: int = 0
    content: bytes | None = field(default=None, compare=False, repr=False)

    def load_into_memory(self) -> "CheckedArray":
        """Return a copy that holds its content in memory and no longer needs the file."""
        return replace(self, content=self.read().tobytes())

    def read(self) -> np.ndarray:
        """Return the array. Raise WoodlotError if its file is missing or has changed."""
        if self.content is not None:
            return np.frombuffer(self.content, self.dtype)
        try:
            if not files.is_local(self.address):
                return super().read()
            stamp = disk.get_change_token(os.stat(self.address))
            if _compute_checksum(self.address, stamp) == self.checksum:
                values = super().read()
                if disk.get_change_token(os.stat(self.address)) == stamp:
                    return values
        except FileNotFoundError as error:
            raise self._build_changed_file_error() from error
        raise self._build_changed_file_error()

    def _download(self) -> bytes:
        content = super()._download()
        if zlib.crc32(content) != self.checksum:
            raise self._build_changed_file_error()
        return content

    def _build_changed_file_error(self) -> WoodlotError:
        return WoodlotError(
            f"{self.address} is damaged, or was replaced or removed since the model was opened.\n"
            "Open the model again. If that fails too, restore its directory from a copy."
        )


@lru_cache(4096)
def _compute_checksum(path: str, stamp: str) -> int:
    """Read in chunks, because a fully read mapping would count as this process's memory."""
    checksum = 0
    with open(path, "rb") as file:
        while piece := file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
