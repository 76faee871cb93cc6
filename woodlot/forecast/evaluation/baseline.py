"""The seasonal-naive forecast: what happened one season ago."""

import numpy as np

from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.panel import Panel


def predict_seasonal_naive(panel: Panel, origins: np.ndarray, horizon: Horizon) -> np.ndarray:
    """Return (origin, step, target) values from one season earlier, else the latest value."""
    repeated = panel.get_past_values(origins, horizon.season)[:, horizon.ahead % horizon.season]
    rows = np.arange(len(panel.values))[:, None]
    latest = np.maximum.accumulate(np.where(np.isnan(panel.values), 0, rows))[origins - 1]
    is_same_series = latest >= panel.starts[panel.series_indices[origins - 1], None]
    last = np.where(is_same_series, np.take_along_axis(panel.values, latest, axis=0), np.nan)
    return np.where(np.isnan(repeated), last[:, None], repeated)


def get_actual_values(panel: Panel, origins: np.ndarray, horizon: Horizon) -> np.ndarray:
    """Return the observed values after `origins`. Filled values are NaN, so metrics skip them."""
    rows = horizon.get_future_rows(origins)
    return np.where(panel.real[rows], panel.values[rows], np.nan)
