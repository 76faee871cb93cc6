"""Runs the benchmark, merges its figures with earlier ones, and writes them into the docs."""

import argparse
import json
import math
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import pages
from benchmarks.forest import processes, report
from benchmarks.forest.datasets import DATASETS, OTHERS, prepare
from benchmarks.forest.libraries import LIBRARIES, Job
from benchmarks.options import add_data_option

ROOT = Path(__file__).parents[2]
EXTRAS = ("top-0.1%", "threads", "workers", "rows", "compile")
PEER_TIMEOUT = 20
"""Seconds of fitting after which a peer is stopped, unless it is needed as the reference."""
MIN_WOODLOT_SEEDS = 3
SEED_FIELDS = ("score", "recall", "rarest", "error", "seeds")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forest", description=__doc__)
    add, parts = parser.add_argument, [*DATASETS, *EXTRAS]
    add_data_option(parser)
    add("--only", nargs="*", choices=parts, default=parts, help="none at all redraws the docs")
    add("--libraries", nargs="+", choices=list(LIBRARIES), default=list(LIBRARIES))
    add("--more-trees", type=float, default=1, metavar="FACTOR", help="also waits that much longer")
    add("--every-peer", action="store_true", help="never skip or stop a slow peer")
    add("--one-seed", action="store_true", help="for the times alone")
    add("--quick", action="store_true", help="tiny tables, to try it out; writes only to --out")
    add("--out", type=Path, help="a directory for the results and the page, in place of the docs")
    return parser.parse_args()


def compare(name: str, arguments: argparse.Namespace, scratch: Path, cases: dict[str, Any]) -> None:
    dataset = (DATASETS | OTHERS)[name]
    directory = prepare(name, arguments.data, scratch, 3000 if arguments.quick else None)
    rows, features = np.load(directory / "x_train.npy", mmap_mode="r").shape
    trees = 2 if arguments.quick else math.ceil(dataset.trees * arguments.more_trees)
    tries = math.isqrt(features) if dataset.classify else features
    for depth in (16, None) if dataset.unlimited else (16,):
        case = cases.setdefault(f"{name} {depth}", {})
        metadata = {
            "data": name,
            "depth": depth,
            "rows": rows,
            "features": features,
            "trees": trees,
        }
        if not metadata.items() <= case.items():
            case.update(metadata, runs={"1": {}, "2": {}}, reference_scores={})
        for threads in (2, 1) if name in DATASETS else (2,):
            for library in arguments.libraries:
                if name in OTHERS and library not in ("woodlot", report.REFERENCE):
                    continue
                job = Job(dataset.classify, trees, depth, tries, threads)
                result = run_one(library, directory, job, case, arguments)
                case["runs"][str(threads)][library] = result
                description = (
                    result.get("stopped") or f"{result['fit']:.2f} s, {result['score']:.4f}"
                )
                print(
                    f"{name}, depth {depth}, {threads} threads, {library}: {description}",
                    flush=True,
                )


def run_one(
    library: str, directory: Path, job: Job, case: Any, arguments: argparse.Namespace
) -> Any:
    if job.threads == 1 and library != "woodlot" and not arguments.every_peer:
        # A peer that two threads do not bring level with another on one cannot be the fastest.
        others = report.get_peer_values(case["runs"]["1"], "fit")
        others.pop(library, None)
        on_two = case["runs"]["2"].get(library, {}).get("fit", math.inf)
        if others and on_two > max(2, min(others.values())):
            return {"stopped": "skipped"}
    waits = arguments.every_peer or library not in ("XGBoost", "YDF")
    timeout = 0 if waits else math.ceil(PEER_TIMEOUT * arguments.more_trees)
    judged = library in ("woodlot", report.REFERENCE) and job.threads == 2 and not arguments.quick
    min_seed_count = MIN_WOODLOT_SEEDS if library == "woodlot" else 1
    seed_count = (DATASETS | OTHERS)[case["data"]].seeds[job.depth is None]
    seeds = max(min_seed_count, seed_count) if judged and not arguments.one_seed else 1
    stored_scores = case.get("reference_scores", {}) if library == report.REFERENCE else {}
    if stored_scores.get("seeds") == seeds:
        seeds = 1
    else:
        stored_scores = {}
    request = {"library": library, "directory": str(directory), "job": asdict(job)}
    result = processes.run(
        "forest.measure", {**request, "timeout": timeout, "seeds": seeds}, job.threads
    )
    return {**result, **stored_scores, "timeout": timeout}


def start_results(previous: dict[str, Any], machine: dict[str, Any]) -> dict[str, Any]:
    """Returns results with no timings, as those hold only on one machine.

    The reference's mean scores over many seeds depend only on its version, so they carry over.
    """
    cases = {}
    previous_version = previous.get("machine", {}).get("versions", {}).get(report.REFERENCE)
    if previous_version == machine["versions"][report.REFERENCE]:
        for name, case in previous["cases"].items():
            run = case["runs"]["2"].get(report.REFERENCE, {})
            if run.get("seeds", 1) > 1:
                scores = {field: run[field] for field in SEED_FIELDS}
                cases[name] = {**case, "runs": {"1": {}, "2": {}}, "reference_scores": scores}
    return {"machine": machine, "cases": cases, "scaling": {}}


def scale(name: str, quick: bool, scratch: Path) -> Any:
    if name == "compile":
        request, env = {"function": "measure_first_fit", "rows": 200, "trees": 2}, {}
        env["NUMBA_CACHE_DIR"] = str(scratch / "kernels")
        cold, warm = (
            processes.run("forest.scaling", request, 1, env).get("seconds") for _ in range(2)
        )
        return {"cold": cold, "warm": warm}
    function_name, rows, trees = {
        "threads": ("measure_threads", 1_000_000, 24),
        "workers": ("measure_workers", 1_000_000, 40),
        "rows": ("measure_row_scaling", 300_000, 8),
    }[name]
    sizes = {"rows": rows // 100, "trees": 4} if quick else {"rows": rows, "trees": trees}
    return {**sizes, **processes.run("forest.scaling", {"function": function_name, **sizes}, 2)}


def main() -> None:
    arguments = parse_arguments()
    out = arguments.out or (Path(tempfile.mkdtemp()) if arguments.quick else None)
    stored = out / "results.json" if out else Path(__file__).with_name("results.json")
    page = (out or ROOT / "docs") / "performance.md"
    stored.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(stored.read_text()) if stored.exists() else {}
    machine = pages.inspect_machine(library.package for library in LIBRARIES.values())
    if arguments.only and results.get("machine") != machine:
        results = start_results(results, machine)
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            if name in DATASETS | OTHERS:
                compare(name, arguments, Path(scratch), results["cases"])
            else:
                results["scaling"][name] = scale(name, arguments.quick, Path(scratch))
                print(f"{name}: {results['scaling'][name]}", flush=True)
            stored.write_text(json.dumps(results, indent=1) + "\n")
    if not results:
        raise SystemExit(f"There are no results in {stored} to draw. Run without --only.")
    report.write(results, page)
    print(report.format_targets(results), f"Written to {page}", sep="\n\n")


if __name__ == "__main__":
    main()
