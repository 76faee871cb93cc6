"""Times a `load` from PostgreSQL beside the ADBC driver's own copy of the table to Parquet.

python -m benchmarks.database [--rows 5000000] [--repeats 3]

It starts a server of its own. Each measurement runs in a new process, and leaves out the imports.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi

from tests.connectors import postgresql

_CREATE_TABLE = """
    CREATE UNLOGGED TABLE {name} AS SELECT
        n::bigint AS id,
        (random() * 1e5)::int AS customer,
        timestamptz '2025-01-01' + n * interval '5 s' AS ordered_at,
        (random() * 500)::numeric(10, 2) AS amount,
        1 + (random() * 9)::int AS quantity,
        random() AS discount,
        random() * 30 AS weight,
        CASE WHEN random() < 0.9 THEN random() * 2000 END AS distance,
        (ARRAY['north', 'south', 'east', 'west'])[1 + (random() * 3)::int] AS region,
        'product ' || (random() * 2000)::int AS product,
        random() < 0.5 AS member,
        random() < 0.1 AS returned
    FROM generate_series(1, {rows}) n ORDER BY {order}"""
_TABLES = {"stored in key order": "n", "stored in random order": "md5(n::text)"}


def copy_to_parquet(url: str, table: str, directory: str) -> float:
    started = time.perf_counter()
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        reader = cursor.execute(f"SELECT * FROM {table}").fetch_record_batch()
        with pq.ParquetWriter(f"{directory}/rows.parquet", reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
    return time.perf_counter() - started


def run_load_stage(url: str, table: str, directory: str) -> float:
    """The whole stage: the snapshot, the validation, the profile and the stored artifact."""
    import woodlot.data.load.peek  # noqa: F401
    from woodlot.executor import ThreadExecutor
    from woodlot.flows.planning.plan import Plan
    from woodlot.store.artifacts import Store
    from woodlot.tasks.kinds import read_pipeline

    def load(store_name: str, **settings: str) -> None:
        stage = {"kind": "load", "target": "returned", "id": "id", **settings}
        plan = Plan(read_pipeline({"stages": {"data": stage}}), Store(f"{directory}/{store_name}"))
        plan.create_job("data", {}, {}, "benchmark").execute(ThreadExecutor())

    load("imports", source=url, query=f"SELECT * FROM {table} LIMIT 100")
    started = time.perf_counter()
    load("store", source=f"{url}?table={table}")
    return time.perf_counter() - started


def _measure_here(function, url: str, table: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="woodlot-") as directory:
        seconds = function(url, table, directory)
    peak_kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return seconds, int(peak_kilobytes) * 1024 / 1e6


def measure(function, url: str, table: str) -> tuple[float, float]:
    """Return the seconds of `function` in a new process, and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_here, function, url, table).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["PGPASSWORD"] = postgresql.PASSWORD
    print(f"{arguments.rows:,} rows of 12 columns, {os.cpu_count()} cores, medians")
    with postgresql.run_server() as server:
        for index, (description, order) in enumerate(_TABLES.items()):
            table = f"orders_{index}"
            with server.connect() as connection, connection.cursor() as cursor:
                cursor.execute(_CREATE_TABLE.format(name=table, rows=arguments.rows, order=order))
                cursor.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
                cursor.execute(f"VACUUM ANALYZE {table}")
            runs = [
                [measure(f, server.get_url(), table) for f in (copy_to_parquet, run_load_stage)]
                for _ in range(arguments.repeats)
            ]
            driver, load = (statistics.median(run[i][0] for run in runs) for i in (0, 1))
            print(
                f"{description}: driver {driver:.1f} s, load {load:.1f} s, ratio "
                f"{load / driver:.2f}, load's peak memory {max(run[1][1] for run in runs):,.0f} MB"
            )


if __name__ == "__main__":
    main()
