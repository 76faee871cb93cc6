"""A result is reused, kept or shown only for the model and the code that it is of."""

import importlib
import shutil
import subprocess
import sys

import pytest

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    invoke_command,
)
from woodlot.data.table import Table
from woodlot.models import evaluation
from woodlot.models.loading import locate
from woodlot.store import files
from woodlot.store.artifacts import Reference, Store
from woodlot.store.model_directories import compute_fingerprint
from woodlot.store.registry import Registry
from woodlot.tasks import stage
from woodlot.tasks.kinds import get_code_version, get_stage_kind
from woodlot.tasks.user_code import require_version


@pytest.fixture
def split(prefect, sales_csv):
    return stage("split", table=stage("load", source=sales_csv, target="bought", exclude="amount"))


def save_model(model, directory):
    woodlot.load_model(model.folder).save(str(directory))
    return str(directory)


def test_each_positive_class_gets_its_own_metrics(split):
    recall = {}
    for label in ("yes", "no"):
        forest = stage("forest", train=split["train"], trees=5, positive=label)
        recall[label] = stage("evaluate", model=forest, table=split["test"]).summary["metrics"]
        test = Table.open(split["test"].folder).read().to_pandas()
        predictions = woodlot.load_model(forest.folder).predict(test[test.bought == label])
        assert recall[label]["recall"] == pytest.approx((predictions == label).mean())
    assert recall["yes"]["recall"] != recall["no"]["recall"]


@pytest.mark.parametrize("family", ["forest", "linear"])
def test_models_that_differ_only_in_reading_text_stay_apart(family, prefect, tmp_path):
    registry, models = Registry(Store.get_default()), []
    for name, file_format in (("point", {}), ("comma", {"sep": ";", "decimal": ","})):
        generate_sales().to_csv(tmp_path / f"{name}.csv", index=False, **file_format)
        table = stage("load", source=tmp_path / f"{name}.csv", target="bought", exclude="amount")
        directory = save_model(stage(family, train=table), tmp_path / name)
        models.append(woodlot.load_model(directory))
        registry.add("m", locate(directory), name)
    assert models[0].digest == models[1].digest
    assert models[0].columns[0].reading != models[1].columns[0].reading
    for number, model in enumerate(models, 1):
        assert woodlot.load_model(f"m@{number}").columns[0].reading == model.columns[0].reading


def test_a_model_saved_over_during_its_evaluation_leaves_no_result(split, tmp_path, monkeypatch):
    old, new = (stage("forest", train=split["train"], trees=5, max_depth=n) for n in (1, 8))
    directory, evaluate = save_model(old, tmp_path / "model"), evaluation.evaluate
    with monkeypatch.context() as patch:
        patch.setattr(
            evaluation,
            "evaluate",
            lambda _, *remaining: evaluate(save_model(new, directory), *remaining),
        )
        with pytest.raises(woodlot.InputError, match="changed while the run was reading it"):
            stage("evaluate", model=directory, table=split["test"])
    actual, expected = (
        stage("evaluate", model=model_path, table=split["test"]).summary["metrics"]
        for model_path in (save_model(old, directory), old)
    )
    assert actual == expected


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_model_saved_over_while_it_is_registered_is_refused(when, split, tmp_path, monkeypatch):
    old, new = (stage("forest", train=split["train"], trees=n) for n in (2, 3))
    model, copy = locate(save_model(old, tmp_path / "model")), files.copy
    if when == "before":
        save_model(new, model.folder)
    else:
        monkeypatch.setattr(
            files, "copy", lambda *ends: (save_model(new, model.folder), copy(*ends))
        )
    registry = Registry(Store.get_default())
    with pytest.raises(woodlot.InputError, match="changed while the run was reading it"):
        registry.add("m", model, "run")
    assert registry.list_names() == []


def test_a_damaged_model_is_not_registered(split, tmp_path, store_directory):
    directory = save_model(stage("forest", train=split["train"], trees=2), tmp_path / "model")
    (tmp_path / "model/trees.bin").write_bytes(b"")
    assert (
        f"{directory} is damaged"
        in invoke_command("models", "add", directory, "m", status=2).stderr
    )
    assert not (store_directory / "registry").exists()


def test_adding_a_model_again_repairs_its_kept_copy(split, tmp_path, store_directory):
    directory = save_model(stage("forest", train=split["train"], trees=2), tmp_path / "model")
    invoke_command("models", "add", directory, "m")
    next(store_directory.glob("registry/m/models/*/trees.bin")).unlink()
    invoke_command("models", "add", directory, "m")
    assert len(woodlot.load_model("m@1").trees) == len(woodlot.load_model("m@2").trees) == 2


