"""Learning from the validation rows: by a bag of fits, or by a final fit on all rows."""

import numpy as np
import pytest

from tests.boost.test_training import FRAME, TARGETS, Killed, store_case, train_model
from tests.forest.tables import store_table
from woodlot import BoostClassifier, BoostRegressor, InputError, notices, progress
from woodlot.boost import checkpoints, defaults, members
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.forest.export.checked import FORMATS, export
from woodlot.schemas.stages.boost import Boost, BoostSettings
from woodlot.tasks.stages.boost import get_refit_settings

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 4))
NUMBER = np.sin(2 * X[:, 0]) + X[:, 1] + RANDOM.normal(size=len(X))
BAG = {"members": 3, "rounds": 4}
BAG_DIGEST = "13533f022ab1871b"


def count_training_rows(estimator):
    return [tree.root.rows for tree in estimator.trees]


@pytest.mark.parametrize(
    ("settings", "shape", "expected_count"),
    [
        ({}, (5000, 10, 2), 5),
        ({"loss": "absolute", "interval": 0.9, "seed": 1}, (5000, 10, 0), 5),
        ({}, (100, 10, 2), 1),
        ({}, (100_000, 10, 2), 1),
        ({}, (5000, 10, 26), 1),
        ({"rounds": 50}, (5000, 10, 2), 1),
        ({"train_on_validation": False}, (5000, 10, 2), 1),
        ({"rounds": 50, "members": 3}, (10**6, 10, 2), 3),
    ],
)
def test_only_default_settings_on_a_small_table_give_a_bag(settings, shape, expected_count):
    assert defaults.resolve_member_count(BoostSettings(**settings), *shape) == expected_count


def test_folds_are_stratified_and_never_hold_out_a_classs_only_row():
    labels = np.repeat([0, 1, 2], [80, 16, 1])
    folds = members.assign_folds(labels, 0)
    assert np.bincount(folds[labels == 1]).tolist() == [2] * 8
    assert folds[-1] == -1


def test_a_small_table_is_fitted_again_and_a_large_one_only_in_its_last_rounds(monkeypatch):
    def fit(**parameters):
        return BoostRegressor(20, random_state=0, **parameters).fit(X, NUMBER)

    held_out = count_training_rows(fit(train_on_validation=False))
    assert count_training_rows(fit()) == [3000] * 20 != held_out
    monkeypatch.setattr(defaults, "LARGE_TABLE_ROWS", 1000)
    continued = fit(learning_rate=0.05)
    assert count_training_rows(continued) == held_out[:18] + [3000] * 2
    assert np.corrcoef(continued.predict(X), NUMBER)[0, 1] > 0.6


def test_a_bag_beats_one_fit_and_its_interval_covers_new_rows():
    fits = [
        BoostRegressor(interval=0.8, random_state=0, train_on_validation=is_bag)
        for is_bag in (False, True)
    ]
    errors = [
        np.mean((fit.fit(X[:800], NUMBER[:800]).predict(X[800:]) - NUMBER[800:]) ** 2)
        for fit in fits
    ]
    assert errors[1] < errors[0]
    lower, upper = fits[1].predict_interval(X[800:]).T
    assert 0.76 < np.mean((lower <= NUMBER[800:]) & (NUMBER[800:] <= upper)) < 0.86
    assert sum(fits[1].model_.facts["member_rounds"]) == fits[1].n_iter_


@pytest.mark.parametrize("member_count", [1, 3])
def test_a_threshold_is_chosen_on_rows_that_its_fit_did_not_learn(member_count):
    """The trees memorise random labels, so training rows would show a precision of 1."""
    labels = np.random.default_rng(1).random(len(X)) < 0.5
    estimator = BoostClassifier(
        3, learning_rate=1, max_leaf_nodes=1000, min_samples_leaf=1, random_state=0
    ).set_params(members=member_count, threshold={"recall": 0.5})
    assert estimator.fit(X, labels).model_.facts["validation"]["precision"] < 0.6


def test_a_bag_is_one_model_for_stages_estimators_and_exports(tmp_path, store_directory):
    fitted = BoostClassifier(4, members=3, subsample=0.8, random_state=42)
    fitted.fit(FRAME, TARGETS["many"].rename("label"))
    model = train_model(store_table(tmp_path / "t", FRAME, TARGETS["many"], 4), tmp_path, **BAG)
    assert model.digest == fitted.model_.digest
    assert max(export(model, tmp_path / "out", FORMATS, FRAME).differences.values()) < 1e-6
    np.testing.assert_allclose(
        model.contributions(FRAME[:50], 1).sum(axis=1), model.margins(FRAME[:50])[:, 1]
    )
    refit = get_refit_settings(Boost(train="t", **BAG), {"model": model.describe()})
    assert (refit.members, refit.rounds, refit.early_stopping) == (3, 4, True)


def test_ordered_splits_cut_the_sorted_categories():
    frame = FRAME[["town"]].dropna()
    names = sorted(frame.town.unique())
    estimator = BoostRegressor(1, category_splits="ordered", early_stopping=False)
    root = estimator.fit(frame, frame.town.map(names.index) % 3).trees[0].root
    assert list(root.categories) == names[: len(root.categories)]


@pytest.mark.parametrize("settings", [BAG, {"rounds": 4}, {"rounds": 20, "learning_rate": 0.1}])
def test_a_run_killed_in_a_later_fit_resumes_to_the_same_model(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    if settings["rounds"] == 20:
        monkeypatch.setattr(defaults, "LARGE_TABLE_ROWS", 100)
    table, _ = store_case(tmp_path, "two")
    expected = train_model(table, tmp_path, **settings)

    def kill(label, done, total):
        if label == "rounds of fit 2" and done == total - 1:
            raise Killed

    with progress.listen(kill), pytest.raises(Killed):
        train_model(table, tmp_path, **settings)
    with notices.collect() as reported:
        assert train_model(table, tmp_path, **settings).digest == expected.digest
    assert f"{2 * settings['rounds'] - 1} trees come" in str(reported)


@pytest.mark.parametrize("worker_count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_bag_has_the_golden_digest_on_any_workers(tmp_path, request, worker_count):
    executor = DaskExecutor(request.getfixturevalue("dask_client")) if worker_count > 1 else None
    table, settings = store_case(tmp_path, "two")
    model = train_model(table, tmp_path, executor, worker_count, **settings, **BAG)
    assert model.digest[:16] == BAG_DIGEST


def test_rows_held_out_by_a_rule_or_by_the_caller_give_no_bag(tmp_path):
    with notices.collect() as reported:
        model = train_model(store_case(tmp_path, "two")[0], tmp_path, group="town", **BAG)
    assert model.facts["settings"]["members"] == 1
    assert "members" in [notice.code for notice in reported]
    with pytest.raises(InputError, match="Remove validation"):
        BoostRegressor(members=2).fit(X, NUMBER, validation=X[:, 0] > 1)
    with pytest.raises(InputError, match="remove early_stopping"):
        BoostRegressor(members=2, early_stopping=False).fit(X, NUMBER)
