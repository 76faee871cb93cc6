"""One library on one case, in a process of its own: `python -m benchmarks.boost.measure JSON`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.boost.libraries import LIBRARIES, Job
from benchmarks.forest.measure import measure_best_time, measure_peak_memory


def compute_row_losses(classify: bool, predictions: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Log losses, or squared errors."""
    if not classify:
        return (predictions - y_true) ** 2
    chances = np.c_[1 - predictions, predictions] if predictions.ndim == 1 else predictions
    return -np.log(np.maximum(chances[np.arange(len(y_true)), y_true].astype(np.float64), 1e-15))


def measure(library: str, directory: str, job: Job) -> dict[str, Any]:
    names = ("x_train", "y_train", "x_test", "y_test", "held")
    x, y, x_test, y_test, validation_mask = (
        np.load(Path(directory) / f"{name}.npy") for name in names
    )
    kind, validation_mask = LIBRARIES[library], None if job.rounds else validation_mask
    # A small fit first, so that imports, thread pools and cached machine code are not counted.
    warm = kind(Job(job.classify, job.threads, 2, 4))
    warm.fit(x[:9000].copy(), (np.arange(len(x[:9000])) % 2).astype(y.dtype), None)
    warm.predict(x[:200])

    model = kind(job)
    fit, memory = measure_peak_memory(lambda: model.fit(x, y, validation_mask))
    if job.rounds and fit < 1:
        fit = min(fit, measure_best_time(lambda: kind(job).fit(x, y, validation_mask), 3, 1))
    predictions: list[np.ndarray] = []
    predict = measure_best_time(
        lambda: predictions.append(model.predict(x_test)), 7 if job.rounds else 1, 0.4
    )
    losses = compute_row_losses(job.classify, predictions[0], y_test)
    if not job.rounds:
        np.save(Path(directory) / f"losses-{library}.npy", losses)
    rounds, leaves = model.get_size()
    loss = float(losses.mean() ** (1 if job.classify else 0.5))
    result = {"fit": fit, "predict": predict, "memory": memory, "loss": loss}
    return {**result, "rounds": rounds, "leaves": leaves}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    print(json.dumps(measure(**{**request, "job": Job(**request["job"])})))
