"""What the ONNX export and the export checks need of a model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from woodlot.answers.calibration import Calibration
from woodlot.data.inputs import InputSpec
from woodlot.schemas.columns import Column, Label
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.export.onnx_graph import Graph


class TreeSet(Protocol):
    @property
    def features(self) -> Sequence[Feature]: ...

    @property
    def output(self) -> Target: ...

    @property
    def nodes(self) -> Sequence[Nodes]: ...


class ModelLayout(TreeSet, Protocol):
    """`features` has an entry for each of `columns`, from which probe rows are made."""

    @property
    def family(self) -> str: ...

    @property
    def digest(self) -> str: ...

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def inputs(self) -> InputSpec: ...

    @property
    def classes(self) -> Sequence[Label]: ...

    @property
    def positive(self) -> int | None: ...

    @property
    def threshold(self) -> float | None: ...

    @property
    def calibration(self) -> Calibration | None: ...


class ExportSource(ModelLayout, Protocol):
    def predict_canonical_rows(self, table: pa.Table, threads: int | None) -> np.ndarray:
        """Returns the uncalibrated predictions for `table`, which has exactly `columns`."""

    def apply_calibration(self, raw: np.ndarray) -> np.ndarray: ...

    def choose_classes(self, probabilities: np.ndarray) -> np.ndarray: ...

    def add_onnx_predictions(self, graph: Graph) -> str:
        """Adds nodes that compute the uncalibrated predictions from the graph's input columns."""
