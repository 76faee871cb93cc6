"""The objective that the defaults reach, beside scikit-learn's with the same penalty."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.linear.harness import load_table, train_model
from woodlot.data.table import Table
from woodlot.executor import ThreadExecutor
from woodlot.linear.model import LinearModel

DATA_SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "agaricus": ("agaricus/agaricus.txt.train", {}),
    "bank-marketing": ("bank-marketing/bank-additional.csv", {"target": "y", "on_invalid": "drop"}),
    "kddcup99": ("kddcup99/kddcup.data_10_percent.gz", {"target": "column_42"}),
}
WARM_STARTED = ("kddcup99",)
"""From zero weights, scikit-learn does not converge on these within a quarter of an hour."""
WARM_START_STEPS = 3


def compute_woodlot_objective(model: LinearModel, table: Table) -> float:
    """From the stored model's predictions and weights, not from what the solver reported."""
    rows = table.read()
    probabilities = np.column_stack(model.predict_table(rows).columns[1:])
    chunks = model.weights.vocabulary.chunks
    weights = np.concatenate([model.weights.get_chunk(chunk).read() for chunk in chunks])
    loss = log_loss(rows[table.target].to_numpy(), probabilities, normalize=False)
    return float(loss + (weights**2).sum() / 2)


def compute_peer_objective(path: Path, table: Table, start: LinearModel | None = None) -> float:
    """Returns scikit-learn's objective, on features made by pandas and scikit-learn alone.

    With `start`, a multiclass model of `table`, the solver takes a few steps from its weights.
    """
    model = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-9, max_iter=1000)
    if table.get_column(table.features[0]).type == "sparse":
        features, labels = load_svmlight_file(str(path))
        counts = np.ones(len(labels))
    else:
        rows = table.read()
        frame = rows.to_pandas()
        # Repeated rows become weights: the same objective, from a third of kddcup99's rows.
        groups = frame.groupby(list(frame), sort=False, dropna=False).ngroup()
        _, unique_rows, counts = np.unique(groups, return_index=True, return_counts=True)
        numbers = frame[list(table.features)].select_dtypes("number")
        frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std(ddof=0).replace(0, 1)
        for name in numbers.columns[numbers.isna().any()]:
            frame[name], frame[f"{name} is missing"] = frame[name].fillna(0), numbers[name].isna()
        frame = frame.iloc[unique_rows]
        labels = frame.pop(table.target).to_numpy()
        features = pd.get_dummies(frame, dummy_na=True).to_numpy(float)
        if start:
            # Margins are linear in the features, so least squares recovers the weights.
            margins = start.compute_margins(rows.take(unique_rows))
            recovered = LinearRegression(tol=1e-12).fit(features, margins)
            model.set_params(warm_start=True, max_iter=WARM_START_STEPS)
            model.coef_, model.intercept_ = recovered.coef_, recovered.intercept_
    probabilities = model.fit(features, labels, counts).predict_proba(features)
    loss = log_loss(labels, probabilities, normalize=False, sample_weight=counts)
    return float(loss + (model.coef_**2).sum() / 2)


def compare(data: Path, name: str, scratch: Path) -> tuple[LinearModel, float, float]:
    path, settings = DATA_SETS[name]
    table = load_table(data / path, scratch, ThreadExecutor(), **settings)
    model = train_model(table, scratch, ThreadExecutor())
    return (
        model,
        compute_woodlot_objective(model, table),
        compute_peer_objective(data / path, table, model if name in WARM_STARTED else None),
    )


def report(data: Path, names: Sequence[str], scratch: Path) -> None:
    print("| data | classes | epochs | woodlot | scikit-learn | difference |")
    print("| --- " * 6 + "|")
    for name in names:
        model, woodlot_objective, peer_objective = compare(data, name, scratch)
        epochs = len(model.facts["loss_curve"]["training"])
        print(
            f"| {name} | {len(model.classes)} | {epochs} | {woodlot_objective:,.4f} "
            f"| {peer_objective:,.4f} | {woodlot_objective / peer_objective - 1:+.4%} |",
            flush=True,
        )
