"""What the trees learn, held against plain NumPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor

from tests.forest.tables import generate_mixed_table
from woodlot import BoostClassifier, BoostRegressor, InputError, WoodlotWarning
from woodlot.boost.kernels.rows import compute_exp, compute_log

FRAME, TARGETS = generate_mixed_table(3000)
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 40, (4000, 4)).astype(float)
SIGNAL = np.sin(X[:, 0] / 5) + X[:, 1] / 30 - (X[:, 2] > 25) * X[:, 3] / 40
NUMBER = SIGNAL + RANDOM.normal(size=len(X)) / 3
COUNTS = RANDOM.poisson(np.exp(SIGNAL)).astype(float)
HOLDING_OUT = {"train_on_validation": False, "random_state": 0}
PLAIN = {"early_stopping": False, "max_features": 1.0, "random_state": 0}


def test_exp_and_log_are_within_rounding_of_the_true_ones():
    x = np.linspace(-700, 700, 2001) + 0.1234
    np.testing.assert_allclose([compute_exp(value) for value in x[:-1]], np.exp(x[:-1]), rtol=1e-14)
    np.testing.assert_allclose([compute_log(value) for value in np.exp(x)], x, rtol=1e-14)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 30), (40, 1)])
def test_a_stump_is_the_best_of_all_cuts_with_newtons_steps(l1, l2):
    x = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
    w = RANDOM.choice([0.5, 1, 1.5], len(x))
    w /= w.mean()
    base = np.average(NUMBER, weights=w)
    g = w * (base - NUMBER)

    def compute_step(row_mask):
        return (
            -np.sign(g[row_mask].sum())
            * max(abs(g[row_mask].sum()) - l1, 0)
            / (w[row_mask].sum() + l2)
        )

    sides = [
        (column <= cut) | (np.isnan(column) & missing)
        for column in x.T
        for cut in range(39)
        for missing in (False, True)
    ]
    left = max(sides, key=lambda s: sum(compute_step(t) ** 2 * (w[t].sum() + l2) for t in (s, ~s)))
    settings = {"learning_rate": 1, "max_leaf_nodes": 2, "l1_regularization": l1}
    fitted = BoostRegressor(1, l2_regularization=l2, **settings, **PLAIN).fit(x, NUMBER, w)
    expected = base + np.where(left, compute_step(left), compute_step(~left))
    np.testing.assert_allclose(fitted.predict(x), expected, atol=1e-6)


def test_trees_of_a_fixed_depth_are_scikit_learns():
    shared = {"max_depth": 3, "min_samples_leaf": 25, "learning_rate": 0.2, "l2_regularization": 2}
    actual = BoostRegressor(15, **shared, **PLAIN).fit(X, NUMBER)
    expected = HistGradientBoostingRegressor(max_iter=15, **shared, **PLAIN).fit(X, NUMBER)
    np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-5)


HELD = np.arange(len(X)) % 5 == 0
LOSSES = {
    "squared": ({}, NUMBER, metrics.root_mean_squared_error),
    "absolute": ({}, NUMBER, metrics.mean_absolute_error),
    "quantile": ({"quantile": 0.9}, NUMBER, lambda *a: metrics.mean_pinball_loss(*a, alpha=0.9)),
    "poisson": ({}, COUNTS, metrics.mean_poisson_deviance),
    "tweedie": (
        {"tweedie_power": 1.3},
        COUNTS * 1000,
        lambda *a: metrics.mean_tweedie_deviance(*a, power=1.3),
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_nears_the_truths_own_and_its_curve_is_that_loss(loss):
    settings, y, measure = LOSSES[loss]
    fitted = BoostRegressor(loss=loss, **settings, **HOLDING_OUT).fit(X, y, validation=HELD)
    reached = measure(y[HELD], fitted.predict(X[HELD]))
    assert fitted.validation_loss_[fitted.n_iter_] == pytest.approx(reached, rel=1e-5)
    assert fitted.n_iter_ == pytest.approx(fitted.validation_loss_.argmin(), abs=3)
    y_true = {"quantile": SIGNAL + 1.2816 / 3, "poisson": np.exp(SIGNAL)}.get(loss, SIGNAL)
    y_true = 1000 * np.exp(SIGNAL) if loss == "tweedie" else y_true
    assert reached < 1.15 * measure(y[HELD], y_true[HELD])


@pytest.mark.parametrize("kind", ["two", "many"])
def test_classes_are_learned_from_every_type_of_column(kind):
    validation_mask, y = np.arange(len(FRAME)) % 4 == 0, TARGETS[kind]
    fitted = BoostClassifier(**HOLDING_OUT).fit(FRAME, y, validation=validation_mask)
    reached = metrics.log_loss(y[validation_mask], fitted.predict_proba(FRAME[validation_mask]))
    assert fitted.validation_loss_[fitted.n_iter_] == pytest.approx(reached, rel=1e-5)
    assert reached < 0.6 * fitted.validation_loss_[0]
    assert len(fitted.validation_loss_) < 1000
    assert list(FRAME)[fitted.feature_importances_.argmax()] == "town"


def test_a_set_of_categories_is_one_split_and_unknown_ones_follow_the_missing():
    towns = pd.Series([f"t{n % 400}" for n in range(8000)]).mask(lambda s: s == "t7")
    y = np.array([n % 400 % 3 == 1 for n in range(8000)], float)
    settings = {"learning_rate": 1, "max_leaf_nodes": 2, "l2_regularization": 0}
    fitted = BoostRegressor(1, **settings, **PLAIN).fit(towns.to_frame("town"), y)
    np.testing.assert_allclose(fitted.predict(towns.to_frame("town")), y, atol=1e-6)
    with pytest.warns(WoodlotWarning, match="unseen"):
        assert fitted.predict(pd.DataFrame({"town": ["new"]})) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_a_monotone_column_never_moves_the_prediction_the_other_way(loss):
    grid = np.repeat(X[:60], 40, axis=0)

    def compute_steps(fitted, column):
        rows = grid.copy()
        rows[:, column] = np.tile(np.arange(40), 60)
        return np.diff(fitted.predict(rows).reshape(60, 40))

    free = BoostRegressor(40, loss=loss, **PLAIN).fit(X, COUNTS)
    bound = BoostRegressor(40, loss=loss, monotonic_cst=[-1, 1, 0, 0], **PLAIN).fit(X, COUNTS)
    assert compute_steps(free, 0).max() > 0 > compute_steps(free, 1).min()
    assert compute_steps(bound, 0).max() == 0 == compute_steps(bound, 1).min()
    assert compute_steps(bound, 0).min() < 0 < compute_steps(bound, 1).max()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e40, 0), (1, 1e11)])
def test_the_targets_units_do_not_matter(loss, scale, offset):
    fitted = BoostRegressor(60, loss=loss, **PLAIN).fit(X, NUMBER * scale + offset)
    assert np.std((fitted.predict(X) - offset) / scale - SIGNAL) < 0.14


def test_one_huge_target_leaves_the_other_rows_precise():
    x, y = np.r_[X, [[99, 0, 0, 0]]], np.r_[NUMBER, 1e9]
    settings = {"min_samples_leaf": 1, "learning_rate": 0.3, "l2_regularization": 0}
    assert (
        np.abs(BoostRegressor(100, **settings, **PLAIN).fit(x, y).predict(X) - SIGNAL).mean() < 0.2
    )


def test_one_huge_target_does_not_stop_the_rounds_early():
    x, y = np.r_[X, [[99, 0, 0, 0]]], np.r_[NUMBER, 1e10]
    settings = {
        "min_samples_leaf": 1,
        "learning_rate": 0.3,
        "l2_regularization": 0,
        "max_features": 1.0,
    }
    fitted = BoostRegressor(**settings).fit(x, y, validation=np.r_[HELD, False])
    assert np.abs(fitted.predict(X) - SIGNAL).mean() < 0.25


def test_weights_count_relatively_and_weightless_rows_not_at_all():
    w = RANDOM.choice([0, 1, 3.0], len(X))
    baseline = BoostRegressor(10, **PLAIN).fit(X, NUMBER, w).predict(X)
    spoilt = np.where(w == 0, -NUMBER, NUMBER)
    actual = BoostRegressor(10, **PLAIN).fit(X, spoilt, w / 4096).predict(X)
    np.testing.assert_allclose(actual, baseline, atol=1e-6)


def test_without_train_on_validation_no_tree_learns_from_a_validation_row():
    fits = [
        BoostRegressor(10, n_iter_no_change=99, **HOLDING_OUT).fit(X, y, validation=HELD)
        for y in (NUMBER, np.where(HELD, SIGNAL, NUMBER))
    ]
    np.testing.assert_allclose(*(fit.predict(X) for fit in fits), atol=1e-9)
    assert fits[0].trees[0].root.rows == (~HELD).sum()


def test_limits_and_draws_hold_in_every_tree():
    settings = {"max_leaf_nodes": 9, "max_depth": 4, "min_samples_leaf": 70, "subsample": 0.5}
    trees = BoostRegressor(12, **settings, **PLAIN).fit(X, NUMBER).trees
    assert max(tree.leaves for tree in trees) == 9
    assert max(tree.depth for tree in trees) == 4
    assert min(node.rows for tree in trees for node in tree) >= 70
    drawn = [tree.root.rows for tree in trees]
    assert len(set(drawn)) > 6
    assert np.mean(drawn) == pytest.approx(2000, abs=40)
    blind = BoostRegressor(30, **{**PLAIN, "max_features": 1}).fit(X, NUMBER).trees
    assert len({tree.root.column for tree in blind}) == 4


def test_a_rare_class_keeps_a_row_to_learn_from_and_does_not_blow_up():
    y = np.where(SIGNAL > 1, "a", "b").astype("U9")
    y[:1], y[np.flatnonzero(X[:, 3] == 0)[:30]] = "once", "rare"
    fitted = BoostClassifier(learning_rate=1.0, random_state=0).fit(X, y)
    assert min(fitted.model_.describe()["baseline"]) > 0
    assert fitted.validation_loss_.max() < 1.2 * fitted.validation_loss_[0]


def test_class_weights_and_a_thresholds_goal_move_the_answers():
    y = NUMBER > 1.7
    baseline = BoostClassifier(random_state=0).fit(X, y).predict(X).mean()
    balanced = BoostClassifier(class_weight="balanced", random_state=0).fit(X, y)
    assert balanced.predict(X).mean() > 1.3 * baseline
    keen = BoostClassifier(threshold={"recall": 0.95}, **HOLDING_OUT).fit(X, y, validation=HELD)
    recall = metrics.recall_score(y[HELD], keen.predict(X[HELD]))
    assert 0.95 <= recall == keen.model_.describe()["validation"]["recall"]
    with pytest.warns(WoodlotWarning, match="No validation row"):
        BoostClassifier(threshold={"recall": 0.9}).fit(X[:8], [0, 1] * 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "poisson"}, 'amounts of 0 or more, but "price" holds -'),
        ({"loss": "log_loss"}, "does not fit"),
        ({"loss": "quantile"}, "which quantile"),
        ({"quantile": 0.5}, "no effect unless loss is quantile"),
        ({"monotonic_cst": {"sise": 1}}, 'Did you mean "size"'),
        ({"monotonic_cst": {"town": 1}}, "read as a category"),
        ({"monotonic_cst": {"size": "up"}}, "monotonic_cst: write increasing or decreasing"),
        ({"monotonic_cst": [1]}, "1 entries for 5 columns"),
        ({"max_leaf_nodes": 1}, "max_leaf_nodes"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        BoostRegressor(**settings).fit(FRAME, TARGETS["number"])
