import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.ensembles.settings import SMALL
from tests.pipelines import (
    build_plan,
    generate_sales,
    invoke_command,
    invoke_json_command,
    join_notices,
    run_in_process,
    write_pipeline,
)
from woodlot import InputError
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.ensembles.jobs import FitRunner
from woodlot.executor import ThreadExecutor
from woodlot.serve.handler import PredictionHandler
from woodlot.serve.loaded_model import LoadedModel, Options
from woodlot.serve.metrics import Metrics
from woodlot.tasks.stages.auto import stage


def build_stages(directory, frame, target, load=(), split=(), **auto):
    frame.to_parquet(source := directory / "rows.parquet")
    return {
        "data": {"kind": "load", "source": str(source), "target": target, **dict(load)},
        "split": {"kind": "split", "table": "data", **dict(split)},
        "auto": {"kind": "auto", "train": "split.train", **SMALL, **auto},
        "score": {"kind": "evaluate", "model": "auto", "table": "split.test"},
    }


def build_sales_stages(directory, **auto):
    return build_stages(directory, generate_sales(), "bought", {"exclude": "amount"}, **auto)


def get_scores(manifest):
    return {entry["family"]: entry["value"] for entry in manifest.summary["comparison"]["families"]}


def test_train_blends_by_default_and_reports_members_and_features(tmp_path, in_process_cluster):
    frame = generate_sales().drop(columns="amount").rename(columns={"price": "<b>price</b>"})
    frame.to_csv(source := tmp_path / "sales.csv", index=False)
    changes = [f"cluster={json.dumps(in_process_cluster)}", "folds=3", "boost.rounds=30"]
    changes.append("members={generated: 1, splines: 3}")
    flags = [flag for change in changes for flag in ("--set", change)]
    result = invoke_json_command("train", source, "--target", "bought", *flags)
    model, page = woodlot.load_model(result["model"]), Path(result["report"]).read_text()
    assert (model.family, result["exports"]) == ("ensemble", {})
    assert result["metrics"]["auc"] > 0.93
    assert result["comparison"]["families"][0]["family"] == "ensemble"
    assert [member["weight"] for member in model.describe()["members"]] == [0.75, 0.25]
    for text in (
        "a linear model on splines",
        "generated features that mattered",
        "export.formats=onnx",
    ):
        assert text in page
    assert "<b>price</b>" not in page


def test_workers_give_the_digest_of_one_thread(tmp_path, dask_client, monkeypatch):
    stages, digests = build_sales_stages(tmp_path), set()
    for name, executor in (("threads", ThreadExecutor(1)), ("workers", DaskExecutor(dask_client))):
        monkeypatch.setenv("WOODLOT_HOME", str(tmp_path / name))
        digests.add(run_in_process(stages, executor)["auto"].outputs[""].digest)
    assert len(digests) == 1


