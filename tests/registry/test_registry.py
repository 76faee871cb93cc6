import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import lightgbm
import pandas as pd
import pytest

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    invoke_command,
    invoke_json_command,
    run_command,
)
from woodlot.models.loading import locate
from woodlot.schemas.stages.register import Register
from woodlot.store.artifacts import Reference, Store
from woodlot.store.registry import Registry
from woodlot.tasks.stages import register as register_stage


@pytest.fixture
def register(in_process_cluster, tmp_path):
    def register(frame=None, split_seed=42, min_gain=0, metric="auc", load=(), **forest):
        (generate_sales(3000) if frame is None else frame).to_csv(
            tmp_path / "sales.csv", index=False
        )
        pipeline = build_forest_pipeline(
            tmp_path / "sales.csv", cluster=in_process_cluster, **forest
        )
        pipeline["stages"]["data"].update(load)
        pipeline["stages"]["split"]["seed"] = split_seed
        pipeline["stages"]["register"] = {
            "kind": "register",
            "model": "forest",
            "name": "buyers",
            "gate": {"metric": metric, "min_gain": min_gain},
            "table": "split.test",
        }
        return woodlot.run(pipeline)

    return register


WEAK, STRONG = {"max_depth": 1, "trees": 1}, {"max_depth": 6, "trees": 40}


def get_champion_digest():
    return woodlot.load_model("buyers@champion").digest


def test_the_gate_promotes_only_a_clear_gain_and_one_command_rolls_back(register, sales_csv):
    first = register(**WEAK)
    assert (first.registered["promoted"], get_champion_digest()) == (True, first.model_digest)
    small = register(min_gain=0.5, **STRONG)
    assert "under min_gain" in small.registered["gate"]["finding"]
    better = register(**STRONG)
    assert (better.registered["version"], get_champion_digest()) == (3, better.model_digest)
    assert better.registered["gate"]["new"] == pytest.approx(better.metrics["auc"], abs=0.005)
    twin = register(seed=7, **STRONG)
    assert (twin.registered["promoted"], get_champion_digest()) == (False, better.model_digest)
    latest = {woodlot.load_model(f"{name}@latest").digest for name in ("buyers", "sales")}
    assert latest == {twin.model_digest} == {get_champion_digest()} != {twin.scored["model_digest"]}

    assert "buyers@1 again" in invoke_command("models", "rollback", "buyers").stdout
    assert get_champion_digest() == first.model_digest
    assert "no earlier version" in invoke_command("models", "rollback", "buyers", status=2).stderr
    invoke_command("models", "promote", "buyers@4", "--alias", "trial")
    entries = invoke_json_command("models")["models"]
    assert [version["aliases"] for version in entries] == [["champion"], [], [], ["trial"]]
    assert len(invoke_command("predict", "buyers@trial", sales_csv).stdout.splitlines()) == 3001
    assert (
        "1 to 4, latest, champion, trial" in invoke_command("tree", "buyers@best", status=2).stderr
    )


def test_the_gate_leaves_out_rows_that_the_current_model_trained_on(register):
    first = register(trees=30)
    trained_on = pd.read_parquet(next(Path(first.stages[1]["folder"], "train").rglob("*.parquet")))
    second = register(split_seed=1, **STRONG)
    tested = pd.read_parquet(next(Path(second.stages[1]["folder"], "test").rglob("*.parquet")))
    seen = (
        tested.merge(trained_on.drop_duplicates(), how="left", indicator=True)["_merge"] == "both"
    )
    gate = second.registered["gate"]
    assert 50 < gate["rows"] <= (~seen).sum() < 150
    assert gate["current"] < 0.97  # On its own training rows it would score 1.


