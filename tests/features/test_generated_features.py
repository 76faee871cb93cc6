import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import from_frame
from woodlot.features import selection
from woodlot.features.cache import FeatureCache, FoldFeatures
from woodlot.features.definitions import Definition
from woodlot.features.inner_folds import RowDependence
from woodlot.features.kinds import describe_feature
from woodlot.features.labels import Labels
from woodlot.features.ridge import SparseRows, fit_ridge

ROW_COUNT = 1200
ROWS = np.arange(ROW_COUNT)
GROUPS = (ROWS // 4).astype(np.uint64)
WORDS = ["late", "rude", "lost", "great", "kind", "bag", "seat", "crew", "food", "gate", "delay"]


def generate_frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(ROW_COUNT, 5)), columns=list("abcde"))
    for name in ("shop", "item", "colour"):
        frame[name] = [f"{name} {code}" for code in random.integers(0, 12, ROW_COUNT)]
    return frame.assign(note=[" ".join(random.choice(WORDS, 7)) for _ in ROWS])


FRAME = generate_frame()
TABLE, COLUMNS = from_frame(FRAME)


def build_cache(y, dependence=None, weights=None, class_count=0):
    labels = Labels(
        np.array(y, float), class_count, np.ones(ROW_COUNT) if weights is None else weights
    )
    return FeatureCache(TABLE, COLUMNS, labels, dependence or RowDependence())


def build_cell(cache, *names):
    raw = [Definition("column", (name, None)) for name in names]
    return selection.create_cell([selection.create_bucket(cache, item) for item in raw])


def compute_supervised_values(y, dependence, is_training):
    cache = build_cache(y, dependence)
    mean = selection.expand_cells(cache, [build_cell(cache, "shop")])[0]
    definitions = [mean, *selection.list_text_scores(cache)]
    assert [item.kind for item in definitions] == ["target_mean", "text_score"]
    return FoldFeatures(cache, is_training, 0).get_values(definitions, ROWS)


@pytest.mark.parametrize(
    ("dependence", "changed", "unaffected"),
    [
        (RowDependence(), ROWS == 500, ROWS == 500),
        (RowDependence(), ROWS >= 1000, ROWS >= 0),
        (RowDependence(GROUPS), GROUPS == 125, GROUPS == 125),
        (RowDependence(None, ROWS, 30), ROWS == 500, ROWS <= 530),
        (RowDependence(GROUPS % 50, ROWS), GROUPS % 50 == 7, GROUPS % 50 == 7),
    ],
    ids=["its own row", "validation rows", "its group", "time and gap", "group and time"],
)
def test_a_label_never_reaches_the_rows_that_must_not_see_it(dependence, changed, unaffected):
    y, is_training = np.random.default_rng(1).uniform(-0.5, 0.5, ROW_COUNT), ROWS < 1000
    before = compute_supervised_values(y, dependence, is_training)
    after = compute_supervised_values(np.where(changed, 0.9, y), dependence, is_training)
    # A validation row reads every training label: the folds keep its group and its time apart.
    protected = unaffected & is_training if (changed & is_training).any() else unaffected
    np.testing.assert_array_equal(before[:, protected], after[:, protected])
    if (changed & is_training).any():
        assert (before != after).any(axis=1).all()


def test_target_means_of_shuffled_labels_score_at_chance():
    y = np.random.default_rng(2).permutation(ROWS % 2)
    cache = build_cache(y, class_count=2)
    mean = selection.expand_cells(cache, [build_cell(cache, "shop", "item", "colour")])[0]
    out_of_fold = FoldFeatures(cache, ROWS >= 0, 0).get_values([mean], ROWS)[0]
    assert roc_auc_score(y, out_of_fold) == pytest.approx(0.5, abs=0.05)
    transform = cache.build_transform([mean])
    assert roc_auc_score(y, transform.compute_values(TABLE)[transform.indices[mean]]) > 0.9


