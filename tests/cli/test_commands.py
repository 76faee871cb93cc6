import json
import os
import re
import subprocess
import sys
import time

import pytest

import woodlot
from tests.pipelines import (
    ROOT,
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    invoke_command,
    invoke_json_command,
    run_command,
    run_json_command,
    write_pipeline,
)
from woodlot.cli.main import COMMANDS, dispatch
from woodlot.cli.terminal import format_table
from woodlot.store import cleanup
from woodlot.store.artifacts import Store
from woodlot.store.runs import Runs


def list_imported_packages(*arguments):
    code = (
        "import sys; from woodlot.cli.main import dispatch\n"
        "try: dispatch(sys.argv[1:])\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stderr.split()}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        dispatch([name, "--help"])
    assert f"Usage: woodlot {name}" in capsys.readouterr().out


def test_the_demo_runs_on_a_temporary_server_and_says_little(tmp_path):
    done = run_command("run", ROOT / "deployments/iris.yaml", cwd=tmp_path)
    stages = [line.split()[0] for line in done.stderr.splitlines() if not line.startswith(" ")]
    assert sorted(stages) == ["Engine:", "data", "export", "forest", "score", "split"]
    assert re.search(r"accuracy +0\.9333 +0\.7868 to 0\.9815 +0\.3333", done.stdout)
    assert len(woodlot.load_model("iris@latest").trees) == 300


def test_a_script_needs_no_main_guard_and_its_server_keeps_the_history(tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/script.py").write_text(
        "import woodlot\nprint('once')\n"
        f"print(woodlot.run({str(ROOT / 'deployments/iris.yaml')!r}, workers=2).rows)"
    )
    done = subprocess.run(
        [sys.executable, "in/script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("once\n{'train': 120, 'test': 30}\n", "")
    import sqlite3

    with sqlite3.connect(os.path.join(os.environ["PREFECT_HOME"], "prefect.db")) as database:
        query = "select state_type from task_run where flow_run_id = ?"
        states = database.execute(
            query, [Runs(Store.get_default()).find("last").prefect_run]
        ).fetchall()
    assert states == [("COMPLETED",)] * 6


def test_train_prints_one_json_object_and_predict_needs_no_prefect(cluster, sales_csv, tmp_path):
    generate_sales(100, 2).to_csv(tmp_path / "test.csv", index=False)
    there = f"cluster.address={cluster['address']}"
    arguments = (
        "--model",
        "forest",
        "--target",
        "Bought",
        "--exclude",
        "amount",
        "--set",
        "trees=5",
        "--set",
        there,
    )
    result = run_json_command("train", sales_csv, *arguments, "--test", tmp_path / "test.csv")
    assert result["rows"] == {"train": 600, "test": 100}
    assert list(get_statuses(result)) == ["data", "test", "forest", "score", "export"]
    assert all(
        map(os.path.exists, (result["model"], result["report"], result["exports"]["treelite"]))
    )
    heavy = {"prefect", "dask", "distributed"}
    assert not heavy & list_imported_packages(
        "predict", "sales@latest", sales_csv, "--out", tmp_path / "p.csv"
    )
    assert not {*heavy, "pydantic", "numpy"} & list_imported_packages("--help")


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        (None, ["--target", "y"], "data.csv"),
        ("", ["--target", "y"], "empty"),
        ("x,label\n1,a\n2,b\n", ["--target", "lable"], 'Did you mean "label"?'),
        ("x,y\n1,a\n2,a\n", ["--target", "y"], '"a"'),
        ("x,y\n1,a\n2,b\n", [], "--target"),
        ("x,y\n1,a\n2,b\n", ["--target", "y", "--set", "tres=3"], 'Did you mean "trees"?'),
        ("x,y\n1,a\n2,b\n", ["--target", "y", "--set", "cluster.memory=100MB"], "cluster.memory="),
    ],
)
def test_bad_input_exits_2_before_any_run_begins(
    content, arguments, expected, tmp_path, store_directory
):
    if content is not None:
        (tmp_path / "data.csv").write_text(content)
    # One case checks a real process's exit code.
    execute_command = run_command if content is None else invoke_command
    arguments = ["--model", "forest", *arguments]
    done = execute_command("train", "data.csv", *arguments, "--json", cwd=tmp_path, status=2)
    assert expected in done.stderr
    assert (done.stdout, (store_directory / "runs").exists()) == ("", False)


def test_plan_tells_what_is_reused_and_what_would_fit(cluster, sales_csv, tmp_path):
    woodlot.run(write_pipeline(tmp_path, build_forest_pipeline(sales_csv, cluster=cluster)))
    path = write_pipeline(tmp_path, build_forest_pipeline(sales_csv, trees=50))
    plan = invoke_json_command("plan", path)
    assert list(get_statuses(plan).values()) == ["reused", "reused", "runs", "runs", "runs"]
    assert plan["stages"][2]["why"] == "trees: 12 → 50"
    assert plan["engine"].startswith("CPU, because")

    generate_sales(200_000).to_parquet(tmp_path / "large.parquet")
    large = build_forest_pipeline(
        tmp_path / "large.parquet", "amount", {"memory": "1GB"}, trees=500
    )
    path = write_pipeline(tmp_path, large)
    fix = re.search(
        r"--set (forest.rows_per_tree=\d+)", invoke_command("plan", path, status=2).stderr
    )[1]
    assert invoke_json_command("plan", path, "--set", fix)["stages"][2]["memory"] < 10**9


@pytest.fixture
def three_runs(in_process_cluster, sales_csv):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    results = [woodlot.run(pipeline, set={"forest.trees": trees}) for trees in (3, 4)]
    generate_sales(700).to_csv(sales_csv, index=False)
    return pipeline, [*results, woodlot.run(pipeline, set={"forest.trees": 4, "forest.seed": 1})]


def test_runs_are_listed_compared_and_cleaned(three_runs, store_directory):
    pipeline, (first, second, third) = three_runs
    assert [run["run"] for run in invoke_json_command("runs")["runs"]] == [
        third.run,
        second.run,
        first.run,
    ]
    difference = invoke_json_command("diff", first.run[-6:], "last")
    assert difference["settings"] == {"forest.trees": [3, 4], "forest.seed": [42, 1]}
    assert difference["data"][:2] == ["sales.csv changed", "train rows: 480 → 560"]
    assert difference["metrics"]["auc"] == [first.metrics["auc"], third.metrics["auc"]]
    assert "forest.trees: 3 → 4" in invoke_command("diff", "last~2", "last~1").stdout

    before = sorted(store_directory.rglob("*"))
    removable = invoke_json_command("clean", "--keep", 2, "--dry-run")["removed"]
    assert sorted(store_directory.rglob("*")) == before
    assert invoke_json_command("clean", "--keep", 2)["removed"] == removable
    exists = [os.path.exists(result.model) for result in (first, second, third)]
    assert exists == [False, True, True]
    assert os.path.exists(first.stages[0]["folder"])  # The second run read the same table.
    repeated = woodlot.run(pipeline, set={"forest.trees": 4, "forest.seed": 1})
    assert set(get_statuses(repeated).values()) == {"reused"}


def test_clean_spares_what_a_run_claims_even_at_the_last_moment(three_runs, monkeypatch):
    _, (first, second, _) = three_runs
    store = Store.get_default()
    runs, remove_manifest = Runs(store), Store.remove_manifest
    running = runs.find(first.run)
    running.status = "running"
    runs.save(running)
    late = runs.find(second.run)
    late.id, late.status, late.started = "99999999-late", "running", time.time()

    def claim_during_clean(self, key):
        manifest = remove_manifest(self, key)
        runs.save(late)
        return manifest

    monkeypatch.setattr(Store, "remove_manifest", claim_during_clean)
    removed = cleanup.clean(store, keep=0)
    assert all(store.find(stage.key) for run in (running, late) for stage in run.stages)
    assert os.path.exists(second.model)
    assert sorted(entry.description for entry in removed) == ["artifact"] * 5 + ["run"] * 2


def test_files_that_woodlot_did_not_write_are_left_alone(store_directory):
    user_files = ["artifacts/plots/a.png", "artifacts/.DS_Store", "cache/notes.txt", "frames/1.jpg"]
    user_files += ["registry/.DS_Store", "runs/.DS_Store"]
    woodlot_files = [f"artifacts/forest-{'a' * 20}/half", f"cache/trees-{'b' * 32}/0"]
    woodlot_files += [f"frames/frame-{'c' * 32}.parquet"]
    for name in (*user_files, *woodlot_files):
        (store_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (store_directory / name).write_text("old")
        os.utime(store_directory / name, (1e9, 1e9))
    invoke_command("clean")
    assert [
        name for name in (*user_files, *woodlot_files) if (store_directory / name).exists()
    ] == user_files
    assert invoke_json_command("models") == {"models": []}


def test_the_summary_says_when_its_metrics_are_another_models(
    in_process_cluster, sales_csv, tmp_path
):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    del pipeline["stages"]["export"]
    pipeline["stages"]["stump"] = {"kind": "forest", "train": "split.train", "trees": 1}
    path = write_pipeline(tmp_path, pipeline)
    assert "not the model below" in invoke_command("run", path).stdout
    result = woodlot.run(path)
    assert result.scored["stage"] == "score"
    assert result.model.startswith(result.stages[4]["folder"])
    assert result.scored["model"].startswith(result.stages[2]["folder"])
    assert (
        "not the model below"
        not in invoke_command("run", path, "--set", "score.model=stump").stdout
    )


def test_a_newer_format_is_refused(in_process_cluster, sales_csv):
    result = woodlot.run(build_forest_pipeline(sales_csv, cluster=in_process_cluster))
    record = os.path.join(os.path.dirname(result.report), "run.json")
    with open(record, "w") as file:
        json.dump({"format": 99}, file)
    assert "Upgrade woodlot" in invoke_command("runs", status=2).stderr


def test_values_reach_the_terminal_as_text():
    assert format_table([("\x1b[2J[bold]a", "b")]) == "\\x1b[2J[bold]a  b"