def test_training_rows_are_recognised_however_their_columns_were_read(
    register, in_process_cluster, tmp_path
):
    register(trees=30)
    load = {"types": {"visits": "category"}, "missing": ["0"]}
    frame = generate_sales(3000).rename(columns={"region": "Region"})
    assert register(frame, split_seed=1, load=load).registered["gate"]["rows"] < 150

    pipeline = build_forest_pipeline(tmp_path / "sales.csv", cluster=in_process_cluster, **WEAK)
    pipeline["stages"]["split"]["seed"] = 2
    pipeline["stages"]["old"] = {"kind": "evaluate", "model": "buyers@1", "table": "split.test"}
    with pytest.warns(woodlot.WoodlotWarning, match="this model was trained on"):
        stages = woodlot.run(pipeline).stages
    warned_stages = [stage["name"] for stage in stages if "was trained on" in str(stage["notices"])]
    assert warned_stages == ["old"]


def test_the_gate_does_not_compare_what_cannot_be_compared(register):
    with pytest.raises(woodlot.InputError, match='no metric "rmse"'):
        register(metric="rmse", **WEAK)
    assert register(**WEAK).registered["version"] == 1
    with pytest.warns(woodlot.WoodlotWarning, match='recall is of "no"'):
        assert not register(metric="recall", positive="no", **STRONG).registered["promoted"]
    with pytest.raises(woodlot.InputError, match=r'buyers@3 and buyers@1 failed.*"region"'):
        register(load={"exclude": ["amount", "region"]}, **WEAK)
    assert register(load={"id": ["region"]}, **STRONG).registered["promoted"]


def test_the_gate_refuses_promotion_between_a_classifier_and_a_regression(register):
    frame = generate_sales(3000).assign(bought=lambda rows: (rows.bought == "yes") + 1)
    register(frame, metric="rmse", load={"task": "regress"}, **WEAK)
    with pytest.warns(woodlot.WoodlotWarning, match="to classify, and the current one's to regr"):
        assert not register(frame, load={"task": "classify"}, **STRONG).registered["promoted"]


def test_a_failed_run_has_the_lineage_of_what_it_finished(in_process_cluster, sales_csv):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    pipeline["stages"]["export"]["out"] = str(sales_csv / "under-a-file")
    with pytest.raises(woodlot.InputError, match="cannot be written"):
        woodlot.run(pipeline)
    types = {node["type"] for node in invoke_json_command("lineage", "last")["nodes"]}
    assert types >= {"source", "load", "split", "forest"}


def test_clean_keeps_registered_versions_and_their_lineage(register, tmp_path):
    first = register(**WEAK)
    register(generate_sales(500, 1), **WEAK)
    invoke_command("clean", "--keep", 0)
    assert invoke_json_command("runs")["runs"] == []
    assert woodlot.load_model("buyers@1").digest == first.model_digest
    assert os.path.exists(first.exports["treelite"])
    nodes = invoke_json_command("lineage", "buyers@1")["nodes"]
    kinds = ["evaluate", "export", "forest", "load", "register", "source", "split", "version"]
    assert sorted(node["type"] for node in nodes) == kinds
    down = invoke_command("lineage", tmp_path / "sales.csv").stdout
    assert (down.count("source "), down.count("version buyers@")) == (2, 2)
    assert "sales.csv" in invoke_command("lineage", first.exports["treelite"]).stdout


@pytest.mark.parametrize("remote", [False, True], ids=["local", "gs"])
def test_runs_registering_at_once_get_different_versions(remote, storage, store_directory):
    registry = Registry(Store("gs://bucket/store" if remote else str(store_directory)))

    def add(number):
        version = registry.add(
            "m", Reference("model", "folder", str(number), "key"), f"run {number}"
        )
        registry.promote(version, "champion")
        return version.number

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(add, range(6))) == [1, 2, 3, 4, 5, 6]
    assert sorted(registry.read_alias("m", "champion").history) == [1, 2, 3, 4, 5, 6]
    assert registry.find(f"m@{add(3)}").digest == "3"
    assert len(registry.list_versions("m")) == 6


