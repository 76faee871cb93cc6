"""A column that collapses or moves is noticed, whatever its training bins."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from woodlot.data.quality.drift import Drift
from woodlot.data.quality.summary import Summary
from woodlot.schemas.columns import Column


def sample_mostly(value, fraction, generate_others):
    return lambda random, n: np.where(
        random.random(n) < fraction, value, generate_others(random, n)
    )


def sample_constant(value):
    return lambda random, n: np.full(n, value)


def sample_integers(low, high):
    return lambda random, n: random.integers(low, high, n)


def sample_codes(low, high, prefix="c"):
    return lambda random, n: np.char.add(prefix, random.integers(low, high, n).astype(str))


def sample_normal(random, n):
    return random.normal(size=n)


def sample_zipf_codes(random, n):
    return np.char.add("c", random.zipf(1.3, n).astype(str))


SHIFTS = {
    "a flag turns off": (sample_mostly(1, 0.97, sample_constant(0)), sample_constant(0)),
    "a flag turns off in a third": (
        sample_mostly(1, 0.99, sample_constant(0)),
        sample_mostly(1, 0.67, sample_constant(0)),
    ),
    "a constant falls": (sample_constant(5), sample_constant(4)),
    "zeros turn negative": (sample_mostly(0, 0.95, sample_integers(1, 500)), sample_constant(-1)),
    "a capped number spreads": (
        sample_mostly(100, 0.93, sample_integers(0, 100)),
        sample_integers(0, 100),
    ),
    "a capped number sticks": (
        sample_mostly(100, 0.92, sample_integers(0, 100)),
        sample_constant(100),
    ),
    "a rare tail changes unit": (
        sample_mostly(0, 0.92, sample_integers(1, 9)),
        sample_mostly(0, 0.92, sample_integers(99, 999)),
    ),
    "numbers overflow": (sample_normal, sample_constant(np.inf)),
    "many categories become one": (sample_codes(0, 1000), sample_constant("c777")),
    "many categories become few": (sample_codes(0, 1000), sample_codes(500, 530)),
    "many categories are renamed": (sample_codes(0, 1000), sample_codes(0, 1000, "k")),
}
STABLE = [
    sample_normal,
    sample_zipf_codes,
    sample_codes(0, 10**6),
    *(before for before, _ in SHIFTS.values()),
]


def describe_column(generate, row_count=20_000):
    rows = pa.table({"x": generate(np.random.default_rng(0), row_count)})
    columns = [Column("x", "category" if rows["x"].type == pa.string() else "number")]
    return Summary.from_rows(rows, columns, 0, row_count).describe(columns)[0]


def has_drifted(column, generate, row_count=2000, seed=1, batch_count=4):
    drift = Drift()
    for values in np.array_split(generate(np.random.default_rng(seed), row_count), batch_count):
        drift.add(Drift.from_rows(pa.table({"x": values}), [column]))
    return bool(drift.find_shifted_columns([column]))


@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_inside_one_training_bin_is_drift(name):
    before, after = SHIFTS[name]
    assert has_drifted(describe_column(before), after)


@pytest.mark.parametrize("training_count", [200, 20_000])
def test_another_sample_of_the_same_column_is_no_drift(training_count):
    for generate in STABLE:
        column = describe_column(generate, training_count)
        for seed, row_count in enumerate([60, 60, 60, 500, 5000], 1):
            assert not has_drifted(column, generate, row_count, seed, 1)


def test_a_stored_profile_without_edge_shares_still_shows_a_collapse():
    before, after = SHIFTS["a flag turns off"]
    column = describe_column(before)
    profile = {name: value for name, value in column.profile.items() if name != "edge_shares"}
    column = replace(column, profile=profile)
    assert (has_drifted(column, before), has_drifted(column, after)) == (False, True)


def test_a_frequent_float32_is_the_same_value_as_a_float64():
    generate = sample_mostly(0.1, 0.6, sample_normal)
    column = describe_column(lambda random, n: generate(random, n).astype(np.float32))
    assert not has_drifted(column, generate)


def test_the_population_that_training_weights_stand_for_is_no_drift():
    def generate_rows(positive_fraction, shift=0.0, seed=0):
        random = np.random.default_rng(seed)
        is_positive = random.random(4000) < positive_fraction
        return pa.table(
            {
                "x": random.normal(3 * is_positive + shift),
                "code": np.where(is_positive, "a", "b"),
                "refund": pa.array(np.ones(4000), mask=~is_positive),
                "w": np.where(is_positive, 1.0, 10.0),
            }
        )

    columns = [Column(name, "number") for name in ("x", "refund", "w")]
    summary = Summary.from_rows(generate_rows(0.5), [*columns, Column("code", "category")], 0, 4000)
    columns = summary.describe([*columns[:2], Column("code", "category")], "w")

    def find_drift(rows):
        return list(Drift.from_rows(rows, columns).find_shifted_columns(columns))

    assert find_drift(generate_rows(1 / 11, seed=1)) == []
    assert find_drift(generate_rows(0.5, seed=1)) == []  # Weights may also be costs or exposures.
    assert find_drift(generate_rows(1 / 11, shift=-2, seed=1)) == ["x"]
