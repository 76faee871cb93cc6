"""A model's calibration, fitted on its errors on rows that it was not trained on.

Every mapping is piecewise linear, so every machine and every export computes it identically.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Curve:
    """A piecewise linear function, constant beyond its first and last points."""

    x: np.ndarray
    y: np.ndarray

    def __post_init__(self) -> None:
        finite = np.isfinite(self.x).all() and np.isfinite(self.y).all()
        if not (finite and len(self.x) == len(self.y) > 1 and (np.diff(self.x) > 0).all()):
            raise ValueError("a curve of the calibration is malformed")

    def locate_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each of `values`' segment index, and its fractional position in the segment."""
        values = np.minimum(np.maximum(values, self.x[0]), self.x[-1])
        indices = self.x[1:-1].searchsorted(values, "right")
        return indices, (values - self.x[indices]) / (self.x[indices + 1] - self.x[indices])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # Not `np.interp`, whose multiply and add some compilers fuse.
        indices, fractions = self.locate_values(values)
        return np.asarray(self.y[indices] + fractions * (self.y[indices + 1] - self.y[indices]))

    def to_json(self) -> dict[str, list[float]]:
        """Return the stored form of the curve."""
        return {"x": self.x.tolist(), "y": self.y.tolist()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Curve":
        """Return the curve that `to_json` wrote as `stored`."""
        return cls(np.array(stored["x"], np.float64), np.array(stored["y"], np.float64))


@dataclass(frozen=True, eq=False)
class Calibration:
    method: str
    """isotonic or sigmoid for classes, and conformal for a number."""
    rows: str
    """A description of the rows that it was fitted on."""
    curves: tuple[Curve, ...]
    """For classes, raw to calibrated probability: one curve for the second of two classes, else one
    per class. For regression, two curves from the prediction to the `lower` and `upper` offsets."""
    level: float | None = None
    """The fraction of true values that an interval covers."""
    never_negative: bool = False

    def apply_to(self, raw_predictions: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities for `raw_predictions`. Numbers are unchanged."""
        if self.level is not None:
            return raw_predictions
        if len(self.curves) == 1:
            second = self.curves[0](raw_predictions[:, 1])
            return np.column_stack([1 - second, second])
        calibrated = [
            curve(raw_predictions[:, class_index]) for class_index, curve in enumerate(self.curves)
        ]
        return np.column_stack(calibrated) / sum(calibrated[1:], calibrated[0])[:, None]

    def compute_bounds(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `lower` and `upper` interval bounds for `predictions`."""
        minimum = 0.0 if self.never_negative else -np.inf
        return {
            name: np.maximum(predictions + curve(predictions), minimum)
            for name, curve in zip(("lower", "upper"), self.curves, strict=True)
        }

    def describe(self) -> dict[str, Any]:
        """Return the method, rows and level, for the model's description."""
        return {"method": self.method, "rows": self.rows, "level": self.level}

    def to_json(self) -> dict[str, Any]:
        """Return the stored form of the calibration."""
        return {**vars(self), "curves": [curve.to_json() for curve in self.curves]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None, class_count: int) -> "Calibration | None":
        """Return the calibration in `stored`, or None.

        Raise ValueError if it misfits the target.
        """
        if stored is None:
            return None
        calibration = cls(**{**stored, "curves": tuple(map(Curve.from_json, stored["curves"]))})
        has_expected_curves = len(calibration.curves) == {0: 2, 2: 1}.get(class_count, class_count)
        if not has_expected_curves or bool(class_count) != (calibration.level is None):
            raise ValueError("the calibration does not fit the target")
        return calibration
