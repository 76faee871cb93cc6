import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import create_quick_training, join_messages, train_boosted
from woodlot.data.write.csv_text import encode_csv
from woodlot.errors import InputError
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.model import ForecastModel
from woodlot.forecast.prediction import build_forecast_table, predict_ahead
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Series

BERLIN = "Europe/Berlin"


def build_history(times):
    return pd.DataFrame({"date": times, "y": np.arange(len(times)) + 1.0})


def format_next_times(panel, count):
    """The time columns of the next steps, as a forecast's CSV file has them."""
    ahead = panel.with_future_rows(count)
    rows = build_forecast_table(ahead, ahead.ends[:1, None] + np.arange(count), {})
    return encode_csv(rows, header=False).decode().splitlines()


def make_hourly_times(days, first, last):
    return pd.DatetimeIndex([d + pd.Timedelta(hours=h) for d in days for h in range(first, last)])


def format_times(times):
    return [str(time) for time in times]


@pytest.mark.parametrize("freq", ["15min", "h", "6h", "D", "B", "W-MON", "MS", "ME"])
@pytest.mark.parametrize("zone_source", ["offsets", "timezone", "parquet", "utc"])
def test_a_zoned_series_runs_on_across_a_change_of_the_clocks(read, tmp_path, freq, zone_source):
    times = pd.date_range(
        end="2023-11-06", periods=900 if "h" in freq or "m" in freq else 40, freq=freq
    )
    times = (
        times.tz_localize(BERLIN)
        if freq == "6h"
        else pd.date_range(times[0], periods=len(times), freq=freq, tz=BERLIN)
    )
    times = times.append(pd.date_range(times[-1], periods=3, freq=freq)[1:])
    if zone_source == "parquet":
        build_history(times[:-2]).to_parquet(path := tmp_path / "s.parquet")
        panel = read_series(Series(source=str(path), time="date", target="y"))
    else:
        input_times = times[:-2].tz_convert("UTC") if zone_source == "utc" else times[:-2]
        panel = read(
            build_history(input_times), timezone=None if zone_source == "offsets" else BERLIN
        )
    assert panel.values[:, 0].tolist() == list(range(1, len(times) - 1))
    panel.save(str(tmp_path / "stored"))
    assert format_next_times(Panel.open(str(tmp_path / "stored")), 2) == format_times(times[-2:])


def test_only_a_named_zone_knows_the_offsets_to_come(read):
    frame = build_history(pd.date_range(end="2023-10-28", periods=30, tz=BERLIN))
    assert format_next_times(read(frame), 2)[1] == "2023-10-30 00:00:00+02:00"
    assert format_next_times(read(frame, timezone=BERLIN), 2)[1] == "2023-10-30 00:00:00+01:00"


def test_sums_are_of_the_datas_own_months_and_hours(read):
    days = build_history(pd.date_range("2023-01-01", "2023-02-28", tz=BERLIN)).assign(y=1)
    assert read(days, frequency="month", aggregate="sum").values[:, 0].tolist() == [31, 28]
    times = pd.date_range("2023-01-01", periods=12, freq="15min", tz="Asia/Kolkata")
    panel = read(build_history(times).assign(y=1), frequency="hour", aggregate="sum")
    assert panel.values[:, 0].tolist() == [4, 4, 4]
    assert format_next_times(panel, 1) == ["2023-01-01 03:00:00+05:30"]


def test_each_series_keeps_its_own_clock(read):
    frame = pd.concat(
        build_history(format_times(pd.date_range("2023-01-01", periods=9, tz=zone))).assign(
            shop=zone
        )
        for zone in ("America/Chicago", "Asia/Tokyo")
    )
    ahead = read(frame, series="shop").with_future_rows(1)
    output = build_forecast_table(ahead, ahead.ends[:, None], {})["date"].to_pylist()
    assert output == ["2023-01-10 00:00:00-06:00", "2023-01-10 00:00:00+09:00"]


