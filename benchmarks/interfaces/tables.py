"""Seeded synthetic tables. Each function returns rows and their targets."""

import numpy as np
import pandas as pd
from scipy import sparse


def generate_dense(row_count, column_count):
    random = np.random.default_rng(1)
    x = random.normal(size=(row_count, column_count))
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * x[:, 3:10].sum(axis=1)
    return x, signal + 0.5 * random.normal(size=row_count)


def generate_sparse(row_count, column_count, density):
    random = np.random.default_rng(1)
    x = sparse.random(row_count, column_count, density, "csr", rng=random)
    weights = random.normal(size=column_count) * (random.random(column_count) < 0.2)
    return x, x @ weights + 0.3 * random.normal(size=row_count)


def generate_one_hot(row_count, column_count):
    random = np.random.default_rng(1)
    codes = random.integers(0, 20, (row_count, column_count // 20))
    x = np.eye(20, dtype=np.float32)[codes].reshape(row_count, -1)
    return x, x @ random.normal(size=column_count) + random.normal(size=row_count)


def generate_classes(row_count, class_count):
    random = np.random.default_rng(1)
    y = random.integers(0, class_count, row_count)
    return random.normal(size=(class_count, 20))[y] + random.normal(size=(row_count, 20)), y


def generate_frame(row_count):
    """Eight numbers, one with missing values, three categories and a date."""
    random, (x, y) = np.random.default_rng(2), generate_dense(row_count, 10)
    frame = pd.DataFrame(x[:, :8], columns=[f"number{index}" for index in range(8)])
    frame.loc[random.random(row_count) < 0.2, "number7"] = np.nan
    for size in (3, 20, 200):
        codes = random.integers(0, size, row_count)
        frame[f"category{size}"] = pd.Categorical(np.char.add("c", codes.astype(str)))
        y = y + 0.5 * random.normal(size=size)[codes]
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        random.integers(0, 700, row_count), "D"
    )
    return frame, y + (frame["day"].dt.day_of_week > 4).to_numpy()
