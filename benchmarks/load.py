"""The cost of loading a large clean CSV with every row validated.

    python benchmarks/load.py [--rows 3000000] [--threads 1] [--repeats 3]

Prints two ratios: its time over PyArrow's alone (CSV to Parquet, the faster of two ways), and its
peak memory over that for a tenth of the rows. Each measurement is a fresh process. Both sides get
the same threads, and have their libraries imported before the clock starts.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time

CONTRACT = {
    "id": {"type": "integer", "nullable": False, "min": 0},
    "when": {"type": "datetime", "nullable": False},
    "plan": {"allowed": ["free", "basic", "team", "business"]},
    "label": {"nullable": False, "allowed": ["yes", "no"]},
    **{f"x{i}": {"type": "number", "min": -100, "max": 100} for i in range(10)},
    **{f"n{i}": {"type": "integer", "nullable": False, "min": 0} for i in range(4)},
}


def write_csv(path, rows):
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    with open(path, "wb") as file:
        for first in range(0, rows, 100_000):
            count = min(100_000, rows - first)
            columns = {
                "id": np.arange(first, first + count),
                "when": random.integers(1.6e9, 1.7e9, count).astype("datetime64[s]"),
                "plan": random.choice(CONTRACT["plan"]["allowed"], count),
                "city": np.char.add("city ", random.integers(0, 500, count).astype(str)),
                **{f"x{i}": random.normal(size=count).round(6) for i in range(10)},
                **{f"n{i}": random.integers(0, 10 ** (i + 1), count) for i in range(4)},
                "label": random.choice(["yes", "no"], count),
            }
            options = pyarrow.csv.WriteOptions(include_header=first == 0, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def measure(tool, path, threads):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    pa.set_cpu_count(threads)
    options = pyarrow.csv.ReadOptions(use_threads=threads > 1)
    if tool == "woodlot":
        import pandera.pandas  # noqa: F401

        from woodlot.data.load.loader import load
        from woodlot.executor import ThreadExecutor
        from woodlot.schemas.stages.load import Load

    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as directory:
        started, cpu = time.perf_counter(), time.process_time()
        if tool == "woodlot":
            settings = Load(source=path, target="label", id="id", contract=CONTRACT)
            load(settings, directory, ThreadExecutor(threads))
        elif tool == "whole":
            pq.write_table(pyarrow.csv.read_csv(path, options), f"{directory}/table.parquet")
        else:
            options.block_size = 2**24
            batches = pyarrow.csv.open_csv(path, options)
            with pq.ParquetWriter(f"{directory}/table.parquet", batches.schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"seconds": seconds, "cpu": cpu, "megabytes": megabytes}))


def run_child(*arguments):
    command = [sys.executable, __file__, "--child", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        job, path, number = options.child
        return write_csv(path, int(number)) if job == "write" else measure(job, path, int(number))

    with tempfile.TemporaryDirectory() as directory:
        large, small = f"{directory}/large.csv", f"{directory}/small.csv"
        run_child("write", large, options.rows)
        run_child("write", small, options.rows // 10)
        print(
            f"{options.rows:,} rows, 19 columns, {os.path.getsize(large) / 1e6:,.0f} MB; "
            f"{options.threads} of {os.cpu_count()} threads on {platform.machine()}; "
            f"median of {options.repeats}"
        )
        cases = {
            "PyArrow, whole": ("whole", large),
            "PyArrow, streamed": ("streamed", large),
            "woodlot": ("woodlot", large),
            "woodlot, a tenth": ("woodlot", small),
        }
        runs = {name: [] for name in cases}
        for _ in range(options.repeats):
            for name, case in cases.items():
                runs[name].append(json.loads(run_child(*case, options.threads)))
    medians = {}
    for name, results in runs.items():
        medians_of_run = {
            key: sorted(r[key] for r in results)[len(results) // 2] for key in results[0]
        }
        print(
            f"{name:17}{medians_of_run['seconds']:7.2f} s{medians_of_run['cpu']:7.2f} "
            f"s CPU{medians_of_run['megabytes']:7.0f} MB"
        )
        medians[name] = medians_of_run
    *baselines, woodlot_result, tenth = medians.values()
    peer_result = min(baselines, key=lambda baseline: baseline["seconds"])
    print(
        f"time over PyArrow's: {woodlot_result['seconds'] / peer_result['seconds']:.2f} "
        f"({woodlot_result['cpu'] / peer_result['cpu']:.2f} in CPU time; "
        "the target is at most 1.5)\n"
        f"memory for ten times the rows: {woodlot_result['megabytes'] / tenth['megabytes']:.2f} "
        "(the target is at most 1.5)"
    )


if __name__ == "__main__":
    main()
