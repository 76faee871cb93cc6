"""Each library with its rows loaded, as a function from passes to weights and an intercept."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from sklearn.linear_model import LogisticRegression, SGDClassifier

from benchmarks.linear.clicks import FIELDS, L2, Clicks
from benchmarks.linear.harness import load_table, start_two_workers, train_model

Fit = Callable[[int], tuple[np.ndarray, float]]


def _write_spark_vectors(data: Clicks) -> str:
    """Two Parquet files of Spark's own sparse vectors, which it loads far sooner than text."""
    directory = data.scratch / "vectors"
    directory.mkdir()
    for half in (0, 1):
        indices = data.indices[half::2]
        starts = np.arange(len(indices) + 1, dtype=np.int32) * FIELDS
        fields = {
            "type": np.zeros(len(indices), np.int8),
            "size": np.full(len(indices), data.features, np.int32),
            "indices": pa.ListArray.from_arrays(starts, indices.ravel()),
            "values": pa.ListArray.from_arrays(starts, np.ones(indices.size)),
        }
        vectors = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        rows = pa.table({"label": data.labels[half::2].astype(float), "features": vectors})
        pq.write_table(rows, directory / f"{half}.parquet")
    return str(directory)


@contextmanager
def open_spark_fitter(data: Clicks) -> Iterator[Fit]:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.ml.classification import LogisticRegression as SparkRegression
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.sql.files.minPartitionNum": "2",
        "spark.local.dir": str(data.scratch),
        "spark.sql.warehouse.dir": str(data.scratch / "warehouse"),
    }
    with SparkSession.builder.master("local[2]").config(map=options).getOrCreate() as session:
        schema = StructType().add("label", "double").add("features", VectorUDT())
        rows = session.read.schema(schema).parquet(_write_spark_vectors(data)).coalesce(2).cache()
        rows.count()

        def fit(passes: int) -> tuple[np.ndarray, float]:
            penalty = {"regParam": L2 / data.rows, "standardization": False}
            model = SparkRegression(maxIter=passes, tol=0, **penalty).fit(rows)
            return model.coefficients.toArray(), model.intercept

        SparkRegression(maxIter=1).fit(rows.limit(20_000))
        yield fit


@contextmanager
def open_woodlot_fitter(data: Clicks) -> Iterator[Callable[[str], Fit]]:
    with start_two_workers() as executor:
        table = load_table(data.path, data.scratch, executor)

        def fit(solver: str, passes: int) -> tuple[np.ndarray, float]:
            model = train_model(table, data.scratch, executor, solver=solver, l2=L2, epochs=passes)
            keys = np.arange(1, data.features + 1, dtype=np.uint64)
            return model.weights.look_up(keys)[0][:, 0], model.intercepts[0]

        yield lambda solver: lambda passes: fit(solver, passes)


def create_scikit_learn_fitter(data: Clicks) -> Callable[[str], Fit]:
    starts = np.arange(data.rows + 1, dtype=np.int32) * FIELDS
    entries = (np.ones(data.indices.size), data.indices.ravel(), starts)
    matrix = scipy.sparse.csr_array(entries, (data.rows, data.features))

    def fit(solver: str, passes: int) -> tuple[np.ndarray, float]:
        common = {"max_iter": passes, "random_state": 0}
        if solver == "averaged SGD":  # The best of six settings tried on these rows.
            rate = {"learning_rate": "constant", "eta0": 0.1, "average": True, "tol": None}
            model = SGDClassifier("log_loss", alpha=L2 / data.rows, **rate, **common)
        else:
            dual = solver == "liblinear"
            model = LogisticRegression(C=1 / L2, solver=solver, dual=dual, tol=1e-7, **common)
        model.fit(matrix, data.labels)
        return model.coef_[0], float(model.intercept_[0])

    return lambda solver: lambda passes: fit(solver, passes)
