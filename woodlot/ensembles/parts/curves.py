"""The part of linear members: a piecewise linear curve of each feature, added up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from woodlot.answers.calibration import Curve
from woodlot.ensembles.parts.base import Part
from woodlot.features.definitions import Definition
from woodlot.kernels.cpu.compiler import kernel
from woodlot.trees.export.onnx_calibration import add_interpolation
from woodlot.trees.export.onnx_graph import Graph


@dataclass(frozen=True, eq=False)
class CurveSum(Part):
    """Each curve is constant beyond its knots, and has the mean 0 on its training rows."""

    name = "curve_sum"

    starts: np.ndarray
    """Each input's first entry in `knots` and `heights`, then their length."""
    knots: np.ndarray
    """For each input: two or more ascending values, then NaN, the entry of missing values."""
    heights: np.ndarray
    """A row for each of `knots`, with a column for each output of each stage."""
    base: np.ndarray
    stage_count: int = 1

    @classmethod
    def from_curves(
        cls,
        inputs: Sequence[Definition],
        knots: Sequence[np.ndarray],
        heights: Sequence[np.ndarray],
        base: np.ndarray,
        stage_count: int = 1,
    ) -> Self:
        """Returns the part with each input's `knots`, and its `heights` there and if missing."""
        starts = np.cumsum([0, *map(len, heights)])
        all_knots = np.concatenate([np.append(curve_knots, np.nan) for curve_knots in knots])
        return cls(tuple(inputs), starts, all_knots, np.vstack(heights), base, stage_count)

    def predict_margins(self, values: np.ndarray) -> np.ndarray:
        margins = np.tile(self.base, (values.shape[1], 1))
        _add_curves(self.starts, self.knots, self.heights, np.ascontiguousarray(values), margins)
        return margins.T

    def evaluate_curve(self, index: int, values: np.ndarray) -> np.ndarray:
        """Returns the heights of the curve of input number `index`, a row for each of `values`."""
        heights, starts = np.zeros((len(values), len(self.base))), self.starts[index : index + 2]
        _add_curves(starts, self.knots, self.heights, np.array([values], np.float64), heights)
        return heights

    def compute_contributions(
        self, values: np.ndarray, output: int, threads: int | None
    ) -> np.ndarray:
        terms = [self.evaluate_curve(index, row)[:, output] for index, row in enumerate(values)]
        return np.column_stack([*terms, np.full(values.shape[1], self.base[output])])

    def select_stage(self, stage: int) -> Self:
        width = len(self.base) // self.stage_count
        first = min(stage, self.stage_count - 1) * width
        outputs = slice(first, first + width)
        heights = self.heights[:, outputs].copy()
        return replace(self, heights=heights, base=self.base[outputs], stage_count=1)

    def _get_knots(self, index: int) -> np.ndarray:
        return self.knots[self.starts[index] : self.starts[index + 1] - 1]

    @classmethod
    def combine(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        curves_by_input = defaultdict(list)
        for part, weight in zip(parts, weights, strict=True):
            for index, definition in enumerate(part.inputs):
                curves_by_input[definition].append((part, index, weight))
        knots, heights = [], []
        for curves in curves_by_input.values():
            knots.append(np.unique(np.concatenate([part._get_knots(i) for part, i, _ in curves])))
            points = np.append(knots[-1], np.nan)
            terms = [weight * part.evaluate_curve(index, points) for part, index, weight in curves]
            heights.append(np.sum(terms, axis=0))
        bases = [weight * part.base for part, weight in zip(parts, weights, strict=True)]
        return cls.from_curves(list(curves_by_input), knots, heights, np.sum(bases, axis=0))

    def add_onnx_nodes(self, graph: Graph, inputs: Sequence[str]) -> str:
        terms = []
        for index, name in enumerate(inputs):
            knots, is_missing = self._get_knots(index), graph.add("IsNaN", name)
            heights = self.heights[self.starts[index] : self.starts[index + 1]]
            present = graph.add("Where", is_missing, knots[0], name)
            interpolated = add_interpolation(graph, Curve(knots, heights[:-1]), present)
            mask = graph.add("Unsqueeze", is_missing, [1])
            terms.append(graph.add("Where", mask, heights[-1], interpolated))
        return graph.add("Sum", *terms, self.base)

    def to_document(self) -> dict[str, Any]:
        names = ("starts", "knots", "heights", "base", "stage_count")
        return {"curves": {name: getattr(self, name) for name in names}}

    @classmethod
    def from_document(cls, inputs: tuple[Definition, ...], stored: dict[str, Any]) -> Self:
        part = cls(inputs, **stored["curves"])
        if (
            part.starts.shape != (len(inputs) + 1,)
            or part.starts[0] != 0
            or (np.diff(part.starts) < 3).any()
            or part.knots.shape != (part.starts[-1],)
            or part.heights.shape != (len(part.knots), *part.base.shape)
        ):
            raise ValueError("the curves do not match their inputs")
        return part


@kernel
def _add_curves(
    starts: np.ndarray, knots: np.ndarray, heights: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    for index in range(len(starts) - 1):
        first, last = starts[index], starts[index + 1] - 2
        for row in range(len(out)):
            value = values[index, row]
            if value != value:
                for output in range(out.shape[1]):
                    out[row, output] += heights[last + 1, output]
                continue
            value, low, high = min(max(value, knots[first]), knots[last]), first, last
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[middle] <= value else (low, middle)
            fraction = (value - knots[low]) / (knots[high] - knots[low])
            for output in range(out.shape[1]):
                rise = heights[high, output] - heights[low, output]
                out[row, output] += heights[low, output] + fraction * rise
