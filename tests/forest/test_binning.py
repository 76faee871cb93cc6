import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from tests.forest.tables import store_table
from woodlot import ForestClassifier, ForestRegressor, notices
from woodlot.executor import ThreadExecutor
from woodlot.trees import training_cache
from woodlot.trees.binning import edges
from woodlot.trees.binning.change_points import ChangeFinder
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.binning.sample import Sample
from woodlot.trees.binning.statistics import fit_numeric_features
from woodlot.trees.limits import Bins

DEFAULT = Bins(255, 4095)
X = np.random.default_rng(0).random((100_000, 2))
NEW_X = np.random.default_rng(1).random((200_000, 2))


def select_band(x, start=0.4321, width=0.001):
    return (x[:, 0] > start) & (x[:, 0] < start + width)


def generate_noise(x):
    return np.random.default_rng(len(x)).random(len(x))


def fit_features(x, y, weights=None, bins=DEFAULT, threads=1):
    classes = 0 if y.dtype.kind == "f" else int(y.max()) + 1
    sample = Sample.from_targets(edges.sample_rows(*x.shape), y, classes, weights)
    finder, names = ChangeFinder(sample, classes, *x.shape), ["x"] * x.shape[1]
    return fit_numeric_features(x, sample.rows, names, bins, finder, ThreadExecutor(threads))


def is_label_free(feature, column):
    sample = np.sort(column[edges.sample_rows(len(column), 2)])
    return np.array_equal(feature.edges, edges.compute_numeric_edges(sample, 255))


def count_mixed_rows(feature, column, inside):
    """The fewest rows that any choice of bins puts on the wrong side."""
    bins = np.searchsorted(feature.edges, column[~np.isnan(column)])
    within = np.bincount(bins, inside[~np.isnan(column)])
    return np.minimum(within, np.bincount(bins) - within).sum()


@given(st.data(), st.sampled_from([32, 64]), st.sampled_from([2, 5, 16, 255]))
def test_any_floats_sort_and_fall_in_the_bin_that_their_edges_give(data, width, bins):
    floats = data.draw(st.lists(st.floats(width=width), min_size=1, max_size=60))
    values = np.array(floats, f"float{width}")
    ordered = edges.sort_column(values)[0]
    np.testing.assert_array_equal(ordered, np.sort(values[~np.isnan(values)]))
    executor = ThreadExecutor(1)
    features = fit_features(values[:, None], np.zeros(len(values)), bins=Bins(bins, bins))
    actual = BinnedMatrix.from_values(values[:, None], features, executor).get_column(0)
    expected = np.where(np.isnan(values), 0, np.searchsorted(features[0].edges, values) + 1)
    np.testing.assert_array_equal(actual, expected)
    assert len(features[0].edges) < bins
    assert np.isfinite(features[0].edges).all()


def test_a_value_that_fills_most_rows_does_not_waste_the_bins():
    values = np.r_[np.zeros(95_000), np.random.default_rng(0).exponential(size=5000)]
    assert 240 <= len(edges.compute_numeric_edges(np.sort(values), 255)) <= 254


@pytest.mark.parametrize("sign", [1, -1])
def test_a_class_that_is_the_last_thousandth_of_a_column_is_found(sign):
    x = np.random.default_rng(0).normal(size=(300_000, 4))
    y = sign * x[:, 1] > np.quantile(sign * x[:, 1], 0.999)
    model = ForestClassifier(10, random_state=0).fit(x[:200_000], y[:200_000])
    assert model.predict(x[200_000:])[y[200_000:]].mean() > 0.9


@pytest.mark.parametrize("first", [2**24, 1_700_000_000, 2**52])
def test_numbers_that_float32_cannot_tell_apart_decide_the_label(first):
    frame = pd.DataFrame({"serial": first + np.arange(400) % 4})
    y = frame["serial"] % 2
    assert ForestClassifier(5, random_state=0).fit(frame, y).score(frame, y) == 1


