"""Small generated series, and short ways to train on them."""

import numpy as np
import pandas as pd

from woodlot.forecast.evaluation.backtest import backtest
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.training import ForecastTrainer
from woodlot.schemas.stages.forecast import Forecaster

QUICK = {"horizon": 4, "candidates": "network", "in_chunk_len": 16, "anchor": "window"}
QUICK |= {"max_epochs": 2, "refit": False}


def make_weekly_series(rows=200, freq="D", start="2020-01-01", seed=0):
    """A cycle of seven steps around 100, with noise."""
    noise = np.random.default_rng(seed).normal(0, 1, rows)
    values = 100 + 10 * np.sin(2 * np.pi * np.arange(rows) / 7) + noise
    dates = pd.date_range(start, periods=rows, freq=freq)
    return pd.DataFrame({"date": dates, "y": values.round(3)})


def create_quick_training(panel, paddle=None, **settings):
    """Of a small network."""
    return create_training(panel, paddle, **QUICK | settings)


def create_training(series, paddle=None, **settings):
    """With no `paddle`, starting one is an error."""
    series = series if isinstance(series, Collection) else Collection.from_panel(series)
    return ForecastTrainer(series, Forecaster(series="data", **settings), ExecutionContext(paddle))


def train_boosted(series, horizon=7, **settings):
    return create_training(series, model="boost", horizon=horizon, **settings).run()


def predict_frame(model, panel, paddle=None):
    return predict_ahead(model.blend, panel, ExecutionContext(paddle)).to_pandas()


def run_backtest(model, trained):
    return backtest(model.backtested, trained.task, trained.tools)


def join_messages(emitted, code):
    return " ".join(notice.message for notice in emitted if notice.code == code)
