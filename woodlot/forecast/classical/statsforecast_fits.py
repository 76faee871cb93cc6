"""The classical methods, from statsforecast.

Each function fits a model to `values[: ends[0]]`, and returns the (window, step) forecasts of
`steps` steps after each of `ends`. The later values update only the model's states.
"""

import numpy as np
from statsforecast import ets, models


def forecast_ets(values: np.ndarray, ends: np.ndarray, steps: int, season: int) -> np.ndarray:
    """Return the forecasts of the ETS form with the lowest AICc."""
    fitted = models.AutoETS(season_length=season).fit(values[: ends[0]]).model_
    filtered = ets.forward_ets(fitted, values)
    states = (filtered | {"states": filtered["states"][: end + 1]} for end in ends)
    return np.array([ets.forecast_ets(state, steps)["mean"] for state in states])


def forecast_theta(values: np.ndarray, ends: np.ndarray, steps: int, season: int) -> np.ndarray:
    """Return the forecasts of the dynamic optimized Theta model."""
    return _fit_and_forward(models.DynamicOptimizedTheta(season), values, ends, steps)


def forecast_arima(values: np.ndarray, ends: np.ndarray, steps: int, season: int) -> np.ndarray:
    """Return the forecasts of ARIMA(0,1,1), with the seasonal order (0,1,1) if `season` > 1."""
    model = models.ARIMA((0, 1, 1), season, (0, 1, 1) if season > 1 else (0, 0, 0))
    return _fit_and_forward(model, values, ends, steps)


def forecast_auto_arima(
    values: np.ndarray, ends: np.ndarray, steps: int, season: int
) -> np.ndarray:
    """Return the forecasts of the ARIMA orders that a stepwise search selects."""
    return _fit_and_forward(models.AutoARIMA(season_length=season), values, ends, steps)


def forecast_croston(values: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """Return the forecasts of Croston's method, which has no parameter to fit."""
    model = models.CrostonClassic()
    return np.array([model.forecast(values[:end], steps)["mean"] for end in ends])


def decompose_seasons(values: np.ndarray, seasons: list[int]) -> np.ndarray:
    """Return the (season, step) seasonal components of `values`, by MSTL."""
    return np.asarray(models.mstl(values, seasons).filter(like="seasonal")).T


def _fit_and_forward(
    model: "models._TS", values: np.ndarray, ends: np.ndarray, steps: int
) -> np.ndarray:
    first = model.fit(values[: ends[0]]).predict(steps)["mean"]
    return np.array([first, *(model.forward(values[:end], steps)["mean"] for end in ends[1:])])
