"""Sparse matrices give the dense ones' model, without being made dense."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import clone

from tests.boost.test_cuda import assert_same, make_random_case
from woodlot import BoostClassifier, BoostRegressor, ForestRegressor
from woodlot.boost import cpu, tree_builder


def generate_matrix(row_count, column_count, seed=0):
    """Has negative values, explicit zeros, missing values, an empty column and a full one."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(row_count, column_count)).round(2)
    values *= random.random(values.shape) < np.r_[1, 0, 0.4, [0.05] * (column_count - 3)]
    targets = values[:, :12].sum(axis=1) + random.normal(size=row_count)
    values[random.random(row_count) < 0.02, 4] = np.nan
    matrix = sparse.csr_array(values)
    matrix.data[::50] = 0
    return matrix, targets


@pytest.mark.parametrize(
    ("estimator", "shape", "matrix_type"),
    [
        (BoostRegressor(6, n_jobs=3, subsample=0.7), (9000, 120), sparse.csr_matrix),
        (
            BoostRegressor(3, loss="absolute", offset=0, max_leaf_nodes=300, min_samples_leaf=1),
            (900, 20),
            sparse.coo_array,
        ),
        (BoostClassifier(4, bins=1000, calibrate="sigmoid"), (2000, 120), sparse.csc_array),
        (ForestRegressor(3), (900, 120), sparse.csr_array),
    ],
)
def test_sparse_rows_give_the_model_and_predictions_of_dense_ones(
    monkeypatch, estimator, shape, matrix_type
):
    monkeypatch.setattr(cpu, "_CELLS_PER_LANE", 100)
    matrix, targets = generate_matrix(*shape)
    targets = np.digitize(targets, [-1, 1]) if isinstance(estimator, BoostClassifier) else targets
    dense, estimator = matrix.toarray(), clone(estimator).set_params(random_state=0)
    expected = clone(estimator).fit(dense, targets)
    assert estimator.fit(matrix_type(matrix), targets).model_.digest == expected.model_.digest
    for model in (estimator, estimator.model_):
        assert model.predict(matrix_type(matrix)).tolist() == expected.predict(dense).tolist()
    assert estimator.explain(matrix[:3]) == expected.explain(dense[:3])


def test_a_gpu_gives_the_cpus_model(cupy):
    assert_same(BoostRegressor(2, max_leaf_nodes=4, random_state=0), *generate_matrix(300, 14))


def test_memory_follows_the_stored_values():
    matrix = sparse.random(100_000, 3000, 0.0005, "csr", rng=np.random.default_rng(0))
    targets, estimator = np.ravel(matrix[:, :40].sum(axis=1)), BoostRegressor(3, max_leaf_nodes=8)
    estimator.fit(matrix[:2000, :200], targets[:2000]).predict(matrix[:2000, :200])
    tracemalloc.start()
    try:
        estimator.fit(matrix, targets, eval_set=[(matrix[:5000], targets[:5000])]).predict(matrix)
        assert tracemalloc.get_traced_memory()[1] < 0.2 * matrix.shape[0] * matrix.shape[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(4))
def test_searching_leaves_by_row_gives_the_trees_of_histograms(monkeypatch, seed):
    estimator, *arguments = make_random_case(seed * 3 + 2, [257, 1500])
    digests = set()
    for rows_per_bin in (0, 0.3, 1000):
        monkeypatch.setattr(tree_builder, "_LISTED_ROWS_PER_BIN", rows_per_bin)
        digests.add(estimator.fit(*arguments).model_.digest)
    assert len(digests) == 1
