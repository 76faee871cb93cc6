"""Models that derive some of their columns, wherever they are given raw rows."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from tests.centroids.model import CentroidModel
from tests.pipelines import ROOT, build_plan, join_notices, run_in_process
from woodlot import BoostClassifier, ForestClassifier, InputError, load_model
from woodlot.data.table import Table
from woodlot.serve.app import Service
from woodlot.serve.loaded_model import Options
from woodlot.store import documents

RATIO = {"ratio": "debt / income"}
FAMILIES = {"forest": {"trees": 5}, "boost": {"rounds": 20}, "linear": {}}


def make_loans(count=400, seed=0):
    random = np.random.default_rng(seed)
    income = random.integers(10, 9000, count)
    ratio = random.uniform(0, 1, count)
    frame = pd.DataFrame({"debt": (income * ratio).round(2), "income": income})
    return frame.assign(late=np.where(ratio > 0.5, "yes", "no"))


@pytest.fixture
def build_stages(tmp_path):
    """Up to the split. Income is no feature, so only the expression reads it."""

    def build_stages(derive=RATIO, seed=0):
        source = tmp_path / f"loans{seed}.csv"
        make_loans(seed=seed).to_csv(source, index=False)
        data = {"kind": "load", "source": source, "target": "late", "exclude": "income"}
        return {"data": data | {"derive": derive}, "split": {"kind": "split", "table": "data"}}

    return build_stages


def build_training_stage(family):
    return {"model": {"kind": family, "train": "split.train", **FAMILIES[family]}}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_way_to_predict_takes_the_raw_columns(build_stages, family, tmp_path):
    new, file, out = make_loans(60, seed=1), tmp_path / "new.csv", tmp_path / "out.parquet"
    new.rename(columns=str.upper).assign(ratio=0).to_csv(file, index=False)
    extra_stages = {
        "score": {"kind": "evaluate", "model": "model", "table": "split.test"},
        "scores": {"kind": "predict", "model": "model", "source": file, "out": out},
    }
    manifests = run_in_process(build_stages() | build_training_stage(family) | extra_stages)
    assert manifests["score"].summary["metrics"]["accuracy"] > 0.9
    model = load_model(manifests["model"].folder)
    assert model.inputs.names == ["debt", "income"]
    expected = model.predict_table(new).to_pylist()
    assert (model.predict(new) == new.late).mean() > 0.9
    assert model.predict_table(file).to_pylist() == expected
    assert pd.read_parquet(out).to_dict("records") == expected
    client = TestClient(Service(manifests["model"].folder, Options(), print, 1).app)
    rows = [{"debt": new.debt[0], "income": int(new.income[0])}, [new.debt[1], int(new.income[1])]]
    assert client.post("/predict", json={"instances": rows}).json()["predictions"] == expected[:2]
    assert "ratio" not in json.dumps(
        client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    )
    assert "ratio" in model.explain(new).column_names
    if family != "linear":
        assert (model.predict(new[["debt", "income"]].to_numpy()) == model.predict(new)).all()
        assert model.trees[0].path(rows[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_calibration_and_reasons_work_without_the_excluded_source_among_the_features(
    build_stages, family, tmp_path
):
    pipeline = build_stages() | build_training_stage(family)
    pipeline["model"]["calibrate"] = "sigmoid"
    scores = {"kind": "predict", "model": "model", "table": "split.test", "reasons": 1}
    run_in_process(pipeline | {"scores": scores | {"out": tmp_path / "out.csv"}})
    assert pd.read_csv(tmp_path / "out.csv").reason_1.mode()[0] == "ratio"


def test_a_users_own_family_derives_too(build_stages):
    custom_stage = {"model": {"kind": "tests.centroids.stage:KIND", "train": "split.train"}}
    model = CentroidModel.load(run_in_process(build_stages() | custom_stage)["model"].folder)
    assert model.inputs.read([{"debt": 1, "income": 4}]).to_pylist() == [{"debt": 1, "ratio": 0.25}]
    assert len(model.predict(make_loans(3))) == 3


@pytest.mark.parametrize(("family", "version"), [("forest", 4), ("linear", 4)])
def test_every_model_has_the_current_format_and_expressions_count(build_stages, family, version):
    def read_header(derive):
        directory = run_in_process(build_stages(derive) | build_training_stage(family))[
            "model"
        ].folder
        with open(f"{directory}/model.json") as file:
            return json.load(file)

    underived, first, second = map(read_header, [{}, RATIO, {"ratio": "(debt / income)"}])
    assert underived["format"] == first["format"] == version
    assert "expression" not in json.dumps(underived)
    assert first["digest"] != second["digest"]


def test_an_expression_is_checked_again_when_its_model_is_opened(build_stages, tmp_path):
    load_model(
        run_in_process(build_stages() | build_training_stage("linear"))["model"].folder
    ).save(tmp_path / "copy")
    address = str(tmp_path / "copy/model.json")
    stored = documents.read(address, 4)
    stored["columns"][1]["expression"] = "debt + (SELECT count(*) FROM 'loans0.csv')"
    documents.write(address, 4, stored)
    with pytest.raises(InputError, match='The expression of "ratio": a subquery is not allowed'):
        load_model(tmp_path / "copy")


def test_a_file_to_score_is_refused_early_or_by_line_and_drifts(build_stages, tmp_path):
    file = tmp_path / "new.csv"
    scores = {"kind": "predict", "model": "model", "source": file, "out": tmp_path / "out.csv"}
    pipeline = (
        build_stages(RATIO | {"small": "income::SMALLINT"})
        | build_training_stage("forest")
        | {"s": scores}
    )
    make_loans(3).drop(columns="income").to_csv(file, index=False)
    with pytest.raises(InputError, match='lacks the column "income"'):
        build_plan(pipeline)
    file.write_text("debt,Income\n1,2\n1,99999\n")
    with pytest.raises(InputError, match='line 3: column "Income" holds "99999", which makes'):
        run_in_process(pipeline)
    make_loans(200).assign(income=9000).to_csv(file, index=False)
    assert '"ratio"' in join_notices(run_in_process(pipeline)["s"], "drift")


def test_a_champion_derives_its_own_columns_on_the_challengers_table(build_stages):
    gate = {"table": "split.test", "gate": {"metric": "accuracy"}, "accept": "leak"}
    keep = {"keep": {"kind": "register", "model": "model", "name": "loans", **gate}}
    run_in_process(build_stages() | build_training_stage("forest") | keep)
    later = build_stages({"ratio": "income % 7"}, seed=1) | build_training_stage("forest") | keep
    verdict = run_in_process(later)["keep"].summary["registered"]["gate"]
    assert verdict["current"] > 0.95 > verdict["new"]


def test_a_search_keeps_the_expressions(build_stages, prefect):
    tune = {"kind": "tune", "model": "forest", "train": "split.train", "trials": 2, "folds": 2}
    manifests = run_in_process(build_stages() | {"tune": tune | {"settings": {"trees": 3}}})
    assert load_model(manifests["tune"].outputs[""].folder).inputs.expressions == RATIO


def test_exports_say_that_they_take_the_derived_columns(build_stages):
    formats = ["treelite", "json", "onnx"]
    export = {"kind": "export", "model": "model", "table": "split.test", "formats": formats}
    manifests = run_in_process(build_stages() | build_training_stage("forest") | {"export": export})
    assert '("ratio"): it takes them as inputs' in join_notices(
        manifests["export"], "derived_inputs"
    )
    assert (
        manifests["export"].summary["checked_rows"]
        == Table.open(manifests["split"].folder + "/test").rows
    )
    exports = manifests["export"].summary["exports"]
    for name in ("treelite_mapping", "json"):
        with open(exports[name]) as file:
            mapping = json.load(file)
        assert mapping["spec"]["derived"]["expressions"] == RATIO
        assert mapping["inputs"][1]["derived"] == "the caller computes it: debt / income"
    with open(exports["onnx"], "rb") as file:
        assert b"it takes them as inputs" in file.read()


@pytest.mark.parametrize("estimator", [ForestClassifier, BoostClassifier])
def test_an_estimator_and_its_saved_model_derive(estimator, tmp_path):
    rows, new = make_loans(), make_loans(50, seed=1)[["income", "debt"]]
    fitted = estimator(10, derive=RATIO, random_state=0).fit(rows[["debt", "income"]], rows.late)
    assert (fitted.n_features_in_, fitted.feature_importances_.argmax()) == (2, 2)
    fitted.save(tmp_path / "model")
    assert (load_model(tmp_path / "model").predict(new) == fitted.predict(new)).all()
    assert (fitted.predict(new) == np.where(new.debt / new.income > 0.5, "yes", "no")).mean() > 0.9
    with pytest.raises(InputError, match="Pass X as a DataFrame"):
        fitted.fit(np.ones((4, 2)), [0, 1, 0, 1])


def test_a_model_without_expressions_does_not_import_duckdb():
    script = (
        "import sys, woodlot; from woodlot.data.load import loader;"
        "model = woodlot.load_model(sys.argv[1]);"
        "model.inputs.read([dict.fromkeys(model.inputs.names)]); assert 'duckdb' not in sys.modules"
    )
    (directory,) = (ROOT / "tests/release/format1/store/artifacts").glob("linear-*/*/")
    subprocess.run([sys.executable, "-c", script, directory], check=True)
