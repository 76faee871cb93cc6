"""The edit-and-run loop, with no Prefect server configured."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import psutil
import pytest

from tests.flows.test_failures import assert_all_end
from tests.pipelines import (
    BIN,
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    run_in_process,
    write_pipeline,
)
from woodlot.flows.execution.run_context import RunContext, load_pipeline
from woodlot.flows.planning.changes import ChangeWatcher
from woodlot.store.artifacts import Store
from woodlot.store.runs import Runs

COUNTING = """
from woodlot.schemas.stage import Stage
from woodlot.tasks import Kind, Outcome
import os
KIND = Kind(Stage, lambda settings, context: Outcome(f"%s in {os.getpid()}"), reusable=False)
"""


@contextmanager
def run_in_background(*arguments, **env):
    """Ended by Ctrl-C, which must leave nothing."""
    scratch = tempfile.mkdtemp()  # Short enough for a socket's path, unlike pytest's.
    process = psutil.Popen(
        [BIN / "woodlot", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "TMPDIR": scratch, **env},
        start_new_session=True,
    )
    try:
        yield process
    finally:
        family = process.children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, "Traceback" in output) == (130, False), output
    assert_all_end(family)
    os.rmdir(scratch)


def read_until(process, start):
    lines = []
    for line in process.stdout:
        if line.startswith(start):
            return "".join(lines)
        lines.append(line)
    raise AssertionError("".join(lines))


def list_children(process):
    return {child.cmdline()[3]: child.pid for child in process.children()}


def test_a_run_with_nothing_to_do_needs_no_prefect_and_is_listed(sales_csv, tmp_path):
    pipeline = build_forest_pipeline(sales_csv)
    pipeline["stages"]["export"]["out"] = str(tmp_path / "out")
    manifests = run_in_process(pipeline["stages"])
    (tmp_path / "out/model.treelite").unlink()
    script = (
        "import json, sys, psutil, woodlot; result = woodlot.run(sys.argv[1])\n"
        "heavy = {'prefect', 'distributed', 'numba', 'pandas'} & set(sys.modules)\n"
        "print(json.dumps([result, sorted(heavy), psutil.Process().cpu_times().children_user]))"
    )
    arguments = [sys.executable, "-c", script, write_pipeline(tmp_path, pipeline)]
    result, heavy, spent_by_children = json.loads(subprocess.check_output(arguments))
    assert (set(get_statuses(result).values()), heavy, spent_by_children) == ({"reused"}, [], 0)
    assert result["metrics"] == manifests["score"].summary["metrics"]
    assert (tmp_path / "out/model.treelite").exists()
    assert Runs(Store.get_default()).find(result["run"]).state == "completed"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, True),
        ({"cluster": {"workers": 1}}, False),
        ({"cluster": {"address": "tcp://127.0.0.1:1"}}, False),
        ({"rows": 1_400_000}, False),
        ({"own": {"kind": "tests.stages:LEAKY"}}, False),
    ],
)
def test_only_a_small_run_of_our_own_stages_does_without_workers(change, expected, tmp_path):
    generate_sales(change.get("rows", 100)).to_parquet(tmp_path / "sales.parquet")
    pipeline = build_forest_pipeline(tmp_path / "sales.parquet", cluster=change.get("cluster"))
    pipeline["stages"] |= {"own": change["own"]} if "own" in change else {}
    assert RunContext(load_pipeline(pipeline)).should_run_in_process({}) == expected


def test_watch_follows_the_file_its_source_and_its_modules_with_one_server(sales_csv, tmp_path):
    pipeline = build_forest_pipeline(sales_csv)
    del pipeline["stages"]["export"]
    path = write_pipeline(tmp_path, pipeline)
    with run_in_background("run", path, "--watch") as watch:
        assert "12 trees" in read_until(watch, "Watching")
        first = list_children(watch)
        assert list(first) == ["woodlot.flows.server.process"]

        path.write_text(path.read_text().replace("trees: 12", "trees: twelve"))
        assert "forest.trees" in read_until(watch, "Watching")
        path.write_text(path.read_text().replace("twelve", "13"))
        assert "trees: 12 → 13" in read_until(watch, "Watching")
        generate_sales(500).to_csv(sales_csv, index=False)
        assert "500 rows" in read_until(watch, "Watching")

        (tmp_path / "mine.py").write_text(COUNTING % "one")
        write_pipeline(tmp_path, {"stages": {"own": {"kind": "mine:KIND"}}})
        worker = read_until(watch, "Watching")
        path.write_text(path.read_text() + "\n")
        assert re.findall(r"one in \d+", worker)[0] in read_until(watch, "Watching")
        (tmp_path / "mine.py").write_text(COUNTING % "another")
        assert "another in" in read_until(watch, "Watching")
        assert first.items() < list_children(watch).items()
    runs = Runs(Store.get_default()).list_runs()[0]
    assert [(run.state, bool(run.prefect_run)) for run in runs] == [("completed", True)] * 6


def test_the_first_compilation_is_announced_and_can_be_stopped(sales_csv, tmp_path, prefect):
    arguments, cold = ("train", sales_csv, "--target", "bought"), str(tmp_path / "kernels")
    with run_in_background(*arguments, "--model", "forest", NUMBA_CACHE_DIR=cold) as train:
        assert "trees" not in read_until(train, "Compiling")


def test_watch_follows_a_series_future_file(tmp_path):
    future = tmp_path / "plan.csv"
    future.write_text("day,promo\n2025-01-01,0\n")
    series = {"kind": "series", "source": str(tmp_path / "sales.csv"), "future": str(future)}
    series |= {"time": "day", "target": "sold", "known": "promo"}
    changes = ChangeWatcher(str(tmp_path / "pipeline.yaml"))
    changes.track_pipeline(load_pipeline({"stages": {"data": series}}))
    future.write_text("day,promo\n2025-01-01,10\n")
    assert changes.wait_for_changes() == [str(future)]