@pytest.mark.parametrize("by_stage", [False, True], ids=["command", "stage"])
def test_a_promotion_does_not_take_the_alias_back_from_a_later_one(by_stage, monkeypatch):
    registry, move = Registry(Store.get_default()), Registry.move
    model = Reference("model", "folder", "digest", "key")
    first, _ = (registry.add("m", model, origin) for origin in ("run register", "later"))

    def move_then_overtake(self, name, alias, seen, history):
        monkeypatch.setattr(Registry, "move", move)
        moved = move(self, name, alias, seen, history)
        self.promote(self.find("m@2"), alias)
        return moved

    monkeypatch.setattr(Registry, "move", move_then_overtake)
    if by_stage:
        context = Mock(store=registry.store, inputs={"model": model}, run="run")
        context.name = "register"
        register_stage.run(Register(model="forest", name="m"), context)
    else:
        registry.promote(first, "champion")
    assert registry.read_alias("m", "champion").history == (1, 2)


def test_a_notebooks_model_is_copied_into_the_registry(tmp_path):
    frame = generate_sales()
    woodlot.ForestRegressor(n_estimators=3).fit(frame[["visits"]], frame.amount).save(
        tmp_path / "m"
    )
    invoke_command("models", "add", tmp_path / "m", "amounts")
    (tmp_path / "m").rename(tmp_path / "gone")
    assert len(woodlot.load_model("amounts@1").trees) == 3


@pytest.fixture
def added(tmp_path):
    """Versions 1 to 3 of "amounts", each champion in its turn. The last two are one model."""
    frame, registry = generate_sales(), Registry(Store.get_default())
    for number, trees in enumerate((2, 3, 3)):
        directory = str(tmp_path / f"m{number}")
        woodlot.ForestRegressor(trees, random_state=0).fit(frame[["visits"]], frame.amount).save(
            directory
        )
        registry.promote(registry.add("amounts", locate(directory), f"run {number}"), "champion")


def test_a_rollback_passes_over_copies_of_the_current_model(added):
    assert "amounts@1 again" in invoke_command("models", "rollback", "amounts").stdout


def test_a_version_that_no_stage_registered_has_a_lineage(added):
    assert invoke_json_command("lineage", "amounts@1")["subjects"] == ["amounts@1"]
    assert "amounts@3" in invoke_json_command("lineage", "amounts@champion")["subjects"]


def test_a_wrong_address_is_told_the_right_one(added, tmp_path):
    for arguments in (("lineage",), ("serve",), ("models", "promote")):
        assert "amounts@champion" in invoke_command(*arguments, "amounts", status=2).stderr
    assert "1 to 3, latest, champion" in invoke_command("lineage", "amounts@best", status=2).stderr
    assert "name alone" in invoke_command("models", "rollback", "amounts@champion", status=2).stderr
    elsewhere = {"WOODLOT_HOME": str(tmp_path / "other")}
    for name in ("lineage", "serve"):
        stderr = run_command(name, "amounts@1", status=2, env=elsewhere).stderr
        assert (str(tmp_path / "other") in stderr, "WOODLOT_HOME" in stderr) == (True, True)


def test_a_lightgbm_model_holds_its_alias_against_a_worse_one(register, tmp_path):
    frame = generate_sales(3000)
    rows = frame[["price", "visits", "region"]].astype({"region": "category"})
    lightgbm_model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(
        rows, frame.bought
    )
    lightgbm_model.booster_.save_model(tmp_path / "model.txt")
    named = "--target", "bought", "--classes", ",".join(map(str, lightgbm_model.classes_))
    invoke_command("models", "add", tmp_path / "model.txt", "buyers", *named)
    invoke_command("models", "promote", "buyers@1")
    gate = register(frame, **WEAK).registered["gate"]
    assert gate["current"] > max(0.7, gate["new"])
    assert woodlot.load_model("buyers@champion").family == "boost"
