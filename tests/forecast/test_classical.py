import sys

import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import create_training, join_messages, make_weekly_series, predict_frame
from woodlot import load_model
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.forecast import validation
from woodlot.forecast.classical.method import ClassicalMethod
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext

pytestmark = pytest.mark.requires("statsforecast")
CHEAP_METHODS = ["boost", "theta", "mstl"]


def predict_points(name, panel, origins, horizon, threads=1, **fields):
    tools = ExecutionContext(None, ThreadExecutor(threads))
    return ClassicalMethod(name, **fields).predict_points(panel, np.array(origins), horizon, tools)[
        ..., 0
    ]


def make_quarterly_panel(series_count, length=40):
    """Random walks with a trend. Every second one has a strong season."""
    random, steps = np.random.default_rng(0), np.arange(length)
    return pd.concat(
        pd.DataFrame(
            {
                "id": f"s{index:02}",
                "date": pd.date_range("2010-01-01", periods=length, freq="QS"),
                "y": 200
                + steps
                + random.normal(0, 3, length).cumsum()
                + index % 2 * steps % 4 * 20,
            }
        )
        for index in range(series_count)
    )


def test_each_method_gives_the_librarys_own_forecasts(read):
    from statsforecast import models

    frame = make_weekly_series(120).assign(y=lambda rows: (rows.y + rows.index / 9).round())
    panel, values = read(frame), frame.y.to_numpy()
    references = {
        "ets": models.AutoETS(season_length=7),
        "theta": models.DynamicOptimizedTheta(7),
        "arima": models.ARIMA((0, 1, 1), 7, (0, 1, 1)),
        "mstl": models.MSTL(7),
    }
    for name, reference in references.items():
        first, later = predict_points(name, panel, [70, 95], Horizon(5, 2, 7))
        assert np.allclose(first, reference.fit(values[:70]).predict(7)["mean"][2:]), name
        # MSTL keeps the seasonal component of its fit, whereas the library decomposes again.
        tolerance = 0.02 if name == "mstl" else 1e-6
        assert np.allclose(later, reference.forward(values[:95], 7)["mean"][2:], tolerance), name
    expected = models.CrostonClassic().forecast(values[:95], 1)["mean"]
    assert np.allclose(predict_points("croston", panel, [70, 95], Horizon(5, 2, 7))[1], expected)


@pytest.mark.parametrize("name", ["theta", "ets", "arima", "mstl"])
def test_a_window_depends_on_no_later_value(read, name):
    frame = make_weekly_series(90)
    changed = frame.assign(y=frame.y.mask(frame.index >= 60, frame.y + 50))
    before, after = (
        predict_points(name, read(rows), [50, 60, 80], Horizon(3, 0, 7))
        for rows in (frame, changed)
    )
    assert np.array_equal(before[:2], after[:2])
    assert (after[2] > before[2]).all()


def test_mstl_follows_the_day_and_the_week_of_hours(read):
    dates = pd.date_range("2024-01-01", periods=24 * 28, freq="h")
    values = 50 + 10 * np.sin(dates.hour / 24 * 2 * np.pi) + 20 * (dates.day_of_week >= 5)
    panel = read(pd.DataFrame({"date": dates, "y": values}))
    forecast = predict_points("mstl", panel, [24 * 25], Horizon(48, 0, 24))[0]
    assert np.abs(forecast - values[24 * 25 : 24 * 27].to_numpy()).mean() < 1


def test_arima_without_a_season_continues_the_drift(read):
    values = 3 * np.arange(30) + np.random.default_rng(0).normal(0, 0.1, 30)
    panel = read(make_weekly_series(30, "YS").assign(y=values))
    forecasts = predict_points("arima", panel, [15, 25], Horizon(3, 0, 1))
    assert np.allclose(forecasts, [[45, 48, 51], [75, 78, 81]], atol=0.5)


@pytest.mark.long
def test_model_arima_searches_for_orders_and_keeps_that_when_stored(read, tmp_path):
    from statsforecast.models import AutoARIMA

    frame = make_weekly_series(30, "YS")
    create_training(panel := read(frame), model="arima", horizon=2).run().save(tmp_path / "model")
    forecast = predict_frame(load_model(tmp_path / "model"), panel).prediction
    assert np.allclose(forecast, AutoARIMA().forecast(frame.y.to_numpy(), 2)["mean"])


