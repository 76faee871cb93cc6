"""The functions of `statsforecast_fits`, from statsmodels, which has wheels for every Python."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.forecasting.theta import ThetaModel
from statsmodels.tsa.seasonal import MSTL

from woodlot.forecast.classical.series import MAX_ARIMA_SEASON

_CROSTON_ALPHA = 0.1


def forecast_ets(values: np.ndarray, ends: np.ndarray, steps: int, season: int) -> np.ndarray:
    """Return the forecasts of the ETS form with the lowest AICc."""
    history, errors = values[: ends[0]], ["add", "mul"] if values[: ends[0]].min() > 0 else ["add"]
    if not np.ptp(history):
        return np.repeat(values[ends - 1, None], steps, axis=1)
    forms = [
        {"error": error, "trend": trend, "damped_trend": is_damped, "seasonal": seasonal}
        | {"seasonal_periods": season if seasonal else None}
        for error, (trend, is_damped) in product(
            errors, [(None, False), ("add", False), ("add", True)]
        )
        for seasonal in [None, *[error] * (1 < season <= MAX_ARIMA_SEASON)]
    ]
    # Heuristic initial states leave at most four parameters to optimize.
    fits = [
        (form, ETSModel(history, initialization_method="heuristic", **form).fit(disp=False))
        for form in forms
    ]
    form, fitted = min(fits, key=lambda item: np.nan_to_num(item[1].aicc, nan=np.inf))
    states = {
        f"initial_{name}": getattr(fitted.model, f"initial_{name}")
        for name in ("level", "trend", "seasonal")
    }
    models = (
        ETSModel(values[:end], initialization_method="known", **states, **form) for end in ends
    )
    return np.array([model.smooth(fitted.params).forecast(steps) for model in models])


def forecast_theta(values: np.ndarray, ends: np.ndarray, steps: int, season: int) -> np.ndarray:
    """Return the forecasts of the standard Theta model, which is fitted for each window."""
    models = (ThetaModel(values[:end], period=season, deseasonalize=season > 1) for end in ends)
    return np.array([model.fit().forecast(steps) for model in models])


def forecast_arima(values: np.ndarray, ends: np.ndarray, steps: int, season: int) -> np.ndarray:
    """Return the forecasts of ARIMA(0,1,1), with the seasonal order (0,1,1) if `season` > 1."""
    return _forward_arima(_fit_arima(values[: ends[0]], season, 0, 1), values, ends, steps)


def forecast_auto_arima(
    values: np.ndarray, ends: np.ndarray, steps: int, season: int
) -> np.ndarray:
    """Return the forecasts of the ARIMA(p,1,q) with the lowest AICc, for p and q up to 2."""
    fits = (
        _fit_arima(values[: ends[0]], season, *orders) for orders in product(range(3), repeat=2)
    )
    return _forward_arima(min(fits, key=lambda fitted: fitted.aicc), values, ends, steps)


def forecast_croston(values: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """Return the forecasts of Croston's method: the smoothed size over the smoothed interval."""
    rows = np.flatnonzero(values)
    demands = pd.DataFrame({"size": values[rows], "interval": np.diff(rows, prepend=-1)})
    smoothed = demands.ewm(alpha=_CROSTON_ALPHA, adjust=False).mean()
    rates = np.append(0, smoothed["size"] / smoothed["interval"])
    return np.repeat(rates[np.searchsorted(rows, ends), None], steps, axis=1)


def decompose_seasons(values: np.ndarray, seasons: list[int]) -> np.ndarray:
    """Return the (season, step) seasonal components of `values`, by MSTL."""
    seasonal = MSTL(values, periods=seasons, stl_kwargs={"seasonal_deg": 0}).fit().seasonal
    return np.asarray(seasonal).reshape(len(values), len(seasons)).T


def _fit_arima(history: np.ndarray, season: int, ar_order: int, ma_order: int) -> Any:
    seasonal_order = (0, 1, 1, season) if season > 1 else (0, 0, 0, 0)
    model = ARIMA(history, order=(ar_order, 1, ma_order), seasonal_order=seasonal_order)
    return model.fit(cov_type="none")


def _forward_arima(fitted: Any, values: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    return np.array([fitted.apply(values[:end]).forecast(steps) for end in ends])
