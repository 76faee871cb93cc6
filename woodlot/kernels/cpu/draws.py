"""Counter-based random draws. Each is a hash of its position, so thread order has no effect."""

import hashlib
import math
from functools import lru_cache
from typing import Any

import numpy as np

from woodlot.kernels.cpu.casts import int64, uint64
from woodlot.kernels.cpu.compiler import inlined, kernel
from woodlot.kernels.cpu.pointers import get_pointer

MAX_DRAWS = 12
"""The maximum number of times that one row is drawn for one tree."""


def derive_key(seed: int, tree: int, purpose: str) -> int:
    """Returns the key of the random stream for `seed`, `tree` and `purpose`."""
    digest = hashlib.blake2b(f"{seed} {tree} {purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@inlined
def hash_counter(key: int, counter: int) -> Any:
    """Returns SplitMix64's output at position `counter` of the stream `key`."""
    z = uint64(key) + (uint64(counter) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(z ^ (z >> uint64(31)))


@inlined
def reduce_to_range(bits: int, bound: int) -> int:
    """Maps the low 31 `bits` to an integer in [0, `bound`)."""
    return ((bits & 0x7FFFFFFF) * bound) >> 31


@lru_cache(maxsize=16)
def compute_draw_levels(rate: float, replace: bool) -> np.ndarray:
    """Returns cumulative 31-bit hash thresholds. A row is drawn once for each that it reaches.

    With `replace` this is a Poisson bootstrap with mean `rate`.
    """
    if replace:
        probabilities = [math.exp(-rate) * rate**k / math.factorial(k) for k in range(MAX_DRAWS)]
    else:
        probabilities = [1 - rate] + [1.0] * (MAX_DRAWS - 1)
    return np.minimum(np.round(np.cumsum(probabilities) * 2**31), 2**31).astype(np.int64)


@kernel
def draw_rows(key: int, levels: np.ndarray, draws: np.ndarray) -> None:
    """Fills `draws` with each row's draw count for the tree with `key`."""
    out, thresholds = get_pointer(draws), get_pointer(levels)
    for i in range(draws.size):
        bits, draw_count = hash_counter(key, i) & 0x7FFFFFFF, 0
        for k in range(MAX_DRAWS):
            draw_count += bits >= thresholds[k]
        out[i] = draw_count


@kernel
def mark_drawn_rows(key: int, rows: np.ndarray, first_level: int, drawn: np.ndarray) -> None:
    """Sets `drawn[i]` to whether the tree with `key` draws `rows[i]`."""
    for i in range(rows.size):
        drawn[i] = hash_counter(key, rows[i]) & 0x7FFFFFFF >= first_level
