import os
import shutil

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.browser import keep_picture, open_browser_page
from tests.compute.machines import build_uuid, describe_gpu
from tests.flows.test_failures import start_run
from tests.flows.test_running import wait_for_task_runs
from tests.pipelines import (
    generate_sales,
    invoke_command,
    invoke_json_command,
    pass_for,
    start_local_cluster,
    wait_until,
    write_pipeline,
)
from tests.report.test_report import open_report, read_captions
from woodlot.compute.clusters.local import ClusterShape
from woodlot.compute.gpu.engine import Hardware, choose_engine
from woodlot.compute.workers import get_workers
from woodlot.data.table import Table
from woodlot.executor import ThreadExecutor
from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.planning import templates
from woodlot.flows.planning.plan import Plan
from woodlot.flows.planning.templates import TuningRequest, add_search
from woodlot.store.artifacts import Store
from woodlot.tuning import study


def build_tuning_pipeline(source, cluster, model="forest", **search):
    baseline = templates.build_training_template(
        str(source), {"target": "bought", "exclude": "amount"}, model
    )
    return {**add_search(baseline, model, search).document, "cluster": cluster}


def test_a_forest_is_tuned_refitted_and_tested_once(cluster, prefect, sales_csv, store_directory):
    there = f"cluster.address={cluster['address']}"
    arguments = ("--target", "bought", "--exclude", "amount", "--set", "trees=20", "--set", there)
    result = invoke_json_command("tune", sales_csv, *arguments)
    trials, best = result["study"]["trials"], result["study"]["best"]
    assert (len(trials), trials[0]["settings"]) == (10, {})
    assert best["value"] < trials[0]["value"]
    refit = woodlot.load_model(result["model"]).describe()
    assert (refit["rows"], refit["trees"]) == (480, 20)
    assert refit["settings"]["min_samples_leaf"] == best["settings"]["min_samples_leaf"]
    assert (
        len(list(store_directory.glob("artifacts/evaluate-*")))
        == len(list(store_directory.glob("artifacts/load-*")))
        == 1
    )
    assert (
        len(list(store_directory.glob("cache/cells-*"))) == 2
    )  # Once for all trials, and once to refit.

    looks = 10 + sum(trial["state"] == "complete" for trial in trials)
    assert {"tune trial 0", "tune trial 9, first look"} <= set(
        wait_for_task_runs(prefect, 6 + looks)
    )
    with open_browser_page(1130, 2600) as page:
        assert open_report(page, result["report"]) == []
        assert {"History", "The effect of max_features", "Lineage"} <= set(read_captions(page))
        keep_picture(page.locator(".study"), "tuning.png")


def test_the_test_rows_have_no_say_in_the_search(in_process_cluster, sales_csv, tmp_path):
    def run_study(seed):
        generate_sales(100, seed).to_csv(tmp_path / "test.csv", index=False)
        load = {"target": "amount", "exclude": "bought"}
        baseline = templates.build_training_template(
            str(sales_csv), load, settings={"trees": 8}, test=str(tmp_path / "test.csv")
        )
        result = woodlot.run(
            {
                **add_search(baseline, "forest", {"trials": 4}).document,
                "cluster": in_process_cluster,
            },
            force=True,
        )
        return [
            (trial["settings"], trial["value"]) for trial in result.study["trials"]
        ], result.metrics

    (trials, metrics), (same_trials, other_metrics) = run_study(1), run_study(2)
    assert (trials == same_trials, metrics == other_metrics) == (True, False)


def test_a_linear_model_is_tuned(cluster, sales_csv):
    space = {
        "learning_rate": {"low": 0.001, "high": 0.1, "log": True},
        "batch_size": {"low": 32, "high": 128},
    }
    pipeline = build_tuning_pipeline(
        sales_csv, cluster, "linear", trials=2, space=space, metric="auc", prune=False
    )
    result = woodlot.run(pipeline, set=["tune.settings.solver=adagrad"])
    assert [trial["state"] for trial in result.study["trials"]] == ["complete"] * 2
    assert (result.study["goal"], result.metrics["auc"] > 0.85) == ("maximize", True)


