"""Seeded random tables and settings, for holding one engine against another."""

import numpy as np
import pandas as pd

from woodlot import ForestClassifier, ForestRegressor
from woodlot.forest.grow.cuda.scratch import Schedule, ThreadGroup

SMALL_TEAMS = Schedule(
    (ThreadGroup(40, 32, 600), ThreadGroup(150, 64, 2048), ThreadGroup(400, 128, 3000)), 512
)
"""With these a few thousand rows meet every team, several tiles, and too little shared memory."""


def generate_case(seed, max_rows):
    """An unfitted estimator, and the arguments of its `fit`."""
    random = np.random.default_rng(seed)
    rows = int(np.exp(random.uniform(np.log(max_rows / 300), np.log(max_rows))))
    rows = int(random.integers(1, 9)) if seed % 13 == 12 else rows
    signal, columns = random.normal(size=rows), {}
    for index in range(random.choice([1, 3, 6, 11, 20, 40], p=[0.1, 0.3, 0.3, 0.1, 0.1, 0.1])):
        kind = random.choice(["number", "few", "category", "mostly zero", "constant"])
        if kind == "category":
            codes = random.integers(0, random.choice([3, 20, 400]), rows)
            signal += np.sin(codes * 7.0)
            values = pd.Series(np.array([f"c{code}" for code in range(400)])[codes])
        else:
            values = random.normal(size=rows) * (kind != "constant")
            values = values.round() if kind == "few" else values
            values = values * (random.random(rows) < 0.1) if kind == "mostly zero" else values
            signal += values * random.normal()
            values = pd.Series(values)
        columns[f"x{index}"] = values.mask(random.random(rows) < random.choice([0, 0, 0.2]))

    def choose_from(*choices):
        return choices[random.integers(len(choices))]

    settings = {
        "n_estimators": choose_from(1, 3, 5),
        "max_depth": choose_from(None, 3, 9),
        "min_samples_leaf": choose_from(None, 1, 5),
        "max_features": choose_from("sqrt", None, 1),
        "max_samples": choose_from(None, None, 0.4),
        "bootstrap": choose_from(True, True, False),
        "bins": choose_from(None, 16, 255),
        "random_state": seed,
    }
    settings["oob_score"] = settings["permutation_importance"] = settings["bootstrap"]
    weights = choose_from(
        None, None, random.exponential(size=rows), 10 ** random.uniform(-42, 0, rows)
    )
    if classes := choose_from(0, 0, 2, 3, 7, 40):
        settings["class_weight"] = choose_from(None, None, "balanced")
        labels = signal.argsort().argsort() * classes // rows
        return ForestClassifier(**settings), (pd.DataFrame(columns), labels, weights)
    outliers = np.where(random.random(rows) < 0.01, 1e12, signal)
    numbers = choose_from(signal, (10 * signal).round(), 1e9 + signal, outliers, np.exp(9 * signal))
    return ForestRegressor(**settings), (pd.DataFrame(columns), numbers, weights)
