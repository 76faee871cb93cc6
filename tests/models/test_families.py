import httpx
import pytest

from tests.pipelines import (
    BIN,
    ROOT,
    free_port,
    is_responding,
    run_command,
    run_in_background,
    run_json_command,
    wait_until,
    write_pipeline,
)
from woodlot import InputError, families
from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.planning import templates
from woodlot.flows.planning.plan import Plan
from woodlot.store.artifacts import Store


@pytest.fixture
def installed(tmp_path):
    """The environment in which tests/centroids is installed: its one entry point."""
    package = tmp_path / "site/centroids-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: centroids\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[woodlot.families]\ncentroids = tests.centroids.family:FAMILY\n"
    )
    return {"PYTHONPATH": f"{package.parent}:{ROOT}"}


def test_a_family_needs_only_its_directory_and_one_registration(installed, prefect, tmp_path):
    stages = {
        "data": {"kind": "load", "source": "sample:iris", "target": "species"},
        "split": {"kind": "split", "table": "data"},
        "tune": {"kind": "tune", "model": "centroids", "train": "split.train", "trials": 4},
        "score": {"kind": "evaluate", "model": "tune", "table": "split.test"},
        "keep": {"kind": "register", "model": "tune", "name": "iris"},
    }
    result = run_json_command("run", write_pipeline(tmp_path, {"stages": stages}), env=installed)
    assert result["metrics"]["accuracy"] > 0.8 > result["baseline"]["accuracy"]
    assert result["study"]["best"]["settings"]["sharpness"] > 0.1
    assert result["registered"]["promoted"]
    assert "centroids" in run_command("train", "--help", env=installed).stdout

    url = f"http://127.0.0.1:{(port := free_port())}"
    with run_in_background(
        BIN / "woodlot", "serve", "iris@champion", "--port", port, env=installed
    ):
        wait_until(lambda: is_responding(f"{url}/health"))
        assert httpx.get(f"{url}/health").json()["model_digest"] == result["model_digest"]
        response = httpx.post(f"{url}/predict", json={"instances": [[5.0, 3.4, 1.5, 0.2]]}).json()
    assert response["predictions"][0]["prediction"] == "setosa"
    assert "install the package" in run_command("serve", "iris@champion", status=2).stderr


def test_the_commands_follow_what_a_family_declares():
    assert (
        "export"
        in templates.build_training_template("d.csv", {"target": "y"}, "forest").document["stages"]
    )
    assert (
        "export" not in templates.build_training_template("d.svm", {}, "linear").document["stages"]
    )
    assert families.find_by_name("forecast") is families.require_family("forecaster")
    for family, advice in (("forrest", 'mean "forest"'), ("forecaster", "woodlot forecast")):
        with pytest.raises(InputError, match=advice):
            templates.build_training_template("d.csv", {"target": "y"}, family)


def test_a_table_that_is_read_like_another_keeps_its_weight(sales_csv):
    roles = {"target": "bought", "weight": "visits"}
    stages = {
        "data": {"kind": "load", "source": str(sales_csv), **roles},
        "later": {"kind": "load", "source": str(sales_csv), "like": "data"},
        "forest": {"kind": "forest", "train": "later", "engine": "cuml"},
    }
    plan = Plan(load_pipeline({"stages": stages}), Store.get_default())
    assert (
        "no sample weights on Dask (weight: visits)"
        in plan.get_gpu_requests()["forest"].unsupported_reason
    )
