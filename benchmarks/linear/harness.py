"""Writes LIBSVM text, and loads and trains as the stages do."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.compute.dask_executor import DaskExecutor
from woodlot.compute.resources import Resources
from woodlot.data.load.loader import load
from woodlot.data.table import Table
from woodlot.executor import Executor
from woodlot.linear.model import LinearModel
from woodlot.linear.training import LinearLearner
from woodlot.schemas.cluster import Cluster
from woodlot.schemas.stages.linear import LinearSettings
from woodlot.schemas.stages.load import Load


def write_rows(file: IO[bytes], labels: np.ndarray, indices: np.ndarray) -> None:
    """Every value is 1."""
    for offset in range(0, len(labels), 100_000):
        batch_indices = indices[offset : offset + 100_000]
        tokens = pa.array(batch_indices.ravel()).cast(pa.string())
        rows = pc.binary_join(
            pa.ListArray.from_arrays(
                np.arange(len(batch_indices) + 1) * batch_indices.shape[1], tokens
            ),
            ":1 ",
        )
        first = pa.array(labels[offset : offset + 100_000].astype(int)).cast(pa.string())
        lines = pc.binary_join_element_wise(first, " ", rows, ":1\n", "")
        file.write("".join(lines.to_pylist()).encode())


@contextmanager
def start_two_workers() -> Iterator[DaskExecutor]:
    settings = Cluster(kind="local", workers=2, cores=1)
    with Resources(settings, ["woodlot.linear.training"]) as resources:
        yield DaskExecutor(resources.connect().client)


def load_table(source: Path, scratch: Path, executor: Executor, **settings: Any) -> Table:
    return load(Load(source=[str(source)], **settings), str(scratch / uuid.uuid4().hex), executor)


def train_model(table: Table, scratch: Path, executor: Executor, **settings: Any) -> LinearModel:
    directory = str(scratch / uuid.uuid4().hex)
    return LinearLearner(directory, lambda k: str(scratch / k)).fit(
        table, LinearSettings(**settings), executor
    )
