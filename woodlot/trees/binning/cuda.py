"""The binned matrix on a GPU. See bin.cuh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cuda.arrays import GpuValues
from woodlot.kernels.cuda.gpu import COPY_THREADS, Arguments, Buffer, Gpu
from woodlot.trees.binning.features import Feature, concatenate_edges, stack_feature_values
from woodlot.trees.binning.matrix import (
    BinnedMatrix,
    ColumnLayout,
    compute_traits,
    round_down_to_float32,
)
from woodlot.trees.limits import compute_gpu_row_bytes

_BLOCK_BYTES = 2**23
_FEATURES_PER_THREAD = 8

Values = np.ndarray | GpuValues
Blocks = Callable[[slice], Values]
"""Returns the features' values for a slice of rows."""


def create_block_reader(table: pa.Table, features: Sequence[Feature]) -> Blocks:
    """Returns a function from a row slice of `table` to its values of `features`."""
    return lambda rows: stack_feature_values(features, table[rows])


class RowLayout:
    """Each feature's byte offset in a row, and its bin edges, on the GPU."""

    def __init__(self, gpu: Gpu, features: Sequence[Feature]) -> None:
        self.gpu, self.features = gpu, tuple(features)
        self.bins = np.array([feature.bins for feature in features])
        sizes = 1 << (self.bins > 2**8) * 1 + (self.bins > 2**16)
        widest_first = np.argsort(-sizes, kind="stable")  # This aligns every cell.
        self.offsets = np.empty_like(sizes)
        self.offsets[widest_first] = np.cumsum(sizes[widest_first]) - sizes[widest_first]
        self._masks = (1 << 8 * sizes) - 1
        self.row_bytes = compute_gpu_row_bytes(int(sizes.sum()))
        self.columns = self.upload_columns([False] * len(features))
        edges = concatenate_edges(features)
        self._edges = {8: gpu.upload(edges), 4: gpu.upload(round_down_to_float32(edges))}
        self._starts = gpu.upload(np.cumsum(self.bins - 2) - (self.bins - 2))

    def upload_columns(self, missing: Sequence[bool], features: Sequence[Feature] = ()) -> Buffer:
        """Returns a `Column` of common.cuh for each feature.

        `missing` sets its HAS_MISSING flag. Any `features` replace the layout's own in its traits.
        """
        fields = [
            self.offsets,
            self.bins,
            np.array(compute_traits(features or self.features, missing)),
            self._masks,
        ]
        return self.gpu.upload(np.column_stack(fields).astype(np.uint32))

    def allocate_cells(self, row_count: int) -> Buffer:
        return self.gpu.zeros((row_count, self.row_bytes), np.uint8, long_lived=True)

    def launch(self, kernel: str, row_count: int, arguments: Arguments) -> None:
        layout_arguments: Arguments = {"row_bytes": self.row_bytes, "columns": self.columns}
        _launch(self.gpu, kernel, row_count, len(self.features), {**layout_arguments, **arguments})

    def fill(self, cells: Buffer, values: Values, missing: Buffer | None = None) -> None:
        """Bins `values` into `cells`, and flags the features that have a missing value in
        `missing`.
        """
        on_gpu = _to_gpu(self.gpu, values)
        edges = {"edges": self._edges[on_gpu.float_dtype.itemsize], "starts": self._starts}
        arguments = {"cells": cells, "missing": missing, **edges, **_get_value_arguments(on_gpu)}
        self.launch("bin_values", len(cells), arguments)


