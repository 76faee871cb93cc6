"""Boosting with the rows divided among workers: its gain in time, and its memory."""

import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa

from benchmarks.forest.datasets import generate_synthetic
from benchmarks.forest.measure import measure_peak_memory
from benchmarks.forest.scaling import measure_machine_speedup
from woodlot import progress
from woodlot.boost.training import BoostLearner
from woodlot.compute.dask_executor import DaskExecutor, open_worker_executor
from woodlot.compute.resources import Resources
from woodlot.data import parts
from woodlot.data.table import Part, Table
from woodlot.executor import ThreadExecutor
from woodlot.schemas.cluster import Cluster
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.store.artifacts import Store

FEATURES, PART_ROWS = 28, 250_000


@contextmanager
def store_table(rows: int) -> Iterator[Table]:
    names, written_parts = [f"x{index}" for index in range(FEATURES)], []
    with tempfile.TemporaryDirectory() as directory:
        for number, start in enumerate(range(0, rows, PART_ROWS)):
            x, y = generate_synthetic(min(PART_ROWS, rows - start), FEATURES, seed=number)
            content = pa.table([*x.T.astype(float, order="C"), y.astype(float)], [*names, "y"])
            parts.write(str(Path(directory, f"{number}.parquet")), content)
            written_parts.append(Part(f"{number}.parquet", len(y)))
        columns = tuple(Column(name, "number") for name in [*names, "y"])
        yield Table(
            directory, tuple(written_parts), columns, "made", tuple(names), "y", "classify", (0, 1)
        )


@contextmanager
def start_cluster(workers: int, memory: str | None = None) -> Iterator[DaskExecutor]:
    settings = Cluster.model_validate(
        {"kind": "local", "workers": workers, "cores": 1, "memory": memory}
    )
    with Resources(settings, [BoostLearner.__module__]) as resources:
        yield DaskExecutor(resources.connect().client)


def fit_model(table: Table, rounds: int, executor: Any, workers: int | None) -> dict[str, Any]:
    settings = BoostSettings(
        rounds=rounds, max_leaves=31, max_features="all", train_on_validation=False
    )
    with tempfile.TemporaryDirectory() as store:
        model = BoostLearner(Store(store).get_cache_directory, workers=workers).fit(
            table, settings, executor
        )
    return {"digest": model.digest[:12], "workers": model.facts["workers"]}


def measure_workers(rows: int, rounds: int) -> dict[str, Any]:
    """One thread, which exchanges nothing; two workers; and two threads.

    They take turns round by round, as the gain from a virtual core changes within seconds.
    """
    with store_table(rows) as table, start_cluster(2) as two, ThreadPoolExecutor(3) as pool:
        ways = {
            "one": (ThreadExecutor(1), None),
            "two": (two, 2),
            "threads": (ThreadExecutor(2), None),
        }
        turns, paused = {name: threading.Semaphore(0) for name in ways}, threading.Semaphore(0)

        def fit(name: str) -> dict[str, Any]:
            def pause(label: str, done: int, _: int) -> None:
                if label == "rounds" and done <= rounds + 1:
                    paused.release()
                    turns[name].acquire()

            with progress.listen(pause):
                return fit_model(table, rounds + 2, *ways[name])

        fits = {name: pool.submit(fit, name) for name in ways}
        for _ in ways:
            paused.acquire()
        seconds, gains = dict.fromkeys(ways, 0.0), []
        for _ in range(rounds):
            for name, turn in turns.items():
                start = time.perf_counter()
                turn.release()
                paused.acquire()
                seconds[name] += (time.perf_counter() - start) / rounds
            gains.append(measure_machine_speedup(500))
        for turn in turns.values():
            turn.release()
        result = {name: {**fits[name].result(), "round": seconds[name]} for name in ways}
    return {**result, "machine": statistics.harmonic_mean(gains)}


def _as_a_stage(table: Table, rounds: int) -> dict[str, Any]:
    with open_worker_executor() as executor:
        return fit_model(table, rounds, executor, None)


def measure_memory(rows: int, rounds: int, limit: int, count: int) -> dict[str, Any]:
    """The most that any one worker and its actor hold together, where woodlot divides the rows."""
    peak, done = 0, threading.Event()

    def watch(pids: list[int]) -> None:
        nonlocal peak
        while not done.wait(0.1):
            for worker in map(psutil.Process, pids):
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(p.memory_info().rss for p in [worker, *worker.children()]))

    with store_table(rows) as table, start_cluster(count, f"{limit}B") as executor:
        pids = list(executor.client.run(lambda: psutil.Process().pid).values())
        (watcher := threading.Thread(target=watch, args=[pids])).start()
        try:
            divided = executor.client.submit(_as_a_stage, table, rounds).result()
        finally:
            done.set()
            watcher.join()
        alone: dict[str, Any] = {}
        _, single_process_peak = measure_peak_memory(
            lambda: alone.update(fit_model(table, rounds, ThreadExecutor(2), None))
        )
    return {"divided": divided, "alone": alone, "peak": peak, "whole": single_process_peak}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(json.dumps(globals()[request.pop("function")](**request)))
