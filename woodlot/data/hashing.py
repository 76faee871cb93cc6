"""Row hashes by value: 2, 2.0 and a float32 2 are equal, and partitioning has no effect."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from woodlot.data.types.sparse import Entries, is_sparse
from woodlot.data.types.text import flatten_values, is_text, to_mask

_NULL_BITS = np.uint64(0x7FF8_DEAD_BEEF_0001)
_GOLDEN_RATIO = np.uint64(0x9E37_79B9_7F4A_7C15)
_CHUNK_ROWS = 16_384


def mix(values: np.ndarray) -> np.ndarray:
    """Return SplitMix64's output function, a bijection of uint64, applied to `values`."""
    values = values + _GOLDEN_RATIO
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58_476D_1CE4_E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D0_49BB_1331_11EB)
    values ^= values >> np.uint64(31)
    return values


def mix_seed(seed: int) -> np.uint64:
    """Return a well-mixed uint64 for `seed`."""
    return np.uint64(mix(np.array([seed % 2**64], np.uint64))[0])


def _to_numbers(values: pa.Array) -> np.ndarray:
    if is_sparse(values.type):
        entries = Entries.from_column(values)
        entry_hashes = mix(mix(entries.indices) ^ entries.values.view(np.uint32))
        return np.diff(np.append(np.uint64(0), entry_hashes.cumsum())[entries.starts])
    if is_text(values.type):
        encoded = values.dictionary_encode()
        distinct = encoded.dictionary.cast(pa.binary()).to_pylist()
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, distinct or [b""]), np.uint64)
        return np.asarray(hashes[encoded.indices.fill_null(0).to_numpy()])
    if not pa.types.is_floating(values.type):
        values = values.cast(pa.int64())
    return np.asarray((values.fill_null(0) if values.null_count else values).to_numpy())


def _to_bits(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint64:
        return values
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0.0 turns -0.0 to 0.0.
    if values.dtype == np.int64 and (values.max() > 2**53 or values.min() < -(2**53)):
        rounded = np.clip(bits.view(np.float64), -(2.0**63), 2.0**63 - 1024).astype(np.int64)
        bits = np.where(rounded == values, bits, mix(values.view(np.uint64)))
    return bits


def hash_rows(rows: pa.Table, names: Iterable[str], start: np.ndarray | None = None) -> np.ndarray:
    """Return a uint64 hash of the columns `names` for each of `rows`, continuing from `start`."""
    hashes = np.zeros(rows.num_rows, np.uint64) if start is None else start.copy()
    scratch = np.empty(_CHUNK_ROWS, np.uint64)
    for name in names:
        column = flatten_values(rows[name])
        values = _to_numbers(column)
        nulls = to_mask(column.is_null()) if column.null_count else None
        # In chunks that stay in the processor's cache, which is several times as fast.
        for offset in range(0, len(values), _CHUNK_ROWS):
            state = hashes[offset : offset + _CHUNK_ROWS]
            bits = _to_bits(values[offset : offset + _CHUNK_ROWS])
            state ^= (
                bits
                if nulls is None
                else np.where(nulls[offset : offset + _CHUNK_ROWS], _NULL_BITS, bits)
            )
            state ^= np.right_shift(state, np.uint64(32), out=scratch[: len(state)])
            state *= _GOLDEN_RATIO
            state ^= np.right_shift(state, np.uint64(29), out=scratch[: len(state)])
            state *= _GOLDEN_RATIO
    return mix(hashes)


def compute_ordered_checksum(hashes: np.ndarray, first_row: int) -> int:
    """Return an order-dependent checksum of the row `hashes` that start at `first_row`.

    The checksums of a table's parts add up to the table's.
    """
    position_hashes = mix(np.arange(first_row, first_row + len(hashes), dtype=np.uint64))
    combined = mix(hashes ^ position_hashes)
    low, high = combined & np.uint64(2**32 - 1), combined >> np.uint64(32)
    return int(low.sum(dtype=np.uint64)) + (int(high.sum(dtype=np.uint64)) << 32)


def sample_row_indices(row_count: int, sample_size: int) -> np.ndarray:
    """Return one index from each of `sample_size` equal strata of `row_count` rows."""
    if row_count <= sample_size:
        return np.arange(row_count)
    bounds = np.arange(sample_size + 1) * row_count // sample_size
    jitter = (np.arange(sample_size) * 0x9E3779B1 >> 11) % np.diff(bounds)
    return bounds[:-1] + jitter
