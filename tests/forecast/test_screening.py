from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.forecast import panels
from tests.forecast.series import create_training, join_messages, predict_frame
from woodlot.executor import ThreadExecutor
from woodlot.forecast import screening, selection
from woodlot.forecast.classical.method import ClassicalMethod
from woodlot.forecast.task import Trial

pytestmark = pytest.mark.requires("statsforecast")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(screening, "_MAX_UNSCREENED_SERIES", 10)
    monkeypatch.setattr(screening, "_SAMPLE_SERIES", 4)


@pytest.fixture
def stores(read):
    frame = panels.generate_stores(12, days=100, horizon=7)
    return read(frame, target="sales", series="store", known="promo")


def test_a_method_without_weight_on_the_sample_runs_on_no_other_series(
    stores, reported, monkeypatch
):
    fitted_series, predict_points = set(), ClassicalMethod.predict_points

    def record_series(method, panel, origins, *arguments):
        fitted_series.update(panel.series_indices[origins - 1])
        return predict_points(method, panel, origins, *arguments)

    monkeypatch.setattr(ClassicalMethod, "predict_points", record_series)
    model = create_training(stores, horizon=7, candidates=["boost", "croston"]).run()
    assert set(predict_frame(model, stores).method) == {"boost"}
    assert len(fitted_series) == 4
    assert '"croston", which got no weight on a sample of 4' in join_messages(reported, "left_out")


def test_a_method_that_passes_gives_the_unscreened_model_on_any_threads(read, monkeypatch):
    walks = 100 + np.random.default_rng(0).normal(1, 2, (12, 30)).cumsum(axis=1)
    dates = pd.date_range("1990", periods=30, freq="YS")
    frame = pd.concat(
        pd.DataFrame({"id": f"s{index}", "date": dates, "y": values})
        for index, values in enumerate(walks)
    )
    panel, digests = read(frame, series="id"), set()
    for threads, max_unscreened_series in ((1, 10), (3, 10), (1, 12)):
        monkeypatch.setattr(screening, "_MAX_UNSCREENED_SERIES", max_unscreened_series)
        training = create_training(panel, horizon=4, candidates=["boost", "theta"])
        training.tools = replace(training.tools, executor=ThreadExecutor(threads))
        digests.add((model := training.run()).digest)
        assert "theta" in {method.name for method in model.blend.methods}
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("correlation", "max_unpruned_series", "is_kept"),
    [(0.999, 12, True), (0.999, 10, False), (0, 10, True)],
)
def test_on_many_series_a_per_series_method_must_lower_the_error(
    read, monkeypatch, correlation, max_unpruned_series, is_kept
):
    monkeypatch.setattr(selection, "_MAX_UNPRUNED_SERIES", max_unpruned_series)
    frame = panels.generate_stores(12, days=100, horizon=0)
    panel = read(frame, target="sales", series="store")
    task = create_training(panel, horizon=7, candidates=["theta", "ets"]).task
    first, other = np.random.default_rng(0).normal(size=(2, *task.actual_values.shape))
    second = correlation * first + (1 - correlation**2) ** 0.5 * other
    points = task.actual_values + task.deviation * np.array([first, second])
    trials = [
        Trial(name, ClassicalMethod(name), trial_points, {})
        for name, trial_points in zip(("theta", "ets"), points, strict=True)
    ]
    weights = selection.select_methods(task, trials, points).weights
    assert np.allclose(weights.sum(axis=1), 1)
    assert weights[:, 0].all()
    assert weights[:, 1].any() == is_kept
