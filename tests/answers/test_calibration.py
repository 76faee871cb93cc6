import json
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import woodlot
from tests.pipelines import generate_sales, run_in_process
from woodlot import BoostClassifier, BoostRegressor, ForestClassifier, ForestRegressor, InputError
from woodlot.answers import conformal, probabilities
from woodlot.trees.export import onnx

METHODS = ["isotonic", "sigmoid"]


def make_noisy_rows(rows, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 3))
    chances = 1 / (1 + np.exp(2 - 1.5 * values[:, 0]))
    size = np.exp(values[:, 0] / 2)
    amounts = 10 * size + size * random.normal(size=rows)
    return values, (random.random(rows) < chances).astype(int), amounts


@pytest.mark.parametrize("method", METHODS)
def test_a_curve_recovers_the_true_chances_and_keeps_the_order(method):
    random = np.random.default_rng(0)
    margins = random.normal(-1, 2, 40_000)
    raw, true = 1 / (1 + np.exp(-3 * margins - 1)), 1 / (1 + np.exp(-margins))
    curve = getattr(probabilities, f"fit_{method}")(
        raw, random.random(len(raw)) < true, np.ones(len(raw))
    )
    assert np.abs(curve(raw) - true).mean() < 0.012
    assert (np.diff(curve.y) > 0).all()
    assert 0 < curve.y[0] < curve.y[-1] < 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("raw", [[0.0] * 20, [1.0] * 20, [0.0, 1.0] * 10, [0.9, 0.1] * 10])