def test_timezone_settles_days_that_were_written_on_two_clocks(read):
    times = pd.date_range("2023-01-01", periods=20, tz="Asia/Tokyo")
    frame = build_history(format_times(times[:12]) + format_times(times[12:].tz_convert("UTC")))
    with pytest.raises(InputError, match=r"(?s)between two steps.*timezone"):
        read(frame)
    assert format_next_times(read(frame, timezone="Asia/Tokyo"), 1) == ["2023-01-21 00:00:00+09:00"]


@pytest.mark.requires("paddle")
def test_a_cut_is_on_the_datas_own_clock(read):
    panel = read(build_history(pd.date_range("2023-07-01", periods=400, freq="h", tz=BERLIN)))
    for until in ("2023-07-10 12:00", "2023-07-10 10:00Z"):
        periods = create_quick_training(panel, train_until=until).periods
        assert panel.format_step(periods.validation_from) == "2023-07-10 13:00+02:00"


DAYS = pd.date_range("2023-01-02", periods=70)
SHOP = make_hourly_times(DAYS[DAYS.day_of_week < 5], 9, 18).union(
    make_hourly_times(DAYS[DAYS.day_of_week == 5], 9, 13)
)


@pytest.mark.parametrize(
    ("times", "step", "season"),
    [
        (DAYS[DAYS.day_of_week != 6], "day, on Mon Tue Wed Thu Fri Sat", 6),
        (DAYS[~DAYS.day_of_week.isin([4, 5])], "day, on Mon Tue Wed Thu Sun", 5),
        (DAYS[DAYS.day_of_week.isin([0, 2, 4])], "day, on Mon Wed Fri", 3),
        (DAYS[::2], "2 days", 1),
        (
            make_hourly_times(DAYS[:6], 8, 20),
            "hour, on Mon Tue Wed Thu Fri Sat Sun from 08:00 to 19:00",
            12,
        ),
        (SHOP, "hour, on Mon Tue Wed Thu Fri from 09:00 to 17:00; Sat from 09:00 to 12:00", 49),
        (SHOP[SHOP.hour != 12] + pd.Timedelta("30min"), None, 43),
        (
            make_hourly_times(pd.bdate_range("2023-03-01", periods=40), 9, 17).tz_localize(BERLIN),
            None,
            8,
        ),
        (pd.date_range("2019-01-31", periods=40, freq="BME"), "business month end", 12),
        (pd.date_range("2019-01-01", periods=40, freq="BMS"), "business month start", 12),
        (pd.date_range("2019-01-01", periods=40, freq="BQE"), "3 business month ends", 4),
        (pd.date_range("2019-01-01", periods=40, freq="30D"), "30 days", 1),
        ([pd.Timestamp("2019-01-30") + pd.DateOffset(months=n) for n in range(26)], "month", 12),
    ],
)
def test_a_series_is_continued_on_its_own_calendar(read, reported, times, step, season):
    panel = read(build_history(times[:-14]))
    assert panel.real.all()
    assert list(pd.to_datetime(format_next_times(panel, 14), utc=True)) == list(
        pd.to_datetime(times[-14:], utc=True)
    )
    assert (panel.frequency.season, str(panel.frequency)) == (season, step or str(panel.frequency))
    assert not [notice for notice in reported if notice.level == "warning"]


@pytest.mark.parametrize("seed", range(20))
def test_gaps_at_random_are_no_closures(read, seed):
    random = np.random.default_rng(seed)
    times = pd.date_range("2023-01-02", periods=random.integers(60, 700), freq="hD"[seed % 2])
    assert not read(build_history(times[random.random(len(times)) > seed / 60])).frequency.open


