"""Runs woodlot and its peers. Each function returns what results.json keeps of it."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.forecast import panels
from woodlot.forecast.evaluation.backtest import backtest
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.reader import read_series
from woodlot.forecast.training import ForecastTrainer
from woodlot.schemas.stages.forecast import Forecaster, Series

_REPEATS = 3


def create_training(panel: Panel, tools: ExecutionContext, **settings: Any) -> ForecastTrainer:
    return ForecastTrainer(
        Collection.from_panel(panel), Forecaster(series="data", **settings), tools
    )


def evaluate_on_public(
    series: panels.Public, tools: ExecutionContext, model: str
) -> dict[str, Any]:
    """Trained on what mlforecast is: all before the test windows."""
    panel, rows = series.panel, np.array([series.test_from])
    earlier = panel.select_ranges(np.array([0]), rows, rows)
    trained = create_training(earlier, tools, horizon=series.horizon, model=model).run()
    bands = trained.blend.forecast_bands(panel, series.origins, tools)
    future = trained.blend.horizon.get_future_rows(series.origins)
    inside = (bands["lower"] <= panel.values[future]) & (panel.values[future] <= bands["upper"])
    return {
        "error": series.compute_mae(bands["prediction"][..., 0]),
        "naive": series.compute_mae(trained.blend.forecast_naive(panel, series.origins)[..., 0]),
        "coverage": float(inside[panel.real[future]].mean()),
        "kept": "+".join(sorted({method.name for method in trained.blend.methods})),
        "windows": len(series.origins),
    }


def run_all_stages(
    source: str, columns: dict, tools: ExecutionContext, **settings: Any
) -> pd.DataFrame:
    """All that the three stages compute."""
    panel = read_series(Series(source=source, **columns))
    job = create_training(panel, tools, **settings)
    model = job.run()
    backtest(model.backtested, job.task, tools)
    return predict_ahead(model.blend, panel, tools).to_pandas()


def evaluate_on_retail(frame: pd.DataFrame, tools: ExecutionContext, model: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        panels.as_known(frame).to_parquet(source := f"{directory}/shop.parquet")
        settings = {"horizon": panels.HORIZON, "model": model, "quantiles": [0.95]}
        forecast = run_all_stages(source, panels.RETAIL_COLUMNS, tools, **settings)
    both = frame.merge(forecast.assign(date=pd.to_datetime(forecast["date"])))
    fractions = {
        "coverage": both.sales.between(both.lower, both.upper),
        "below 0.95": both.sales <= both["quantile_0.95"],
    }
    result = {
        name: fraction.groupby(both.kind).mean().to_dict() for name, fraction in fractions.items()
    }
    selected_methods = both.groupby("kind").method.agg(lambda names: names.mode()[0]).to_dict()
    return panels.compute_retail_scores(frame, forecast) | result | {"kept": selected_methods}


def measure_speed(tools: ExecutionContext) -> list[dict[str, Any]]:
    """From a Parquet file to the forecast. The two take turns, after a run that is not counted."""
    from benchmarks.forecast import peers

    result = []
    for stores, items, days in ((4, 50, 365), (12, 50, 730), (40, 50, 1095)):
        frame = panels.generate_retail(stores, items, days)
        with tempfile.TemporaryDirectory() as directory:
            panels.as_known(frame).to_parquet(woodlot_path := f"{directory}/known.parquet")
            frame.to_parquet(peer_path := f"{directory}/whole.parquet")
            runs: dict[str, Callable[[], pd.DataFrame]] = {
                "woodlot": lambda source=woodlot_path: run_all_stages(
                    source, panels.RETAIL_COLUMNS, tools, horizon=panels.HORIZON, model="boost"
                ),
                "mlforecast": lambda path=peer_path: peers.run_mlforecast_on_retail(
                    pd.read_parquet(path)
                ),
            }
            errors = {
                name: panels.compute_retail_scores(frame, run()) for name, run in runs.items()
            }
            turns = [{name: _time_run(run) for name, run in runs.items()} for _ in range(_REPEATS)]
        sides = {
            name: {"seconds": statistics.median(x[name] for x in turns), **errors[name]}
            for name in runs
        }
        result.append({"series": stores * items, "rows": int((~frame.ahead).sum()), **sides})
    return result


def _time_run(run: Callable[[], Any]) -> float:
    started = time.process_time()
    run()
    return time.process_time() - started


def measure_airline_coverage(data: Path, tools: ExecutionContext) -> float:
    """As its backtest reports it, with the default settings."""
    series = panels.Public.read(data, "airline-passengers")
    job = create_training(series.panel, tools, horizon=series.horizon)
    return backtest(job.run().backtested, job.task, tools).metrics["coverage"]
