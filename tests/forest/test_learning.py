"""What the forest learns: gaps, categories, weights, rare positives, scores and importances."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

import woodlot
from tests.forest.tables import generate_mixed_table
from woodlot import ForestClassifier, ForestRegressor, notices


def generate_rare_class(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))
    return x, np.where(x[:, 0] + x[:, 1] + random.normal(size=rows) / 2 > 2.5, "fraud", "fine")


@pytest.mark.parametrize("like", [-5, 5])
def test_missing_values_go_the_way_that_their_labels_say(like):
    x = np.linspace(-1, 1, 300)
    y = np.r_[x > 0.5, np.full(50, like > 0)]
    model = ForestClassifier(1, max_depth=1, bootstrap=False)
    assert model.fit(np.r_[x, np.full(50, np.nan)][:, None], y).score([[np.nan]], [like > 0]) == 1
    assert model.trees[0].root.threshold == pytest.approx(0.5, abs=0.01)


def test_being_missing_can_itself_decide():
    x = np.r_[np.arange(50.0), np.full(50, np.nan)][:, None]
    model = ForestClassifier(5, max_depth=1, random_state=0).fit(x, np.isnan(x[:, 0]))
    assert model.predict([[np.nan], [-np.inf], [np.inf], [7]]).tolist() == [1, 0, 0, 0]
    assert "x0 is known" in str(model.trees[0])


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (4, 3)])
def test_thousands_of_categories_are_sorted_out_in_a_split_or_two(classes, depth):
    random = np.random.default_rng(0)
    codes = random.integers(0, 3000, 40_000)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    y = random.integers(0, classes, 3000)[codes]
    model = ForestClassifier(5, max_depth=depth, random_state=0).fit(frame[:35_000], y[:35_000])
    assert model.score(frame[35_000:], y[35_000:]) > 0.99


def test_a_column_of_names_does_not_crowd_out_a_real_signal():
    x, y = generate_rare_class(1500, 0)
    frame = pd.DataFrame({"name": [f"n{i * 7919 % 1500}" for i in range(1500)], "x": x[:, 0]})
    model = ForestClassifier(20, max_depth=1, max_features=None, random_state=0).fit(frame, y)
    assert {tree.root.column for tree in model.trees} == {"x"}


def test_hundreds_of_classes():
    random = np.random.default_rng(0)
    y = random.integers(0, 400, 8000)
    x = random.normal(size=(400, 6))[y] + random.normal(size=(8000, 6)) / 20
    model = ForestClassifier(10, random_state=0).fit(x[:7000], y[:7000])
    assert model.score(x[7000:], y[7000:]) > 0.97


def test_dates_become_calendar_features():
    frame = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=2000, freq="7h")})
    y = (frame["when"].dt.day_of_week > 4) & (frame["when"].dt.hour > 11)
    model = ForestClassifier(10, max_features=None, random_state=0).fit(frame[:1500], y[:1500])
    assert model.score(frame[1500:], y[1500:]) == 1


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-30), (0, 1e200)])
def test_targets_of_any_size_keep_their_detail(offset, scale):
    x = np.arange(100.0)[:, None]
    model = ForestRegressor(1, bootstrap=False).fit(x, offset + scale * x[:, 0])
    np.testing.assert_allclose((model.predict(x) - offset) / scale, x[:, 0], atol=1e-4)


def test_weights_set_the_shares_in_a_leaf():
    x, y = np.zeros((4, 1)), ["a", "b", "b", "c"]

    def predict_probabilities(weights=None, **settings):
        model = ForestClassifier(1, bootstrap=False, smoothing=0, **settings).fit(x, y, weights)
        return model.predict_proba(x)[0].tolist()

    assert predict_probabilities([5, 1, 2, 0]) == [5 / 8, 3 / 8, 0]
    assert predict_probabilities(class_weight={"c": 5}) == [1 / 8, 2 / 8, 5 / 8]
    assert predict_probabilities([5, 1, 2, 9], class_weight="balanced") == pytest.approx(
        [1 / 3] * 3
    )


@pytest.mark.parametrize("requested", [0.1, 500])
def test_each_tree_draws_its_rows_from_the_whole_table(requested):
    x = np.arange(5000.0)[:, None]
    model = ForestRegressor(5, max_samples=requested, bootstrap=False, random_state=0).fit(
        x, x[:, 0]
    )
    assert all(420 < tree.root.rows < 580 and 2200 < tree.root.value < 2800 for tree in model.trees)


@pytest.mark.parametrize("kind", ["number", "two", "many"])
def test_the_out_of_bag_score_foretells_the_held_out_one(kind):
    frame, targets = generate_mixed_table(8000)
    y, estimator = targets[kind], ForestRegressor if kind == "number" else ForestClassifier
    # A third of the trees vote on each row, so a small forest's score is too modest.
    model = estimator(300, oob_score=True, random_state=0).fit(frame[:4000], y[:4000])
    assert model.oob_score_ == pytest.approx(model.score(frame[4000:], y[4000:]), abs=0.03)


def test_out_of_bag_answers_come_from_the_trees_that_lack_the_row():
    x = np.arange(200.0)[:, None]
    model = ForestRegressor(8, oob_score=True, random_state=0).fit(x, x[:, 0])
    each = np.array([tree.predict(x) for tree in model.trees])
    lacking = np.ma.masked_where(each == x[:, 0], each).mean(axis=0).filled(np.nan)
    np.testing.assert_allclose(model.oob_prediction_, lacking)


def test_importances_name_the_columns_that_matter():
    frame, targets = generate_mixed_table(3000)
    frame["noise"] = np.random.default_rng(5).normal(size=3000)
    model = ForestRegressor(30, permutation_importance=True, random_state=0)
    actual = model.fit(frame, targets["number"]).model_.describe()["importances"]
    assert model.feature_importances_.sum() == pytest.approx(1)
    for method in ("impurity", "permutation"):
        assert sorted(actual[method], key=actual[method].get)[-2:] == ["size", "town"]
    assert abs(actual["permutation"]["noise"]) < 0.01 < actual["permutation"]["seen"]


@pytest.mark.parametrize(
    ("goal", "measure"), [("recall", recall_score), ("precision", precision_score)]
)
def test_a_threshold_chosen_out_of_bag_holds_on_new_rows(tmp_path, goal, measure):
    (x, y), (new, y_true) = generate_rare_class(20_000, 0), generate_rare_class(20_000, 1)
    model = ForestClassifier(60, min_samples_leaf=5, threshold={goal: 0.9}, random_state=0)
    model.fit(x, y).save(tmp_path)
    assert measure(y_true, model.predict(new), pos_label="fraud") == pytest.approx(0.9, abs=0.04)
    loaded = woodlot.load_model(tmp_path)
    assert loaded.describe()["positive"] == "fraud"
    assert loaded.predict_table(new)["prediction"].to_pylist() == model.predict(new).tolist()


def test_a_precision_out_of_reach_is_a_warning():
    model = ForestClassifier(20, threshold={"precision": 0.9}, random_state=0)
    with notices.collect() as reported:
        model.fit(np.zeros((900, 1)), np.arange(900) % 9 == 0)
    assert "threshold_goal" in [notice.code for notice in reported]


def test_a_fixed_threshold_applies_to_one_of_many_classes():
    x, y = np.zeros((8, 1)), list("aaaabbbc")

    def predict_first_row(positive, threshold):
        model = ForestClassifier(1, bootstrap=False, positive=positive, threshold=threshold)
        return model.fit(x, y).predict(x)[0]

    assert [
        predict_first_row("c", 0.125),
        predict_first_row("c", 0.13),
        predict_first_row("a", 0.6),
    ] == ["c", "a", "b"]
