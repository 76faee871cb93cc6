"""Tables outside TabArena, which show whether the defaults hold elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tabular.tabarena import Task

TWEETS = "airline-tweets"
_TABLES = {
    "adult": ("adult/adult.data.gz", "binary", "target", []),
    "titanic": ("titanic/titanic.csv", "binary", "survived", []),
    "car-insurance": ("car-insurance/datacar.csv.gz", "binary", "clm", ["numclaims", "claimcst0"]),
    "penguins": ("penguins/penguins.csv", "multiclass", "species", []),
    "bike-sharing": ("bike-sharing/hour.csv", "regression", "cnt", ["casual", "registered"]),
    "flights-30k": ("flights-3m/flights-3m.parquet", "regression", "delay", []),
    TWEETS: ("airline-tweets/tweets.csv.gz", "multiclass", "airline_sentiment", []),
}
"""The file, the problem type, the target, and the columns that give it away."""
NAMES = list(_TABLES)


def load_task(data_directory: Path, name: str) -> Task:
    """Returns the table `name`, with a random third of its rows to test on."""
    file, problem_type, target, leaking = _TABLES[name]
    if file.endswith(".parquet"):
        frame = pd.read_parquet(data_directory / file)[::100]
    else:
        frame = pd.read_csv(data_directory / file, skipinitialspace=True).drop(columns=leaking)
    is_test = np.random.default_rng(0).random(len(frame)) < 1 / 3
    return Task.from_frame(name, problem_type, frame, target, is_test)
