"""Appends each row's offset to the votes of another evaluator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.answers.offsets import compute_offset_terms
from woodlot.kernels.cuda.arrays import to_host
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.inference.protocol import Finish, OutOfBagRows, TreeEvaluator


@dataclass(frozen=True)
class OffsetEvaluator:
    evaluator: TreeEvaluator
    features: Sequence[Feature]
    target: SumTarget
    has_first_tree: bool
    """Other shards append 0, so that the sum of all shards' votes holds the offset's bits."""

    def evaluate_matrix(
        self, values: Any, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        host_values, columns = to_host(values), [feature.column for feature in self.features]
        votes = self.evaluator.evaluate_matrix(values, threads)
        return self._append(votes, lambda name: host_values[:, columns.index(name)], finish)

    def evaluate_table(
        self, table: pa.Table, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        votes = self.evaluator.evaluate_table(table, threads)
        return self._append(votes, lambda name: Feature(name).extract_values(table), finish)

    def evaluate_out_of_bag(self, matrix: Any, out_of_bag: OutOfBagRows) -> Any:
        return self.evaluator.evaluate_out_of_bag(matrix, out_of_bag)

    def _append(
        self, votes: np.ndarray, get_values: Callable[[str], np.ndarray], finish: Finish | None
    ) -> np.ndarray:
        terms = compute_offset_terms(self.target.offset, self.target.exposure, get_values)
        bits = sum(terms.values(), np.zeros(len(votes))).view(np.int64) * self.has_first_tree
        return np.ascontiguousarray((finish or np.asarray)(np.column_stack([votes, bits])))
