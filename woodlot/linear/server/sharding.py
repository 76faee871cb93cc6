"""The mapping of coordinates to servers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from woodlot.linear.server.errors import WrongSize

SLAB_SIZE = 2**16
"""Coordinates processed at once, so that temporaries fit the CPU cache."""


@dataclass(frozen=True)
class Sharding:
    """Each server holds one contiguous range of complete blocks.

    Sums and random draws are computed per block, and the block size depends only on `dimension`.
    The number of servers therefore never changes a result.
    """

    dimension: int
    servers: int

    @property
    def block(self) -> int:
        return max(1, min(SLAB_SIZE // 4, self.dimension // 256))

    @cached_property
    def bounds(self) -> list[int]:
        block_count = -(-self.dimension // self.block)
        boundaries = (block_count * server // self.servers for server in range(self.servers + 1))
        return [min(boundary * self.block, self.dimension) for boundary in boundaries]

    @property
    def largest(self) -> int:
        return int(np.diff(self.bounds).max())

    def iter_ranges(self) -> Iterator[slice]:
        """Yield each server's coordinate range."""
        return map(slice, self.bounds, self.bounds[1:])

    def route(self, indices: np.ndarray) -> list[tuple[slice | np.ndarray, np.ndarray]]:
        """Return, per server, the positions of its `indices` and their shard-local values."""
        if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
            raise WrongSize("Indices must be a flat list of whole numbers.")
        order = np.argsort(indices, kind="stable") if (indices[1:] < indices[:-1]).any() else None
        sorted_indices = indices if order is None else indices[order]
        if (
            len(sorted_indices)
            and not 0 <= sorted_indices[0] <= sorted_indices[-1] < self.dimension
        ):
            invalid_index = sorted_indices[0] if sorted_indices[0] < 0 else sorted_indices[-1]
            raise WrongSize(
                f"Index {invalid_index} is outside a vector of dimension {self.dimension:,}."
            )
        sorted_indices = sorted_indices.astype(
            np.uint32 if self.dimension < 2**32 else np.int64, copy=False
        )
        boundaries = np.searchsorted(sorted_indices, np.array(self.bounds, sorted_indices.dtype))
        index_dtype = np.uint32 if self.largest <= 2**32 else np.int64
        return [
            (
                slice(start, end) if order is None else order[start:end],
                (
                    sorted_indices[start:end] - offset if offset else sorted_indices[start:end]
                ).astype(index_dtype, copy=False),
            )
            for offset, start, end in zip(self.bounds, boundaries, boundaries[1:], strict=False)
        ]