def list_manifests(kind):
    store = Store.get_default()
    return [store.find(key) for key in store.list_artifact_keys() if key.startswith(f"{kind}-")]


def read_split_parts(splits, column):
    return [
        [
            Table.open(split.outputs[part_name].folder).read()[column].to_pylist()
            for part_name in split.outputs
        ]
        for split in splits
    ]


def test_folds_keep_the_splits_groups_and_are_binned_once_each(cluster, tmp_path, store_directory):
    generate_sales().assign(customer=np.arange(600) // 6).to_csv(tmp_path / "s.csv", index=False)
    arguments = ["--target", "bought", "--exclude", "amount", "--folds", 3, "--group", "customer"]
    fixed = ["trees=8", "data.id=customer", f"cluster.address={cluster['address']}"]
    arguments += [
        "--trials",
        3,
        *(argument for override in fixed for argument in ("--set", override)),
    ]
    result = invoke_json_command("tune", tmp_path / "s.csv", *arguments)
    assert result["study"]["scored_on"] == '3 folds by "customer"'
    assert len(list(store_directory.glob("cache/cells-*"))) == 3 + 1
    ((training, _),), folds = (
        read_split_parts(list_manifests("split"), "customer"),
        read_split_parts(list_manifests("fold"), "customer"),
    )
    assert sorted(row for _, test_rows in folds for row in test_rows) == training
    assert not any(set(training_rows) & set(test_rows) for training_rows, test_rows in folds)

    right = 0
    repeated = invoke_json_command("tune", tmp_path / "s.csv", *arguments, "--metric", "accuracy")
    for fold in list_manifests("fold"):
        (forest,) = [
            manifest
            for manifest in list_manifests("forest")
            if manifest.inputs["train"] == fold.outputs["train"]
            and manifest.recipe["settings"]["trees"] == 8
            and manifest.recipe["settings"]["rows_per_tree"] is None
        ]
        test_rows = Table.open(fold.outputs["test"].folder).read().to_pandas()
        right += (woodlot.load_model(forest.folder).predict(test_rows) == test_rows.bought).sum()
    assert repeated["study"]["trials"][0]["value"] == pytest.approx(right / len(training))


def test_folds_by_time_learn_only_from_the_past(in_process_cluster, tmp_path):
    days = np.random.default_rng(0).permutation(600) // 3
    generate_sales().assign(day=days).to_csv(tmp_path / "s.csv", index=False)
    pipeline = build_tuning_pipeline(
        tmp_path / "s.csv", in_process_cluster, "linear", trials=2, folds=3, prune=False
    )
    woodlot.run(pipeline, set=["split.time=day"])
    folds = read_split_parts(list_manifests("fold"), "day")
    ends = sorted(
        (max(training_rows), min(test_rows), max(test_rows)) for training_rows, test_rows in folds
    )
    assert ends == [(39, 40, 79), (79, 80, 119), (119, 120, 159)]
    generate_sales().assign(day=days // 40).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(woodlot.InputError, match="too few different times for 9 folds"):
        woodlot.run(pipeline, set=["split.time=day", "tune.folds=9"])


def test_the_typed_flow_scores_out_of_bag_and_bins_only_once(cluster, sales_csv, store_directory):
    from woodlot import flows

    fixed = ["trees=30", f"cluster.address={cluster['address']}"]
    result = flows.tune(
        str(sales_csv), "amount", trials=3, out_of_bag=True, exclude=["bought"], set=fixed
    )
    run_study = result["study"]
    assert run_study["scored_on"] == "out-of-bag rows"
    assert run_study["best"]["value"] == pytest.approx(result["metrics"]["rmse"], rel=0.25)
    assert len(list_manifests("split")) == len(list(store_directory.glob("cache/cells-*"))) == 1
    with pytest.raises(woodlot.InputError, match="needs time and horizon"):
        flows.tune(str(sales_csv), "amount", "forecaster")


def test_a_forced_study_bins_once_for_its_trials_and_trusts_no_older_cache(
    cluster, dask_client, sales_csv, store_directory
):
    def list_binning_keys():
        keys = dask_client.run_on_scheduler(
            lambda dask_scheduler: [
                str(transition[0]) for transition in dask_scheduler.transition_log
            ]
        )
        return {key for key in keys if key.startswith("store_part_statistics-")}

    pipeline = build_tuning_pipeline(sales_csv, cluster, trials=3, settings={"trees": 8})
    first = woodlot.run(pipeline)
    for cells in store_directory.glob("cache/cells-*/cells.bin"):
        (store_directory / "damaged").write_text("damaged")
        shutil.move(store_directory / "damaged", cells)
    before = list_binning_keys()
    forced = woodlot.run(pipeline, force=True)
    assert len(list_binning_keys() - before) == 2
    assert forced.study["best"]["value"] == first.study["best"]["value"]
    assert not list(store_directory.glob("cache/study-*/caches"))


@pytest.fixture
def loads(tmp_path):
    days = pd.date_range("2024-01-01", periods=300)
    frame = pd.DataFrame({"day": days, "load": 9 + np.sin(np.arange(300) * 2 * np.pi / 7)})
    frame.to_csv(tmp_path / "loads.csv", index=False)
    return str(tmp_path / "loads.csv")


QUICK = ["model=mlp", "max_epochs=4", "in_chunk_len=14", "anchor=none", "prune=false"]


@pytest.mark.requires("paddle")
def test_a_forecaster_is_tuned_without_a_backtest_of_each_trial(cluster, loads, store_directory):
    fixed = [*QUICK, "gaps=zero", "validation=0.1", f"cluster.address={cluster['address']}"]
    arguments = ["--model", "forecaster", "--time", "day", "--target", "load", "--horizon", 7]
    arguments += [
        "--trials",
        2,
        *(argument for override in fixed for argument in ("--set", override)),
    ]
    result = invoke_json_command("tune", loads, *arguments)
    assert [trial["state"] for trial in result["study"]["trials"]] == ["complete"] * 2
    assert ("mae" in result["metrics"], result["rows"]["validation"]) == (True, 30)
    assert len(list(store_directory.glob("artifacts/*/*/backtest.parquet"))) == 1


@pytest.mark.requires("paddle")
@pytest.mark.long
def test_a_forecasters_trials_take_a_worker_and_its_gpu_each(machine, prefect, loads, tmp_path):
    """Each worker has a stand-in GPU. It notes which was asked for, and trains on the CPU."""
    from woodlot import flows

    def pretend(request_log):
        from woodlot.compute import probe
        from woodlot.compute.gpu import engine
        from woodlot.forecast.paddle import runtime

        def start(gpu=None, real=runtime.start):
            if gpu:
                with open(request_log, "a") as file:
                    file.write(f"{gpu}\n")
            return real()

        runtime.start = start
        probe.find_installed_gpu_packages = lambda: frozenset(engine.GPU_PACKAGES)

    machine(describe_gpu(0), describe_gpu(1))
    with start_local_cluster(workers=2, cores=2) as client:
        client.run(pretend, tmp_path / "asked")
        for digit, worker in enumerate(get_workers(client)):
            worker_environment = {"CUDA_VISIBLE_DEVICES": build_uuid(digit)}
            client.run(
                lambda worker_environment=worker_environment: os.environ.update(worker_environment),
                workers=[worker],
            )
        fixed = [*QUICK, f"cluster.address={client.scheduler.address}"]
        out = tmp_path / "out.csv"
        result = flows.tune(
            loads, "load", "forecaster", 2, time="day", horizon=7, out=str(out), set=fixed
        )
    assert result["engine"].startswith("CUDA")
    *trials, refit = (tmp_path / "asked").read_text().split()
    assert sorted(trials) == [build_uuid(0), build_uuid(1)]
    assert refit in trials
    assert len(pd.read_csv(out)) == 7


def build_plan(request, *assignments):
    template = request.build_template({})
    overrides = template.resolve_overrides(assignments)
    return Plan(load_pipeline(template.document, overrides), Store.get_default())


@pytest.mark.parametrize(
    ("assignment", "engine"),
    [
        pytest.param("model=mlp", "cuda", marks=pytest.mark.requires("paddle")),
        ("engine=cpu", "cpu"),
        ("space.model=[mlp, nhits]", "cpu"),
    ],
)
def test_a_search_takes_a_gpu_only_if_every_trial_can(assignment, engine, loads):
    request = TuningRequest(loads, "forecaster", "load", ["day"], horizon=7)
    gpu_request = build_plan(request, assignment).get_gpu_requests()["tune"]
    hardware = Hardware(("GPU 0",), "", frozenset({"paddlepaddle-gpu"}))
    assert (
        choose_engine(
            "tune",
            gpu_request.requested_engine,
            gpu_request.requirements,
            gpu_request.unsupported_reason,
            hardware,
        ).name
        == engine
    )


@pytest.mark.parametrize(
    ("model", "assignments", "expected"),
    [
        ("linear", ["validation=out_of_bag"], "has no out-of-bag rows"),
        ("forest", ["validation=out_of_bag", "bootstrap=false"], "need bootstrap"),
        ("forest", ["validation=out_of_bag", "split.group=region"], "would be too good"),
        ("forest", ["validation=0.3", "folds=3"], "not on both"),
        ("forecaster", ["folds=3"], "cannot use folds"),
    ],
)
def test_a_way_of_scoring_that_cannot_work_is_refused(
    model, assignments, expected, sales_csv, loads
):
    request = TuningRequest(str(sales_csv), model, "bought")
    if model == "forecaster":
        request = TuningRequest(loads, model, "load", ["day"], horizon=7)
    with pytest.raises(woodlot.InputError, match=expected):
        build_plan(request, *assignments)


def test_fail_on_takes_the_warnings_of_the_search_and_of_what_it_tunes(sales_csv):
    request = TuningRequest(str(sales_csv), "linear", "bought")
    assert "tune" in build_plan(request, "tune.fail_on=[failed_trial, not_converged]").prepared
    with pytest.raises(woodlot.InputError, match='Did you mean "failed_trial"'):
        build_plan(request, "tune.fail_on=failed_trials")
    with pytest.raises(woodlot.InputError, match='no warning "threshold_goal"'):
        build_plan(request, "tune.fail_on=threshold_goal")


def test_an_option_of_another_family_is_refused():
    with pytest.raises(woodlot.InputError, match="no use for horizon"):
        TuningRequest("sample:iris", "forest", "species", horizon=7).build_template({})


def test_a_search_too_large_for_the_workers_is_refused_with_a_setting_that_fits(sales_csv):
    def require_fit(*assignments):
        plan = build_plan(TuningRequest(str(sales_csv), "forest", "bought"), *assignments)
        pass_for(plan, "tune", 50_000_000)
        plan.require_fit({}, ClusterShape(1, 4, 2 * 10**9))

    with pytest.raises(woodlot.InputError, match=r"tune\.settings\.rows_per_tree=") as refusal:
        require_fit()
    require_fit(str(refusal.value).partition("--set ")[2].partition(",")[0])


def build_custom_study(tmp_path, space, **search):
    stage = {"kind": "tune", "model": "tests.stages:PARABOLA", "metric": "loss", "goal": "minimize"}
    settings = {"log": str(tmp_path / "log"), **search.pop("settings", {})}
    return {"stages": {"tune": {**stage, "settings": settings, "space": space, **search}}}


def test_a_failed_trial_is_recorded_and_the_rest_go_on(cluster, tmp_path):
    space = {"x": {"low": 0.0, "high": 4.0}, "shape": ["steep", "broken"]}
    result = woodlot.run({**build_custom_study(tmp_path, space), "cluster": cluster})
    failed = [trial for trial in result.study["trials"] if trial["state"] == "failed"]
    assert {trial["error"] for trial in failed} == {"this shape diverges"}
    assert result.metrics["loss"] == result.study["best"]["value"] < 1
    assert result.stages[0]["notices"][0]["code"] == "failed_trial"


def test_a_study_in_which_all_failed_is_tried_again(cluster, tmp_path):
    space = {"x": {"low": 0.0, "high": 4.0}}
    pipeline = build_custom_study(tmp_path, space, trials=2, settings={"shape": "broken"})
    for _ in range(2):
        with pytest.raises(woodlot.InputError, match="No trial finished. Trial 0: this shape"):
            woodlot.run({**pipeline, "cluster": cluster})
    assert len((tmp_path / "log").read_text().splitlines()) == 4


def test_a_killed_study_resumes_without_repeating_finished_trials(cluster, tmp_path):
    pipeline = build_custom_study(
        tmp_path, {"x": {"low": 0.0, "high": 4.0}}, trials=7, parallel=1, settings={"stall_at": 5}
    )
    log, run = tmp_path / "log", start_run(write_pipeline(tmp_path, pipeline))
    wait_until(lambda: log.exists() and len(log.read_text().splitlines()) == 5)
    run.kill()
    run.communicate()
    assert len(woodlot.run({**pipeline, "cluster": cluster}).study["trials"]) == 7
    begun = log.read_text().splitlines()
    assert begun[5] == begun[4]  # The one that was cut short; then two more, and the refit.
    assert (len(begun), len(set(begun))) == (9, 7)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("space.max_dept={low: 2, high: 9}", 'Did you mean "max_depth"?'),
        ("space.max_depth={low: 0, high: 9}", "max_depth: it should be greater than or equal to 1"),
        ("metric=rmse", "Choose from: log_loss"),
        ("group=regoin", 'Did you mean "region"?'),
        ("validation=5", "for folds, write folds: 5"),
    ],
)
def test_a_faulty_search_is_refused_before_it_starts(setting, expected, sales_csv):
    assert (
        expected
        in invoke_command(
            "tune", sales_csv, "--target", "bought", "--set", setting, status=2
        ).stderr
    )


