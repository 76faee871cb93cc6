"""Reads TabArena's tables and published errors, and rates further methods by Elo."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

ANCHOR, ANCHOR_ELO = "RF (default)", 1000


@dataclass(frozen=True)
class Task:
    name: str
    problem_type: str
    """binary, multiclass or regression."""
    x_train: pd.DataFrame
    y_train: np.ndarray
    """Class indices, or numbers."""
    x_test: pd.DataFrame
    y_test: np.ndarray

    @classmethod
    def from_frame(
        cls, name: str, problem_type: str, frame: pd.DataFrame, target: str, is_test: np.ndarray
    ) -> "Task":
        y = frame[target].to_numpy()
        if problem_type != "regression":
            y = np.unique(y, return_inverse=True)[1]
        x = frame.drop(columns=target)
        return cls(name, problem_type, x[~is_test], y[~is_test], x[is_test], y[is_test])

    def compute_error(self, predictions: np.ndarray) -> float:
        """Returns 1 - AUC, log loss or RMSE. For classes, `predictions` has a column for each."""
        if self.problem_type == "binary":
            return float(1 - roc_auc_score(self.y_test, predictions[:, 1]))
        if self.problem_type == "multiclass":
            return float(log_loss(self.y_test, predictions, labels=range(predictions.shape[1])))
        return float(np.sqrt(np.mean((predictions.ravel() - self.y_test) ** 2)))


def list_tables(data_directory: Path) -> list[str]:
    return list(pd.read_csv(data_directory / "tabarena/index.csv").name)


def load_task(data_directory: Path, name: str) -> Task:
    entry = pd.read_csv(data_directory / "tabarena/index.csv", index_col="name").loc[name]
    frame = pd.read_parquet(data_directory / f"tabarena/tables/{name}.parquet")
    is_test = frame.pop("is_test").to_numpy()
    return Task.from_frame(name, entry.problem_type, frame, entry.target, is_test)


def read_published_errors(data_directory: Path) -> pd.DataFrame:
    """Returns the errors with a row for each table and a column for each method."""
    peers = pd.read_csv(data_directory / "tabarena/peers.csv")
    return peers.pivot(index="dataset", columns="method", values="metric_error")


def compute_elo(published: pd.DataFrame, errors: Mapping[str, float]) -> pd.Series:
    """Returns each published method's Elo, and that of `errors` by table under "candidate".

    On each table, every pair of methods is a match that the lower error wins. The strengths are
    Bradley-Terry's, by Zermelo's iteration.
    """
    frame = published.loc[list(errors)].assign(candidate=pd.Series(errors))
    left, right = frame.to_numpy()[:, :, None], frame.to_numpy()[:, None, :]
    wins = (left < right).sum(axis=0) + (left == right).sum(axis=0) / 2
    np.fill_diagonal(wins, 0)
    strengths = np.ones(len(wins))
    for _ in range(300):
        rates = (wins + wins.T) / (strengths[:, None] + strengths)
        strengths = np.maximum(wins.sum(axis=1), 0.5) / rates.sum(axis=1)
    ratings = pd.Series(400 * np.log10(strengths), frame.columns)
    return ratings - ratings[ANCHOR] + ANCHOR_ELO
