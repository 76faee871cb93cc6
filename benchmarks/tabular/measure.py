"""One method on one table, on one thread."""

import itertools
import json
import time
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from benchmarks.tabular import methods, other_tables, tabarena
from benchmarks.tabular.tabarena import Task
from woodlot.serve.handler import PredictionHandler
from woodlot.serve.loaded_model import LoadedModel, Options
from woodlot.serve.metrics import Metrics

_SERVED_ROWS = 200


@cache
def warm_up(method: str) -> None:
    """Loads or compiles the kernels, and makes the imports, so that they are not timed."""
    numbers = np.random.default_rng(0).normal(size=(2, 400))
    frame = pd.DataFrame({"a": numbers[0], "b": numbers[1], "c": list("abcd") * 100})
    targets = {"regression": numbers.sum(axis=0), "binary": numbers.sum(axis=0) > 0}
    for problem_type, y in {**targets, "multiclass": numbers[0].round().clip(-1, 1)}.items():
        task = Task.from_frame("", problem_type, frame.assign(y=y), "y", np.arange(400) >= 200)
        run_method({"best": "standard"}.get(method, method), task)


def run_method(method: str, task: Task) -> tuple[np.ndarray, Any]:
    """Returns the test predictions, and woodlot's model if `method` has one."""
    if method != methods.REFERENCE:
        estimator = methods.fit_woodlot(method, task)
        predict = getattr(estimator, "predict_proba", estimator.predict)
        return predict(task.x_test), estimator.model_
    if task.name != other_tables.TWEETS:
        return methods.run_lightgbm(task), None
    words, others = (
        TfidfVectorizer(ngram_range=(1, 2), min_df=2),
        OneHotEncoder(handle_unknown="ignore"),
    )
    words.fit(task.x_train["text"])
    others.fit(task.x_train.drop(columns="text"))
    x_train, x_test = (
        sparse.hstack([words.transform(x["text"]), others.transform(x.drop(columns="text"))], "csr")
        for x in (task.x_train, task.x_test)
    )
    return methods.fit_lightgbm_bag(x_train, task.y_train, x_test, task.problem_type), None


def measure_served_row(model: Any, rows: pd.DataFrame) -> float:
    """Returns the CPU seconds from a one-row request's body to its response's, in the server."""
    handler = PredictionHandler(Options(), Metrics(bool), None)
    loaded = LoadedModel.from_model(model, "1", Options())
    records = json.loads(rows[:_SERVED_ROWS].to_json(orient="records", date_format="iso"))
    bodies = [json.dumps({"instances": [record]}).encode() for record in records]
    started = time.process_time()
    responses = [handler(loaded, body) for body in bodies]
    seconds = (time.process_time() - started) / len(bodies)
    for _, response in itertools.filterfalse(lambda item: item[0] == 200, responses):
        raise RuntimeError(response.decode())
    return seconds


def measure(data_directory: Path, name: str, method: str) -> dict[str, float]:
    """Returns the test error, the CPU seconds to fit and predict, and those of a served row."""
    warnings.simplefilter("ignore")
    source = other_tables if name in other_tables.NAMES else tabarena
    task = source.load_task(data_directory, name)
    warm_up(method)
    started = time.process_time()
    predictions, model = run_method(method, task)
    result = {"seconds": time.process_time() - started, "error": task.compute_error(predictions)}
    if method == "standard":
        result["served_seconds"] = measure_served_row(model, task.x_test)
    return result
