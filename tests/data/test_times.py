"""Times are read on the data's own clock, and two-digit years in their own century."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.parcels import train_model
from tests.data.tables import as_csv
from woodlot import notices
from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import from_frame
from woodlot.data.types import dates, zones
from woodlot.data.write.csv_text import encode_csv
from woodlot.errors import InputError
from woodlot.forest.export.checked import export
from woodlot.schemas.columns import Column
from woodlot.schemas.read_options import ReadOptions

BERLIN = ["2020-03-29 01:00:00+01:00", "2020-03-29 03:00:00+02:00"]
NIGHT = ["2020-10-25 02:30:00+02:00", "2020-10-25 02:30:00+01:00"]


def get_hours(values):
    return [time.hour for time in values]


def read(load_column, cells):
    with notices.collect() as reported:
        values = InputSpec([load_column]).read({load_column.name: cells})[load_column.name]
    return get_hours(zones.to_wall_clock(values).to_pylist()), [notice.code for notice in reported]


def test_offsets_keep_their_wall_clock_in_any_form(table_loader):
    text = table_loader.load_column(BERLIN)
    assert get_hours(text.read_values("x")) == [1, 3]
    assert "+01:00, +02:00" in text.join_messages("time_zone")
    frame = pd.DataFrame({"x": [dt.datetime.fromisoformat(time) for time in BERLIN]})
    assert get_hours(from_frame(frame)[0]["x"].to_pylist()) == [1, 3]
    lines = "".join(f'{{"x": "{time}"}}\n' for time in BERLIN)
    assert get_hours(table_loader.read(lines, "a.jsonl").read_values("x")) == [1, 3]


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("2020-01-13T10:00:00.123Z", 0),
        ("2020-01-13T10:00-0330", -210),
        ("Mon, 13 Jan 2020 10:00:00 GMT", 0),
        ("13.01.2020 18.00.00 UTC+2", 120),
        ("1/13/20 1:00 PM -08:00", -480),
        ("2020-01-13 10:00", None),
        ("2020-01-13", None),
        ("13-oct-20", None),
        ("1949-01", None),
    ],
)
def test_an_offset_is_found_only_after_a_time(text, minutes):
    assert dates.parse_offsets(pa.array([text])).to_pylist() == [minutes]


def test_timezone_puts_all_times_on_one_clock(table_loader):
    cells = ["2020-07-01T10:00Z", "2020-07-01T06:00-04:00", "2020-07-01 12:00"]
    assert "timezone: Europe/Berlin" in table_loader.load_column(cells).join_messages("mixed_zones")
    settled = table_loader.load_column(cells, timezone="europe/berlin")
    assert (get_hours(settled.read_values("x")), settled.join_messages("mixed_zones")) == (
        [12, 12, 12],
        "",
    )
    assert settled.digest != table_loader.load_column(cells[:1] * 3).digest
    with pytest.raises(ValueError, match='Did you mean "Europe/Berlin"'):
        ReadOptions(timezone="Europe/Berln")


def test_a_late_offset_shows_that_january_was_not_utc(table_loader, small_blocks):
    cells = ["2020-01-06 09:00+00:00"] * 3000 + ["2020-07-06 09:00+01:00"]
    assert set(get_hours(table_loader.load_column(cells).read_values("x"))) == {9}


def test_a_late_time_of_the_other_kind_is_never_silent(table_loader, small_blocks):
    cells = ["2020-01-06 09:00"] * 3000 + ["2020-01-06T08:00Z"]
    assert table_loader.load_column(cells).join_messages("mixed_zones")
    like = table_loader.load_column(cells[:5]).table
    with pytest.raises(InputError, match=r"(?s)line 3002.*without an offset.*timezone: Europe/B"):
        InputSpec(like.columns).read(
            table_loader.write(as_csv([[c, "k"] for c in cells], ["x", "other"]))
        )
    assert set(
        get_hours(
            table_loader.load_column(cells, like=like, timezone="Europe/Berlin").read_values("x")
        )
    ) == {9}


def test_rows_are_put_on_the_clock_of_training(table_loader):
    def load_column(cells, **settings):
        return table_loader.load_column(cells, **settings).table.get_column("x")

    baseline, local = load_column(["2020-01-01 10:00"]), load_column(BERLIN)
    zoned, utc = load_column(BERLIN, timezone="Europe/Berlin"), load_column(["2020-01-01T10:00Z"])
    evening, naive = "2020-01-01T19:30-08:00", dt.datetime(2020, 1, 1, 19, 30)
    assert read(baseline, [evening]) == read(local, [naive]) == ([19], ["mixed_zones"])
    assert read(utc, [naive]) == ([19], ["mixed_zones"])
    assert read(local, [evening]) == read(baseline, [naive]) == read(zoned, [naive]) == ([19], [])
    assert (read(zoned, [evening]), read(utc, [evening])) == (([4], []), ([3], []))
    with pytest.raises(InputError, match="not a date with a local offset"):
        read(local, ["2020-01-01T10:00Z"])


def test_a_stored_column_with_no_clock_answers_as_it_did():
    old = Column("x", "datetime", reading={"order": "day_first"})
    assert read(old, ["2020-01-01T19:30-08:00", "2020-01-01 19:30"]) == ([3, 19], ["mixed_zones"])
    assert InputSpec([old]).read({"x": ["14/03/55"]})["x"][0].as_py().year == 2055


@pytest.mark.parametrize("family", ["forest", "linear"])
def test_the_hour_does_not_move_with_the_season(table_loader, family):
    def build_rows(start):
        times = pd.date_range(start, periods=24 * 28, freq="h", tz="America/Chicago")
        return pd.DataFrame({"t": times, "y": (times.hour >= 9) & (times.hour < 17)})

    table = table_loader.read(build_rows("2024-01-01").to_parquet(), "a.parquet", target="y").table
    model, july = (
        train_model(family, table, table_loader.directory / "model"),
        build_rows("2024-07-01"),
    )
    for times in (july.t, july.t.dt.tz_convert("UTC"), july.t.astype(str)):
        assert (model.predict({"t": times}) == july.y).all()
    with pytest.warns(notices.WoodlotWarning, match="times in America/Chicago"):
        assert (model.predict({"t": july.t.dt.tz_localize(None)}) == july.y).all()
    if family == "forest":  # Each export is held against the model.
        assert export(
            model, table_loader.directory / "out", ["treelite", "json", "onnx"], july
        ).rows


def test_the_hour_that_comes_twice_is_two_instants(table_loader):
    rules = {"x": {"unique": True, "min": "2020-10-25 02:00"}}
    for settings in ({}, {"timezone": "Europe/Berlin"}):
        assert get_hours(
            table_loader.load_column(NIGHT, contract=rules, **settings).read_values("x")
        ) == [2, 2]
    assert get_hours(table_loader.load_column(NIGHT, id="x").read_values("x")) == [0, 1]


@pytest.mark.parametrize("settings", [{}, {"timezone": "Europe/Berlin"}])
def test_times_are_written_back_as_they_came(table_loader, settings):
    load_column = table_loader.load_column(NIGHT, **settings).table.get_column("x")
    wall = zones.to_wall_clock(InputSpec([load_column]).read({"x": NIGHT})["x"]).combine_chunks()
    instants = InputSpec([zones.as_instants(load_column)]).read({"x": NIGHT})["x"]
    offsets = (wall.to_numpy() - instants.to_numpy()) // np.timedelta64(1, "m")
    back = pa.table({"x": zones.to_input_format(wall, load_column, offsets)})
    assert encode_csv(back, header=False).decode().splitlines() == NIGHT
    baseline = table_loader.load_column(["2020-10-25 02:30"], **settings).table.get_column("x")
    assert zones.to_input_format(wall, baseline).equals(wall)


@pytest.mark.parametrize(
    ("short", "years", "code"),
    [
        ([55, 68, 69, 90], [1955, 1968, 1969, 1990], "century"),
        ([49, 99, 5, 24], [1949, 1999, 2005, 2024], "century"),
        ([28, 36, 44, 99, 3], [1928, 1936, 1944, 1999, 2003], "unsure_reading"),
        ([25, 35], [2025, 2035], "unsure_reading"),
    ],
)
def test_two_digit_years_get_a_century_that_is_shown_and_kept(table_loader, short, years, code):
    cells = [f"14/03/{year:02}" for year in short]
    result = table_loader.load_column(cells)
    assert [time.year for time in result.read_values("x")] == years
    assert f"{min(years)} to {max(years)}" in result.join_messages(code)
    alone = InputSpec([result.table.get_column("x")]).read({"x": cells[:1]})
    assert alone["x"][0].as_py().year == years[0]
    selected = table_loader.load_column(cells, first_year=2000).read_values("x")
    assert [time.year for time in selected] == [2000 + year for year in short]


def test_six_digits_are_a_month_where_dates_are_expected(table_loader):
    stated = {"types": {"x": "datetime"}}
    assert table_loader.load_column(["200102"]).read_values("x") == [200102]
    assert table_loader.load_column(["200102"], **stated).read_values("x") == [
        dt.datetime(2001, 2, 1)
    ]
    by_day = table_loader.load_column(["200131"], date_order="year_first", **stated)
    assert by_day.read_values("x") == [dt.datetime(2020, 1, 31)]


def test_days_with_no_year_and_weeks_that_a_year_lacks_are_no_dates(table_loader):
    days = [f"Jan-{day:02}" for day in range(1, 32)]
    assert table_loader.load_column(days).read_values("x") == days
    assert dates.parse(pa.array(["2021-W53", "2021-W00", "May 2020 12"]), None).null_count == 3


def test_a_time_of_day_is_read_in_its_usual_forms():
    actual = dates.parse_time_of_day(
        pa.array(["18.00.00", "1:00 PM", "12:30 am", "7:05:30", "25:00", "x"])
    )
    assert [str(time) for time in actual.to_pylist()] == [
        *("18:00:00", "13:00:00", "0:30:00", "7:05:30", "None", "None")
    ]


def test_a_date_that_means_missing_does_so_in_any_form(table_loader):
    frame = pd.DataFrame({"x": pd.to_datetime(["1900-01-01", "2020-01-13"])})
    result = table_loader.read(frame.to_parquet(), "a.parquet", missing="1900-01-01")
    assert result.read_values("x") == [None, dt.datetime(2020, 1, 13)]
    spec = InputSpec(result.table.columns)
    for cell in (dt.date(1900, 1, 1), "1900-01-01 00:00:00", "Jan 1, 1900"):
        assert spec.read({"x": [cell]})["x"].to_pylist() == [None]
