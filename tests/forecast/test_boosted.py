from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.forecast import panels
from tests.forecast.series import (
    create_training,
    join_messages,
    make_weekly_series,
    predict_frame,
    run_backtest,
    train_boosted,
)
from woodlot import load_model, notices
from woodlot.errors import InputError
from woodlot.forecast.boosted.features import Features, Layout
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Forecaster, Series

SHOP = panels.generate_retail(6, 40, days=300, seed=3)
LEVELS = (0.1, 0.5, 0.95)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its panel, its model, and the forecast beside what came true."""
    panels.as_known(SHOP).to_parquet(source := tmp_path_factory.mktemp("shop") / "shop.parquet")
    with notices.collect():
        panel = read_series(Series(source=str(source), **panels.RETAIL_COLUMNS))
        model = train_boosted(panel, panels.HORIZON, quantiles=LEVELS)
        rows = predict_frame(model, panel)
    return panel, model, SHOP.merge(rows.assign(date=pd.to_datetime(rows.date)))


def test_each_kind_of_item_gets_its_total_and_nothing_below_zero(shop):
    totals = shop[2].groupby("kind")[["prediction", "sales"]].sum()
    assert np.allclose(totals.prediction, totals.sales, rtol=0.1)
    assert shop[2][["prediction", "lower", "quantile_0.1"]].min().min() == 0


def test_aiming_at_the_median_is_warned_of_where_it_spoils_the_total(shop, reported):
    slow = shop[0].select_series(
        shop[2].groupby(["store", "item"]).kind.first().to_numpy() == "intermittent"
    )
    for loss in ("mse", "mae"):
        trained = create_training(slow, model="boost", horizon=7, loss=loss, refit=False)
        bias = run_backtest(trained.run(), trained).metrics["bias"]
        assert (bias < -0.3) if loss == "mae" else (abs(bias) < 0.1)
        assert ("aims at the median" in join_messages(reported, "bias")) == (loss == "mae")
    assert not join_messages(reported, "loses_to_naive") + join_messages(reported, "coverage")


def test_a_new_series_borrows_the_effect_of_its_planned_promotions(shop):
    new = shop[2][shop[2].kind == "new"]
    means = new.groupby(["store", "item", "promo"]).prediction.mean().unstack().dropna()
    assert set(new.method) == {"boost"}
    assert (means[1] > 1.1 * means[0]).mean() > 0.9


def test_quantiles_rise_and_hold_their_shares(shop):
    columns = shop[2][[f"quantile_{level}" for level in LEVELS]]
    assert (np.diff(columns) >= 0).all()
    below = columns.ge(shop[2].sales, axis=0).groupby(shop[2].kind).mean()
    assert np.allclose(below.drop("intermittent"), LEVELS, atol=[0.05, 0.15, 0.05])
    assert (shop[2]["lower"][shop[2].kind == "intermittent"] == 0).mean() > 0.99
    assert below.loc["intermittent", "quantile_0.95"] == pytest.approx(0.95, abs=0.03)


def test_a_static_fact_tells_a_new_series_which_week_it_has(read):
    def store(name, kind, rows):
        frame = make_weekly_series(140, seed=len(name)).assign(shop=name, kind=kind)
        return frame.assign(y=frame.y if kind == "town" else 200 - frame.y)[-rows:]

    old = [store("o" * n, ["town", "beach"][n % 2], 140) for n in range(1, 21)]
    frame = pd.concat([*old, store("a", "town", 1), store("b", "beach", 1)])
    panel = read(frame, series="shop", static="kind")
    rows = predict_frame(train_boosted(panel), panel).set_index("shop").prediction
    assert np.corrcoef(rows["a"], make_weekly_series(147).y[140:])[0, 1] > 0.7
    assert np.corrcoef(rows["b"], make_weekly_series(147).y[140:])[0, 1] < -0.7


@pytest.mark.parametrize(("freq", "season", "year"), [("D", 7, 364), ("h", 24, 0), ("MS", 12, 12)])
@pytest.mark.parametrize("grain", [0, 1])
def test_no_feature_changes_with_later_values(read, freq, season, year, grain):
    random, origin, horizon = np.random.default_rng(0), 450, Horizon(30, 2, season)
    frame = make_weekly_series(500, freq).assign(
        plan=random.random(500), heat=random.random(500), shop="a"
    )
    frame["sky"] = random.choice(["sun", "rain"], 500)
    panel = read(frame.drop(index=449), series="shop", known="plan", observed=["heat", "sky"])
    values, covariates = panel.values.copy(), panel.covariates.copy()
    values[origin:], covariates[origin:, 1:] = 0, 1 - covariates[origin:, 1:]
    covariates[origin + horizon.reach :, 0] = 9

    def compute_features(panel, origin):
        features = Features(panel, horizon, Layout(0, grain, year, 500, {"sky": ["rain", "sun"]}))
        seen = features.compute_batch(np.array([[0]]), np.array([[origin]]), horizon.ahead)
        return np.r_[seen.to_matrix((1, 30)).ravel(), *seen.level, *seen.unit, *seen.weight]

    changed = replace(panel, values=values, covariates=covariates)
    assert np.array_equal(
        compute_features(panel, origin), compute_features(changed, origin), equal_nan=True
    )
    assert not np.allclose(
        compute_features(panel, 451), compute_features(changed, 451), equal_nan=True
    )


def test_the_test_period_changes_the_refit_and_nothing_else(read):
    frame = make_weekly_series(400).assign(promo=np.random.default_rng(0).integers(2, size=400))
    frame.loc[393:, "y"] = np.nan
    changed = frame.assign(y=frame.y + 50 * frame.promo * (frame.index >= 320))
    panel = read(changed, known="promo")
    without_static, model = train_boosted(read(frame, known="promo")), train_boosted(panel)
    stale, other = (
        replace(x, blend=x.backtested, before_refit=None) for x in (model, without_static)
    )
    assert stale.digest == other.digest == train_boosted(panel, refit=False).digest

    def compute_lift(model):
        rows = predict_frame(model, panel).prediction - make_weekly_series(400).y[393:].to_numpy()
        return rows.groupby(frame.promo[393:].to_numpy()).mean().diff()[1]

    assert abs(compute_lift(stale)) < 10 < 15 < compute_lift(model)


def test_a_stored_model_forecasts_one_series_as_it_did_among_all(shop, tmp_path):
    _, model, rows = shop
    model.save(str(tmp_path))
    opened, known_rows = load_model(tmp_path), panels.as_known(SHOP).query("store == 'store 002'")
    predictions = opened.predict_table(
        known_rows[known_rows["item"] == "item 007"].to_dict("list")
    ).to_pandas()
    series_rows = rows[(rows.store == "store 002") & (rows["item"] == "item 007")]
    assert opened.digest == model.digest
    assert np.array_equal(predictions[model.blend.columns], series_rows[model.blend.columns])
    trees = next(tmp_path.glob("before_refit/*/*/trees.bin"))
    trees.write_bytes(trees.read_bytes()[::-1])
    with pytest.raises(InputError, match="is damaged"):
        load_model(tmp_path)


@pytest.mark.requires("statsforecast")
def test_only_a_series_that_has_been_below_zero_is_forecast_there(read):
    falling = make_weekly_series(120).assign(y=lambda rows: 119.5 - rows.index + rows.y / 1000)
    frame = pd.concat([falling.assign(s="a"), falling.assign(s="b", y=falling.y - 50)])
    panel = read(frame, series="s")
    rows = (
        predict_frame(create_training(panel, model="ets", horizon=7).run(), panel)
        .groupby("s")
        .prediction
    )
    assert (rows.min()["a"], rows.max()["b"] < -40) == (0, True)


def test_two_targets_constant_series_and_outages_are_forecast(read):
    frame = make_weekly_series(300).assign(cold=lambda rows: 5 - rows.y / 10, flat=0.1, none=0)
    panel = read(frame.drop(index=range(200, 290)), target=["y", "cold", "flat", "none"])
    rows = predict_frame(train_boosted(panel), panel).groupby("target").prediction.mean()
    assert np.allclose(rows, [-5, 0.1, 0, 100], rtol=0.05)


def test_settings_that_cannot_work_name_the_fix(read, reported):
    with pytest.raises(ValueError, match='no setting "leaves"; write rounds'):
        Forecaster(series="s", horizon=1, boost={"leaves": 3})
    with pytest.raises(InputError, match="(?s)boosted trees have 0 training steps.*lower horizon"):
        train_boosted(read(make_weekly_series(12)))
    with pytest.raises(InputError, match='"promo" does not cover the horizon'):
        train_boosted(read(make_weekly_series().assign(promo=1), known="promo"))
    assert (
        train_boosted(read(make_weekly_series()), max_epochs=3, boost={"rounds": 2})
        .blend.methods[0]
        .models[0]
        .rounds
        <= 2
    )
    assert "no use for max_epochs" in join_messages(reported, "ignored_setting")


def test_a_target_that_a_series_never_had_gets_no_number(read):
    frame = pd.concat(
        [
            make_weekly_series().assign(s="a", z=make_weekly_series(seed=1).y),
            make_weekly_series().assign(s="b"),
        ]
    )
    panel = read(frame, series="s", target=["y", "z"])
    counts = predict_frame(train_boosted(panel), panel).groupby(["s", "target"]).prediction.count()
    assert counts.tolist() == [7, 7, 7, 0]
