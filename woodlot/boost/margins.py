"""The margins that boosting starts from: offsets, or the trees of an earlier model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.answers.offsets import compute_offset_terms, validate_exposed_targets
from woodlot.boost.model import BoostModel
from woodlot.kernels.cuda.arrays import to_host
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.sparse import is_sparse
from woodlot.trees.engines import CPU


@dataclass(frozen=True, eq=False)
class InitialMargins:
    offset: str | None = None
    exposure: str | None = None
    model: BoostModel | None = None
    """Its margins include the offsets."""

    @property
    def output_count(self) -> int:
        """The rows of `compute`'s result: 0 if there are no margins."""
        return self.model.output.outputs if self.model else int(bool(self.offset or self.exposure))

    def compute(self, rows: Any, names: Sequence[str], targets: np.ndarray) -> np.ndarray:
        """Returns `Targets.margins` for `rows`, a table or a matrix of the columns `names`."""
        if not self.output_count:
            return np.empty((0, 0))
        rows = to_host(rows)
        get_values = partial(read_numbers, rows, names)
        terms = compute_offset_terms(self.offset, self.exposure, get_values)
        if self.exposure:
            validate_exposed_targets(self.exposure, get_values(self.exposure), targets)
        if self.model:
            if not isinstance(rows, pa.Table):
                positions = {name: index for index, name in enumerate(names)}
                rows = rows[:, [positions[feature.column] for feature in self.model.features]]
            margins = self.model.evaluate_rows(rows, 1, CPU, self.model.output.compute_margins)
            return np.ascontiguousarray(margins.T)
        return np.sum([*terms.values()], axis=0, keepdims=True)


def read_numbers(rows: Any, names: Sequence[str], name: str) -> np.ndarray:
    """Returns the column `name` of `rows`, a canonical table or a matrix of the columns `names`."""
    if isinstance(rows, pa.Table):
        return Feature(name).extract_values(rows)
    column = rows[:, [names.index(name)]]
    return np.ravel(column.toarray() if is_sparse(rows) else column).astype(np.float64)
