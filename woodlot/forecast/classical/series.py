"""Forecasts single series with a classical method, from one or many origins."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np

_FITTED_STEPS, _FITTED_SEASONS = 400, 30
_MSTL_FITTED_CYCLES, _MSTL_REFIT_CYCLES = 8, 4
MAX_ARIMA_SEASON = 24
"""A longer season makes the state so large that one fit takes minutes."""


@dataclass(frozen=True)
class SeriesForecaster:
    name: str
    steps: int
    seasons: Sequence[int]
    """The season, then any longer cycle for MSTL."""
    search_orders: bool
    library: str

    @property
    def max_history(self) -> int:
        """The most steps that a model is fitted to."""
        cycles = _MSTL_FITTED_CYCLES * self.seasons[-1] * (self.name == "mstl")
        return max(_FITTED_STEPS, _FITTED_SEASONS * self.seasons[0], cycles)

    def forecast_all(self, items: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return (window, step, target) forecasts for `items`, with NaN where a fit fails.

        Each item has a series' (row, target) values, and the rows at which its windows start.
        """
        library = import_module(f"woodlot.forecast.classical.{self.library}_fits")
        with warnings.catch_warnings(action="ignore"):
            forecasts = [
                np.stack([self._forecast_column(library, column, ends) for column in values.T], -1)
                for values, ends in items
            ]
        return np.concatenate(forecasts)

    def _forecast_column(
        self, library: ModuleType, values: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Refit periodically, unless one pass of the method gives the states of all windows."""
        refit_interval = {
            "ets": len(values),
            "croston": len(values),
            "mstl": _MSTL_REFIT_CYCLES * self.seasons[-1],
        }.get(self.name, self.max_history)
        forecasts = []
        for block in np.split(
            ends, np.flatnonzero(np.diff((ends - ends[0]) // refit_interval)) + 1
        ):
            start = max(block[0] - self.max_history, 0)
            try:
                forecasts.append(
                    self._forecast_block(library, values[start : block[-1]].copy(), block - start)
                )
            except Exception:  # statsforecast raises a bare Exception if no model can be fitted.
                forecasts.append(np.full((len(block), self.steps), np.nan))
        return np.concatenate(forecasts)

    def _forecast_block(
        self, library: ModuleType, values: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        season = self.seasons[0] if ends[0] >= 2 * self.seasons[0] else 1
        if self.name == "croston":
            return np.asarray(library.forecast_croston(values, ends, self.steps))
        if self.name == "ets":
            return np.asarray(library.forecast_ets(values, ends, self.steps, season))
        if not np.ptp(values[: ends[0]]):  # A constant has no likelihood to maximize.
            return np.repeat(values[ends - 1, None], self.steps, axis=1)
        if self.name == "theta":
            return np.asarray(library.forecast_theta(values, ends, self.steps, season))
        rows, future_rows = np.arange(ends[-1] + self.steps), ends[:, None] + np.arange(self.steps)
        if self.name == "mstl":
            seasonal = self._extend_seasonal_components(library, values[: ends[0]], rows)
            adjusted = library.forecast_ets(values - seasonal[: len(values)], ends, self.steps, 1)
            return np.asarray(adjusted + seasonal[future_rows])
        season = season if season <= MAX_ARIMA_SEASON else 1
        if self.search_orders:
            return np.asarray(library.forecast_auto_arima(values, ends, self.steps, season))
        # A seasonal difference already continues the trend. Otherwise the drift is the mean step.
        drift = rows * (season == 1) * (values[ends[0] - 1] - values[0]) / (ends[0] - 1)
        detrended = library.forecast_arima(values - drift[: len(values)], ends, self.steps, season)
        return np.asarray(detrended + drift[future_rows])

    def _extend_seasonal_components(
        self, library: ModuleType, values: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Return the sum of the seasonal components at `rows`, repeating the last cycles."""
        total, length = np.zeros(len(rows)), len(values)
        if seasons := [season for season in self.seasons if 1 < season <= length // 2]:
            components = library.decompose_seasons(values, seasons)
            for season, component in zip(seasons, components, strict=True):
                last_cycle_rows = length - season + (rows - length) % season
                total += component[np.where(rows < length, rows, last_cycle_rows)]
        return total
