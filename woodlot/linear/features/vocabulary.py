"""The sorted keys of the training features, chunked so that no process loads them all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import IO

import numpy as np

from woodlot.executor import Executor
from woodlot.linear.storage.arrays import BlockChecksums, StoredArray, find_unique_keys, locate_keys
from woodlot.store import files

CHUNK_WEIGHTS = 2_000_000
_STRIDE = 512


@dataclass(frozen=True)
class Keys:
    """A partition's sorted keys. `marks` has every `_STRIDE`-th key, for range lookups."""

    stored: StoredArray
    marks: np.ndarray

    @classmethod
    def write(cls, file: IO[bytes], address: str, keys: np.ndarray, dtype: str) -> "Keys":
        """Append `keys` as `dtype` to `file`, whose final path is `address`. Return a handle."""
        return cls(StoredArray.write(file, address, keys, dtype), keys[::_STRIDE].copy())

    def get_covering_range(self, low: int, high: int) -> StoredArray:
        """Return a range of the stored keys that includes all from `low` to `high`."""
        first, last = np.searchsorted(self.marks, np.array([low, high], np.uint64), "right")
        return self.stored.slice_elements(max(int(first) - 1, 0) * _STRIDE, int(last) * _STRIDE)


@dataclass(frozen=True)
class Chunk:
    number: int
    low: int
    """A lower bound of this chunk's keys, above every key of the earlier chunks."""
    count: int
    blocks: BlockChecksums | None = field(default=None, compare=False, kw_only=True)
    """The checksums, which are set only during training."""


@dataclass(frozen=True)
class Vocabulary:
    directory: str
    chunks: tuple[Chunk, ...]
    checked: Mapping[str, StoredArray] = field(default_factory=dict)
    """For a trained model, the verified array of each file, by address."""

    def __len__(self) -> int:
        return sum(chunk.count for chunk in self.chunks)

    def get_keys(self, chunk: Chunk) -> StoredArray:
        """Return a handle on the stored keys of `chunk`."""
        address = _get_chunk_path(self.directory, chunk.number)
        return self.checked.get(address) or StoredArray(
            address, 0, "<u8", chunk.count, chunk.blocks
        )

    def compute_chunk_offsets(self) -> list[int]:
        """Return the rank of each chunk's first key."""
        return np.cumsum([0, *(chunk.count for chunk in self.chunks[:-1])]).tolist()

    def find_keys(self, keys: np.ndarray) -> Iterator[tuple[Chunk, np.ndarray, np.ndarray]]:
        """Yield each chunk, the indices of the sorted `keys` in it, and their indices there."""
        boundaries = np.searchsorted(
            keys, np.array([chunk.low for chunk in self.chunks], np.uint64)
        )
        for chunk, start, stop in zip(
            self.chunks, boundaries, [*boundaries[1:], len(keys)], strict=True
        ):
            if start < stop and chunk.count:
                present, chunk_indices = locate_keys(self.get_keys(chunk).read(), keys[start:stop])
                yield chunk, start + present, chunk_indices

    def find_ranks(self, keys: np.ndarray) -> np.ndarray:
        """Return the rank of each of the sorted `keys` in the vocabulary, or -1 if absent."""
        ranks, offsets = np.full(len(keys), -1), self.compute_chunk_offsets()
        for chunk, key_indices, chunk_indices in self.find_keys(keys):
            ranks[key_indices] = offsets[chunk.number] + chunk_indices
        return ranks


def _get_chunk_path(directory: str, chunk_index: int) -> str:
    return files.join(directory, f"keys-{chunk_index:05}.bin")


def merge_keys(
    partitions: Sequence[Keys], output_count: int, directory: str, executor: Executor
) -> Vocabulary:
    """Return the Vocabulary of `partitions`, stored in `directory`, one task per key range."""
    marks = np.sort(np.concatenate([keys.marks for keys in partitions]))
    marks_per_chunk = max(1, CHUNK_WEIGHTS // output_count // _STRIDE)
    lows = sorted({0, *marks[marks_per_chunk::marks_per_chunk].tolist()})
    highs = [*(low - 1 for low in lows[1:]), 2**64 - 1]
    ranges = [
        (chunk_index, low, high, [keys.get_covering_range(low, high) for keys in partitions])
        for chunk_index, (low, high) in enumerate(zip(lows, highs, strict=True))
    ]
    return Vocabulary(
        directory, tuple(executor.map(partial(_merge_key_range, directory), ranges, "features"))
    )


def _merge_key_range(directory: str, key_range: tuple[int, int, int, list[StoredArray]]) -> Chunk:
    chunk_index, low, high, sources = key_range
    keys = find_unique_keys(np.concatenate([source.read() for source in sources], dtype=np.uint64))
    keys = keys[(keys >= np.uint64(low)) & (keys <= np.uint64(high))]
    content = keys.astype("<u8").tobytes()
    files.write_bytes(_get_chunk_path(directory, chunk_index), content)
    return Chunk(chunk_index, low, len(keys), blocks=BlockChecksums.from_content(0, content))
