"""Pipelines on the CUDA engine: under the emulator, and on a real GPU with `make test-gpu`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import woodlot
from tests.compute.machines import build_uuid, describe_gpu
from tests.emulator.fixtures import SITE
from tests.pipelines import (
    FOREST_MODULES,
    ROOT,
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    invoke_command,
    mark_long,
    run_command,
    run_json_command,
    start_local_cluster,
    wait_until,
    write_pipeline,
)
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.compute.gpu import engine, leases
from woodlot.compute.gpu.speeds import read_speeds
from woodlot.compute.resources import GpuRequest, Resources
from woodlot.compute.workers import get_workers
from woodlot.data.table import Table
from woodlot.errors import GpuError
from woodlot.executor import ThreadExecutor
from woodlot.forest import cost_model
from woodlot.forest.training import ForestLearner
from woodlot.models.evaluation import evaluate
from woodlot.schemas.cluster import Cluster, Gpus
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.store.artifacts import Store
from woodlot.tasks.cuda import CUDA, run_self_check

emulated = pytest.mark.emulated
BINS, GROWS, VOTES = "bin_values", "split_nodes", "vote"
"""A kernel that each kind of work must launch."""
CPU_ONLY = ["forest.engine=cpu"]


class Launches:
    """The emulator's log of kernels."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def build_environment(self):
        site = [str(SITE), os.environ.get("PYTHONPATH")]
        return {"PYTHONPATH": os.pathsep.join(filter(None, site)), "EMULATOR_LOG": str(self.path)}

    def take(self):
        """Since the last call: each launch's process, GPU and kernel."""
        lines = [line.split() for line in self.path.read_text().splitlines()]
        self.path.write_text("")
        return [
            (int(fields[0]), fields[1].split(",")[0], fields[-1])
            for fields in lines
            if len(fields) > 1
        ]


def find_gpus_running(launches, work):
    return {gpu for _, gpu, kernel in launches if kernel == work}


@pytest.fixture
def launches(machine, tmp_path, monkeypatch):
    """Child processes find two emulated GPUs."""
    machine(describe_gpu(0), describe_gpu(1))
    log = Launches(tmp_path / "launches")
    for name, value in log.build_environment().items():
        monkeypatch.setenv(name, value)
    return log


@pytest.fixture(scope="module")
def mixed_cluster(driver_folder, tmp_path_factory):
    """Two workers with an emulated GPU each, past its self-check, and one worker with none."""
    directory = tmp_path_factory.mktemp("mixed")
    (directory / "gpus").write_text(describe_gpu(0) + describe_gpu(1))
    log = Launches(directory / "launches")
    driver = {"LD_LIBRARY_PATH": str(driver_folder), "STAND_IN_GPUS": str(directory / "gpus")}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (log.build_environment() | driver).items():
            patch.setenv(name, value)
        with start_local_cluster(workers=3, preload=FOREST_MODULES) as client:
            patch.undo()
            for worker, gpu in zip(
                get_workers(client), ("", build_uuid(0), build_uuid(1)), strict=True
            ):
                worker_environment = {"CUDA_VISIBLE_DEVICES": gpu}
                client.run(
                    lambda worker_environment=worker_environment: os.environ.update(
                        worker_environment
                    ),
                    workers=[worker],
                )
            assert DaskExecutor(client).select_gpu_workers(run_self_check).workers == 2
            yield client, log


@pytest.fixture
def mixed(mixed_cluster, prefect):
    client, log = mixed_cluster
    log.take()
    return {"address": client.scheduler.address}, log


def build_full_pipeline(source, cluster, out, **forest):
    pipeline = build_forest_pipeline(source, cluster=cluster, **forest)
    stages = pipeline["stages"]
    stages["score"]["broadcast"] = "model"
    stages["by_trees"] = {**stages["score"], "broadcast": "rows"}
    stages["guess"] = {"kind": "predict", "model": "forest", "source": str(source), "out": str(out)}
    return pipeline


def extract_results(result):
    """All that the engine must not change."""
    metadata = woodlot.load_model(result["model"]).describe()
    metrics = [stage.get("metrics") for stage in result["stages"]]
    return result["model_digest"], metrics, {**metadata, "engine": None}


def get_engine(result):
    return woodlot.load_model(result["model"]).describe()["engine"]


def get_stage(result, name):
    return next(stage for stage in result["stages"] if stage["name"] == name)


def split_of(result):
    return [Table.open(f"{get_stage(result, 'split')['folder']}/{x}") for x in ("train", "test")]


