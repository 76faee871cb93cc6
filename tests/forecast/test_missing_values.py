"""Blank covariates, steps without a row, and stray dates."""

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.forecast.series import join_messages, make_weekly_series, predict_frame, train_boosted
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.forecast.series.partitioning import store_series
from woodlot.schemas.stages.forecast import Series

DAYS = pd.date_range("2025-01-01", periods=365)
IS_PROMOTION = np.random.default_rng(0).random(len(DAYS)) < 0.2
PLAN = [False, True, False, True]


@pytest.mark.parametrize(
    ("event", "blank_in_plan"), [("bogo", None), ("bogo", "none"), (1, None), (0.25, 0)]
)
def test_a_blank_event_is_no_event(read, tmp_path, event, blank_in_plan):
    history = pd.DataFrame({"date": DAYS[:200], "y": 50.0 + 50 * IS_PROMOTION[:200]})
    history["promo"] = [event if is_on else None for is_on in IS_PROMOTION[:200]]
    events = [event if is_on else blank_in_plan for is_on in PLAN]
    frame = pd.concat([history, pd.DataFrame({"date": DAYS[200:204], "promo": events})])
    panel = read(frame, known="promo")
    train_boosted(panel, horizon=4).save(str(tmp_path / "model"))
    predictions = woodlot.load_model(tmp_path / "model").predict(tmp_path / "series.csv")
    assert predictions == pytest.approx([50, 100, 50, 100], abs=5)
    with pytest.raises(InputError, match="does not cover the horizon"):
        train_boosted(panel, horizon=5)


@pytest.mark.parametrize(("regular", "promoted"), [(0, 1), (9.99, 6.99), ("list", "bogo")])
def test_a_day_without_a_row_does_not_inherit_a_promotion(read, regular, promoted):
    sales = np.random.default_rng(1).poisson(np.where(IS_PROMOTION, 2, 0.7))
    frame = pd.DataFrame({"date": DAYS, "y": sales, "x": np.where(IS_PROMOTION, promoted, regular)})
    panel = read(frame[sales > 0], known="x", gaps="zero")
    expected = panel.categories["x"].index(regular) if panel.categories else regular
    assert np.mean(panel.get_covariate("x")[panel.values[:, 0] == 0] == expected) > 0.8


def test_a_smooth_covariate_keeps_its_last_value(read):
    frame = make_weekly_series(100).assign(temperature=np.linspace(5, 25, 100))
    panel = read(frame.drop(index=50), observed="temperature")
    assert panel.get_covariate("temperature")[50] == pytest.approx(frame.temperature[49])


def test_a_mostly_blank_number_that_never_repeats_needs_a_setting(read):
    frame = make_weekly_series(100).assign(price=pd.Series(np.arange(10.0, 20), range(0, 100, 10)))
    with pytest.raises(InputError, match='blanks: {"price": last}'):
        read(frame, known="price")
    for mode, expected in (("last", 11), ("none", 0), ("usual", 10.5)):
        assert (
            read(frame, known="price", blanks={"price": mode}).get_covariate("price")[15]
            == expected
        )
    with pytest.raises(InputError, match='Did you mean "price"'):
        read(frame, known="price", blanks={"prize": "last"})


def generate_sales(means, seed=0):
    random = np.random.default_rng(seed)
    frames = (
        pd.DataFrame({"date": DAYS, "item": f"i{index}", "y": random.poisson(mean, len(DAYS))})
        for index, mean in enumerate(means)
    )
    return pd.concat(frames, ignore_index=True)


def test_gaps_are_judged_for_each_series(read, reported):
    sales = generate_sales([0.05, 0.5, 3, 40, 0.5])
    is_lost = sales["item"].isin(["i3", "i4"]) & (sales.index % 9 == 4)
    is_omitted = (sales.y == 0) & (sales["item"] != "i4")
    panel = read(sales[~is_lost & ~is_omitted], series="item")
    assert len(set(panel.last)) == 1
    for index, (_, rows) in enumerate(sales.groupby("item")):
        series_mask, rows = panel.series_indices == index, rows[-panel.lengths[index] :]
        expected = rows.y.mask(is_lost[rows.index]).ffill()
        assert panel.values[series_mask, 0].tolist() == expected.tolist()
        assert panel.real[series_mask, 0].tolist() == (~is_lost[rows.index]).tolist()
    assert 'taken as zero in "i0", "i1", "i2"' in join_messages(reported, "gaps")


def test_slow_sellers_without_rows_for_their_zeros_are_forecast_at_their_mean(read):
    panel = read(generate_sales([20] * 4 + [0.5] * 4).query("y > 0"), series="item")
    predictions = predict_frame(train_boosted(panel), panel).query("item >= 'i4'").prediction
    assert predictions.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("unit", [9.99, 12])
def test_gaps_that_could_be_zeros_or_unknown_are_refused(read, unit):
    sales = generate_sales([20, 0.5]).query("y > 0").assign(y=lambda rows: rows.y * unit)
    with pytest.raises(InputError, match=r'(?s)series "i1" has no row for .*gaps: zero'):
        read(sales, series="item")
    assert read(sales, series="item", gaps="zero").real.all()
    assert not read(sales, series="item", gaps="fill").real.all()


@pytest.mark.parametrize("gaps", ["auto", "fill", "zero"])
@pytest.mark.parametrize("year", [2015, 2026, 2052])
def test_a_mistyped_year_is_refused(read, tmp_path, gaps, year):
    sales = generate_sales([50] * 4)
    sales.loc[300, "date"] = sales.date[300].replace(year=year)
    with pytest.raises(InputError, match=f"1 row (from|up to) {year}-10-28"):
        read(sales, series="item", gaps=gaps)
    roles = {"time": "date", "target": "y", "series": "item", "gaps": gaps}
    settings = Series(source=str(tmp_path / "series.csv"), **roles)
    with pytest.raises(InputError, match=f"1 row (from|up to) {year}-10-28"):
        store_series(settings, None, str(tmp_path / "parts"), ThreadExecutor(1), 400)


def test_a_long_closure_is_accepted_with_max_gap_or_once_rows_follow_it(read):
    frame = make_weekly_series(400).drop(index=range(300, 390))
    assert read(frame, gaps="zero").lengths[0] == 400
    with pytest.raises(InputError, match="set max_gap: 90"):
        read(frame[:301], gaps="zero")
    assert read(frame[:301], gaps="zero", max_gap=90).lengths[0] == 391


@pytest.mark.parametrize("levels", [[1, 2], [1.25, 2.5], [40, 42]])
def test_a_level_that_holds_across_gaps_is_filled(read, levels):
    frame = pd.DataFrame({"date": DAYS[:200], "y": np.repeat(levels, 100)})
    panel = read(frame[frame.index % 9 != 4])
    assert panel.values[:, 0].tolist() == frame.y.tolist()


def test_one_long_gap_among_small_counts_is_an_outage(read):
    frame = pd.DataFrame({"date": DAYS, "y": 1 + IS_PROMOTION})
    panel = read(frame.drop(index=range(50, 90)))
    assert not panel.real[50:90].any()


def test_a_flag_that_stays_on_is_on_for_a_day_without_a_row(read):
    frame = make_weekly_series(100).assign(relaunched=np.repeat([0, 1], 50))
    assert read(frame.drop(index=[20, 70]), known="relaunched").get_covariate(
        "relaunched"
    ).tolist() == list(frame.relaunched)
