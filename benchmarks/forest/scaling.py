"""How woodlot's own time changes with threads, workers and rows, and what a first run costs."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from operator import truediv
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from benchmarks.forest.datasets import generate_synthetic
from benchmarks.forest.measure import measure_best_time

FEATURES, DEPTH, ROUNDS = 28, 16, 9


def _create_settings(trees: int, seed: int = 0) -> Any:
    from woodlot.schemas.stages.forest import ForestSettings

    return ForestSettings(
        trees=trees, max_depth=DEPTH, seed=seed, out_of_bag=False, permutation_importance=False
    )


def _time_alternately(works: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The round with the median ratio. They take turns, so that a slow spell hits both."""
    rounds, gains = [], []
    for _ in range(ROUNDS):
        rounds.append(
            {name: measure_best_time(fit_forest, 1, 1) for name, fit_forest in works.items()}
        )
        gains.append(measure_machine_speedup())
    rounds.sort(key=lambda times: truediv(*times.values()))
    return {**rounds[ROUNDS // 2], "machine": float(np.median(gains))}


def measure_machine_speedup(products: int = 1500) -> float:
    """What a second thread gives to work that shares nothing. Virtual cores may not be whole."""
    square = np.ones((160, 160))

    def multiply(_: int) -> None:
        for _ in range(products):
            square @ square

    def time_threads(count: int) -> float:
        with ThreadPoolExecutor(count) as pool:
            return measure_best_time(lambda: list(pool.map(multiply, range(2))), 1, 1)

    with threadpool_limits(1):
        return time_threads(1) / time_threads(2)


def measure_threads(rows: int, trees: int) -> dict[str, float]:
    from woodlot.executor import ThreadExecutor
    from woodlot.forest.sklearn.in_memory import fit
    from woodlot.schemas.columns import Column
    from woodlot.trees.limits import Bins
    from woodlot.trees.sklearn.binning import build_training_set

    x, y = generate_synthetic(rows, FEATURES)
    columns = [Column(f"x{index}", "number") for index in range(FEATURES)]
    data = build_training_set(x, columns, "y", (0, 1), y, None, Bins(255, 4095), ThreadExecutor())
    return _time_alternately(
        {
            "one": lambda: fit(columns, data, _create_settings(trees), ThreadExecutor(1)),
            "two": lambda: fit(columns, data, _create_settings(trees), ThreadExecutor(2)),
        }
    )


def measure_workers(rows: int, trees: int) -> dict[str, float]:
    """All of `fit` on a table that is already binned. A new seed each time, so none is reused."""
    from woodlot.compute.dask_executor import DaskExecutor
    from woodlot.compute.resources import Resources
    from woodlot.data.load.frames import from_frame
    from woodlot.data.table import Part, Table
    from woodlot.forest.training import ForestLearner
    from woodlot.schemas.cluster import Cluster
    from woodlot.store.artifacts import Store

    x, y = generate_synthetic(rows, FEATURES)
    names = [f"x{index}" for index in range(FEATURES)]
    content, columns = from_frame(pa.table([*x.T.copy(), y], [*names, "y"]))
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        pq.write_table(content, f"{directory}/part.parquet", use_dictionary=False)
        parts = (Part("part.parquet", rows),)
        table = Table(directory, parts, columns, "synthetic", tuple(names), "y", "classify", (0, 1))
        seeds, works = iter(range(1000)), {}
        for name, count in (("one", 1), ("two", 2)):
            cluster = Resources(
                Cluster(kind="local", workers=count, cores=1), [ForestLearner.__module__]
            )
            executor = DaskExecutor(stack.enter_context(cluster).connect().client)

            def fit_forest(count: int = trees, executor: Any = executor) -> None:
                ForestLearner(Store(directory).get_cache_directory).fit(
                    table, _create_settings(count, next(seeds)), executor
                )

            fit_forest(4)
            works[name] = fit_forest
        return _time_alternately(works)


def measure_row_scaling(rows: int, trees: int) -> dict[str, float]:
    from woodlot import ForestClassifier

    x, y = generate_synthetic(10 * rows, FEATURES)
    model = ForestClassifier(trees, max_depth=DEPTH, random_state=0, n_jobs=2)
    return _time_alternately(
        {"one": lambda: model.fit(x[:rows], y[:rows]), "ten": lambda: model.fit(x, y)}
    )


def measure_first_fit(rows: int, trees: int) -> dict[str, float]:
    from woodlot import ForestClassifier

    x, y = generate_synthetic(rows, FEATURES)
    start = time.perf_counter()
    ForestClassifier(trees).fit(x.astype(np.float64), y).predict(x.astype(np.float64))
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(json.dumps(globals()[request.pop("function")](**request)))
