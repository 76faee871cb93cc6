"""Every score uses the table's weight column."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import woodlot
from tests.pipelines import run_in_process
from woodlot import InputError, notices
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.data.table import Table
from woodlot.executor import ThreadExecutor
from woodlot.learning.predictions import PredictionResult
from woodlot.models import segments
from woodlot.models.scorecard import build_scorecard, estimate_metrics
from woodlot.schemas.leaderboard import build_leaderboards
from woodlot.schemas.stages.trees import Goal
from woodlot.schemas.stages.tune import Tune
from woodlot.store.artifacts import Store
from woodlot.tasks.kind import Context, Prepared
from woodlot.tasks.stages.tune.trials import TrialRunner
from woodlot.trees.thresholds import choose_threshold

SEEDS = st.integers(0, 2**32 - 1)
CLASS_COUNTS = st.sampled_from([0, 2, 3])


@dataclass
class DescribedModel:
    """Has no stored baseline, so the baseline is computed from the scored rows."""

    classes: range

    @property
    def task(self):
        return "classify" if self.classes else "regress"

    def describe(self):
        return {}


def generate_answers(seed, class_count, row_count=60):
    """With tied scores, and integer weights from 0 to 3."""
    random = np.random.default_rng(seed)
    weights = random.integers(0, 4, row_count).astype(float)
    if not class_count:
        y_true, predicted = random.normal(size=(2, row_count))
        return PredictionResult(y_true, predicted, None, predicted[:, None] + [-1, 1], weights)
    probabilities = random.integers(1, 5, (row_count, class_count)).astype(float)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    y_true = random.integers(0, class_count, row_count)
    return PredictionResult(y_true, probabilities.argmax(axis=1), probabilities, None, weights)


def get_repeated_indices(predictions):
    return np.repeat(np.arange(len(predictions.y_true)), predictions.weights.astype(int))


@given(SEEDS, CLASS_COUNTS)
def test_a_weight_of_two_scores_as_two_rows(seed, class_count):
    model, weighted = DescribedModel(range(class_count)), generate_answers(seed, class_count)
    repeated = replace(weighted[get_repeated_indices(weighted)], weights=None)
    actual, expected = build_scorecard(model, weighted), build_scorecard(model, repeated)
    assert actual["metrics"] == pytest.approx(expected["metrics"])
    assert actual["baseline"] == pytest.approx(expected["baseline"], abs=1e-12)
    if class_count:
        for name in ("confusion", "roc", "precision_recall"):
            assert actual["figures"][name] == expected["figures"][name]
        curves = [list(scores["figures"]["calibration"].values()) for scores in (actual, expected)]
        np.testing.assert_allclose(*curves)


@given(SEEDS, CLASS_COUNTS, st.sampled_from([4, 30]))
def test_a_weight_of_two_is_two_rows_of_a_segment(seed, class_count, value_count):
    model, weighted = DescribedModel(range(class_count)), generate_answers(seed, class_count)
    values = np.random.default_rng(seed).integers(0, value_count, len(weighted.y_true))
    indices = get_repeated_indices(weighted)
    actual = segments.score_segments(model, weighted, pa.chunked_array([values]))
    repeated = replace(weighted[indices], weights=None)
    expected = segments.score_segments(model, repeated, pa.chunked_array([values[indices]]))
    assert [segment["name"] for segment in actual] == [segment["name"] for segment in expected]
    for actual_segment, expected_segment in zip(actual, expected, strict=True):
        assert actual_segment["metrics"] == pytest.approx(expected_segment["metrics"])


@given(SEEDS, st.sampled_from([Goal(recall=0.7), Goal(precision=0.6)]))
def test_a_weight_of_two_is_two_rows_for_a_threshold(seed, goal):
    predictions = generate_answers(seed, 2)
    scores, is_positive = predictions.probabilities[:, 1], predictions.y_true == 1
    indices = get_repeated_indices(predictions)
    with notices.collect():
        actual = choose_threshold(scores, is_positive, goal, 1, "test", predictions.weights)
        assert actual == choose_threshold(scores[indices], is_positive[indices], goal, 1, "test")


@given(SEEDS, CLASS_COUNTS, st.sampled_from([1e-200, 10.0, 1e200]))
def test_equal_weights_give_the_intervals_of_no_weights(seed, class_count, weight):
    model, predictions = DescribedModel(range(class_count)), generate_answers(seed, class_count)
    actual = estimate_metrics(
        model, replace(predictions, weights=np.full(len(predictions.y_true), weight))
    )
    assert actual == estimate_metrics(model, replace(predictions, weights=None))


def sample_negatives(row_count, seed=0):
    """A population with rare positives, of which 1 negative in 10 is kept with the weight 10."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=row_count)})
    frame["y"] = (random.random(row_count) < 1 / (1 + np.exp(3 - frame.x))).astype(int)
    frame = frame[(frame.y == 1) | (random.random(row_count) < 0.1)]
    return frame.assign(w=np.where(frame.y, 1.0, 10.0))


