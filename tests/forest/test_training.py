import os
import pickle
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

from tests.forest.tables import generate_mixed_table, store_table
from woodlot import ForestClassifier, InputError, notices, progress
from woodlot.executor import ThreadExecutor
from woodlot.forest import cost_model, defaults
from woodlot.forest.grow.cpu.grower import CpuGrower
from woodlot.forest.training import ForestLearner
from woodlot.schemas.stages.forest import Forest, ForestSettings
from woodlot.store import files
from woodlot.store.artifacts import Store
from woodlot.trees.binning import edges
from woodlot.trees.classes import find_class_index

FRAME, TARGETS = generate_mixed_table()


class Pickling(ThreadExecutor):
    """Sends work as a cluster would, and notes the largest message."""

    largest = 0

    def _map(self, function, items):
        def copy_by_pickle(value):
            message = pickle.dumps(value)
            self.largest = max(self.largest, len(message))
            return pickle.loads(message)

        return super()._map(
            lambda item: copy_by_pickle(copy_by_pickle(function)(copy_by_pickle(item))), items
        )


def train_model(table, store, executor=None, force=False, **overrides):
    settings = ForestSettings(**{"trees": 6, **overrides})
    return ForestLearner(Store(str(store)).get_cache_directory, force).fit(
        table, settings, executor or ThreadExecutor(1)
    )


@pytest.fixture
def table(tmp_path):
    return store_table(tmp_path / "table", FRAME, TARGETS["two"], parts=2)


@pytest.fixture
def grown(monkeypatch):
    """The number of every tree that is grown."""
    numbers, grow = [], CpuGrower.grow

    def grow_counted(grower, targets, parameters, trees):
        numbers.extend(trees)
        return grow(grower, targets, parameters, trees)

    monkeypatch.setattr(CpuGrower, "grow", grow_counted)
    return numbers


