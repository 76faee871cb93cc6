"""Times boosting beside LightGBM through the estimators, `load_model`, commands and the server.

python -m benchmarks.interfaces [--only shapes features predictions commands server]

A figure is the CPU time of this process and its children. The two libraries take turns, and each
keeps its best of several measurements.
"""

import argparse
import resource
import tempfile
import time
import warnings
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from benchmarks.interfaces import in_process, processes

GROUPS = {
    "shapes": in_process.iter_shape_cases,
    "features": in_process.iter_feature_cases,
    "predictions": in_process.iter_prediction_cases,
    "commands": processes.iter_command_cases,
    "server": processes.iter_server_cases,
}
_MAX_TURNS, _MAX_CASE_SECONDS = 7, 3.0


def measure_call(function, min_seconds, servers):
    """Returns the mean CPU seconds of a call, over at least `min_seconds`."""

    def read_cpu_seconds():
        finished = resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
        return (
            time.process_time()
            + sum(finished)
            + sum(sum(server.cpu_times()[:2]) for server in servers)
        )

    call_count, start, end_time = 0, read_cpu_seconds(), time.perf_counter() + min_seconds
    while not call_count or time.perf_counter() < end_time:
        function()
        call_count += 1
    return (read_cpu_seconds() - start) / call_count


def compare_functions(functions):
    """Returns the best seconds of each of `functions`."""
    servers, turns, start = psutil.Process().children(), [], time.perf_counter()
    min_seconds = 0.5 if servers else 0.03  # A running child's time has a resolution of 10 ms.
    for _ in range(_MAX_TURNS):
        turns.append([measure_call(function, min_seconds, servers) for function in functions])
        # A first turn may load or compile kernels, which only a long case can ignore.
        is_settled = len(turns) > 1 or turns[0][1] > _MAX_CASE_SECONDS
        if is_settled and time.perf_counter() - start > _MAX_CASE_SECONDS:
            break
    return map(min, zip(*turns, strict=True))


def format_seconds(seconds):
    unit, name = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= pair[0])
    return f"{seconds / (unit or 1e-6):.3g} {name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    threadpool_limits(1)  # `Booster.predict` would take longer to parse `num_threads`.
    warnings.simplefilter("ignore")
    print("| case | woodlot | LightGBM | ratio |\n| --- | --: | --: | --: |")
    for group in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as directory:
            for name, *functions in GROUPS[group](Path(directory)):
                seconds, peer_seconds = compare_functions(functions)
                times = f"{format_seconds(seconds)} | {format_seconds(peer_seconds)}"
                print(f"| {name} | {times} | {seconds / peer_seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
