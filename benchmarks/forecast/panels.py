"""What is forecast: six public series, and shops that are made up from a seed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Series

PUBLIC = {
    "ETTh1 (OT)": ("ett/ETTh1.csv", "date", "OT", 24),
    "WTH": ("wth/WTH.csv", "date", "WetBulbCelsius", 24),
    "pjm": ("pjm/PJME_hourly.csv.gz", "Datetime", "PJME_MW", 24),
    "daily-min-temperatures": ("daily-min-temperatures", "Date", "Temp", 7),
    "bike-sharing": ("bike-sharing/hour.csv", ["dteday", "hr"], "cnt", 24),
    "airline-passengers": ("air-passengers", "Month", "Passengers", 12),
}
KINDS = ("regular", "short", "new", "intermittent")
HORIZON = 28
RETAIL_COLUMNS = {
    "time": "date",
    "target": "sales",
    "series": ["store", "item"],
    "known": "promo",
    "static": ["category", "floor"],
}
_MOST_WINDOWS = 150
_UNBROKEN = {24: 168, 7: 28, 12: 24}


@dataclass(frozen=True)
class Public:
    """A series, and an even sample of the windows in its last fifth."""

    panel: Panel
    horizon: int
    test_from: int
    """As a row."""
    origins: np.ndarray

    @classmethod
    def read(cls, data: Path, name: str) -> "Public":
        path, time, target, horizon = PUBLIC[name]
        panel = read_series(Series(source=str(data / path), time=time, target=target, gaps="fill"))
        rows = np.flatnonzero(~np.isnan(panel.values[:, 0]))
        start, before = int(rows[-round(len(rows) * 0.2)]), _UNBROKEN[panel.frequency.season]
        origins = np.arange(start, len(panel.values))
        origins = origins[panel.mark_complete_windows(origins, before, horizon)]
        if len(disjoint_origins := origins[(origins - start) % horizon == 0]) >= 20:
            origins = disjoint_origins
        stride = -(-len(origins) // _MOST_WINDOWS)
        return cls(panel, horizon, start, origins[:: stride + (stride % 7 == 0)])

    def compute_mae(self, forecasts: np.ndarray) -> float:
        rows = self.origins[:, None] + np.arange(self.horizon)
        return float(
            np.abs(forecasts - self.panel.values[rows, 0])[self.panel.real[rows, 0]].mean()
        )


def generate_retail(
    stores: int = 12,
    items: int = 50,
    days: int = 730,
    seed: int = 0,
    fractions: tuple[float, ...] = (0.4, 0.15, 0.15, 0.3),
) -> pd.DataFrame:
    """Daily sales, with `HORIZON` more days that are `ahead`. `fractions` are those of `KINDS`.

    Categories have their own weeks, years and response to promotions. Levels drift, and counts
    are overdispersed. A short series has 60 days of history, and a new one 10.
    """
    random, length, count = np.random.default_rng(seed), days + HORIZON, stores * items
    dates = pd.date_range("2022-01-01", periods=length)
    store, item = np.divmod(np.arange(count), items)
    category, floor = random.integers(6, size=items)[item], random.uniform(0.5, 2, stores)[store]
    kind = random.choice(KINDS, count, p=fractions)
    level = np.where(
        kind == "intermittent",
        np.exp(random.uniform(np.log(0.05), np.log(0.7), count)),
        np.exp(random.uniform(1.5, 4.5, items)[item] + random.normal(0, 0.2, count)) * floor,
    )
    week = np.exp(random.normal(0, 0.12, (6, 7)) + 0.2 * (np.arange(7) >= 4))[:, dates.day_of_week]
    angle = 2 * np.pi * (np.arange(length) / 365.25 + random.random((6, 1)))
    year = np.exp(random.uniform(0.05, 0.25, (6, 1)) * np.sin(angle))
    drift = np.exp(random.normal(0, 0.01, (count, length)).cumsum(axis=1))
    weeks = (np.arange(length) + random.integers(5, size=(count, 1))) // 5
    promo = np.take_along_axis(random.random((count, length // 5 + 2)) < 0.15, weeks, axis=1)
    lift = 1 + random.uniform(0.2, 1, 6)[category, None] * promo
    mean = level[:, None] * (week * year)[category] * drift * lift
    sales = random.poisson(mean * random.gamma(25, 1 / 25, mean.shape))
    begins = days - np.select([kind == "short", kind == "new"], [60, 10], days)
    series, day = np.nonzero(np.arange(length) >= begins[:, None])

    def build_names(prefix: str, numbers: np.ndarray) -> pd.Categorical:
        names = [f"{prefix} {number:03}" for number in range(numbers.max() + 1)]
        return pd.Categorical.from_codes(numbers[series], names)

    return pd.DataFrame(
        {
            "store": build_names("store", store),
            "item": build_names("item", item),
            "date": dates[day],
            "sales": sales[series, day].astype(float),
            "promo": promo[series, day].astype(np.int8),
            "category": build_names("category", category),
            "floor": (1000 * floor).round()[series],
            "kind": pd.Categorical(kind).take(series),
            "ahead": day >= days,
        }
    )


def as_known(frame: pd.DataFrame) -> pd.DataFrame:
    """What the shop has before the days ahead: their promotions, but no sales."""
    return frame.assign(sales=frame.sales.mask(frame.ahead)).drop(columns=["kind", "ahead"])


def compute_retail_scores(frame: pd.DataFrame, forecast: pd.DataFrame) -> dict[str, float]:
    """MAE by kind of item; for the intermittent, RMSSE and bias."""
    keys = ["store", "item"]
    forecast = forecast[[*keys, "prediction"]].assign(date=pd.to_datetime(forecast["date"]))
    both = frame[frame.ahead].merge(forecast, validate="1:1")
    assert len(both) == frame.ahead.sum()
    both["error"] = both.prediction - both.sales
    scores = both.error.abs().groupby(both.kind).mean().to_dict()
    slow, past = both[both.kind == "intermittent"], frame[~frame.ahead]
    unit = (past.groupby(keys).sales.diff() ** 2).groupby([past.store, past["item"]]).mean()
    squared = (slow.error**2).groupby([slow.store, slow["item"]]).mean()
    scores["intermittent"] = np.sqrt(squared / unit).mean()
    scores["bias"] = slow.error.sum() / slow.sales.sum()
    return {name: float(value) for name, value in scores.items()}


def generate_stores(count: int, days: int = 365, horizon: int = 14) -> pd.DataFrame:
    """Daily sales of very different sizes. A promotion adds half; `usual` is the mean without."""
    random = np.random.default_rng(0)
    dates = pd.date_range("2023-01-01", periods=days + horizon)
    frames = []
    for store in range(count):
        promoted = random.random(len(dates)) < 0.15
        week = 1 + 0.25 * np.sin(2 * np.pi * (dates.day_of_week + random.integers(7)) / 7)
        baseline = np.exp(random.uniform(3, 7)) * week.to_numpy()
        sales = random.poisson(baseline * (1 + 0.5 * promoted)).astype(float)
        sales[days:] = np.nan
        columns = {"date": dates, "sales": sales, "promo": promoted.astype(int), "usual": baseline}
        frames.append(pd.DataFrame({"store": f"store {store:03}", **columns}))
    return pd.concat(frames, ignore_index=True)


def compute_lifts(frame: pd.DataFrame, forecast: pd.DataFrame) -> pd.Series:
    """By store: the forecast on promoted days over that on others, each relative to the usual."""
    both = forecast.assign(date=pd.to_datetime(forecast["date"])).merge(frame)
    means = (both["prediction"] / both["usual"]).groupby([both["store"], both["promo"]]).mean()
    return (means.unstack()[1] / means.unstack()[0]).dropna() - 1
