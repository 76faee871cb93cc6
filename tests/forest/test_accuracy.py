"""Public data sets as they are, beside scikit-learn's forest on the same rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import recall_score

from tests.pipelines import mark_long
from woodlot import ForestClassifier, ForestRegressor

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")


def predict_with_both(frame, y, classify, seed, **settings):
    """The truth, woodlot's predictions and scikit-learn's."""
    codes = frame.apply(lambda v: v if v.dtype.kind in "if" else pd.factorize(v, sort=True)[0])
    validation_mask = np.random.default_rng(seed).random(len(y)) < 0.2
    kinds = [(ForestRegressor, RandomForestRegressor), (ForestClassifier, RandomForestClassifier)]
    predictions = [
        kind(random_state=seed, **settings)
        .fit(x[~validation_mask], y[~validation_mask])
        .predict(x[validation_mask])
        for kind, x in zip(kinds[classify], (frame, codes), strict=True)
    ]
    return y[validation_mask].to_numpy(), *predictions


def compute_lead(frame, target, classify, seed, **settings):
    y_true, *both_sides = predict_with_both(
        frame.drop(columns=target), frame[target], classify, seed, **settings
    )
    actual, expected = (
        np.mean(predicted == y_true)
        if classify
        else -np.mean((predicted - y_true) ** 2) / y_true.var()
        for predicted in both_sides
    )
    return actual - expected


@pytest.mark.parametrize(
    ("file", "target", "classify", "trees"),
    [
        ("letter/letterdata.csv", "letter", True, 100),
        mark_long("diamonds/diamonds.csv", "price", False, 15),
        ("california-housing/housing.csv", "median_house_value", False, 25),
    ],
)
def test_it_scores_as_well_as_scikit_learn(shared_data, file, target, classify, trees):
    assert (
        compute_lead(pd.read_csv(shared_data / file), target, classify, 0, n_estimators=trees)
        > -0.003
    )


@pytest.mark.parametrize(
    ("file", "target"),
    [("titanic/titanic.csv", "survived"), mark_long("penguins/penguins.csv", "species")],
)
def test_on_small_tables_it_is_within_two_standard_errors(shared_data, file, target):
    frame = pd.read_csv(shared_data / file)
    leads = [compute_lead(frame, target, True, seed) for seed in range(20)]
    assert np.mean(leads) >= -2 * np.std(leads, ddof=1) / 20**0.5


def test_it_finds_rare_attacks_as_well_as_scikit_learn(shared_data):
    frame = pd.read_csv(shared_data / "kddcup99/kddcup.data_10_percent.gz", header=None)
    y = frame.pop(41)
    counts = y.value_counts()
    frame = frame.add_prefix("column_")
    y_true, *predictions = predict_with_both(frame, y, True, 0, n_estimators=10, max_depth=16)
    labels = list(counts.index[counts >= 50])
    actual, expected = (
        recall_score(y_true, predicted, labels=labels, average="macro") for predicted in predictions
    )
    assert actual > expected - 0.02
