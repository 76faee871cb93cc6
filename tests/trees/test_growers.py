"""One suite for every grower: each against the plain reference."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.trees import reference
from woodlot import ForestClassifier, ForestRegressor
from woodlot.executor import ThreadExecutor
from woodlot.forest import defaults
from woodlot.forest.grow.cpu import grower
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.forest.sklearn import in_memory
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees.binning.features import build_feature_matrix
from woodlot.trees.devices import get_engine
from woodlot.trees.ensemble.nodes import check_trees
from woodlot.trees.sklearn.binning import build_training_set

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")


def grow_and_check(
    device, seed, rows, classes, distinct, gaps, text, weighted, mode_fraction=0, **settings
):
    random = np.random.default_rng(seed)
    raw = np.column_stack([random.integers(0, size, rows) for size in (distinct, 2, 9, 1, 12)])
    if mode_fraction:
        raw[random.random(raw.shape) < mode_fraction] = 1
    signal = raw[:, 0] / distinct + raw[:, 1] * (raw[:, 4] % 3) + random.normal(size=rows) / 2
    arrays = {
        f"x{i}": pa.array(raw[:, i] / 7, mask=random.random(rows) < gaps * (i % 2 == 0))
        for i in range(5)
    }
    columns = [Column(name, "number") for name in arrays]
    if text:
        arrays["x4"] = arrays["x4"].cast(pa.string())
        columns[4] = Column(
            "x4", "category", categories=tuple(arrays["x4"].drop_null().unique().to_pylist())
        )
    y = (signal * classes / 2).astype(int) % classes if classes else signal.astype(np.float32) * 50
    weights = random.choice([0, 0.01, 1, 3.5], rows) if weighted else np.ones(rows)
    weights[0] = 1
    forest_settings = ForestSettings(
        trees=2, seed=seed, smoothing=0, out_of_bag=False, permutation_importance=False, **settings
    )
    table, executor = pa.table(arrays), ThreadExecutor(1)
    data = build_training_set(
        table,
        columns,
        "y",
        range(classes),
        y,
        weights if weighted else None,
        defaults.resolve_bins(forest_settings, rows, len(columns)),
        executor,
        get_engine(device),
    )
    model = in_memory.fit(columns, data, forest_settings, executor)
    values = build_feature_matrix(model.features, table)
    targets = np.eye(classes)[y] if classes else y[:, None].astype(float)
    reference.check_tree(
        model, 1, resolve_tree_parameters(forest_settings, data), values, targets, weights
    )
    check_trees(model.nodes[:1], model.features, model.output)
    predictions = model.predict_from_votes(model.predict_partial_sums(table[:40], device=device))
    np.testing.assert_allclose(predictions, reference.predict(model, values[:40]), atol=1e-6)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**31),
    rows=st.integers(1, 150),
    classes=st.sampled_from([0, 2, 3, 8]),
    distinct=st.sampled_from([3, 16, 17, 200]),
    gaps=st.sampled_from([0, 0.3]),
    text=st.booleans(),
    weighted=st.booleans(),
    max_depth=st.sampled_from([None, 1, 4]),
    min_samples_leaf=st.sampled_from([1, 1, 2, 7]),
    max_features=st.integers(1, 5),
    rows_per_tree=st.sampled_from([None, 0.5]),
    bootstrap=st.booleans(),
)
def test_small_trees_match_the_reference(device, **case):
    grow_and_check(device, **case)


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize(("distinct", "leaf", "weighted"), [(40, 1, False), (300, 20, True)])
def test_large_nodes_and_two_byte_columns_match_the_reference(
    device, monkeypatch, classes, distinct, leaf, weighted
):
    monkeypatch.setattr(grower, "CACHE_BYTES", 1000)
    grow_and_check(
        device,
        1,
        6000,
        classes,
        distinct,
        0.1,
        True,
        weighted,
        max_depth=5,
        min_samples_leaf=leaf,
        bins=400,
        max_features=3,
    )


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize(("leaf", "gaps", "weighted"), [(1, 0, False), (9, 0.005, True)])
def test_mostly_constant_columns_match_the_reference(device, classes, leaf, gaps, weighted):
    settings = {"mode_fraction": 0.98, "max_depth": 5, "min_samples_leaf": leaf, "max_features": 3}
    grow_and_check(device, 2, 6003, classes, 40, gaps, True, weighted, **settings)


def test_copying_a_nodes_cells_together_does_not_change_the_tree(monkeypatch):
    x = np.random.default_rng(0).normal(size=(20_000, 4)).round(2)
    x[:, 0] = x[:, 0].round()
    digests = set()
    for cache in (10, 2**30):
        monkeypatch.setattr(grower, "CACHE_BYTES", cache)
        digests.add(ForestRegressor(2, random_state=0).fit(x, x.prod(axis=1)).model_.digest)
    assert len(digests) == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_set_split_is_the_best_of_all_subsets(device, seed):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 8, 2000)
    y = random.normal(size=8)[codes] + random.normal(size=2000) / 3
    table = pa.table({"kind": codes.astype("U1").astype(object) + "k"})
    root = (
        ForestRegressor(1, max_depth=1, bootstrap=False, device=device).fit(table, y).trees[0].root
    )

    def compute_gain(kinds):
        return reference.compute_gain(y[:, None], np.ones(2000), np.isin(codes, kinds))

    subsets = (kinds for size in range(1, 5) for kinds in itertools.combinations(range(8), size))
    assert compute_gain([int(name[0]) for name in root.categories]) == pytest.approx(
        max(map(compute_gain, subsets))
    )


def test_a_tree_whose_sets_outgrow_their_buffer_is_grown_again(device):
    random = np.random.default_rng(0)
    codes = random.integers(0, 2000, 20_000)
    table = pa.table({"shop": [f"s{code}" for code in codes]})
    y = random.normal(size=2000)[codes]
    model = ForestRegressor(1, max_depth=8, bootstrap=False, device=device).fit(table, y)
    assert len(model.model_.nodes[0].extras) > 4096 + 2**8
    assert model.score(table, y) > 0.999


def test_compiled_kernels_are_cached_when_the_package_is_read_only(tmp_path):
    program = """
