"""No holdout shares a group with its training rows, or precedes them."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from woodlot import InputError, notices
from woodlot.data import parts
from woodlot.data.table import Part, Table
from woodlot.executor import ThreadExecutor
from woodlot.learning.folds import choose_fold
from woodlot.learning.holdouts import choose_holdout
from woodlot.learning.sampling import sample_by_interval
from woodlot.schemas.columns import Column
from woodlot.schemas.holdout import HoldoutRule, TimeOrder
from woodlot.schemas.stages.split import Split

EXECUTOR = ThreadExecutor(1)
RULES = st.builds(
    HoldoutRule,
    st.sampled_from([(), ("customer",), ("shop",), ("shop", "customer"), ("customer", "card")]),
    st.sampled_from(
        [(), (TimeOrder("day"),), (TimeOrder("day", 5),), (TimeOrder("week"), TimeOrder("day"))]
    ),
)


def generate_frame(seed, row_count=600):
    """A shop has several customers, and a card may link two of them."""
    random = np.random.default_rng(seed)
    customer, day = random.integers(0, 120, row_count), random.integers(0, 100, row_count)
    card_number = (customer + (random.random(row_count) < 0.05)) // 2
    columns = {"customer": customer, "shop": customer // 6, "card": card_number, "day": day}
    return pd.DataFrame({**columns, "week": day // 7, "y": random.integers(0, 3, row_count)})


def store_table(frame, directory, part_count=1):
    stored = []
    for index, indices in enumerate(np.array_split(np.arange(len(frame)), part_count)):
        stored.append(Part(f"{index}.parquet", len(indices)))
        parts.write(f"{directory}/{index}.parquet", pa.table(frame.iloc[indices]))
    columns = tuple(
        Column(name, "datetime" if values.dtype.kind == "M" else "number")
        for name, values in frame.items()
    )
    return Table(str(directory), tuple(stored), columns, "", ("day",), "y", "classify", (0, 1, 2))


@given(st.integers(0, 2**32), RULES, st.sampled_from([None, 0, 2]), st.integers(1, 4))
def test_no_holdout_or_fold_shares_a_group_or_a_period_with_its_training_rows(
    seed, rule, fold_index, part_count
):
    frame = generate_frame(seed)
    with tempfile.TemporaryDirectory() as directory, notices.collect():
        table = store_table(frame, directory, part_count)
        if fold_index is None:
            holdout = choose_holdout(table, rule, 0.2, seed, EXECUTOR)
        else:
            holdout = choose_fold(table, rule, fold_index, 3, seed, EXECUTOR)
    training, validation = (frame[mask] for mask in holdout.unpack())
    assert min(len(training), len(validation)) >= 20
    assert training.index.intersection(validation.index).empty
    for name in rule.groups:
        assert not set(training[name]) & set(validation[name])
    for order in rule.times:
        assert training[order.column].max() + (order.gap or 0) < validation[order.column].min()
    assert rule.times or holdout.excluded_count == 0


@given(st.integers(0, 2**32), st.floats(0.01, 0.9), st.integers(2, 9))
def test_interval_sampling_draws_the_same_rows_from_parts_and_arrays(seed, fraction, part_count):
    frame = generate_frame(seed)
    with tempfile.TemporaryDirectory() as directory:
        table = store_table(frame, directory, part_count)
        holdout = choose_holdout(table, HoldoutRule(), fraction, seed, EXECUTOR, "interval")
    assert (holdout.unpack()[1] == sample_by_interval(fraction, seed, frame.y.to_numpy())).all()


@pytest.fixture
def dated_table(tmp_path):
    dates = pd.date_range("2026-01-01", periods=100, unit="us")
    return store_table(pd.DataFrame({"date": dates, "day": range(100), "y": 0}), tmp_path)


@pytest.mark.parametrize(("time", "gap"), [("date", "2w"), ("date", "336h"), ("day", 14)])
def test_a_gap_removes_that_much_time_before_the_test_rows(dated_table, time, gap):
    settings = Split(table="t", time=time, gap=gap)
    rule = HoldoutRule().extend(time=settings.time, gap=settings.gap)
    with notices.collect():
        is_training, is_validation = choose_holdout(dated_table, rule, 0.2, 0, EXECUTOR).unpack()
    assert np.flatnonzero(is_training).tolist() == list(range(66))
    assert np.flatnonzero(is_validation).tolist() == list(range(80, 100))


@pytest.mark.parametrize(
    ("time", "gap", "message"),
    [("date", 14, "as in gap: 14d"), ("day", "14d", "holds numbers"), ("day", 80, "Lower gap")],
)
def test_a_gap_that_does_not_fit_its_column_is_refused(dated_table, time, gap, message):
    with notices.collect(), pytest.raises(InputError, match=message):
        choose_holdout(dated_table, HoldoutRule().extend(time=time, gap=gap), 0.2, 0, EXECUTOR)


@pytest.mark.parametrize("gap", ["3m", "soon", -1, True, float("nan")])
def test_a_gap_that_is_no_duration_is_refused(gap):
    with pytest.raises(ValueError, match="write a duration as"):
        Split(table="t", time="day", gap=gap)


def test_group_columns_that_link_every_row_are_refused(tmp_path):
    table = store_table(generate_frame(0), tmp_path)
    with pytest.raises(InputError, match="link all rows into one group"):
        choose_holdout(table, HoldoutRule(("customer", "week")), 0.2, 0, EXECUTOR)
