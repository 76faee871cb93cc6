import datetime as dt
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    invoke_command,
    mark_long,
    start_local_cluster,
    wait_until,
    write_pipeline,
)
from woodlot.compute.workers import get_workers
from woodlot.flows.execution.run_context import RunContext, load_pipeline
from woodlot.notices import WoodlotWarning
from woodlot.store.artifacts import Store
from woodlot.store.runs import Runs


def get_last_run():
    return Runs(Store.get_default()).find("last")


def wait_for_task_runs(prefect, count):
    only = FlowRunFilter(id={"any_": [get_last_run().prefect_run]})

    def read_final_runs():
        runs = prefect.read_task_runs(flow_run_filter=only)
        are_final = all(task_run.state and task_run.state.is_final() for task_run in runs)
        return len(runs) == count and are_final and runs

    return {task_run.name: task_run for task_run in wait_until(read_final_runs, 30)}


def wait_for_log(prefect, text):
    def find_text():
        logs = prefect.read_logs(LogFilter(flow_run_id={"any_": [get_last_run().prefect_run]}))
        log_text = "\n".join(log.message for log in logs)
        return text in log_text and log_text

    return wait_until(find_text, 30, f"a log line with {text}")


@pytest.mark.parametrize("target", ["amount", mark_long("bought")])
def test_model_and_metrics_are_the_same_on_any_workers_and_files(
    target, cluster, tmp_path, monkeypatch
):
    frame = generate_sales()
    frame.to_csv(tmp_path / "all.csv", index=False)
    (tmp_path / "parts").mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), 7)):
        frame.iloc[rows].to_csv(tmp_path / "parts" / f"{index}.csv", index=False)
    actual = []
    alone, three = {"workers": 1, "cores": 1}, {"workers": 3}
    other = ("all.csv", alone) if target == "amount" else ("parts", three)
    shared = "parts" if target == "amount" else "all.csv"
    for index, (source, where) in enumerate([(shared, cluster), other]):
        monkeypatch.setenv("WOODLOT_HOME", str(tmp_path / f"store{index}"))
        result = woodlot.run(build_forest_pipeline(tmp_path / source, target, where))
        assert set(get_statuses(result).values()) == {"ran"}
        actual.append((result.model_digest, result.metrics, result.intervals))
    assert actual[0] == actual[1]


def test_prefect_shows_stages_edges_logs_and_artifacts(cluster, prefect, sales_csv):
    result = woodlot.run(build_forest_pipeline(sales_csv, cluster=cluster))
    tasks = wait_for_task_runs(prefect, 6)
    names = {task.id: name for name, task in tasks.items()}
    edges = {
        name: sorted(
            names[task_input.id] for inputs in task.task_inputs.values() for task_input in inputs
        )
        for name, task in tasks.items()
    }
    assert edges == {
        "devices": [],
        "data": [],
        "split": ["data"],
        "forest": ["devices", "split"],
        "score": ["forest", "split"],
        "export": ["forest", "split"],
    }
    assert "Engine: CPU, because" in wait_for_log(prefect, "600 rows, 3 features")
    mine = ArtifactFilter(flow_run_id={"any_": [get_last_run().prefect_run]})
    artifacts = {
        artifact.key: artifact.data for artifact in prefect.read_artifacts(artifact_filter=mine)
    }
    assert set(artifacts) == {
        "progress",
        "summary",
        "data-validation",
        "forest-tree",
        "score-metrics",
    }
    assert artifacts["progress"] == 100
    assert f"{result.metrics['accuracy']:.4f}" in artifacts["score-metrics"]


def test_stages_are_reused_and_say_why_when_not(in_process_cluster, sales_csv):
    def run(**options):
        result = woodlot.run(
            build_forest_pipeline(sales_csv, cluster=in_process_cluster), **options
        )
        return result, {
            stage["name"]: stage["why"] for stage in result.stages if stage["status"] == "ran"
        }

    first, _ = run()
    repeated, ran = run()
    assert (ran, repeated.model, repeated.metrics) == ({}, first.model, first.metrics)
    extended, ran = run(set={"forest.trees": 20})
    assert ran.keys() == {"forest", "score", "export"}
    assert ran["forest"] == "trees: 12 → 20"
    assert "12 of 20 trees" in str(extended.stages[2]["notices"])
    forced, ran = run(force=True)
    assert (list(ran.values()), forced.model_digest) == (["forced"] * 5, first.model_digest)
    generate_sales(seed=1).to_csv(sales_csv, index=False)
    assert run()[1]["data"] == "sales.csv changed"


