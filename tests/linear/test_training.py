import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import ElasticNet, LogisticRegression

from benchmarks.linear import objective
from tests.pipelines import generate_sales
from woodlot import notices, progress
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.linear import defaults
from woodlot.linear.features import bands, problem, selection, vocabulary
from woodlot.linear.server import PoolFull
from woodlot.linear.solvers import passes
from woodlot.linear.storage import arrays
from woodlot.models.interface import Model
from woodlot.models.loading import load_model
from woodlot.schemas.stages.linear import LinearSettings

SOLVERS = ["gd", "lbfgs", "adagrad", "ftrl"]


def get_final_loss(model):
    return model.describe()["loss_curve"]["training"][-1]


@pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
@pytest.mark.parametrize("name", ["agaricus", "bank-marketing"])
def test_the_objective_is_scikit_learns(shared_data, tmp_path, name):
    _, actual, expected = objective.compare(shared_data, name, tmp_path)
    assert actual == pytest.approx(expected, rel=1e-3)


def test_the_multiclass_objective_is_scikit_learns(trainer):
    table = trainer.load("sample:iris", target="species")
    assert objective.compute_woodlot_objective(trainer.train(table), table) == pytest.approx(
        objective.compute_peer_objective(None, table), rel=1e-5
    )


def test_l1_finds_scikit_learns_weights_and_zeros(trainer):
    path = trainer.write_clicks()
    model = trainer.train(trainer.load(path), l1=3, l2=0, tolerance=1e-10)
    features, labels = load_svmlight_file(path, zero_based=True)
    reference = LogisticRegression(C=1 / 3, l1_ratio=1, solver="saga", tol=1e-8, max_iter=5000)
    reference.fit(features.toarray(), labels)
    actual = model.weights.look_up(np.arange(300, dtype=np.uint64))[0][:, 0]
    assert actual == pytest.approx(reference.coef_[0], abs=1e-3)
    assert np.array_equal(actual == 0, reference.coef_[0] == 0)


def test_weighted_least_squares_is_scikit_learns_elastic_net(trainer):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(400, 4)) * [1, 1e6, 1e-3, 5] + 7, random.integers(1, 4, 400)
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    y = 5000 + scaled @ [300, -200, 0, 40] + random.normal(0, 50, 400)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(y=y, w=weights)
    model = trainer.train(trainer.load(frame, target="y", weight="w"), l1=4000, l2=30, tolerance=0)
    reference = ElasticNet(4030 / weights.sum(), l1_ratio=4000 / 4030, tol=1e-12)
    assert model.predict(frame) == pytest.approx(reference.fit(scaled, y, weights).predict(scaled))
    assert model.describe()["baseline"] == pytest.approx(np.average(y, weights=weights))


@pytest.mark.parametrize("solver", ["gd", "adagrad", "ftrl"])
@pytest.mark.parametrize("scale", [1, 5000])
def test_defaults_come_near_the_optimum_at_any_scale(trainer, solver, scale):
    table = trainer.load(trainer.write_clicks(4000, 100, scale=scale))
    best = get_final_loss(trainer.train(table, solver="lbfgs"))
    near = 1e-3 if solver == "gd" else 0.08
    assert get_final_loss(trainer.train(table, solver=solver)) == pytest.approx(best, rel=near)


def test_mini_batches_learn_from_rows_sorted_by_class(trainer, monkeypatch):
    monkeypatch.setattr(defaults, "choose_partition_size", lambda rows, width: 500)
    frame = generate_sales(2000).drop(columns="amount")
    shuffled, ordered = (
        trainer.train(trainer.load(rows, target="bought"), solver="adagrad", epochs=2)
        for rows in (frame, frame.sort_values("bought"))
    )
    assert (shuffled.predict(frame) == ordered.predict(frame)).mean() > 0.97


