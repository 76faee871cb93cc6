"""`engine: cuml`: against stand-ins for RAPIDS everywhere, and on real GPUs where it is there."""

import ast
import gc
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import woodlot
from tests.compute.machines import build_uuid, describe_gpu
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    run_command,
    run_json_command,
    write_pipeline,
)
from woodlot.compute.gpu.engine import RAPIDS, find_installed_gpu_packages


def build_two_task_pipeline(source, cluster):
    pipeline = build_forest_pipeline(source, "bought", cluster, trees=30, engine="cuml")
    amounts = build_forest_pipeline(source, "amount")["stages"]
    pipeline["stages"] |= {
        "amounts": amounts["data"],
        "amount_forest": {
            "kind": "forest",
            "train": "amounts",
            "trees": 5,
            "max_depth": 6,
            "engine": "cuml",
        },
        "amount_score": {"kind": "evaluate", "model": "amount_forest", "table": "amounts"},
        "weighted": {
            **pipeline["stages"]["forest"],
            "class_weight": {"yes": 3},
            "bootstrap": False,
        },
    }
    return pipeline


def check_gpu_run(result):
    stages = {stage["name"]: stage for stage in result["stages"]}
    assert result["engine"].startswith("cuML, because cuML can do the job on GPU")
    assert stages["score"]["metrics"]["accuracy"] > 0.75
    assert stages["amount_score"]["metrics"]["r2"] > 0.8
    model = woodlot.load_model(stages["forest"]["folder"])
    assert (model.describe()["engine"], len(model.trees)) == ("cuml", 30)
    new = generate_sales(seed=3)
    assert np.mean(model.predict(new) == new.bought) > 0.75
    assert Path(result["exports"]["treelite"]).is_file()


@pytest.mark.gpu
def test_cuml_trains_and_evaluates_on_real_gpus(own_leases, sales_csv):
    if not set(RAPIDS) <= find_installed_gpu_packages():
        pytest.skip("cuML is not installed; the rapids extra brings it")
    check_gpu_run(woodlot.run(build_two_task_pipeline(sales_csv, "cuda")))


@pytest.fixture
def rapids(machine, tmp_path):
    """The environment of a machine with two GPUs and the rapids extra."""
    machine(describe_gpu(0, free=5), describe_gpu(1), describe_gpu(2, free=60))
    site = shutil.copytree(Path(__file__).with_name("rapids"), tmp_path / "site")
    for package in RAPIDS:
        info = site / f"{package.replace('-', '_')}-26.10.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 26.10.0\n")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "STAND_IN_CALLS": str(tmp_path / "calls")}


@pytest.fixture
def real_sources():
    directory = os.environ.get("WOODLOT_RAPIDS_WHEELS")
    wheels = [zipfile.ZipFile(path) for path in Path(directory).glob("*.whl")] if directory else []
    if not wheels:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("WOODLOT_RAPIDS_WHEELS does not name the directory that `make rapids-wheels` fills")
    return {name: wheel for wheel in wheels for name in wheel.namelist()}


def parse_real_arguments(sources, definition):
    path, _, name = definition.partition(":")
    text = sources[path].read(path).decode()
    if path.endswith(".pyx"):
        return (
            ast.parse(re.search(rf"def {name.split('.')[1]}\(.*\):", text)[0] + " ...").body[0].args
        )
    gc.disable()  # Python 3.11 miscounts its depth if a finalizer parses while it is parsing.
    try:
        node = ast.parse(text)
    finally:
        gc.enable()
    for step in name.split("."):
        node = [child for child in node.body if getattr(child, "name", None) == step][-1]
    return node.args


def assert_binds(arguments, call):
    positional = [parameter.arg for parameter in arguments.posonlyargs + arguments.args]
    by_keyword = positional[call["positional"] :] + [
        parameter.arg for parameter in arguments.kwonlyargs
    ]
    required = positional[call["positional"] : len(positional) - len(arguments.defaults)]
    assert call["positional"] <= len(positional), call
    assert set(required) <= set(call["keywords"]) <= set(by_keyword), call


@pytest.mark.requires("dask_cuda")
def test_the_cuml_path_runs_and_every_call_fits_the_real_wheels(
    rapids, real_sources, prefect, sales_csv, tmp_path
):
    path = write_pipeline(tmp_path, build_two_task_pipeline(sales_csv, {"kind": "cuda", "gpus": 2}))
    check_gpu_run(run_json_command("run", path, env=rapids))
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    pools = [call for call in calls if call["home"].startswith("rmm/")]  # dask-cuda's own calls.
    calls = [call for call in calls if call not in pools]
    assert len(pools) == 2
    for call in {json.dumps(call): call for call in calls}.values():
        assert_binds(parse_real_arguments(real_sources, call["home"]), call)
    assert {call["home"].split("/")[0] for call in calls} == {
        "cuml",
        "cudf",
        "cupy",
        "nvforest",
    }
    seen = {gpu for call in calls if call["gpu"] for gpu in call["gpu"].split(",")}
    assert seen == {build_uuid(1), build_uuid(2)}
    unknown = {"positional": 1, "keywords": ["n_trees"]}
    forest = "cuml/ensemble/randomforestclassifier.py:RandomForestClassifier.__init__"
    with pytest.raises(AssertionError):
        assert_binds(parse_real_arguments(real_sources, forest), unknown)


@pytest.mark.requires("dask_cuda")
def test_what_cuml_cannot_do_is_named_before_training(rapids, sales_csv, tmp_path):
    path = write_pipeline(tmp_path, build_forest_pipeline(sales_csv, engine="cuml"))
    assert "Engine: cuML" in run_command("plan", path, env=rapids).stdout
    refusal = run_command("run", path, "--set", "data.weight=visits", env=rapids, status=2).stderr
    assert "weight: visits" in refusal
    assert not (tmp_path / "calls").exists()
