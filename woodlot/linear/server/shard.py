"""The server actor, which holds one shard of every pool. Its calls run serially."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from woodlot.errors import InputError, WoodlotError
from woodlot.linear.server.errors import DeletedVector, PoolFull
from woodlot.linear.server.sharding import SLAB_SIZE
from woodlot.store import checksums, files
from woodlot.units import format_count

Increment = tuple[np.ndarray | None, np.ndarray]
Rule = Callable[..., Any]


@dataclass
class _Vector:
    values: np.ndarray
    step: int = 0
    pending: dict[tuple[int, int], Increment] = field(default_factory=dict)


@dataclass
class _Pool:
    offset: int
    size: int
    block: int
    capacity: int
    vectors: dict[str, _Vector] = field(default_factory=dict)


class Shard:
    def __init__(self, cores: int, memory: int | None, servers_on_host: int) -> None:
        from distributed.system import MEMORY_LIMIT

        self._memory = memory or MEMORY_LIMIT // (2 * servers_on_host)
        self._threads = ThreadPoolExecutor(cores) if cores > 1 else None
        self._pools: dict[str, _Pool] = {}
        self._bytes_moved = 0
        self._flush_executor = ThreadPoolExecutor(1)
        self._pending_flushes: list[Future[None]] = []

    def get_status(self) -> dict[str, int]:
        """Return the memory limit, and the reserved and transferred bytes."""
        reserved = sum(8 * pool.size * pool.capacity for pool in self._pools.values())
        return {"memory": self._memory, "reserved": reserved, "moved": self._bytes_moved}

    def open(self, pool_name: str, start: int, end: int, block: int, capacity: int) -> None:
        """Create a pool shard for coordinates `start` to `end`, with `capacity` vectors."""
        self._pools[pool_name] = _Pool(start, end - start, block, capacity)

    def close(self) -> None:
        """Wait for background flushes, then free every pool."""
        self._flush_executor.shutdown()
        self._pools.clear()
        if self._threads:
            self._threads.shutdown()

    def _get_pool(self, pool_name: str) -> _Pool:
        """Return the pool, after any background flush. Every vector access goes through here."""
        if self._pending_flushes:
            self._pending_flushes.pop().result()
        if pool_name not in self._pools:
            raise DeletedVector("The pool was freed when its context was left.")
        return self._pools[pool_name]

    def _get_vector(self, pool_name: str, name: str) -> _Vector:
        if name not in self._get_pool(pool_name).vectors:
            raise DeletedVector("The vector has been deleted. Make a new one from its pool.")
        return self._get_pool(pool_name).vectors[name]

    def create(self, pool_name: str, name: str) -> None:
        """Add the zero vector `name` to the pool. Raise PoolFull at capacity."""
        pool_state = self._get_pool(pool_name)
        if len(pool_state.vectors) >= pool_state.capacity:
            raise PoolFull(
                f"The pool is full: it holds {format_count(pool_state.capacity, 'vector')}.\n"
                "Delete one, or make the pool with a larger capacity."
            )
        pool_state.vectors[name] = _Vector(np.zeros(pool_state.size))

    def delete(self, pool_name: str, name: str) -> None:
        """Remove vector `name` from the pool."""
        self._get_vector(pool_name, name)
        del self._pools[pool_name].vectors[name]

    def assign(self, pool_name: str, name: str, values: np.ndarray) -> None:
        """Overwrite this shard of vector `name` with `values`."""
        self._get_vector(pool_name, name).values[:] = values
        self._bytes_moved += values.nbytes

    def pull(self, pool_name: str, name: str, indices: np.ndarray | None) -> np.ndarray:
        """Return the values of vector `name` at the shard-local `indices`, or all if None."""
        values = self._get_vector(pool_name, name).values
        result = values.copy() if indices is None else values.take(indices)
        self._bytes_moved += result.nbytes + (0 if indices is None else indices.nbytes)
        return result

    def push(
        self,
        pool_name: str,
        name: str,
        step: int,
        partition: tuple[int, int],
        indices: np.ndarray | None,
        values: np.ndarray,
    ) -> bool:
        """Buffer an increment of vector `name`, once per `partition`.

        Return False if `step` has already been flushed.
        """
        vector = self._get_vector(pool_name, name)
        self._bytes_moved += values.nbytes + (0 if indices is None else indices.nbytes)
        if step != vector.step:
            return False
        if partition not in vector.pending:
            vector.pending[partition] = (indices, values)
            return True
        pending_indices, pending_values = vector.pending[partition]
        same_indices = np.array_equal(pending_indices, indices)  # type: ignore[arg-type]
        if not (same_indices and np.array_equal(pending_values, values, equal_nan=True)):
            raise InputError(
                f"Partition {partition[1]} has already pushed another increment in step {step}.\n"
                "Give each increment of a step its own partition, and make tasks repeatable."
            )
        return True

    def flush(
        self,
        pool_name: str,
        name: str,
        step: int,
        rule: Rule | None,
        others: Sequence[str],
        wait: bool,
    ) -> None:
        """Apply the increments of `step` in partition order, then `rule`. See `Vector.flush`."""
        pool_state, vector = self._get_pool(pool_name), self._get_vector(pool_name, name)
        arrays = [self._get_vector(pool_name, other).values for other in others]
        if step != vector.step:
            raise InputError(
                f"This handle is at step {step}, but the vector is at step {vector.step}.\n"
                "Flush through one handle only, outside the tasks."
            )
        increments = [vector.pending[partition] for partition in sorted(vector.pending)]
        vector.pending, vector.step = {}, step + 1

        def apply_increments() -> None:
            for indices, values in increments:
                if indices is None:
                    vector.values += values
                else:
                    # `np.add.at` is 30 times slower on unaligned values, or with an unpickled
                    # dtype.
                    np.add.at(
                        vector.values, indices, np.require(values, None, "A").view(np.float64)
                    )
            if rule and increments:
                self._consume_sums(pool_state, vector.values, increments, rule, arrays)

        if wait:
            apply_increments()
        else:
            self._pending_flushes.append(self._flush_executor.submit(apply_increments))

    def _consume_sums(
        self,
        pool: _Pool,
        sums: np.ndarray,
        increments: list[Increment],
        rule: Rule,
        arrays: list[np.ndarray],
    ) -> None:
        if pool.size <= 16 * sum(len(values) for _, values in increments):
            nonzero_indices = np.flatnonzero(sums != 0)  # Faster than sorting this many indices.
        else:
            nonzero_indices = np.sort(
                np.concatenate([increment_indices for increment_indices, _ in increments])
            ).astype(np.intp)
            nonzero_indices = nonzero_indices[
                (np.diff(nonzero_indices, prepend=-1) != 0) & (sums.take(nonzero_indices) != 0)
            ]

        def apply_rule(start: int) -> None:
            indices = nonzero_indices[start : start + SLAB_SIZE // 4]
            gathered = [array.take(indices) for array in arrays]
            rule(indices + pool.offset, sums.take(indices), *gathered)
            for array, values in zip(arrays, gathered, strict=True):
                array[indices] = values
            sums[indices] = 0

        self._map(apply_rule, range(0, len(nonzero_indices), SLAB_SIZE // 4))

    def apply(self, pool_name: str, rule: Rule, names: Sequence[str]) -> None:
        """Call `rule(offset, *slabs)` on each slab of the vectors `names`."""
        pool_state = self._get_pool(pool_name)
        self._map_slabs(
            pool_name, names, lambda start, arrays: rule(pool_state.offset + start, *arrays)
        )

    def total(
        self, pool_name: str, rule: Rule, names: Sequence[str], reducer: np.ufunc
    ) -> np.ndarray:
        """Return a row of per-block `reducer` totals for each array that `rule` yields."""
        pool_state = self._get_pool(pool_name)

        def reduce_slab(start: int, arrays: list[np.ndarray]) -> np.ndarray:
            block_starts = np.arange(0, len(arrays[0]), pool_state.block)
            return np.array(
                [
                    reducer.reduceat(terms, block_starts)
                    for terms in rule(pool_state.offset + start, *arrays)
                ]
            )

        slab_totals = self._map_slabs(pool_name, names, reduce_slab)
        return np.hstack(slab_totals) if slab_totals else np.empty((0, 0))

    def _map_slabs(self, pool_name: str, names: Sequence[str], function: Rule) -> list[Any]:
        pool_state = self._get_pool(pool_name)
        arrays = [self._get_vector(pool_name, name).values for name in names]
        slab_size = SLAB_SIZE // pool_state.block * pool_state.block
        return self._map(
            lambda start: function(start, [array[start : start + slab_size] for array in arrays]),
            range(0, pool_state.size, slab_size),
        )

    def _map(self, function: Callable[[int], Any], starts: range) -> list[Any]:
        return list(self._threads.map(function, starts) if self._threads else map(function, starts))

    def save(self, pool_name: str, names: Sequence[str], address: str) -> None:
        """Write this shard of the vectors `names` to `address`, with a checksum."""
        checksums.write(address, (self._get_vector(pool_name, name).values.data for name in names))

    def restore(self, pool_name: str, names: Sequence[str], address: str) -> None:
        """Read the vectors `names` from `address`. Raise WoodlotError if it is damaged."""
        entry = files.describe(address)
        if entry is None or entry.size != 8 * self._get_pool(pool_name).size * len(names) + 8:
            raise WoodlotError(f"{address} is missing, or is not a checkpoint of these vectors.")
        hasher = xxhash.xxh3_64()  # Incremental: there is no memory for a second copy.
        with files.open_for_reading(address) as file:
            for vector in (self._get_vector(pool_name, name) for name in names):
                vector.pending = {}
                for start in range(0, len(vector.values), 16 * SLAB_SIZE):
                    part = vector.values[start : start + 16 * SLAB_SIZE]
                    content = file.read(part.nbytes).ljust(part.nbytes)
                    hasher.update(content)
                    part[:] = np.frombuffer(content)
            if file.read() != hasher.digest():
                raise WoodlotError(f"{address} is damaged: it does not match its checksum.")
