"""Offsets, exposures, the losses for amounts, several quantiles, and constraints."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import woodlot
from tests.boost.pricing_tables import RISKS, generate_policies
from tests.boost.test_cuda import assert_same
from woodlot import BoostClassifier, BoostRegressor, InputError
from woodlot.boost.model import BoostModel

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
FRAME, CLAIMS, RATES = generate_policies()
RANDOM = np.random.default_rng(1)
AMOUNTS = RANDOM.gamma(4, 25 * RATES)
CASES = {
    "exposure": ({"loss": "poisson", "exposure": "years"}, CLAIMS),
    "both": ({"loss": "tweedie", "exposure": "years", "offset": "power"}, CLAIMS),
    "gamma": ({"loss": "gamma", "interaction_cst": [["age", "risk"], ["age", "power"]]}, AMOUNTS),
    "huber": ({"loss": "huber", "offset": "age", "monotonic_cst": {"risk": RISKS}}, AMOUNTS),
    "quantiles": ({"loss": "quantile", "quantile": [0.9, 0.1, 0.45], "offset": "age"}, AMOUNTS),
}


def fit_regressor(targets, frame=FRAME, rounds=60, **parameters):
    return BoostRegressor(rounds, learning_rate=0.2, random_state=0, **parameters).fit(
        frame, targets
    )


@pytest.mark.parametrize("name", CASES)
def test_stored_sharded_exported_and_explained_models_agree(tmp_path, name):
    parameters, targets = CASES[name]
    estimator, rows = fit_regressor(targets, rounds=12, **parameters), FRAME[:300]
    expected = estimator.model_.predict_table(rows)
    estimator.save(tmp_path / "model")
    model = woodlot.load_model(tmp_path / "model")
    assert model.predict_table(rows) == expected
    assert model.predict_table(rows[:1].to_dict("records")) == expected[:1]
    shards = [BoostModel.load_shard(tmp_path / "model", index, 50) for index in range(50)]
    votes = sum(shard.predict_partial_sums(rows) for shard in shards)
    assert shards[3].finalize_predictions(votes) == expected
    assert max(model.export(tmp_path, ["json", "onnx"], rows).differences.values()) < 1e-6
    margins = model.explain(rows).to_pandas().sum(axis=1)
    predictions = np.exp(margins) if model.output.link == "exp" else margins
    np.testing.assert_allclose(predictions, expected["prediction"], rtol=1e-7)
    assert list(estimator.staged_predict(rows))[-1].tolist() == expected["prediction"].to_pylist()


@pytest.mark.parametrize("name", CASES)
def test_a_gpu_gives_the_cpus_model(cupy, name):
    parameters, targets = CASES[name]
    estimator = BoostRegressor(
        2, max_leaf_nodes=6, train_on_validation=False, random_state=0, **parameters
    )
    assert_same(estimator, FRAME[:400], targets[:400])


@pytest.mark.parametrize("unit", [1, 365 * 86400])
def test_an_exposure_multiplies_the_rate_in_any_unit(unit):
    frame = FRAME.assign(years=FRAME.years * unit)
    estimator = fit_regressor(CLAIMS, frame, loss="poisson", exposure="years")
    predictions = estimator.predict(frame)
    assert np.abs(np.log(predictions / FRAME.years / RATES)).mean() < 0.15
    assert predictions.sum() == pytest.approx(CLAIMS.sum(), rel=0.02)
    np.testing.assert_allclose(
        estimator.predict(frame.assign(years=2 * frame.years)), 2 * predictions
    )
    assert estimator.predict(frame.assign(years=0.0)).max() < 1e-200
    assert estimator.feature_importances_[0] == 0


def test_an_offset_is_added_to_the_log_odds():
    offsets = RANDOM.normal(0, 3, len(FRAME))
    labels = RANDOM.logistic(size=len(FRAME)) < offsets + 2 * FRAME.power
    rows = np.c_[offsets, FRAME.power]
    estimator = BoostClassifier(offset=0, random_state=0).fit(rows, labels)
    assert np.abs(estimator.model_.margins(rows)[:, 0] - offsets - 2 * FRAME.power).mean() < 0.2


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "has none"), (-1, "holds -1"), (np.inf, "holds inf")]
)
def test_an_invalid_exposure_is_refused_in_training_and_prediction(value, message):
    invalid = FRAME.assign(years=np.r_[value, FRAME.years[1:]])
    with pytest.raises(InputError, match=f'The exposure "years".*{message}'):
        fit_regressor(CLAIMS, invalid, loss="poisson", exposure="years")
    with pytest.raises(InputError, match=message):
        fit_regressor(CLAIMS, rounds=2, loss="poisson", exposure="years").predict(invalid)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"exposure": "years"}, "exposure needs one of the losses poisson, gamma, tweedie"),
        ({"offset": "yaers"}, 'Did you mean "years"'),
        ({"offset": "risk"}, "is read as a category"),
        ({"loss": "gamma"}, "above 0.*holds 0"),
        ({"loss": "quantile", "quantile": [0.1, 1]}, "between 0 and 1"),
        ({"loss": "quantile", "quantile": [0.1, 0.9], "interval": 0.9}, "remove interval"),
        ({"monotonic_cst": {"risk": 1}}, "List its categories"),
        ({"monotonic_cst": {"risk": RISKS[:2]}}, "does not list.*high"),
        ({"monotonic_cst": {"age": RISKS}}, "lists categories.*number"),
        ({"interaction_cst": [["age", "colour"]]}, 'interactions names "colour"'),
    ],
)
def test_settings_that_do_not_fit_are_refused(parameters, message):
    with pytest.raises(InputError, match=message):
        fit_regressor(CLAIMS, **parameters)


def test_a_claim_without_exposure_is_refused():
    with pytest.raises(InputError, match="whose target is not 0"):
        fit_regressor(CLAIMS, FRAME.assign(years=0.0), loss="poisson", exposure="years")


def test_treelite_refuses_what_it_cannot_express(tmp_path):
    estimator = fit_regressor(CLAIMS, rounds=2, loss="poisson", exposure="years")
    with pytest.raises(InputError, match="cannot express an offset or an exposure"):
        estimator.export(tmp_path)


def test_the_gamma_loss_finds_the_means():
    predictions = fit_regressor(AMOUNTS, loss="gamma").predict(FRAME)
    assert np.abs(np.log(predictions / (100 * RATES))).mean() < 0.1


@pytest.mark.parametrize("delta", [None, 1e-2])
def test_the_huber_loss_ignores_outliers(delta):
    targets = np.where(np.arange(len(RATES)) % 30, RATES, 1e6)
    errors = fit_regressor(targets, loss="huber", huber_delta=delta).predict(FRAME) - RATES
    assert np.median(np.abs(errors)) < 0.1  # The squared loss gives over 10,000.


def test_quantiles_never_cross_and_cover_their_levels():
    levels, (frame, _, rates) = [0.1, 0.49, 0.5, 0.51, 0.9], generate_policies(seed=1)
    quantiles = fit_regressor(AMOUNTS, loss="quantile", quantile=levels).predict_quantiles(frame)
    assert (np.diff(quantiles) >= 0).all()
    coverage = (np.random.default_rng(2).gamma(4, 25 * rates)[:, None] <= quantiles).mean(axis=0)
    np.testing.assert_allclose(coverage, levels, atol=0.05)


def test_an_extreme_quantile_nears_the_true_ones_loss():
    rows = np.random.default_rng(0).random((12_000, 4))
    targets = np.exp(2 * rows[:, 0] + rows[:, 1] * np.random.default_rng(1).normal(size=len(rows)))
    estimator = BoostRegressor(loss="quantile", quantile=0.99, members=1, random_state=0)
    predictions = estimator.fit(rows[:6000], targets[:6000]).predict(rows[6000:])
    true_quantiles = np.exp(2 * rows[6000:, 0] + 2.326 * rows[6000:, 1])
    loss, true_loss = (
        mean_pinball_loss(targets[6000:], values, alpha=0.99)
        for values in (predictions, true_quantiles)
    )
    assert loss < 1.2 * true_loss


def test_poisson_means_of_five_magnitudes_fit_as_well_as_in_scikit_learn():
    rows = np.random.default_rng(0).random((6000, 4))
    counts = np.random.default_rng(1).poisson(np.exp(12 * rows[:, 0]))
    estimators = (
        BoostRegressor(loss="poisson", random_state=0),
        HistGradientBoostingRegressor(loss="poisson"),
    )
    deviance, peer_deviance = (
        mean_poisson_deviance(counts, item.fit(rows, counts).predict(rows)) for item in estimators
    )
    assert deviance < peer_deviance


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([[0, 1], [1, 2]], {(0, 1), (1, 2)}),
        ([[1]], {(0, 2)}),
        ("no_interactions", set()),
        (None, {(0, 1), (1, 2), (0, 2)}),
    ],
)
def test_only_columns_of_one_group_interact(groups, expected):
    rows = np.random.default_rng(0).random((2000, 70))
    estimator = fit_regressor(rows[:, :3].prod(axis=1), rows, 15, interaction_cst=groups)

    def predict_swapped(*columns):
        swapped = rows.copy()
        swapped[:, columns] = rows[::-1, columns]
        return estimator.predict(swapped)

    interacting = {
        (a, b)
        for a, b in ((0, 1), (1, 2), (0, 2))
        if not np.allclose(
            predict_swapped() + predict_swapped(a, b), predict_swapped(a) + predict_swapped(b)
        )
    }
    assert interacting == expected


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_ordered_categories_are_monotone_against_the_data(loss):
    order = ["medium", "low", "unused", "high"]
    frame = FRAME.assign(risk=pd.Categorical(FRAME.risk, order[::-1], ordered=True))
    estimator = fit_regressor(AMOUNTS, frame, 20, loss=loss, monotonic_cst={"risk": -1})
    steps = np.diff([estimator.predict(FRAME.assign(risk=name)) for name in order], axis=0)
    assert steps.min() >= 0
    assert steps.sum(axis=0).mean() > 30