def test_a_goal_that_would_choose_the_worst_trial_is_refused(sales_csv):
    request = TuningRequest([str(sales_csv)], "linear", "bought")
    build_plan(request, "goal=maximize", "metric=auc")
    with pytest.raises(woodlot.InputError, match="log_loss, so goal: maximize would choose"):
        build_plan(request, "goal=maximize")


def test_a_first_look_does_not_fail_for_being_brief(in_process_cluster, sales_csv):
    settings = {"solver": "gd", "tolerance": 1e-4, "fail_on": ["not_converged"]}
    result = woodlot.run(
        build_tuning_pipeline(sales_csv, in_process_cluster, "linear", trials=1, settings=settings)
    )
    assert result.study["best"]["state"] == "complete"


def test_fail_on_holds_for_the_refit_too(sales_csv, monkeypatch):
    def search(*_):  # A trial that passes, though its refit will not.
        return [study.Trial(0, {}, value=0.5)]

    settings = {"solver": "gd", "epochs": 2, "fail_on": ["not_converged"]}
    plan = Plan(
        load_pipeline(build_tuning_pipeline(sales_csv, "local", "linear", settings=settings)),
        Store.get_default(),
    )
    monkeypatch.setattr(study, "run_search", search)
    manifests = {}
    for name in ("data", "split"):
        manifests[name] = plan.create_job(name, manifests, {}, "run").execute(ThreadExecutor(1))
    with pytest.raises(woodlot.WoodlotError, match="still falling after 2 epochs"):
        plan.create_job("tune", manifests, {}, "run").execute(ThreadExecutor(1))
