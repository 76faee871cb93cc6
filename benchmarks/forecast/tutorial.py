"""deployments/weather.yaml beside a plain PaddleTS script."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.paddle import install, runtime
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.series.reader import read_series
from woodlot.forecast.training import ForecastTrainer
from woodlot.schemas.overrides import parse_overrides
from woodlot.tasks.kinds import read_pipeline

HERE = Path(__file__).parent


def run_tutorial_forecasts(data: Path, paddle: runtime.Runtime, epochs: int | None = None):
    """Woodlot's forecast and the script's, each with its seconds of training."""
    source = data / "wth/WTH.csv"
    changes = [f"data.source={source}", *[f"forecaster.max_epochs={epochs}"] * bool(epochs)]
    stages = read_pipeline(
        HERE.parents[1] / "deployments/weather.yaml", parse_overrides(changes)
    ).stages
    panel = read_series(stages["data"])
    assert paddle.device  # Its start is no part of training.
    started = time.perf_counter()
    model = ForecastTrainer(
        Collection.from_panel(panel), stages["forecaster"], ExecutionContext(paddle)
    ).run()
    seconds = time.perf_counter() - started
    script = [sys.executable, HERE / "paddlets_tutorial.py", install.ensure(), source]
    done = subprocess.run(
        [*script, str(stages["forecaster"].max_epochs)],
        env={**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    script_seconds, *script_forecast = map(float, done.stdout.splitlines()[-1].split())
    woodlot_forecast = predict_ahead(model.blend, panel, ExecutionContext(paddle))
    return woodlot_forecast, seconds, np.array(script_forecast), script_seconds
