from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.forecast.panels import compute_lifts, generate_stores
from benchmarks.forecast.tutorial import run_tutorial_forecasts
from tests.forecast.series import (
    create_quick_training,
    create_training,
    join_messages,
    make_weekly_series,
    predict_frame,
    run_backtest,
)
from woodlot.errors import InputError
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Series


@pytest.mark.requires("paddle")
def test_the_tutorial_pipeline_equals_a_plain_paddlets_script(shared_data, paddle):
    actual, _, expected, _ = run_tutorial_forecasts(shared_data, paddle, epochs=8)
    assert actual["date"].to_pylist() == list(pd.date_range("2014-01-01", periods=24, freq="h"))
    assert np.allclose(actual["prediction"], expected, rtol=0, atol=1e-9)


@pytest.mark.requires("paddle", "statsforecast")
def test_defaults_beat_seasonal_naive_on_daily_temperatures(shared_data, paddle, reported):
    source = str(shared_data / "daily-min-temperatures")
    panel = read_series(Series(source=source, time="Date", target="Temp"))
    trained = create_training(panel, paddle, horizon=7, refit=False)
    train_model = trained.run()
    scored = run_backtest(train_model, trained)
    assert scored.metrics["mae"] < 0.8 * scored.baseline["mae"]
    assert 0.7 < scored.metrics["coverage"] < 0.9
    table = train_model.describe()["candidates"]
    assert {line["method"].split(",")[0] for line in table} >= {"mlp", "boost", "ets"}
    assert table[0]["weight"] == 1
    assert all(line["method"] in join_messages(reported, "candidates") for line in table)


def test_intervals_on_a_trending_series_cover_what_is_asked(shared_data, paddle):
    source = str(shared_data / "air-passengers")
    panel = read_series(Series(source=source, time="Month", target="Passengers"))
    trained = create_training(panel, paddle, horizon=12, refit=False)
    coverage = run_backtest(trained.run(), trained).metrics["coverage"]
    # The windows overlap, and hold only 29 months: this is two standard errors.
    assert coverage == pytest.approx(0.8, abs=2 * (0.8 * 0.2 / 29) ** 0.5)


@pytest.mark.requires("paddle")
def test_a_networks_forecasts_rise_on_promoted_days(read, paddle):
    frame = generate_stores(60, days=150)
    panel = read(frame, target="sales", series="store", known="promo")
    train_model = create_quick_training(
        panel, paddle, horizon=14, in_chunk_len=28, max_epochs=8
    ).run()
    measured = compute_lifts(frame, predict_frame(train_model, panel, paddle))
    assert (measured > 0).mean() > 0.97
    assert 0.35 < measured.median() < 0.6


@pytest.mark.requires("paddle")
def test_the_seed_fixes_the_model_and_the_test_period_does_not_touch_it(read, paddle):
    frame = make_weekly_series().assign(heat=np.arange(200.0) % 11, sky=["sun", "rain"] * 100)
    changed = frame.copy()
    changed.loc[160:, ["y", "heat", "sky"]] = 1e6, -50, "fog"

    def train_model(rows, **settings):
        panel = read(rows, observed=["heat", "sky"])
        return create_quick_training(
            panel, paddle, anchor=None, in_chunk_len=None, **settings
        ).run()

    first, repeated, other = train_model(frame), train_model(frame), train_model(changed)
    panel = read(frame, observed=["heat", "sky"])
    assert predict_frame(first, panel, paddle).equals(predict_frame(repeated, panel, paddle))
    assert first.blend.methods[0].scaler == other.blend.methods[0].scaler
    assert first.blend.methods[0].scaler.series[""][0][0] == pytest.approx(frame.y[:120].mean())
    assert first.digest == other.digest != train_model(frame, seed=1).digest


@pytest.mark.requires("paddle")
def test_the_backtest_agrees_with_sums_made_by_hand_and_skips_filled_values(read, paddle):
    frame = make_weekly_series(500)
    trained = create_quick_training(read(frame.drop(index=450)), paddle, quantiles=[0.9])
    scored = run_backtest(trained.run(), trained)
    rows = scored.rows[0].to_pandas()
    y_true = frame.y.mask(frame.index == 450)
    assert np.array_equal(rows.actual, y_true[400:], equal_nan=True)
    errors = (rows.prediction - rows.actual).dropna()
    assert scored.metrics["mae"] == pytest.approx(errors.abs().mean())
    assert scored.metrics["rmse"] == pytest.approx((errors**2).mean() ** 0.5)
    assert scored.metrics["mase"] == pytest.approx(
        errors.abs().mean() / y_true[:300].diff(7).abs().mean()
    )
    assert scored.baseline["mae"] == pytest.approx(
        (y_true - y_true.ffill().shift(7))[400:].abs().mean()
    )
    assert scored.metrics["rmsse"] == pytest.approx(
        ((errors**2).mean() / (y_true[:400].diff() ** 2).mean()) ** 0.5
    )
    assert scored.metrics["bias"] == pytest.approx(errors.sum() / rows.actual.sum())
    above = rows.actual - rows["quantile_0.9"]
    assert scored.metrics["pinball_loss"] == pytest.approx((above * (0.9 - (above < 0))).mean())
    assert all(low < scored.metrics[name] < high for name, (low, high) in scored.intervals.items())
    inside = rows.actual.between(rows.lower, rows.upper)
    assert scored.metrics["coverage"] == pytest.approx(inside.sum() / 99)


