"""An import predicts as its source library does, or is refused with the cause."""

import json
import struct

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble

from woodlot import InputError, load_model
from woodlot.models.importing.reading import import_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning"),
]
SMALL = {"n_estimators": 5, "n_jobs": 1}
LIGHTGBM = {**SMALL, "verbose": -1, "min_child_samples": 3, "min_data_per_group": 3}
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(300, 2)).round(1), columns=["a", "b"])
RATE = (1 / (1 + np.exp(-X.a - RANDOM.normal(size=300)))).to_numpy()
CODES = RANDOM.integers(0, 3, 300)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")

    def save_estimator(estimator, name="model.json"):
        if type(estimator).__module__.startswith("sklearn"):
            treelite.sklearn.import_model(estimator).serialize(directory / name)
        else:
            getattr(estimator, "booster_", estimator).save_model(directory / name)
        return str(directory / name)

    return save_estimator


def assert_same_predictions(model, estimator, rows, source_rows=None):
    method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
    expected = getattr(estimator, method)(rows if source_rows is None else source_rows)
    np.testing.assert_allclose(getattr(model, method)(rows), expected, rtol=1e-5, atol=1e-5)


SOURCES = {
    "forest": lambda: ensemble.RandomForestRegressor(3, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(3, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=2),
    "lightgbm": lambda: lightgbm.LGBMRegressor(**LIGHTGBM),
    "lightgbm classes": lambda: lightgbm.LGBMClassifier(**LIGHTGBM),
    "xgboost": lambda: xgboost.XGBRegressor(**SMALL),
    "xgboost dart": lambda: xgboost.XGBClassifier(booster="dart", rate_drop=0.5, **SMALL),
}


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    source=st.sampled_from(sorted(SOURCES)),
    step=st.sampled_from([1e-7, 0.01, 0.1, 1.0, 1e5 / 3]),
    offset=st.sampled_from([0.0, -0.3, 2.0**24, 1.7e9]),
    missing_fraction=st.sampled_from([0.0, 0.2]),
    seed=st.integers(0, 2**16),
)
@example(source="forest", step=0.1, offset=0.0, missing_fraction=0.0, seed=0)
@example(source="histogram", step=1.0, offset=1.7e9, missing_fraction=0.2, seed=0)
def test_an_import_equals_its_source(source, step, offset, missing_fraction, seed, save):
    random = np.random.default_rng(seed)
    grid = random.integers(-20, 20, (400, 3))
    rows = np.where(random.random(grid.shape) < missing_fraction, np.nan, grid * step + offset)
    estimator = SOURCES[source]()
    target = grid[:, 0] % 3 if hasattr(estimator, "predict_proba") else grid.sum(axis=1) / 10
    estimator.fit(rows[:60], target[:60])
    assert_same_predictions(import_model(save(estimator)), estimator, rows)


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBRegressor(objective="reg:logistic", **SMALL),
        xgboost.XGBRegressor(objective="binary:logistic", **SMALL),
        lightgbm.LGBMRegressor(objective="cross_entropy", **LIGHTGBM),
    ],
    ids=["reg:logistic", "binary:logistic", "cross_entropy"],
)
def test_a_logistic_regressor_predicts_its_rate_when_stored_and_exported(estimator, save, tmp_path):
    import_model(save(estimator.fit(X, RATE))).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.task == "regress"
    assert_same_predictions(model, estimator, X)
    exported = model.export(tmp_path, ["treelite", "json", "onnx"], X)
    reimported = import_model(exported.files["treelite"], features=list(X))
    assert_same_predictions(reimported, estimator, X)


def test_a_logistic_objective_takes_its_task_from_the_estimator_or_the_user(save):
    labels = RATE > 0.5
    estimator = xgboost.XGBClassifier(objective="reg:logistic", **SMALL).fit(X, labels)
    assert_same_predictions(import_model(save(estimator)), estimator, X)
    estimator = lightgbm.LGBMClassifier(objective="cross_entropy", **LIGHTGBM).fit(X, labels)
    assert_same_predictions(import_model(save(estimator), classes=["no", "yes"]), estimator, X)
    estimator = lightgbm.LGBMRegressor(objective="binary", **LIGHTGBM).fit(X, labels)
    assert_same_predictions(import_model(save(estimator), task="regress"), estimator, X)
    with pytest.raises(InputError, match="cannot classify"):
        import_model(save(xgboost.XGBRegressor(**SMALL).fit(X, RATE)), task="classify")


