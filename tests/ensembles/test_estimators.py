import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn import clone
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

import woodlot
from tests.boost.test_estimators import EXPECTED_FAILURES
from tests.ensembles.settings import EVERY_MEMBER, SMALL
from tests.forest.tables import generate_mixed_table
from tests.pipelines import mark_long
from woodlot import AutoClassifier, AutoRegressor, BoostRegressor, InputError
from woodlot.ensembles import portfolio
from woodlot.errors import DamageError

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
FRAME, TARGETS = generate_mixed_table(900)
NEW_ROWS = generate_mixed_table(300, seed=5)[0]
NEW_ROWS.loc[::7, "town"], NEW_ROWS.loc[::9, "size"] = "an unseen town", np.inf
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 2], 900)
DIGESTS = {"number": "cad84b950fe3bf18", "two": "72d53839f51373c0", "many": "ce0bbdb7c5f9f421"}


def create_estimator(target, **parameters):
    if target == "number":
        return AutoRegressor(interval=0.8, random_state=0, **EVERY_MEMBER | parameters)
    return AutoClassifier(calibrate="sigmoid", random_state=0, **EVERY_MEMBER | parameters)


@cache
def fit_estimator(target):
    return create_estimator(target).fit(FRAME, TARGETS[target], WEIGHTS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [AutoClassifier, mark_long(AutoRegressor)])
def test_scikit_learns_own_checks_pass(kind):
    estimator = kind("fast", **SMALL | {"folds": 2})
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert len(results) > 50
    assert {c["check_name"]: c["exception"] for c in results if c["status"] == "failed"} == {}


@pytest.mark.parametrize("target", TARGETS)
def test_the_digest_is_the_same_on_any_machine_and_threads(target):
    threaded = create_estimator(target, n_jobs=3).fit(FRAME, TARGETS[target], WEIGHTS)
    assert threaded.model_.digest == fit_estimator(target).model_.digest
    assert threaded.model_.with_calibration(None).digest[:16] == DIGESTS[target]


def test_a_gpu_gives_the_digest_of_the_cpu(cupy):
    members = {"members": {"generated": 1, "forest": 1}, "folds": 2}
    members["settings"] = {"boost": {"rounds": 3}, "forest": {"trees": 2}}
    cpu, cuda = (
        create_estimator("two", device=name, **members).fit(FRAME, TARGETS["two"], WEIGHTS).model_
        for name in ("cpu", "cuda")
    )
    assert (cuda.digest, cuda.facts["engine"]) == (cpu.digest, "cuda")