def test_values_seen_once_among_thousands_count_as_missing_and_that_is_said():
    frame = pd.DataFrame({"order": [f"o{i}" for i in range(3000)] + ["big", "small"] * 50})
    with notices.collect() as reported:
        model = ForestClassifier(2).fit(frame, frame["order"] == "big").model_
    assert model.features[0].categories == ("big", "small")
    assert any('3,000 of the 3,002 values of "order"' in notice.message for notice in reported)


@pytest.mark.parametrize("width", ["float32", "float64"])
def test_equal_values_keep_their_order(width):
    values = (np.random.default_rng(0).integers(-50, 50, 5000) / 7).astype(width)
    np.testing.assert_array_equal(edges.sort_column(values)[1], values.argsort(kind="stable"))


@pytest.mark.parametrize(
    "label",
    [
        select_band,
        lambda x: select_band(x % 0.05, 0.02),
        lambda x: select_band(x, width=0.002) & (x[:, 1] < 0.4),
    ],
    ids=["one", "twenty", "in a subgroup"],
)
def test_a_class_in_narrow_bands_is_found_as_by_an_exact_forest(label):
    actual, exact = (
        forest(5, max_features=None, random_state=0).fit(X, label(X)).predict(NEW_X)
        for forest in (ForestClassifier, RandomForestClassifier)
    )
    y_true = label(NEW_X)
    assert actual[y_true].mean() > max(0.9, exact[y_true].mean() - 0.03)
    assert y_true[actual].mean() > max(0.9, y_true[exact].mean() - 0.03)


def test_a_bump_in_a_number_is_found_as_by_an_exact_forest():
    y, y_true = 10 * select_band(X) + generate_noise(X), 10 * select_band(NEW_X) + 0.5
    actual, exact = (
        np.mean((forest(5, max_depth=6, random_state=0).fit(X, y).predict(NEW_X) - y_true) ** 2)
        for forest in (ForestRegressor, RandomForestRegressor)
    )
    assert actual < 1.5 * exact < 0.1 * y_true.var()


TARGETS = {
    "noisy labels": lambda inside: np.where(
        inside, generate_noise(X) < 0.8, generate_noise(X) < 0.01
    ),
    "a common class": lambda inside: inside | (X[:, 1] < 0.3),
    "many classes": lambda inside: np.where(inside, 50, (generate_noise(X) * 50).astype(int)),
    "a dip": lambda inside: generate_noise(X) - inside,
    "beside a slope": lambda inside: inside + X[:, 1],
    "on a slope": lambda inside: 0.3 * inside + X[:, 0],
    "a far offset": lambda inside: 1e9 + (inside + generate_noise(X)) / 1000,
    "a tiny scale": lambda inside: (inside + generate_noise(X)) * 1e-200,
    "an outlier": lambda inside: np.r_[999999999999, (inside + generate_noise(X))[1:]],
}


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("start", [0.1, 0.4321, 0.7777])
def test_a_band_gets_bins_of_its_own_within_one_byte(kind, start):
    inside = select_band(X, start)
    feature = fit_features(X, TARGETS[kind](inside))[0]
    assert count_mixed_rows(feature, X[:, 0], inside) <= 3
    assert feature.bins <= 256
    assert feature.fits_float32


def test_a_band_is_found_among_skewed_tied_and_missing_values():
    column = np.where(X[:, 1] < 0.3, np.nan, np.round(np.exp(12 * X[:, 0])))
    inside = column == 403
    assert inside.sum() > 10
    assert count_mixed_rows(fit_features(column[:, None], inside)[0], column, inside) == 0


def test_a_band_is_found_in_the_smaller_sample_of_a_wide_table():
    x = np.random.default_rng(0).random((100_000, 140), np.float32)
    assert count_mixed_rows(fit_features(x, select_band(x))[0], x[:, 0], select_band(x)) <= 3