@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_contributions_are_xgboosts_own(booster, save):
    estimator = xgboost.XGBClassifier(n_estimators=30, min_child_weight=0.01, booster=booster)
    estimator.fit(X, RATE > 0.5)
    expected = estimator.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    actual = import_model(save(estimator)).explain(X).to_pandas().to_numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def rewrite_document(address, change):
    with open(address) as file:
        document = json.load(file)
    change(document)
    with open(address, "w") as file:
        json.dump(document, file)
    return address


def test_dart_weights_and_category_bytes_are_read_where_xgboost_3_5_stores_them(save):
    names = ["x", "é", "北京"]
    rows = X.assign(c=pd.Categorical.from_codes(CODES, ["p", "q", "r"]))
    estimator = xgboost.XGBRegressor(
        booster="dart", rate_drop=0.5, enable_categorical=True, **SMALL
    )
    estimator.fit(rows, RATE + CODES)

    def move_fields(document):
        dart = document["learner"]["gradient_booster"]
        document["learner"]["gradient_booster"] = booster = dart.get("gbtree", dart)
        booster["model"].setdefault("weight_drop", dart.get("weight_drop"))
        encoded = {"offsets": [0, 1, 3, 9], "utf8_bytes": list("".join(names).encode())}
        booster["model"]["cats"]["enc"] = [{"offsets": [], "utf8_bytes": []}] * 2 + [encoded]
        document["version"] = [3, 5, 1]

    model = import_model(rewrite_document(save(estimator), move_fields))
    assert_same_predictions(model, estimator, X.assign(c=np.array(names)[CODES]), rows)


def test_unsigned_categories_that_are_stored_as_signed_keep_their_values(save):
    rows = X.assign(c=pd.Categorical.from_codes(CODES, [1, 2, 3]))
    estimator = xgboost.XGBRegressor(enable_categorical=True, **SMALL).fit(rows, RATE + CODES)

    def store_as_signed(document):
        encoded = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
        encoded[2] = {"type": 12, "values": [1, 2, 40_000 - 2**16]}

    model = import_model(rewrite_document(save(estimator), store_as_signed))
    assert_same_predictions(model, estimator, X.assign(c=np.array([1, 2, 40_000])[CODES]), rows)


def test_a_release_newer_than_any_reader_needs_rows_to_check_on(save, tmp_path):
    estimator = xgboost.XGBRegressor(**SMALL).fit(X, RATE)
    address = rewrite_document(
        save(estimator), lambda document: document.update(version=[99, 0, 0])
    )
    with pytest.raises(InputError, match="written by XGBoost 99.0"):
        import_model(address)
    rewrite_document(address, lambda document: document["learner"].update(scale=2))
    with pytest.raises(InputError, match=r"does not know \(scale\)"):
        import_model(address)
    X.assign(prediction=estimator.predict(X)).to_csv(tmp_path / "rows.csv", index=False)
    model = import_model(address, check=str(tmp_path / "rows.csv"))
    assert model.facts["imported"]["reference"]["rows"] == len(X)


@pytest.mark.parametrize("missing", [0.0, -999.0])
def test_xgboosts_missing_value_is_required_or_checked(missing, save, tmp_path):
    rows = X.where(X.b > -0.5, missing).to_numpy()
    source_rows = sparse.csr_matrix(rows) if missing == 0 else rows
    estimator = xgboost.XGBRegressor(missing=missing or np.nan, **SMALL)
    estimator.fit(source_rows, RATE + 5 * (rows[:, 0] == missing))
    address, check = save(estimator), str(tmp_path / "rows.csv")
    frame = pd.DataFrame(rows, columns=["f0", "f1"])
    frame.assign(prediction=estimator.predict(source_rows)).to_csv(check, index=False)
    with pytest.raises(InputError, match="--missing 0 for a sparse matrix"):
        import_model(address, missing=None)
    with pytest.raises(InputError, match="rows differ. Row "):
        import_model(address, missing=None, check=check)
    model = import_model(address, missing=missing, check=check)
    assert_same_predictions(model, estimator, rows, source_rows)


def test_xgboosts_missing_value_also_applies_to_category_codes(save):
    rows = np.column_stack([X.a, CODES])
    types = {"feature_types": ["q", "c"], "enable_categorical": True}
    estimator = xgboost.XGBRegressor(missing=0, **types, **SMALL).fit(rows, RATE + (CODES != 1))
    assert_same_predictions(import_model(save(estimator), missing=0), estimator, rows)