def test_the_label_of_a_row_of_weight_zero_changes_nothing():
    y = TARGETS["two"].where(WEIGHTS > 0, "yes")
    assert (
        create_estimator("two").fit(FRAME, y, WEIGHTS).model_.digest
        == fit_estimator("two").model_.digest
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_saved_model_predicts_each_row_alone_as_in_a_batch(target, tmp_path):
    estimator = fit_estimator(target)
    expected = estimator.model_.predict_table(NEW_ROWS)
    estimator.save(tmp_path / "model")
    model = woodlot.load_model(tmp_path / "model")
    assert (
        model.digest == estimator.model_.digest == model.with_calibration(model.calibration).digest
    )
    assert model.predict_table(pd.concat([NEW_ROWS] * 15), 2)[-300:] == expected
    assert model.predict_table(NEW_ROWS[:0]) == expected[:0]
    for index in range(12):
        assert model.predict_table(NEW_ROWS[index : index + 1]) == expected[index : index + 1]
    assert pickle.loads(pickle.dumps(estimator)).model_.predict_table(NEW_ROWS) == expected


@pytest.mark.parametrize("target", TARGETS)
def test_contributions_are_by_the_users_columns_and_add_up(target):
    model = fit_estimator(target).model_
    margins = model.margins(NEW_ROWS)
    for index, label in enumerate(model.classes or [None]):
        explanation = model.explain(NEW_ROWS, label)
        assert explanation.column_names == [*FRAME, "base"]
        expected = margins[:, index] if target != "two" else margins[:, 0] * (2 * index - 1)
        np.testing.assert_allclose(explanation.to_pandas().sum(axis=1), expected, atol=1e-6)
    if target == "two":
        np.testing.assert_allclose(
            logit(model.with_calibration(None).predict_proba(NEW_ROWS)[:, 1]), margins[:, 0]
        )


@pytest.mark.parametrize("target", TARGETS)
def test_onnx_computes_the_generated_features_and_the_calibration(target, tmp_path):
    estimator = fit_estimator(target)
    kinds = {definition.kind for definition in estimator.model_.transform.definitions}
    assert {"target_mean", "count", "group_mean", "arithmetic", "ordinal"} <= kinds
    exported = estimator.export(tmp_path, X=NEW_ROWS)
    assert (exported.rows, list(exported.files)) == (300, ["onnx"])
    assert exported.differences["onnx"] < 1e-9
    with pytest.raises(InputError, match=r"families: \[boost\] and omit: all"):
        estimator.export(tmp_path, "treelite")


@pytest.mark.parametrize("target", ["number", "many"])
def test_boosted_members_on_raw_columns_are_one_tree_model_with_every_export(target, tmp_path):
    kind, y = AutoRegressor if target == "number" else AutoClassifier, TARGETS[target]
    estimator = kind(
        families=["boost"],
        omit="all",
        folds=3,
        random_state=0,
        settings={"boost": SMALL["settings"]["boost"]},
    )
    estimator.fit(FRAME, y).save(tmp_path / "model")
    model = woodlot.load_model(tmp_path / "model")
    assert (model.family, model.explained) == ("boost", list(FRAME))
    weights = {name: weight for name, weight in estimator.members_.items() if weight}
    blend = clone(estimator).set_params(families=(), members=weights)
    margins = blend.fit(FRAME, y).model_.margins(NEW_ROWS)
    np.testing.assert_allclose(model.margins(NEW_ROWS), margins, atol=1e-6)
    assert len(estimator.export(tmp_path, ["treelite", "json", "onnx"], NEW_ROWS).differences) == 3


def test_generated_features_beat_boosted_trees_on_a_ratio_and_a_pair():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(3000, 4)), columns=["debt", "income", "a", "b"])
    codes = random.integers(0, 15, (2, 3000))
    frame["shop"], frame["item"] = ([f"c{code}" for code in row] for row in codes)
    y = np.sin(3 * np.log(frame.debt / frame.income)) + random.normal(size=(15, 15))[tuple(codes)]
    auto, boost = (
        estimator.fit(frame[:2400], y[:2400])
        for estimator in (AutoRegressor("fast", random_state=0), BoostRegressor(random_state=0))
    )
    assert 1 - auto.score(frame[2400:], y[2400:]) < 0.6 * (1 - boost.score(frame[2400:], y[2400:]))
    assert {"debt / income", "target mean by item, shop"} <= set(
        list(auto.model_.facts["generated"])[:4]
    )


def test_a_linear_member_extrapolates_a_line():
    x = np.random.default_rng(0).normal(size=(400, 2))
    estimator = AutoRegressor(random_state=0, **SMALL).fit(x, 1e9 + 3 * x[:, 0] - x[:, 1])
    assert (3 * x[:, 0] - x[:, 1]).max() < 12
    assert estimator.predict([[4.0, -4.0]])[0] - 1e9 == pytest.approx(16, abs=2)


