"""The examples in docs/extending.md, run as they stand."""

import re

import pytest
from prefect import flow
from prefect_dask import DaskTaskRunner

import woodlot
from tests.pipelines import ROOT, get_statuses, run_command, run_json_command
from woodlot.tasks import stage

OWN_FLOW, MODULE, PIPELINE, ENTRY_POINT, *_ = re.findall(
    r"```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
)


def test_stages_run_in_a_users_own_flow(prefect):
    printed = []
    exec(OWN_FLOW, {"__name__": "example", "print": printed.append})
    assert printed == [6]


def test_a_stage_submitted_to_dask_uses_the_callers_store_and_directory(
    cluster, sales_csv, store_directory, monkeypatch
):
    @flow(task_runner=DaskTaskRunner(address=cluster["address"]))
    def run_user_flow():
        data = stage.submit("load", source="sales.csv", target="bought")
        return stage.submit("forest", train=data, trees=9).result().folder

    monkeypatch.chdir(sales_csv.parent)
    monkeypatch.setenv("WOODLOT_HOME", str(store_directory / "callers"))
    directory = run_user_flow()
    assert directory.startswith(str(store_directory / "callers"))
    assert len(woodlot.load_model(directory).trees) == 9


def test_a_stage_takes_earlier_results_by_name(prefect):
    tables = {"flowers": stage("load", source="sample:iris")}
    long = stage("sql", tables=tables, query="FROM flowers WHERE petal_length > 6")
    assert long.summary["validation"]["rows"] == 9


def test_a_wrong_setting_of_a_stage_is_named(prefect):
    with pytest.raises(woodlot.InputError, match='Did you mean "target"'):
        stage("load", source="sample:iris", targt="species")


def test_a_custom_stage_runs_and_runs_again_when_edited(prefect, tmp_path):
    (tmp_path / "checks.py").write_text(MODULE)
    (tmp_path / "p.yaml").write_text(PIPELINE)
    assert (
        run_json_command("run", tmp_path / "p.yaml")["stages"][1]["summary"] == "the mean is 3.76"
    )
    assert get_statuses(run_json_command("plan", tmp_path / "p.yaml"))["check"] == "reused"
    (tmp_path / "checks.py").write_text(MODULE + "# edited\n")
    assert "its code changed" in run_command("plan", tmp_path / "p.yaml").stdout


def test_a_package_adds_a_kind_through_its_entry_point(tmp_path):
    (tmp_path / "checks.py").write_text(MODULE)
    info = tmp_path / "checks-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: checks\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        ENTRY_POINT.replace("project.entry-points.", "").replace('"', "")
    )
    (tmp_path / "p.yaml").write_text(PIPELINE.replace('"checks:MEAN"', "mean"))
    plan = run_json_command("plan", tmp_path / "p.yaml", env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert plan["stages"][1]["kind"] == "mean"
