"""Exports of a reasonable size, and cleaning that grows with the store and no faster."""

import os
import re
from collections import Counter

import pytest

import woodlot
from benchmarks.clean import fill
from tests.pipelines import (
    generate_sales,
    invoke_json_command,
    write_pipeline,
)
from woodlot.flows.planning import templates
from woodlot.flows.planning.templates import TuningRequest
from woodlot.store import cleanup, files
from woodlot.store.artifacts import Store
from woodlot.tasks.kinds import read_pipeline
from woodlot.units import format_size


def test_clean_reads_each_record_a_few_times_at_most(monkeypatch):
    store, reads, read = Store.get_default(), Counter(), files.read_bytes
    fill(store, 30)
    monkeypatch.setattr(
        files, "read_bytes", lambda address: (reads.update([address]), read(address))[1]
    )
    removed = Counter(entry.description for entry in cleanup.clean(store, keep=5))
    assert removed == {"run": 25, "artifact": 25}
    assert max(reads.values()) <= 2
    assert len(store.list_artifact_keys()) == 5


@pytest.mark.parametrize(
    "pipeline",
    [
        templates.build_training_template("x.csv", {"target": "y"}).document,
        TuningRequest("x.csv", "forest", "y"),
    ],
)
def test_an_export_that_nobody_asked_for_has_a_limit(pipeline):
    read = read_pipeline(
        pipeline.build_template({}).document if isinstance(pipeline, TuningRequest) else pipeline
    )
    assert read.stages["export"].max_size == 50_000_000


def test_a_large_export_is_planned_left_out_and_made_on_request(in_process_cluster, tmp_path):
    frame = generate_sales(1200).drop(columns="amount")
    frame["bought"] = [f"class {row % 40}" for row in range(len(frame))]
    frame.to_csv(tmp_path / "many.csv", index=False)
    pipeline = templates.build_training_template(
        str(tmp_path / "many.csv"), {"target": "bought"}
    ).document
    pipeline["stages"]["forest"]["trees"] = 5
    pipeline["stages"]["export"]["max_size"] = "100kB"
    del pipeline["stages"]["score"]
    path = write_pipeline(tmp_path, pipeline | {"cluster": in_process_cluster})
    first = woodlot.run(path)
    (message,) = [notice["message"] for notice in first.stages[-1]["notices"]]
    assert (first.exports, os.listdir(first.stages[-1]["folder"])) == ({}, [])
    override = re.search(r"--set (\S+)", message)[1]
    planned = invoke_json_command("plan", path, "--set", override)["stages"][-1]["disk"]
    exported_size = os.path.getsize(woodlot.run(path, set=[override]).exports["treelite"])
    assert f"about {format_size(exported_size)}" in message
    assert exported_size / 2 < planned < 2 * exported_size