def test_new_rows_get_weighted_shrunken_means_counts_and_group_means():
    random = np.random.default_rng(3)
    y, weights = random.uniform(-1, 1, ROW_COUNT), random.choice([0, 0.5, 1.5], ROW_COUNT)
    cache = build_cache(y, weights=weights)
    cell = build_cell(cache, "shop", "item")
    group_mean = Definition("group_mean", (), (cell, Definition("column", ("a", None))))
    definitions = [*selection.expand_cells(cache, [cell]), group_mean]
    transform = cache.build_transform(definitions)
    new_rows = InputSpec(COLUMNS).read(FRAME[:2].assign(shop=[FRAME.shop[0], "unseen"]))
    values = transform.compute_values(new_rows)[[transform.indices[item] for item in definitions]]
    inside = ((FRAME.shop == FRAME.shop[0]) & (FRAME.item == FRAME.item[0])).to_numpy()
    surplus = (weights * (y - np.average(y, weights=weights)))[inside].sum()
    expected = [surplus / (weights[inside].sum() + 3), inside.sum(), FRAME.a[inside].mean()]
    np.testing.assert_allclose(values[:, 0], expected, rtol=1e-6)
    np.testing.assert_array_equal(values[:, 1], [0, 0, np.nan])


def test_a_training_row_counts_only_rows_of_other_groups():
    cache = build_cache(np.zeros(ROW_COUNT), RowDependence(GROUPS))
    count = selection.expand_cells(cache, [build_cell(cache, "shop")])[1]
    expected = [
        ((FRAME.shop == FRAME.shop[row]) & (GROUPS[row] != GROUPS)).sum() for row in range(40)
    ]
    assert cache.get_values(count)[:40].tolist() == expected


def test_a_group_mean_reads_neither_the_rows_own_group_nor_later_rows():
    cache = build_cache(np.zeros(ROW_COUNT), RowDependence(GROUPS))
    mean = Definition(
        "group_mean", (), (build_cell(cache, "shop"), Definition("column", ("a", None)))
    )
    expected = FRAME.a[(FRAME.shop == FRAME.shop[0]) & (GROUPS[0] != GROUPS)].mean()
    assert cache.get_values(mean)[0] == pytest.approx(expected)
    signal = 1.0 * (FRAME.c > FRAME.groupby("item").c.transform("mean")).to_numpy()
    cache = build_cache(signal, RowDependence(None, ROWS))
    derivatives = (signal.mean() - signal)[None], np.ones((1, ROW_COUNT))
    selector = selection.FeatureSelector(cache, ROWS, derivatives, list(cache.raw_features))
    assert selector.select_group_statistics() == []


def compute_pair_effect():
    effects = np.random.default_rng(4).normal(size=(12, 12))
    return effects[pd.factorize(FRAME.shop)[0], pd.factorize(FRAME.colour)[0]]


@pytest.mark.parametrize(
    ("method", "signal", "expected"),
    [
        ("arithmetic", np.log(FRAME.b / FRAME.d), "b / d"),
        ("crosses", compute_pair_effect(), "colour, shop"),
        ("groups", FRAME.c > FRAME.groupby("item").c.transform("mean"), "c - mean of c by item"),
    ],
)
def test_the_feature_with_the_most_gain_is_selected_first(method, signal, expected):
    signal = np.array(signal, float)
    cache = build_cache(signal)
    derivatives = (signal.mean() - signal)[None], np.ones((1, ROW_COUNT))
    raw = [item for item in cache.raw_features if item.argument[0] != "note"]
    selector = selection.FeatureSelector(cache, ROWS, derivatives, raw)
    assert describe_feature(selection.METHODS[method](selector)[0]) == expected


@pytest.mark.parametrize("class_count", [2, 3])
def test_ridge_reaches_the_weights_of_scikit_learn(class_count):
    random = np.random.default_rng(5)
    x = random.normal(size=(300, 6)) * (random.random((300, 6)) < 0.5)
    y = (x[:, :class_count] + random.normal(size=(300, class_count))).argmax(axis=1)
    weights, (rows, columns) = random.uniform(0.5, 1.5, 300), np.nonzero(x)
    matrix = SparseRows(
        rows.searchsorted(np.arange(301)), columns.astype("i4"), x[rows, columns], 6
    )
    fitted = fit_ridge(matrix, Labels(1.0 * y, class_count, weights), 2.0, 100)
    reference = LogisticRegression(C=0.5, tol=1e-10).fit(x, y, weights)
    np.testing.assert_allclose(fitted[:, :-1], reference.coef_, atol=0.01)