@pytest.mark.requires("paddle")
def test_losing_to_the_naive_forecast_is_a_warning(read, paddle, reported):
    trained = create_quick_training(read(make_weekly_series()), paddle, learning_rate=1e-9)
    run_backtest(trained.run(), trained)
    assert "loses to the seasonal-naive forecast" in join_messages(reported, "loses_to_naive")


@pytest.mark.requires("paddle")
def test_a_short_series_among_many_gets_a_flagged_naive_forecast(read, paddle, reported):
    stub = make_weekly_series()[-9:].assign(shop="new")
    late = make_weekly_series()[-30:].assign(shop="late", y=lambda rows: rows.y * 1000)
    panel = read(pd.concat([make_weekly_series().assign(shop="old"), stub, late]), series="shop")
    rows = predict_frame(create_quick_training(panel, paddle).run(), panel, paddle).set_index(
        "shop"
    )
    assert rows.method.groupby("shop").first().to_dict() == {
        "late": "mlp",
        "new": "naive",
        "old": "mlp",
    }
    assert rows.prediction["new"].tolist() == stub.y[2:6].tolist()
    assert rows.prediction["late"].between(5e4, 1.5e5).all()
    assert (rows.lower < rows.upper).all()
    assert '"new"' in join_messages(reported, "short_series")


@pytest.mark.requires("paddle")
def test_constant_series_and_covariates_give_no_nan(read, paddle):
    panel = read(make_weekly_series().assign(y=0.1, flat=3), observed="flat")
    trained = create_quick_training(panel, paddle)
    train_model = trained.run()
    assert (predict_frame(train_model, panel, paddle)[["prediction", "lower", "upper"]] == 0.1).all(
        axis=None
    )
    assert run_backtest(train_model, trained).metrics == {
        "mae": 0,
        "rmse": 0,
        "bias": 0,
        "coverage": 1,
    }


@pytest.mark.requires("paddle")
def test_min_bounds_a_forecast_and_its_interval(read, paddle):
    panel = read(make_weekly_series().assign(y=lambda rows: (rows.y - 103).clip(0)))
    free, bound = (
        predict_frame(create_quick_training(panel, paddle, min=m).run(), panel, paddle)
        for m in (-99, 0)
    )
    assert free.lower.min() < 0 == bound.lower.min()
    assert (bound.lower <= bound.prediction).all()
    assert predict_frame(create_quick_training(panel, paddle).run(), panel, paddle).equals(bound)


@pytest.mark.requires("paddle")
def test_skipped_steps_move_the_forecast_and_what_it_learns(read, paddle):
    frame = make_weekly_series(407)
    panel = read(frame[:400])
    rows = predict_frame(
        create_quick_training(panel, paddle, skip_chunk_len=3, max_epochs=25).run(), panel, paddle
    )
    assert list(pd.to_datetime(rows.date)) == list(frame.date[403:])
    assert np.allclose(rows.prediction, frame.y[403:], atol=4)


@pytest.mark.requires("paddle")
def test_a_date_and_an_hour_column_come_back_as_they_went_in(read, paddle):
    frame = make_weekly_series(190, "h").assign(
        hr=lambda f: f.date.dt.hour, date=lambda f: f.date.dt.date
    )
    panel = read(frame, time=["date", "hr"])
    rows = predict_frame(create_quick_training(panel, paddle).run(), panel, paddle)
    assert rows.hr.tolist() == [22, 23, 0, 1]
    assert [day.day for day in rows.date] == [8, 8, 9, 9]


@pytest.mark.requires("paddle")
def test_new_history_is_read_as_training_was_and_must_be_long_enough(read, paddle):
    panel = read(make_weekly_series())
    train_model = create_quick_training(panel, paddle).run()
    recent = train_model.read_history(make_weekly_series()[-16:].rename(columns={"y": "Y"}))
    shorter, from_full_history = (
        predict_frame(train_model, history, paddle) for history in (recent, panel)
    )
    assert shorter[["date", "prediction"]].equals(from_full_history[["date", "prediction"]])
    with pytest.raises(InputError, match="reads the last 16 steps.*only 10"):
        train_model.predict(make_weekly_series()[-10:])
    with pytest.raises(InputError, match="trained with frequency: day"):
        train_model.spec.require_like(read(make_weekly_series(freq="h")).spec, "hours.csv")


@pytest.mark.requires("paddle")
def test_a_refitted_network_has_learned_the_latest_level(read, paddle):
    panel = read(make_weekly_series(300).assign(y=lambda rows: rows.y + 200 * (rows.index >= 250)))
    trained = create_quick_training(panel, paddle, anchor="none", max_epochs=15, refit=True)
    train_model = trained.run()
    stale = replace(train_model, blend=train_model.backtested)
    refitted, before = (
        predict_frame(x, panel, paddle).prediction.mean() for x in (train_model, stale)
    )
    assert abs(refitted - 300) < 15 < abs(before - 300)
