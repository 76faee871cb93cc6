"""The benchmark's tables, as float32 matrices that every library reads alike.

Text is ordinal-encoded and a date is cut into month, day, weekday and hour, so that all libraries
choose among the same features. A fifth of the rows, drawn at random, is held out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.options import get_data_directory

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Dataset:
    load: Callable[[str | Path | None], Rows]
    """Takes the value of `--data`, which generated tables ignore."""
    classify: bool
    trees: int
    """The same for every library; few where the slowest take seconds a tree."""
    unlimited: bool = False
    """Whether it is also run with no limit on depth."""
    seeds: tuple[int, int] = (1, 1)
    """At depth 16 and with no limit, where one seed cannot tell woodlot from its reference."""


def _encode_frame(frame: pd.DataFrame) -> np.ndarray:
    columns = [
        values if pd.api.types.is_numeric_dtype(values) else pd.factorize(values, sort=True)[0]
        for _, values in frame.items()
    ]
    return np.column_stack(columns).astype(np.float32)


def _load_table(name: str, target: str | int, classify: bool, data: str | Path | None) -> Rows:
    header = 0 if isinstance(target, str) else None
    frame = pd.read_csv(get_data_directory(data) / name, header=header)
    labels = frame.pop(target)
    y = pd.factorize(labels, sort=True)[0] if classify else labels.to_numpy()
    return _encode_frame(frame), y


def _load_adult(data: str | Path | None) -> Rows:
    frame = pd.concat(
        pd.read_csv(get_data_directory(data) / "adult" / name, skipinitialspace=True)
        for name in ("adult.data.gz", "adult.test.gz")
    )
    labels = frame.pop("target").str.startswith(">")
    return _encode_frame(frame), labels.to_numpy()


def _load_flights(classify: bool, data: str | Path | None) -> Rows:
    frame = pd.read_parquet(get_data_directory(data) / "flights-3m/flights-3m.parquet")
    delay, date = frame.pop("delay").to_numpy(), frame.pop("date").dt
    hour = date.hour + date.minute / 60
    frame = frame.assign(month=date.month, day=date.day, weekday=date.weekday, hour=hour)
    return _encode_frame(frame), (delay > 15).astype(np.int64) if classify else delay


def generate_synthetic(
    rows: int, features: int, data: str | Path | None = None, seed: int = 0
) -> Rows:
    """Normal features. Twelve decide the label, through sums and products, with noise."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, features), np.float32)
    signal = x[:, :6] @ np.linspace(1, 0.3, 6) + x[:, 6] * x[:, 7] + np.sin(2 * x[:, 8])
    signal += np.abs(x[:, 9]) - 0.8 + x[:, 10] * (x[:, 11] > 0)
    return x, (signal + random.standard_normal(rows) > 0).astype(np.int64)


def generate_three_classes(rows: int, features: int, data: str | Path | None = None) -> Rows:
    """So noisy that many leaves at depth 16 are still mixed."""
    x, first = generate_synthetic(rows, features)
    second = x[:, 12:16].sum(axis=1) + np.random.default_rng(1).standard_normal(rows) > 1
    return x, np.where(second, 2, first)


def generate_top_of_column(rows: int, data: str | Path | None = None) -> Rows:
    """The positive class is the top 0.1% of one of ten columns."""
    x = np.random.default_rng(0).standard_normal((rows, 10), np.float32)
    return x, (x[:, 3] > np.quantile(x[:, 3], 0.999)).astype(np.int64)


KDD, LETTER = "kddcup99/kddcup.data_10_percent.gz", "letter/letterdata.csv"
DATASETS = {
    "flights-late": Dataset(partial(_load_flights, True), True, 8),
    "flights-delay": Dataset(partial(_load_flights, False), False, 4),
    "kddcup99": Dataset(partial(_load_table, KDD, 41, True), True, 20, unlimited=True),
    "letter": Dataset(partial(_load_table, LETTER, "letter", True), True, 100, True, (10, 10)),
    "diamonds": Dataset(
        partial(_load_table, "diamonds/diamonds.csv", "price", False), False, 30, True
    ),
    "synthetic-1Mx28": Dataset(partial(generate_synthetic, 1_250_000, 28), True, 4),
    "synthetic-100kx500": Dataset(
        partial(generate_synthetic, 125_000, 500), True, 6, True, (64, 16)
    ),
    "synthetic-3-classes": Dataset(partial(generate_three_classes, 250_000, 40), True, 20),
}
OTHERS = {"top-0.1%": Dataset(partial(generate_top_of_column, 250_000), True, 20)}
LARGE = {"synthetic-10Mx28": Dataset(partial(generate_synthetic, 12_500_000, 28), True, 100)}
"""For the GPU benchmark alone."""
CALIFORNIA = "california-housing/housing.csv"
BOOSTED = {
    "adult": Dataset(_load_adult, True, 100),
    "california": Dataset(
        partial(_load_table, CALIFORNIA, "median_house_value", False), False, 100
    ),
}
"""For the boosting benchmark alone."""
EVERY = DATASETS | OTHERS | LARGE | BOOSTED


def prepare(name: str, data: str | Path | None, scratch: Path, max_rows: int | None = None) -> Path:
    """Writes the four arrays of the split, and returns their directory."""
    directory = scratch / name
    if not directory.exists():
        x, y = EVERY[name].load(data)
        random = np.random.default_rng(42)
        if max_rows and len(y) > max_rows:
            sampled_rows = np.sort(random.choice(len(y), max_rows, replace=False))
            x, y = x[sampled_rows], y[sampled_rows]
        validation_mask = random.permutation(len(y)) < len(y) // 5
        if EVERY[name].classify:  # XGBoost requires every class among its rows.
            validation_mask[np.unique(y, return_index=True)[1]] = False
            y = np.unique(y, return_inverse=True)[1].astype(np.int32)
        else:
            y = y.astype(np.float64)
        directory.mkdir(parents=True)
        for part, rows in (("train", ~validation_mask), ("test", validation_mask)):
            np.save(directory / f"x_{part}.npy", np.ascontiguousarray(x[rows]))
            np.save(directory / f"y_{part}.npy", y[rows])
    return directory