@pytest.mark.parametrize("name", ["theta", "arima", "mstl"])
def test_constant_series_and_outages_give_the_same_forecast_on_any_threads(read, name):
    frame = make_quarterly_panel(4).reset_index(drop=True)
    frame.loc[frame.id == "s00", "y"] = 7
    panel = read(frame.drop(range(50, 56)), series="id", gaps="fill").with_future_rows(4)
    one, several = (predict_points(name, panel, panel.ends, Horizon(4, 0, 4), n) for n in (1, 3))
    assert np.isfinite(one).all()
    assert np.array_equal(one, several)
    assert (one[0] == 7).all()


def test_a_failed_fit_gives_the_seasonal_naive_forecast_and_a_note(read, reported):
    panel = read(make_weekly_series(30, "YS"))
    assert (predict_points("ets", panel, [3], Horizon(2, 0, 1)) == panel.values[2, 0]).all()
    assert "ets could not be fitted" in join_messages(reported, "not_fitted")


def test_seasonal_series_get_their_own_weights_which_few_windows_keep_spread(read, tmp_path):
    panel = read(make_quarterly_panel(24), series="id")
    model = create_training(panel, horizon=8, candidates=CHEAP_METHODS).run()
    table = pd.DataFrame(model.describe()["candidates"]).query("method != 'blend'")
    assert set(table.series) == {"regular", "seasonal"}
    assert table.weight.max() < 0.6
    weights = model.blend.compute_method_weights(full := panel.with_future_rows(8), full.ends)
    assert np.allclose(weights.weights[:2, 0], np.array(model.blend.weights)[[1, 3]])
    model.save(tmp_path / "model")
    assert predict_frame(load_model(tmp_path / "model"), panel).equals(predict_frame(model, panel))


def test_a_sample_chooses_the_blend_and_every_series_is_forecast(read, monkeypatch):
    monkeypatch.setattr(validation, "_MAX_FITTED_SERIES", 5)
    panel = read(make_quarterly_panel(12), series="id")
    training = create_training(panel, model="theta", horizon=4)
    assert len(set(panel.series_indices[training.task.validation_origins])) == 5
    assert predict_frame(training.run(), panel).method.tolist() == ["theta"] * 48


def test_series_too_short_for_one_method_still_validate_the_others(read):
    frame = make_quarterly_panel(6)
    frame = frame[(frame.id < "s03") | (frame.date >= "2014-01-01")]
    panel = read(frame, series="id")
    training = create_training(panel, horizon=8, candidates=CHEAP_METHODS, test=0.2)
    assert panel.ages[training.task.validation_origins].min() == 8
    assert np.isfinite(predict_frame(training.run(), panel)[["lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize("name", ["theta", "ets", "arima", "mstl", "croston"])
def test_statsmodels_agrees_with_statsforecast(read, reported, name):
    values = make_weekly_series(90).y
    values = values * (values.index % 3 == 1) if name == "croston" else values + values.index / 9
    panel = read(make_weekly_series(90).assign(y=values))
    expected, actual = (
        predict_points(name, panel, [70, 85], Horizon(5, 0, 7), library=library)
        for library in ("statsforecast", "statsmodels")
    )
    assert np.allclose(actual, expected, rtol=1e-9 if name == "croston" else 0.02)
    assert not join_messages(reported, "not_fitted")


def test_a_stored_model_keeps_the_library_that_it_was_trained_with(read, tmp_path, monkeypatch):
    frame = make_weekly_series(30, "YS")
    with_statsforecast = create_training(read(frame), model="theta", horizon=2).run()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "statsforecast", None)
        model = create_training(read(frame), model="arima", horizon=2).run()
        model.save(tmp_path / "model")
        expected = model.predict(frame)
        with pytest.raises(InputError, match="trained with statsforecast"):
            with_statsforecast.predict(frame)
    assert np.array_equal(load_model(tmp_path / "model").predict(frame), expected)
