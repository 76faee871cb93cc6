"""Whole runs on large tables: each stage's seconds, and each process's peak memory.

python -m benchmarks.scale flights --data DIRECTORY    3 million flights, 100 trees, depth 16
python -m benchmarks.scale flights --cluster local cuda    the same on the cores, then on GPUs
python -m benchmarks.scale flights --model boost           boosted trees at their defaults
python -m benchmarks.scale 3000000 30000000         rows × 28, on two 3 GB workers of one thread
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.options import add_data_option, get_data_directory
from benchmarks.overhead import NO_TELEMETRY
from woodlot.flows.planning import templates
from woodlot.units import format_size

WOODLOT = [sys.executable, "-m", "woodlot"]
SYNTHETIC_SETTINGS = {"forest": {"trees": 20, "max_depth": 12}, "boost": {"rounds": 20}}
COLUMNS, BATCH = 28, 250_000


def write_rows(path, rows):
    random = np.random.default_rng(0)
    writer = None
    for start in range(0, rows, BATCH):
        x = random.standard_normal((COLUMNS, min(BATCH, rows - start)), np.float32)
        signal = x[0] + x[1] * x[2] + np.sin(2 * x[3]) + x[4:10].sum(axis=0) / 4
        label = signal + random.standard_normal(len(signal)) > 0
        batch = pa.table({**{f"x{i}": column for i, column in enumerate(x)}, "label": label})
        writer = writer or pq.ParquetWriter(path, batch.schema, use_dictionary=False)
        writer.write_table(batch)
    writer.close()


def build_pipeline(case, data, directory, cluster, rows, model):
    if case == "flights":
        source = str(get_data_directory(data) / "flights-3m/flights-3m.parquet")
        if rows:
            full_table, source = pq.read_table(source), str(directory / "flights.parquet")
            pq.write_table(full_table.take(np.arange(rows) * len(full_table) // rows), source)
        settings = {"max_depth": 16} if model == "forest" else {}
        stages = templates.build_training_template(
            source, {"target": "delay"}, model, settings
        ).document
        return {**stages, "cluster": cluster}
    write_rows(directory / "rows.parquet", int(case))
    return {
        "cluster": {"kind": cluster, "workers": 2, "cores": 1, "memory": "3GB"},
        "stages": {
            "data": {"kind": "load", "source": "rows.parquet", "target": "label"},
            model: {"kind": model, "train": "data", **SYNTHETIC_SETTINGS[model]},
        },
    }


def read_peak_memory(process):
    """The kernel's own record of the process's peak resident memory."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def run_monitored(command):
    """The command's JSON, its seconds, and the peaks of the caller, a worker, and all together."""
    started, caller, worker, together, workers = time.perf_counter(), 0, 0, 0, set()
    with tempfile.TemporaryFile() as output:
        run = psutil.Popen(command, stdout=output)
        while run.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                family = run.children(recursive=True)
                forked = [child for child in family if child.parents()[2:3] == [run]]
                workers |= {child.pid for child in forked}
                caller = max(caller, read_peak_memory(run))
                worker = max([worker, *map(read_peak_memory, forked)])
                together = max(together, sum(p.memory_full_info().pss for p in [run, *family]))
            time.sleep(0.5)
        if run.returncode:
            raise SystemExit(run.returncode)
        output.seek(0)
        peaks = {"caller": caller, "worker": worker, "together": together}
        return json.load(output), time.perf_counter() - started, peaks, len(workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help='"flights", or a number of rows')
    add_data_option(parser)
    parser.add_argument("--cluster", nargs="+", choices=["local", "cuda"], default=["local"])
    parser.add_argument("--rows", type=int, help="of flights, evenly spread; all by default")
    parser.add_argument(
        "--model", nargs="+", choices=["forest", "boost", "auto"], default=["forest"]
    )
    arguments = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    print("| run | whole | stages | caller | largest worker | its estimate | all | digest |")
    print("| --- | --: | --- | --: | --: | --: | --: | --- |")
    for case, model, cluster in itertools.product(
        arguments.cases, arguments.model, arguments.cluster
    ):
        with tempfile.TemporaryDirectory() as name:
            os.environ["WOODLOT_HOME"] = f"{name}/store"
            path = Path(name, "pipeline.yaml")
            path.write_text(
                json.dumps(
                    build_pipeline(case, arguments.data, Path(name), cluster, arguments.rows, model)
                )
            )
            plan = json.loads(subprocess.check_output([*WOODLOT, "plan", path, "--json"]))
            result, elapsed, peaks, workers = run_monitored([*WOODLOT, "run", path, "--json"])
            digest = json.loads(Path(result["model"], "model.json").read_text())["digest"]
        if workers > plan["cluster"]["workers"]:
            raise SystemExit("A worker was replaced, so these figures are not of a clean run.")
        estimate = max(stage["memory"] or 0 for stage in plan["stages"])
        stages = ", ".join(
            f"{stage['name']} {stage['seconds']:.1f} s" for stage in result["stages"]
        )
        title = case if case == "flights" else f"{int(case):,} × {COLUMNS}"
        print(
            f"| {title}, {model}, {cluster} | {elapsed:.0f} s "
            f"| {stages} | {format_size(peaks['caller'])} | {format_size(peaks['worker'])} "
            f"| {format_size(estimate)} "
            f"({estimate / (peaks['worker'] or peaks['caller']) - 1:+.0%}) "
            f"| {format_size(peaks['together'])} | {digest[:12]} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
