import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_class_weight_classifiers, check_estimator

import woodlot
from tests.forest.tables import generate_mixed_table
from woodlot import ForestClassifier, ForestRegressor, InputError

FRAME, TARGETS = generate_mixed_table(600)
WHY = "A weight of 2 is not two rows, which a bootstrap draws apart; so in scikit-learn's forest."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": WHY,
    "check_sample_weight_equivalence_on_sparse_data": WHY,
    "check_class_weight_classifiers": "Pure leaves ignore weights; it passes with larger leaves.",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [ForestClassifier, ForestRegressor])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(10), expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert len(results) > 50
    assert {
        check["check_name"]: check["exception"] for check in results if check["status"] == "failed"
    } == {}


def test_the_class_weight_check_passes_with_larger_leaves():
    check_class_weight_classifiers("forest", ForestClassifier(10, min_samples_leaf=5))


def test_a_grid_search_over_a_pipeline_takes_text_columns():
    steps = make_pipeline(FunctionTransformer(), ForestClassifier(10, random_state=0))
    search = GridSearchCV(steps, {"forestclassifier__max_depth": np.array([1, 8])}, cv=3)
    search.fit(FRAME, TARGETS["two"])
    assert search.best_params_ == {"forestclassifier__max_depth": 8}
    assert list(search.best_estimator_[-1].feature_names_in_) == list(FRAME)


def test_a_saved_estimator_is_an_ordinary_model(tmp_path):
    fitted = ForestRegressor(5, n_jobs=-1).fit(FRAME, TARGETS["number"])
    fitted.save(tmp_path / "model")
    model = woodlot.load_model(tmp_path / "model")
    assert model.target == "price"
    np.testing.assert_array_equal(model.predict(FRAME), fitted.predict(FRAME))


def test_frames_are_matched_by_name_and_arrays_by_position():
    frame = FRAME[["size", "town"]]
    fitted = ForestClassifier(5).fit(frame, TARGETS["many"])
    expected = fitted.predict_proba(frame)
    np.testing.assert_array_equal(fitted.predict_proba(FRAME.iloc[:, ::-1]), expected)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(fitted.predict_proba(frame.to_numpy()), expected)
    with pytest.raises(InputError, match="town"):
        fitted.predict(frame[["size"]])


def test_columns_named_as_an_arrays_would_be_are_still_matched_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 2)), columns=["x0", "x1"])
    fitted = ForestRegressor(3).fit(frame, frame["x1"])
    np.testing.assert_array_equal(fitted.predict(frame[["x1", "x0"]]), fitted.predict(frame))


def test_columns_without_names_go_by_position():
    frame = FRAME[["size", "town"]].set_axis([0, 1], axis=1)
    assert ForestClassifier(10).fit(frame, TARGETS["two"]).score(frame, TARGETS["two"]) > 0.85


@pytest.mark.parametrize(
    "settings", [{"n_estimators": 0}, {"max_features": "half"}, {"max_samples": 1.5}, {"n_jobs": 0}]
)
def test_a_bad_parameter_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        ForestClassifier(**settings).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("estimator", [ForestClassifier, ForestRegressor])
def test_a_refit_replaces_all_of_a_fit_or_none_of_it(estimator):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    y = (rows.a > 0).astype(int)
    forest = estimator(20, oob_score=True, random_state=0).fit(rows, y)
    expected = forest.predict(rows)
    with pytest.raises(ValueError, match="rows, but y has"):
        forest.fit(rows.to_numpy(), y[:5])
    assert (forest.predict(rows[["b", "a"]]) == expected).all()
    forest.set_params(oob_score=False).fit(rows.to_numpy(), y)
    assert not [name for name in vars(forest) if name.endswith("_") and name[:3] in ("oob", "fea")]
