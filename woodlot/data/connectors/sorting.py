"""Sorts the rows of Parquet files by all columns from the left, a few files in memory at a time.

It is a sample sort. DuckDB's external sort, given 400 MB, runs out of memory on 600 columns or on
rows of 6 kB.
"""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import parts

_THREADS = 2
_SAMPLES_PER_FILE = 128
_POSITION = "position"
"""The last sort key, so that many equal rows still spread over buckets."""


def sort_rows(addresses: Sequence[str], numeric_text: Collection[str]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the local files `addresses` in order, with temporary files beside them.

    The text columns `numeric_text` are compared as numbers. Nested columns are not compared.
    """

    def read_file(index: int) -> pa.Table:
        rows = parts.read(addresses[index])
        return rows.append_column(_POSITION, pa.array(np.arange(len(rows)) + (index << 32)))

    def sample_file(index: int) -> pa.Table:
        rows = read_file(index)
        count = min(_SAMPLES_PER_FILE, 1 + len(rows) // 16)
        return rows.take(np.random.default_rng(index).integers(len(rows), size=count))

    def write_buckets(index: int) -> str:
        """Write one batch for each bucket: the rows between two consecutive `splitters`."""
        rows = read_file(index)
        order = _argsort(pa.concat_tables([rows, splitters]), numeric_text)
        is_splitter = order >= len(rows)
        bounds = np.flatnonzero(is_splitter) - np.arange(len(splitters))
        ordered = rows.take(order[~is_splitter]).combine_chunks().to_batches()[0]
        with pa.ipc.new_file(path := os.path.join(scratch, str(index)), rows.schema) as writer:
            for start, end in pairwise([0, *bounds, len(rows)]):
                writer.write_batch(ordered.slice(start, end - start))
        return path

    with tempfile.TemporaryDirectory(dir=os.path.dirname(addresses[0])) as scratch:
        file_count = len(addresses)
        with ThreadPoolExecutor(_THREADS) as pool:
            sample = pa.concat_tables(pool.map(sample_file, range(file_count)))
            ranks = np.arange(1, file_count) * len(sample) // file_count
            splitters = sample.take(_argsort(sample, numeric_text)[ranks])
            paths = list(pool.map(write_buckets, range(file_count)))
        for bucket in range(file_count):
            rows = pa.Table.from_batches(_read_batch(path, bucket) for path in paths)
            rows = rows.combine_chunks()
            yield from rows.drop_columns(_POSITION).take(_argsort(rows, numeric_text)).to_batches()


def _read_batch(path: str, index: int) -> pa.RecordBatch:
    with pa.OSFile(path) as file:
        return pa.ipc.open_file(file).get_batch(index)


def _argsort(rows: pa.Table, numeric_text: Collection[str]) -> np.ndarray:
    keys = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if name in numeric_text:
            keys[f"{name} as a number"] = values.cast(pa.float64())
        if not pa.types.is_nested(values.type):
            keys[name] = values
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    return np.asarray(order.to_numpy(), np.int64)
