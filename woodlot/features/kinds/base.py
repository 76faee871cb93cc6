"""The base class of feature kinds, and the arguments of its methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from woodlot.features.definitions import Definition
from woodlot.features.inner_folds import RowDependence
from woodlot.features.labels import Labels
from woodlot.schemas.columns import Column
from woodlot.trees.export.onnx_graph import Graph

State: TypeAlias = dict[str, Any]
"""What a feature learns from the training rows: JSON values and NumPy arrays."""
Rows: TypeAlias = pa.Table | dict[str, list[Any]]
"""Rows in canonical types. A dict is from `InputSpec.read_small_batch`."""
Compute: TypeAlias = Callable[[np.ndarray, Rows], np.ndarray]
"""Takes the earlier features' values and the rows, and returns a row of values per feature."""


class TrainingRows(Protocol):
    """The training table, as `FeatureCache` presents it to the feature kinds."""

    rows: pa.Table
    columns: Mapping[str, Column]
    labels: Labels
    dependence: RowDependence

    def get_values(self, definition: Definition) -> np.ndarray:
        """Returns each row's value of `definition`, which must not read the target."""

    def memoize(self, key: object, compute: Callable[[], Any]) -> Any:
        """Returns `compute()`, which is called once for each `key`."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Features of one kind whose operands are all computed, to be evaluated together."""

    definitions: Sequence[Definition]
    states: Sequence[State]
    operand_indices: Sequence[Sequence[int]]
    """For each feature: its operands' rows in the matrix of values."""
    columns: Mapping[str, Column]

    def get_operand_rows(self, position: int) -> np.ndarray:
        """Returns the matrix row of each feature's operand number `position`."""
        return np.array([indices[position] for indices in self.operand_indices])


class FeatureKind(ABC):
    name: ClassVar[str]
    reads_target: ClassVar[bool] = False
    """If so, training rows get their values from `cross_fit`, and else from `fit_transform`."""
    is_cached: ClassVar[bool] = False
    """Whether its training values are kept, as other features read them."""

    @abstractmethod
    def describe(self, definition: Definition, operand_names: Sequence[str]) -> str:
        """Returns the display name of `definition`."""

    def fit(self, definition: Definition, training: TrainingRows) -> State:
        """Returns the state with which `definition` is computed for new rows."""
        return {}

    @abstractmethod
    def compile(self, batch: Batch) -> Compute:
        """Returns the function that computes `batch` for new rows, each row by itself."""

    def fit_transform(self, definition: Definition, training: TrainingRows) -> np.ndarray:
        """Returns the values of `definition` for all `training` rows."""
        operands = np.array([training.get_values(operand) for operand in definition.operands])
        state = self.fit(definition, training)
        batch = Batch([definition], [state], [range(len(operands))], training.columns)
        return self.compile(batch)(operands, training.rows)[0]

    def cross_fit(
        self,
        definitions: Sequence[Definition],
        training: TrainingRows,
        is_training: np.ndarray,
        seed: int,
    ) -> Sequence[np.ndarray]:
        """Returns the values of `definitions` for all rows, from the labels of `is_training` only.

        No row's value depends on its own label. `seed` decides the inner folds.
        """
        raise NotImplementedError

    @abstractmethod
    def add_onnx_nodes(
        self,
        graph: Graph,
        definition: Definition,
        state: State,
        operands: Sequence[str],
        columns: Mapping[str, Column],
    ) -> str:
        """Adds nodes that compute `definition` as a vector of doubles, and returns its name."""
