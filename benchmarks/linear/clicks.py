"""Generated clicks: wide sparse rows, and the held-out log loss of any weights."""

from pathlib import Path

import numpy as np

from benchmarks.linear.harness import write_rows

FIELDS, SPREAD, L2 = 20, 0.35, 8.0
"""The penalty is about the one that suits the true weights' spread."""


class Clicks:
    """One value in each field, a few of them common and most rare, as hashed categories are."""

    def __init__(self, rows: int, features: int, scratch: Path) -> None:
        random, values, test_row_count = np.random.default_rng(0), features // FIELDS, rows // 10
        ranks = (values * random.random((rows + test_row_count, FIELDS), np.float32) ** 3).astype(
            np.int32
        )
        indices = random.permutation(features).astype(np.int32)[ranks + values * np.arange(FIELDS)]
        indices.sort(axis=1)
        margins = random.normal(0, SPREAD, features)[indices].sum(axis=1) - 1
        labels = random.random(rows + test_row_count) < 1 / (1 + np.exp(-margins))
        self.rows, self.features, self.scratch = rows, features, scratch
        self.indices, self.held_indices = indices[:rows], indices[rows:]
        self.labels, self.held_labels = labels[:rows], labels[rows:]
        self.path = scratch / "clicks.svm"
        with open(self.path, "wb") as file:
            write_rows(file, self.labels, self.indices + 1)

    def compute_loss(self, weights: np.ndarray, intercept: float) -> float:
        margins = weights[self.held_indices].sum(axis=1) + intercept
        return float(np.mean(np.logaddexp(0, margins) - self.held_labels * margins))
