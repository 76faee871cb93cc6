"""What the estimators offer a notebook: evaluation sets, callbacks, functions and continuation."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import clone, metrics

import woodlot
from tests.boost.test_cuda import assert_same
from tests.forest.tables import generate_mixed_table
from woodlot import BoostClassifier, BoostRegressor, ForestRegressor, InputError

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
FRAME, TARGETS = generate_mixed_table(1500)
NEW_FRAME, NEW_TARGETS = generate_mixed_table(700, 1)
SETTINGS = {"learning_rate": 0.3, "random_state": 0}


def create_estimator(target, rounds=None, **parameters):
    return (BoostRegressor if target == "number" else BoostClassifier)(
        rounds, **SETTINGS | parameters
    )


def fit_with_eval_set(target, estimator=None, **arguments):
    eval_set = [(NEW_FRAME, NEW_TARGETS[target])]
    return (estimator or create_estimator(target)).fit(
        FRAME, TARGETS[target], eval_set=eval_set, **arguments
    )


def compute_expectile_loss(y_true, predictions):
    weights = np.where(predictions > y_true, 1.0, 9.0)
    return weights * (predictions - y_true), weights


def compute_softmax_loss(y_true, margins):
    probabilities = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
    factor = margins.shape[1] / (margins.shape[1] - 1)
    return probabilities - np.eye(margins.shape[1])[y_true], factor * probabilities * (
        1 - probabilities
    )


@pytest.mark.parametrize("target", ["number", "two", "many"])
def test_eval_set_records_the_weighted_loss_of_each_stage_and_keeps_the_best(target):
    weights = np.arange(len(NEW_FRAME)) % 3
    estimator = fit_with_eval_set(target, eval_sample_weight=[weights], eval_names=["new"])
    (curve,) = estimator.evals_result_["new"].values()
    is_number = target == "number"
    stages = (estimator.staged_predict if is_number else estimator.staged_predict_proba)(NEW_FRAME)
    score = metrics.root_mean_squared_error if is_number else metrics.log_loss
    expected = [score(NEW_TARGETS[target], stage, sample_weight=weights) for stage in stages]
    np.testing.assert_allclose(curve[: estimator.n_iter_], expected, rtol=1e-5)
    assert len(expected) == estimator.n_iter_ == 1 + np.argmin(curve) < len(curve)


def test_a_validation_pair_is_an_eval_set_and_the_training_rows_never_decide():
    expected = fit_with_eval_set("number").model_.digest
    pair, training_pair = (NEW_FRAME, NEW_TARGETS["number"]), (FRAME, TARGETS["number"])
    assert create_estimator("number").fit(*training_pair, validation=pair).model_.digest == expected
    estimator = create_estimator("number").fit(*training_pair, eval_set=[pair, training_pair])
    assert (estimator.model_.digest, list(estimator.evals_result_)) == (
        expected,
        ["training", "valid_0"],
    )


@pytest.mark.parametrize(
    "metric",
    ["auc", metrics.roc_auc_score, lambda y, p, weight: ("auc", metrics.roc_auc_score(y, p), True)],
)
def test_early_stopping_watches_the_first_metric_in_its_direction(metric):
    estimator = fit_with_eval_set("two", eval_metric=[metric, "accuracy"])
    curve, _, _ = estimator.evals_result_["valid_0"].values()
    auc = metrics.roc_auc_score(NEW_TARGETS["two"], estimator.predict_proba(NEW_FRAME)[:, 1])
    assert auc == pytest.approx(max(curve), abs=1e-6)


def test_lightgbms_callbacks_work(capsys):
    recorded = {}
    callbacks = [
        lightgbm.early_stopping(3),
        lightgbm.log_evaluation(2),
        lightgbm.record_evaluation(recorded),
    ]
    estimator = fit_with_eval_set(
        "number", create_estimator("number", early_stopping=False), callbacks=callbacks
    )
    curve = recorded["valid_0"]["rmse"]
    assert recorded == estimator.evals_result_
    assert estimator.n_iter_ == 1 + np.argmin(curve) == len(curve) - 3
    assert "[2]\tvalid_0's rmse" in capsys.readouterr().out


def test_a_callback_stops_training_and_the_progress_bar_shows_it(capsys):
    estimator = create_estimator("number", verbose=True)
    estimator.fit(FRAME, TARGETS["number"], callbacks=[lambda env: env.iteration == 4])
    assert estimator.n_iter_ == 5
    assert "5/1000 rmse" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_set": [NEW_FRAME]}, r"list of \(X, y\) pairs"),
        ({"eval_set": [(NEW_FRAME, ["other"] * 700)]}, "labels that the training rows lack"),
        ({"eval_metric": "rmse"}, 'no metric "rmse"'),
        ({"eval_metric": lambda y, p: np.nan}, "returned nan"),
        ({"validation": [1, 2, 3]}, "True or False for each"),
        ({"init_model": "forest"}, "this is a forest model"),
        ({"init_model": "number"}, "has the classes"),
        ({"init_model": "wider"}, "lack these columns.*extra"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(arguments, message):
    if name := arguments.get("init_model"):
        earlier = ForestRegressor(2) if name == "forest" else BoostRegressor(2)
        frame = FRAME.assign(extra=1.5) if name == "wider" else FRAME
        arguments = {"init_model": earlier.fit(frame, TARGETS["number"])}
    with pytest.raises(InputError, match=message):
        create_estimator("two").fit(FRAME, TARGETS["two"], **arguments)


@pytest.mark.parametrize(
    ("target", "function"), [("number", lambda y, p: (p - y, 1)), ("many", compute_softmax_loss)]
)
def test_a_built_in_loss_as_a_function_gives_its_predictions(target, function):
    weights, parameters = np.arange(len(FRAME)) % 4, {"early_stopping": False, "subsample": 0.7}
    margins = [
        create_estimator(target, 5, **parameters, **loss)
        .fit(FRAME, TARGETS[target], weights)
        .model_.margins(FRAME)
        for loss in ({}, {"loss": function})
    ]
    np.testing.assert_allclose(*margins, atol=1e-5)


def test_a_custom_loss_stops_on_its_own_value_and_its_model_needs_no_code(tmp_path):
    estimator = create_estimator("number", loss=lambda y, p: compute_expectile_loss(y, p))
    fit_with_eval_set("number", estimator).save(tmp_path)
    errors = np.asarray(NEW_TARGETS["number"]) - np.array(list(estimator.staged_predict(NEW_FRAME)))
    losses = (np.where(errors > 0, 9, 1) * errors**2 / 2).mean(axis=1)
    changes = np.array(estimator.evals_result_["valid_0"]["loss_change"][: len(losses)])
    np.testing.assert_allclose(changes - changes[0], losses - losses[0], rtol=0.1)
    assert (errors[-1] > 0).mean() < 0.35
    for model in (woodlot.load_model(tmp_path), pickle.loads(pickle.dumps(estimator.model_))):
        assert model.predict(FRAME).tolist() == estimator.predict(FRAME).tolist()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, p: p - y, "must return"),
        (lambda y, p: (p - y, -1), "hessian -1 for row 1"),
        (lambda y, p: (p * np.nan, 1), "gradient nan"),
        (lambda y, p: (np.sign(p - y), 0), "every row the hessian 0"),
    ],
)
def test_a_faulty_loss_function_is_named(function, message):
    with pytest.raises(InputError, match=message):
        create_estimator("number", loss=function).fit(FRAME, TARGETS["number"])


@pytest.mark.parametrize(
    ("target", "function"), [("number", compute_expectile_loss), ("many", compute_softmax_loss)]
)
def test_a_gpu_gives_the_cpus_model_with_a_custom_loss(cupy, target, function):
    estimator = create_estimator(
        target, 2, loss=function, max_leaf_nodes=4, subsample=0.7, train_on_validation=False
    )
    assert_same(estimator, FRAME[:300], TARGETS[target][:300])


@pytest.mark.parametrize("target", ["number", "two", "many"])
def test_warm_start_reaches_the_model_of_one_fit(target):
    estimator = create_estimator(
        target, 4, warm_start=True, early_stopping=False, max_features=None, max_leaf_nodes=8
    )
    whole = clone(estimator).set_params(n_estimators=9).fit(FRAME, TARGETS[target])
    estimator.fit(FRAME, TARGETS[target]).set_params(n_estimators=9).fit(FRAME, TARGETS[target])
    assert estimator.n_iter_ == 9
    np.testing.assert_allclose(
        estimator.model_.margins(NEW_FRAME), whole.model_.margins(NEW_FRAME), atol=1e-6
    )
    np.testing.assert_allclose(
        estimator.feature_importances_, whole.feature_importances_, atol=1e-5
    )
    with pytest.raises(InputError, match="below the 9 rounds"):
        estimator.set_params(n_estimators=3).fit(FRAME, TARGETS[target])


@pytest.mark.parametrize("category_splits", ["sets", "ordered"])
def test_a_stored_model_continues_on_new_categories_ranges_and_columns(tmp_path, category_splits):
    def generate(names, first_day):
        random = np.random.default_rng(len(names))
        days = pd.Timestamp(first_day) + pd.to_timedelta(random.integers(0, 300, 900), "D")
        frame = pd.DataFrame({"shop": random.choice([*names, None], 900), "day": days})
        return frame, np.exp(
            frame.shop.map(ord, "ignore").fillna(99).to_numpy(float) % 5 / 3 + days.month / 12
        )

    (frame, targets), (new_frame, new_targets) = (
        generate("bdfgk", "2024-01-01"),
        generate("abcdkz", "2025-06-01"),
    )
    parameters = {"loss": "gamma", "category_splits": category_splits}
    (earlier := create_estimator("number", 10, **parameters).fit(frame, targets)).save(
        tmp_path / "earlier"
    )
    new_frame, rows = new_frame.assign(extra=0.5), pd.concat([frame, new_frame]).assign(extra=0.5)
    estimator = create_estimator("number", 30, **parameters).fit(
        new_frame, new_targets, init_model=tmp_path / "earlier"
    )
    stages = list(estimator.staged_predict(rows))
    np.testing.assert_allclose(stages[earlier.n_iter_ - 1], earlier.predict(rows), rtol=1e-8)
    estimator.save(tmp_path / "later")
    models = woodlot.load_model(tmp_path / "later"), earlier
    errors = [np.mean(np.abs(np.log(model.predict(new_frame) / new_targets))) for model in models]
    assert errors[0] < 0.05 < 0.2 < errors[1]


def test_a_bags_stages_end_at_its_prediction():
    estimator = BoostClassifier(random_state=0).fit(FRAME[:400], TARGETS["two"][:400])
    stages = list(estimator.staged_predict(NEW_FRAME[:3]))
    assert len(stages) == estimator.n_iter_
    assert stages[-1].tolist() == estimator.predict(NEW_FRAME[:3]).tolist()