from numba.core import caching

def refuse(self):
    raise PermissionError

caching.InTreeCacheLocator.ensure_cache_path = refuse
import numpy as np
from woodlot.kernels.cpu import draws

draws.mark_drawn_rows(1, np.arange(3), 5, np.empty(3, np.uint8))
print(sum(draws.mark_drawn_rows.stats.cache_hits.values()), draws.mark_drawn_rows.stats.cache_path)
"""
    (tmp_path / "file").touch()
    env = {**os.environ, "TMPDIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "file")}
    env.pop("NUMBA_CACHE_DIR", None)
    runs = [
        subprocess.check_output([sys.executable, "-c", program], env=env, text=True).split()
        for _ in range(2)
    ]
    assert [hits for hits, _ in runs] == ["0", "1"]
    assert runs[1][1].startswith(str(tmp_path))


@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_memory_layout_and_float_width_do_not_change_the_forest(layout, dtype):
    x = np.random.default_rng(0).normal(size=(1001, 3)).astype(np.float32)
    x[::7, 1], x[5, 0], x[6, 0], x[8, 2] = np.nan, np.inf, -np.inf, -0.0
    y = x[:, 0] > x[:, 2]
    baseline = ForestClassifier(3, bins=300, random_state=0).fit(x, y)
    other = {
        "C": x.astype(dtype),
        "F": np.asfortranarray(x, dtype),
        "strided": np.repeat(x, 2, axis=1).astype(dtype)[:, ::2],
        "reversed": x[::-1, ::-1].astype(dtype, order="C")[::-1, ::-1],
    }[layout]
    model = ForestClassifier(3, bins=300, random_state=0).fit(other, y)
    assert model.model_.digest == baseline.model_.digest
    np.testing.assert_array_equal(model.predict_proba(other), baseline.predict_proba(x))


@pytest.mark.parametrize(
    "targets",
    [
        [*np.arange(1, 9) / 10, 999_999_999_999],
        [0, *(1e12 + np.arange(1, 9) / 8)],
        [0.1, 0.2, *(1e12 + np.arange(7) / 8)],
        [-3.4e38, 1e-30, 2e-30, 0, 0.1, 0.2, 1.7e9 + 0.5, 1.7e9 + 1, 1e250],
        [5e-324, 1e-320, 0, -1e-310],
    ],
)
def test_each_leaf_keeps_its_own_precision_whatever_the_others_hold(device, targets):
    x = np.arange(len(targets), dtype=float)[:, None]
    model = ForestRegressor(10, bootstrap=False, device=device).fit(x, targets)
    np.testing.assert_allclose(model.predict(x), targets, rtol=4e-16, atol=0)


@pytest.mark.parametrize("outlier", [999_999_999_999, -1e100])
def test_one_huge_target_does_not_blunt_the_splits_of_the_others(device, outlier):
    random = np.random.default_rng(0)
    x, new = random.random((2000, 3)), random.random((500, 3))
    x[0], y = 2, np.r_[outlier, x[1:, 0] / 1000]
    model = ForestRegressor(3, max_depth=7, random_state=0, device=device).fit(x, y)
    assert np.median(np.abs(model.predict(new) - new[:, 0] / 1000)) < 1e-5


def test_a_tree_that_draws_no_row_takes_them_all(device):
    model = ForestRegressor(4, max_samples=1e-9, device=device).fit([[0], [1], [2]], [5, 6, 7])
    assert model.predict([[0], [1], [2]]).tolist() == [5, 6, 7]
