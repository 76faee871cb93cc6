"""Files that LightGBM, XGBoost and Treelite really write, against those libraries' answers."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost
from packaging.version import Version
from sklearn import ensemble
from typer.testing import CliRunner

from woodlot import InputError, load_model, notices
from woodlot.cli.models import models
from woodlot.learning.predictions import PredictionResult
from woodlot.models.importing import lightgbm_text, xgboost_json
from woodlot.models.importing.options import ImportOptions
from woodlot.models.importing.reading import convert_model, import_model
from woodlot.models.scorecard import build_scorecard

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")


def make_table(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "unit price": random.normal(size=rows).round(1),
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.integers(-3, 4, rows)),
            "city": pd.Categorical(random.choice([" Oslo", "NA", "a b", "zz", None], rows)),
            "shop": pd.Categorical(random.choice([3, 70, 900], rows)),
            "member": random.random(rows) < 0.5,
        }
    )
    signal = frame["unit price"] + frame.gappy.fillna(2) / 2 + 2 * frame.city.isin(["zz", " Oslo"])
    return frame, (signal + (frame.shop == 70) + frame.member + (frame.gappy == 0)).to_numpy()


FRAME, SIGNAL = make_table(500, 0)
NUMBERS = FRAME[["unit price", "gappy"]].to_numpy()
NEW = make_table(300, 1)[0]
NEW.loc[::9, "unit price"] = np.nan
TARGETS = {0: np.exp(SIGNAL / 3), 2: (SIGNAL > 2) * 1, 3: np.digitize(SIGNAL, [1, 3])}
SMALL = {"n_estimators": 6, "n_jobs": 1}


def fit_lightgbm(classes=0, rows=FRAME, **settings):
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    parameters = {
        "verbose": -1,
        "min_data_per_group": 5,
        "min_child_samples": 5,
        **SMALL,
        **settings,
    }
    return kind(**parameters).fit(rows, TARGETS[classes])


def fit_xgboost(classes=0, rows=FRAME, **settings):
    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    return kind(**{"enable_categorical": True, **SMALL, **settings}).fit(rows, TARGETS[classes])


@pytest.fixture
def saved(tmp_path):
    def save(estimator, name="model.json"):
        getattr(estimator, "booster_", estimator).save_model(tmp_path / name)
        return str(tmp_path / name)

    return save


@pytest.fixture
def without_libraries(monkeypatch):
    def remove():
        for reader in (lightgbm_text, xgboost_json):
            monkeypatch.setattr(reader, "find_spec", lambda name: None)

    return remove


def import_in_process(address):
    """Without the child process, which monkeypatching does not reach."""
    return convert_model(address, Path(address).read_bytes(), ImportOptions())[0]


def assert_alike(model, estimator, rows=NEW):
    method = "predict_proba" if model.classes else "predict"
    expected = getattr(estimator, method)(rows)
    np.testing.assert_allclose(getattr(model, method)(rows), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("train", "classes", "settings"),
    [
        (fit_lightgbm, 0, {}),
        (fit_lightgbm, 0, {"objective": "tweedie"}),
        (fit_lightgbm, 0, {"zero_as_missing": True}),
        (fit_lightgbm, 0, {"use_missing": False}),
        (fit_lightgbm, 0, {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        (fit_lightgbm, 0, {"min_child_samples": 400}),
        (fit_lightgbm, 2, {"sigmoid": 0.7}),
        (fit_lightgbm, 2, {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        (fit_lightgbm, 3, {}),
        (fit_xgboost, 0, {}),
        (fit_xgboost, 0, {"objective": "count:poisson"}),
        (fit_xgboost, 0, {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        (fit_xgboost, 0, {"booster": "dart", "rate_drop": 0.5}),
        (fit_xgboost, 2, {"max_cat_to_onehot": 1}),
        (fit_xgboost, 3, {"num_parallel_tree": 2, "subsample": 0.6}),
        (fit_xgboost, 3, {"objective": "multi:softmax"}),
    ],
)
def test_a_model_predicts_raw_rows_as_its_library_does(
    train, classes, settings, saved, without_libraries
):
    estimator = train(classes, **settings)
    model = import_model(address := saved(estimator))
    assert_alike(model, estimator)
    assert model.facts["imported"]["checked_against"].startswith(model.facts["imported"]["library"])
    without_libraries()
    reimported = import_in_process(address)
    assert reimported.digest == model.digest
    assert "Treelite" in reimported.facts["imported"]["checked_against"]


def test_binary_json_and_windows_line_ends_give_the_same_model(saved, tmp_path):
    estimator = fit_xgboost(3)
    assert import_model(saved(estimator, "m.ubj")).digest == import_model(saved(estimator)).digest
    digest = import_model(saved(fit_lightgbm(), "m.txt")).digest
    (tmp_path / "w").write_bytes((tmp_path / "m.txt").read_bytes().replace(b"\n", b" \r\n"))
    assert import_model(str(tmp_path / "w")).digest == digest


def test_pruned_trees_and_unnamed_features_are_read(saved):
    estimator = fit_xgboost(rows=NUMBERS, enable_categorical=False, tree_method="exact", gamma=3)
    model = import_model(saved(estimator))
    assert model.inputs.names == ["f0", "f1"]
    assert_alike(model, estimator, NUMBERS)


def test_early_stopping_keeps_the_best_rounds_unless_told_otherwise(saved):
    estimator = xgboost.XGBRegressor(early_stopping_rounds=3, n_jobs=1)
    estimator.fit(NUMBERS, SIGNAL, eval_set=[(NUMBERS, SIGNAL / 2 + 1)], verbose=False)
    with notices.collect() as emitted:
        model = import_model(saved(estimator))
    assert_alike(model, estimator, NUMBERS)
    assert f"--rounds {model.rounds + 3}" in emitted[0].message
    full_model = import_model(saved(estimator), rounds=model.rounds + 3).predict(NUMBERS)
    np.testing.assert_allclose(
        full_model, estimator.get_booster().inplace_predict(NUMBERS), atol=1e-5
    )
    estimator = fit_lightgbm()
    expected = estimator.predict(NEW, num_iteration=2)
    np.testing.assert_allclose(import_model(saved(estimator), rounds=2).predict(NEW), expected)


def test_categories_without_names_are_their_codes(saved):
    codes = np.column_stack([NUMBERS, FRAME.city.cat.codes.replace(-1, np.nan) * 7])
    first = lightgbm.LGBMRegressor(verbose=-1, **SMALL).fit(codes, SIGNAL, categorical_feature=[2])
    second = fit_xgboost(rows=codes, feature_types=["q", "q", "c"])
    codes[::5, 2] = 40
    for estimator in (first, second):
        assert_alike(import_model(saved(estimator)), estimator, codes)


def test_categories_with_an_ambiguous_column_or_spelling_require_types(saved):
    ordered = FRAME.assign(shop=FRAME.shop.cat.as_ordered())
    german = FRAME.assign(city=FRAME.city.cat.rename_categories({"a b": "Köln"}))
    for train, rows, message in (
        (fit_lightgbm, ordered, "which columns"),
        (fit_xgboost, german, "not ASCII"),
    ):
        estimator = train(rows=rows)
        if train is fit_xgboost and Version(xgboost.__version__) >= Version("3.5"):
            assert_alike(import_model(saved(estimator)), estimator, rows)  # Its names are whole.
        else:
            with pytest.raises(InputError, match=message):
                import_model(saved(estimator))
        types = {name: rows[name].cat.categories.tolist() for name in ("city", "shop")}
        assert_alike(import_model(saved(estimator), types=types), estimator, rows)


def test_an_empty_category_stands_for_missing(saved):
    rows = FRAME.assign(city=FRAME.city.cat.rename_categories({"zz": ""}).fillna(""))
    estimator = fit_lightgbm(rows=rows)
    assert_alike(import_model(saved(estimator)), estimator, rows)


@pytest.mark.parametrize(
    ("kind", "classes", "family"),
    [
        (ensemble.RandomForestRegressor, 0, "forest"),
        (ensemble.RandomForestClassifier, 2, "forest"),
        (ensemble.ExtraTreesClassifier, 3, "forest"),
        (ensemble.GradientBoostingRegressor, 0, "boost"),
        (ensemble.GradientBoostingClassifier, 3, "boost"),
    ],
)
def test_treelite_brings_in_scikit_learns_models(kind, classes, family, tmp_path):
    rows = np.nan_to_num(NUMBERS)
    estimator = kind(n_estimators=4, max_depth=4, random_state=0).fit(rows, TARGETS[classes])
    treelite.sklearn.import_model(estimator).serialize(tmp_path / "model")
    model = import_model(str(tmp_path / "model"))
    assert model.family == family
    assert_alike(model, estimator, rows)


def test_a_float32_treelite_model_with_sets_takes_names_and_categories(tmp_path):
    estimator = fit_xgboost(2)
    document = json.loads(estimator.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]  # Which Treelite refuses.
    treelite.frontend.from_xgboost_json(json.dumps(document)).serialize(tmp_path / "model")
    types = {name: FRAME[name].cat.categories.tolist() for name in ("city", "shop")}
    model = import_model(str(tmp_path / "model"), features=list(FRAME), types=types)
    assert_alike(model, estimator)


@pytest.mark.parametrize(
    ("train", "expected_message"),
    [
        (lambda: fit_lightgbm(linear_tree=True), "linear_tree=False"),
        (lambda: fit_lightgbm(reg_sqrt=True), "reg_sqrt"),
        (lambda: fit_lightgbm(3, objective="multiclassova"), '"multiclassova"'),
        (lambda: xgboost.XGBRanker(**SMALL).fit(NUMBERS, TARGETS[2], group=[500]), '"rank:ndcg"'),
        (lambda: fit_xgboost(rows=NUMBERS, booster="gblinear"), "linear model"),
        (lambda: fit_xgboost(3, NUMBERS, multi_strategy="multi_output_tree"), "several values"),
        (lambda: xgboost.XGBRegressor(**SMALL).fit(NUMBERS, NUMBERS[:, [0, 0]]), "several targets"),
    ],
)
def test_what_woodlot_cannot_hold_is_refused(train, expected_message, saved):
    with pytest.raises(InputError, match=expected_message):
        import_model(saved(train()))


def test_damaged_and_unknown_files_are_refused(tmp_path):
    booster = fit_xgboost(rows=NUMBERS).get_booster()
    intact_files = [booster.save_raw("json"), booster.save_raw("ubj")]
    intact_files += [fit_lightgbm().booster_.model_to_string().encode()]
    intact_files += [treelite.frontend.from_xgboost(booster).serialize_bytes()]
    cases = [(content[: len(content) // 3], "is damaged") for content in intact_files]
    for content, message in [*cases, (pickle.dumps(booster), "pickle"), (b"a,b\n", "not a model")]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(InputError, match=message):
            import_model(str(tmp_path / "model"))


@pytest.mark.parametrize("corruption", ["threshold", "missing", "set"])
def test_a_model_that_differs_from_its_source_is_refused(corruption, saved, monkeypatch):
    def read_incorrectly(*arguments):
        tree = read(*arguments)
        changes = {
            "threshold": {"limit": np.nextafter(tree.limit, np.inf)},
            "missing": {"missing_left": tree.missing_left | (tree.feature == 0)},
            "set": {
                "sets": {
                    node: (category_set[0][1:], True) for node, category_set in tree.sets.items()
                }
            },
        }
        return replace(tree, **changes[corruption])

    read = xgboost_json._convert_tree
    monkeypatch.setattr(xgboost_json, "_convert_tree", read_incorrectly)
    with pytest.raises(InputError, match="would not predict as it does in XGBoost"):
        import_in_process(saved(fit_xgboost(2)))


def add(*arguments):
    return CliRunner().invoke(models, ["add", *map(str, arguments)], catch_exceptions=False).output


def test_the_command_registers_a_file_that_can_then_be_scored(saved, tmp_path):
    estimator = fit_xgboost(2)
    (tmp_path / "types.json").write_text(json.dumps({"Shop": ["003", "070", "900"]}))
    options = "--target", "left", "--classes", 'no, "yes, soon"', "--types", tmp_path / "types.json"
    with pytest.raises(InputError, match="Give --missing nan"):
        add(saved(estimator), "churn", *options)
    output = add(saved(estimator), "churn", "--missing", "nan", *options)
    assert "Checked against XGBoost" in output
    assert "Registered churn@1" in output
    model = load_model("churn@1")
    assert (model.target, model.classes) == ("left", ("no", "yes, soon"))
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    predicted = model.predict_table(tmp_path / "rows.csv")
    np.testing.assert_allclose(predicted[2], estimator.predict_proba(FRAME)[:, 1], atol=1e-6)

    reference = PredictionResult(
        TARGETS[2], estimator.predict(FRAME), estimator.predict_proba(FRAME)
    )
    scores = build_scorecard(model, reference)
    assert scores["baseline"]["accuracy"] == np.bincount(TARGETS[2]).max() / len(FRAME)
    assert scores["baseline_is"].endswith("in these rows")

    model.save(tmp_path / "own")
    assert add(tmp_path / "own" / "model.json", "churn") == "Registered churn@2.\n"
    with pytest.raises(InputError, match="Leave out the options"):
        add(tmp_path / "own", "churn", "--target", "left")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--classes", "a,b,c"], "has 2 classes"),
        (["--features", "a,b"], "reads 5 features"),
        (["--rounds", "7"], "only 6 rounds"),
        (["--types", "absent.yaml"], "cannot be read"),
    ],
)
def test_options_that_do_not_fit_register_nothing(
    options, expected_message, saved, store_directory
):
    with pytest.raises(InputError, match=expected_message):
        add(saved(fit_lightgbm(2)), "churn", *options)
    assert not store_directory.exists()