@emulated
@pytest.mark.requires("dask_cuda")
def test_a_run_on_two_gpus_gives_the_cpus_results_though_a_worker_is_killed(
    cluster, launches, sales_csv, tmp_path
):
    pipeline = build_full_pipeline(
        sales_csv, "cuda", tmp_path / "gpu.csv", max_depth=5, threshold={"recall": 0.9}
    )
    path, seen = write_pipeline(tmp_path, pipeline), []

    def find_grower():
        seen.extend(launches.take())
        # The self-check grows trees too, but before any stage has run.
        if not list(tmp_path.glob("store/cache/cells-*/cells.json")):
            seen.clear()
        return running.done() or next((pid for pid, _, kernel in seen if kernel == GROWS), None)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_json_command, "run", path)
        victim = wait_until(find_grower, 300)
        assert not running.done(), running.result()
        os.kill(victim, signal.SIGKILL)
        result = running.result()
    seen += launches.take()
    assert result["engine"].startswith("CUDA, because")
    assert (
        find_gpus_running(seen, GROWS)
        == find_gpus_running(seen, VOTES)
        == {build_uuid(0), build_uuid(1)}
    )
    assert get_engine(result) == "cuda"

    on_cpu = build_full_pipeline(
        sales_csv, cluster, tmp_path / "cpu.csv", max_depth=5, threshold={"recall": 0.9}
    )
    assert extract_results(result) == extract_results(woodlot.run(on_cpu, force=True))
    assert (tmp_path / "gpu.csv").read_bytes() == (tmp_path / "cpu.csv").read_bytes()


@emulated
def test_on_a_mixed_cluster_every_step_runs_on_the_gpus(mixed_cluster, mixed, sales_csv, tmp_path):
    cluster, log = mixed
    pipeline = build_full_pipeline(
        sales_csv, cluster, tmp_path / "out.csv", target="amount", max_depth=5
    )
    on_cpu, guesses = woodlot.run(pipeline, set=CPU_ONLY), (tmp_path / "out.csv").read_bytes()
    assert not log.take()
    stages = pipeline["stages"]

    def run_stages(*names, **options):
        selected_stages = {name: stages[name] for name in ("data", "split", "forest", *names)}
        return woodlot.run(
            {**pipeline, "stages": selected_stages}, set=["forest.engine=cuda"], **options
        )

    run_stages("guess")  # The forest is the CPU's, reused.
    seen = log.take()
    assert (bool(find_gpus_running(seen, VOTES)), find_gpus_running(seen, GROWS)) == (True, set())
    assert (tmp_path / "out.csv").read_bytes() == guesses

    trained, seen = run_stages(force=True), log.take()
    assert find_gpus_running(seen, GROWS) == {build_uuid(0), build_uuid(1)}
    assert find_gpus_running(seen, BINS)
    assert find_gpus_running(seen, VOTES)
    assert (extract_results(trained)[::2], get_engine(trained)) == (
        extract_results(on_cpu)[::2],
        "cuda",
    )

    test = split_of(trained)[1]
    gpus = DaskExecutor(mixed_cluster[0]).select_gpu_workers(run_self_check)
    for broadcast in ("rows", "model"):
        assert evaluate(trained["model"], test, gpus, broadcast)["metrics"] == on_cpu["metrics"]
        assert find_gpus_running(log.take(), VOTES)


@emulated
@pytest.mark.parametrize(("first", "last"), [("cpu", "cuda"), mark_long("cuda", "cpu")])
def test_a_run_begun_on_one_engine_ends_on_the_other(mixed, first, last, sales_csv):
    cluster, log = mixed
    pipeline = build_forest_pipeline(sales_csv, cluster=cluster, max_depth=5)
    woodlot.run(pipeline, set=[f"forest.engine={first}", "forest.trees=5"])
    ended = woodlot.run(pipeline, set=[f"forest.engine={last}"])
    assert "5 of 12 trees come from an earlier run" in str(get_stage(ended, "forest")["notices"])
    assert get_engine(ended) == "cpu and cuda"
    alone = ForestLearner(Store.get_default().get_cache_directory, True).fit(
        split_of(ended)[0], ForestSettings(trees=12, max_depth=5), ThreadExecutor()
    )
    assert ended["model_digest"] == alone.digest

    log.take()
    repeated = woodlot.run(pipeline, set=[f"forest.engine={first}"])
    assert set(get_statuses(repeated).values()) == {"reused"}
    assert (repeated["engine"], log.take()) == ("none, because the training is reused", [])


@emulated
def test_cpu_workers_take_a_share_where_it_pays(mixed_cluster, mixed, sales_csv, monkeypatch):
    pipeline = build_forest_pipeline(sales_csv, cluster=mixed[0], max_depth=5)
    result = woodlot.run(pipeline, set=CPU_ONLY)
    monkeypatch.setattr(cost_model, "CORES_PER_GPU", 1)
    gpus = DaskExecutor(mixed_cluster[0]).select_gpu_workers(run_self_check)
    model = ForestLearner(Store.get_default().get_cache_directory, True).fit(
        split_of(result)[0], ForestSettings(trees=12, max_depth=5), gpus
    )
    assert (model.digest, model.facts["engine"]) == (result["model_digest"], "cpu and cuda")


