import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import create_quick_training, join_messages, make_weekly_series
from woodlot.errors import InputError
from woodlot.forecast.prediction import build_forecast_table
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Series


def get_next_times(panel, count):
    steps = panel.first[0] + panel.lengths[0] + np.arange(count)
    return list(pd.DatetimeIndex(panel.frequency.to_timestamps(steps)))


def test_row_order_and_date_format_do_not_change_the_series(read, tmp_path):
    frame = make_weekly_series()
    digest = read(frame).save(str(tmp_path / "plain"))
    assert read(frame[::-1]).save(str(tmp_path / "reversed")) == digest
    assert read(frame.sample(frac=1, random_state=1)).save(str(tmp_path / "shuffled")) == digest
    day_first = read(frame.assign(date=frame.date.dt.strftime("%d/%m/%Y")))
    assert day_first.first == read(frame).first
    assert (day_first.values[:, 0] == frame.y).all()


def test_dates_that_fit_both_orders_take_the_regular_one_or_name_the_setting(read):
    frame = make_weekly_series(30, "MS")
    assert str(read(frame.assign(date=frame.date.dt.strftime("%d/%m/%Y"))).frequency) == "month"
    with pytest.raises(InputError, match="date_order"):
        read(pd.DataFrame({"date": ["01/02/2020", "03/05/2020", "04/11/2020"], "y": [1, 2, 3]}))


@pytest.mark.parametrize(
    "freq", ["15min", "h", "D", "B", "W-SUN", "4W-MON", "MS", "ME", "QS", "QE", "YS", "YE"]
)
def test_a_frequency_is_found_and_continued(read, freq):
    frame = make_weekly_series(46, freq)
    panel = read(frame[:40].drop(index=20))
    assert get_next_times(panel, 6) == list(frame.date[40:])
    assert panel.real.sum() == 39 == len(panel.real) - 1


def test_public_series_read_as_their_owners_meant(shared_data, reported):
    def read_public_series(path, time, target):
        return read_series(Series(source=str(shared_data / path), time=time, target=target))

    assert (
        get_next_times(read_public_series("air-passengers", "Month", "Passengers"), 1)[0].year
        == 1961
    )
    bikes = read_public_series("bike-sharing/hour.csv", ["dteday", "hr"], "cnt")
    # The file has no row for an hour without a rental.
    assert (bikes.lengths[0], np.count_nonzero(bikes.values)) == (731 * 24, 17379)
    assert str(read_public_series("pjm", "Datetime", "PJME_MW").frequency) == "hour"
    assert "4 times came twice" in join_messages(reported, "clock_change")


def test_gaps_are_filled_from_the_past_and_counted(read, reported):
    frame = make_weekly_series(40)
    frame.loc[20, "y"] = np.nan
    panel = read(frame.drop(index=[10, 11]))
    assert panel.values[[10, 11, 20], 0].tolist() == frame.y[[9, 9, 19]].tolist()
    assert np.flatnonzero(~panel.real).tolist() == [10, 11, 20]
    assert join_messages(reported, "gaps").startswith("3 missing targets")


def test_closed_days_can_be_real_zeros(read):
    panel = read(make_weekly_series(40).drop(index=[10, 11]), gaps="zero")
    assert panel.values[10:12, 0].tolist() == [0, 0]
    assert panel.real.all()


def test_a_shop_closed_on_the_last_day_ends_with_the_others(read):
    frame = pd.concat(
        [make_weekly_series(40).assign(shop="a"), make_weekly_series(39).assign(shop="b")]
    )
    panel = read(frame, series="shop", gaps="zero")
    assert (panel.lengths.tolist(), panel.values[-1, 0]) == ([40, 40], 0)


def test_the_sum_of_an_unfinished_day_is_a_warning(read, reported):
    read(make_weekly_series(24 * 10 + 5, "h"), frequency="day", aggregate="sum")
    assert "sums 5 rows where most sum 24" in join_messages(reported, "partial_step")


@pytest.mark.requires("paddle")
def test_no_window_touches_an_outage(read, reported):
    panel = read(make_weekly_series(500).drop(index=range(100, 190)))
    origins = create_quick_training(panel).periods.find_origins("train", 16, 4)
    assert np.isnan(panel.values[100:190]).all()
    assert {96, 206} <= set(origins)
    assert not set(origins) & set(range(97, 206))
    assert "The longest has 90, from 2020-04-10" in join_messages(reported, "outage")


def test_repeated_times_suggest_a_series_column_or_an_aggregation(read):
    frame = pd.concat(
        [make_weekly_series(30).assign(shop="a"), make_weekly_series(30).assign(shop="b")]
    )
    with pytest.raises(InputError, match=r"(?s)2020-01-01 comes 2 times.*--series.*aggregate"):
        read(frame)
    assert read(frame, series="shop").names == ["a", "b"]
    assert read(frame, series="shop", only="b").names == ["b"]
    assert np.allclose(read(frame, aggregate="sum").values[:, 0], 2 * make_weekly_series(30).y)


def test_a_repeated_hour_on_an_ordinary_day_is_not_a_clock_change(read):
    frame = make_weekly_series(100, "h")
    with pytest.raises(InputError, match="2020-01-01 02:00 comes 2 times"):
        read(pd.concat([frame, frame[2:3]]))


