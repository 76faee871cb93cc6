"""A forecaster's components: methods, blend weights, bounds and prediction intervals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from woodlot.forecast.evaluation import demand
from woodlot.forecast.evaluation.baseline import predict_seasonal_naive
from woodlot.forecast.evaluation.groups import mark_seasonal
from woodlot.forecast.evaluation.intervals import TOTAL_KIND, Intervals
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.reconciliation import WindowTree
from woodlot.forecast.series.holidays import list_countries
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.totals import mark_totals

NAIVE = "naive"
_SEASONAL_KIND = 3


def mark_total_windows(panel: Panel, origins: np.ndarray) -> np.ndarray:
    """Return a mask of the `origins` that are in a total of a hierarchy."""
    return np.asarray(mark_totals(panel.names, panel.spec)[panel.series_indices[origins - 1]])


@dataclass(frozen=True)
class Bounds:
    minimum: float | None
    maximum: float | None
    signed: list[list[str]] | None
    """By target, the series that were negative in training. Any other is clipped at zero, unless
    its history is negative. None disables this clipping."""

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which is part of the model's digest."""
        return {"least": self.minimum, "most": self.maximum, "signed": self.signed}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Bounds":
        """Return the bounds that `to_json` wrote as `stored`."""
        return cls(stored["least"], stored["most"], stored["signed"])

    def clip_values(self, values: np.ndarray, panel: Panel, origins: np.ndarray) -> np.ndarray:
        """Return `values`, whose last axes are (origin, step, target), within the bounds."""
        low: float | np.ndarray = -np.inf if self.minimum is None else self.minimum
        if self.minimum is None and self.signed is not None:
            series_indices = panel.series_indices[origins - 1]
            negative_rows = np.where(
                panel.values < 0, np.arange(len(panel.values))[:, None], np.inf
            )
            was_negative = (
                np.minimum.reduceat(negative_rows, panel.starts)[series_indices] < origins[:, None]
            )
            is_signed = np.array(
                [[name in names for name in panel.names] for names in map(set, self.signed)]
            )
            low = np.where(was_negative | is_signed.T[series_indices], -np.inf, 0)[:, None]
        high: float | np.ndarray = np.inf if self.maximum is None else self.maximum
        if (
            panel.spec.hierarchy
        ):  # The bounds are those of one series, so a total keeps only a sign.
            is_total = mark_total_windows(panel, origins)[:, None, None]
            low = np.where(is_total, np.where(low >= 0, 0, -np.inf), low)
            high = np.where(is_total, np.inf, high)
        return np.clip(values, low, high)


class MethodWeights(NamedTuple):
    grades: np.ndarray
    """(origin, target): the intermittency grade."""
    short: np.ndarray
    """(origin, target): whether the history is too short for the regular methods."""
    weights: np.ndarray
    """(origin, target, method). All are 0 where the forecast is the seasonal-naive one."""


