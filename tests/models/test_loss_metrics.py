"""The deviances, the pinball loss, the Gini coefficient and the lift chart."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from woodlot.learning.estimates import estimate_metrics
from woodlot.learning.predictions import PredictionResult, ScoringSpec
from woodlot.models.figures import compute_figures
from woodlot.schemas.stages.tune import Tune
from woodlot.tasks.stages.tune.trial_settings import get_metric_and_goal

RANDOM = np.random.default_rng(0)
MEANS, WEIGHTS = RANDOM.uniform(0.5, 3, (2, 400))
AMOUNTS = RANDOM.gamma(2, MEANS / 2)


def estimate(name, y_true, predicted, settings=None, **fields):
    spec = ScoringSpec((), {"settings": settings or {}})
    return estimate_metrics(spec, PredictionResult(y_true, predicted, **fields), name).get(name)


@pytest.mark.parametrize(
    ("name", "settings", "reference"),
    [
        ("poisson_deviance", {}, metrics.mean_poisson_deviance),
        ("gamma_deviance", {}, metrics.mean_gamma_deviance),
        ("tweedie_deviance", {}, partial(metrics.mean_tweedie_deviance, power=1.5)),
        (
            "tweedie_deviance",
            {"loss": "tweedie", "tweedie_power": 1.2},
            partial(metrics.mean_tweedie_deviance, power=1.2),
        ),
        (
            "pinball_loss",
            {"loss": "quantile", "quantile": 0.9},
            partial(metrics.mean_pinball_loss, alpha=0.9),
        ),
        ("huber_loss", {"loss": "huber", "huber_delta": 1e-9}, metrics.mean_absolute_error),
    ],
)
def test_values_equal_scikit_learns(name, settings, reference):
    y_true = AMOUNTS if name == "gamma_deviance" else AMOUNTS.round()
    expected = reference(y_true, MEANS, sample_weight=WEIGHTS)
    assert estimate(name, y_true, MEANS, settings, weights=WEIGHTS).value == pytest.approx(expected)


def test_a_deviance_is_absent_outside_its_domain_and_finite_for_a_prediction_of_zero():
    assert estimate("gamma_deviance", AMOUNTS.round(), MEANS) is None
    assert estimate("poisson_deviance", -AMOUNTS, MEANS) is None
    assert 10 < estimate("poisson_deviance", AMOUNTS, 0 * MEANS).value < np.inf


def test_the_gini_of_two_values_is_twice_the_auc_less_one():
    labels, scores = (AMOUNTS > 2) * 1.0, MEANS.round(1)
    expected = 2 * metrics.roc_auc_score(labels, scores, sample_weight=WEIGHTS) - 1
    assert estimate("gini", labels, scores, weights=WEIGHTS).value == pytest.approx(expected)


def test_an_exposure_alone_shows_no_gini_or_lift():
    amounts = AMOUNTS * WEIGHTS
    assert estimate("gini", amounts, 0.3 * WEIGHTS).value > 0.3
    assert estimate("gini", amounts, 0.3 * WEIGHTS, exposures=WEIGHTS).value == pytest.approx(0)
    assert estimate("gini", amounts, amounts, exposures=WEIGHTS).value == pytest.approx(1)
    result = PredictionResult(amounts, 0.3 * WEIGHTS, exposures=WEIGHTS)
    assert compute_figures(ScoringSpec((), {}), result)["lift"] == {
        "true": [pytest.approx(amounts.sum() / WEIGHTS.sum())],
        "predicted": [pytest.approx(0.3)],
    }


def test_the_ginis_interval_covers_its_mean():
    random = np.random.default_rng(1)
    samples = random.uniform(0.2, 2, (300, 2, 400))
    results = [
        estimate("gini", random.poisson(rates * years) * 1.0, rates * years, exposures=years)
        for rates, years in samples
    ]
    mean = np.mean([result.value for result in results])
    assert 0.91 < np.mean([result.low < mean < result.high for result in results]) < 0.99


def test_a_search_is_ranked_by_its_loss():
    tune = Tune(model="boost", train="rows", settings={"loss": "gamma"})
    assert get_metric_and_goal(tune, "regress") == ("gamma_deviance", "minimize")
