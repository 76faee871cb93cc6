"""Runs the benchmark, merges its figures with earlier ones, and writes them into the docs."""

import argparse
import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import pages
from benchmarks.boost import report
from benchmarks.boost.libraries import LIBRARIES, PEERS, Job
from benchmarks.forest import processes
from benchmarks.forest.datasets import BOOSTED, DATASETS, prepare
from benchmarks.options import add_data_option
from woodlot.executor import count_usable_cores
from woodlot.learning.sampling import sample_by_interval

TABLES = DATASETS | BOOSTED
PARTS = ("speed", "accuracy", "workers", "memory")
ROUNDS = {"adult": 100, "california": 100, "diamonds": 100, "kddcup99": 10}
ROUNDS |= {"synthetic-100kx500": 20, "synthetic-3-classes": 20}
"""50 for the other tables."""
CATBOOST_ROWS = 100_000
"""It takes many minutes on larger tables."""
DEEP = ("flights-late", "synthetic-1Mx28", "california")
"""Also run with 255 leaves."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.boost", description=__doc__)
    add = parser.add_argument
    add_data_option(parser)
    add("--only", nargs="*", choices=PARTS, default=PARTS, help="none at all redraws the docs")
    add("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    add("--every-peer", action="store_true", help="also run CatBoost on the large tables")
    add("--quick", action="store_true", help="tiny tables, to try it out; writes only to --out")
    add("--out", type=Path, help="a directory for the results and the page, in place of the docs")
    return parser.parse_args()


def run_measurement(library: str, directory: Path, job: Job) -> Any:
    request = {"library": library, "directory": str(directory), "job": asdict(job)}
    result = processes.run("boost.measure", request, job.threads)
    print(directory.name, job, library, result, flush=True)
    return result


def measure_speed(name: str, directory: Path, quick: bool) -> dict[str, Any]:
    rounds, cases = 2 if quick else ROUNDS.get(name, 50), {}
    for leaves, threads in [(31, 1), (31, 2), *[(255, 2)] * (name in DEEP)]:
        job = Job(TABLES[name].classify, threads, rounds, leaves)
        runs = {
            library: run_measurement(library, directory, job) for library in ("woodlot", *PEERS)
        }
        rows = len(np.load(directory / "held.npy"))
        cases[f"{name} {leaves} {threads}"] = {"data": name, "rows": rows, **asdict(job), **runs}
    return cases


def measure_accuracy(name: str, directory: Path, every_peer: bool) -> dict[str, Any]:
    """With the standard error of woodlot's loss less each other's, row by row."""
    classify = TABLES[name].classify
    slow = len(np.load(directory / "held.npy")) > CATBOOST_ROWS and not every_peer
    job, libraries = Job(classify, count_usable_cores()), ("woodlot", *PEERS) if slow else LIBRARIES
    runs = {library: run_measurement(library, directory, job) for library in libraries}
    woodlot_losses = np.load(directory / "losses-woodlot.npy")
    for library, run in runs.items():
        if "loss" in run:
            error = (woodlot_losses - np.load(directory / f"losses-{library}.npy")).std() / len(
                woodlot_losses
            ) ** 0.5
            run["error"] = error if classify else error / (run["loss"] + runs["woodlot"]["loss"])
    return runs


def prepare_table(name: str, arguments: argparse.Namespace, scratch: Path) -> Path:
    directory = prepare(name, arguments.data, scratch, 3000 if arguments.quick else None)
    y = np.load(directory / "y_train.npy")
    classes = int(y.max()) + 1 if TABLES[name].classify else 0
    np.save(directory / "held.npy", sample_by_interval(0.1, 0, y if classes else np.zeros(len(y))))
    return directory


def main() -> None:
    arguments = parse_arguments()
    out = arguments.out or (Path(tempfile.mkdtemp()) if arguments.quick else None)
    stored = out / "results.json" if out else Path(__file__).with_name("results.json")
    stored.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(stored.read_text()) if stored.exists() else {}
    machine = pages.inspect_machine(library.package for library in LIBRARIES.values())
    if arguments.only and results.get("machine") != machine:  # Ratios hold within one machine.
        losses = {"accuracy": results.get("accuracy", {})}  # These do not depend on it.
        results = {"machine": machine, **{part: {} for part in PARTS}, **losses}

    def keep(part: str, measurements: dict[str, Any]) -> None:
        results[part] |= measurements
        stored.write_text(json.dumps(results, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.tables if {"speed", "accuracy"} & set(arguments.only) else ():
            directory = prepare_table(name, arguments, Path(scratch))
            if "speed" in arguments.only:
                keep("speed", measure_speed(name, directory, arguments.quick))
            if "accuracy" in arguments.only:
                keep("accuracy", {name: measure_accuracy(name, directory, arguments.every_peer)})
    shrink = 100 if arguments.quick else 1
    for part, sizes in {
        "workers": {"rows": 10_000_000 // shrink, "rounds": 25},
        "memory": {"rows": 30_000_000 // shrink, "rounds": 5, "limit": 2_000_000_000, "count": 3},
    }.items():
        if part in arguments.only:
            keep(
                part,
                {
                    **sizes,
                    **processes.run("boost.scaling", {"function": f"measure_{part}", **sizes}, 2),
                },
            )
    page = (out or Path(__file__).parents[2] / "docs") / "performance.md"
    pages.write_section(page, "boost benchmark", report.format_section(results))
    print(report.format_targets(results), f"Written to {page}", sep="\n\n")


if __name__ == "__main__":
    main()
