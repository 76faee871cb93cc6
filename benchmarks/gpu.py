"""The CUDA engine beside the CPU engine on all cores, and beside XGBoost and cuML on the same GPU.

python -m benchmarks.gpu --data DIRECTORY
"""

import argparse
import importlib.metadata
import importlib.util
import json
import math
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.forest import datasets
from benchmarks.forest.libraries import Job, ScikitLearn, Woodlot, XGBoost
from benchmarks.forest.measure import compute_scores, measure_best_time
from benchmarks.options import add_data_option

DEPTH = 16
OURS, CORES = "woodlot, GPU", "woodlot, CPU"


class OnGpu:
    """A peer gets CuPy arrays, its fastest way in. The copy counts, as it does for woodlot."""

    def fit(self, x, y):
        import cupy

        super().fit(cupy.asarray(x), cupy.asarray(y))

    def predict(self, x):
        import cupy

        return cupy.asnumpy(super().predict(cupy.asarray(x)))


class WoodlotOnGpu(Woodlot):
    def __init__(self, job):
        super().__init__(job)
        self.model.set_params(device="cuda")


class XGBoostOnGpu(OnGpu, XGBoost):
    device = "cuda"


class Cuml(OnGpu, ScikitLearn):
    def __init__(self, job):
        from cuml.ensemble import RandomForestClassifier, RandomForestRegressor

        kind = RandomForestClassifier if job.classify else RandomForestRegressor
        self.model = kind(
            n_estimators=job.trees, max_depth=job.depth, max_features=job.tries, random_state=0
        )


LIBRARIES = {OURS: WoodlotOnGpu, CORES: Woodlot, "XGBoost": XGBoostOnGpu, "cuML": Cuml}
PEERS = {"XGBoost": "xgboost", "cuML": "cuml"}


def warm_up(library, job):
    """Imports, CUDA's context and machine code are not counted."""
    x = np.random.default_rng(0).random((2000, 3), np.float32)
    model = LIBRARIES[library](Job(job.classify, 2, 3, 1, job.threads))
    model.fit(x, (x[:, 0] > 0.5).astype(np.int32 if job.classify else np.float64))
    model.predict(x)


def measure(library, directory, job):
    names = ("x_train", "y_train", "x_test", "y_test")
    x, y, x_test, y_test = (np.load(directory / f"{name}.npy") for name in names)
    model = LIBRARIES[library](job)
    result = {"fit": measure_best_time(lambda: model.fit(x, y), 3, 2)}
    start = time.perf_counter()
    predicted = model.predict(x_test)
    result["first_predict"] = time.perf_counter() - start
    result["predict"] = measure_best_time(lambda: model.predict(x_test), 7, 0.5)
    result["score"] = compute_scores(job, predicted, y_test, y_test)[0]
    if library in (OURS, CORES):
        result["digest"] = model.model.model_.digest
    if library != CORES:
        import cupy

        resident = cupy.asarray(x_test)
        result["predict_resident"] = measure_best_time(lambda: model.predict(resident), 7, 0.5)
    return result


def run(library, cases, timeout):
    """In a process of its own, which gives the GPU's memory back and can be stopped."""
    pool = None
    for name, case in cases.items():
        pool = pool or multiprocessing.get_context("spawn").Pool(1)
        pool.apply(warm_up, (library, case["job"]))
        waited = timeout * (3 if case["rows"] >= 1_000_000 else 1) if library in PEERS else None
        try:
            result = pool.apply_async(measure, (library, case["folder"], case["job"])).get(waited)
        except multiprocessing.TimeoutError:
            pool.terminate()
            pool, result = None, {"stopped": waited}
        case["runs"][library] = result
        print(f"{name}, {library}: {result}", flush=True)
    if pool:
        pool.terminate()


def format_table(cases, libraries, metric, scale):
    """With our speed over the CPU engine's, and over the fastest GPU peer's."""
    heads = ["table", "training rows", *libraries, "over the CPU", "over the GPU peer"]
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)]]
    for name, case in cases.items():
        runs = case["runs"]
        cells = [
            f"{runs[library][metric] * scale:,.{3 if scale == 1 else 1}f}"
            if metric in runs[library]
            else f"> {runs[library]['stopped']}"
            if metric == "fit"
            else "–"
            for library in libraries
        ]
        for others in ([CORES], PEERS):
            times = [runs[library][metric] for library in others if metric in runs.get(library, {})]
            cells.append(f"{min(times) / runs[OURS][metric]:.1f}×" if times else "–")
        lines.append([name, f"{case['rows']:,} × {case['features']}", *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def describe_machine():
    import cupy

    packages = ("cupy", "xgboost", "cuml", "numba")
    installed = importlib.metadata.distributions()
    versions = {
        f"{package.name} {package.version}"
        for package in installed
        if package.name.startswith(packages)
    }
    cores = len(os.sched_getaffinity(0))
    gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{gpu}, {cores} cores; {', '.join(sorted(versions))}"


def main():
    tables = [*datasets.DATASETS, *datasets.LARGE]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add_data_option(parser)
    add("--only", nargs="+", choices=tables, default=tables)
    add("--timeout", type=int, default=20, help="seconds a peer gets; three times from 1M rows")
    add("--trees", type=int, default=100)
    add("--rows", type=int, help="at most so many of each table, to try it out")
    add("--out", type=Path, help="a file for all the figures, as JSON")
    arguments = parser.parse_args()
    peers = [name for name, module in PEERS.items() if importlib.util.find_spec(module)]
    libraries, cases = [OURS, CORES, *peers], {}
    with tempfile.TemporaryDirectory() as scratch:
        prepare = partial(
            datasets.prepare, data=arguments.data, scratch=Path(scratch), max_rows=arguments.rows
        )
        with ThreadPoolExecutor(4) as threads:
            directories = list(threads.map(prepare, arguments.only))
        for name, directory in zip(arguments.only, directories, strict=True):
            rows, features = np.load(directory / "x_train.npy", mmap_mode="r").shape
            classify = datasets.EVERY[name].classify
            tries = math.isqrt(features) if classify else features
            job = Job(classify, arguments.trees, DEPTH, tries, len(os.sched_getaffinity(0)))
            sizes = {"rows": rows, "features": features}
            cases[name] = {**sizes, "folder": directory, "job": job, "runs": {}}
        for library in libraries:
            run(library, cases, arguments.timeout)
    if arguments.out:
        arguments.out.write_text(json.dumps({name: case["runs"] for name, case in cases.items()}))
    print(f"\n{describe_machine()}")
    for title, metric, scale in (
        ("Seconds to fit", "fit", 1),
        ("Milliseconds to predict rows in memory", "predict", 1000),
        ("Milliseconds to predict rows already on the GPU", "predict_resident", 1000),
    ):
        print(f"\n{title}\n\n{format_table(cases, libraries, metric, scale)}")
    for name, case in cases.items():
        if case["runs"][OURS]["digest"] != case["runs"][CORES]["digest"]:
            raise SystemExit(f"On {name}, the GPU's forest is not the CPU's.")
    print("\nEvery forest has the CPU's digest.")


if __name__ == "__main__":
    main()