def test_times_between_steps_are_refused_until_they_are_gathered(read):
    frame = make_weekly_series(96, "h")
    frame.loc[5, "date"] += pd.Timedelta(minutes=7)
    with pytest.raises(InputError, match="05:07 lies between two steps"):
        read(frame)
    days = read(frame, frequency="day", aggregate="mean")
    assert np.allclose(days.values[:, 0], frame.y.to_numpy().reshape(4, 24).mean(axis=1))


@pytest.mark.requires("paddle")
def test_a_short_series_is_told_the_length_that_is_enough(read):
    with pytest.raises(InputError, match="has 20 steps, but needs at least 32"):
        create_quick_training(read(make_weekly_series(20)))
    with pytest.raises(InputError, match="needs at least 32"):
        create_quick_training(read(make_weekly_series(31)))
    assert len(create_quick_training(read(make_weekly_series(32))).task.validation_origins)


@pytest.mark.requires("paddle")
def test_future_covariates_come_from_trailing_rows_or_a_file(read, tmp_path):
    frame = make_weekly_series(104).assign(promo=np.arange(104) % 5)
    frame.loc[100:, "y"] = np.nan
    frame.drop(columns="y")[90:].to_csv(tmp_path / "plan.csv", index=False)
    trailing = read(frame, known="promo")
    from_file = read(frame[:100], known="promo", future=str(tmp_path / "plan.csv"))
    assert trailing.lengths == from_file.lengths == 100
    assert trailing.covariates.tolist() == from_file.covariates.tolist()
    with pytest.raises(InputError, match=r'(?s)"promo" does not cover.*2020-04-12.*--future'):
        create_quick_training(read(frame[:102], known="promo"))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda f: f, {"target": "yy"}, 'no column "yy".*Did you mean "y"'),
        (lambda f: f, {"known": "y"}, "named more than once"),
        (lambda f: f.assign(y=np.nan), {}, 'no value of "y"'),
        (lambda f: f[:0], {}, 'no value of "y"'),
        (lambda f: f[:1], {}, "no series has two different times"),
        (lambda f: f.assign(date=f.date.mask(f.index == 3)), {}, "empty in 1 row, first in row 4"),
        (lambda f: f.assign(y=[*f.y[:-1], "12 EUR"]), {}, "line 41"),
        (lambda f: f.assign(hr=25), {"time": ["date", "hr"]}, "no time of day"),
    ],
)
def test_bad_input_is_refused_with_its_place(read, change, settings, message):
    with pytest.raises(InputError, match=message):
        read(change(make_weekly_series(40)), **settings)


def test_dates_with_no_break_spaces_are_read(read):
    frame = make_weekly_series()
    copied = frame.assign(date=frame.date.dt.strftime("%b %d %Y").str.replace(" ", "\u00a0"))
    assert read(copied).first == read(frame).first


def test_a_row_of_group_names_above_the_header_is_skipped(tmp_path, reported):
    (tmp_path / "s.csv").write_text("When,Values\ndate,y\n2024-01-01,1\n2024-01-02,2\n")
    panel = read_series(Series(source=str(tmp_path / "s.csv"), time="date", target="y"))
    assert panel.values[:, 0].tolist() == [1, 2]
    assert "title" in [notice.code for notice in reported]


@pytest.mark.parametrize("twin", ["CAF\u00c9", "Caf\u00e9.", "Cafe\u0301", "\uff23af\u00e9"])
def test_a_series_written_two_ways_is_warned_of(read, reported, twin):
    frame = pd.concat(
        [make_weekly_series(9).assign(shop=name) for name in ("Caf\u00e9", "Bar", twin)]
    )
    assert len(read(frame, series="shop").names) == 3
    (warning,) = [notice.message for notice in reported if notice.code == "suspect_series"]
    assert twin in warning
    assert "Bar" not in warning


def test_several_keys_name_a_series_and_come_back_as_they_were(read):
    pairs = [("a / b", "c"), ("a", "b / c"), ("a", "007"), ("a/", "/b")]
    frame = pd.concat(
        [make_weekly_series(9).assign(store=store, item=item) for store, item in pairs]
    )
    panel = read(frame, series=["store", "item"])
    keys = (
        build_forecast_table(panel, panel.starts[:, None], {}).select(["store", "item"]).to_pylist()
    )
    assert sorted(tuple(key_values.values()) for key_values in keys) == sorted(pairs)
    assert read(frame, series=["store", "item"], only="a").names == ["a / 007", "a / b // c"]
    with pytest.raises(InputError, match=r'(?s)comes 2 times in series "a".*--series COL,COL'):
        read(frame, series="store")


def test_a_static_fact_needs_one_row_and_may_not_change(read):
    frame = pd.concat(
        [make_weekly_series(9).assign(shop=name) for name in "abc"], ignore_index=True
    )
    frame.loc[[3, 9, 10], "floor"], frame.loc[20, "region"] = [50, 80.5, 80.5], "north"
    panel = read(frame, series="shop", static=["floor", "region"])
    assert panel.static == {"floor": [50, 80.5, None], "region": [None, None, "north"]}
    frame.loc[25, "region"] = "south"
    with pytest.raises(InputError, match=r'(?s)both "north" and "south" in series "c".*known'):
        read(frame, series="shop", static="region")


def test_business_days_before_1970_are_continued(read):
    frame = make_weekly_series(46, "B", "1969-11-20")
    assert get_next_times(read(frame[:40]), 6) == list(frame.date[40:])
