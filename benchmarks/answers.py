"""Calibration, intervals and Shapley values on real tables. The peer for speed is shap.

python -m benchmarks.answers --data DIRECTORY [--only calibration intervals shapley]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.forest.datasets import CALIFORNIA, EVERY
from benchmarks.options import add_data_option, get_data_directory
from woodlot import BoostClassifier, BoostRegressor, ForestClassifier, ForestRegressor


def _split(frame: pd.DataFrame, target: str) -> Any:
    return train_test_split(
        frame.drop(columns=target), frame[target], test_size=0.2, random_state=0
    )


def measure_calibration(data: Path) -> None:
    x, new = (
        pd.read_csv(data / f"adult/adult.{part}.gz", skipinitialspace=True)
        for part in ("data", "test")
    )
    y, y_true = (frame.pop("target").str.startswith(">") for frame in (x, new))
    print("| adult | calibrate | log loss | AUC | positives given 0 |")
    print("| --- | --- | --: | --: | --: |")
    for name, kind in (("forest", ForestClassifier), ("boost", BoostClassifier)):
        for method in (None, "isotonic", "sigmoid"):
            chances = kind(calibrate=method, random_state=0).fit(x, y).predict_proba(new)[:, 1]
            scores = f"{log_loss(y_true, chances):.3f} | {roc_auc_score(y_true, chances):.4f}"
            print(f"| {name} | {method or 'none'} | {scores} | {(chances[y_true] == 0).sum()} |")


def measure_intervals(data: Path) -> None:
    bikes = pd.read_csv(data / "bike-sharing/hour.csv")
    tables = {
        "california": (pd.read_csv(data / CALIFORNIA), "median_house_value"),
        "diamonds": (pd.read_csv(data / "diamonds/diamonds.csv"), "price"),
        "bike sharing": (bikes.drop(columns=["instant", "dteday", "casual", "registered"]), "cnt"),
    }
    print("| coverage, of 90% asked | forest | boost |\n| --- | --: | --: |")
    for name, table in tables.items():
        (x, new, y, y_true), cells = _split(*table), []
        for kind in (ForestRegressor, BoostRegressor):
            lower, upper = kind(interval=0.9, random_state=0).fit(x, y).predict_interval(new).T
            cells.append(f"{((lower <= y_true) & (y_true <= upper)).mean():.1%}")
        print(f"| {name} | {' | '.join(cells)} |")


def _time_work(work: Callable[[Any], object], rows: np.ndarray) -> float:
    work(rows[:1])
    started = time.process_time()
    work(rows)
    return time.process_time() - started


def measure_shapley(data: Path) -> None:
    import shap

    print("| 20 trees, 64 rows | our nodes | shap's | our ms a row | shap's | shap over ours |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name in ("adult", "california", "letter"):
        x, y = (array[:16_000] for array in EVERY[name].load(data))
        kinds = [
            (ForestRegressor, RandomForestRegressor),
            (ForestClassifier, RandomForestClassifier),
        ]
        woodlot_model, peer_model = (
            kind(20, random_state=0).fit(x, y) for kind in kinds[EVERY[name].classify]
        )
        # shap gives all classes at once, so we are asked for each.
        labels = (
            list(woodlot_model.classes_)
            if len(getattr(woodlot_model, "classes_", ())) > 2
            else [None]
        )
        woodlot_seconds = _time_work(
            lambda rows, m=woodlot_model, each=labels: [m.explain(rows, c) for c in each], x[:64]
        )
        peer = _time_work(shap.TreeExplainer(peer_model).shap_values, x[:64])
        nodes = (
            woodlot_model.model_.describe()["nodes"],
            sum(t.tree_.node_count for t in peer_model.estimators_),
        )
        times = (
            f"{woodlot_seconds / 0.064:.2f} | {peer / 0.064:.1f} | {peer / woodlot_seconds:.1f}×"
        )
        print(f"| {name} | {nodes[0]:,} | {nodes[1]:,} | {times} |")


PARTS = {
    "calibration": measure_calibration,
    "intervals": measure_intervals,
    "shapley": measure_shapley,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.only:
        PARTS[name](get_data_directory(arguments.data))
        print()


if __name__ == "__main__":
    main()
