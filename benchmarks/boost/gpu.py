"""Boosting on a GPU beside XGBoost on the same GPU, and the CPU engine's scaling beside LightGBM.

python -m benchmarks.boost.gpu --data DIRECTORY

Every fit starts from float32 rows in host memory, and ends with a model. XGBoost runs with both of
its growth policies: `depthwise` to the depth that holds as many leaves, and `lossguide`.
"""

import argparse
import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import pages
from benchmarks.boost.libraries import L2, RATE, Job, LightGbm, Woodlot
from benchmarks.boost.measure import compute_row_losses
from benchmarks.forest import datasets
from benchmarks.forest.measure import measure_best_time
from benchmarks.gpu import describe_machine
from benchmarks.options import add_data_option
from woodlot.executor import count_usable_cores

TABLES = [
    "adult",
    "flights-late",
    "synthetic-1Mx28",
    "synthetic-10Mx28",
    "synthetic-100kx500",
    "synthetic-3-classes",
]
POLICIES = ("depthwise", "lossguide")
LOSS_TOLERANCE = 0.001
"""A policy's loss counts as no worse than woodlot's if it is within this fraction of it."""


class XGBoostOnGpu:
    """Through its native API with CuPy arrays, which is its fastest way. The copy is timed."""

    def __init__(self, job, policy):
        self.job, self.policy = job, policy

    def fit(self, x, y, _):
        import cupy
        import xgboost

        if not xgboost.build_info()["USE_CUDA"]:
            raise SystemExit("This XGBoost has no CUDA support. Replace xgboost-cpu with xgboost.")
        class_count, leaf_count = int(y.max()) + 1, self.job.leaves
        parameters = {"device": "cuda", "eta": RATE, "lambda": L2, "objective": "binary:logistic"}
        if class_count > 2:
            parameters |= {"objective": "multi:softprob", "num_class": class_count}
        if self.policy == "depthwise":
            parameters |= {"max_depth": math.ceil(math.log2(leaf_count))}
        else:
            parameters |= {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": leaf_count}
        matrix = xgboost.QuantileDMatrix(cupy.asarray(x), cupy.asarray(y))
        self.model = xgboost.train(parameters, matrix, self.job.rounds)

    def predict(self, x):
        import cupy

        return cupy.asnumpy(self.model.inplace_predict(cupy.asarray(x)))


def time_fit(library, x, y):
    """Returns the best seconds of up to three fits. A small fit loads the machine code first."""
    job, library.job = library.job, replace(library.job, rounds=2)
    library.fit(x[:9000], y[:9000], None)
    library.job = job
    return measure_best_time(lambda: library.fit(x, y, None), 3, 1)


def measure_on_gpu(library, x, y, x_test, y_test):
    import cupy

    result, resident = {"fit": time_fit(library, x, y)}, cupy.asarray(x_test)
    result["loss"] = float(compute_row_losses(True, library.predict(x_test), y_test).mean())
    result["predict"] = measure_best_time(lambda: library.predict(x_test), 7, 0.3)
    result["predict_resident"] = measure_best_time(lambda: library.predict(resident), 7, 0.3)
    return result


def measure_case(arrays, job, policies):
    x, y = arrays[:2]
    on_gpu, on_cpu = Woodlot(job, "cuda"), Woodlot(job)
    case = {"rows": len(x), "leaves": job.leaves, "gpu": measure_on_gpu(on_gpu, *arrays)}
    case["cpu"] = {"fit": time_fit(on_cpu, x, y)}
    if on_gpu.model.model_.digest != on_cpu.model.model_.digest:
        raise SystemExit(f"With {len(x):,} rows and {job}, the GPU's model is not the CPU's.")
    return case | {name: measure_on_gpu(XGBoostOnGpu(job, name), *arrays) for name in policies}


def select_policy(case):
    """Returns the faster policy whose loss is no worse than ours, or else the more accurate."""
    measured = [policy for policy in POLICIES if policy in case]
    limit = max(case["gpu"]["loss"] * (1 + LOSS_TOLERANCE), min(case[p]["loss"] for p in measured))
    return min((p for p in measured if case[p]["loss"] <= limit), key=lambda p: case[p]["fit"])


def format_cases(cases):
    fit_rows, predict_rows, ratios = [], [], []
    for name, case in cases.items():
        gpu, policy = case["gpu"], select_policy(case)
        peers = [case[key] for key in POLICIES if key in case]
        ratio, fastest_ratio = (
            seconds / gpu["fit"] for seconds in (case[policy]["fit"], min(p["fit"] for p in peers))
        )
        ratios += [(ratio, fastest_ratio)] * (case["rows"] >= 1_000_000)
        timings = [
            f"{case[key]['fit']:.3f} ({case[key]['loss']:.4f})" if key in case else "–"
            for key in ("gpu", *POLICIES)
        ]
        cpu = f"{case['cpu']['fit']:.2f} ({case['cpu']['fit'] / gpu['fit']:.1f}×)"
        fit_rows.append([name, *timings, f"{ratio:.1f}× {policy}", f"{fastest_ratio:.1f}×", cpu])
        predict_rows.append([name])
        for key in ("predict", "predict_resident"):
            peer_seconds = case[policy][key]
            predict_rows[-1] += [f"{1000 * gpu[key]:.1f}", f"{peer_seconds / gpu[key]:.1f}×"]
    head = ["table, leaves", "woodlot", *POLICIES, "at no worse loss", "at any loss", "our CPU"]
    sections = [
        "Seconds to fit (test log loss), and speed over XGBoost",
        pages.format_table(head, fit_rows),
    ]
    if ratios:
        means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
        sections.append("Geometric means from 1M rows: {:.2f}× and {:.2f}×.".format(*means))
    head = ["table, leaves", "from the host", "over XGBoost", "on the GPU", "over XGBoost"]
    return "\n\n".join(
        [*sections, "Milliseconds to predict", pages.format_table(head, predict_rows)]
    )


def measure_threads(x, y, round_count):
    """Returns woodlot's and LightGBM's seconds for 1, 2, 4… threads, up to all cores."""
    core_count, seconds = count_usable_cores(), {}
    for threads in sorted({core_count, *(2**power for power in range(core_count.bit_length()))}):
        job = Job(True, threads, round_count, 31)
        seconds[threads] = [time_fit(library(job), x, y) for library in (Woodlot, LightGbm)]
    return seconds


def format_threads(seconds):
    rows = [
        [
            threads,
            f"{woodlot_seconds:.2f}",
            f"{seconds[1][0] / woodlot_seconds:.1f}×",
            f"{peer:.2f}",
            f"{peer / woodlot_seconds:.1f}×",
        ]
        for threads, (woodlot_seconds, peer) in seconds.items()
    ]
    return pages.format_table(
        ["threads", "woodlot", "over one", "LightGBM", "woodlot over it"], rows
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.boost.gpu", description=__doc__)
    add = parser.add_argument
    add_data_option(parser)
    add("--only", nargs="*", choices=TABLES, default=TABLES)
    add("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    add("--threads", nargs="*", choices=TABLES, default=TABLES[2:3], help="tables for CPU scaling")
    add("--rounds", type=int, default=100)
    add("--rows", type=int, help="at most so many of each table, to try it out")
    add("--out", type=Path, help="a file for all the figures, as JSON")
    options = parser.parse_args()
    cases, scaling = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in dict.fromkeys([*options.only, *options.threads]):
            path = datasets.prepare(name, options.data, Path(scratch), options.rows)
            parts = ("x_train", "y_train", "x_test", "y_test")
            arrays = [np.load(path / f"{part}.npy") for part in parts]
            for leaf_count in (31, 255) if name in options.only else ():
                job = Job(True, count_usable_cores(), options.rounds, leaf_count)
                case = cases[f"{name}, {leaf_count}"] = measure_case(arrays, job, options.policies)
                print(name, json.dumps(case), flush=True)
            if name in options.threads:
                scaling[name] = measure_threads(*arrays[:2], options.rounds)
    if options.out:
        options.out.write_text(
            json.dumps({"machine": describe_machine(), "gpu": cases, "cpu": scaling})
        )
    print(f"\n{describe_machine()}\n\n{format_cases(cases)}")
    for name, seconds in scaling.items():
        print(f"\nSeconds to fit {name} on the CPU\n\n{format_threads(seconds)}")


if __name__ == "__main__":
    main()