def test_weighted_intervals_contain_the_population_value():
    def estimate_on_sample(row_count, seed):
        frame = sample_negatives(row_count, seed)
        scores = 1 / (1 + np.exp(3 - frame.x.to_numpy()))
        probabilities, predicted = np.column_stack([1 - scores, scores]), (scores > 0.1) * 1
        predictions = PredictionResult(
            frame.y.to_numpy(), predicted, probabilities, None, frame.w.to_numpy()
        )
        return estimate_metrics(DescribedModel(range(2)), predictions)

    samples = [estimate_on_sample(5000, seed) for seed in range(200)]
    for name, expected in estimate_on_sample(2_000_000, 1000).items():
        covered = [sample[name].low <= expected.value <= sample[name].high for sample in samples]
        assert 0.9 <= np.mean(covered) < 1, name


@pytest.fixture
def stages(tmp_path):
    sample_negatives(20_000).to_csv(tmp_path / "rows.csv", index=False)
    source = str(tmp_path / "rows.csv")
    return {
        "data": {"kind": "load", "source": source, "target": "y", "weight": "w"},
        "split": {"kind": "split", "table": "data"},
    }


def read_side(manifests, part_name):
    return Table.open(manifests["split"].outputs[part_name].folder).read().to_pandas()


def test_the_gate_and_the_leaderboard_prefer_the_model_that_is_right_for_the_population(stages):
    gate = {"kind": "register", "name": "m", "gate": {"metric": "log_loss"}, "table": "split.test"}
    for name, settings in {"calibrated": {}, "skewed": {"class_weight": {"1": 10}}}.items():
        stages[name] = {"kind": "boost", "train": "split.train", "rounds": 60, **settings}
        stages[f"score_{name}"] = {"kind": "evaluate", "model": name, "table": "split.test"}
        stages[f"register_{name}"] = {**gate, "model": name}
    manifests = run_in_process(stages)
    rows = read_side(manifests, "test")
    probabilities = woodlot.load_model(manifests["skewed"].folder).predict_proba(rows)
    expected = reference.log_loss(rows.y, probabilities, sample_weight=rows.w)
    summaries = {name: manifest.summary for name, manifest in manifests.items()}
    verdict = summaries["register_skewed"]["registered"]["gate"]
    assert summaries["score_skewed"]["metrics"]["log_loss"] == pytest.approx(expected)
    assert (verdict["passed"], verdict["new"]) == (False, pytest.approx(expected))
    best, worst = build_leaderboards(stages, summaries)[0]["models"]
    assert (best["name"], worst["interval"][0] > 0) == ("calibrated", True)


def test_a_forests_baseline_threshold_and_out_of_bag_scores_are_weighted(stages):
    settings = {"trees": 30, "max_depth": 3, "threshold": {"precision": 0.2}}
    manifests = run_in_process(
        stages | {"m": {"kind": "forest", "train": "split.train", **settings}}
    )
    model, rows = woodlot.load_model(manifests["m"].folder), read_side(manifests, "train")
    description, predicted = model.describe(), model.predict(rows)
    assert description["baseline"][1] == pytest.approx(np.average(rows.y, weights=rows.w))
    precision = reference.precision_score(rows.y, predicted, sample_weight=rows.w)
    accuracy = reference.accuracy_score(rows.y, predicted, sample_weight=rows.w)
    assert 0.2 <= precision < 0.3  # A threshold chosen without weights gives 0.07.
    assert description["out_of_bag"]["accuracy"] == pytest.approx(accuracy, abs=0.05)


def test_a_boosted_models_threshold_is_weighted(stages):
    settings = {"rounds": 60, "threshold": {"precision": 0.2}}
    manifests = run_in_process(
        stages | {"m": {"kind": "boost", "train": "split.train", **settings}}
    )
    rows = sample_negatives(100_000, seed=1)
    predicted = woodlot.load_model(manifests["m"].folder).predict(rows)
    precision = reference.precision_score(rows.y, predicted, sample_weight=rows.w)
    assert precision == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("scoring", [{}, {"folds": 2}, {"validation": "out_of_bag"}])
def test_a_search_scores_trials_with_weights(stages, scoring):
    inputs = {"train": run_in_process(stages)["split"].outputs["train"]}
    context = Context(
        "t", inputs, "", Store.get_default(), ThreadExecutor(1), EngineChoice(), Prepared(), ""
    )
    tune = Tune(train="train", settings={"trees": 20, "max_depth": 3}, **scoring)
    trials = TrialRunner(tune, "accuracy", context, None)
    # Negatives are 93% of the population, and 57% of the sampled rows.
    assert trials.score({}, is_brief=False).value == pytest.approx(0.93, abs=0.02)


def test_rows_that_all_have_the_weight_zero_are_refused(stages, tmp_path):
    sample_negatives(1000).assign(w=0).to_csv(tmp_path / "test.csv", index=False)
    stages["test"] = {"kind": "load", "source": str(tmp_path / "test.csv"), "like": "data"}
    stages["m"] = {"kind": "forest", "train": "data", "trees": 2}
    with pytest.raises(InputError, match='weight 0 in "w"'):
        run_in_process(stages | {"score": {"kind": "evaluate", "model": "m", "table": "test"}})