@emulated
def test_two_gpus_divide_the_rows_and_boost_the_cpus_model(mixed, sales_csv):
    cluster, log = mixed
    stages = build_forest_pipeline(sales_csv)["stages"]
    boost = {"kind": "boost", "train": "data", "rounds": 3}
    pipeline = {"name": "sales", "cluster": cluster, "stages": {"data": stages["data"], "b": boost}}
    on_cpu = woodlot.run(pipeline, set=["b.engine=cpu"])
    divided = woodlot.run(pipeline, set=["b.engine=cuda", "b.workers=2"])
    metadata = woodlot.load_model(divided.model).describe()
    assert (metadata["engine"], metadata["workers"]) == ("cuda", 2)
    assert divided.model_digest == on_cpu.model_digest
    launched = log.take()
    for kernel in (BINS, "boost_build_histograms", "boost_search_splits"):
        assert find_gpus_running(launched, kernel) == {build_uuid(0), build_uuid(1)}


def search(source, cluster, name, **options):
    pipeline = build_forest_pipeline(source, cluster=cluster)
    settings = {"trees": 8, "max_depth": 5, "engine": name}
    tune = {"kind": "tune", "train": "split.train", "trials": 3, "settings": settings, **options}
    pipeline["stages"]["forest"] = tune
    return pipeline


def extract_scores(result):
    return result["model_digest"], [trial["value"] for trial in result["study"]["trials"]]


@emulated
@pytest.mark.parametrize("validation", ["out_of_bag", mark_long(0.2)])
def test_trials_spread_over_the_gpus_and_score_as_on_the_cpu(mixed, validation, sales_csv):
    cluster, log = mixed
    options = {"validation": validation, "prune": False}
    result = woodlot.run(search(sales_csv, cluster, "cuda", **options))
    seen = log.take()
    assert (
        find_gpus_running(seen, GROWS)
        == find_gpus_running(seen, VOTES)
        == {build_uuid(0), build_uuid(1)}
    )
    models = Path(Store.get_default().get_path("artifacts")).glob("*/*/model.json")
    assert {woodlot.load_model(model.parent).describe()["engine"] for model in models} == {"cuda"}
    on_cpu = woodlot.run(search(sales_csv, cluster, "cpu", **options), force=True)
    assert extract_scores(result) == extract_scores(on_cpu)


@emulated
def test_a_stored_model_predicts_on_the_gpu_that_is_asked_for(mixed, launches, sales_csv, tmp_path):
    cluster, log = mixed
    model = woodlot.run(build_forest_pipeline(sales_csv, cluster=cluster), set=CPU_ONLY)["model"]
    expected = invoke_command("predict", model, sales_csv).stdout
    assert run_command("predict", model, sales_csv, "--device", "cuda").stdout == expected
    assert find_gpus_running(launches.take(), VOTES)

    out = tmp_path / "out.csv"
    guess = {"kind": "predict", "model": model, "source": str(sales_csv), "out": str(out)}
    woodlot.run({"cluster": cluster, "stages": {"guess": guess}})
    assert not log.take()
    woodlot.run({"cluster": {**cluster, "kind": "cuda"}, "stages": {"guess": guess}})
    assert find_gpus_running(log.take(), VOTES)
    assert out.read_text() == expected


def test_a_family_with_no_gpu_code_says_that_the_cpu_predicts():
    (model,) = (ROOT / "tests/release/format1/store/artifacts").glob("linear-*/*/")
    rows = ROOT / "tests/release/format1/sales.csv"
    assert "has no GPU code" in run_command("predict", model, rows, "--device", "cuda").stderr
    assert "no device" in invoke_command("predict", model, rows, "--device", "gpu", status=2).stderr


def train_forest_as_task(address, source):
    from prefect import flow
    from prefect_dask import DaskTaskRunner

    from woodlot.tasks import stage

    @flow(task_runner=DaskTaskRunner(address=address))
    def run_user_flow():
        data = stage("load", source=str(source), target="bought")
        return stage.submit("forest", train=data, trees=6, engine="cuda").result()

    return run_user_flow()


@emulated
def test_a_single_stage_takes_the_gpus_of_its_cluster(mixed, sales_csv):
    manifest = train_forest_as_task(mixed[0]["address"], sales_csv)
    assert manifest.summary["model"]["engine"] == "cuda"
    assert find_gpus_running(mixed[1].take(), GROWS) == {build_uuid(0), build_uuid(1)}


