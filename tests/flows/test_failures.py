"""Processes really die here, and disks really fill."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import cloudpickle
import psutil
import pytest
from distributed import SchedulerPlugin

import woodlot
from tests.pipelines import (
    BIN,
    FOREST_MODULES,
    ROOT,
    build_forest_pipeline,
    build_python_path,
    generate_sales,
    invoke_json_command,
    mark_long,
    run_command,
    start_local_cluster,
    wait_until,
    write_pipeline,
)
from woodlot.compute.clusters.connection import Connection
from woodlot.schemas.cluster import Cluster
from woodlot.store.artifacts import Store
from woodlot.store.runs import Runs

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Killer(SchedulerPlugin):
    """Once in each stage, kills the worker that runs the stage's own task, or the other one."""

    name = "killer"

    def __init__(self, kills_stage_worker):
        self.kills_stage_worker, self.hit = kills_stage_worker, set()

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory" and not key.startswith("stage-"):
            self.strike()  # Midway: one piece of the stage's work is done.

    def log_event(self, topic, message):
        if topic == "worker-client" and len(self.hit) == 4:
            self.strike()  # The export has no pieces, so as it begins.

    def strike(self):
        tasks = self.scheduler.tasks.values()
        stage = next((t for t in tasks if t.key.startswith("stage-") and t.processing_on), None)
        if stage is None or stage.key in self.hit:
            return
        workers = self.scheduler.workers.values()
        victims = [
            worker
            for worker in workers
            if (worker is stage.processing_on) == self.kills_stage_worker
        ]
        if victims:
            self.hit.add(stage.key)
            os.kill(victims[0].pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "kills_stage_worker", [True, mark_long(False)], ids=["the stage's own worker", "another worker"]
)
def test_forest_is_identical_after_a_worker_dies_in_every_stage(
    kills_stage_worker, cluster, sales_csv, monkeypatch, tmp_path
):
    undisturbed = woodlot.run(build_forest_pipeline(sales_csv, cluster=cluster))
    monkeypatch.setenv("WOODLOT_HOME", str(tmp_path / "other"))
    with start_local_cluster(preload=FOREST_MODULES) as client:
        client.register_plugin(Killer(kills_stage_worker))
        pipeline = build_forest_pipeline(
            sales_csv, cluster={"address": client.scheduler.address, "workers": 2}
        )
        export = pipeline["stages"].pop("export")
        woodlot.run(pipeline)
        pipeline["stages"]["export"] = export
        result = woodlot.run(pipeline)
        hit = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["killer"].hit)
    assert len(hit) == 5
    assert (result.model_digest, result.metrics) == (undisturbed.model_digest, undisturbed.metrics)
    assert (
        Path(result.exports["treelite"]).read_bytes()
        == Path(undisturbed.exports["treelite"]).read_bytes()
    )


def build_blocking_pipeline(directory, cluster=None):
    stage = {
        "kind": "tests.stages:MEET",
        "folder": str(directory),
        "me": "pid",
        "wait_for": "never",
    }
    return {"cluster": cluster or "local", "stages": {"wait": stage}}


def test_a_killed_scheduler_ends_the_run_with_a_message(prefect, tmp_path):
    def kill_scheduler():
        wait_until((tmp_path / "pid").exists)
        worker = psutil.Process(int((tmp_path / "pid").read_text()))
        host = next(parent for parent in worker.parents() if parent.ppid() == os.getpid())
        host.kill()

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_scheduler)
        with pytest.raises(woodlot.WoodlotError, match="connection to the Dask scheduler was lost"):
            woodlot.run(build_blocking_pipeline(tmp_path, {"workers": 1}))
        killed.result()


def test_a_run_with_no_worker_left_fails_and_says_so(prefect, tmp_path):
    async def drop(dask_scheduler):
        for address in list(dask_scheduler.workers):
            await dask_scheduler.remove_worker(address, close=False, stimulus_id="dropped")

    with start_local_cluster(workers=1) as client, ThreadPoolExecutor() as pool:

        def lose_for_good():
            wait_until((tmp_path / "pid").exists)
            # Frozen and not killed, since its nanny would start another.
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGSTOP)
            client.run_on_scheduler(drop)

        lost = pool.submit(lose_for_good)
        where = {"address": client.scheduler.address, "lost_timeout": 2}
        with pytest.raises(woodlot.WoodlotError, match="no worker for 2 s"):
            woodlot.run(build_blocking_pipeline(tmp_path, where))
        lost.result()


