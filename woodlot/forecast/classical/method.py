"""A classical method. It is fitted when a series is forecast, so a model stores only its name."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.forecast import installed
from woodlot.forecast.boosted.features import count_steps_in_days
from woodlot.forecast.classical.series import SeriesForecaster
from woodlot.forecast.evaluation.baseline import predict_seasonal_naive
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.series.frequency import DAY
from woodlot.forecast.series.panel import Panel

TITLES = {
    "theta": "the Theta method",
    "ets": "exponential smoothing",
    "arima": "ARIMA",
    "mstl": "MSTL",
    "croston": "Croston's method",
}
_MIN_STEPS = {"theta": 5, "ets": 10, "arima": 5, "mstl": 10, "croston": 2}


@dataclass(frozen=True)
class ClassicalMethod:
    name: str
    search_orders: bool = False
    """Whether ARIMA searches for each series' orders, which takes about 30 times as long."""
    library: str = "statsforecast"
    """It is stored, because the other library gives other forecasts."""

    @property
    def summary(self) -> str:
        return TITLES[self.name]

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def required_steps(self) -> int:
        return _MIN_STEPS[self.name]

    @property
    def future(self) -> Sequence[str]:
        return ()

    def predict_points(
        self, panel: Panel, origins: np.ndarray, horizon: Horizon, tools: ExecutionContext
    ) -> np.ndarray:
        """Fit each series, and return its (origin, step, target) forecasts from `origins`."""
        installed.require(self.library)
        week = count_steps_in_days(panel, 7) if panel.frequency.is_shorter_than(DAY) else 0
        seasons = [horizon.season, *[week] * (week > horizon.season)]
        forecaster = SeriesForecaster(
            self.name, horizon.reach, seasons, self.search_orders, self.library
        )
        series_indices, items = panel.series_indices[origins - 1], []
        for series_origins in np.split(origins, np.flatnonzero(np.diff(series_indices)) + 1):
            start = max(
                panel.starts[panel.series_indices[series_origins[0] - 1]],
                series_origins[0] - forecaster.max_history,
            )
            # Forward-fill outages, which preserves the seasonal phase.
            values = (
                pd.DataFrame(panel.values[start : series_origins[-1]]).ffill().bfill().to_numpy()
            )
            items.append((values, series_origins - start))
        boundaries = np.linspace(0, len(items), min(len(items), 4 * tools.executor.threads) + 1)
        groups = [items[low:high] for low, high in pairwise(boundaries.astype(int))]
        forecasts = np.concatenate(list(tools.executor.map(forecaster.forecast_all, groups)))
        forecasts = forecasts[:, horizon.skip :]
        # For example, a multiplicative form breaks down if a zero follows the fitted steps.
        is_finite = np.isfinite(forecasts)
        if len(failed := np.unique(series_indices[~is_finite.all(axis=(1, 2))])):
            names = format_list([panel.names[index] for index in failed])
            notices.note(
                "not_fitted",
                f"Where {self.name} could not be fitted, it gives the seasonal-naive forecast"
                + (f": {names}." if panel.spec.series else "."),
            )
        return np.where(is_finite, forecasts, predict_seasonal_naive(panel, origins, horizon))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. The method has no trained state."""
        defaults = vars(ClassicalMethod(self.name))
        return {key: value for key, value in vars(self).items() if value != defaults[key]}

    def save(self, directory: str) -> None:
        """Write nothing: the method has no files."""

    @classmethod
    def load(cls, stored: dict[str, Any], directory: str) -> Self:
        """Return the method that `stored` names."""
        return cls(**stored)