def test_a_reused_run_starts_no_cluster(cluster, sales_csv, monkeypatch):
    woodlot.run(build_forest_pipeline(sales_csv, cluster=cluster))
    monkeypatch.setattr("woodlot.compute.resources.ClusterHost", None)
    assert set(get_statuses(woodlot.run(build_forest_pipeline(sales_csv))).values()) == {"reused"}


def test_a_launch_asks_the_store_about_a_stage_once(sales_csv, monkeypatch):
    read_keys, read = [], Store.read
    monkeypatch.setattr(
        Store, "read", lambda store, key: (read_keys.append(key), read(store, key))[1]
    )
    launch = RunContext(load_pipeline(build_forest_pipeline(sales_csv, cluster="local")))
    with launch.resources as resources:
        plan = launch.get_plan()
        plan.require_fit(resources.predict_engines(plan.get_gpu_requests()), resources.get_shape())
    assert len(read_keys) == 1


def test_a_reused_stage_still_fails_on_its_warning(in_process_cluster, tmp_path):
    generate_sales().assign(shop="only one").to_csv(tmp_path / "sales.csv", index=False)
    pipeline = build_forest_pipeline(tmp_path / "sales.csv", cluster=in_process_cluster)
    notices = woodlot.run(pipeline).stages[0]["notices"]
    (code,) = [notice["code"] for notice in notices if "shop" in notice["message"]]
    with pytest.raises(woodlot.InputError, match="fail_on"):
        woodlot.run(pipeline, set=[f"data.fail_on={code}"])


def test_independent_stages_run_side_by_side_on_one_thread(prefect, tmp_path):
    def build_meeting_stage(me, other):
        return {"kind": "tests.stages:MEET", "folder": str(tmp_path), "me": me, "wait_for": other}

    stages = {"a": build_meeting_stage("a", "b"), "b": build_meeting_stage("b", "a")}
    woodlot.run({"cluster": {"workers": 1, "cores": 1}, "stages": stages})
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text() != str(os.getpid())


def test_a_transient_fault_is_retried_and_a_mistake_is_not(cluster, prefect, tmp_path):
    def run_flaky_stage(error_kind):
        stage = {
            "kind": "tests.stages:FLAKY",
            "tries": str(tmp_path / error_kind),
            "fault": error_kind,
        }
        return woodlot.run({"cluster": cluster, "stages": {"flaky": stage}})

    assert run_flaky_stage("transient").stages[0]["summary"] == "worked at last"
    with pytest.raises(woodlot.InputError, match="line 3"):
        run_flaky_stage("input")
    assert [(tmp_path / name).read_text() for name in ("transient", "input")] == ["xx", "x"]
    state = prefect.read_flow_run(get_last_run().prefect_run).state
    assert (state.name, state.message) == ("Failed", "the value on line 3 is wrong")


def test_a_failed_run_prints_the_command_that_resumes_it(cluster, sales_csv, tmp_path):
    generate_sales(12_000).to_csv(
        sales_csv, index=False
    )  # Too long for its labels to be known early.
    pipeline = build_forest_pipeline(sales_csv, cluster=cluster, positive="maybe")
    path = write_pipeline(tmp_path, pipeline)
    failure = invoke_command("run", path, "--force", status=2).stderr
    assert "maybe" in failure
    write_pipeline(tmp_path, build_forest_pipeline(sales_csv, cluster=cluster, positive="yes"))
    resume = shlex.split(failure.rpartition("finished work kept: ")[2])
    assert "split    reused" in invoke_command(*resume[1:]).stderr


def test_a_secret_reaches_the_workers_and_nothing_else(prefect, store_directory):
    from prefect.blocks.system import Secret

    Secret(value="hunter2-hunter2").save("the-token", overwrite=True)
    pipeline = {
        "secrets": {"API_TOKEN": "the-token"},
        "stages": {"s": {"kind": "tests.stages:LEAKY"}},
    }
    with pytest.raises(woodlot.WoodlotError, match="refused <API_TOKEN>"):
        woodlot.run(pipeline)
    assert "API_TOKEN" not in os.environ
    seen = [
        wait_for_log(prefect, "piece 1 with <API_TOKEN>"),
        str(prefect.read_flow_run(get_last_run().prefect_run).model_dump()),
    ]
    seen += [path.read_text() for path in store_directory.rglob("*") if path.is_file()]
    assert not [text for text in seen if "hunter2" in text]