@dataclass(frozen=True, eq=False)
class GpuMatrix:
    layout: RowLayout
    cells: Buffer
    missing: Sequence[bool]

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.layout.features

    @property
    def rows(self) -> int:
        return len(self.cells)

    @classmethod
    def from_blocks(
        cls,
        gpu: Gpu,
        features: Sequence[Feature],
        boundaries: Sequence[int],
        blocks: Blocks,
        threads: int = COPY_THREADS,
    ) -> "GpuMatrix":
        """Bins the rows between each two `boundaries` in turn, so the values need not fit the GPU.

        The last boundary is the row count. Up to `threads` blocks are in host memory at once.
        """
        with gpu.run_operation("binning"):
            layout = RowLayout(gpu, features)
            cells = layout.allocate_cells(boundaries[-1])
            missing = gpu.zeros(len(features), np.int32)
            gpu.synchronize()

            def fill(bounds: tuple[int, int]) -> None:
                row_slice = slice(*bounds)
                values = blocks(row_slice)
                with gpu.run_operation("binning"):
                    layout.fill(cells[row_slice], values, missing)

            for _ in ThreadExecutor(threads).map(fill, pairwise(boundaries)):
                pass
            return cls(layout, cells, (gpu.download(missing) > 0).tolist())

    @classmethod
    def from_values(cls, gpu: Gpu, values: Values, features: Sequence[Feature]) -> "GpuMatrix":
        step = _BLOCK_BYTES // (values.dtype.itemsize * len(features)) or 1
        step = max(step, len(values)) if isinstance(values, GpuValues) else step
        return cls.from_blocks(gpu, features, _divide_rows(len(values), step), values.__getitem__)

    @classmethod
    def from_table(cls, gpu: Gpu, table: pa.Table, features: Sequence[Feature]) -> "GpuMatrix":
        step = max(2**14, _BLOCK_BYTES // (8 * len(features)))
        boundaries = _divide_rows(table.num_rows, step)
        return cls.from_blocks(gpu, features, boundaries, create_block_reader(table, features))

    @classmethod
    def from_host(cls, gpu: Gpu, matrix: BinnedMatrix) -> "GpuMatrix":
        """Returns a copy of the host `matrix` on `gpu`."""
        with gpu.run_operation("copying the binned table"):
            layout = RowLayout(gpu, matrix.features)
            cells = layout.allocate_cells(matrix.rows)
            step = max(2**10, 16 * _BLOCK_BYTES // layout.row_bytes)

            for start in range(0, matrix.rows, step):
                row_slice = slice(start, start + step)
                column_layout = ColumnLayout(matrix.features, len(cells[row_slice]))
                data = (
                    matrix.data
                    if column_layout.rows == matrix.rows
                    else np.empty(column_layout.size, np.uint8)
                )
                for index in range(len(column_layout.features) if data is not matrix.data else 0):
                    column_layout.get_column(data, index)[:] = matrix.get_column(index)[row_slice]
                arguments = {"out": gpu.upload(data), "starts": gpu.upload(column_layout.starts)}
                layout.launch(
                    "cells_from_columns",
                    column_layout.rows,
                    {"cells": cells[row_slice], **arguments},
                )
            return cls(layout, cells, matrix.missing)

    def to_host(self) -> BinnedMatrix:
        gpu = self.layout.gpu
        with gpu.run_operation("copying the binned table"):
            data = gpu.download(self._transpose())
            return BinnedMatrix(self.features, self.rows, data, self.missing)

    @cached_property
    def column_cells(self) -> Buffer:
        """A second copy of the cells, arranged as `ColumnLayout` says. Made on first use."""
        with self.layout.gpu.run_operation("copying the binned table"):
            return self._transpose()

    def _transpose(self) -> Buffer:
        gpu, layout = self.layout.gpu, ColumnLayout(self.features, self.rows)
        out, starts = gpu.zeros(layout.size, np.uint8, long_lived=True), gpu.upload(layout.starts)
        arguments = {"cells": self.cells, "out": out, "starts": starts}
        self.layout.launch("cells_to_columns", self.rows, arguments)
        return out


def _divide_rows(row_count: int, step: int) -> list[int]:
    return [*range(0, row_count, step), row_count]


def sample_rows(gpu: Gpu, values: GpuValues, rows: np.ndarray) -> np.ndarray:
    """Returns the given `rows` of `values`, on the host."""
    with gpu.run_operation("sampling rows"):
        out = gpu.empty((values.shape[1], len(rows)), values.float_dtype)
        arguments = {"selected_rows": gpu.upload(rows.astype(np.int64)), "out": out}
        arguments |= _get_value_arguments(_to_gpu(gpu, values))
        _launch(gpu, "sample_values", len(rows), values.shape[1], arguments)
        return gpu.download(out).T


def _to_gpu(gpu: Gpu, values: Values) -> GpuValues:
    if isinstance(values, GpuValues):
        if values.gpu != gpu.number:
            raise InputError(
                f"The rows are on GPU {values.gpu}, but the work is on GPU {gpu.number}.\n"
                f'Set device="cuda:{values.gpu}".'
            )
        return values
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    rows, width = values.shape
    if abs(values.strides[0]) < abs(values.strides[1]):
        return GpuValues(gpu.upload(values.T, threads=1), (rows, width), (1, rows), gpu.number)
    return GpuValues(gpu.upload(values, threads=1), (rows, width), (width, 1), gpu.number)


def _get_value_arguments(values: GpuValues) -> dict[str, Any]:
    return {
        "values": values.first,
        "value_bytes": values.dtype.itemsize,
        "value_kind": ord(values.dtype.kind),
        "row_step": values.steps[0],
        "feature_step": values.steps[1],
    }


def _launch(
    gpu: Gpu, kernel: str, row_count: int, feature_count: int, arguments: Arguments
) -> None:
    threads = -(-row_count // 32) * 32 * -(-feature_count // _FEATURES_PER_THREAD)
    gpu.launch_each(kernel, threads, {"rows": row_count, "features": feature_count, **arguments})
