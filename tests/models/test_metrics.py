import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as peer

from woodlot.learning import metrics
from woodlot.learning.metrics import Ranking


def make_scores(seed, rows=300):
    random = np.random.default_rng(seed)
    y_true = random.random(rows) < 0.3
    return y_true, np.round(y_true + random.normal(0, 1, rows), 1)  # Rounded, for ties.


@pytest.mark.parametrize("seed", range(5))
def test_ranking_metrics_equal_scikit_learns(seed):
    y_true, scores = make_scores(seed)
    ranking = [Ranking.from_scores(scores, y_true)]
    assert metrics.estimate_auc(ranking).value == pytest.approx(peer.roc_auc_score(y_true, scores))
    expected = peer.average_precision_score(y_true, scores)
    assert metrics.estimate_average_precision(ranking).value == pytest.approx(expected)


def test_regression_metrics_equal_scikit_learns():
    y_true, predicted = np.random.default_rng(0).normal(5, 1, (2, 100))
    assert {
        name: estimate.value
        for name, estimate in metrics.estimate_regression_metrics(y_true, predicted).items()
    } == pytest.approx(
        {
            "r2": peer.r2_score(y_true, predicted),
            "rmse": peer.root_mean_squared_error(y_true, predicted),
            "mae": peer.mean_absolute_error(y_true, predicted),
        }
    )


def test_a_constant_truth_has_no_r2():
    assert list(metrics.estimate_regression_metrics(np.ones(3), np.zeros(3))) == ["rmse", "mae"]


@pytest.mark.parametrize(("hits", "rows"), [(0, 5), (29, 30), (30, 30), (700, 1000)])
def test_a_proportion_has_wilsons_interval(hits, rows):
    estimate = metrics.estimate_proportion(np.arange(rows) < hits)
    expected = stats.binomtest(hits, rows).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected)


def estimate_all_metrics(seed, rows):
    y_true, scores = make_scores(seed, rows)
    ranking = [Ranking.from_scores(scores, y_true)]
    predicted = scores > 0.5
    return {
        "auc": metrics.estimate_auc(ranking),
        "average_precision": metrics.estimate_average_precision(ranking),
        "balanced_accuracy": metrics.estimate_balanced_accuracy(y_true * 1, predicted == y_true),
        **metrics.estimate_regression_metrics(
            scores * 3, scores * 3 + np.random.default_rng([seed, 1]).normal(size=rows)
        ),
    }


def test_intervals_hold_the_true_value_about_95_times_in_100():
    population = estimate_all_metrics(10**6, 500_000)
    samples = [estimate_all_metrics(seed, 400) for seed in range(500)]
    for name, true in population.items():
        covered = np.mean(
            [sample[name].low <= true.value <= sample[name].high for sample in samples]
        )
        assert 0.915 <= covered <= 0.98, name
