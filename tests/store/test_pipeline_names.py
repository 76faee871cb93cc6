"""Different files never stand in for each other."""

import datetime as dt
import shlex
import shutil
from pathlib import Path

import pytest

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    invoke_command,
    invoke_json_command,
    write_pipeline,
)
from woodlot.flows.planning import templates
from woodlot.schemas.overrides import parse_overrides
from woodlot.store import cleanup, pipelines
from woodlot.store.artifacts import Store
from woodlot.store.runs import Run, Runs, generate_run_id
from woodlot.tasks.kinds import read_pipeline

FORMAT_1 = Path(__file__).parents[1] / "release/format1"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_training(source):
    return templates.build_training_template(
        source, {"target": "bought", "exclude": ["amount"]}
    ).document


def record(source, model, *assignments, day=1, old=False):
    """Of a completed run. An `old` one has no origin, as in format 1."""
    read = read_pipeline(source, parse_overrides(assignments), dt.date(2026, 1, day))
    run = Run(generate_run_id(), read.name, read.to_resolved_dict(), "", [], status="completed")
    run.result, run.origin = {"model": model, "model_digest": ""}, None if old else read.origin
    Runs(Store.get_default()).begin(run)
    return run


def find_latest(text):
    return pipelines.find_latest_model(Runs(Store.get_default()), text)[0]


def list_suggestions(text):
    with pytest.raises(woodlot.InputError, match="Write one of these") as raised:
        find_latest(text)
    return [shlex.split(line)[0] for line in str(raised.value).splitlines()[1:]]


@pytest.mark.parametrize(
    ("name", "sources"),
    [("sales", ["sales.eu.csv", "sales.us.csv"]), ("train", ["my a/train.csv", "b/train.csv"])],
)
def test_sources_of_one_name_stay_apart(name, sources):
    record(build_training(sources[0]), "first")
    assert find_latest(name) == "first"
    for _ in range(2):
        record(build_training(sources[1]), "second")
    assert list_suggestions(name) == [f"{source}@latest" for source in reversed(sources)]
    assert len(cleanup.clean(Store.get_default(), keep=1)) == 1
    assert [find_latest(source) for source in sources] == ["first", "second"]
    assert [run["pipeline"] for run in invoke_json_command("runs", sources[0])["runs"]] == sources[
        :1
    ]
    invoke_command("clean", sources[0], "--keep", 0)
    assert find_latest(name) == "second"


def test_files_that_init_wrote_in_two_directories_stay_apart(tmp_path):
    for directory in "ab":
        (tmp_path / directory).mkdir()
        generate_sales(60).to_csv(f"{directory}/train.csv", index=False)
    invoke_command("init", "train.csv", "--target", "bought", cwd="a")
    shutil.copy("a/pipeline.yaml", "b")
    first, _ = (record(f"{directory}/pipeline.yaml", directory) for directory in "ab")
    record(Runs(Store.get_default()).get_pipeline_path(first.id), "a, repeated")
    assert list_suggestions("train") == ["a/pipeline.yaml@latest", "b/pipeline.yaml@latest"]
    assert find_latest("a/pipeline.yaml") == "a, repeated"


def test_a_stored_pipeline_that_has_changed_is_not_run():
    stored = Path(
        Runs(Store.get_default()).get_pipeline_path(record(build_training("a.csv"), "model").id)
    )
    stored.write_text(stored.read_text().replace("bought", "price"))
    with pytest.raises(woodlot.InputError, match="would not repeat that run"):
        read_pipeline(stored)


def test_pipelines_that_share_a_name_and_a_source_can_each_be_named():
    record(build_training("a/x.csv"), "a")
    record(build_training(["a/x.csv", "more.csv"]), "both")
    record(build_training("b/x.csv"), "named", "name=x")
    record(templates.build_prediction_template("x@latest", "a/x.csv", "out.csv").document, "scored")
    labels = [suggestion.removesuffix("@latest") for suggestion in list_suggestions("x")]
    assert [find_latest(label) for label in labels] == ["named", "both", "a"]


def test_a_dated_source_or_a_given_name_is_one_pipeline():
    for day in (1, 2):
        record(build_training("in/{date:%Y/%m/%d}/sales.csv"), f"day {day}", day=day, old=day == 1)
        record(build_training(f"{day}/x.csv"), f"file {day}", "name=monthly")
    record(build_training("in/{date-7..date-1}/sales.csv"), "day 3", day=3)
    assert (find_latest("sales"), find_latest("monthly")) == ("day 3", "file 2")


def test_a_project_keeps_its_pipelines_when_it_is_moved(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/sales.csv").touch()
    for directory in ("old", "new"):
        monkeypatch.setenv("WOODLOT_HOME", f"{directory}/.woodlot")
        record(build_training(f"{directory}/sales.csv"), directory)
        assert find_latest("sales") == directory
        shutil.move(directory, tmp_path / f"{'new' if directory == 'old' else 'gone'}")


def test_runs_of_format_1_keep_their_names_and_their_models(store_directory):
    shutil.copytree(FORMAT_1 / "store", store_directory)
    assert woodlot.load_model("shop@latest").digest
    record(build_training("sales.eu.csv"), "eu", old=True)
    record(build_training("sales.us.csv"), "us", old=True)
    assert find_latest("sales") == "us"
    assert not [
        entry for entry in cleanup.clean(Store.get_default(), keep=1) if entry.description == "run"
    ]
    record(build_training("sales.us.csv"), "us again")
    assert list_suggestions("sales") == ["sales.us.csv@latest", "sales.eu.csv@latest"]


def test_each_file_has_its_own_why_and_its_own_model(in_process_cluster, tmp_path):
    results = []
    for seed, directory in enumerate("ab"):
        (tmp_path / directory).mkdir()
        generate_sales(seed=seed).to_csv(f"{directory}/sales.csv", index=False)
        pipeline = build_forest_pipeline("sales.csv", cluster=in_process_cluster, trees=2)
        results.append(woodlot.run(write_pipeline(directory, pipeline)))
    assert results[1].stages[0]["why"] == "first run"
    assert woodlot.load_model("a/pipeline.yaml@latest").digest == results[0].model_digest


def test_a_pipeline_file_can_name_a_model_by_its_source():
    pipeline = build_forest_pipeline("data.csv")
    pipeline["stages"]["score"]["model"] = "data.csv@latest"
    assert read_pipeline(pipeline).get_upstream_stages("score") == {"split"}