@pytest.mark.parametrize("hits", [[False] * 20, [False, True] * 10])
def test_degenerate_rows_still_give_a_rising_curve(method, raw, hits):
    curve = getattr(probabilities, f"fit_{method}")(np.array(raw), np.array(hits), np.ones(20))
    assert (np.diff(curve.y) >= 0).all()
    assert curve(np.array(raw)).mean() == pytest.approx(np.mean(hits), abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_a_forest_loses_its_certainties_and_keeps_its_ranking(method, tmp_path):
    (values, labels, _), (new, y_true, _) = make_noisy_rows(3000, 0), make_noisy_rows(3000, 1)
    plain = ForestClassifier(40, random_state=0, smoothing=0).fit(values, labels)
    uncalibrated = plain.predict_proba(new)[:, 1]
    fitted = ForestClassifier(40, random_state=0, calibrate=method).fit(values, labels)
    chances = fitted.predict_proba(new)[:, 1]
    assert (uncalibrated[y_true == 1] == 0).any()
    assert chances.min() > 0
    assert log_loss(y_true, chances) < 0.9 * log_loss(y_true, uncalibrated)
    assert roc_auc_score(y_true, chances) == pytest.approx(roc_auc_score(y_true, uncalibrated))
    assert (fitted.predict(new) == (chances > 0.5)).all()
    fitted.save(tmp_path)
    assert (woodlot.load_model(tmp_path).predict_proba(new)[:, 1] == chances).all()


@pytest.mark.parametrize("kind", [ForestClassifier, BoostClassifier])
def test_class_weights_are_undone_and_sample_weights_are_not(kind):
    values, labels, _ = make_noisy_rows(4000, 0)
    new = make_noisy_rows(3000, 1)[0]
    fitted = kind(
        30, calibrate="sigmoid", class_weight={1: 10}, min_samples_leaf=20, random_state=0
    )
    assert fitted.fit(values, labels).predict_proba(new)[:, 1].mean() == pytest.approx(
        0.19, abs=0.03
    )
    # Most negatives were left out, and each that is left stands for four.
    mask = (labels == 1) | (np.arange(len(labels)) % 4 == 0)
    fitted.fit(values[mask], labels[mask], sample_weight=np.where(labels[mask], 1, 4))
    assert fitted.predict_proba(new)[:, 1].mean() == pytest.approx(0.19, abs=0.04)


@pytest.mark.parametrize("kind", [ForestClassifier, BoostClassifier])
def test_a_threshold_is_chosen_on_calibrated_probabilities(kind):
    (values, labels, _), (new, y_true, _) = make_noisy_rows(6000, 0), make_noisy_rows(3000, 1)
    options = {"calibrate": "isotonic", "threshold": {"recall": 0.8}, "class_weight": {1: 10}}
    fitted = kind(40, min_samples_leaf=20, random_state=0, **options).fit(values, labels)
    predictions = fitted.predict(new)
    assert predictions[y_true == 1].mean() == pytest.approx(0.8, abs=0.07)
    assert (predictions == (fitted.predict_proba(new)[:, 1] >= fitted.model_.threshold)).all()


@pytest.mark.parametrize("kind", [ForestRegressor, BoostRegressor])
def test_an_interval_covers_both_small_and_large_predictions(kind):
    (values, _, amounts), (new, _, y_true) = make_noisy_rows(12_000, 0), make_noisy_rows(6000, 1)
    fitted = kind(60, interval=0.9, min_samples_leaf=10, random_state=0).fit(values, amounts)
    lower, upper = fitted.predict_interval(new).T
    inside, large = (lower <= y_true) & (y_true <= upper), new[:, 0] > 0
    assert inside.mean() == pytest.approx(0.9, abs=0.02)
    assert [inside[large].mean(), inside[~large].mean()] == pytest.approx([0.9, 0.9], abs=0.04)


def test_coverage_holds_with_the_fewest_rows():
    random, rows, covered = np.random.default_rng(0), conformal.compute_min_rows(0.9), []
    for _ in range(400):
        low, high = conformal.fit_offsets(np.zeros(rows), random.random(rows), np.ones(rows), 0.9)
        covered.append(high.y[0] - low.y[0])
    assert (rows, np.mean(covered)) == (19, pytest.approx(0.9, abs=0.01))


@pytest.mark.parametrize("target", ["two", "three", "number"])
@pytest.mark.parametrize("family", ["forest", "boost"])
def test_onnx_has_the_calibration_and_the_other_exports_describe_it(family, target, tmp_path):
    values, labels, amounts = make_noisy_rows(2500, 0)
    if target == "number":
        kind = ForestRegressor if family == "forest" else BoostRegressor
        fitted = kind(8, interval=0.8, max_depth=5).fit(values, amounts)
        expected = np.column_stack([fitted.predict(values), fitted.predict_interval(values)])
    else:
        kind, three = ForestClassifier if family == "forest" else BoostClassifier, amounts > 12
        fitted = kind(8, calibrate="isotonic", threshold=0.3, positive=1, max_depth=5)
        expected = fitted.fit(values, labels + three * (target == "three")).predict_proba(values)
        for bare in ("treelite", "json"):
            with pytest.raises(InputError, match=f"calibrated, and {bare} can hold only its trees"):
                fitted.export(tmp_path / "refused", ["onnx", bare])
        assert not (tmp_path / "refused").exists()
    with pytest.warns(woodlot.WoodlotWarning, match="Treelite gives|give no interval"):
        fitted.export(tmp_path, ["onnx", "treelite", "json"], values, bare_trees=target != "number")
    rows = fitted.model_.inputs.read(pd.DataFrame(values, columns=["x0", "x1", "x2"]))
    actual = onnx.load_predictor(fitted.model_, str(tmp_path))(rows)["predictions"]
    np.testing.assert_allclose(actual, expected, atol=1e-7)
    for name in ("model.treelite.json", "trees.json"):
        assert json.loads((tmp_path / name).read_text())["calibration"]["curves"]


def test_a_stage_exports_a_calibrated_models_bare_trees_only_on_request(sales_csv, store_directory):
    def run_export(**settings):
        data = {"kind": "load", "source": str(sales_csv), "target": "bought"}
        model = {"kind": "forest", "train": "data", "trees": 20, "calibrate": "sigmoid"}
        export = {"kind": "export", "model": "model", **settings}
        return run_in_process({"data": data, "model": model, "export": export})["export"]

    with pytest.raises(InputError, match="bare_trees: true"):
        run_export()
    assert not (store_directory / "artifacts").exists()
    assert run_export(optional=True).summary["exports"] == {}
    assert list(run_export(bare_trees=True, formats="json").summary["exports"]) == ["json"]


def test_a_setting_for_the_other_task_or_too_few_rows_is_refused(sales_csv):
    data = {"kind": "load", "source": str(sales_csv), "target": "bought"}
    for kind in ("forest", "boost", "linear", "auto"):
        with pytest.raises(InputError, match="write calibrate: isotonic"):
            run_in_process(
                {"data": data, "model": {"kind": kind, "train": "data", "interval": 0.9}}
            )
    values, _, amounts = make_noisy_rows(100, 0)
    with pytest.raises(InputError, match="at least 199 rows"):
        ForestRegressor(interval=0.99).fit(values, amounts)


def test_rows_split_by_group_are_calibrated_on_groups_that_were_not_learned(tmp_path):
    random = np.random.default_rng(0)
    shops = pd.DataFrame({"shop": range(1500), "size": random.random(1500)})
    shops["sold"] = random.normal(size=1500)
    frame = pd.concat([shops] * 4)
    frame.assign(sold=frame.sold + random.normal(0, 0.05, len(frame))).to_csv(
        source := tmp_path / "shops.csv", index=False
    )
    manifests = run_in_process(
        {
            "data": {"kind": "load", "source": str(source), "target": "sold", "id": "shop"},
            "split": {"kind": "split", "table": "data", "group": "shop"},
            "forest": {"kind": "forest", "train": "split.train", "trees": 10, "interval": 0.9},
            "score": {"kind": "evaluate", "model": "forest", "table": "split.test"},
        }
    )
    assert manifests["score"].summary["metrics"]["coverage"] == pytest.approx(0.9, abs=0.06)
    assert "held-out rows" in manifests["forest"].headline


def test_a_linear_model_keeps_its_calibration(sales_csv):
    data = {"kind": "load", "source": str(sales_csv), "target": "bought", "exclude": "amount"}
    timid = {"kind": "linear", "train": "data", "l2": 3000, "calibrate": "sigmoid"}
    model = woodlot.load_model(run_in_process({"data": data, "line": timid})["line"].folder)
    new = generate_sales(2000, seed=1)
    with warnings.catch_warnings(action="ignore"):
        chances = model.predict_table(new)["probability_yes"].to_numpy()
    raw = 1 / (1 + np.exp(-model.compute_margins(new)[:, 0]))
    assert log_loss(new.bought, chances) < 0.6 * log_loss(new.bought, raw)