def test_closed_days_are_no_steps_however_they_are_written(read, reported):
    frame = build_history(DAYS).assign(promo=1)
    frame.loc[(DAYS.day_of_week == 6) | (DAYS > "2023-03-04"), "y"] = np.nan
    panel = read(frame, known="promo")
    assert (panel.lengths[0], panel.sizes[0], format_next_times(panel, 1)) == (
        54,
        60,
        ["2023-03-06"],
    )
    sales = build_history(SHOP)
    assert read(sales, frequency="day", aggregate="sum").real.all()
    assert format_next_times(read(frame, closures=False), 1) == ["2023-03-05"]
    assert read(frame, gaps="zero").values[6, 0] == 0


def test_a_weekday_that_is_seldom_open_is_a_warning(read, reported):
    read(build_history(DAYS[(DAYS.day_of_week != 6) | (DAYS == "2023-01-15")]))
    assert [notice.level for notice in reported if notice.code == "gaps"] == ["warning"]


def test_a_last_working_day_may_give_way_to_a_holiday(read, reported):
    times = pd.date_range("2023-01-01", periods=20, freq="BME").to_series()
    panel = read(
        build_history(times.replace(pd.Timestamp("2024-03-29"), pd.Timestamp("2024-03-28")))
    )
    assert format_next_times(panel, 1) == ["2024-09-30"]
    assert "1 time lay within four days" in join_messages(reported, "moved")


HOURS = pd.date_range("2020-01-01", periods=48, freq="h")
MONTHS = pd.date_range("2001-01-01", periods=24, freq="MS")
WEEKS = pd.date_range("2020-11-02", periods=9, freq="W-MON").isocalendar()
EPOCH = HOURS.as_unit("s").astype("int64")


@pytest.mark.parametrize(
    ("columns", "then"),
    [
        ({"t": range(1, 13)}, "13"),
        ({"t": range(1, 2101)}, "2101"),
        ({"t": np.arange(0, 6, 0.5)}, "6"),
        ({"t": range(1990, 2010)}, "2010-01-01"),
        ({"t": EPOCH}, "1578009600"),
        ({"t": EPOCH * 1000}, "1578009600000"),
        ({"t": EPOCH * 10**9}, "1578009600000000000"),
        ({"t": HOURS.strftime("%Y%m%d%H")}, "2020010300"),
        ({"t": MONTHS.strftime("%Y%m")}, "2003-01-01"),
        ({"t": MONTHS.strftime("%b-%y")}, "2003-01-01"),
        ({"t": [f"2020-W{week}" for week in WEEKS.week]}, "2021-01-04"),
        ({"t": HOURS.date, "h": HOURS.strftime("%H.%M.%S")}, "2020-01-03,00:00:00"),
        ({"t": HOURS.date, "h": HOURS.strftime("%-I:%M %p")}, "2020-01-03,00:00:00"),
        ({"t": HOURS.strftime("%Y%m%d"), "h": HOURS.hour}, "2020-01-03,0"),
        ({"year": MONTHS.year, "month": MONTHS.month}, "2003,1"),
        ({"a": MONTHS.year, "b": MONTHS.strftime("%m")}, "2003,1"),
        ({"a": MONTHS.year, "b": MONTHS.strftime("%B")}, "2003,1"),
        ({"year": MONTHS.year[:4], "month": MONTHS.month[:4]}, "2001,5"),
        ({"a": MONTHS.year[::3], "b": [f"Q{q}" for q in MONTHS.quarter[::3]]}, "2003,1"),
        ({"year": WEEKS.year.to_numpy(), "week": WEEKS.week.to_numpy()}, "2021,1"),
        ({"a": DAYS.year, "b": DAYS.day_of_year}, "2023,72"),
        ({"a": HOURS.year, "b": HOURS.month, "c": HOURS.day, "d": HOURS.hour}, "2020,1,3,0"),
    ],
)
def test_each_form_of_time_gives_a_step_for_each_row(read, columns, then):
    frame = pd.DataFrame(columns).assign(y=lambda f: np.arange(len(f)))
    panel = read(frame, time=list(columns))
    assert panel.values[:, 0].tolist() == list(range(len(frame)))
    assert format_next_times(panel, 1) == [then]


