"""Picklable vector handles, and pools, whose vectors all have the same sharding."""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from woodlot.errors import InputError
from woodlot.linear.server.errors import WrongSize
from woodlot.linear.server.fleet import ServerGroup
from woodlot.linear.server.shard import Rule
from woodlot.linear.server.sharding import Sharding
from woodlot.store import files


class Vector:
    def __init__(self, pool: "Pool", name: str) -> None:
        self.pool, self.name = pool, name
        self.step = 0
        """The number of flushes so far. A handle that is sent to a task keeps its value."""
        self._next_sequence_number: int | None = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_next_sequence_number": None}

    def __len__(self) -> int:
        return self.pool.dimension

    def pull(self, indices: ArrayLike | None = None) -> np.ndarray:
        """Return the values at `indices`, in that order, or all values by default."""
        server_group, identifiers = self.pool.server_group, (self.pool.name, self.name)
        if indices is None:
            return np.concatenate(server_group.call_all("pull", *identifiers, None))
        index_array = np.asarray(indices)
        routes = self.pool.sharding.route(index_array)
        responses = server_group.call_each(
            "pull", [(*identifiers, local_indices) for _, local_indices in routes]
        )
        if len(routes) == 1 and isinstance(routes[0][0], slice):
            return np.require(responses[0], requirements=["ALIGNED", "WRITEABLE"])
        result = np.empty(len(index_array))
        for (positions, _), values in zip(routes, responses, strict=True):
            result[positions] = values
        return result

    def increment(
        self, values: ArrayLike, indices: ArrayLike | None = None, *, partition: int | None = None
    ) -> bool:
        """Add `values` at `indices` at the next `flush`, once per `partition` even on a retry.

        Return False if the servers rejected it because this handle's step has been flushed.
        """
        if partition is not None:
            increment_key = (0, int(partition))
        elif self._next_sequence_number is not None:
            increment_key, self._next_sequence_number = (
                (1, self._next_sequence_number),
                self._next_sequence_number + 1,
            )
        else:
            raise InputError(
                "A task may run twice, so its increment needs a unique id.\n"
                "Number the tasks of a step, and write increment(values, partition=number)."
            )
        parts: list[tuple[np.ndarray | None, np.ndarray]]
        if indices is None:
            array = to_sized_array(values, len(self))
            parts = [(None, array[shard_range]) for shard_range in self.pool.sharding.iter_ranges()]
        else:
            routes = self.pool.sharding.route(np.asarray(indices))
            array = to_sized_array(values, sum(len(local_indices) for _, local_indices in routes))
            parts = [(local_indices, array[positions]) for positions, local_indices in routes]
        identifiers = (self.pool.name, self.name, self.step, increment_key)
        return all(
            self.pool.server_group.call_each("push", [(*identifiers, *part) for part in parts])
        )

    def flush(self, rule: Rule | None = None, *others: "Vector", wait: bool = True) -> None:
        """Applies this step's increments in the order of their partitions, and ends the step.

        A `rule` then consumes them, where they do not sum to zero: it is called as
        `rule(indices, sums, *others)`, changes the others in place, and the sums return to zero.
        This vector must then hold nothing but those sums.

        Without `wait` it returns at once. The servers finish it before any later call.
        """
        names = self.pool.get_vector_names(others)
        self.pool.server_group.call_all(
            "flush", self.pool.name, self.name, self.step, rule, names, wait
        )
        self.step += 1

    def assign(self, values: ArrayLike) -> None:
        """Overwrite the vector with `values`."""
        array, identifiers = to_sized_array(values, len(self)), (self.pool.name, self.name)
        self.pool.server_group.call_each(
            "assign",
            [
                (*identifiers, array[shard_range])
                for shard_range in self.pool.sharding.iter_ranges()
            ],
        )

    def fill(self, value: float) -> None:
        """Set every coordinate to `value`."""
        self.pool.apply(partial(fill_slab, float(value)), self)

    def delete(self) -> None:
        """Free the vector's slot in its pool."""
        self.pool.server_group.call_all("delete", self.pool.name, self.name)

    def combine(self, *terms: tuple[float, "Vector"]) -> None:
        """Set the vector to the sum of `factor * vector` over `terms`, which may include it."""
        factors = [float(factor) for factor, _ in terms]
        self.pool.apply(partial(combine_slabs, factors), self, *(vector for _, vector in terms))

    def axpy(self, a: float, x: "Vector") -> None:
        """Adds `a * x`."""
        self.combine((1, self), (a, x))

    def scale(self, factor: float) -> None:
        """Multiply the vector by `factor` in place."""
        self.combine((factor, self))

    def dot(self, other: "Vector") -> float:
        """Return the dot product with `other`."""
        return self.dots([other])[0]

    def dots(self, others: Sequence["Vector"]) -> list[float]:
        """Return the dot product with each of `others`."""
        return self.pool.total(multiply_slabs, self, *others) if others else []

    def norm(self, order: float = 2) -> float:
        """Return the norm of `order`, as NumPy does: 0 counts non-zeros, `inf` is the maximum."""
        if order == math.inf:
            return self.pool.total(partial(compute_norm_terms, 1), self, largest=True)[0]
        total = self.pool.total(partial(compute_norm_terms, order), self)[0]
        return total ** (1 / order) if order else total


