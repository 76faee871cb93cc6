"""One library on one case, in a process of its own: `python -m benchmarks.forest.measure JSON`."""

import json
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.forest.libraries import LIBRARIES, Job

RARE_CLASS_ROWS = 50


def _read_process_status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def measure_best_time(work: Callable[[], Any], max_run_count: int, seconds: float) -> float:
    """The shortest of up to `max_run_count` runs; no new one starts after `seconds`."""
    times: list[float] = []
    while len(times) < max_run_count and sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_peak_memory(work: Callable[[], Any]) -> tuple[float, int]:
    """Its seconds, and the most bytes that it added to the process."""
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the peak.
    before = _read_process_status("VmRSS")
    return measure_best_time(work, 1, 1), _read_process_status("VmHWM") - before


def compute_scores(
    job: Job, predicted: np.ndarray, y_true: np.ndarray, all_labels: np.ndarray
) -> list[float]:
    """Accuracy or R², then the mean and the least recall over all classes but the very smallest."""
    if not job.classify:
        return [float(1 - np.mean((predicted - y_true) ** 2) / y_true.var()), 0.0, 0.0]
    labels = np.intersect1d(np.flatnonzero(np.bincount(all_labels) >= RARE_CLASS_ROWS), y_true)
    recalls = [np.mean(predicted[y_true == label] == label) for label in labels] or [0.0]
    return [float(np.mean(predicted == y_true)), float(np.mean(recalls)), float(min(recalls))]


def measure(library: str, directory: str, job: Job, timeout: int, seeds: int) -> dict[str, Any]:
    names = ("x_train", "y_train", "x_test", "y_test")
    x, y, x_test, y_test = (np.load(Path(directory) / f"{name}.npy") for name in names)
    kind = LIBRARIES[library]
    # A small fit first, so that imports, thread pools and cached machine code are not counted.
    warm = kind(Job(job.classify, 2, 3, 1, job.threads))
    warm.fit(x[:200].copy(), (np.arange(200) % 2).astype(y.dtype))
    warm.predict(x[:200])

    model = kind(job)
    signal.alarm(timeout)
    try:
        fit, memory = measure_peak_memory(lambda: model.fit(x, y))
    except ValueError:
        # SIGALRM kills the other libraries. YDF handles it, and raises "Operation interrupted".
        if timeout and signal.alarm(0) == 0:
            return {"stopped": "time"}
        raise
    signal.alarm(0)
    if fit < 2:
        fit = min(fit, measure_best_time(lambda: kind(job).fit(x, y), 2, 1))
    all_labels = np.concatenate([y, y_test])
    seed_scores = [compute_scores(job, model.predict(x_test), y_test, all_labels)]
    result = {
        "fit": fit,
        "predict": measure_best_time(lambda: model.predict(x_test), 7, 0.4),
        "memory": memory,
        "size": model.get_size(),
    }
    for seed in range(1, seeds):
        model.model.set_params(random_state=seed)
        model.fit(x, y)
        seed_scores.append(compute_scores(job, model.predict(x_test), y_test, all_labels))
    means = dict(zip(("score", "recall", "rarest"), np.mean(seed_scores, axis=0), strict=True))
    error = np.std(seed_scores, axis=0, ddof=1)[0] / seeds**0.5 if seeds > 1 else None
    return {**result, **means, "error": error, "seeds": seeds}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(json.dumps(measure(**{**request, "job": Job(**request["job"])})))
