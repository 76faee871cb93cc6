import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import join_messages, predict_frame, train_boosted
from woodlot import load_model
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.forecast.series.collection import Collection, open_part
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.partitioning import store_series
from woodlot.schemas.stages.forecast import Series


def make_frame(dates, **columns):
    return pd.DataFrame({"date": dates, "y": 20.5 + np.arange(len(dates)) % 2, **columns})


def make_anchored_frames(frequencies, length=60):
    """Return the history of one series for each of `frequencies`, and the two dates after it."""
    dates = [pd.date_range("2015-01-01", periods=length + 2, freq=name) for name in frequencies]
    frames = [make_frame(series_dates, id=f"s{index}") for index, series_dates in enumerate(dates)]
    future = [date for series_dates in dates for date in series_dates[length:]]
    return pd.concat(frame[:length] for frame in frames), future


@pytest.mark.parametrize("frequency", ["SMS", "SMS-16", "SME"])
def test_twice_a_month_is_continued_on_its_two_days(read, tmp_path, frequency):
    dates = pd.date_range("2020-01-01", periods=78, freq=frequency)
    panel = read(frame := make_frame(dates[:72]))
    assert (str(panel.frequency), panel.frequency.season) == ("half month", 24)
    train_boosted(panel, horizon=6).save(tmp_path / "model")
    forecast = load_model(tmp_path / "model").predict_table(frame).to_pandas()
    assert list(pd.to_datetime(forecast.date)) == list(dates[72:])
    assert np.allclose(forecast.prediction, [20.5, 21.5] * 3, atol=0.2)


def test_paydays_that_avoid_weekends_count_for_their_half_month(read, reported):
    dates = pd.date_range("2020-01-01", periods=72, freq="SMS").to_numpy("datetime64[D]")
    panel = read(make_frame(np.busday_offset(dates, 0, "backward")))
    assert tuple(panel.frequency.days) == (1, 15)
    assert panel.real.all()
    assert len(panel.values) == 72
    assert "within four days" in join_messages(reported, "moved")


def test_days_are_aggregated_to_half_months_and_fortnights_stay_fortnights(read):
    days = make_frame(pd.date_range("2024-01-01", "2024-02-29")).assign(y=1)
    panel = read(days, frequency="half month", aggregate="sum")
    assert panel.values.ravel().tolist() == [15, 16, 15, 14]
    assert (
        str(read(make_frame(pd.date_range("2024-01-01", periods=9, freq="14D"))).frequency)
        == "2 weeks"
    )


@pytest.mark.parametrize(
    "frequencies",
    [
        ("W-MON", "W-MON", "W-WED", "W-SAT"),
        ("2W-MON", "2W-THU"),
        ("MS", "MS", "MS", "ME", "BME"),
        ("QS-JAN", "QS-FEB", "QE-DEC"),
        ("SMS", "SME"),
    ],
)
def test_each_series_is_continued_on_its_own_anchor(read, reported, tmp_path, frequencies):
    frame, expected = make_anchored_frames(frequencies)
    panel = read(frame, series="id")
    assert panel.real.all()
    assert len(panel.values) == len(frame)
    panel.save(str(tmp_path))
    forecast = predict_frame(model := train_boosted(panel, horizon=2), Panel.open(str(tmp_path)))
    assert list(pd.to_datetime(forecast.date)) == expected
    assert "other days or times" in join_messages(reported, "anchors")
    alone = model.predict_table(frame[frame.id == frame.id.max()]).to_pandas()
    assert list(pd.to_datetime(alone.date)) == expected[-2:]


def test_parts_keep_the_anchors_and_no_zero_is_added_after_the_files_last_time(read, tmp_path):
    frame = make_anchored_frames(["W-WED"] * 7 + ["W-MON"])[0]
    panel = read(frame, series="id", gaps="zero")
    assert len(panel.values) == len(frame)
    assert not panel.mark_ended_series(panel.last.max()).any()
    source, directory = str(tmp_path / "series.csv"), str(tmp_path / "parts")
    settings = Series(source=source, time="date", target="y", series="id", gaps="zero")
    store_series(settings, None, directory, ThreadExecutor(1), part_rows=200)
    parts = Collection.open(directory).parts
    joined = Panel.concatenate([open_part(part) for part in parts])
    assert len(parts) > 1
    assert joined.anchors == panel.anchors
    assert np.array_equal(joined.positions, panel.positions)


def test_a_stray_date_or_a_hierarchy_over_anchors_is_refused(read):
    frame = make_anchored_frames(["W-MON", "W-WED"])[0].reset_index(drop=True)
    with pytest.raises(InputError, match="hierarchy cannot sum them"):
        read(frame, hierarchy="id")
    frame.loc[70, "date"] += pd.Timedelta(days=1)
    with pytest.raises(InputError, match="2015-03-19 lies between two steps"):
        read(frame, series="id")