@pytest.mark.parametrize(
    ("library", "categories"),
    [
        ("lightgbm", np.array([0.1, 0.2, 1e-5], np.float32)),
        ("lightgbm", np.array([0.1, 2.0, 1e-5])),
        ("lightgbm", np.array([False, True])),
        ("lightgbm", np.array([2**60 + 1, 2**60 + 2, -1])),
        ("xgboost", np.array([1, 200, 255], np.uint8)),
        ("xgboost", np.array([2**60 + 1, 2**60 + 2, -1])),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_categories_of_other_types_are_recognised(library, categories, save, tmp_path):
    codes = CODES % len(categories)
    rows = X.assign(c=pd.Categorical.from_codes(codes, categories))
    estimator = SOURCES[library]().set_params(enable_categorical=True).fit(rows, RATE + 3 * codes)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for name in ("model.json", "model.ubj"):
        model = import_model(save(estimator, name))
        assert_same_predictions(model, estimator, rows)
        assert_same_predictions(model, estimator, tmp_path / "rows.csv", rows)


@pytest.mark.parametrize("order", [["branch", "grade"], ["grade", "branch"]])
def test_lightgbm_categories_that_fit_another_column_must_be_placed(order, save):
    grade = pd.Categorical(np.roll(CODES, 1) + 1, ordered=True)
    rows = pd.DataFrame({"branch": CODES, "grade": grade})[order]
    estimator = lightgbm.LGBMRegressor(**LIGHTGBM)
    estimator.fit(rows, CODES % 2 + grade.codes, categorical_feature=["branch"])
    with pytest.raises(InputError, match="does not say which columns have these categories"):
        import_model(save(estimator))
    model = import_model(save(estimator), types={"grade": ["1", "2", "3"]})
    assert_same_predictions(model, estimator, rows)


def test_histogram_boosting_treats_an_unseen_category_as_missing(save):
    rows = np.column_stack([X.a, np.where(X.b > 1, np.nan, CODES * 10)])
    estimator = ensemble.HistGradientBoostingRegressor(max_iter=5, categorical_features=[1])
    estimator.fit(rows, np.select([np.isnan(rows[:, 1]), CODES == 1], [-4, -5], 3) + RATE)
    with pytest.raises(InputError, match="unseen category as missing"):
        import_model(save(estimator))
    rows[::3, 1] = 7
    model = import_model(save(estimator), types={"f1": ["0", "10", "20"]})
    assert_same_predictions(model, estimator, rows)


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_a_gradient_boosting_classifier_is_checked_against_scikit_learn(loss, save, tmp_path):
    estimator = ensemble.GradientBoostingClassifier(n_estimators=5, loss=loss).fit(X, RATE > 0.5)
    options = {"features": list(X), "check": str(tmp_path / "rows.parquet")}
    X.assign(probability_1=estimator.predict_proba(X)[:, 1]).to_parquet(options["check"])
    with pytest.raises(InputError, match="does not record the loss"):
        import_model(save(estimator))
    if loss == "exponential" and treelite.__version__.startswith("4."):  # 5 converts it correctly.
        with pytest.raises(InputError, match="300 of 300 rows differ"):
            import_model(save(estimator), **options)
    else:
        assert_same_predictions(import_model(save(estimator), **options), estimator, X)


def test_a_newer_treelites_checkpoint_is_named(tmp_path):
    estimator = SOURCES["forest"]().fit(X, RATE)
    content = treelite.sklearn.import_model(estimator).serialize_bytes()
    (tmp_path / "model").write_bytes(b"\x09" + bytes(11) + content[12:])
    with pytest.raises(InputError, match=r"is a checkpoint of Treelite 9\.0\.0"):
        import_model(str(tmp_path / "model"))


def test_a_treelite_checkpoint_with_a_category_encoder_is_refused(tmp_path):
    header = struct.pack("<3i2BQiB?i", 4, 0, 0, 3, 3, 0, 1, 1, False, 1)
    header += bytes(5 * 8 + 8 + 2 * 8)  # Empty arrays, around two float32 parameters.
    field = struct.pack("<IQ14s2Qq", 1, 14, b"int_cat_values", 8, 1, 42)
    (tmp_path / "model").write_bytes(header + field)
    with pytest.raises(InputError, match="stores a category encoder"):
        import_model(str(tmp_path / "model"))
