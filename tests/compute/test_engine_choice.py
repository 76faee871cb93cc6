"""Which engine a pipeline gets, as far as that is known before any GPU is used."""

import re

import pytest

from tests.compute.machines import describe_gpu
from tests.pipelines import build_forest_pipeline, pass_for
from woodlot.compute.clusters.local import ClusterShape
from woodlot.compute.gpu import engine, speeds
from woodlot.compute.resources import Resources
from woodlot.errors import InputError
from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.planning.plan import Plan
from woodlot.schemas.overrides import parse_overrides
from woodlot.store.artifacts import Store


@pytest.fixture
def foreseen(machine, monkeypatch, sales_csv):
    """Call it with the rows that the table is to pass for, and with `--set` assignments."""
    machine(describe_gpu(0, total=8, free=8))
    monkeypatch.setattr(
        engine, "find_installed_gpu_packages", lambda: frozenset(engine.GPU_PACKAGES)
    )

    def foresee(rows, *assignments, **stages):
        pipeline = build_forest_pipeline(sales_csv, trees=100)
        pipeline["stages"] |= stages
        plan = Plan(load_pipeline(pipeline, parse_overrides(assignments)), Store.get_default())
        pass_for(plan, "forest", rows)
        resources = Resources(plan.pipeline.cluster)
        return plan, resources.predict_engines(plan.get_pending_gpu_requests(resources))

    return foresee


def extract_overrides(error):
    return re.findall(r"--set ([^\s,]+)", str(error.value))


def test_auto_keeps_a_small_job_on_the_cpu_and_never_picks_cuml(foreseen):
    assert "would not finish this job sooner" in foreseen(10_000)[1]["forest"].reason
    assert foreseen(10_000, "forest.engine=cuda")[1]["forest"].name == "cuda"
    plan, engines = foreseen(50_000_000, "forest.trees=1000")
    assert engines["forest"].name == plan.get_engine("score", engines).name == "cuda"
    assert plan.get_engine("export", engines).name == "cpu"


@pytest.mark.parametrize(("core_equivalents", "expected"), [(0.5, "cpu"), (10_000, "cuda")])
def test_auto_follows_the_gpus_measured_speed(
    foreseen, monkeypatch, tmp_path, core_equivalents, expected
):
    monkeypatch.setenv("WOODLOT_CUDA_CACHE", str(tmp_path))
    speeds.write_speeds("A100", {"forest": core_equivalents, "boost": 1 / core_equivalents})
    speeds.write_speeds("A10", {"forest": 1 / core_equivalents})
    (tmp_path / "speeds" / "damaged.json").write_text("[")
    assert foreseen(50_000_000, "forest.trees=1000")[1]["forest"].name == expected
    assert foreseen(10_000)[1]["forest"].name == "cpu"


def test_a_search_counts_all_its_trials(foreseen):
    def choose_for_trials(trials):
        return foreseen(20_000, forest={"kind": "tune", "train": "split.train", "trials": trials})

    assert [choose_for_trials(trials)[1]["forest"].name for trials in (2, 10_000)] == [
        "cpu",
        "cuda",
    ]


def test_only_cuml_has_keys_of_its_own(foreseen):
    def get_engine_keys(name):
        plan, engines = foreseen(1000, f"forest.engine={name}")
        return [plan.get_engine(stage, engines).key for stage in ("forest", "score")]

    assert get_engine_keys("cpu") == get_engine_keys("cuda") == ["cpu", "cpu"]
    assert get_engine_keys("cuml") == ["cuml", "cuml"]


@pytest.mark.parametrize(
    ("stages", "assignments"),
    [
        ({}, ["forest.bins=1000"]),
        ({"forest": {"kind": "tune", "train": "split.train"}}, []),
    ],
)
def test_a_table_too_large_for_the_gpu_is_refused_with_settings_that_fit(
    foreseen, stages, assignments
):
    plan, rows = foreseen(1000, *assignments, **stages)[0], 10**7
    while plan.estimate_gpu_memory("forest") <= 8 * 10**9:
        rows = pass_for(plan, "forest", rows * 5 // 4)

    def choose_on_cuda(*overrides):
        return foreseen(rows, "cluster=cuda", *assignments, *overrides, **stages)[1]["forest"]

    with pytest.raises(InputError, match=r"needs about .* on a GPU, and 8.0 GB is free") as error:
        choose_on_cuda()
    *smaller, on_cpu = extract_overrides(error)
    assert smaller
    assert (choose_on_cuda(*smaller).name, choose_on_cuda(on_cpu).name) == ("cuda", "cpu")
    auto = foreseen(rows, *assignments, **stages)[1]["forest"]
    assert (auto.name, "8.0 GB is free" in auto.reason) == ("cpu", True)


def test_where_no_setting_helps_the_refusal_says_to_load_less(foreseen):
    with pytest.raises(InputError, match="Load fewer rows or columns"):
        foreseen(900_000_000, "cluster=cuda")


def test_a_gpu_workers_own_memory_is_checked_too(foreseen):
    plan, engines = foreseen(50_000_000, "cluster=cuda")
    plan.require_fit(engines, ClusterShape(1, 64, 8 * 10**9))
    with pytest.raises(InputError, match="on each worker"):
        plan.require_fit({}, ClusterShape(1, 64, 8 * 10**9))
    with pytest.raises(InputError, match="on each worker"):
        plan.require_fit(engines, ClusterShape(1, 64, 10**9))
