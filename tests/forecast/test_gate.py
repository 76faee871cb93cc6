from contextlib import nullcontext

import pytest

from tests.forecast.series import (
    create_quick_training,
    create_training,
    join_messages,
    make_weekly_series,
    run_backtest,
    train_boosted,
)
from woodlot.forecast.paddle import runtime
from woodlot.models.gate import compare_on_series
from woodlot.schemas.stages.register import Gate

POOR = {"max_epochs": 1, "learning_rate": 1e-6}


@pytest.fixture
def judge(paddle, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "start", lambda: nullcontext(paddle))

    def judge(gate, models, panel):
        panel.save(str(tmp_path))
        return compare_on_series(gate, *models, str(tmp_path))

    return judge


@pytest.mark.parametrize("metric", ["mae", "rmse"])
@pytest.mark.requires("paddle")
def test_only_the_better_forecaster_passes_and_by_its_backtests_figure(read, paddle, judge, metric):
    panel, gate = read(make_weekly_series(600)), Gate(metric=metric)
    trained = create_quick_training(panel, paddle, max_epochs=20)
    good, poor = trained.run(), create_quick_training(panel, paddle, **POOR).run()
    result = judge(gate, [good, poor], panel)
    assert result.passed
    assert result.new == pytest.approx(run_backtest(good, trained).metrics[metric])
    for pair in ([poor, good], [good, good]):
        assert not judge(gate, pair, panel).passed
    assert not judge(Gate(metric=metric, min_gain=100), [good, poor], panel).passed


@pytest.mark.requires("paddle")
def test_a_gate_tests_only_after_what_either_model_saw_and_on_the_same_steps(
    read, paddle, judge, reported
):
    panel, gate = read(make_weekly_series(600)), Gate(metric="mae")
    early, late, longer = (
        create_quick_training(panel, paddle, **POOR, **overrides).run()
        for overrides in ({}, {"test": 0.1}, {"horizon": 5})
    )
    assert judge(gate, [early, early], panel).rows == 120 // 4
    assert not judge(gate, [early, late], panel).passed
    assert "has 15 windows" in join_messages(reported, "gate_unsure")
    assert not judge(gate, [longer, early], panel).passed
    assert "different steps" in join_messages(reported, "gate_unsure")


def test_a_gate_judges_both_models_as_they_were_before_their_refit(read, judge):
    panel, gate = read(make_weekly_series(800)), Gate(metric="mae")
    trained = create_training(panel, model="boost", horizon=4)
    refitted, boosted_model = trained.run(), train_boosted(panel, 4, refit=False)
    assert refitted.digest != boosted_model.digest
    for pair in ([refitted, boosted_model], [boosted_model, refitted]):
        result = judge(gate, pair, panel)
        assert (
            result.new
            == result.current
            == pytest.approx(run_backtest(refitted, trained).metrics["mae"])
        )