def test_a_dataframe_is_a_source_and_the_model_stands_alone(in_process_cluster, sales_csv):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    from_file = woodlot.run(pipeline)
    pipeline["stages"]["data"]["source"] = generate_sales()
    assert woodlot.run(pipeline).model_digest == from_file.model_digest
    predicted = woodlot.load_model(from_file.model).predict(generate_sales(seed=5))
    assert (predicted == generate_sales(seed=5).bought).mean() > 0.75


def test_dated_sources_follow_the_run_date_and_a_missing_day_is_named(in_process_cluster, tmp_path):
    for day in (27, 28):
        generate_sales(seed=day).to_csv(tmp_path / f"2026-02-{day}.csv", index=False)
    pipeline = build_forest_pipeline(tmp_path / "{date-2..date-1}.csv", cluster=in_process_cluster)
    assert sum(woodlot.run(pipeline, date=dt.date(2026, 3, 1)).rows.values()) == 1200
    with pytest.raises(woodlot.InputError, match=r"2026-03-01\.csv"):
        woodlot.run(pipeline, date="2026-03-02")


def test_two_runs_sharing_a_store_both_finish(cluster, sales_csv, tmp_path, store_directory):
    from tests.pipelines import run_json_command

    path = write_pipeline(tmp_path, build_forest_pipeline(sales_csv, cluster=cluster, trees=200))
    with ThreadPoolExecutor() as pool:
        first, other = pool.map(lambda _: run_json_command("run", path), range(2))
    assert (first["model"], first["metrics"]) == (other["model"], other["metrics"])
    assert {
        len(list(directory.iterdir())) for directory in (store_directory / "artifacts").iterdir()
    } == {2}


def test_a_store_can_be_moved(in_process_cluster, sales_csv, store_directory, monkeypatch):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    woodlot.run(pipeline)
    monkeypatch.setenv(
        "WOODLOT_HOME", str(store_directory.rename(store_directory.with_name("moved")))
    )
    result = woodlot.run(pipeline)
    assert set(get_statuses(result).values()) == {"reused"}
    assert Path(result.exports["treelite"]).is_file()


def test_the_typed_flows_are_called_like_functions(cluster, sales_csv, tmp_path):
    from woodlot import flows

    there = [f"cluster.address={cluster['address']}"]
    trained = flows.train(
        str(sales_csv), "amount", model="forest", trees=5, exclude=["bought"], set=there
    )
    assert trained["metrics"]["r2"] > 0.7
    out = tmp_path / "{date}.csv"
    flows.predict(
        trained["model"], str(sales_csv), str(out), ["region"], there, dt.date(2026, 1, 2)
    )
    lines = (tmp_path / "2026-01-02.csv").read_text().replace('"', "").splitlines()
    assert (lines[0], len(lines)) == ("region,prediction", 601)
    with pytest.raises(woodlot.InputError, match="amont"):
        flows.train(str(sales_csv), "amont", model="forest", set=there)


def test_a_worker_with_other_code_is_named_before_training(prefect, sales_csv):
    def go_stale():
        from woodlot.compute import probe

        probe.describe_installation.cache_clear()
        probe.woodlot.__version__ = "0.0.1"

    with start_local_cluster() as client:
        worker = min(get_workers(client))
        client.run(go_stale, workers=[worker])
        with pytest.raises(woodlot.InputError, match=rf"worker {worker} has woodlot 0\.0\.1"):
            woodlot.run(
                build_forest_pipeline(sales_csv, cluster={"address": client.scheduler.address})
            )


def test_a_run_beside_a_running_event_loop_returns_its_result_in_silence(tmp_path):
    """As in a notebook, whose cells run inside the kernel's loop."""
    script = (
        "import asyncio, woodlot\n"
        "async def cell():\n"
        "    data = {'kind': 'load', 'source': 'sample:iris'}\n"
        "    print(woodlot.run({'stages': {'data': data}}).stages[0]['status'])\n"
        "asyncio.run(cell())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_a_run_from_python_raises_its_warnings_also_when_it_is_reused(in_process_cluster, tmp_path):
    generate_sales().assign(same=1).to_csv(path := tmp_path / "same.csv", index=False)
    stages = {"data": {"kind": "load", "source": str(path), "target": "bought"}}
    for status in ("ran", "reused"):
        with pytest.warns(WoodlotWarning, match='data: Column "same"'):
            result = woodlot.run({"cluster": in_process_cluster, "stages": stages})
        assert get_statuses(result) == {"data": status}