@pytest.mark.parametrize("kind", TARGETS)
def test_the_forest_is_the_same_on_any_threads_and_parts(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(edges, "_SAMPLE_ROWS", (400, 400))
    frame = FRAME.assign(w=np.arange(len(FRAME)) % 5 / 3)
    models = []
    for threads, parts in ((1, 1), (2, 7), (3, 2)):
        table = store_table(tmp_path / f"table{parts}", frame, TARGETS[kind], parts, weight="w")
        models.append(train_model(table, tmp_path / f"store{parts}", Pickling(threads), bins=64))
    assert len({model.digest for model in models}) == 1
    assert models[0].describe() == models[1].describe() == models[2].describe()


@pytest.mark.parametrize(
    ("kind", "digest"),
    [("number", "4b58993904e63b1f"), ("two", "0df3f0dc4a203e2f"), ("many", "4773e86575ab807d")],
)
def test_the_kernel_grows_the_trees_that_it_always_has(tmp_path, store_directory, kind, digest):
    """If this must change, raise KERNEL_VERSION, the cells' FORMAT and the stage's version."""
    table = store_table(tmp_path / "t", FRAME, TARGETS[kind])
    assert train_model(table, store_directory, smoothing=0).digest[:16] == digest


def test_a_processor_without_vector_extensions_grows_the_same_forest():
    program = (
        "from tests.forest.tables import generate_mixed_table;"
        "from woodlot import ForestClassifier;"
        "frame, targets = generate_mixed_table();"
        "print(ForestClassifier(3, random_state=0).fit(frame, targets['many']).model_.digest)"
    )
    env = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    root = Path(__file__).parents[2]
    portable_output = subprocess.check_output(
        [sys.executable, "-c", program], env=env, cwd=root, text=True
    )
    native = ForestClassifier(3, random_state=0).fit(FRAME, TARGETS["many"])
    assert portable_output.strip() == native.model_.digest


def test_a_pipeline_and_an_estimator_grow_the_same_forest(table, store_directory):
    fitted = ForestClassifier(6, random_state=42).fit(FRAME, TARGETS["two"].rename("label"))
    assert train_model(table, store_directory).digest == fitted.model_.digest


def test_tasks_and_their_results_are_small(table, store_directory):
    executor = Pickling(2)
    train_model(table, store_directory, executor)
    assert executor.largest < 2000


def test_raising_trees_grows_only_the_new_ones(table, store_directory, tmp_path, grown):
    train_model(table, store_directory, trees=4)
    with notices.collect() as reported:
        extended = train_model(table, store_directory, trees=9)
    assert grown == list(range(9))
    assert "4 of 9 trees come from an earlier run." in [notice.message for notice in reported]
    assert extended.digest == train_model(table, tmp_path / "other", trees=9).digest
    assert (
        train_model(table, store_directory, trees=3).digest
        == train_model(table, tmp_path / "new", trees=3).digest
    )


def test_lost_and_damaged_batches_alone_are_grown_again(table, store_directory, grown):
    complete = train_model(table, store_directory, ThreadExecutor(3))
    next(store_directory.glob("cache/trees-*/trees-0-2.npz")).unlink()
    damaged = next(store_directory.glob("cache/trees-*/trees-4-6.npz"))
    damaged.write_bytes(damaged.read_bytes()[:-100])
    grown.clear()
    assert train_model(table, store_directory).digest == complete.digest
    assert grown == [0, 1, 4, 5]


def test_force_grows_every_tree_again(table, store_directory, grown):
    train_model(table, store_directory)
    train_model(table, store_directory, force=True)
    assert grown == [*range(6), *range(6)]


def test_other_settings_share_the_binned_table_but_not_the_trees(table, store_directory):
    assert (
        train_model(table, store_directory, max_depth=2).digest
        != train_model(table, store_directory, max_depth=3).digest
    )
    (cells,) = store_directory.glob("cache/cells-*")
    assert sorted(path.name for path in cells.iterdir()) == ["cells.bin", "cells.json"]


def test_a_store_that_is_not_local_gives_the_same_forest(
    table, store_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    remote = f"memory://{uuid.uuid4().hex}"
    model = train_model(table, remote, ThreadExecutor(2))
    model.save(f"{remote}/model")
    assert type(model).load(f"{remote}/model").digest == train_model(table, store_directory).digest
    assert len(list(tmp_path.glob("woodlot-*/cells/*"))) == 1
    files.remove(remote)


def test_more_parts_than_rows(tmp_path, store_directory):
    table = store_table(tmp_path / "t", FRAME[:3], TARGETS["number"][:3], parts=7)
    assert np.isfinite(
        train_model(table, store_directory, ThreadExecutor(4)).predict(FRAME[:3])
    ).all()


def test_progress_counts_trees(table, store_directory):
    events = []
    with progress.listen(lambda *report: events.append(report)):
        train_model(table, store_directory, ThreadExecutor(2))
    assert [done for label, done, _ in events if label == "trees"] == [0, 3, 6]


def test_a_large_table_gets_larger_leaves_and_that_is_said(table, store_directory, monkeypatch):
    monkeypatch.setattr(defaults, "FULL_TREE_ROWS", 100)
    with notices.collect() as reported:
        model = train_model(table, store_directory)
    assert min(node.rows for node in model.trees[0]) >= 15
    assert any("at least 15 rows" in notice.message for notice in reported)
    assert (
        min(node.rows for node in train_model(table, store_directory, max_depth=30).trees[0]) == 1
    )


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("two", {"positive": "yess"}, 'Did you mean "yes"'),
        ("many", {"class_weight": {"4": 2}}, 'class_weight names "4"'),
        ("many", {"threshold": 0.3}, "Name it with positive"),
        ("number", {"class_weight": "balanced"}, "is a number to regress"),
        ("two", {"class_weight": {"yes": 0, "no": 0}}, "no row with any weight"),
    ],
)
def test_settings_that_do_not_fit_the_target_are_refused(
    tmp_path, store_directory, kind, settings, message
):
    with pytest.raises(InputError, match=message):
        train_model(store_table(tmp_path / "t", FRAME, TARGETS[kind]), store_directory, **settings)


def test_a_negative_weight_is_refused_by_its_columns_name(tmp_path, store_directory):
    table = store_table(tmp_path / "t", FRAME.assign(w=-1.0), TARGETS["two"], weight="w")
    with pytest.raises(InputError, match='"w" holds a negative'):
        train_model(table, store_directory)


def test_settings_may_come_as_text():
    settings = Forest(
        train="data",
        max_features="1e-1",
        rows_per_tree="1e5",
        threshold={"recall": "0.9"},
        positive=False,
        class_weight={1: "2"},
        bootstrap="true",
    )
    assert (settings.max_features, settings.rows_per_tree) == (0.1, 100_000)
    assert (settings.threshold.recall, settings.class_weight) == (0.9, {"1": 2})
    assert find_class_index(settings.positive, ("no", "yes"), "positive") == 0
    assert find_class_index("1", (0.0, 1.0), "positive") == 1
    assert [
        defaults.resolve_tried_feature_count(Forest(train="d", max_features=m), 9, True)
        for m in ("1", "1.0")
    ] == [
        1,
        9,
    ]


def test_the_memory_estimate_follows_what_drives_memory():
    def estimate(rows=30_000_000, threads=1, **settings):
        return cost_model.estimate_worker_bytes(
            rows, 28, 2, ForestSettings(trees=20, max_depth=12, **settings), threads
        )

    assert 30_000_000 * 28 < estimate(rows_per_tree=0.1) < estimate() < estimate(threads=2)
    assert estimate(3_000_000) < estimate() < 3e9