def test_a_users_own_form_of_model_counts_by_its_digest(tmp_path):
    (tmp_path / "model.json").write_text('{"layers": 3}')
    first, second = (Reference("model", str(tmp_path), digest, "key") for digest in "ab")
    assert compute_fingerprint(first) != compute_fingerprint(second)


def test_a_reused_stage_names_this_runs_model(split, sales_csv, in_process_cluster, tmp_path):
    forests = [stage("forest", train=split["train"], trees=n) for n in (2, 3)]
    first, second = (save_model(forests[0], tmp_path / name) for name in ("first", "second"))
    data = {"kind": "load", "source": str(sales_csv), "target": "bought"}
    for directory in (first, second):
        score = {"kind": "evaluate", "model": directory, "table": "data"}
        stages = {"data": data, "score": score}
        result = woodlot.run({"name": "check", "cluster": in_process_cluster, "stages": stages})
    assert get_statuses(result)["score"] == "reused"
    assert result.model == result.scored["model"] == second
    shutil.rmtree(first)
    assert len(woodlot.load_model("check@latest").trees) == 2
    save_model(forests[1], second)
    with pytest.raises(woodlot.InputError, match="no longer holds the model"):
        woodlot.load_model("check@latest")


def test_a_result_made_without_the_training_rows_does_not_excuse_an_overlap(
    sales_csv, in_process_cluster, tmp_path
):
    trained = woodlot.run(build_forest_pipeline(sales_csv, cluster=in_process_cluster)).model
    copy = shutil.copytree(trained, tmp_path / "copy")

    def run_scoring(model):
        data = {"kind": "load", "source": str(sales_csv), "target": "bought"}
        score = {"kind": "evaluate", "model": str(model), "table": "data", "fail_on": ["overlap"]}
        return woodlot.run(
            {"cluster": in_process_cluster, "stages": {"data": data, "score": score}}
        )

    assert "were not compared" in run_scoring(copy).stages[-1]["notices"][0]["message"]
    with pytest.raises(woodlot.InputError, match="groups that this model was trained on"):
        run_scoring(trained)


def test_another_models_export_in_the_same_directory_is_warned_of(split, tmp_path):
    old, new = (stage("forest", train=split["train"], trees=n) for n in (2, 3))
    strict = {"out": tmp_path / "out", "fail_on": ["stale_export"]}
    for name in ("treelite", "json", "onnx"):
        stage("export", model=old, formats=name, **strict)
    with pytest.raises(woodlot.InputError, match=r"model\.treelite is of another model"):
        stage("export", model=new, formats=["json", "onnx"], **strict)
    assert woodlot.load_model(old.folder).digest in (tmp_path / "out/trees.json").read_text()
    stage("export", model=new, formats=["treelite", "json", "onnx"], **strict)


def test_two_exports_of_a_pipeline_share_a_directory(sales_csv, in_process_cluster, tmp_path):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    export = {"kind": "export", "model": "forest", "out": str(tmp_path / "out")}
    export["fail_on"] = ["stale_export"]
    pipeline["stages"] |= {"export": export, "trees": {**export, "formats": "json"}}
    woodlot.run(pipeline)
    result = woodlot.run(pipeline, set={"split.seed": 3})
    assert result.model_digest in (tmp_path / "out/trees.json").read_text()
    (score,) = (stage for stage in result.stages if stage["name"] == "score")
    assert score["why"] == 'its input "model" changed, its input "table" changed'


MODULE = """
from functools import partial

from woodlot.schemas.stage import Stage
from woodlot.tasks import Kind, Outcome

def run(settings, context):
    return Outcome("done", summary={{"answer": {}}})

KIND = Kind(Stage, run)
PARTIAL = Kind(Stage, partial(run))
"""


@pytest.mark.parametrize("kind", ["KIND", "PARTIAL"])
def test_an_edited_stage_is_refused_until_it_is_reloaded(kind, prefect, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_stage.py").write_text(MODULE.format(1))
    name = f"edited_stage:{kind}"
    assert stage(name).summary == {"answer": 1}
    before = get_code_version(name)
    (tmp_path / "edited_stage.py").write_text(MODULE.format(22))
    with pytest.raises(woodlot.InputError, match="edited after Python imported it"):
        stage(name)
    importlib.reload(sys.modules["edited_stage"])
    assert stage(name).summary == {"answer": 22}
    with pytest.raises(woodlot.InputError, match="worker has another version"):
        require_version(get_stage_kind(name), before)
    del sys.modules["edited_stage"]


def test_a_script_that_is_saved_while_it_runs_keeps_its_version(tmp_path):
    remaining = """
from woodlot.tasks.kinds import get_code_version
before = get_code_version("__main__:KIND")
open(__file__, "a").write("# saved")
print(get_code_version("__main__:KIND") == before)
"""
    (tmp_path / "script.py").write_text(MODULE.format(1) + remaining)
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "True\n"
