import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import create_training, join_messages, predict_frame, train_boosted
from woodlot import load_model
from woodlot.errors import InputError
from woodlot.forecast.series.holidays import HolidayColumns

pytestmark = pytest.mark.requires("holidays")


def make_sales(country, end, start="2016-01-01"):
    """Around 100, with 20 on a holiday and 150 on the day before one."""
    import holidays

    dates = pd.date_range(start, end)
    calendar = holidays.country_holidays(country)
    is_holiday, is_eve = (
        [date in calendar for date in dates + pd.Timedelta(days=shift)] for shift in (0, 1)
    )
    values = np.select([is_holiday, is_eve], [20, 150], 100)
    noise = np.random.default_rng(0).normal(0, 2, len(dates))
    return pd.DataFrame({"date": dates, "y": values + noise, "country": country})


def test_a_stored_model_forecasts_easter_and_the_days_before(read, tmp_path):
    frame = make_sales("DE", "2024-03-26")
    model = train_boosted(panel := read(frame, holidays="DE"))
    model.save(tmp_path / "model")
    forecast = load_model(tmp_path / "model").predict(frame)
    assert np.allclose(forecast, [100, 150, 20, 100, 150, 20, 100], atol=15)
    assert np.allclose(forecast, predict_frame(model, panel).prediction)
    plain = read(frame)
    assert np.ptp(predict_frame(train_boosted(plain), plain).prediction) < 60
    with pytest.raises(InputError, match="trained with holidays: DE"):
        model.spec.require_like(plain.spec, "series.csv")


@pytest.mark.requires("statsforecast")
def test_each_series_has_its_countrys_holidays_and_the_blend_keeps_their_effect(read):
    frame = pd.concat(make_sales(code, "2024-07-01", "2020-01-01") for code in ("DE", "US"))
    frame["shop"] = "shop " + frame.country
    panel = read(frame, series="shop", static="country", holidays="country")
    model = create_training(panel, horizon=4, candidates=["boost", "mstl"], test=0).run()
    forecast = predict_frame(model, panel).prediction
    assert np.allclose(forecast, [100, 100, 100, 100, 100, 150, 20, 100], atol=15)


@pytest.mark.parametrize(
    ("frequency", "start", "expected"),
    [
        ("D", "2024-12-23", [0, 0, 1, 1, 0]),
        ("12h", "2024-12-24", [0, 0, 1, 1, 1]),
        ("W-MON", "2024-12-16", [0, 2, 1, 0, 0]),
        ("ME", "2024-01-31", [1, 0, 1, 1, 3]),
        ("QE", "2024-03-31", [2, 4, 0, 3, 1]),
    ],
)
def test_holidays_are_counted_within_each_step(read, frequency, start, expected):
    frame = pd.DataFrame({"date": pd.date_range(start, periods=5, freq=frequency), "y": 1.5})
    panel = read(frame, holidays="DE", closures=False)
    assert HolidayColumns.from_panel(panel).counts.tolist() == expected


def test_a_subdivision_adds_its_holidays_and_names_ignore_the_locale(read, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "en_US")
    frame = pd.DataFrame({"date": pd.date_range("2024-08-11", periods=9), "y": 1.5})
    columns = HolidayColumns.from_panel(read(frame, holidays="DE-SL"))
    assert np.array_equal(columns.distances, [np.nan, *range(-3, 4), np.nan], equal_nan=True)
    assert columns.names[columns.name_indices[4]] == "Mariä Himmelfahrt"
    assert not HolidayColumns.from_panel(read(frame, holidays="DE")).counts.any()


def test_an_unknown_country_is_refused_with_its_series(read):
    frame = make_sales("DE", "2016-02-01").assign(shop="a")
    for code in ("Deutschland", "DE-XX", "country"):
        with pytest.raises(InputError, match=f'holidays is "{code}", which names no holiday'):
            read(frame, holidays=code)
    with pytest.raises(InputError, match='in series "a", "country" is "XX"'):
        read(frame.assign(country="XX"), series="shop", static="country", holidays="country")
    with pytest.raises(InputError, match="step numbers, which have no holidays"):
        read(frame.assign(date=range(len(frame))), holidays="DE")


@pytest.mark.requires("statsforecast")
def test_a_model_that_ignores_holidays_says_so(read, reported):
    create_training(read(make_sales("DE", "2016-06-01"), holidays="DE"), model="theta", horizon=2)
    assert "ignores holidays" in join_messages(reported, "ignored_setting")
