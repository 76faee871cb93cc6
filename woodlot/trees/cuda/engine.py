"""The tree engine on one GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from woodlot.executor import Executor
from woodlot.kernels.cuda.arrays import GpuValues
from woodlot.kernels.cuda.gpu import Gpu
from woodlot.trees.binning import cuda as binning
from woodlot.trees.binning.cuda import GpuMatrix, Values
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference.cuda import CudaTreeEvaluator


@dataclass(frozen=True)
class CudaEngine:
    gpu: Gpu
    passed_checks: set[object] = field(default_factory=set, compare=False)
    """The versions of the self-checks that `gpu` has passed in this process."""
    name = "cuda"

    def sample(self, values: Values, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(values, GpuValues):
            return binning.sample_rows(self.gpu, values, rows), np.arange(len(rows))
        return values, rows

    def bin_values(
        self, values: Values, features: Sequence[Feature], executor: Executor
    ) -> GpuMatrix:
        return GpuMatrix.from_values(self.gpu, values, features)

    def bin_table(self, table: pa.Table, features: Sequence[Feature]) -> GpuMatrix:
        return GpuMatrix.from_table(self.gpu, table, features)

    def from_host(self, matrix: BinnedMatrix) -> GpuMatrix:
        return GpuMatrix.from_host(self.gpu, matrix)

    def to_host(self, matrix: GpuMatrix) -> BinnedMatrix:
        return matrix.to_host()

    def retain_memory(self, delay_seconds: float) -> AbstractContextManager[None]:
        return self.gpu.retain_pool(delay_seconds)

    def create_evaluator(
        self, features: Sequence[Feature], trees: Sequence[Nodes], target: Target
    ) -> CudaTreeEvaluator:
        return CudaTreeEvaluator(self.gpu, features, trees, target)
