"""Boosting on a GPU against the CPU, in every byte, and what it costs the host."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import clone

from tests.boost.test_members import BAG, BAG_DIGEST
from tests.boost.test_training import CASES as GOLDEN_CASES
from tests.boost.test_training import DIGESTS, store_case, train_model
from tests.forest.tables import generate_mixed_table, store_table
from tests.pipelines import mark_long, wait_until
from woodlot import BoostClassifier, BoostRegressor
from woodlot.boost import placement, worker_group
from woodlot.boost.growers.cuda import matrix_cache, self_check
from woodlot.boost.growers.cuda.device_fit import DeviceFit
from woodlot.errors import GpuError
from woodlot.executor import ThreadExecutor
from woodlot.trees.binning.cuda import GpuMatrix
from woodlot.trees.devices import get_engine

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
CASES = int(os.environ.get("WOODLOT_CUDA_CASES", 14))
SLOWEST_SEED = 10
LOSSES = ["squared", "absolute", "quantile", "poisson", "tweedie", "two", "many"]


def assert_same(estimator, *arguments):
    cpu, cuda = (
        clone(estimator).set_params(device=device).fit(*arguments) for device in ("cpu", "cuda")
    )
    assert cuda.model_.digest == cpu.model_.digest
    assert cuda.model_.facts == {**cpu.model_.facts, "engine": "cuda"}
    np.testing.assert_array_equal(cuda.predict(arguments[0]), cpu.predict(arguments[0]))
    return cuda


def make_random_case(seed, row_counts):
    random, loss = np.random.default_rng(seed), LOSSES[seed % len(LOSSES)]
    frame, targets = generate_mixed_table(int(random.choice(row_counts)), seed)
    parameters = {
        "n_estimators": 3,
        "max_leaf_nodes": int(random.choice([2, 9, 300])),
        "max_depth": random.choice([None, None, 4]),
        "min_samples_leaf": int(random.choice([1, 20])),
        "max_features": random.choice([0.3, 1.0]),
        "l1_regularization": random.choice([0, 0.5]),
        "l2_regularization": random.choice([0, 3.0]),
        "subsample": random.choice([0.4, 1]),
        "bins": int(random.choice([7, 255, 4000])),
        "early_stopping": bool(random.integers(3)),
        "monotonic_cst": {"size": int(random.integers(-1, 2)) * (loss != "many")},
        "random_state": seed,
    }
    weights = random.choice([0, 1e-7, 1, 3.5], len(frame)) if random.integers(2) else None
    if loss in targets:
        return BoostClassifier(class_weight="balanced", **parameters), frame, targets[loss], weights
    quantile = 0.2 if loss == "quantile" else None
    estimator = BoostRegressor(loss=loss, quantile=quantile, **parameters)
    return estimator, frame, np.maximum(targets["number"], 0) ** 3, weights


def make_numbers(row_count, feature_count):
    x = np.random.default_rng(0).normal(size=(row_count, feature_count)).astype(np.float32)
    return x, x[:, 0] * x[:, -1] + np.sin(3 * x).sum(axis=1)


def make_regressor(round_count, leaf_count, **parameters):
    return BoostRegressor(round_count, max_leaf_nodes=leaf_count, random_state=0, **parameters)


@pytest.mark.parametrize(
    "seed", [mark_long(seed) if seed == SLOWEST_SEED else seed for seed in range(CASES)]
)
def test_random_tables_give_the_cpus_model(cupy, seed):
    assert_same(*make_random_case(seed, [30, 257, 1500, 4500]))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1000, 1000 + CASES))
def test_large_random_tables_give_the_cpus_model(seed):
    estimator, *arguments = make_random_case(seed, [50_000, 400_000])
    assert_same(estimator.set_params(n_estimators=20, n_jobs=4), *arguments)


@pytest.mark.parametrize("name", GOLDEN_CASES)
def test_a_stored_table_is_binned_on_the_gpu_and_gives_the_golden_digest(cupy, tmp_path, name):
    table, settings = store_case(tmp_path, name)
    model = train_model(table, tmp_path / "store", ThreadExecutor(2, "cuda"), **settings)
    assert (model.digest[:16], model.facts["engine"]) == (DIGESTS[name], "cuda")


def test_a_bag_gives_the_golden_digest(cupy, tmp_path):
    table, settings = store_case(tmp_path, "two")
    model = train_model(table, tmp_path / "store", ThreadExecutor(1, "cuda"), **settings, **BAG)
    assert model.digest[:16] == BAG_DIGEST


def test_rows_in_a_time_gap_are_left_out_as_on_the_cpu_and_stay_in_the_cache(cupy, tmp_path):
    frame, targets = generate_mixed_table(900)
    table = store_table(tmp_path / "table", frame.assign(day=range(900)), targets["number"], 2)
    digests = {}
    for gap, device in product((200, 0), ("cpu", "cuda")):
        model = train_model(
            table, tmp_path, ThreadExecutor(1, device), time="day", gap=gap, rounds=3
        )
        digests[gap, device] = model.digest
    assert digests[200, "cuda"] == digests[200, "cpu"] != digests[0, "cpu"] == digests[0, "cuda"]


@pytest.mark.parametrize("name", ["quantile", mark_long("many")])
def test_three_growers_that_exchange_their_sums_give_the_golden_digest(
    cupy, tmp_path, monkeypatch, name
):
    """The growers share this process and its GPU. tests/compute has a fleet of real workers."""

    class LocalFleet(worker_group.DistributedGpuGrower):
        def __init__(self, all_rows):
            self._holders = [worker_group.ShardActor() for _ in range(3)]
            self._call_each(
                "open", [(row_partition, "cuda", 1) for row_partition in all_rows.divide([1, 0, 2])]
            )

        worker_count = 3

        def _call_each(self, method, arguments):
            pairs = zip(self._holders, arguments, strict=True)
            return [getattr(holder, method)(*values) for holder, values in pairs]

        def close(self):
            self._call_all("call", "close")

    monkeypatch.setattr(
        placement.Placement, "open_grower", lambda _, all_rows: LocalFleet(all_rows)
    )
    table, settings = store_case(tmp_path, name)
    assert train_model(table, tmp_path / "store", **settings).digest[:16] == DIGESTS[name]


@pytest.mark.parametrize("table_columns", [16, 32])
def test_histogram_fields_overflow_exactly_in_tables_of_either_size(
    cupy, monkeypatch, table_columns
):
    gpu = get_engine("cuda").gpu
    monkeypatch.setattr(gpu, "processors", 1)
    monkeypatch.setattr(gpu, "max_shared_bytes", table_columns * 3 * 1024)
    x, _ = make_numbers(30_000, 37)
    x[:, 0] = np.arange(len(x)) > 27_000
    assert_same(make_regressor(1, 3, early_stopping=False, max_features=1.0), x, x[:, 0])


def test_blocks_divide_leaves_and_feature_groups_among_them(cupy, monkeypatch):
    monkeypatch.setattr(get_engine("cuda").gpu, "processors", 7)
    x, y = make_numbers(9000, 70)
    assert_same(make_regressor(2, 6, loss="absolute", bins=20), x, y)
    assert_same(make_regressor(1, 150, bins=20), x[:, :3], y)


def test_features_with_more_bins_than_shared_memory_holds(cupy):
    random = np.random.default_rng(0)
    codes, numbers = random.integers(0, 1500, 20_000), random.normal(size=20_000)
    frame = pd.DataFrame({"code": pd.Categorical(codes.astype(str)), "number": numbers})
    model = assert_same(make_regressor(2, 5, bins=12_000), frame, codes % 3 + 2 * numbers)
    assert model.feature_importances_.min() > 0.05


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("row_count", "feature_count", "leaf_count", "loss"),
    [(3000, 2, 255, "squared"), (12_000, 2, 31, "absolute"), (500, 100, 4, "squared")],
)
def test_a_tree_costs_at_most_3_synchronizations_and_64_kb(
    emulator, row_count, feature_count, leaf_count, loss
):
    x, y = make_numbers(row_count, feature_count)
    counters, counts = emulator.cuda.runtime.counters, []
    for round_count in (1, 1, 4):  # The first fit may run the self-check.
        counters.clear()
        model = make_regressor(round_count, leaf_count, loss=loss, min_samples_leaf=1, bins=30)
        model.set_params(max_features=1.0, l2_regularization=0, early_stopping=False)
        model.set_params(device="cuda").fit(x, y)
        counts.append(counters.copy())
    assert [len(nodes) for nodes in model.model_.nodes] == [2 * leaf_count - 1] * 4
    per_tree = {name: (counts[2][name] - counts[1][name]) / 3 for name in counts[2]}
    assert per_tree["synchronizations"] <= 3
    assert 48 * leaf_count < per_tree["bytes_to_host"] <= min(64_000, 48 * leaf_count + 2500)
    assert per_tree["bytes_to_device"] < 200
    assert per_tree["graph_launches"] <= 6
    assert per_tree["kernel_launches"] <= 200


@pytest.mark.emulated
def test_a_tree_that_splits_one_leaf_in_each_wave_costs_3_synchronizations(emulator, monkeypatch):
    y = 3.0 ** np.arange(16).repeat(2)
    monkeypatch.setattr("woodlot.boost.growers.cuda.grower._GRAPH_STEPS", 1)
    estimator = make_regressor(1, 16, min_samples_leaf=1, l2_regularization=0, early_stopping=False)
    assert_same(estimator, y[:, None], y)
    counters, start_batch = emulator.cuda.runtime.counters, DeviceFit.start_batch
    take_log, synchronization_counts = DeviceFit.take_log, []

    def count_synchronizations(fit):
        log = take_log(fit)
        synchronization_counts.append((fit.progress.tree_index, counters["synchronizations"]))
        return log

    monkeypatch.setattr(DeviceFit, "start_batch", lambda fit: counters.clear() or start_batch(fit))
    monkeypatch.setattr(DeviceFit, "take_log", count_synchronizations)
    estimator.set_params(device="cuda").fit(y[:, None], y)
    assert synchronization_counts == [(1, 3)]


def test_concurrent_trials_share_one_matrix_and_have_their_own_streams(cupy, tmp_path, monkeypatch):
    table, _ = store_case(tmp_path, "squared")
    self_check.require_passed(engine := get_engine("cuda"))
    rates, barrier, fits, initialize = (0.1, 0.2, 0.3), threading.Barrier(3), [], DeviceFit.__init__

    def initialize_together(fit, matrix, *arguments):
        fits.append((matrix, engine.gpu._stream))
        barrier.wait(60)
        initialize(fit, matrix, *arguments)

    def train_trial(rate, device):
        executor = ThreadExecutor(1, device)
        return train_model(table, tmp_path / "store", executor, learning_rate=rate, rounds=3).digest

    expected = [train_trial(rate, "cpu") for rate in rates]
    monkeypatch.setattr(DeviceFit, "__init__", initialize_together)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(train_trial, rates, ["cuda"] * 3)) == expected
    matrices, streams = zip(*fits, strict=True)
    assert (len(set(matrices)), len(set(map(id, streams)))) == (1, 3)


def test_cached_matrices_are_evicted_when_idle_or_too_large(cupy, monkeypatch):
    gpu, binned_keys = get_engine("cuda").gpu, []
    monkeypatch.setattr(matrix_cache, "_entries", {})
    monkeypatch.setattr(gpu, "total_bytes", 4 * 3500)

    def request_matrices(keys):
        for key in keys:

            def bin_rows(key=key):
                binned_keys.append(key)
                with gpu.run_operation("testing"):
                    return GpuMatrix(None, gpu.empty(1000, np.uint8), []), None

            matrix_cache.get_or_bin(gpu, key, bin_rows)

    request_matrices("abbacab")
    assert "".join(binned_keys) == "abcb"
    monkeypatch.setattr(matrix_cache, "IDLE_TIMEOUT_SECONDS", 0.01)
    request_matrices("ab")
    wait_until(lambda: (gpu, "a") not in matrix_cache._entries)


def test_a_gpu_that_adds_wrongly_is_refused(cupy, monkeypatch):
    launch = DeviceFit.launch
    monkeypatch.setattr(
        DeviceFit, "launch", lambda fit, *args, **fields: launch(fit, *args, **fields, l2=1e-3)
    )
    with pytest.raises(GpuError, match="its boosted trees differ"):
        self_check.check(get_engine("cuda"))
