"""The CUDA engine against the CPU's, in every byte."""

import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import clone

from tests.emulator.fixtures import is_emulated
from tests.forest.tables import generate_mixed_table
from tests.pipelines import mark_long, wait_until
from tests.trees.cases import SMALL_TEAMS, generate_case
from woodlot import ForestClassifier, ForestRegressor, InputError
from woodlot.errors import GpuError
from woodlot.executor import ThreadExecutor
from woodlot.forest.grow.cuda import levels, scratch
from woodlot.forest.grow.cuda.grower import CudaGrower
from woodlot.forest.grow.cuda.self_check import require_passed
from woodlot.kernels.cuda import gpu
from woodlot.kernels.cuda.arrays import GpuValues
from woodlot.trees.binning import cuda as binning
from woodlot.trees.binning.features import Feature
from woodlot.trees.cuda import self_check
from woodlot.trees.devices import get_engine
from woodlot.trees.engines import CPU
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inference import cuda as voting

pytestmark = pytest.mark.filterwarnings(
    "ignore::woodlot.notices.WoodlotWarning", "ignore:The number of unique classes"
)
CASES = int(os.environ.get("WOODLOT_CUDA_CASES", 30))
SLOWEST_SEED = 10


def assert_same(estimator, rows, *fit_arguments, prediction_arguments=None):
    """`prediction_arguments` are the GPU's own arguments, where they are in another form."""
    cpu = clone(estimator).fit(rows, *fit_arguments)
    prediction_arguments = prediction_arguments or (rows, *fit_arguments)
    cuda = clone(estimator).set_params(device="cuda").fit(*prediction_arguments)
    assert cuda.model_.digest == cpu.model_.digest
    assert cuda.model_.facts["engine"] == "cuda"
    np.testing.assert_equal({**cuda.model_.facts, "engine": "cpu"}, cpu.model_.facts)
    for name in ("oob_decision_function_", "oob_prediction_"):
        np.testing.assert_array_equal(getattr(cuda, name, None), getattr(cpu, name, None))
    np.testing.assert_array_equal(
        cuda.model_.predict_partial_sums(prediction_arguments[0], device="cuda"),
        cpu.model_.predict_partial_sums(rows),
    )
    np.testing.assert_array_equal(cuda.predict(prediction_arguments[0]), cpu.predict(rows))
    return cuda


def generate_numbers(rows=1500, columns=5):
    x = np.random.default_rng(0).normal(size=(rows, columns)).astype(np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2]
    x[::7, 1], x[5, 0], x[6, 0], x[8, 2], x[9, 2] = np.nan, np.inf, -np.inf, -0.0, 1e-44
    return x, y


@pytest.fixture
def small_teams(cupy, monkeypatch):
    require_passed(get_engine("cuda"))
    grower = partial(CudaGrower, schedule=SMALL_TEAMS)
    monkeypatch.setattr("woodlot.forest.grow.cuda.grower.CudaGrower", grower)


@pytest.mark.parametrize(
    "seed", [mark_long(seed) if seed == SLOWEST_SEED else seed for seed in range(CASES)]
)
def test_small_random_tables_and_settings_give_the_cpus_bytes(small_teams, seed):
    estimator, arguments = generate_case(seed, 2500)
    assert_same(estimator, *arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1000, 1000 + CASES))
def test_large_random_tables_and_settings_give_the_cpus_bytes(seed):
    estimator, arguments = generate_case(seed, 600_000)
    assert_same(estimator.set_params(n_jobs=-1), *arguments)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_usual_teams_give_the_cpus_bytes(cupy, classes):
    x, y = generate_numbers(60_000, 3)
    estimator = (ForestClassifier if classes else ForestRegressor)(1, max_depth=5, random_state=0)
    assert_same(estimator, x, np.digitize(y, [0, 1][: classes - 1]) if classes else y)


@pytest.mark.parametrize("classes", [0, 3])
def test_histograms_that_shared_memory_cannot_hold(small_teams, classes):
    x, y = generate_numbers(3000, 3)
    kind = ForestClassifier if classes else ForestRegressor
    estimator = kind(1, max_depth=5, bins=4000, min_samples_leaf=2, random_state=0)
    assert_same(estimator, x, np.digitize(y, [0, 1]) if classes else y)