def test_an_interrupted_run_resumes_from_its_intact_fits(tmp_path, store_directory, monkeypatch):
    stages, fit, fit_count = build_sales_stages(tmp_path), FitRunner._fit, 0

    def fit_until_interrupted(*arguments):
        nonlocal fit_count
        if (fit_count := fit_count + 1) == 14:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(FitRunner, "_fit", fit_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_in_process(stages)
    next(store_directory.glob("cache/fits-*/boost-0")).write_bytes(b"damaged")
    resumed = run_in_process(stages)["auto"]
    assert "13 of 24 fits come from an earlier run" in join_notices(resumed, "fits_reused")
    assert fit_count == 14 + 11 + 1
    assert not list(store_directory.glob("cache/fits-*/*"))
    monkeypatch.setenv("WOODLOT_HOME", str(tmp_path / "other"))
    assert run_in_process(stages)["auto"].outputs[""].digest == resumed.outputs[""].digest


@pytest.mark.parametrize("split", [{}, {"group": "customer"}, {"time": "day", "gap": 20}])
def test_labels_without_signal_score_at_chance_in_every_member(tmp_path, split):
    random, rows = np.random.default_rng(0), np.arange(4000)
    frame = pd.DataFrame({"customer": rows // 4, "day": rows // 4, "x": random.normal(size=4000)})
    frame["code"] = [f"c{code}" for code in frame.customer]
    frame["shop"] = [f"s{code}" for code in random.integers(0, 400, 4000)]
    # With a group or a time, a customer's rows share a label, which a leak would reveal.
    frame["y"] = random.integers(0, 2, 4000)[frame.customer if split else rows]
    stages = build_stages(tmp_path, frame, "y", {"id": "customer"}, split, metric="auc")
    manifest = run_in_process(stages)["auto"]
    scores = get_scores(manifest)
    assert len(scores) == 9
    assert all(abs(value - 0.5) < 0.07 for value in scores.values()), scores
    assert all(
        name in manifest.summary["comparison"]["scored_on"] for name in split.values() if name != 20
    )


def test_a_split_by_time_learns_from_the_latest_rows_too(tmp_path):
    days = np.arange(1000)
    frame = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    frame["y"] = days // 100 + np.random.default_rng(0).normal(0, 0.1, 1000)
    stages = build_stages(tmp_path, frame, "y", split={"time": "day"}, members={"boost": 1})
    model = woodlot.load_model(run_in_process(stages)["auto"].folder)
    assert model.predict(frame[790:791])[0] == pytest.approx(7, abs=0.4)


def test_weights_decide_between_contradicting_rows_and_intervals_cover(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=3000), "w": random.choice([1e-3, 1], 3000)})
    frame["y"] = np.where(frame.w == 1, frame.x, -frame.x) + random.normal(0, 0.2, 3000)
    stages = build_stages(tmp_path, frame, "y", {"weight": "w"}, interval=0.8)
    metrics = run_in_process(stages)["score"].summary["metrics"]
    assert metrics["rmse"] < 0.25
    assert metrics["coverage"] == pytest.approx(0.8, abs=0.06)


def test_a_refit_keeps_the_weights_and_passes_the_gate_the_export_and_the_server(tmp_path):
    stages = build_sales_stages(tmp_path, calibrate="sigmoid")
    stages["data"]["derive"] = {"spend": "price * visits"}
    stages["full"] = {"kind": "refit", "model": "auto"}
    stages["export"] = {"kind": "export", "model": "full", "formats": "onnx"}
    gate = {"gate": {"metric": "auc", "min_gain": -0.05}, "table": "split.test"}
    stages["register"] = {"kind": "register", "model": "full", "name": "sales", **gate}
    manifests = run_in_process(stages)
    first, full = (manifests[name].summary["model"] for name in ("auto", "full"))
    weights = {member["name"]: member["weight"] for member in first["members"] if member["weight"]}
    assert {member["name"]: member["weight"] for member in full["members"]} == pytest.approx(
        weights
    )
    assert (full["rows"], full["calibration"]["rows"]) == (600, "600 out-of-fold rows")
    assert manifests["export"].summary["differences"]["onnx"] < 1e-9

    stages["auto"]["seed"] = 1
    registered = run_in_process(stages)["register"].summary["registered"]
    assert (registered["version"], registered["promoted"]) == (2, True)
    assert 110 < registered["gate"]["rows"] <= 120

    model, row = woodlot.load_model("sales@2"), {"price": 12.5, "visits": 30, "region": "south"}
    loaded = LoadedModel.from_model(model, "2", Options(reasons=1))
    body = json.dumps({"instances": [row]}).encode()
    status, response = PredictionHandler(Options(reasons=1), Metrics(bool), None)(loaded, body)
    (prediction,) = json.loads(response)["predictions"]
    assert (status, prediction["probability_yes"]) == (200, model.predict_proba([row])[0, 1])
    assert prediction["reason_1"] in ("visits", "price", "spend")


def test_a_tree_export_of_a_blend_is_refused_before_training(tmp_path):
    stages = build_sales_stages(tmp_path) | {"export": {"kind": "export", "model": "auto"}}
    with pytest.raises(InputError, match=r"formats: \[onnx\]"):
        build_plan(stages)
    stages["auto"] |= {"families": "boost", "omit": "all", "settings": {"boost": {"rounds": 9}}}
    assert "treelite" in run_in_process(stages)["export"].summary["exports"]


def test_a_setting_that_a_blend_would_break_keeps_one_family(tmp_path, prefect):
    settings = {"boost": {"monotone": {"visits": "increasing"}, "rounds": 9}}
    stages = build_sales_stages(tmp_path, families="boost", settings=settings)
    manifest = run_in_process(stages)["auto"]
    assert manifest.summary["model"]["settings"]["monotone"] == {"visits": 1}
    assert "do not take boost.monotone" in join_notices(manifest, "no_blend")


def test_a_table_too_large_for_one_worker_gets_boosted_trees(tmp_path, prefect, monkeypatch):
    monkeypatch.setattr(stage, "MAX_BLENDED_CELLS", 1000)
    manifest = run_in_process(build_sales_stages(tmp_path, settings={}))["auto"]
    assert list(get_scores(manifest)) == ["boost"]
    assert "1,000 cells" in join_notices(manifest, "no_blend")


def test_train_without_a_target_is_refused_before_any_run(sales_csv):
    assert "--target COLUMN" in invoke_command("train", sales_csv, status=2).stderr


def test_plan_gives_the_members_folds_and_time(tmp_path):
    path = write_pipeline(tmp_path, {"stages": build_sales_stages(tmp_path, folds=None)})
    assert "auto trains 8 members on 8 folds, in about" in invoke_command("plan", path).stdout


@pytest.mark.parametrize(("rounds", "is_noted"), [(3, True), (2000, False)])
def test_a_round_limit_that_ends_boosting_early_is_noted(tmp_path, rounds, is_noted):
    settings = {"boost": {"rounds": rounds}}
    stages = build_sales_stages(tmp_path, members={"boost": 1}, settings=settings)
    message = join_notices(run_in_process(stages)["auto"], "rounds")
    assert ("still falling after the 3 rounds of settings.boost.rounds" in message) == is_noted
    assert bool(message) == is_noted
