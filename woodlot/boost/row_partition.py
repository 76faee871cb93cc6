"""A range of a stored table's rows, which a worker reads and bins itself."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from woodlot.boost.cpu import CpuShard
from woodlot.boost.engines import open_grower
from woodlot.boost.growers.protocol import Grower
from woodlot.boost.margins import InitialMargins
from woodlot.boost.rows import Rows, pack_bits, unpack_bits
from woodlot.data.table import Table
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.thread_pool import SpinThreadPool
from woodlot.trees import table_statistics
from woodlot.trees.binning.features import Feature, stack_feature_values
from woodlot.trees.binning.matrix import ColumnLayout
from woodlot.trees.ensemble.target import Target
from woodlot.trees.targets import Targets

_READERS = 4
"""Reader threads. Each holds one part's raw rows."""


@dataclass(frozen=True, eq=False)
class RowPartition:
    table: Table
    key: str
    """Identifies the table's rows, their bins and their margins."""
    features: tuple[Feature, ...]
    target: Target
    weight_unit: float
    span: range
    validation_bits: np.ndarray
    """As `Rows.validation_bits`."""
    excluded: np.ndarray | None = None
    """A bit for each row of the whole table: 1 if it is neither trained nor validated on."""
    margins: InitialMargins = field(default_factory=InitialMargins)

    def divide(self, sizes: list[float]) -> list["RowPartition"]:
        """Returns partitions in proportion to `sizes`, with at least one row each."""
        fractions, spare = np.cumsum([0, *sizes]) / sum(sizes), len(self.span) - len(sizes)
        ends = np.rint(fractions * spare).astype(int) + np.arange(len(fractions))
        is_validation = unpack_bits(self.validation_bits, len(self.span))
        return [
            replace(
                self,
                span=self.span[start:stop],
                validation_bits=pack_bits(is_validation[start:stop]),
            )
            for start, stop in pairwise(ends)
        ]

    def open_shard(self, thread_pool: SpinThreadPool) -> CpuShard:
        """Reads and bins the rows on the CPU."""
        layout = ColumnLayout(self.features, len(self.span))
        cells, targets = layout.allocate_cells(), self._allocate_targets()

        def bin_block(bounds: tuple[int, int]) -> None:
            rows = self._read_block(slice(*bounds), targets)
            for index, feature in enumerate(self.features):
                layout.fill(cells, feature.extract_values(rows)[:, None], bounds[0], index)

        blocks = pairwise(self._find_boundaries())
        list(ThreadExecutor(min(thread_pool.threads, _READERS)).map(bin_block, blocks))
        pa.default_memory_pool().release_unused()
        return CpuShard(layout.build_matrix(cells), self._build_rows(targets), thread_pool)

    def open_cuda_grower(self, threads: int) -> Grower:
        """Bins the rows on this process's GPU, unless another fit has just done so."""
        from woodlot.boost.growers.cuda import matrix_cache
        from woodlot.trees.binning.cuda import GpuMatrix
        from woodlot.trees.cuda.self_check import get_checked_engine

        engine = get_checked_engine(None)

        def bin_rows() -> tuple[GpuMatrix, Targets]:
            targets = self._allocate_targets()

            def read_values(block: slice) -> np.ndarray:
                return stack_feature_values(self.features, self._read_block(block, targets))

            boundaries = self._find_boundaries()
            matrix = GpuMatrix.from_blocks(
                engine.gpu, self.features, boundaries, read_values, _READERS
            )
            pa.default_memory_pool().release_unused()
            return matrix, targets

        matrix, targets = matrix_cache.get_or_bin(engine.gpu, (self.key, self.span), bin_rows)
        return open_grower(engine, matrix, self._build_rows(targets), threads)

    def _build_rows(self, targets: Targets) -> Rows:
        """Gives the excluded rows the weight 0, in a copy, as `targets` may be cached."""
        if self.excluded is not None:
            is_used = ~unpack_bits(self.excluded, self.span.stop)[self.span.start :]
            weights = targets.weights if self.table.weight else np.float32(1 / self.weight_unit)
            targets = replace(targets, weights=weights * is_used)
        return Rows(targets, self.validation_bits, self.span.start)

    @cached_property
    def _part_starts(self) -> list[int]:
        return np.cumsum([0, *(part.rows for part in self.table.parts)]).tolist()

    def _find_boundaries(self) -> list[int]:
        """Returns where the table's parts begin and end, counted from the partition's first row."""
        offsets = np.array(self._part_starts) - self.span.start
        return np.unique(offsets.clip(0, len(self.span))).tolist()

    def _allocate_targets(self) -> Targets:
        class_count, row_count = len(self.target.classes), len(self.span)
        values = np.empty(row_count, np.float32 if class_count else np.float64)
        weights = np.empty(row_count if self.table.weight else 0, np.float32)
        return Targets(
            values, class_count, weights, np.empty((self.margins.output_count, row_count))
        )

    def _read_block(self, block: slice, targets: Targets) -> pa.Table:
        """Returns the partition's rows in `block`, which lies in one part, and fills `targets`."""
        start = self.span.start + block.start
        index = bisect_right(self._part_starts, start) - 1
        rows, values, weights = table_statistics.read_training_part(
            self.table, index, self.table.features
        )
        offset = start - self._part_starts[index]
        selected = slice(offset, offset + block.stop - block.start)
        targets.values[block] = self.target.scale_values(values[selected])
        if weights is not None:
            targets.weights[block] = weights[selected] / self.weight_unit
        if self.margins.output_count:
            targets.margins[:, block] = self.margins.compute(rows[selected], (), values[selected])
        return rows[selected]