@pytest.mark.parametrize("partitions", [1, 5, 40])
def test_each_row_is_dealt_once_and_every_slice_draws_on_the_whole_table(
    trainer, monkeypatch, partitions
):
    monkeypatch.setattr(defaults, "choose_partition_size", lambda rows, width: 4000 // partitions)
    # Each row has its own feature and label, and only the later rows have other values than 1.
    text = "\n".join(f"{row}.5 {7 * row}:{1 + row // 3000}" for row in range(4000))
    table, settings = (
        trainer.load(trainer.write_file(text)),
        {"batch_size": 100, "early_stopping": 1},
    )
    directories = str(trainer.create_path()), str(trainer.create_path())
    posed = problem.build_problem(
        table, LinearSettings(**settings), ThreadExecutor(1), *directories
    )
    dealt = []
    for row_slice in (*posed.training_slices, *posed.validation_slices):
        slice_rows = row_slice.read()
        rows = row_slice.slots.read()[slice_rows.columns].astype(int) - 1
        labels = slice_rows.targets * posed.target.scale.deviation + posed.target.scale.mean
        assert labels == pytest.approx(rows + 0.5)
        assert slice_rows.values.tolist() == (1 + rows // 3000).tolist()
        dealt.append(rows)
    assert sorted(np.concatenate(dealt)) == list(range(4000))
    assert sum(map(len, dealt[len(posed.training_slices) :])) == 400
    assert all(1400 < rows.mean() < 2600 for rows in dealt[: len(posed.training_slices)])


@pytest.mark.parametrize("batch", [50, 400, 1000, 2000, 10**6])
def test_a_step_takes_as_many_rows_as_batch_size_says(trainer, monkeypatch, batch):
    monkeypatch.setattr(defaults, "choose_partition_size", lambda rows, width: 500)
    table, steps = trainer.load(trainer.write_clicks(2000)), set()
    with progress.listen(lambda label, _, total: label.startswith("steps") and steps.add(total)):
        trainer.train(table, batch_size=batch, epochs=1)
    assert steps == {-(-2000 // batch)}


@pytest.mark.parametrize("key_range", [1, 64, 65, 5000, 10**6, 2**64 - 1])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_features_are_numbered_and_found_as_numpy_does_it(key_range, count):
    random = np.random.default_rng(0)
    keys, others = random.integers(key_range, size=(2, count), dtype=np.uint64)
    expected = [array.tolist() for array in np.unique(keys, return_inverse=True)]
    for number in (selection.index_keys, arrays.compact_keys):
        assert [array.tolist() for array in number(keys)] == expected
    if count:
        unique_keys, query_keys = arrays.find_unique_keys(keys), arrays.find_unique_keys(others)
        _, *indices = np.intersect1d(query_keys, unique_keys, return_indices=True)
        assert np.array_equal(arrays.locate_keys(unique_keys, query_keys), indices)


@pytest.mark.parametrize("solver", SOLVERS)
def test_weights_do_not_depend_on_threads_servers_files_or_waves(trainer, monkeypatch, solver):
    monkeypatch.setattr(defaults, "choose_partition_size", lambda rows, width: 70)
    monkeypatch.setattr(defaults, "MIN_MULTIPLICATIONS_PER_TASK", 20)
    frame = generate_sales(700)
    settings = {"solver": solver, "epochs": 2, "l1": 0.5}
    single_thread = trainer.train(trainer.load(frame, target="region"), **settings)
    monkeypatch.setattr(passes, "_MAX_BUFFERED_VALUES", 0)
    files = [trainer.write_file(part.to_csv(index=False)) for part in (frame[:123], frame[123:])]
    table, servers = trainer.load(files, target="region"), {"instances": 3, "cores": 2}
    assert (
        trainer.train(table, ThreadExecutor(3), servers=servers, **settings).digest
        == single_thread.digest
    )


@pytest.mark.parametrize("solver", ["lbfgs", "adagrad"])
@pytest.mark.parametrize("scale", [1, 7])
def test_entries_in_bands_give_the_weights_of_entries_in_rows(trainer, monkeypatch, solver, scale):
    table = trainer.load(trainer.write_clicks(6000, 200_000, 20, scale=scale))
    settings = {"solver": solver, "epochs": 3} | ({"batch_size": 3000} if solver != "lbfgs" else {})
    results, keys = [], np.arange(200_000, dtype=np.uint64)
    for min_columns in (0, 10**9):
        monkeypatch.setattr(bands, "MIN_COLUMNS", min_columns)
        results.append(trainer.train(table, **settings).weights.look_up(keys)[0])
    assert np.count_nonzero(results[0]) > 80_000
    assert np.array_equal(*results)


def test_a_model_in_many_chunks_predicts_as_one_in_a_single_chunk(trainer, monkeypatch):
    monkeypatch.setattr(defaults, "choose_partition_size", lambda rows, width: 700)
    path = trainer.write_clicks(features=20_000)
    single_chunk = trainer.train(trainer.load(path), epochs=3)
    monkeypatch.setattr(vocabulary, "CHUNK_WEIGHTS", 1024)
    chunked = trainer.train(trainer.load(path), epochs=3)
    assert len(chunked.weights.vocabulary.chunks) > 5
    assert np.array_equal(chunked.compute_margins(path), single_chunk.compute_margins(path))
    assert chunked.describe() == single_chunk.describe()


def test_early_stopping_keeps_the_best_epoch(trainer):
    table = trainer.load(trainer.write_clicks(600, 600))
    settings = {"solver": "lbfgs", "l2": 0, "early_stopping": 3, "validation": 0.3}
    model = trainer.train(table, **settings)
    curve = model.describe()["loss_curve"]["validation"]
    assert model.describe()["stopped"] == "early"
    assert np.argmin(curve) == len(curve) - 4
    assert model.digest == trainer.train(table, epochs=len(curve) - 3, **settings).digest


@pytest.mark.parametrize("solver", ["lbfgs", "ftrl"])
def test_an_interrupted_run_resumes_to_the_same_weights(trainer, solver):
    table = trainer.load(trainer.write_clicks())
    settings = {"solver": solver, "epochs": 6, "checkpoint_seconds": 0, "early_stopping": 9}

    def interrupt(label, done, total):
        if (label, done) == ("epochs", 3):
            raise KeyboardInterrupt

    undisturbed = trainer.train(table, **settings)
    with progress.listen(interrupt), pytest.raises(KeyboardInterrupt):
        trainer.train(table, **settings)
    assert trainer.train(table, **settings).digest == undisturbed.digest
    assert "resumed" in trainer.codes
    assert not list((trainer.directory / "cache").iterdir())


def test_running_out_of_epochs_is_said(trainer):
    trainer.train(trainer.load(trainer.write_clicks()), epochs=2)
    assert "not_converged" in trainer.codes


def test_a_model_too_wide_for_its_servers_is_refused_until_it_is_folded(trainer):
    table = trainer.load(trainer.write_clicks(features=20_000))
    with pytest.raises(PoolFull, match="servers.memory"):
        trainer.train(table, servers={"memory": "1MB"})
    model = trainer.train(table, servers={"memory": "1MB"}, dimension=1000, epochs=2)
    assert model.describe()["weights"] == 1000


def test_dates_gaps_infinities_and_new_categories_are_taken_raw(trainer):
    days = pd.date_range("2024-01-01", periods=300)
    frame = generate_sales(300).assign(day=days, flag=np.arange(300) % 3 == 0)
    frame["bought"] = (days.day_of_week == 5) | frame.price.isna()
    frame.loc[3, "amount"], frame.loc[4, "day"] = np.inf, pd.NaT
    model = trainer.train(trainer.load(frame, target="bought"), l2=0.01)
    assert (model.predict(frame) == frame.bought).all()
    largest = list(model.describe()["importances"]["largest weights"])
    assert set(largest[:2]) == {"day.weekday=5", "price is missing"}
    with notices.collect() as emitted:
        probabilities = model.predict_table(frame.assign(region="moon", visits=None))[
            "probability_True"
        ]
    assert np.isfinite(probabilities).all()
    assert {notice.code for notice in emitted} == {"unseen_category", "new_missing"}


@pytest.mark.parametrize("location", ["local", "memory"])
def test_a_saved_model_is_the_same_model(trainer, location):
    path = trainer.write_clicks()
    root = (
        str(trainer.create_path()) if location == "local" else f"memory://{trainer.directory.name}"
    )
    model = trainer.train(trainer.load(path), directory=f"{root}/trained", epochs=3)
    model.save(f"{root}/copy")
    reloaded = load_model(f"{root}/copy")
    assert isinstance(reloaded, Model)
    assert (reloaded.digest, reloaded.describe()) == (model.digest, model.describe())
    assert reloaded.predict_table(path) == model.predict_table(path)
    assert reloaded.predict_table({"features": []}).num_rows == 0


def test_a_model_with_a_file_cut_short_is_refused(trainer):
    trainer.train(
        trainer.load(trainer.write_clicks()), directory=str(trainer.directory / "model"), epochs=1
    )
    (trainer.directory / "model/weights-00000.bin").write_bytes(b"short")
    with pytest.raises(InputError, match="weights-00000.bin is missing or truncated"):
        load_model(trainer.directory / "model")


def test_prediction_imports_no_dask_prefect_or_numba(trainer):
    path, directory = trainer.write_clicks(), str(trainer.create_path())
    trainer.train(trainer.load(path), directory=directory, epochs=1)
    script = (
        f"import sys, woodlot; woodlot.load_model({directory!r}).predict({path!r});"
        "assert not {'dask', 'distributed', 'prefect', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