@dataclass(frozen=True)
class Blend:
    horizon: Horizon
    methods: list[Method]
    weights: list[list[float]]
    """(kind, method), for short, regular, intermittent and, optionally, seasonal series."""
    min_history: int
    """A series with fewer steps is short."""
    bounds: Bounds
    intervals: Intervals

    @property
    def required_steps(self) -> int:
        """The fewest consecutive steps with which a series gets more than a naive forecast."""
        return min(method.required_steps for method in self.methods)

    @property
    def columns(self) -> list[str]:
        return ["prediction", *self.intervals.columns]

    def compute_method_weights(self, panel: Panel, origins: np.ndarray) -> MethodWeights:
        """Return the weight of each method at each of `origins` in `panel`."""
        has_history = np.array(
            [panel.mark_complete_windows(origins, method.required_steps) for method in self.methods]
        ).T[:, None]
        grades, table = demand.compute_grades(panel, origins, self.horizon), np.array(self.weights)
        kinds = 1 + (grades > 0)
        if len(table) > _SEASONAL_KIND:
            kinds[mark_seasonal(panel, origins, self.horizon) & (grades == 0)] = _SEASONAL_KIND
        default_weights = table[kinds] * has_history
        is_short = (panel.ages[origins - 1, None] + 1 < self.min_history) | ~default_weights.any(
            axis=2
        )
        weights = np.where(is_short[..., None], table[0] * has_history, default_weights)
        total = weights.sum(axis=2, keepdims=True)
        return MethodWeights(grades, is_short, weights / np.where(total, total, 1))

    def predict_points(
        self, panel: Panel, origins: np.ndarray, tools: ExecutionContext
    ) -> np.ndarray:
        """Return the (origin, step, target) point forecasts from `origins` in `panel`."""
        if not panel.spec.hierarchy:
            return self.predict_base_points(panel, origins, tools)
        tree = WindowTree.from_origins(panel, origins)
        points = self.predict_base_points(panel, tree.origins, tools)
        grades = demand.compute_grades(panel, tree.origins, self.horizon)
        scales = self.intervals.compute_error_scale(panel, tree.origins, points, grades)
        if panel.spec.holidays:  # The forecast of a total over several countries has no holidays.
            has_no_country = np.array([country is None for country in list_countries(panel)])
            points[has_no_country[panel.series_indices[tree.origins - 1]]] = np.nan
        points = tree.reconcile(points, np.nan_to_num(scales) ** 2)
        points = tree.sum_leaves(self.bounds.clip_values(points, panel, tree.origins))
        return points[np.searchsorted(tree.origins, origins)]

    def predict_base_points(
        self, panel: Panel, origins: np.ndarray, tools: ExecutionContext
    ) -> np.ndarray:
        """Return the forecasts of `predict_points` before a hierarchy is reconciled."""
        weights = self.compute_method_weights(panel, origins).weights
        forecasts = np.zeros((len(origins), self.horizon.steps, weights.shape[1]))
        for method, method_weights in zip(self.methods, weights.transpose(2, 0, 1), strict=True):
            if (is_used := method_weights.any(axis=1)).any():
                forecasts[is_used] += method_weights[is_used, None] * method.predict_points(
                    panel, origins[is_used], self.horizon, tools
                )
        if (has_no_method := weights.sum(axis=2) == 0).any():
            forecasts = np.where(
                has_no_method[:, None],
                predict_seasonal_naive(panel, origins, self.horizon),
                forecasts,
            )
        return self.bounds.clip_values(forecasts, panel, origins)

    def forecast_naive(self, panel: Panel, origins: np.ndarray) -> np.ndarray:
        """Return the seasonal-naive forecasts from `origins`, within the bounds."""
        return self.bounds.clip_values(
            predict_seasonal_naive(panel, origins, self.horizon), panel, origins
        )

    def forecast_bands(
        self, panel: Panel, origins: np.ndarray, tools: ExecutionContext
    ) -> dict[str, np.ndarray]:
        """Return the point forecasts and quantiles from `origins`, keyed by `columns`."""
        points = self.predict_points(panel, origins, tools)
        grades, is_short, _ = self.compute_method_weights(panel, origins)
        kinds = np.where(mark_total_windows(panel, origins)[:, None], TOTAL_KIND, is_short)
        quantiles = self.intervals.compute_quantiles(points, panel, origins, grades, kinds)
        bounded = self.bounds.clip_values(quantiles, panel, origins)
        return dict(zip(self.columns, [points, *bounded], strict=True))

    def format_method_names(self, method_weights: MethodWeights) -> np.ndarray:
        """Return the (origin, target) names of the methods used, such as `boost+mlp`."""
        combinations, indices = np.unique(
            method_weights.weights.reshape(-1, len(self.methods)) > 0, axis=0, return_inverse=True
        )
        names = [
            "+".join(sorted({self.methods[index].name for index in np.flatnonzero(is_used)}))
            or NAIVE
            for is_used in combinations
        ]
        return np.array(names)[indices].reshape(method_weights.grades.shape)
