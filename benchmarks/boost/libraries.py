"""Each library behind the same calls: at its own defaults, or set to do the same work."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_ROUNDS, EARLY_STOPPING_ROUNDS = 1000, 50
RATE, MIN_LEAF_ROWS, L2 = 0.1, 20, 1.0


@dataclass(frozen=True)
class Job:
    classify: bool
    threads: int
    rounds: int | None = None
    """Without it, a library has its defaults and stops early."""
    leaves: int | None = None


class Library:
    package: str
    model: Any

    def __init__(self, job: Job) -> None:
        self.job = job

    def fit(self, x: np.ndarray, y: np.ndarray, validation_mask: np.ndarray | None) -> None:
        raise NotImplementedError

    def predict(self, x: np.ndarray) -> np.ndarray:
        return (self.model.predict_proba if self.job.classify else self.model.predict)(x)

    def get_size(self) -> tuple[int, int]:
        """The rounds that predict, and their leaves."""
        raise NotImplementedError


class Woodlot(Library):
    package = "woodlot"

    def __init__(self, job: Job, device: str = "cpu") -> None:
        self.job, self.device = job, device

    def fit(self, x: np.ndarray, y: np.ndarray, validation_mask: np.ndarray | None) -> None:
        from woodlot import BoostClassifier, BoostRegressor

        job = self.job
        self.model = (BoostRegressor, BoostClassifier)[job.classify](
            n_jobs=job.threads, device=self.device, random_state=0, train_on_validation=False
        )
        if job.rounds:
            self.model.set_params(
                n_estimators=job.rounds,
                max_leaf_nodes=job.leaves,
                learning_rate=RATE,
                min_samples_leaf=MIN_LEAF_ROWS,
                l2_regularization=L2,
                max_features=1.0,
                subsample=1.0,
                bins=255,
                early_stopping=False,
            )
        self.model.fit(x, y, validation=validation_mask)

    def get_size(self) -> tuple[int, int]:
        return self.model.n_iter_, sum((len(tree) + 1) // 2 for tree in self.model.model_.nodes)


class LightGbm(Library):
    package = "lightgbm"

    def fit(self, x: np.ndarray, y: np.ndarray, validation_mask: np.ndarray | None) -> None:
        import lightgbm

        job, classes = self.job, int(y.max()) + 1
        parameters = {"num_threads": job.threads, "verbose": -1, "seed": 0}
        if job.classify:
            many = {"objective": "multiclass", "num_class": classes}
            parameters |= many if classes > 2 else {"objective": "binary"}
        if validation_mask is None:
            parameters |= {"num_leaves": job.leaves, "learning_rate": RATE, "lambda_l2": L2}
            self.model = lightgbm.train(parameters, lightgbm.Dataset(x, y), job.rounds or 0)
            return
        rows = lightgbm.Dataset(x[~validation_mask], y[~validation_mask])
        parameters["early_stopping_round"] = EARLY_STOPPING_ROUNDS
        self.model = lightgbm.train(
            parameters,
            rows,
            MAX_ROUNDS,
            [rows.create_valid(x[validation_mask], y[validation_mask])],
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.model.predict(x, num_threads=self.job.threads)

    def get_size(self) -> tuple[int, int]:
        lines = self.model.model_to_string().splitlines()
        leaves = [int(line[11:]) for line in lines if line.startswith("num_leaves=")]
        return len(leaves) // self.model.num_model_per_iteration(), sum(leaves)


class XGBoost(Library):
    package = "xgboost-cpu"

    def fit(self, x: np.ndarray, y: np.ndarray, validation_mask: np.ndarray | None) -> None:
        import xgboost

        job = self.job
        self.model = (xgboost.XGBRegressor, xgboost.XGBClassifier)[job.classify](
            n_estimators=job.rounds or MAX_ROUNDS, n_jobs=job.threads, random_state=0
        )
        if validation_mask is None:
            # It bounds a leaf by its hessian alone, which counts rows only to regress.
            self.model.set_params(
                grow_policy="lossguide",
                max_leaves=job.leaves,
                max_depth=0,
                learning_rate=RATE,
                reg_lambda=L2,
                min_child_weight=1 if job.classify else MIN_LEAF_ROWS,
            ).fit(x, y)
            return
        self.model.set_params(early_stopping_rounds=EARLY_STOPPING_ROUNDS)
        self.model.fit(
            x[~validation_mask],
            y[~validation_mask],
            eval_set=[(x[validation_mask], y[validation_mask])],
            verbose=False,
        )

    def get_size(self) -> tuple[int, int]:
        rounds = self.job.rounds or self.model.best_iteration + 1
        return rounds, sum(
            tree.count("leaf=") for tree in self.model.get_booster()[:rounds].get_dump()
        )


class ScikitLearn(Library):
    package = "scikit-learn"

    def fit(self, x: np.ndarray, y: np.ndarray, validation_mask: np.ndarray | None) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        job = self.job
        self.model = (HistGradientBoostingRegressor, HistGradientBoostingClassifier)[job.classify](
            max_iter=job.rounds or MAX_ROUNDS,
            early_stopping=validation_mask is not None,
            random_state=0,
        )
        if validation_mask is None:
            self.model.set_params(max_leaf_nodes=job.leaves, l2_regularization=L2).fit(x, y)
            return
        self.model.fit(
            x[~validation_mask],
            y[~validation_mask],
            X_val=x[validation_mask],
            y_val=y[validation_mask],
        )

    def get_size(self) -> tuple[int, int]:
        trees = [tree for round_trees in self.model._predictors for tree in round_trees]
        return self.model.n_iter_, sum(tree.get_n_leaf_nodes() for tree in trees)


class CatBoost(Library):
    """Only at its defaults: its trees have another shape."""

    package = "catboost"

    def fit(self, x: np.ndarray, y: np.ndarray, validation_mask: np.ndarray | None) -> None:
        import catboost

        self.model = (catboost.CatBoostRegressor, catboost.CatBoostClassifier)[self.job.classify](
            thread_count=self.job.threads, verbose=False, allow_writing_files=False
        )
        if validation_mask is None:
            self.model.set_params(iterations=self.job.rounds).fit(x, y)
            return
        validation = x[validation_mask], y[validation_mask]
        self.model.fit(
            x[~validation_mask],
            y[~validation_mask],
            eval_set=validation,
            early_stopping_rounds=EARLY_STOPPING_ROUNDS,
        )

    def get_size(self) -> tuple[int, int]:
        return self.model.tree_count_, int(self.model.get_tree_leaf_counts().sum())


LIBRARIES: dict[str, type[Library]] = {
    "woodlot": Woodlot,
    "LightGBM": LightGbm,
    "XGBoost": XGBoost,
    "scikit-learn": ScikitLearn,
    "CatBoost": CatBoost,
}
PEERS = ("LightGBM", "XGBoost", "scikit-learn")
