"""The workers' side of a step: pull the weights that a slice touches, and push its gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from woodlot.executor import Executor
from woodlot.linear import defaults
from woodlot.linear.features import bands
from woodlot.linear.features.partitions import Rows
from woodlot.linear.features.slices import Slice
from woodlot.linear.server import Vector
from woodlot.linear.solvers import kernels

_MAX_BUFFERED_VALUES = 4_000_000


@dataclass(frozen=True)
class Loss:
    code: int
    """One of those in `kernels`."""
    base: tuple[float, ...]
    """Each output's margin before training. The servers hold the intercept's change from it."""
    l1: float
    l2: float
    parameter: float = 0.0
    """As for `kernels.compute_row_loss`."""

    @property
    def outputs(self) -> int:
        """The output count, which is also the number of leading, unpenalised intercepts."""
        return len(self.base)


@dataclass(frozen=True)
class PassRunner:
    loss: Loss
    executor: Executor

    def run(
        self,
        slices: Sequence[Slice],
        weights: Vector,
        gradient: Vector | None = None,
        curvature: Vector | None = None,
        *,
        single_batch: bool = False,
    ) -> float:
        """Return the summed loss of `slices` at `weights`, and push the derivatives.

        The caller must flush the last batch of increments to `gradient` and `curvature`. With
        `single_batch`, that batch holds all of them.
        """
        function = partial(_evaluate_slice, self.loss, weights, gradient, curvature)
        return math.fsum(self._map(function, slices, [] if single_batch else [gradient, curvature]))

    def push_power_sums(
        self, slices: Sequence[Slice], squares: Vector, fourth_powers: Vector
    ) -> None:
        """Push each feature's sums of `squares` and `fourth_powers` over `slices`."""
        self._map(
            partial(_push_slice_power_sums, self.loss.outputs, squares, fourth_powers),
            slices,
            [squares, fourth_powers],
        )

    def _map(
        self, function: Callable[..., Any], slices: Sequence[Slice], sums: Sequence[Vector | None]
    ) -> list[Any]:
        # Servers buffer increments until a flush, so a long pass flushes between batches. The order
        # of addition is the same, so `batch_size` does not affect the result.
        max_coordinates = max(row_slice.slots.count for row_slice in slices) * self.loss.outputs
        batch_size = (
            max(2 * self.executor.threads, _MAX_BUFFERED_VALUES // max_coordinates)
            if sums
            else len(slices)
        )
        results: list[Any] = []
        for start in range(0, len(slices), batch_size):
            for vector in sums if start else ():
                if vector is not None:
                    vector.flush()
            indexed_slices = list(enumerate(slices[start : start + batch_size]))
            multiplication_count = (
                sum(row_slice.entries for _, row_slice in indexed_slices) * self.loss.outputs
            )
            run_locally = (
                len(indexed_slices) == 1
                or multiplication_count < defaults.MIN_MULTIPLICATIONS_PER_TASK
            )
            results += (
                map(function, indexed_slices)
                if run_locally
                else self._map_on_workers(function, indexed_slices)
            )
        return results

    def _map_on_workers(
        self, function: Callable[..., Any], indexed_slices: list[tuple[int, Slice]]
    ) -> list[Any]:
        """One task for each thread. Every slice still pushes its own increment."""
        group_size = -(-len(indexed_slices) // self.executor.threads)
        groups = [
            indexed_slices[start : start + group_size]
            for start in range(0, len(indexed_slices), group_size)
        ]
        return [
            result
            for results in self.executor.map(partial(process_slices, function), groups)
            for result in results
        ]


def process_slices(
    function: Callable[..., Any], indexed_slices: list[tuple[int, Slice]]
) -> list[Any]:
    """Return the result of `function` for each of `indexed_slices`."""
    return [function(indexed_slice) for indexed_slice in indexed_slices]


def _get_coordinates(row_slice: Slice, output_count: int) -> np.ndarray:
    slots = row_slice.slots.read()
    if output_count == 1:
        return slots
    return (slots.astype(np.int64)[:, None] * output_count + np.arange(output_count)).ravel()


def _evaluate_slice(
    loss: Loss,
    weights: Vector,
    gradient: Vector | None,
    curvature: Vector | None,
    indexed_slice: tuple[int, Slice],
) -> float:
    slice_index, row_slice = indexed_slice
    coordinates = _get_coordinates(row_slice, loss.outputs)
    local_weights = weights.pull(coordinates)
    local_weights[: loss.outputs] += loss.base
    sums = [
        np.zeros(0 if vector is None else len(local_weights)) for vector in (gradient, curvature)
    ]
    if loss.outputs == 1:
        total = _evaluate_single_output(row_slice, local_weights, loss, *sums)
    else:
        arrays = (array.reshape(-1, loss.outputs) for array in (local_weights, *sums))
        total = kernels.compute_softmax_loss(*row_slice.read()[:5], *arrays)
    for vector, values in zip((gradient, curvature), sums, strict=True):
        if vector is not None:
            vector.increment(values, coordinates, partition=slice_index)
    return float(total)


def _evaluate_single_output(
    row_slice: Slice,
    weights: np.ndarray,
    loss: Loss,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    rows = row_slice.read()
    margins = np.full(len(rows.targets), weights[0])
    if len(rows.offsets):
        margins += rows.offsets
    (bands if row_slice.banded else kernels).add_margins(*rows[:3], weights, margins)
    total, row_gradients, row_hessians = kernels.compute_single_output_loss(
        margins, rows.targets, rows.row_weights, loss.code, loss.parameter
    )
    for sums, factors, power in ((gradient, row_gradients, 1), (curvature, row_hessians, 2)):
        if len(sums):
            _add_powers(row_slice, rows, power, factors, sums)
            sums[0] = factors.cumsum()[-1]  # The order of `sum` depends on the processor.
    return float(total)


def _add_powers(
    row_slice: Slice, rows: Rows, power: int, factors: np.ndarray, sums: np.ndarray
) -> None:
    """`power` is 1, 2 or 4."""
    values = rows.values
    for _ in range(power.bit_length() - 1):
        values = np.square(values, dtype=np.float64)
    (bands if row_slice.banded else kernels).add_column_sums(
        rows.starts, rows.columns, values, factors, sums
    )


def _push_slice_power_sums(
    output_count: int, squares: Vector, fourth_powers: Vector, indexed_slice: tuple[int, Slice]
) -> None:
    slice_index, row_slice = indexed_slice
    rows, coordinates = row_slice.read(), _get_coordinates(row_slice, output_count)
    for vector, power in ((squares, 2), (fourth_powers, 4)):
        sums = np.zeros(row_slice.slots.count)
        _add_powers(row_slice, rows, power, np.ones(len(rows.targets)), sums)
        vector.increment(np.repeat(sums, output_count), coordinates, partition=slice_index)