def test_text_is_learned_from_its_words_and_onnx_names_the_setting_that_avoids_it(tmp_path):
    random = np.random.default_rng(0)
    y, fillers = random.integers(0, 3, 700), [a + b + "n" for a in "bcdfghlmnp" for b in "aeiou"]
    clues = np.array([["awful", "terrible"], ["fine", "okay"], ["superb", "great"]])
    notes = [" ".join([*random.choice(fillers, 6), random.choice(clues[label])]) for label in y]
    frame = pd.DataFrame({"note": notes, "noise": random.normal(size=700)})
    estimator = AutoClassifier("fast", random_state=0, **SMALL).fit(frame[:500], y[:500])
    assert log_loss(y[500:], estimator.predict_proba(frame[500:])) < 0.1
    estimator.save(tmp_path / "model")
    model = woodlot.load_model(tmp_path / "model")
    rows = [{"note": "It was SUPERB!", "noise": 0.0}, {"note": None, "noise": 0.0}]
    assert model.predict(rows)[0] == 2
    assert model.predict_table(rows[1:]) == model.predict_table(rows)[1:]
    assert model.explain(rows[:1]).to_pandas()[["note", "noise"]].idxmax(axis=1)[0] == "note"
    assert all(b"superb" not in path.read_bytes() for path in (tmp_path / "model").iterdir())
    with pytest.raises(InputError, match=r"omit: \[text\]"):
        estimator.export(tmp_path / "export")
    assert estimator.set_params(omit="text").fit(frame, y).export(tmp_path / "export").files


def test_groups_keep_a_model_from_trusting_their_ids():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 10)
    frame = pd.DataFrame(
        {"customer": [f"c{group}" for group in groups], "x": random.normal(size=1000)}
    )
    y = random.integers(0, 2, 100)[groups]
    widths = [
        np.ptp(
            AutoRegressor("fast", interval=0.8, random_state=0, **SMALL)
            .fit(frame, y, groups=given)
            .predict_interval(frame),
            axis=1,
        ).mean()
        for given in (None, groups)
    ]
    assert widths[0] < 0.3 < 0.8 < widths[1]


@pytest.mark.parametrize("row_count", [2, 3, 12])
def test_tiny_and_constant_tables_give_finite_predictions(row_count):
    frame = pd.DataFrame({"empty": np.nan, "same": "a", "x": np.arange(row_count)})
    for y in (np.zeros(row_count), np.arange(row_count) * 1e200):
        predictions = (
            AutoRegressor("best", random_state=0, settings=SMALL["settings"])
            .fit(frame, y)
            .predict(frame)
        )
        assert np.isfinite(predictions).all()
        assert y.any() or not predictions.any()
    classifier = AutoClassifier(random_state=0, **SMALL).fit(frame, np.arange(row_count) % 3)
    np.testing.assert_allclose(classifier.predict_proba(frame).sum(axis=1), 1)


def test_a_class_with_one_row_keeps_a_probability_near_its_share():
    x, y = np.zeros((200, 1)), np.append(np.arange(199) % 2, 2)
    estimator = AutoClassifier(members={"boost": 1}, random_state=0, **SMALL).fit(x, y)
    assert estimator.predict_proba(x[:1])[0, 2] == pytest.approx(1 / 200, rel=0.8)


def test_a_large_group_is_learned_where_only_one_fold_is_trained(monkeypatch):
    tier = portfolio._TIERS["fast"][-1]._replace(rounds=40)
    monkeypatch.setitem(portfolio._TIERS, "fast", [tier])
    groups = np.repeat(np.arange(4), [600, 200, 100, 100])
    x = np.arange(1000.0)[:, None] % 100 + 100 * (groups[:, None] == 0)
    y = x[:, 0] % 100 + 50 * (groups == 0)
    assert AutoRegressor("fast", random_state=0).fit(x, y, groups=groups).score(x, y) > 0.7


def test_a_text_model_predicts_when_its_first_class_has_no_weight():
    y = np.arange(300) % 3
    notes = [
        f"{word} service today {index}"
        for index, word in enumerate(np.array(["bad", "fine", "good"])[y])
    ]
    estimator = AutoClassifier(members={"boost": 1}, random_state=0, **SMALL)
    estimator.fit(frame := pd.DataFrame({"note": notes}), y, 1.0 * (y > 0))
    assert estimator.score(frame[y > 0], y[y > 0]) == 1


def test_a_damaged_model_is_refused(tmp_path):
    fit_estimator("two").save(tmp_path)
    content = bytearray((tmp_path / "parts.bin").read_bytes())
    content[-1] ^= 1
    (tmp_path / "parts.bin").write_bytes(content)
    with pytest.raises(DamageError, match="parts.bin does not match its checksum"):
        woodlot.load_model(tmp_path)