def test_a_cluster_that_takes_no_work_is_blamed_on_memory_only_when_it_is_paused():
    def become(status, dask_scheduler):
        for worker in dask_scheduler.workers.values():
            dask_scheduler.handle_worker_status_change(status, worker, "test")

    def get_connection_error():
        try:
            connection.check_alive()
        except woodlot.WoodlotError as error:
            return str(error)

    with start_local_cluster(workers=1) as client:
        connection = Connection(Cluster(address=client.scheduler.address, lost_timeout=0.1))
        with closing(connection):
            client.run_on_scheduler(become, "paused")
            assert "all its workers paused for lack of memory" in wait_until(get_connection_error)
            client.run_on_scheduler(become, "closing_gracefully")
            assert "has had no worker" in wait_until(get_connection_error)
            client.run_on_scheduler(become, "running")
            assert get_connection_error() is None


def start_run(path, **env):
    return psutil.Popen(
        [BIN / "woodlot", "run", path],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": build_python_path(ROOT), **env},
        start_new_session=True,
    )


def assert_all_end(family):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(is_alive, family)), 20, "the end of every process")


def test_ctrl_c_leaves_no_process_and_no_traceback(tmp_path):
    run = start_run(write_pipeline(tmp_path, build_blocking_pipeline(tmp_path)))
    wait_until((tmp_path / "pid").exists, 240)
    family = run.children(recursive=True)
    assert any("flows.server.process" in " ".join(child.cmdline()) for child in family)
    os.killpg(run.pid, signal.SIGINT)
    stderr = run.communicate(timeout=60)[1]
    assert (run.returncode, stderr.splitlines()) == (
        130,
        [f"Stopped. To resume, with finished work kept: woodlot run {tmp_path}/pipeline.yaml"],
    )
    assert_all_end(family)
    assert Runs(Store.get_default()).find("last").state == "stopped"


def test_a_killed_run_keeps_its_trees_and_resumes_to_the_same_forest(
    cluster, tmp_path, store_directory, monkeypatch
):
    generate_sales(40_000).to_parquet(tmp_path / "sales.parquet")
    pipeline = build_forest_pipeline(tmp_path / "sales.parquet", "amount", trees=400, max_depth=10)
    del pipeline["stages"]["export"]
    path = write_pipeline(tmp_path, pipeline)
    run = start_run(path)
    wait_until(
        lambda: any(store_directory.glob("cache/trees*/[!.]*")), 240, "a first batch of trees"
    )
    family = run.children(recursive=True)
    run.kill()
    run.communicate()
    assert_all_end(family)
    assert Runs(Store.get_default()).find("last").state == "killed"

    there = ("--set", f"cluster.address={cluster['address']}")
    resumed = invoke_json_command("run", path, *there)
    forest = resumed["stages"][2]
    assert forest["status"] == "ran"
    assert "of 400 trees come from an earlier run" in str(forest["notices"])
    monkeypatch.setenv("WOODLOT_HOME", str(tmp_path / "fresh"))
    fresh = invoke_json_command("run", path, *there)
    assert resumed["model_digest"] == fresh["model_digest"]


@pytest.fixture
def small_disk(tmp_path):
    directory = tmp_path / "small"
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", directory]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_a_full_disk_is_a_clear_error_and_leaves_no_half_artifact(
    cluster, small_disk, tmp_path, monkeypatch
):
    generate_sales(10_000).to_csv(tmp_path / "sales.csv", index=False)
    path = write_pipeline(
        tmp_path, build_forest_pipeline(tmp_path / "sales.csv", "amount", cluster, trees=100)
    )
    monkeypatch.setenv("WOODLOT_HOME", str(small_disk))
    assert "The disk is full" in run_command("run", path, status=1).stderr
    artifacts = list((small_disk / "artifacts").iterdir())
    assert sorted(artifact.name.partition("-")[0] for artifact in artifacts) == ["load", "split"]
    assert all((artifact / "manifest.json").exists() for artifact in artifacts)
    assert not list(small_disk.rglob("*.tmp"))
    subprocess.run(["mount", "-o", "remount,size=500m", small_disk], check=True)
    assert invoke_json_command("run", path)["metrics"]["r2"] > 0.8
