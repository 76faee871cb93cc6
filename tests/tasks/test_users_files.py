"""No output replaces an input, joins one, or meets another."""

import os
import shlex
import sys

import pytest

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    invoke_command,
    write_pipeline,
)
from woodlot.data.write.clashes import reject_output_clash
from woodlot.flows.planning.plan import Plan
from woodlot.flows.typed import predict
from woodlot.store.artifacts import Store
from woodlot.tasks import stage, user_code
from woodlot.tasks.kinds import read_pipeline


@pytest.fixture
def directory(tmp_path, monkeypatch):
    (tmp_path / "data/2026").mkdir(parents=True)
    generate_sales().to_csv(tmp_path / "data/2026/sales.csv", index=False)
    (tmp_path / "link.csv").symlink_to("data/2026/sales.csv")
    (tmp_path / "linked").symlink_to("data")
    (tmp_path / "later.csv").symlink_to("data/new.csv")
    os.link(tmp_path / "data/2026/sales.csv", tmp_path / "hard.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "out", "expected_message"),
    [
        ("data/2026/sales.csv", "data/2026/sales.csv", "would be replaced"),
        ("data/2026/sales.csv", "link.csv", "would be replaced"),
        ("link.csv", "linked/2026/../2026/sales.csv", "would be replaced"),
        ("data", "hard.csv", "would be replaced"),
        ("data", "data/scores.csv", "the next time"),
        ("data", "linked/new/scores.parquet", "the next time"),
        ("data", "later.csv", "the next time"),
        ("data/*/*.csv", "data/2027/scores.csv", "the next time"),
        ("data/**/s*.csv", "data/scores.csv", "the next time"),
        ("data/20*", "data/2026/more/scores.csv", "the next time"),
    ],
)
def test_an_output_among_the_inputs_is_refused_before_anything_runs(
    directory, source, out, expected_message
):
    pipeline = build_forest_pipeline(source)
    pipeline["stages"]["predict"] = {
        "kind": "predict",
        "model": "forest",
        "table": "split.test",
        "out": out,
    }
    with pytest.raises(woodlot.InputError, match=expected_message):
        Plan(read_pipeline(pipeline), Store.get_default())


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("data/2026/sales.csv", "data/2026/scores.csv"),
        ("data", "data2/scores.csv"),
        ("data", "data/_scores/a.csv"),
        ("data/*/*.csv", "data/2026/scores.parquet"),
        ("data/*/*.csv", "data/scores.csv"),
        ("gs://bucket/in/*.csv", "gs://bucket/out/a.csv"),
        ("sample:iris", "iris.csv"),
    ],
)
def test_an_output_that_no_source_reaches_is_allowed(directory, source, out):
    assert reject_output_clash(out, [source]) is None


def test_a_bucket_is_guarded_as_a_directory_is():
    with pytest.raises(woodlot.InputError, match="the next time"):
        reject_output_clash("gs://bucket/in/scores.csv", ["gs://bucket/in"])


def test_exports_may_not_join_a_source_or_replace_each_other(directory):
    pipeline = build_forest_pipeline("data")
    pipeline["stages"]["export"]["out"] = "data/exports"
    with pytest.raises(woodlot.InputError, match="the next time"):
        Plan(read_pipeline(pipeline), Store.get_default())
    pipeline["stages"]["export"]["out"] = "out"
    pipeline["stages"]["again"] = pipeline["stages"]["export"]
    with pytest.raises(woodlot.InputError, match='"export" and "again" both write'):
        Plan(read_pipeline(pipeline), Store.get_default())


def test_commands_and_single_stages_keep_their_inputs(directory, prefect):
    before = (directory / "link.csv").read_bytes()
    split = stage("split", table=stage("load", source="data", target="bought"))
    forest = stage("forest", train=split["train"], trees=2)
    with pytest.raises(woodlot.InputError, match="would be replaced"):
        stage("predict", model=forest, table=split["test"], out="link.csv")
    for arguments in (
        ("predict", forest.folder, "data", "--out", "hard.csv"),
        ("tree", forest.folder, "--data", "data/2026/sales.csv", "--svg", "link.csv"),
        ("tree", forest.folder, "--svg", f"{forest.folder}/trees.bin"),
        ("init", "link.csv", "--target", "bought", "--out", "hard.csv", "--force"),
    ):
        assert "would be replaced" in invoke_command(*arguments, status=2).stderr
    assert (directory / "link.csv").read_bytes() == before


def test_two_runs_of_the_predict_form_keep_both_their_files(directory, cluster):
    frame = generate_sales()
    woodlot.ForestRegressor(2).fit(frame[["visits"]], frame.amount).save("model")
    for _ in range(2):
        predict("./model", "link.csv", set=[f"cluster.address={cluster['address']}"])
    assert len(list(directory.glob("predictions/*.parquet"))) == 2


def test_a_printed_command_is_quoted_for_the_shell(directory):
    name = "my $(sales).yaml"
    output = invoke_command("init", "link.csv", "--target", "bought", "--out", name).stdout
    assert shlex.split(output.rpartition("Run it with: ")[2]) == ["woodlot", "run", name]


CHECKS = """
from woodlot.schemas.stage import Stage
from woodlot.tasks import Kind, Outcome

def run(settings, context):
    from own_rules.limits import LIMIT
    return Outcome(f"{} {{LIMIT}}")

KIND = Kind(Stage, run)
"""


def with_checks(directory, marker):
    (directory / "own_rules").mkdir(parents=True)
    (directory / "own_checks.py").write_text(CHECKS.format(marker))
    (directory / "own_rules/__init__.py").touch()
    (directory / "own_rules/limits.py").write_text("from .base import LIMIT\n")
    (directory / "own_rules/base.py").write_text("LIMIT = 1\n")
    return write_pipeline(
        directory, {"name": marker, "stages": {"check": {"kind": "own_checks:KIND"}}}
    )


@pytest.fixture
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_code, "_added_paths", [])
    yield
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def test_a_stage_has_its_own_modules_and_runs_again_when_one_changes(
    own_modules, prefect, tmp_path
):
    first, second = (with_checks(tmp_path / marker, marker) for marker in ("first", "second"))
    output = [woodlot.run(path).stages[0]["summary"] for path in (first, second)]
    assert output == ["first 1", "second 1"]
    (tmp_path / "first/unused.py").write_text("print()")
    assert get_statuses(woodlot.run(first)) == {"check": "reused"}
    (tmp_path / "first/own_rules/base.py").write_text("LIMIT = 22\n")
    assert woodlot.run(first).stages[0]["summary"] == "first 22"


def test_a_module_that_another_of_its_name_hides_is_refused(own_modules, tmp_path, monkeypatch):
    first, second = (with_checks(tmp_path / marker, marker) for marker in ("first", "second"))
    monkeypatch.syspath_prepend(first.parent)
    with pytest.raises(woodlot.InputError, match="Give yours another name"):
        read_pipeline(second)
