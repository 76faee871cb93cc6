"""Damage is found where a file is read, and what can be made again is."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    get_statuses,
    invoke_command,
    invoke_json_command,
)
from tests.store.damage import WAYS, damage_file
from woodlot import notices
from woodlot.data import parts
from woodlot.data.load.frames import stage_frame
from woodlot.data.table import Table
from woodlot.errors import DamageError
from woodlot.executor import ThreadExecutor
from woodlot.forest.training import ForestLearner
from woodlot.linear.server import Context
from woodlot.linear.solvers.checkpoints import Checkpoints
from woodlot.linear.storage import arrays
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.schemas.stages.tune import Range, Tune
from woodlot.store import checksums, cleanup, documents, files, integrity, inventory
from woodlot.store.artifacts import Manifest, Store
from woodlot.store.registry import Registry
from woodlot.store.runs import Runs
from woodlot.tasks import stage
from woodlot.tasks.stages.delivery import copy_to_output
from woodlot.trees import training_cache
from woodlot.tuning import study

KEY = f"own-{'a' * 20}"


def create_artifact(store, content=b"x" * 2**21):
    with store.begin_attempt(KEY) as directory:
        files.write_bytes(f"{directory}/deep/blob", content)
        manifest = Manifest(KEY, "own", directory, {}, {}, {}, "", {}, [], "run", "own", 0)
        return integrity.publish_artifact(store, manifest, False, map)


@pytest.fixture
def reads(monkeypatch):
    """The files that are read for their checksums, with every artifact counting as large."""
    read, checksum = [], checksums.compute_checksum
    monkeypatch.setattr(inventory, "_ALWAYS_READ_BYTES", 0)
    monkeypatch.setattr(
        checksums,
        "compute_checksum",
        lambda *arguments: (read.append(arguments[0]), checksum(*arguments))[1],
    )
    return read


@pytest.mark.parametrize("way", WAYS)
def test_a_damaged_artifact_of_any_kind_is_repaired_in_its_own_directory(way, reads):
    store = Store.get_default()
    first = create_artifact(store)
    damage_file(f"{first.folder}/deep/blob", way)
    assert "damaged: deep/blob" in integrity.check_artifact(store, KEY)[1]
    assert create_artifact(store).folder == first.folder
    assert Path(first.folder, "deep/blob").read_bytes() == b"x" * 2**21
    assert integrity.check_artifact(store, KEY)[1] == ""


def test_reuse_reads_no_large_file_and_a_moved_store_only_once(reads, store_directory, tmp_path):
    create_artifact(Store.get_default())
    reads.clear()
    assert (integrity.check_artifact(Store.get_default(), KEY)[1], reads) == ("", [])
    moved = Store(str(shutil.copytree(store_directory, tmp_path / "moved")))
    assert [integrity.check_artifact(moved, KEY)[1] for _ in range(3)] == [""] * 3
    assert len(reads) == 1


def test_cloud_storage_is_checked_by_its_listing(storage, reads):
    store = Store("gs://bucket/checked")
    blob = f"{create_artifact(store, b'right').folder}/deep/blob"
    assert (integrity.check_artifact(store, KEY)[1], reads) == ("", [])
    files.write_bytes(blob, b"wrong")
    assert "does not match" in integrity.check_artifact(store, KEY)[1]


def test_a_manifest_appears_only_after_its_files_are_on_disk(monkeypatch, store_directory):
    events, link = [], os.link
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.readlink(f"/proc/self/fd/{fd}")))
    monkeypatch.setattr(os, "link", lambda *ends: (events.append("published"), link(*ends)))
    directory = create_artifact(Store.get_default()).folder
    before = events[: events.index("published")]
    assert {f"{directory}/deep/blob", f"{directory}/deep", directory} <= set(before)
    assert ".manifest.json." in before[-1]
    assert events[-1] == os.path.dirname(directory)


def test_a_damaged_copy_of_a_data_frame_is_written_again(tmp_path):
    path = Path(stage_frame(generate_sales(), str(tmp_path)))
    intact_bytes = path.read_bytes()
    damage_file(path)
    assert Path(stage_frame(generate_sales(), str(tmp_path))).read_bytes() == intact_bytes


def test_a_document_is_checked_by_its_values(tmp_path):
    path = tmp_path / "one.json"
    documents.write(str(path), 1, {"rate": 0.25, "by": {1: ("é", float("inf"))}})
    path.write_text(json.dumps(json.loads(path.read_text())))
    assert documents.read(str(path), 1)["rate"] == 0.25
    path.write_text(path.read_text().replace("0.25", "0.35"))
    with pytest.raises(DamageError, match="does not match its checksum"):
        documents.read(str(path), 1)


def test_a_part_is_checked_in_the_columns_that_are_read(tmp_path):
    path, run_study = tmp_path / "part.parquet", np.arange(1.0, 50_000)
    parts.write(str(path), pa.table({"a": run_study, "b": run_study}))
    with open(path, "r+b") as file:
        file.seek(100_000)
        file.write(bytes(4096))
    assert np.array_equal(parts.read(str(path), ["b"])["b"], run_study)
    with pytest.raises(DamageError, match="part.parquet is damaged"):
        parts.read(str(path), ["a"])


@pytest.mark.parametrize("name", ["cells-*/cells.bin", "cells-*/cells.json", "trees-*/trees-0-*"])
def test_a_damaged_cache_gives_the_same_forest_and_that_is_said(name, split, store_directory):
    table, cache = Table.open(split["train"].folder), Store.get_default().get_cache_directory

    def train_digest(trees, force=False):
        settings = ForestSettings(trees=trees)
        return ForestLearner(cache, force).fit(table, settings, ThreadExecutor(1)).digest

    train_digest(2)
    damage_file(next(store_directory.glob(f"cache/{name}")))
    with notices.collect() as reported:
        actual = train_digest(4)
    assert "damaged" in [notice.code for notice in reported]
    assert actual == train_digest(4, force=True)


def test_cells_that_change_under_their_reader_are_refused(split, store_directory):
    stage("forest", train=split["train"], trees=1)
    (cells,) = store_directory.glob("cache/cells-*")
    with pytest.raises(DamageError, match="cells.bin"), training_cache.use_training_set(str(cells)):
        damage_file(cells / "cells.bin")


@pytest.mark.parametrize("location", ["local", "memory"])
def test_a_part_of_a_linear_array_is_checked(location, tmp_path):
    address = f"{'memory:/' if location == 'memory' else ''}{tmp_path}/pile"
    with files.open_for_writing(address) as file:
        file.write(b"odd")
        stored = arrays.StoredArray.write(file, address, np.arange(100_000), "<f8")
    content = bytearray(files.read_bytes(address))
    content[8 * 90_000] ^= 1
    files.write_bytes(address, bytes(content))
    assert stored.slice_elements(30_000, 40_000).read().tolist() == list(range(30_000, 40_000))
    with pytest.raises(DamageError, match="pile is damaged"):
        stored.slice_elements(80_000, 95_000).read()


@pytest.mark.parametrize("name", ["latest.json", "*/0-of-*"])
def test_a_damaged_checkpoint_is_not_resumed(name, tmp_path):
    checkpoints = Checkpoints(str(tmp_path))
    with Context(None) as servers:
        pool = servers.pool(1000, 1)
        vector = pool.zeros()
        vector.fill(3)
        checkpoints.save(pool, [vector], {"epoch": 1})
        assert checkpoints.restore(pool, [vector]) == {"epoch": 1}
        damage_file(next(tmp_path.glob(name)))
        with notices.collect() as reported:
            assert checkpoints.restore(pool, [vector]) is None
    assert "damaged" in reported[0].message


def test_a_damaged_score_in_a_journal_is_found_again(tmp_path):
    def run_study():
        tune, space = Tune(model="forest", train="t", trials=3), {"n": Range(low=0.0, high=1.0)}
        look = lambda number, *_: study.Evaluation(number + 0.5)  # noqa: E731
        return [
            t.value for t in study.run_search(tune, space, "minimize", look, False, str(tmp_path))
        ]

    run_study()
    for path in tmp_path.glob("*.json"):
        path.write_text(path.read_text().replace("2.5", "0.1"))
    with notices.collect() as reported:
        assert run_study() == [0.5, 1.5, 2.5]
    assert [notice.code for notice in reported] == ["damaged"]


def test_a_damaged_export_is_never_copied_over_the_users(split, tmp_path, store_directory):
    forest = stage("forest", train=split["train"], trees=2)
    user_file = Path(
        stage("export", model=forest, out=tmp_path / "out").summary["exports"]["treelite"]
    )
    good, (stored_file,) = (
        user_file.read_bytes(),
        store_directory.glob("artifacts/*/*/model.treelite"),
    )
    damage_file(stored_file, "truncated")
    with pytest.raises(DamageError):
        copy_to_output(str(stored_file), str(user_file))
    assert user_file.read_bytes() == good
    stage("export", model=forest, out=tmp_path / "out")
    assert user_file.read_bytes() == stored_file.read_bytes() == good


def test_a_run_makes_again_what_is_damaged_and_says_why(cluster, sales_csv, store_directory):
    pipeline = build_forest_pipeline(sales_csv, cluster=cluster)
    pipeline["stages"]["keep"] = {"kind": "register", "model": "forest", "name": "m"}
    first = woodlot.run(pipeline)
    damage_file(f"{first.model}/trees.bin", "removed")
    damage_file(next(store_directory.glob("artifacts/evaluate-*/manifest.json")))
    damage_file(next(store_directory.glob("recipes/*")))
    with pytest.raises(woodlot.InputError, match="is damaged"):
        woodlot.load_model("m@champion")
    second = woodlot.run(pipeline)
    assert [stage["why"] for stage in second.stages[:4]] == [
        "",
        "",
        "its stored result was damaged: trees.bin is missing",
        "its stored result was damaged: manifest.json cannot be read",
    ]
    assert woodlot.load_model("m@1").digest == second.model_digest == first.model_digest


def test_damage_that_only_its_reader_finds_is_repaired_within_the_run(
    cluster, sales_csv, store_directory, monkeypatch
):
    pipeline = build_forest_pipeline(sales_csv, cluster=cluster)
    first = woodlot.run(pipeline)
    shutil.rmtree(store_directory / "cache")
    shutil.rmtree(Path(first.model).parent)
    damage_file(next(store_directory.glob("artifacts/split-*/*/train/part-*")), "flipped")
    # As when a disk rots under a large file: nothing has written to it, so reuse trusts it.
    monkeypatch.setattr(inventory, "_ALWAYS_READ_BYTES", 0)
    monkeypatch.setattr(inventory, "_has_same_stamp", lambda *_: True)
    second = woodlot.run(pipeline)
    assert (get_statuses(second)["split"], second.model_digest) == ("ran", first.model_digest)


def test_a_lost_move_of_an_alias_does_not_bring_back_the_model_before(split, store_directory):
    registry, models = Registry(Store.get_default()), []
    for trees in (1, 2):
        models.append(stage("forest", train=split["train"], trees=trees).outputs[""])
        registry.promote(registry.add("m", models[-1], str(trees)), "champion")
    (store_directory / "registry/m/aliases/champion/2.json").unlink()
    damage_file(store_directory / "registry/m/versions/2.json")
    (store_directory / "artifacts" / models[1].artifact / "manifest.json").unlink()
    with notices.collect() as reported:
        cleanup.clean(Store.get_default(), keep=0)
        assert woodlot.load_model("m@champion").digest == models[1].digest
    assert {notice.code for notice in reported} == {"damaged"}
    shutil.copytree(models[0].folder, models[1].folder, dirs_exist_ok=True)
    with notices.collect(), pytest.raises(woodlot.InputError, match="m@2 is damaged"):
        woodlot.load_model("m@champion")


def test_a_bad_record_stops_no_command_and_names_no_older_model(in_process_cluster, sales_csv):
    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster)
    old, new = (woodlot.run(pipeline, set={"forest.trees": trees}) for trees in (1, 2))
    record = Path(Runs(Store.get_default()).get_directory(new.run), "run.json")
    damage_file(record)
    with pytest.warns(woodlot.WoodlotWarning, match="spare copy"):
        assert woodlot.load_model("sales@latest").digest == new.model_digest
    damage_file(f"{record}.spare")
    assert [run["run"] for run in invoke_json_command("runs")["runs"]] == [old.run]
    assert f"run {new.run} is damaged" in invoke_command("clean").stderr
    assert os.path.exists(new.model)
    with notices.collect(), pytest.raises(DamageError, match="may be the latest"):
        woodlot.load_model("sales@latest")