def test_a_single_stage_never_takes_the_cpu_for_a_gpu(cluster, sales_csv):
    with pytest.raises(GpuError, match="No worker has a GPU"):
        train_forest_as_task(cluster["address"], sales_csv)


@emulated
@pytest.mark.requires("dask_cuda")
def test_devices_and_plan_show_the_self_check_and_the_gpus_memory(
    launches, machine, sales_csv, tmp_path, monkeypatch
):
    machine(describe_gpu(0))
    cache = shutil.copytree(os.environ["WOODLOT_CUDA_CACHE"], tmp_path / "cache")
    monkeypatch.setenv("WOODLOT_CUDA_CACHE", str(cache))
    actual = run_json_command("devices", "--benchmark", "--rows", "100")
    assert (actual["engine"], actual["gpus"][0]["self_check"]) == ("cuda", "passed")
    speeds = actual["gpus"][0]["core_equivalents"]
    assert set(speeds) == set(actual["cpu_seconds"]) == {"boost", "forest"}
    assert read_speeds() == {"A100": speeds}
    assert find_gpus_running(launches.take(), "boost_build_histograms") == {build_uuid(0)}
    path = write_pipeline(tmp_path, build_forest_pipeline(sales_csv, cluster="cuda"))
    heading, _, _, forest, *_ = run_command("plan", path).stdout.split("\n\n")[1].splitlines()
    assert "per GPU" in heading
    assert len([token for token in forest.split() if token in ("MB", "GB")]) == 2


@emulated
@pytest.mark.requires("dask_cuda")
def test_a_failed_self_check_sends_auto_to_the_cpu_and_stops_cuda(
    launches, machine, prefect, sales_csv, tmp_path, monkeypatch
):
    machine(describe_gpu(5))
    monkeypatch.setenv("EMULATOR_FAULT", "flush")
    output = run_command("devices").stdout
    cause = "no GPU can be used: the emulated GPU failed its self-check"
    assert "failed" in output.splitlines()[1].split()
    assert f"CPU, because {cause}" in output
    path = write_pipeline(tmp_path, build_forest_pipeline(sales_csv, cluster="cuda"))
    assert f"but {cause}" in run_command("run", path, status=1).stderr

    monkeypatch.setattr(
        engine, "find_installed_gpu_packages", lambda: frozenset(engine.GPU_PACKAGES)
    )
    with Resources(Cluster(workers=2)) as resources:
        selected = resources.acquire_engines(
            {"forest": GpuRequest("auto", CUDA, None)}, "a test", print
        )
        assert str(selected["forest"]).startswith(f"CPU, because {cause}")
        leases.acquire_lease(Gpus(), "the next run").release()
        assert len(get_workers(resources.connect().client)) == 2
    checkers = {pid for pid, *_ in launches.take()}
    assert (len(checkers), os.getpid() in checkers) == (3, False)


@pytest.mark.gpu
def test_devices_passes_the_self_check_on_the_real_driver(own_leases):
    arguments = [sys.executable, "-m", "woodlot", "devices", "--json"]
    actual = json.loads(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)
    assert (actual["engine"], actual["faults"]) == ("cuda", []), actual
    assert {gpu["self_check"] for gpu in actual["gpus"]} == {"passed"}


@pytest.mark.gpu
def test_a_pipeline_and_a_search_on_a_real_gpu_give_the_cpus_results(own_leases, tmp_path):
    source, out = tmp_path / "sales.parquet", tmp_path / "out.parquet"
    generate_sales(50_000).to_parquet(source)
    pipeline = build_full_pipeline(source, "cuda", out, trees=30)
    tune = search(source, None, "cuda", validation="out_of_bag")["stages"]["forest"]
    pipeline["stages"]["tuned"] = tune
    result = woodlot.run(pipeline)
    assert result["engine"].startswith("CUDA, because")

    (training_rows, test_table), threads = split_of(result), ThreadExecutor()
    best = {**tune["settings"], **result["study"]["best"]["settings"]}
    del best["engine"]
    for name, settings in (("tuned", best), ("forest", {"trees": 30})):
        model = woodlot.load_model(directory := get_stage(result, name)["folder"])
        on_cpu = ForestLearner(Store.get_default().get_cache_directory, True).fit(
            training_rows, ForestSettings(**settings), threads
        )
        assert (model.digest, model.facts["engine"]) == (on_cpu.digest, "cuda")
        assert model.facts["out_of_bag"] == on_cpu.facts["out_of_bag"]
        assert model.facts["importances"] == on_cpu.facts["importances"]
    assert {trial["state"] for trial in result["study"]["trials"]} <= {"complete", "pruned"}
    for name in ("score", "by_trees"):
        assert (
            get_stage(result, name)["metrics"]
            == evaluate(directory, test_table, threads)["metrics"]
        )
    assert pd.read_parquet(out).equals(model.predict_table(source).to_pandas())
