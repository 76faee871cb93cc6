"""mlforecast with LightGBM, and statsforecast, on one thread and at their default settings."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean
from mlforecast.target_transforms import Differences, LocalStandardScaler
from statsforecast.models import MSTL, AutoETS, CrostonClassic

from benchmarks.forecast.panels import HORIZON, Public, compute_retail_scores

_HISTORY = 1344
_FORMS = {
    24: ("h", [*range(1, 25), 48, 168], ["hour", "dayofweek", "dayofyear"]),
    7: ("D", [*range(1, 8), 14, 21, 28], ["dayofweek", "dayofyear"]),
    12: ("MS", [*range(1, 13)], ["month"]),
}


def _create_mlforecast(season: int, transforms: list) -> MLForecast:
    frequency, lags, calendar = _FORMS[season]
    rolling = {
        1: [RollingMean(season, min_samples=1), RollingMean(4 * season, min_samples=1)],
        season: [SeasonalRollingMean(season, 4, min_samples=1)],
    }
    trees = {"prediction": LGBMRegressor(n_jobs=1, verbose=-1, random_state=0)}
    return MLForecast(trees, frequency, lags, rolling, calendar, target_transforms=transforms)


def evaluate_on_public(series: Public) -> dict[str, float]:
    """mlforecast learns from all before the test, and statsforecast is fitted for each window."""
    panel, horizon = series.panel, series.horizon
    season, values = panel.frequency.season, pd.Series(panel.values[:, 0]).ffill()
    rows = pd.DataFrame(
        {"unique_id": 0, "ds": panel.frequency.to_timestamps(panel.positions), "y": values}
    )
    pasts = [
        rows[max(0, origin - _HISTORY) : origin].assign(unique_id=origin)
        for origin in series.origins
    ]
    result = []
    for transforms in ([], [Differences([1])], [Differences([season])]):
        model = _create_mlforecast(season, transforms).fit(rows[: series.test_from])
        forecasts = model.predict(horizon, new_df=pd.concat(pasts))["prediction"]
        result.append(series.compute_mae(forecasts.to_numpy().reshape(-1, horizon)))
    local = MSTL(season_length=[24, 168]) if season == 24 else AutoETS(season_length=season)
    forecasts = [local.forecast(past["y"].to_numpy(), horizon)["mean"] for past in pasts]
    return {"mlforecast": min(result), "statsforecast": series.compute_mae(np.array(forecasts))}


def run_mlforecast_on_retail(frame: pd.DataFrame, scaled: bool = False) -> pd.DataFrame:
    rows = frame.rename(columns={"date": "ds", "sales": "y"})
    rows["unique_id"] = rows.groupby(["store", "item"]).ngroup()
    static_columns, ahead = ["store", "item", "category", "floor"], rows[rows.ahead]
    past = rows.loc[~rows.ahead, ["unique_id", "ds", "y", "promo", *static_columns]]
    model = _create_mlforecast(7, [LocalStandardScaler()] * scaled)
    model.fit(past, static_features=static_columns, dropna=False)
    forecast = model.predict(HORIZON, X_df=ahead[["unique_id", "ds", "promo"]])
    return forecast.merge(ahead).rename(columns={"ds": "date"})


def evaluate_on_retail(frame: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Of each library, the better of two ways for each kind of item."""
    ahead, pasts = frame[frame.ahead], frame[~frame.ahead].groupby(["store", "item"]).sales
    local = [
        np.concatenate([model.forecast(y.to_numpy()[-365:], HORIZON)["mean"] for _, y in pasts])
        for model in (AutoETS(season_length=7), CrostonClassic())
    ]
    ways = {
        "mlforecast": [run_mlforecast_on_retail(frame, scaled) for scaled in (False, True)],
        "statsforecast": [ahead.assign(prediction=forecasts) for forecasts in local],
    }
    result = {}
    for library, forecasts in ways.items():
        scores = pd.DataFrame(
            [compute_retail_scores(frame, peer_forecast) for peer_forecast in forecasts]
        )
        bias = scores["bias"][scores["intermittent"].idxmin()]
        result[library] = scores.min().to_dict() | {"bias": float(bias)}
    return result
