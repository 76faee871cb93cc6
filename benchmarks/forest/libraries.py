"""Each library behind the same three calls, set to grow the same forest as nearly as it can."""

import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Job:
    classify: bool
    trees: int
    depth: int | None
    tries: int
    """Features for each split."""
    threads: int


class ScikitLearn:
    package = "scikit-learn"

    def __init__(self, job: Job) -> None:
        self.model = self.get_estimator_types()[job.classify](
            n_estimators=job.trees,
            max_depth=job.depth,
            max_features=job.tries,
            min_samples_leaf=1,
            n_jobs=job.threads,
            random_state=0,
        )

    def get_estimator_types(self) -> tuple[Any, Any]:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return RandomForestRegressor, RandomForestClassifier

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self.model.fit(x, y)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.model.predict(x)

    def get_size(self) -> int:
        return len(pickle.dumps(self.model))


class Woodlot(ScikitLearn):
    package = "woodlot"

    def get_estimator_types(self) -> tuple[Any, Any]:
        from woodlot import ForestClassifier, ForestRegressor

        return ForestRegressor, ForestClassifier

    def get_size(self) -> int:
        return _measure_saved_size(self.model.save)


class OneDal(ScikitLearn):
    package = "scikit-learn-intelex"

    def get_estimator_types(self) -> tuple[Any, Any]:
        from sklearnex.ensemble import RandomForestClassifier, RandomForestRegressor

        return RandomForestRegressor, RandomForestClassifier

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self.model.fit(x, y)
        if not hasattr(self.model, "_onedal_estimator"):
            raise RuntimeError("scikit-learn-intelex fell back to scikit-learn")


class XGBoost(ScikitLearn):
    package = "xgboost-cpu"
    device = "cpu"

    def __init__(self, job: Job) -> None:
        import xgboost

        self.job, self.xgboost = job, xgboost

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        job = self.job
        kind = self.xgboost.XGBRFClassifier if job.classify else self.xgboost.XGBRFRegressor
        # It cannot draw with replacement; 63.2% is the share of rows that a bootstrap holds.
        self.model = kind(
            n_estimators=job.trees,
            max_depth=job.depth or 0,
            colsample_bynode=min(1, (job.tries + 0.01) / x.shape[1]),
            subsample=0.632,
            min_child_weight=1e-3,
            tree_method="hist",
            device=self.device,
            n_jobs=job.threads,
            random_state=0,
        ).fit(x, y)

    def get_size(self) -> int:
        return len(self.model.get_booster().save_raw("ubj"))


class Ydf:
    package = "ydf"

    def __init__(self, job: Job) -> None:
        import ydf

        ydf.verbose(0)
        self.job = job
        self.learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if job.classify else ydf.Task.REGRESSION,
            num_trees=job.trees,
            max_depth=job.depth + 1 if job.depth else -1,  # It counts the root as a level.
            min_examples=1,
            num_candidate_attributes=job.tries,
            winner_take_all=False,
            compute_oob_performances=False,
            num_threads=job.threads,
        )

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self.model = self.learner.train({"x": x, "y": y})

    def predict(self, x: np.ndarray) -> np.ndarray:
        predictions = self.model.predict({"x": x}, num_threads=self.job.threads)
        if not self.job.classify:
            return predictions
        labels = np.array(self.model.label_classes()).astype(int)
        return labels[
            predictions.argmax(axis=1) if predictions.ndim > 1 else (predictions > 0.5).astype(int)
        ]

    def get_size(self) -> int:
        return _measure_saved_size(self.model.save)


def _measure_saved_size(save: Any) -> int:
    with tempfile.TemporaryDirectory() as directory:
        save(directory)
        return sum(path.stat().st_size for path in Path(directory).rglob("*"))


LIBRARIES: dict[str, Any] = {
    "woodlot": Woodlot,
    "oneDAL": OneDal,
    "scikit-learn": ScikitLearn,
    "XGBoost": XGBoost,
    "YDF": Ydf,
}
