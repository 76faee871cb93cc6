"""The base class of an ensemble's parts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from woodlot.features.definitions import Definition
from woodlot.trees.export.onnx_graph import Graph


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """A function from features to margins. `values` have a row for each of `inputs`."""

    name: ClassVar[str]

    inputs: tuple[Definition, ...]

    @abstractmethod
    def predict_margins(self, values: np.ndarray) -> np.ndarray:
        """Returns a row of margins for each output."""

    @abstractmethod
    def compute_contributions(
        self, values: np.ndarray, output: int, threads: int | None
    ) -> np.ndarray:
        """Returns each row's contribution of each input to `output`, and then the base."""

    def select_stage(self, stage: int) -> Self:
        """Returns the part at step `stage` of its regularisation path, if it has one."""
        return self

    @classmethod
    @abstractmethod
    def combine(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        """Returns one part whose margins are the sum of `weights` times those of `parts`."""

    @abstractmethod
    def add_onnx_nodes(self, graph: Graph, inputs: Sequence[str]) -> str:
        """Adds nodes that compute a column of margins per output from the vectors `inputs`."""

    @abstractmethod
    def to_document(self) -> dict[str, Any]:
        """Returns the fields other than `inputs`, as JSON values and NumPy arrays."""

    @classmethod
    @abstractmethod
    def from_document(cls, inputs: tuple[Definition, ...], stored: dict[str, Any]) -> Self:
        """The inverse of `to_document`. Raises ValueError if a kernel could not safely read it."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
