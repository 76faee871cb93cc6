"""The same model however the rows are divided, and after any interruption."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import woodlot
from tests.forest.tables import generate_mixed_table, store_table
from tests.pipelines import ROOT, generate_sales, get_statuses
from woodlot import BoostClassifier, BoostRegressor, notices, progress
from woodlot.boost import checkpoints, cost_model, cpu, packed_matrix, tree_builder
from woodlot.boost.training import BoostLearner
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.executor import ThreadExecutor
from woodlot.learning.sampling import sample_by_interval
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.store.artifacts import Store

FRAME, TARGETS = generate_mixed_table()
WEIGHTED = FRAME.assign(w=np.arange(len(FRAME)) % 5 / 3)
TARGETS["amount"] = np.exp(TARGETS["number"] / 3)
CASES = {
    "squared": ("number", {"l1": 0.5, "monotone": {"size": 1}, "bins": 700}),
    "quantile": ("number", {"loss": "quantile", "quantile": 0.8, "min_samples_leaf": 10}),
    "tweedie": ("amount", {"loss": "tweedie"}),
    "two": ("two", {"class_weight": "balanced", "threshold": {"recall": 0.9}}),
    "many": ("many", {}),
}
DIGESTS = {
    "squared": "6b99cda89fc34b75",
    "quantile": "1d4b22254964e570",
    "tweedie": "6c7906745be2c680",
    "two": "43ca26c7db7f9e29",
    "many": "54dae5304433be0f",
}


def train_model(
    table, store, executor=None, workers=None, group=None, time=None, gap=None, **overrides
):
    settings = BoostSettings(**{"rounds": 8, "rows_per_tree": 0.8, **overrides})
    executor, cache = executor or ThreadExecutor(1), Store(str(store)).get_cache_directory
    rule = HoldoutRule().extend(group, time, gap)
    return BoostLearner(cache, False, workers).fit(table, settings, executor, rule)


def store_case(directory, name, parts=3):
    target, settings = CASES[name]
    return store_table(
        directory / f"{name}-{parts}", WEIGHTED, TARGETS[target], parts, "w"
    ), settings


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_the_one_it_always_was_on_any_threads_and_parts(tmp_path, monkeypatch, name):
    """If a digest must change, raise `defaults.VERSION`."""
    monkeypatch.setattr(cpu, "_CELLS_PER_LANE", 100)
    monkeypatch.setattr(tree_builder, "_BINS_PER_LANE", 10)
    models = []
    for threads, parts, rows_a_code in ((1, 1, 10**6), (2, 7, 64), (5, 2, 1)):
        monkeypatch.setattr(packed_matrix, "_MIN_ROWS_PER_CODE", rows_a_code)
        table, settings = store_case(tmp_path, name, parts)
        models.append(
            train_model(table, tmp_path / f"s{parts}", ThreadExecutor(threads), **settings)
        )
    assert {model.digest[:16] for model in models} == {DIGESTS[name]}
    assert models[0].describe() == models[1].describe() == models[2].describe()


def test_a_tree_of_more_leaves_than_a_byte_holds_fits_its_rows():
    x = np.random.default_rng(0).permutation(np.indices((30, 30)).reshape(2, -1).T)
    y = np.random.default_rng(1).normal(size=len(x))
    settings = {
        "learning_rate": 1,
        "l2_regularization": 0,
        "min_samples_leaf": 1,
        "max_features": 1.0,
    }
    for leaves in (200, 700):
        fitted = BoostRegressor(2, max_leaf_nodes=leaves, early_stopping=False, **settings).fit(
            x, y
        )
        first = fitted.trees[0]
        means = pd.Series(y - y.mean()).groupby(first.predict(x)).mean()
        assert len(means) == first.leaves == leaves
        np.testing.assert_allclose(means, means.index, atol=1e-6)


def test_counts_survive_more_rows_in_one_bin_than_sixteen_bits_hold():
    x = (np.arange(300_000) % 10 == 0).astype(np.float32)[:, None] * np.ones(40, np.float32)
    settings = {"learning_rate": 1, "l2_regularization": 0, "early_stopping": False}
    fitted = BoostRegressor(1, **settings).fit(x, x[:, 0])
    assert [node.rows for node in fitted.trees[0]] == [300_000, 270_000, 30_000]
    np.testing.assert_allclose(fitted.predict(x[:2]), [1, 0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.long
def test_a_processor_without_vector_extensions_boosts_the_same_model():
    program = (
        "from tests.forest.tables import generate_mixed_table;"
        "from woodlot import BoostClassifier;"
        "frame, targets = generate_mixed_table();"
        "print(BoostClassifier(9, random_state=0).fit(frame, targets['many']).model_.digest)"
    )
    env = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    portable_output = subprocess.check_output(
        [sys.executable, "-c", program], env=env, cwd=ROOT, text=True
    )
    native = BoostClassifier(9, random_state=0).fit(FRAME, TARGETS["many"])
    assert portable_output.strip() == native.model_.digest


def test_a_pipeline_and_an_estimator_boost_the_same_model(tmp_path, store_directory):
    fitted = BoostClassifier(8, subsample=0.8, random_state=42)
    fitted.fit(FRAME, TARGETS["many"].rename("label"))
    table = store_table(tmp_path / "t", FRAME, TARGETS["many"], parts=4)
    assert train_model(table, store_directory).digest == fitted.model_.digest


def test_each_class_gives_its_share_of_validation_rows():
    labels = np.sort(np.random.default_rng(0).choice(3, 5000, p=[0.9, 0.09, 0.01]))
    validation_mask = sample_by_interval(0.15, 1, labels)
    assert np.abs(np.bincount(labels[validation_mask]) - 0.15 * np.bincount(labels)).max() <= 1
    assert (validation_mask != sample_by_interval(0.15, 2, labels)).any()


def test_validation_rows_are_whole_groups_or_the_latest(tmp_path, store_directory):
    random = np.random.default_rng(0)
    customer = np.repeat(np.arange(200.0), 10)
    frame = pd.DataFrame({"customer": customer, "noise": random.normal(size=2000)})
    table = store_table(tmp_path / "t", frame, pd.Series(np.repeat(random.normal(size=200), 10)), 3)
    # Only a customer's own rows say anything about it.
    gains = {}
    for options in ({}, {"group": "customer"}, {"time": "customer"}):
        curve = train_model(table, store_directory, rounds=300, **options).facts["loss_curve"][
            "validation"
        ]
        gains[next(iter(options), "random")] = min(curve) / curve[0]
    assert gains["random"] < 0.8 < 0.95 < min(gains["group"], gains["time"])


class Killed(BaseException):
    pass


def act_at_round(number, act):
    def handle_progress(label, done, total):
        if label == "rounds" and done == number and not acted:
            acted.append(act())

    acted = []
    return progress.listen(handle_progress)


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("name", ["many", "quantile"])
def test_a_killed_run_goes_on_from_its_last_round(
    tmp_path, store_directory, monkeypatch, name, damaged
):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    table, settings = store_case(tmp_path, name)

    def kill():
        raise Killed

    with act_at_round(5, kill), pytest.raises(Killed):
        train_model(table, store_directory, **settings)
    saved = sorted(store_directory.glob("cache/boost-*/trees-*"))
    if damaged:
        saved[3].write_bytes(saved[3].read_bytes()[:-9])
    with notices.collect() as reported:
        model = train_model(table, store_directory, **settings)
    trees = (3 if damaged else 5) * len(model.nodes) // model.rounds
    assert f"{trees} trees come from an earlier run." in [notice.message for notice in reported]
    assert model.digest[:16] == DIGESTS[name]
    assert not list(store_directory.glob("cache/boost-*"))


@pytest.mark.parametrize("name", ["quantile", "two"])
def test_workers_that_divide_the_rows_boost_the_same_model(
    tmp_path, store_directory, dask_client, name
):
    table, settings = store_case(tmp_path, name)
    model = train_model(table, store_directory, DaskExecutor(dask_client), workers=2, **settings)
    assert (model.facts["workers"], model.digest[:16]) == (2, DIGESTS[name])


def test_the_model_is_the_same_after_a_share_of_the_rows_is_lost(
    tmp_path, store_directory, dask_client
):
    table, settings = store_case(tmp_path, "many")
    workers = [psutil.Process(pid) for pid in dask_client.run(os.getpid).values()]
    with (
        act_at_round(
            3, lambda: [actor.kill() for worker in workers for actor in worker.children()]
        ),
        notices.collect() as reported,
    ):
        model = train_model(
            table, store_directory, DaskExecutor(dask_client), workers=2, **settings
        )
    assert "worker_lost" in [notice.code for notice in reported]
    assert model.digest[:16] == DIGESTS["many"]
    assert not any(worker.children() for worker in workers)


def test_rows_are_divided_only_where_time_or_memory_gains():
    def count_workers(rows, threads_here, room=1e12):
        return cost_model.choose_worker_count(
            rows, 28, 2, BoostSettings(max_leaves=31), threads_here, [4] * 8, room
        )

    assert count_workers(50_000, 4) == count_workers(30_000_000, 32) == 0
    assert 1 < count_workers(20_000_000, 4) < count_workers(500_000_000, 4) == 8
    assert count_workers(30_000_000, 32, room=1.2e9) >= 3


def test_a_pipeline_tunes_scores_exports_and_reports_it(tmp_path, cluster):
    frame = generate_sales(900).assign(day=np.arange(900) // 10)
    frame.to_csv(tmp_path / "sales.csv", index=False)
    load = {"source": str(tmp_path / "sales.csv"), "target": "bought", "exclude": "amount"}
    stages = {
        "data": {"kind": "load", **load, "id": "day"},
        "split": {"kind": "split", "table": "data", "time": "day"},
        "boost": {"kind": "boost", "train": "split.train", "monotone": {"visits": "increasing"}},
        "tuned": {"kind": "tune", "model": "boost", "train": "split.train", "trials": 2},
        "score": {"kind": "evaluate", "model": "boost", "table": "split.test"},
        "export": {"kind": "export", "model": "boost", "formats": ["treelite", "onnx", "json"]},
        "keep": {"kind": "register", "model": "boost", "name": "sales"},
    }
    result = woodlot.run({"name": "sales", "cluster": cluster, "stages": stages})
    assert set(get_statuses(result).values()) == {"ran"}
    assert result["metrics"]["auc"] > 0.9
    assert woodlot.load_model("sales@champion").describe()["held_out"] == 'as the latest by "day"'
    with open(result["report"], encoding="utf-8") as page:
        assert page.read().count("of these rounds are kept") == 2
