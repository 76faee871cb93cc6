"""Narrow bands in the middle of a column: woodlot beside scikit-learn's exact forest.

python -m benchmarks.bands [--seeds 2] [--trees 20] [case ...]

Each cell is the mean over seeds of a held-out score, then the out-of-bag one: F1 of the class
in the band, or for a number the RMSE of the rows in the band and a band's width to either side.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import f1_score

from woodlot import ForestClassifier, ForestRegressor

START, WIDTH = 0.4321, 0.001


def select_band(column: np.ndarray, start: float = START, width: float = WIDTH) -> np.ndarray:
    return (column > start) & (column < start + width)


def select_bands(column: np.ndarray, count: int) -> np.ndarray:
    return select_band(column % (1 / count), START / count, WIDTH)


@dataclass(frozen=True)
class Case:
    target: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From uniform columns, and uniform noise that the forests do not see."""
    rows: int = 100_000


CASES = {
    "band": Case(lambda x, u: select_band(x[:, 0])),
    "20-bands": Case(lambda x, u: select_bands(x[:, 0], 20)),
    "3-columns": Case(lambda x, u: select_band(x[:, :3]).any(axis=1)),
    "subgroup": Case(lambda x, u: select_band(x[:, 0], width=0.002) & (x[:, 1] < 0.3)),
    "noisy": Case(lambda x, u: np.where(select_band(x[:, 0]), u < 0.8, u < 0.001)),
    "10-classes": Case(lambda x, u: np.where(select_band(x[:, 0]), 9, (x[:, 1] * 9).astype(int))),
    "1M-rows": Case(lambda x, u: select_band(x[:, 0], width=0.0001), rows=1_000_000),
    "bump": Case(lambda x, u: 10 * select_band(x[:, 0]) + u / 4),
    "bump-on-slope": Case(lambda x, u: 1.5 * select_band(x[:, 0]) + 5 * x[:, 0] + u / 10),
    "bump-beside-slope": Case(lambda x, u: 5 * select_band(x[:, 0]) + 5 * x[:, 1] + u / 10),
    "faint-bump": Case(lambda x, u: 0.5 * select_band(x[:, 0]) + 5 * x[:, 1] + u / 10),
}


def predict_out_of_bag(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """Which rows some tree left out, and their predictions."""
    if hasattr(model, "oob_prediction_"):
        judged = np.isfinite(model.oob_prediction_) & (model.oob_prediction_ != 0)
        return judged, model.oob_prediction_[judged]
    judged = model.oob_decision_function_.sum(axis=1) > 0
    return judged, model.classes_[model.oob_decision_function_[judged].argmax(axis=1)]


def score(x: np.ndarray, y: np.ndarray, predicted: np.ndarray) -> float:
    if y.dtype.kind != "f":
        return f1_score(y == y.max(), predicted == y.max())
    near = select_band(x[:, 0], START - WIDTH, 3 * WIDTH)
    return float(np.sqrt(np.mean((y - predicted)[near] ** 2)))


def compute_scores(case: Case, seed: int, trees: int) -> list[float]:
    random = np.random.default_rng(seed)
    x, new_x = (random.random((case.rows * size_factor, 4), np.float32) for size_factor in (1, 3))
    y, new_y = (case.target(rows, random.random(len(rows))) for rows in (x, new_x))
    forests = (
        (ForestRegressor, RandomForestRegressor)
        if y.dtype.kind == "f"
        else (ForestClassifier, RandomForestClassifier)
    )
    case_scores = []
    for forest in forests:
        model = forest(trees, oob_score=True, random_state=seed, n_jobs=1).fit(x, y)
        judged, predicted = predict_out_of_bag(model)
        case_scores += [
            score(new_x, new_y, model.predict(new_x)),
            score(x[judged], y[judged], predicted),
        ]
    return case_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--trees", type=int, default=20)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
    print("| case | woodlot | out-of-bag | scikit-learn | out-of-bag |\n" + "| --- " * 5 + "|")
    for name in options.cases or CASES:
        runs = [compute_scores(CASES[name], seed, options.trees) for seed in range(options.seeds)]
        cells = " | ".join(f"{score:.4f}" for score in np.mean(runs, axis=0))
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
