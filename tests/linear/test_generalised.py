"""Generalised linear models, with offsets and exposures."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import TweedieRegressor

import woodlot
from tests.boost.pricing_tables import generate_policies
from tests.pipelines import run_in_process

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
FRAME, CLAIMS, RATES = generate_policies(2000)


def train_model(directory, targets, frame=FRAME, **settings):
    frame.assign(y=targets).to_parquet(directory / "rows.parquet")
    stages = {
        "data": {"kind": "load", "source": str(directory / "rows.parquet"), "target": "y"},
        "linear": {"kind": "linear", "train": "data", **settings},
    }
    return woodlot.load_model(run_in_process(stages)["linear"].outputs[""].folder)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_the_optimum_is_scikit_learns(tmp_path, loss, power):
    targets, frame, l2 = 40.0 * CLAIMS + (loss == "gamma"), FRAME[["age", "power", "risk"]], 50
    numbers = frame[["age", "power"]]
    design = np.c_[(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(frame.risk)]
    peer = TweedieRegressor(
        power=power, link="log", alpha=l2 / len(frame), solver="newton-cholesky", tol=1e-10
    )
    model = train_model(tmp_path, targets, frame, loss=loss, l2=l2, tolerance=1e-12)
    np.testing.assert_allclose(
        model.predict(frame), peer.fit(design, targets).predict(design), rtol=1e-4
    )


@pytest.mark.parametrize("settings", [{}, {"solver": "adagrad", "early_stopping": 3}, {"l1": 0.1}])
def test_an_exposure_multiplies_the_rate_and_is_explained(tmp_path, settings):
    frame = FRAME.assign(years=FRAME.years * 365)
    model = train_model(tmp_path, CLAIMS, frame, loss="poisson", exposure="years", **settings)
    predictions = model.predict(frame)
    assert np.abs(np.log(predictions / FRAME.years / RATES)).mean() < 0.08
    np.testing.assert_allclose(model.predict(frame.assign(years=frame.years * 2)), 2 * predictions)
    np.testing.assert_allclose(np.exp(model.explain(frame).to_pandas().sum(axis=1)), predictions)


def test_the_huber_loss_ignores_outliers_beside_an_offset(tmp_path):
    expected = 1000 * FRAME.years + 2 * FRAME.age
    targets = np.where(np.arange(len(FRAME)) % 40, expected, 1e6)
    frame = FRAME.assign(years=1000 * FRAME.years)
    model = train_model(tmp_path, targets, frame, loss="huber", offset="years")
    assert np.abs(model.predict(frame) - expected).mean() < 3


def test_an_offset_is_added_to_the_log_odds(tmp_path):
    log_odds = 3 * FRAME.years - 8 * FRAME.power
    labels = np.random.default_rng(0).logistic(size=len(FRAME)) < log_odds
    frame = FRAME.assign(years=3 * FRAME.years)
    model = train_model(tmp_path, labels, frame, offset="years")
    assert np.abs(model.compute_margins(frame)[:, 0] - log_odds).mean() < 0.25
