"""The methods that are timed: each fits a task on one thread, and predicts its test rows."""

from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

import woodlot
from benchmarks.tabular.tabarena import Task

REFERENCE = "lightgbm"
NAMES = (REFERENCE, "forest", "boost", "fast", "standard", "best")


def fit_lightgbm_bag(
    x_train: Any, y_train: np.ndarray, x_test: Any, problem_type: str
) -> np.ndarray:
    """The mean of 8 folds at the rate 0.05, each stopped after 100 rounds without improvement."""
    parameters = {"objective": problem_type, "learning_rate": 0.05, "num_threads": 1, "verbose": -1}
    if problem_type == "multiclass":
        parameters["num_class"] = y_train.max() + 1
    splitter = KFold if problem_type == "regression" else StratifiedKFold
    rows, predictions = lightgbm.Dataset(x_train, y_train, free_raw_data=False), []
    for training, validation in splitter(8, shuffle=True, random_state=0).split(x_train, y_train):
        booster = lightgbm.train(
            parameters,
            rows.subset(training),
            10_000,
            [rows.subset(validation)],
            callbacks=[lightgbm.early_stopping(100, verbose=False)],
        )
        predictions.append(booster.predict(x_test, num_threads=1))
    mean = np.mean(predictions, axis=0)
    return np.column_stack([1 - mean, mean]) if problem_type == "binary" else mean


def run_lightgbm(task: Task) -> np.ndarray:
    frame = pd.concat([task.x_train, task.x_test])
    dates = frame.select_dtypes(["datetime", "datetimetz"]).columns
    text = frame.select_dtypes(["object", "str"]).columns
    frame = frame.astype(dict.fromkeys(text, "category") | dict.fromkeys(dates, "int64"))
    frame.columns, row_count = [f"x{index}" for index in range(frame.shape[1])], len(task.x_train)
    return fit_lightgbm_bag(frame[:row_count], task.y_train, frame[row_count:], task.problem_type)


def fit_woodlot(method: str, task: Task) -> Any:
    """`method` is a family at its defaults, or a quality of `auto`."""
    suffix = "Regressor" if task.problem_type == "regression" else "Classifier"
    if method in ("forest", "boost"):
        estimator = getattr(woodlot, method.title() + suffix)(random_state=0)
    else:
        estimator = getattr(woodlot, "Auto" + suffix)(method, random_state=0)
    return estimator.fit(task.x_train, task.y_train)