ZONED = pd.date_range("2023-10-25", periods=203, freq="h", tz=BERLIN)
YEARS = pd.date_range("2001-01-01", periods=120, freq="MS")


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"t": format_times(ZONED)}, {}),
        ({"t": format_times(ZONED)}, {"timezone": BERLIN}),
        ({"t": ZONED.as_unit("s").astype("int64")}, {}),
        ({"t": SHOP[:400].strftime("%d.%m.%Y"), "h": SHOP[:400].strftime("%H:%M")}, {}),
        ({"t": ZONED[:90].strftime("%Y%m%d%H")}, {}),
        ({"t": YEARS.strftime("%b-%y")}, {}),
        ({"year": YEARS.year, "month": YEARS.strftime("%B")}, {}),
        ({"t": range(1, 121)}, {}),
    ],
)
def test_a_models_example_is_a_history_on_its_own_calendar(read, reported, columns, settings):
    frame = pd.DataFrame(columns).assign(y=lambda f: np.arange(len(f)) % 7)
    model = train_boosted(read(frame, time=list(columns), **settings), horizon=3)
    reported.clear()
    rows = json.loads(json.dumps(model.example_history({})))
    assert model.read_history(rows).real.tolist() == [[True]] * len(rows)
    assert model.predict_table(rows).num_rows == 3
    assert not [notice.message for notice in reported if notice.level == "warning"]


def test_epoch_days_are_those_of_the_named_zone(read):
    times = pd.date_range("2023-10-10", periods=21, tz=BERLIN).as_unit("s").astype("int64")
    assert format_next_times(read(build_history(times[:-2]), timezone=BERLIN), 2) == format_times(
        times[-2:]
    )


@pytest.mark.parametrize(
    ("columns", "settings", "message", "advice"),
    [
        ({"t": [45292, 45293]}, {}, 'Format the.*types: {"t": number}', {"types": {"t": "number"}}),
        ({"t": [1, 2]}, {"frequency": "day"}, "frequency: 5 steps", {"frequency": "step"}),
        ({"y1": [2001, 2001], "month": [12, 13]}, {}, 'row 2.*"2001", "13".*year, month', None),
        ({"t": [*range(20200101, 20200121), 20201301]}, {}, 'line 22.*"20201301"', None),
        ({"t": ["2020-01-01"], "h": [1], "m": [0]}, {}, "cannot be made of", None),
    ],
)
def test_a_time_that_cannot_be_read_is_refused_with_advice_that_works(
    read, columns, settings, message, advice
):
    frame = pd.DataFrame(columns).assign(y=1)
    with pytest.raises(InputError, match=f"(?s){message}"):
        read(frame, time=list(columns), **settings)
    assert advice is None or read(frame, time=list(columns), **advice).lengths[0] == 2


@pytest.mark.parametrize(
    "times",
    [
        format_times(pd.date_range("2023-10-25", periods=203, freq="h", tz=BERLIN)),
        SHOP[:203],
        range(1, 204),
    ],
    ids=["offsets", "opening hours", "steps"],
)
@pytest.mark.requires("paddle")
def test_a_saved_model_keeps_its_calendar(read, paddle, tmp_path, times):
    frame = build_history(times[:-3])
    create_quick_training(
        read(frame), paddle, horizon=3, max_epochs=1, in_chunk_len=8, anchor="last"
    ).run().save(str(tmp_path / "model"))
    model = ForecastModel.load(str(tmp_path / "model"))
    for rows in (frame, frame.to_dict("records"), tmp_path / "series.csv"):
        forecast = predict_ahead(model.blend, model.read_history(rows), ExecutionContext(paddle))
        output = pd.read_csv(io.BytesIO(encode_csv(forecast, header=True)), dtype=str)
        assert output["date"].tolist() == format_times(times[-3:])
    cut = model.spec.frequency.parse_position(model.training["test_from"])
    assert cut == model.read_history(frame).first[0] + 160