def test_little_scratch_memory_and_few_extras_change_nothing(small_teams, monkeypatch):
    monkeypatch.setattr(levels, "_FIRST_EXTRAS", 0)
    monkeypatch.setattr(scratch, "_MAX_SCRATCH_BYTES", 4)
    frame, targets = generate_mixed_table(2000)
    estimator = ForestClassifier(3, max_depth=4, random_state=0)
    assert_same(estimator, frame, targets["number"].rank().astype(int) // 100)


@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_arrays_of_any_layout_pass_in_pieces_from_either_memory(
    cupy, monkeypatch, layout, dtype, on_gpu
):
    for module, name in ((binning, "_BLOCK_BYTES"), (voting, "_BLOCK_BYTES")):
        monkeypatch.setattr(module, name, 9000)
    monkeypatch.setattr(gpu, "_MIN_PINNED_BYTES", 1000)
    monkeypatch.setattr(gpu, "_CHUNK_BYTES", 700)
    x, y = generate_numbers(700)
    move = cupy.asarray if on_gpu else np.asarray
    other = {
        "C": lambda: move(x.astype(dtype)),
        "F": lambda: move(np.asfortranarray(x, dtype)),
        "strided": lambda: move(np.repeat(x, 2, axis=1).astype(dtype))[:, ::2],
        "reversed": lambda: move(x[::-1, ::-1].astype(dtype, order="C"))[::-1, ::-1],
    }[layout]()
    estimator = ForestRegressor(5, max_depth=4, bins=300, random_state=0)
    assert_same(estimator, x, y, prediction_arguments=(other, y))


def test_labels_weights_and_whole_numbers_may_be_cupy_arrays(cupy):
    x = np.random.default_rng(0).integers(0, 50, (400, 3))
    arguments = x, x[:, 0] % 3, x[:, 1] / 7
    on_gpu = tuple(map(cupy.asarray, arguments))
    model = assert_same(
        ForestClassifier(3, random_state=0), *arguments, prediction_arguments=on_gpu
    )
    assert model.score(*on_gpu) == model.score(*arguments) > 0.8
    on_cpu = clone(model).set_params(device="cpu").fit(*on_gpu)
    assert on_cpu.model_.digest == model.model_.digest
    np.testing.assert_array_equal(model.model_.predict(on_gpu[0]), model.predict(x))
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(on_gpu[0][:, :2])
    with pytest.raises(ValueError, match="Expected 2D array"):
        model.predict(on_gpu[0][:, 0])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2"])
def test_gpu_arrays_of_other_types_are_read_in_place_as_numpy_casts_them(cupy, dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 4800, np.uint8)
    x = bits.view(dtype).reshape(-1, 2)
    on_gpu, engine = cupy.asarray(x), get_engine("cuda")
    values = GpuValues.from_array(on_gpu)
    assert values.first.address == on_gpu.data.ptr
    np.testing.assert_array_equal(engine.sample(values, np.arange(len(x)))[0], x.astype(float))
    x, y = x[:300], np.arange(300.0)
    estimator = ForestRegressor(1, max_depth=3, random_state=0)
    assert_same(estimator, x.astype(float), y, prediction_arguments=(on_gpu[:300], y))


@pytest.mark.emulated
def test_a_model_predicts_on_the_gpu_that_holds_the_rows(emulator, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    x, y = generate_numbers(100)
    model = ForestRegressor(2, max_depth=3).fit(x, y).model_
    with emulator.cuda.Device(1):
        on_second_gpu = emulator.asarray(x)
    np.testing.assert_array_equal(model.predict(on_second_gpu, device="cuda"), model.predict(x))
    assert list(self_check._engines) == [1]


def test_unused_memory_is_freed_only_when_nothing_retains_it(cupy, monkeypatch):
    device, freed = get_engine("cuda").gpu, []
    pool = SimpleNamespace(free_bytes=lambda: 2**31, free_all_blocks=lambda: freed.append(True))
    monkeypatch.setattr(device, "pool", pool)
    with device.retain_pool(delay_seconds=0.05):
        with device.run_operation("testing"):
            pass
        assert not freed
    wait_until(lambda: freed)


def test_any_librarys_gpu_array_is_taken(cupy, monkeypatch):
    monkeypatch.setattr(gpu, "_MAX_IDLE_POOL_BYTES", 1000)  # So the table is not the pool's.
    x, y = generate_numbers(400)
    device_rows = cupy.asarray(x)
    foreign = SimpleNamespace(
        shape=x.shape, __cuda_array_interface__=device_rows.__cuda_array_interface__
    )
    assert_same(
        ForestRegressor(2, max_depth=4, random_state=0), x, y, prediction_arguments=(foreign, y)
    )


def test_a_threshold_is_chosen_on_the_same_out_of_bag_votes(cupy):
    x, y = generate_numbers(600)
    model = ForestClassifier(9, max_depth=5, threshold={"recall": 0.8}, random_state=0)
    assert 0 < assert_same(model, x, y > 1).model_.threshold < 1


def test_a_pickled_estimator_leaves_the_gpu_behind(cupy):
    x, y = generate_numbers(300)
    model = assert_same(ForestRegressor(2, random_state=0), x, y)
    copy = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    np.testing.assert_array_equal(copy.predict(x), model.predict(x))


def test_threads_may_share_a_gpu(cupy):
    x, y = generate_numbers(400)
    estimators = [ForestRegressor(3, max_depth=4, random_state=seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda estimator: assert_same(estimator, x, y), estimators))
    assert len({estimator.model_.digest for estimator in models}) == 6


def test_a_binned_table_goes_to_the_gpu_and_back_in_pieces(cupy, monkeypatch):
    monkeypatch.setattr(binning, "_BLOCK_BYTES", 1)
    features = [
        Feature(f"x{size}", edges=np.linspace(-2, 2, size)) for size in (0, 700, 9, 254, 255)
    ]
    matrix, engine = (
        CPU.bin_values(generate_numbers(2500)[0], features, ThreadExecutor(1)),
        get_engine("cuda"),
    )
    assert engine.to_host(engine.from_host(matrix)).data.tobytes() == matrix.data.tobytes()


def test_an_imported_tree_may_have_more_edges_than_two_bytes_count(cupy):
    features = [Feature("few", edges=np.zeros(1)), Feature("many", edges=np.arange(70_000.0))]
    half_bits, one_bits = np.float32([0.5, 1]).view(np.int32)
    node_words = np.int32(
        [[1 << 2, 66_001, 1], [-1, half_bits, one_bits], [-1, one_bits, one_bits]]
    )
    voter = get_engine("cuda").create_evaluator(
        features, [Nodes(node_words, np.int32([]))], Target("y", (0, 1))
    )
    values = np.array([[0, 66_000], [0, 66_000.5], [0, 465], [0, np.nan]])
    assert (voter.evaluate_matrix(values, 1)[:, 0] / 2**40).tolist() == [0.5, 1, 0.5, 0.5]


def test_no_rows_and_a_share_with_no_trees_have_no_votes(cupy, tmp_path):
    x, y = generate_numbers(100)
    model = ForestRegressor(1).fit(x, y).model_
    model.save(tmp_path)
    assert model.predict(x[:0], device="cuda").shape == (0,)
    assert not model.load_shard(tmp_path, 0, 9).predict_partial_sums(x, device="cuda").any()


@pytest.fixture
def memory_limit(cupy):
    pool = get_engine("cuda").gpu.pool

    def limit_memory(size):
        gc.collect()
        pool.free_all_blocks()  # CuPy hands out what it has kept, whatever the limit.
        pool.set_limit(size=pool.total_bytes() + size)

    yield limit_memory
    pool.set_limit(size=0)


def test_out_of_memory_it_takes_fewer_trees_at_once(cupy, memory_limit, monkeypatch):
    monkeypatch.setattr(levels, "_FIRST_EXTRAS", 0)
    monkeypatch.setattr(CudaGrower, "_estimate_batch_size", lambda *_: 16)
    batches, batch = [], CudaGrower._grow_batch

    def record_batch(grower, plan, parameters, trees):
        batches.append(len(trees))
        return batch(grower, plan, parameters, trees)

    monkeypatch.setattr(CudaGrower, "_grow_batch", record_batch)
    rows = 4000 if is_emulated(cupy) else 400_000
    memory_limit(rows * 150)
    assert_same(ForestRegressor(16, max_depth=2, bins=16, random_state=0), *generate_numbers(rows))
    assert batches[:2] == [16, 8]


def test_a_tree_that_cannot_fit_is_refused_with_a_setting_that_helps(memory_limit, monkeypatch):
    monkeypatch.setattr(levels, "_FIRST_EXTRAS", 0)
    x, y = generate_numbers(100_000, 3)
    x = np.nan_to_num(x, posinf=0, neginf=0).astype(np.float32)
    memory_limit(2_600_000)
    model = ForestRegressor(1, max_depth=2, bins=16, device="cuda", random_state=0)
    with pytest.raises(GpuError, match="(?s)One tree does not fit.*max_samples"):
        model.fit(x, y)
    assert len(model.set_params(max_samples=0.02).fit(x, y).trees) == 1
    memory_limit(100_000)
    with pytest.raises(GpuError, match="(?s)while binning.*Free the GPU's memory"):
        model.fit(x, y)


def test_a_device_that_is_not_there_is_named(cupy):
    with pytest.raises(GpuError, match="(?s)opening GPU 99.*woodlot devices"):
        get_engine("cuda:99")
    with pytest.raises(InputError, match='no device "gpu"'):
        ForestRegressor(device="gpu").fit(*generate_numbers())
