import json

import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import make_weekly_series, predict_frame, train_boosted
from woodlot.forecast import storage


def compute_mean_width(forecast):
    return (forecast.upper - forecast.lower).mean()


def test_width_follows_the_noise_of_a_series_and_not_its_seasonal_amplitude(read):
    frames = []
    for index in range(12):
        frame = make_weekly_series(150, seed=index).assign(id=f"s{index:02}")
        season = np.sin(2 * np.pi * frame.index / 7)
        frames.append(frame.assign(y=frame.y + (10 if index % 2 else -10) * season))
    panel = read(pd.concat(frames), series="id")
    forecast = predict_frame(train_boosted(panel), panel)
    is_seasonal = forecast.id.str[1:].astype(int) % 2 == 1
    assert compute_mean_width(forecast[is_seasonal]) == pytest.approx(
        compute_mean_width(forecast[~is_seasonal]), rel=0.25
    )


def test_intervals_cover_the_future_of_growing_seasonal_series(read):
    random, steps = np.random.default_rng(0), np.arange(132)
    season = random.uniform(0, 0.3, (60, 1)) * np.sin(2 * np.pi * steps / 12)
    trend = random.normal(0.01, 0.01, (60, 132)).cumsum(axis=1)
    values = 100 * np.exp(trend + season + random.normal(0, 0.03, (60, 132)))
    dates = pd.date_range("2010", periods=120, freq="MS")
    frame = pd.concat(
        pd.DataFrame({"id": f"s{index:02}", "date": dates, "y": history})
        for index, history in enumerate(values[:, :120])
    )
    forecast = predict_frame(train_boosted(panel := read(frame, series="id"), 12), panel)
    y_true = values[:, 120:].ravel()
    assert 0.75 <= ((forecast.lower <= y_true) & (y_true <= forecast.upper)).mean() <= 0.85


def test_only_the_refitted_intervals_learn_from_the_test_period(read):
    frame = make_weekly_series(200)
    shifted = frame.assign(y=frame.y + 3.0 * (frame.index - 160).to_numpy().clip(0))
    stable, changed = (train_boosted(read(rows)) for rows in (frame, shifted))
    assert np.array_equal(stable.backtested.intervals.margins, changed.backtested.intervals.margins)
    stable_upper, changed_upper = (
        model.blend.intervals.margins[0, 0, 1].mean() for model in (stable, changed)
    )
    assert changed_upper > 1.3 * stable_upper


def test_without_a_test_period_the_refit_keeps_the_validation_intervals(read):
    model = train_boosted(read(make_weekly_series(100)), test=0)
    assert model.blend.intervals.margins.any()
    assert np.array_equal(model.blend.intervals.margins, model.backtested.intervals.margins)


def test_validation_windows_before_two_seasons_use_single_steps(read):
    panel = read(make_weekly_series(100))
    lags = [train_boosted(panel, season=season).blend.intervals.lag for season in (7, 35)]
    assert lags == [7, 1]


def test_a_blend_stored_without_a_lag_keeps_its_stored_form_and_error_scale(read, tmp_path):
    panel = read(frame := make_weekly_series(150))
    storage.save_blend(blend := train_boosted(panel).blend, str(tmp_path))
    stored = json.loads(json.dumps(storage.to_json(blend)))
    del stored["intervals"]["lag"]
    loaded = storage.load_blend(stored, str(tmp_path))
    assert json.loads(json.dumps(storage.to_json(loaded))) == stored
    values, extended = frame.y.to_numpy(), panel.with_future_rows(1)
    level = np.full((1, 1, 1), values[-28:].mean())
    scale = loaded.intervals.compute_error_scale(extended, extended.ends, level, np.zeros((1, 1)))
    recent, long_term = (np.abs(np.diff(values[-length:])).mean() for length in (28, 112))
    assert scale.item() == pytest.approx(0.75 * recent + 0.25 * long_term)


def test_width_does_not_jump_when_the_history_is_just_under_two_seasons(read):
    frame = make_weekly_series(300)
    frame["y"] += 40 * np.sin(2 * np.pi * frame.index / 7)
    model = train_boosted(read(frame))
    widths = [compute_mean_width(predict_frame(model, read(frame[-count:]))) for count in (14, 13)]
    assert widths[1] < 2 * widths[0]
