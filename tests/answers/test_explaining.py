from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.pipelines import (
    generate_sales,
    invoke_command,
    run_in_process,
)
from woodlot import (
    BoostClassifier,
    BoostRegressor,
    ForestClassifier,
    ForestRegressor,
    InputError,
    notices,
)
from woodlot.models.interface import predict_on_current_device
from woodlot.trees.binning.features import build_feature_matrix


def make_rows_and_targets(rows=400):
    frame, random = generate_sales(rows), np.random.default_rng(1)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D")
    frame.loc[random.random(rows) < 0.1, "region"] = None
    amount = frame.pop("amount") + 60 * (frame.day.dt.day_of_week > 4) + 9 * frame.day.dt.month
    three = pd.qcut(amount, 3, labels=["low", "mid", "high"]).astype(str)
    return frame, {"two": frame.pop("bought"), "number": amount, "three": three}


def compute_expected_value(model, number, values, known_columns, class_index):
    """A tree's mean answer, given only the `known_columns` columns of one row."""
    tree, features = model.nodes[number], model.features
    by_rows = model.family == "boost"
    leaf_weights = -tree.records[:, 0] if by_rows else tree.records[:, 2].view(np.float32)
    weights = tree.sum_subtrees(leaf_weights[tree.is_leaf].astype(float))
    leaves = np.zeros(len(tree))
    leaf_predictions = model.output.convert_leaf_values(tree.get_leaf_values(model.output))
    leaves[tree.is_leaf] = leaf_predictions[:, 0 if by_rows else class_index]
    tests, lefts, tops = tree.feature, tree.left, tree.get_thresholds(features)

    def compute_mean(node):
        if (left := lefts[node]) < 0:
            return leaves[node]
        feature, value = features[tests[node]], values[tests[node]]
        if feature.column not in known_columns:
            return (
                sum(weights[child] * compute_mean(child) for child in (left, left + 1))
                / weights[node]
            )
        if np.isnan(value):
            return compute_mean(left + tree.missing_right[node])
        if feature.categories is not None:
            return compute_mean(left + tree.get_right_category_mask(node, feature)[int(value)])
        return compute_mean(left + (value > tops[node]))

    return compute_mean(0)


def compute_exact_shapley_values(model, values, class_index):
    names, outputs = model.explained, model.output.outputs
    trees = range(class_index % outputs, len(model.nodes), outputs)
    subsets = [
        frozenset(subset) for n in range(len(names) + 1) for subset in combinations(names, n)
    ]
    worth = {
        subset: sum(compute_expected_value(model, t, values, subset, class_index) for t in trees)
        for subset in subsets
    }
    contributions = [
        sum(
            factorial(len(subset))
            * factorial(len(names) - len(subset) - 1)
            * (worth[subset | {name}] - coalition)
            for subset, coalition in worth.items()
            if name not in subset
        )
        for name in names
    ]
    return (
        np.array(contributions)
        / factorial(len(names))
        / (len(trees) if model.family == "forest" else 1)
    )


@pytest.mark.parametrize("target", ["number", "two", "three"])
@pytest.mark.parametrize("family", ["forest", "boost"])
def test_contributions_equal_brute_force_and_add_up(family, target):
    frame, targets = make_rows_and_targets()
    kinds = {
        "forest": (ForestRegressor, ForestClassifier),
        "boost": (BoostRegressor, BoostClassifier),
    }
    estimator = kinds[family][target != "number"](3, max_depth=9, random_state=0)
    model = estimator.fit(frame, targets[target]).model_
    frame.loc[0, "price"], frame.loc[1, "region"], frame.loc[2, "region"] = np.nan, None, "new"
    rows, class_index = frame[:37], max(0, len(model.classes) - 1)
    with notices.collect():
        table = estimator.explain(rows, model.classes[class_index] if model.classes else None)
        totals = (
            model.margins(rows)
            if family == "boost"
            else model.predict_from_votes(model.predict_partial_sums(rows))
        )
    assert table.column_names == ["price", "visits", "region", "day", "base"]
    actual = table.to_pandas().to_numpy()
    np.testing.assert_allclose(actual.sum(axis=1), totals[:, -1], atol=1e-7)
    for row, values in enumerate(build_feature_matrix(model.features, model.inputs.read(rows[:3]))):
        np.testing.assert_allclose(
            actual[row, :-1], compute_exact_shapley_values(model, values, class_index), atol=1e-9
        )


