"""Times with offsets, long integers and chains of columns in `derive`, `where` and `sql`."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.data.test_sql import execute_query
from woodlot.data.expressions.definitions import MAX_DEPTH
from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import from_frame, with_derived
from woodlot.errors import InputError
from woodlot.learning.splitting import split
from woodlot.schemas.columns import Column, derivations
from woodlot.schemas.stages.split import Split

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
HOURS = np.arange(40) % 6 + 1
STARTS = pd.date_range("2024-11-02 20:00", periods=40, freq="h", tz="UTC")  # Clocks go back.
DURATION = "date_diff('hour', departs, arrives)"


def create_trips(origin="America/New_York", destination="America/Los_Angeles"):
    ends = STARTS + pd.to_timedelta(HOURS, "h")
    return pd.DataFrame(
        {
            "departs": [time.isoformat() for time in STARTS.tz_convert(origin)],
            "arrives": [time.isoformat() for time in ends.tz_convert(destination)],
            "n": range(40),
        }
    )


TRIPS = create_trips()
TRIPS_CSV = TRIPS.to_csv(index=False)
LOCAL_HOURS = STARTS.tz_convert("America/New_York").hour.tolist()


@pytest.mark.parametrize("settings", [{}, {"timezone": "America/New_York"}])
@pytest.mark.parametrize(
    "derive",
    [
        {"hours": DURATION},
        {"hours": "epoch(arrives - departs) / 3600"},
        {"hours": "(epoch(arrives) - epoch(departs)) / 3600"},
        {"due": "departs + INTERVAL 1 HOUR", "hours": "1 + date_diff('hour', due, arrives)"},
    ],
)
def test_derive_subtracts_instants_in_training_and_in_prediction(table_loader, derive, settings):
    loaded = table_loader.read(TRIPS_CSV, derive=derive, **settings)
    assert loaded.read_values("hours") == HOURS.tolist()
    inputs = InputSpec(loaded.table.columns)
    later = create_trips("Asia/Tokyo", "Asia/Kolkata")
    assert inputs.read(later)["hours"].to_pylist() == HOURS.tolist()
    assert inputs.read(later[9:10])["hours"].to_pylist() == [HOURS[9]]


def test_an_estimators_frame_is_subtracted_as_instants():
    table, _ = with_derived(TRIPS, *from_frame(TRIPS), {"hours": DURATION})
    assert table["hours"].to_pylist() == HOURS.tolist()


def test_local_hours_stay_local_unless_one_column_needs_both_clocks(table_loader):
    derive = {"h": "hour(departs)", "late": "departs > '2024-11-03'"}
    assert table_loader.read(TRIPS_CSV, derive=derive).read_values("h") == LOCAL_HOURS
    derive["hours"] = DURATION
    assert "timezone: America/New_York" in table_loader.get_error_message(TRIPS_CSV, derive=derive)
    assert (
        table_loader.read(TRIPS_CSV, derive=derive, timezone="America/New_York").read_values("h")
        == LOCAL_HOURS
    )
    in_tokyo = table_loader.read(
        create_trips("Asia/Tokyo", "Asia/Tokyo").to_csv(index=False), derive=derive
    )
    assert in_tokyo.read_values("h") == STARTS.tz_convert("Asia/Tokyo").hour.tolist()


def test_where_compares_instants_and_leaves_the_table_on_its_own_clock(table_loader):
    assert (
        table_loader.read(TRIPS_CSV, where="arrives > departs").digest
        == table_loader.read(TRIPS_CSV).digest
    )
    assert table_loader.read(TRIPS_CSV, where="departs < '2024-11-02 23:00:00Z'").read_values(
        "n"
    ) == [0, 1, 2]


@pytest.mark.parametrize(
    ("query", "settings"),
    [
        (f"SELECT n, {DURATION} AS hours FROM o", {}),
        ("SELECT * FROM o", {"derive": {"hours": DURATION}}),
        (
            "WITH t AS (SELECT n, departs AS a, arrives AS b FROM o) "
            "SELECT n, epoch(b - a) / 3600 AS hours FROM t ORDER BY n",
            {},
        ),
    ],
)
def test_a_query_subtracts_instants_also_after_a_split(table_loader, query, settings):
    train, _ = split(
        table_loader.read(TRIPS_CSV).table,
        Split(table="t"),
        table_loader.create_scratch_directory(),
    )
    rows = execute_query(table_loader, query, train, **settings)[0].read()
    assert rows["hours"].to_pylist() == HOURS[rows["n"].to_pylist()].tolist()


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_a_query_counts_hours_and_local_days_in_a_zone(table_loader, zone):
    table = table_loader.read(TRIPS_CSV, timezone=zone).table
    query = f"SELECT {DURATION} AS hours, date_diff('day', $start, departs) AS days FROM o"
    rows = execute_query(table_loader, query, table, params={"start": "2024-11-01"})[0].read()
    assert rows["hours"].to_pylist() == HOURS.tolist()
    assert rows["days"].to_pylist() == (STARTS.tz_convert(zone).day - 1).tolist()


def test_a_query_orders_the_repeated_hour_and_keeps_local_hours(table_loader):
    table = table_loader.read(TRIPS_CSV).table
    gaps = (
        "SELECT n, date_diff('hour', lag(departs) OVER (ORDER BY departs), departs) AS gap FROM o"
    )
    assert (
        execute_query(table_loader, gaps, table)[0].read()["gap"].to_pylist() == [None] + [1] * 39
    )
    result, _ = execute_query(table_loader, "SELECT *, hour(departs) AS h FROM o", table)
    assert result.read().column_names == ["departs", "arrives", "n", "h"]
    assert result.read()["h"].to_pylist() == LOCAL_HOURS
    with pytest.raises(InputError, match="an earlier query kept only its wall clock"):
        execute_query(table_loader, gaps, result)


def test_tables_that_differ_only_in_their_offsets_have_different_digests(table_loader):
    first, second = (
        f"t\n2024-01-01T10:00{a}\n2024-01-01T10:00{b}\n"
        for a, b in [("+01:00", "+02:00"), ("+02:00", "+01:00")]
    )
    assert table_loader.read(first).digest != table_loader.read(second).digest


ACCOUNTS = [4_111_111_111_111_111_003 + 7 * index for index in range(12)] + [25, -(2**62) - 1]


@pytest.mark.parametrize(
    ("derive", "compute"),
    [
        ({"r": "acct % 10"}, lambda value: int(np.fmod(value, 10))),
        ({"r": "acct % base"}, lambda value: int(np.fmod(value, 10))),
        ({"r": "floor(acct / 10) % 10"}, lambda value: int(np.fmod(value // 10, 10))),
        ({"next": "acct + 1", "r": "next % 10"}, lambda value: int(np.fmod(value + 1, 10))),
        ({"r": "right(acct::BIGINT::VARCHAR, 2)"}, lambda value: str(value)[-2:]),
        ({"r": "acct * 0.5"}, lambda value: value / 2),
    ],
)
def test_long_integers_are_exact_in_any_batch(table_loader, derive, compute):
    frame = pd.DataFrame({"acct": ACCOUNTS, "base": 10.0})
    loaded = table_loader.read(frame.to_csv(index=False), derive=derive)
    expected = list(map(compute, ACCOUNTS))
    assert loaded.read_values("r") == expected
    inputs = InputSpec(loaded.table.columns)
    assert [inputs.read(frame[i : i + 1])["r"][0].as_py() for i in (0, 12)] == expected[::12]


def test_a_failure_in_a_long_row_names_that_row(table_loader):
    content = f"acct,x\n5,1\n{2**62},2\n"
    assert "line 3" in table_loader.get_error_message(content, derive={"r": "acct::INT"})


def test_an_earlier_models_expression_keeps_its_answers(table_loader):
    column = table_loader.read(
        f"acct,x\n{ACCOUNTS[0]},1\n5,2\n", derive={"r": "acct % 10"}
    ).table.get_column("r")
    rows = InputSpec([replace(column, reading={})]).read([{"acct": ACCOUNTS[0]}])
    assert rows["r"].to_pylist() == [float(ACCOUNTS[0]) % 10]


def create_schedule(month_count):
    derive = {}
    for month in range(1, month_count + 1):
        derive[f"i{month}"] = f"b{month - 1} * rate"
        derive[f"b{month}"] = f"b{month - 1} + i{month} - 10"
    return derive


@pytest.mark.slow
def test_a_chain_that_reads_each_step_twice_does_not_double_with_each_step(table_loader):
    """Written out in full, the last column would have 2^75 sources."""
    last, content = f"b{MAX_DEPTH // 2}", "b0,rate\n1000,0.01\n500,0\n"
    loaded = table_loader.read(content, derive=create_schedule(MAX_DEPTH // 2), features=[last])
    assert loaded.read_values(last) == pytest.approx([1000, 500 - 10 * (MAX_DEPTH // 2)])
    column = pickle.loads(pickle.dumps(loaded.table.get_column(last)))
    text = json.dumps(column.to_json())
    assert len(text) < 400 * MAX_DEPTH
    restored = Column.from_json(json.loads(text))
    assert derivations([restored]) == derivations([column])
    assert InputSpec([restored]).read([{"b0": 1000, "rate": 0.01}])[last].to_pylist() == [1000]
    assert "the limit is" in table_loader.get_error_message(
        content, derive=create_schedule(MAX_DEPTH)
    )


def test_a_long_chains_digest_covers_its_first_step(table_loader):
    content, derive = "b0,rate\n1000,0\n500,0\n", create_schedule(8)
    first, second = (
        table_loader.read(content, derive=derive | {"i1": text}, features=["b8"]).digest
        for text in ("b0 * rate", "rate * b0")
    )
    assert first != second
