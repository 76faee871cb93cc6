"""Memory and traffic as the model widens, on 2 workers and 2 servers."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.linear.harness import load_table, start_two_workers, train_model, write_rows
from woodlot import progress
from woodlot.models.evaluation import evaluate
from woodlot.units import format_size

WIDTH, BATCH = 40, 12_500


def _write(path: Path, rows: range) -> None:
    """No two rows share a feature, so every batch touches equally many."""
    with open(path, "wb") as file:
        for first in range(0, len(rows), 25_000):
            batch = np.array(rows[first : first + 25_000])
            labels = batch * 2654435761 // 1024 % 2
            write_rows(file, labels, batch[:, None] + np.arange(WIDTH) * rows.stop)


@contextmanager
def _track_peak_memory(workers: Sequence[int]) -> Iterator[dict[str, int]]:
    """The most resident memory that any process of each role is seen with, 20 times a second."""
    peaks: dict[str, int] = defaultdict(int)
    done = threading.Event()

    def watch() -> None:
        roles = {"caller": [psutil.Process()], "worker": list(map(psutil.Process, workers))}
        while not done.wait(0.05):
            with suppress(psutil.Error):
                roles["server"] = [
                    child for worker in roles["worker"] for child in worker.children()
                ]
                for role, processes in roles.items():
                    peaks[role] = max([peaks[role], *(p.memory_info().rss for p in processes)])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _measure(weights: int, scratch: Path) -> str:
    rows = weights // WIDTH
    _write(scratch / "train.svm", range(rows))
    _write(scratch / "some.svm", range(0, rows, rows // 25_000))
    with start_two_workers() as executor:
        table, sample_table = (
            load_table(scratch / n, scratch, executor) for n in ("train.svm", "some.svm")
        )
    steps = []
    with (
        start_two_workers() as executor,
        _track_peak_memory(list(executor.client.run(os.getpid).values())) as peaks,
        progress.listen(lambda label, *_: steps.append(label.startswith("steps"))),
    ):
        servers = {"instances": 2, "memory": "3GB"}
        settings = {"batch_size": BATCH, "epochs": 1, "servers": servers}
        model = train_model(table, scratch, executor, solver="adagrad", **settings)
        evaluation = evaluate(model.weights.vocabulary.directory, sample_table, executor)
    memory = " | ".join(format_size(peaks[role]) for role in ("caller", "worker", "server"))
    return (
        f"| {model.facts['nonzero']:,} | {format_size(8 * model.facts['weights'])} "
        f"| {model.facts['bytes_moved'] // sum(steps):,} | {memory} "
        f"| {evaluation['metrics']['accuracy']:.3f} |"
    )


def report(sizes: Sequence[int], scratch: Path) -> None:
    print("| weights trained | their size | bytes a step | caller | worker | server | accuracy |")
    print("| --- " * 7 + "|")
    for weights in sizes:
        print(_measure(weights, scratch), flush=True)