@pytest.mark.parametrize("target", ["two", "three"])
def test_a_forests_contributions_are_of_the_named_or_predicted_class(target):
    frame, targets = make_rows_and_targets()
    fitted = ForestClassifier(5, random_state=0).fit(frame, targets[target])
    probabilities = fitted.predict_proba(frame)
    first = fitted.explain(frame, fitted.classes_[0]).to_pandas().sum(axis=1)
    np.testing.assert_allclose(first, probabilities[:, 0], atol=1e-7)
    unnamed = fitted.explain(frame).to_pandas()
    expected_totals = probabilities[:, 1] if target == "two" else probabilities.max(axis=1)
    np.testing.assert_allclose(unnamed.sum(axis=1), expected_totals, atol=1e-7)
    assert (
        unnamed[7:8].to_numpy().tolist() == fitted.explain(frame[7:8]).to_pandas().values.tolist()
    )
    with pytest.raises(InputError, match='no class "none"'):
        fitted.explain(frame, "none")


def test_a_column_called_base_keeps_its_name_and_arrays_are_explained():
    values = np.random.default_rng(0).normal(size=(200, 2))
    named = pd.DataFrame(values, columns=["base", "other"])
    table = ForestRegressor(2).fit(named, values[:, 0]).explain(named)
    assert table.column_names == ["base", "other", "base_"]
    regressor = BoostRegressor(5).fit(values, values[:, 0])
    np.testing.assert_allclose(
        regressor.explain(values).to_pandas().sum(axis=1), regressor.predict(values)
    )
    assert regressor.model_.explain(values).equals(regressor.explain(values))


def test_reasons_speak_for_the_predicted_class_the_strongest_first():
    frame, targets = make_rows_and_targets()
    model = BoostClassifier(30, calibrate="sigmoid").fit(frame, targets["two"]).model_
    predictions = predict_on_current_device(model, frame, 1, reason_count=5).to_pandas()
    for label in model.classes:
        class_rows = predictions[predictions.prediction == label]
        effects = model.explain(frame.loc[class_rows.index], label).to_pandas().drop(columns="base")
        assert class_rows.reason_1.tolist() == effects.idxmax(axis=1).tolist()
        assert class_rows.reason_1_effect.tolist() == effects.max(axis=1).tolist()
        named = class_rows[[f"reason_{rank}" for rank in range(1, 6)]].notna().sum(axis=1)
        assert named.tolist() == (effects > 0).sum(axis=1).tolist()


def test_a_linear_model_is_explained_from_the_mean_row_also_by_the_command(sales_csv, tmp_path):
    data = {"kind": "load", "source": str(sales_csv), "target": "amount", "exclude": "bought"}
    manifests = run_in_process({"data": data, "line": {"kind": "linear", "train": "data"}})
    model, frame = woodlot.load_model(manifests["line"].folder), generate_sales()
    contributions = model.explain(frame).to_pandas()
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(frame), atol=1e-9)
    np.testing.assert_allclose(contributions.drop(columns="base").mean(), 0, atol=1e-6)
    np.testing.assert_allclose(
        contributions.visits, 10 * (frame.visits - frame.visits.mean()), atol=8
    )
    invoke_command(
        "predict", manifests["line"].folder, sales_csv, "--reasons", 2, "--out", tmp_path / "o.csv"
    )
    output = pd.read_csv(tmp_path / "o.csv")
    assert list(output)[1:] == ["reason_1", "reason_1_effect", "reason_2", "reason_2_effect"]
    assert (
        output.reason_1.tolist() == contributions.drop(columns="base").abs().idxmax(axis=1).tolist()
    )
