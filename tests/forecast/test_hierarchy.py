import numpy as np
import pandas as pd
import pytest

from benchmarks.forecast import panels
from tests.forecast.series import QUICK, create_training, predict_frame, run_backtest, train_boosted
from woodlot import load_model
from woodlot.errors import InputError
from woodlot.forecast.reconciliation import WindowTree

COLUMNS = {"target": "sales", "hierarchy": ["region", "store"], "known": "promo"}


@pytest.fixture
def frame():
    """Six stores in two regions. One opens late."""
    rows = panels.generate_stores(6, days=250, horizon=7).drop(columns="usual")
    rows = rows[(rows.store != "store 001") | (rows.date >= "2023-08-02")]
    return rows.assign(region=np.where(rows.store < "store 004", "north", "south"))


def assert_coherent(rows, keys=("date",), column="prediction"):
    leaves = rows[rows.store != "(all)"]
    is_top = rows.region == "(all)"
    for totals, by in ((rows[is_top], []), (rows[~is_top & (rows.store == "(all)")], ["region"])):
        sums = leaves.groupby([*by, *keys])[column].sum()
        assert np.allclose(totals.set_index([*by, *keys])[column].sort_index(), sums)


def test_reconciliation_is_the_weighted_least_squares_solution(read, frame):
    panel = read(frame, **COLUMNS)
    tree, random = WindowTree.from_origins(panel, panel.ends[:1]), np.random.default_rng(0)
    points, variances = random.uniform(1, 100, (2, 9, 1, 1))
    summing = np.vstack([np.ones(6), np.arange(6) < 4, np.arange(6) >= 4, np.eye(6)])
    deviations = variances.ravel() ** 0.5
    leaves = np.linalg.lstsq(summing / deviations[:, None], points.ravel() / deviations)[0]
    assert np.allclose(tree.reconcile(points, variances).ravel(), summing @ leaves)


def test_totals_add_up_and_have_their_own_intervals_and_backtest(read, frame, tmp_path):
    training = create_training(panel := read(frame, **COLUMNS), model="boost", horizon=7)
    (model := training.run()).save(tmp_path / "model")
    forecast = predict_frame(model, panel)
    assert len(forecast) == 9 * 7
    assert_coherent(forecast)
    assert load_model(tmp_path / "model").predict_table(frame).to_pandas().equals(forecast)
    widths = (forecast.upper - forecast.lower).groupby(forecast.store == "(all)").sum()
    assert 0 < widths[True] / 2 < widths[False]
    result = run_backtest(model, training)
    assert [level["level"] for level in result.levels] == ["total", "region", "region / store"]
    assert result.metrics["mae"] == pytest.approx(result.levels[-1]["mae"])
    for level in result.levels:
        assert level["mae"] < level["naive"]
        assert 0.6 < level["coverage"] < 0.95
    rows = result.rows[0].to_pandas()
    assert_coherent(rows)
    assert_coherent(rows[rows.date.astype(str) > "2023-08-09"], column="actual")  # All are open.


def test_bounds_hold_for_the_bottom_level_and_totals_still_add_up(read, frame):
    panel = read(frame, **COLUMNS)
    forecast = predict_frame(train_boosted(panel, min=30, max=100), panel)
    assert forecast.prediction[forecast.store != "(all)"].between(30, 100).all()
    assert (forecast.upper >= forecast.prediction).all()
    assert forecast.prediction.max() > 200
    assert_coherent(forecast)


@pytest.mark.long
@pytest.mark.requires("statsforecast", "holidays", "paddle")
def test_it_works_with_a_blend_targets_texts_gaps_and_several_countries(read, frame, paddle):
    frame = frame.assign(
        visits=frame.sales * 2,
        kind=np.where(frame.promo, "sale", "plain"),
        country=np.where(frame.region == "north", "DE", "AT"),
    ).drop([20, *range(40, 55)])
    columns = {"target": ["sales", "visits"], "known": "kind", "holidays": "country"}
    columns |= {"series": "store", "static": ["region", "country"], "hierarchy": "region"}
    panel = read(frame, **columns)
    assert panel.static["country"][:3] == [None, "DE", "AT"]
    assert np.isnan(panel.values[45]).all()
    settings = QUICK | {"candidates": ["network", "boost", "mstl"]}
    forecast = predict_frame(create_training(panel, paddle, **settings).run(), panel, paddle)
    assert np.isfinite(forecast[["prediction", "lower", "upper"]]).all(axis=None)
    assert_coherent(forecast, ("date", "target"))


def test_one_level_has_one_total_and_an_example_request_names_a_real_series(read, frame):
    model = train_boosted(read(frame.dropna(), target="sales", hierarchy="store"))
    assert "(all)" not in model.spec.get_column("store").categories
    forecast = model.predict_table(frame.dropna()).to_pandas()
    sums = forecast.groupby(forecast.store == "(all)").prediction.sum()
    assert sums[True] == pytest.approx(sums[False])


def test_a_series_that_ends_early_or_has_the_totals_key_is_refused(read, frame):
    closed = frame[(frame.store != "store 002") | (frame.date < "2023-06-01")].dropna()
    with pytest.raises(InputError, match=r'(?s)"north / store 002" end before.*gaps: zero'):
        read(closed, **COLUMNS)
    assert np.ptp(read(closed, **COLUMNS, gaps="zero").last) == 0
    with pytest.raises(InputError, match="which hierarchy gives to its totals"):
        read(pd.concat([frame, frame[:250].assign(store="(all)")]), **COLUMNS)
