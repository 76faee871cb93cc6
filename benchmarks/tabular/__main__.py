"""Runs the benchmark, merges its figures with earlier ones, and writes them into the docs."""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import pages
from benchmarks.options import add_data_option, get_data_directory
from benchmarks.tabular import methods, other_tables, report, tabarena
from benchmarks.tabular.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tabular", description=__doc__)
    add = parser.add_argument
    add_data_option(parser)
    add("--methods", nargs="*", choices=methods.NAMES, default=methods.NAMES, help="none redraws")
    add("--tables", nargs="+", help="by default TabArena's and the others")
    add("--processes", type=int, default=1, help="measurements at once, each on one thread")
    add("--out", type=Path, help="a directory for the results and the page, in place of the docs")
    arguments = parser.parse_args()
    data = get_data_directory(arguments.data)
    stored = (arguments.out or Path(__file__).parent) / "results.json"
    stored.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(stored.read_text()) if stored.exists() else {}
    machine = pages.inspect_machine(["woodlot", "lightgbm"])
    if arguments.methods and results.get("machine") != machine:  # Ratios hold within one machine.
        results = {"machine": machine, "methods": {}}
    tables = arguments.tables or [*tabarena.list_tables(data), *other_tables.NAMES]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        futures = {
            (method, table): pool.submit(measure, data, table, method)
            for method in arguments.methods
            for table in tables
        }
        for (method, table), future in futures.items():
            results["methods"].setdefault(method, {})[table] = result = future.result()
            print(
                f"{method}, {table}: {result['error']:.4f} in {result['seconds']:.1f} s", flush=True
            )
            stored.write_text(json.dumps(results, indent=1) + "\n")
    content = report.format_results(results, tabarena.read_published_errors(data))
    page = (arguments.out or Path(__file__).parents[2] / "docs") / "performance.md"
    pages.write_section(page, "tabular benchmark", content)
    print(content)


if __name__ == "__main__":
    main()