def to_sized_array(values: ArrayLike, size: int) -> np.ndarray:
    """Return `values` as a float64 array. Raise WrongSize unless its shape is `(size,)`."""
    array = np.asarray(values, np.float64)
    if array.shape != (size,):
        raise WrongSize(f"Expected {size:,} values in a flat list, but got shape {array.shape}.")
    return array


@dataclass(frozen=True)
class Pool:
    server_group: ServerGroup
    name: str
    sharding: Sharding
    capacity: int

    @property
    def dimension(self) -> int:
        return self.sharding.dimension

    def zeros(self) -> Vector:
        """Return a new vector of zeros."""
        vector = Vector(self, uuid.uuid4().hex)
        self.server_group.call_all("create", self.name, vector.name)
        return vector

    def vector(self, values: ArrayLike) -> Vector:
        """Return a new vector that holds `values`."""
        array, vector = to_sized_array(values, self.dimension), self.zeros()
        vector.assign(array)
        return vector

    def uniform(self, low: float = 0.0, high: float = 1.0, seed: int = 0) -> Vector:
        """Return a new vector drawn uniformly between `low` and `high`, from `seed`."""
        return self._create_random_vector("uniform", low, high, seed)

    def normal(self, mean: float = 0.0, deviation: float = 1.0, seed: int = 0) -> Vector:
        """Return a new vector drawn from a normal distribution, from `seed`."""
        return self._create_random_vector("normal", mean, deviation, seed)

    def _create_random_vector(self, distribution: str, a: float, b: float, seed: int) -> Vector:
        vector = self.zeros()
        self.apply(partial(draw_slab, distribution, a, b, seed, self.sharding.block), vector)
        return vector

    def apply(self, rule: Rule, *vectors: Vector) -> None:
        """Runs `rule(first, *slabs)` on the servers, slab by slab. It changes slabs in place."""
        self.server_group.call_all("apply", self.name, rule, self.get_vector_names(vectors))

    def total(self, rule: Rule, *vectors: Vector, largest: bool = False) -> list[float]:
        """Return the sum, or the maximum if `largest`, of each array that `rule` yields.

        The servers call `rule(offset, *slabs)` on each slab of `vectors`.
        """
        reducer = np.maximum if largest else np.add
        shard_totals = self.server_group.call_all(
            "total", self.name, rule, self.get_vector_names(vectors), reducer
        )
        blocks = np.hstack([totals for totals in shard_totals if totals.size])
        exact = not largest and np.isfinite(blocks).all()
        return [math.fsum(row) if exact else float(reducer.reduce(row)) for row in blocks]

    def save(self, folder: str, vectors: Sequence[Vector]) -> None:
        """Write each server's shards of `vectors` to `folder`, which all servers must reach."""
        self.server_group.call_each("save", self._build_shard_file_arguments(folder, vectors))

    def restore(self, folder: str, vectors: Sequence[Vector]) -> None:
        """Load `vectors` from `folder`, saved by as many servers. Drop unflushed increments."""
        self.server_group.call_each("restore", self._build_shard_file_arguments(folder, vectors))

    def _build_shard_file_arguments(
        self, directory: str, vectors: Sequence[Vector]
    ) -> list[tuple[object, ...]]:
        return [
            (
                self.name,
                self.get_vector_names(vectors),
                files.join(directory, f"{server_index}-of-{self.sharding.servers}"),
            )
            for server_index in range(self.sharding.servers)
        ]

    def get_vector_names(self, vectors: Sequence[Vector]) -> list[str]:
        """Return the names of `vectors`. Raise WrongSize if one is from another pool."""
        for vector in vectors:
            if vector.pool.name != self.name:
                raise WrongSize(
                    f"A vector of another pool (dimension {len(vector):,}) cannot be used with "
                    f"this one (dimension {self.dimension:,}).\nMake both from the same pool."
                )
        return [vector.name for vector in vectors]


def fill_slab(value: float, offset: int, out: np.ndarray) -> None:
    """Set every element of `out` to `value`."""
    out[:] = value


def combine_slabs(
    factors: Sequence[float], offset: int, out: np.ndarray, *terms: np.ndarray
) -> None:
    """Set `out` to the sum of `terms` weighted by `factors`."""
    total = factors[0] * terms[0]
    for factor, term in zip(factors[1:], terms[1:], strict=True):
        total += factor * term
    out[:] = total


def draw_slab(
    distribution: str, a: float, b: float, seed: int, block_size: int, offset: int, out: np.ndarray
) -> None:
    """Fill `out` from `distribution(a, b)`, seeding each block by `seed` and its offset."""
    for start in range(0, len(out), block_size):
        part = out[start : start + block_size]
        part[:] = getattr(np.random.default_rng([seed, offset + start]), distribution)(
            a, b, len(part)
        )


def multiply_slabs(offset: int, values: np.ndarray, *others: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the elementwise product of `values` with each of `others`."""
    return (values * other for other in others)


def compute_norm_terms(order: float, offset: int, values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `abs(values) ** order`, or the non-zero indicator if `order` is 0."""
    yield (values != 0).astype(float) if order == 0 else np.abs(values) ** order
