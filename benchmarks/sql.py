"""The sql stage beside DuckDB alone, on a join and aggregate; and the cost of deriving one row.

    python -m benchmarks.sql [--rows 30000000] [--threads 2] [--memory 3GB] [--repeats 3]

The stage runs on a Dask worker with that memory limit, from its stored tables to its own, checked,
profiled and digested. DuckDB reads the same files, with as many threads and the same room, and
writes one Parquet file in any order. The two take turns in the same worker, after a warm-up.
"""

import argparse
import os
import platform
import statistics
import tempfile
import threading
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from woodlot import notices
from woodlot.compute.dask_executor import open_worker_executor
from woodlot.compute.resources import Resources
from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import from_frame, with_derived
from woodlot.data.load.loader import load
from woodlot.data.sql import execution
from woodlot.executor import ThreadExecutor
from woodlot.schemas.cluster import Cluster
from woodlot.schemas.stages.load import Load
from woodlot.schemas.stages.sql import Sql

QUERY = """
SELECT customer, region, age, churned, count(*) AS orders, sum(amount) AS spent,
       avg(amount) AS usual, max(amount) AS most, sum(items) AS items, max(day) AS latest
FROM o JOIN c USING (customer)
GROUP BY ALL
"""
DERIVE = {
    "ratio": "debt / income",
    "large": "ln(1 + debt) > 8",
    "area": "upper(left(city, 2))",
    "month": "month(day)",
}


def make_tables(directory, rows, threads):
    random, people = np.random.default_rng(0), rows // 30
    os.makedirs(f"{directory}/orders")
    for first in range(0, rows, 500_000):
        count = min(500_000, rows - first)
        orders = {
            "customer": random.integers(0, people, count),
            "amount": random.lognormal(3, 1, count).round(2),
            "items": random.integers(1, 9, count),
            "day": (19_000 + random.integers(0, 730, count)).astype("datetime64[D]"),
        }
        pq.write_table(
            pa.table(orders), f"{directory}/orders/{first}.parquet", use_dictionary=False
        )
    customers = {
        "customer": random.permutation(people),
        "region": np.char.add("region ", random.integers(0, 50, people).astype(str)),
        "age": random.integers(18, 90, people),
        "churned": random.random(people) < 0.2,
    }
    pq.write_table(pa.table(customers), f"{directory}/customers")
    with notices.collect():
        return {
            name[0]: load(
                Load(source=f"{directory}/{name}"),
                f"{directory}/{name[0]}",
                ThreadExecutor(threads),
            )
            for name in ("orders", "customers")
        }


def run_woodlot_query(tables, directory, executor):
    names = {name: name for name in tables}
    settings = Sql(tables=names, query=QUERY, target="churned", id="customer")
    with notices.collect():
        return execution.run_query(settings, tables, directory, executor)[0].table.digest


def run_duckdb_query(tables, directory, executor):
    import duckdb

    threads, memory = execution.get_worker_resources(executor)
    config = {
        "threads": threads,
        "memory_limit": f"{memory}B",
        "temp_directory": f"{directory}/spill",
    }
    config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=config) as connection:
        for name, table in tables.items():
            connection.read_parquet(table.addresses).create_view(name)
        connection.sql(QUERY).write_parquet(f"{directory}/result.parquet")


def measure(tool, tables, directory):
    """On the worker."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.05):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    with (
        open_worker_executor() as executor,
        tempfile.TemporaryDirectory(dir=directory) as run_directory,
    ):
        started, cpu = time.perf_counter(), time.process_time()
        digest = {"woodlot": run_woodlot_query, "DuckDB": run_duckdb_query}[tool](
            tables, run_directory, executor
        )
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    done.set()
    return {"seconds": seconds, "cpu": cpu, "megabytes": peak[0] / 1e6, "digest": digest}


def measure_single_row():
    """Milliseconds of CPU that the expressions add to reading a row."""
    rows = {"debt": [9e3, 5.0], "income": [41e3, 7.0], "city": ["Oslo", "Bern"]}
    rows = pa.table({**rows, "day": np.array(["2024-01-05", "2024-03-09"], "datetime64[us]")})
    table, columns = from_frame(rows)

    def time_reads(input_columns):
        InputSpec(input_columns).read(rows[:1])
        started = time.process_time()
        for _ in range(1000):
            InputSpec(input_columns).read(rows[:1])
        return time.process_time() - started

    for count in (1, len(DERIVE)):
        deriving = with_derived(table, table, columns, dict(list(DERIVE.items())[:count]))[1]
        extra = statistics.median(time_reads(deriving) - time_reads(columns) for _ in range(3))
        print(f"deriving {count} of one row's columns: {extra:.2f} ms of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", default="3GB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    measure_single_row()
    cluster = Cluster(kind="local", workers=1, cores=options.threads, memory=options.memory)
    runs = {"DuckDB": [], "woodlot": []}
    with (
        tempfile.TemporaryDirectory() as directory,
        Resources(cluster, ["woodlot.tasks.preload"]) as resources,
    ):
        client = resources.connect().client
        small = make_tables(f"{directory}/small", 30_000, 1)
        tables = make_tables(f"{directory}/large", options.rows, options.threads)
        for inputs in (small, *[tables] * options.repeats):
            for tool, results in runs.items():
                results.append(client.submit(measure, tool, inputs, directory, pure=False).result())
    print(
        f"{options.rows:,} orders of {tables['c'].rows:,} customers; a worker of {options.memory} "
        f"and {options.threads} threads on {platform.machine()}; median of {options.repeats}"
    )
    medians = {}
    for tool, (_, *results) in runs.items():
        seconds, cpu = (statistics.median(r[key] for r in results) for key in ("seconds", "cpu"))
        peak = max(run["megabytes"] for run in results)
        print(f"{tool:8}{seconds:7.2f} s{cpu:7.2f} s CPU{peak:7.0f} MB at the worker's peak")
        medians[tool] = np.array([seconds, cpu])
    wall, cpu = medians["woodlot"] / medians["DuckDB"]
    print(f"time over DuckDB's: {wall:.2f} ({cpu:.2f} in CPU time; the target is at most 1.5)")
    print(f"different tables in these runs: {len({r['digest'] for r in runs['woodlot'][1:]})}")


if __name__ == "__main__":
    main()
