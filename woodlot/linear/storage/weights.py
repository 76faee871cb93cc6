"""A model's stored weights: one file per chunk of keys, read on demand."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from woodlot.errors import InputError
from woodlot.linear.features.vocabulary import Chunk, Vocabulary
from woodlot.linear.storage.arrays import CheckedArray, StoredArray, compact_keys
from woodlot.store import files, model_directories

TOP_WEIGHT_COUNT = 20
MAX_PRELOAD_BYTES = 8 * 2**20


@dataclass(frozen=True)
class ChunkSummary:
    digest: str
    nonzero: int
    largest: list[tuple[float, int, int]]
    """Weight, key and output."""
    checksums: tuple[int, int]


@dataclass(frozen=True)
class Weights:
    vocabulary: Vocabulary
    outputs: int

    def get_chunk(self, chunk: Chunk) -> StoredArray:
        """Return a handle on the stored weights of `chunk`."""
        address = files.join(self.vocabulary.directory, f"weights-{chunk.number:05}.bin")
        unchecked = StoredArray(address, 0, "<f8", chunk.count * self.outputs)
        return self.vocabulary.checked.get(address, unchecked)

    def list_arrays(self) -> list[StoredArray]:
        """Return each chunk's key array, then its weight array."""
        vocabulary = self.vocabulary
        return [
            array
            for chunk in vocabulary.chunks
            for array in (vocabulary.get_keys(chunk), self.get_chunk(chunk))
        ]

    def with_checksums(self, checksums: Sequence[int], preload: bool = False) -> "Weights":
        """Return weights that verify their files against `checksums`.

        With `preload`, a model of up to `MAX_PRELOAD_BYTES` is read into memory.
        """
        arrays = [
            CheckedArray(array.address, array.offset, array.dtype, array.count, checksum=checksum)
            for array, checksum in zip(self.list_arrays(), checksums, strict=True)
        ]
        if preload and 8 * sum(array.count for array in arrays) <= MAX_PRELOAD_BYTES:
            arrays = [array.load_into_memory() for array in arrays]
        by_address = {array.address: array for array in arrays}
        return Weights(replace(self.vocabulary, checked=by_address), self.outputs)

    def copy_to(self, directory: str) -> list[int]:
        """Copy the files to `directory`. Return their checksums, in `list_arrays` order."""
        if directory.rstrip("/") != self.vocabulary.directory.rstrip("/"):
            names = [array.address.rpartition("/")[2] for array in self.list_arrays()]
            model_directories.require_room(directory, "linear", names)
        elif files.exists(files.join(directory, model_directories.MODEL_FILE)):
            model_directories.require_room(directory, "linear", ())
        checksums = []
        for array in self.list_arrays():
            assert isinstance(array, CheckedArray)
            address = files.join(directory, array.address.rpartition("/")[2])
            values = array.read()  # Even if not copied: the file may have been replaced.
            if address != array.address or array.content is not None or not files.is_local(address):
                files.write_bytes(address, values.tobytes())
            checksums.append(array.checksum)
        return checksums

    def look_up(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a row of weights for each of the sorted `keys`, and a mask of the known keys."""
        weights, is_known = np.zeros((len(keys), self.outputs)), np.zeros(len(keys), bool)
        for chunk, key_indices, chunk_indices in self.vocabulary.find_keys(keys):
            weights[key_indices] = (
                self.get_chunk(chunk).read().reshape(-1, self.outputs)[chunk_indices]
            )
            is_known[key_indices] = True
        return weights, is_known

    def contains_indices(self, dimension: int | None, indices: np.ndarray) -> np.ndarray:
        """Return a mask of the `indices`, modulo `dimension`, that occurred in training."""
        keys, key_indices = compact_keys(indices % np.uint64(dimension) if dimension else indices)
        return np.asarray((self.vocabulary.find_ranks(keys) >= 0)[key_indices])

    def write(self, chunk: Chunk, values: np.ndarray) -> ChunkSummary:
        """Store `values` as the weights of `chunk`, and return their summary."""
        content = (values + 0.0).astype("<f8").tobytes()  # Adding 0.0 turns -0.0 to 0.0.
        files.write_bytes(self.get_chunk(chunk).address, content)
        keys, magnitudes = self.vocabulary.get_keys(chunk).read(), np.abs(values)
        threshold = (
            np.partition(magnitudes, -TOP_WEIGHT_COUNT)[-TOP_WEIGHT_COUNT]
            if len(magnitudes) > TOP_WEIGHT_COUNT
            else 0
        )
        top_indices = np.flatnonzero((magnitudes >= threshold) & (magnitudes > 0))
        top_indices = top_indices[
            np.argsort(-magnitudes[top_indices], kind="stable")[:TOP_WEIGHT_COUNT]
        ].tolist()
        return ChunkSummary(
            hashlib.sha256(keys.tobytes() + content).hexdigest(),
            int(np.count_nonzero(values)),
            [
                (float(values[index]), int(keys[index // self.outputs]), index % self.outputs)
                for index in top_indices
            ],
            (zlib.crc32(keys.tobytes()), zlib.crc32(content)),
        )

    def check_integrity(self) -> None:
        """Raise InputError if a file is missing or has the wrong size."""
        for stored in self.list_arrays():
            entry = files.describe(stored.address)
            if entry is None or entry.size != 8 * stored.count:
                raise InputError(
                    f"{stored.address} is missing or truncated.\n"
                    "Copy the model's whole directory, or train the model again."
                )
