"""The tree backends: the CPU or a GPU, with bit-identical results."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from woodlot.executor import Executor
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference.additive.evaluator import CpuAdditiveEvaluator
from woodlot.trees.inference.averaged.evaluator import CpuForestEvaluator
from woodlot.trees.inference.protocol import TreeEvaluator


class Matrix(Protocol):
    """A binned matrix in one engine's memory, which only that engine accepts."""

    @property
    def features(self) -> tuple[Feature, ...]: ...

    @property
    def rows(self) -> int: ...


class TreeBackend(Protocol):
    @property
    def name(self) -> str:
        """One of "cpu" and "cuda"."""

    def sample(self, values: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a host matrix that contains `rows` of `values`, and their indices in it."""

    def bin_values(self, values: Any, features: Sequence[Feature], executor: Executor) -> Matrix:
        """Bins `values`, a float32 or float64 matrix with a column for each of `features`."""

    def bin_table(self, table: pa.Table, features: Sequence[Feature]) -> Matrix:
        """Returns the bins of `features` for the rows of `table`, which has canonical types."""

    def from_host(self, matrix: BinnedMatrix) -> Matrix:
        """Returns the host `matrix` in this engine's memory."""

    def to_host(self, matrix: Any) -> BinnedMatrix:
        """Returns this engine's `matrix` in host memory."""

    def retain_memory(self, delay_seconds: float) -> AbstractContextManager[None]:
        """Keeps memory that the block frees for the next one, if it begins in `delay_seconds`."""

    def create_evaluator(
        self, features: Sequence[Feature], trees: Sequence[Nodes], target: Target
    ) -> TreeEvaluator:
        """Returns an evaluator of `trees`, which split on `features` and predict `target`."""


class CpuEngine:
    name = "cpu"

    def sample(self, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values, rows

    def bin_values(
        self, values: np.ndarray, features: Sequence[Feature], executor: Executor
    ) -> BinnedMatrix:
        return BinnedMatrix.from_values(values, features, executor)

    def bin_table(self, table: pa.Table, features: Sequence[Feature]) -> BinnedMatrix:
        return BinnedMatrix.from_table(table, features)

    def from_host(self, matrix: BinnedMatrix) -> BinnedMatrix:
        return matrix

    def to_host(self, matrix: BinnedMatrix) -> BinnedMatrix:
        return matrix

    def retain_memory(self, delay_seconds: float) -> AbstractContextManager[None]:
        return nullcontext()

    def create_evaluator(
        self, features: Sequence[Feature], trees: Sequence[Nodes], target: Target
    ) -> TreeEvaluator:
        if isinstance(target, SumTarget):
            return CpuAdditiveEvaluator(features, trees, target)
        return CpuForestEvaluator(features, trees, target)


CPU = CpuEngine()