@pytest.mark.parametrize("kind", [bool, float])
def test_a_band_of_which_the_even_sample_holds_few_rows_is_found(kind):
    x = np.random.default_rng(0).random((2_000_000, 1), np.float32)
    inside = select_band(x, width=0.00003)
    assert (
        count_mixed_rows(fit_features(x, inside.astype(kind))[0], x[:, 0], inside)
        <= 0.1 * inside.sum()
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, rows: random.random(rows) < 0.5,
        lambda random, rows: random.random(rows) < 0.001,
        lambda random, rows: np.sort(random.integers(0, 30, rows)),
        lambda random, rows: random.standard_cauchy(rows),
        lambda random, rows: random.pareto(1, rows) * (random.random(rows) < 0.01),
    ],
    ids=["even", "rare", "sorted by class", "heavy tails", "mostly zero"],
)
def test_noise_gets_the_edges_that_no_labels_would(draw):
    random = np.random.default_rng(0)
    x = random.normal(size=(150_000, 2)).clip([-np.inf, 0])
    for _ in range(3):
        assert all(map(is_label_free, fit_features(x, draw(random, len(x))), x.T))


def test_a_smooth_target_gets_the_edges_that_no_labels_would():
    for y in (
        X[:, 0],
        np.sin(20 * X[:, 0]),
        generate_noise(X) < 1 / (1 + np.exp(25 - 50 * X[:, 0])),
    ):
        assert is_label_free(fit_features(X, y)[0], X[:, 0])


def test_rows_without_weight_neither_make_a_band_nor_hide_one():
    assert is_label_free(fit_features(X, select_band(X), 1.0 * ~select_band(X))[0], X[:, 0])
    counted = X[:, 1] < 0.2
    y = np.where(counted, select_band(X), ~select_band(X) & (generate_noise(X) < 0.25))
    assert count_mixed_rows(fit_features(X, y, 1.0 * counted)[0], X[counted, 0], y[counted]) == 0


@pytest.mark.parametrize("max_bins", [2, 12, 64, 255, 1000])
def test_bins_that_were_set_are_never_exceeded(max_bins):
    y = select_band(X % 0.01, 0.004)
    assert len(fit_features(X, y, bins=Bins(max_bins, max_bins))[0].edges) < max_bins
    assert count_mixed_rows(fit_features(X, y)[0], X[:, 0], y) == 0


@pytest.mark.parametrize("forest", [ForestClassifier, ForestRegressor])
def test_out_of_bag_rows_are_missed_at_least_as_often_as_new_ones(forest):
    """With one edge at each end of a band, no out-of-bag row would be missed at all."""
    x, new_x = X[:, :1], NEW_X[:, :1]
    y, y_true = (select_band(rows % 0.02, 0.007, 0.0003) for rows in (x, new_x))
    model = forest(20, oob_score=True, random_state=0).fit(x, y)
    guess = (
        model.oob_prediction_ if forest is ForestRegressor else model.oob_decision_function_[:, 1]
    )
    out_of_bag, held_out = (
        np.mean((guess > 0.5) != y),
        np.mean((model.predict(new_x) > 0.5) != y_true),
    )
    assert held_out <= out_of_bag < 3 * held_out < 0.1 * y_true.mean()


@pytest.mark.parametrize("kind", [int, float])
def test_windows_are_the_same_for_any_parts_threads_and_float_width(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(edges, "_SAMPLE_ROWS", (8000, 8000))
    x = X[:30_000].astype(np.float32)
    y, weights = select_band(x).astype(kind), np.arange(len(x)) % 5 / 3
    expected = fit_features(x, y, weights)[0]
    assert not is_label_free(expected, x[:, 0])
    actual = [fit_features(x.astype(np.float64, order="F"), y, weights, threads=2)[0]]
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "w": weights}, dtype=np.float64)
    for parts in (1, 7):
        table = store_table(tmp_path / f"table{parts}", frame, pd.Series(y), parts, weight="w")
        directory = str(tmp_path / f"cells{parts}")
        training_cache.prepare(table, DEFAULT, directory, ThreadExecutor(2), force=False)
        actual.append(training_cache.open_training_set(directory).features[0])
    assert {feature.edges.tobytes() for feature in actual} == {expected.edges.tobytes()}
