"""Draws rows at random within each class, one part of a table at a time.

A row's draw depends on the seed and on its position within its class, and so not on how the table
is cut into parts. `strata` holds each row's class index, and `offsets` each class's row count in
the earlier parts.
"""

import numpy as np

from woodlot.data.hashing import mix, mix_seed

_ROUNDS = 8
_SPLITMIX_INCREMENT = np.uint64(0x9E37_79B9_7F4A_7C15)


def allocate_quotas(sizes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Returns each class's test row count, by largest remainder. Each keeps a training row."""
    max_quotas = np.maximum(sizes - 1, 0)
    exact = sizes * fraction
    quotas = np.minimum(np.floor(exact + 1e-9).astype(np.int64), max_quotas)
    total = min(max(1, round(float(exact.sum()))), int(max_quotas.sum()))
    ties = mix(np.arange(len(sizes), dtype=np.uint64) ^ mix_seed(seed))
    while (shortfall := total - int(quotas.sum())) > 0:
        order = np.lexsort((ties, np.round(quotas - exact, 9)))
        quotas[order[quotas[order] < max_quotas[order]][:shortfall]] += 1
    return quotas


def sample_by_permutation(
    sizes: np.ndarray, quotas: np.ndarray, seed: int, strata: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Marks the rows whose position within their class is permuted to below the class's quota."""
    counts = np.bincount(strata, minlength=len(sizes))
    order = np.argsort(strata.astype(np.uint16), kind="stable")
    positions = np.empty(len(strata), np.int64)
    positions[order] = np.arange(len(strata)) + np.repeat(
        offsets - (np.cumsum(counts) - counts), counts
    )
    keys = mix(np.arange(len(sizes), dtype=np.uint64) + mix_seed(seed))
    return np.asarray(permute_indices(positions, sizes[strata], keys[strata]) < quotas[strata])


def permute_indices(indices: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns where a keyed permutation of range(size) sends each of `indices`.

    It is a Feistel network on the next square above the size, with cycle walking.
    """
    result = indices.astype(np.uint64)
    limits = sizes.astype(np.uint64)
    radices = np.maximum(np.ceil(np.sqrt(sizes)), 4).astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        radix, key = radices[pending], keys[pending]
        left, right = np.divmod(result[pending], radix)
        for step in range(_ROUNDS):
            noise = mix(key ^ (right + np.uint64(step << 32))) >> np.uint64(32)
            moved = left + ((noise * radix) >> np.uint64(32))
            left, right = right, np.where(moved >= radix, moved - radix, moved)
        result[pending] = left * radix + right
        pending = pending[result[pending] >= limits[pending]]
    return result.astype(np.int64)


def sample_by_interval(
    fraction: float, seed: int, strata: np.ndarray, offsets: np.ndarray | None = None
) -> np.ndarray:
    """Marks one row in each interval of `1 / fraction` rows of a class, but never its first row."""
    from woodlot.kernels.cpu.draws import derive_key  # Deferred, as it imports Numba.

    is_selected = np.zeros(len(strata), bool)
    if not fraction:
        return is_selected
    strata = strata.astype(np.uint16)
    order, counts = np.argsort(strata, kind="stable"), np.bincount(strata)
    key, starts = derive_key(seed, 0, "validation"), np.cumsum(counts) - counts
    for label in np.flatnonzero(counts).tolist():
        first, count = 0 if offsets is None else int(offsets[label]), int(counts[label])
        intervals = np.arange(
            max(0, int(first * fraction) - 2), int((first + count) * fraction) + 3
        )
        bounds = (intervals / fraction).astype(np.int64) + 1
        states = intervals[:-1].astype(np.uint64) * _SPLITMIX_INCREMENT
        draws = (mix(states + np.uint64((key + label) % 2**64)) % np.uint64(2**31)).astype(np.int64)
        positions = bounds[:-1] + (draws * np.diff(bounds) >> 31) - first
        is_selected[order[starts[label] + positions[(positions >= 0) & (positions < count)]]] = True
    return is_selected
