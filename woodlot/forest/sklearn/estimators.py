"""Forests with scikit-learn's interface. They run on threads or a GPU, with no Prefect or Dask."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.forest import defaults
from woodlot.forest.out_of_bag import OutOfBag
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.forest.sklearn import in_memory
from woodlot.schemas.columns import Label
from woodlot.schemas.stages.forest import DEFAULT_SMOOTHING, ForestSettings
from woodlot.trees.classes import validate_class_settings
from woodlot.trees.sklearn import inputs
from woodlot.trees.sklearn.binning import build_training_set
from woodlot.trees.sklearn.estimator import TreeClassifier, TreeEstimator, TreeRegressor

_SETTING_NAMES = {"n_estimators": "trees", "max_samples": "rows_per_tree", "oob_score": None}


@dataclass(eq=False, repr=False)
class _Forest(TreeEstimator):
    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    max_features: str | int | float | None = 1.0
    max_samples: int | float | None = None
    bootstrap: bool = True
    bins: int | None = None
    oob_score: bool = False
    permutation_importance: bool = False
    derive: Mapping[str, str] | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: Any = None

    def _resolve_settings(self) -> ForestSettings:
        return self._build_settings(ForestSettings, _SETTING_NAMES, out_of_bag=False)

    def _fit(
        self, rows: Any, columns: Any, name: str, classes: Sequence[Label], y: np.ndarray, w: Any
    ) -> np.ndarray | None:
        """Fits `model_`, and returns each row's out-of-bag prediction if `oob_score` is set."""
        settings, executor = self._resolve_settings(), ThreadExecutor(self._resolve_thread_count())
        validate_class_settings(settings, name, classes)
        bins = defaults.resolve_bins(settings, rows.shape[0], len(columns))
        weights = inputs.read_sample_weights(w, rows.shape[0])
        data = build_training_set(
            rows, columns, name, classes, y, weights, bins, executor, self._select_engine(rows)
        )
        parameters = resolve_tree_parameters(settings, data)
        if self.oob_score and not parameters.has_out_of_bag_rows:
            raise InputError("oob_score needs rows that a tree has not seen: set bootstrap=True.")
        self.model_ = in_memory.fit(columns, data, settings, executor)
        if not self.oob_score:
            return None
        evaluator, all_rows = OutOfBag(self.model_, data, parameters), np.arange(rows.shape[0])
        predictions = evaluator.predict(all_rows)
        scores = evaluator.compute_scores(all_rows, predictions)
        evaluator.compare_with_baseline(all_rows, predictions)
        self.oob_score_ = scores.get("accuracy", scores.get("r2", np.nan))
        scores = {**self.model_.facts.get("out_of_bag", {}), **scores}
        self.model_ = self.model_.with_facts({"out_of_bag": scores}, self.model_.threshold)
        return predictions


@dataclass(eq=False, repr=False, kw_only=True)
class ForestClassifier(TreeClassifier, _Forest):
    """A random forest for classes. Takes arrays, or DataFrames with text, dates and gaps.

    The parameters are scikit-learn's, and those of the `forest` stage: see docs/forest.md.
    `model_` is the trained `ForestModel`.
    """

    max_features: str | int | float | None = "sqrt"
    class_weight: str | dict[Any, float] | None = None
    positive: Label | None = None
    threshold: float | dict[str, float] | None = None
    calibrate: str | None = None
    smoothing: float = DEFAULT_SMOOTHING

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._reset_for_fit():
            rows, columns = inputs.read_training_rows(self, X)
            targets = inputs.read_targets(self, y, rows.shape[0], numeric=False)
            classes, labels, indices = inputs.encode_classes(targets)
            predictions = self._fit(
                rows, columns, inputs.get_target_name(y), labels, indices, sample_weight
            )
            self.classes_, self.n_classes_ = classes, len(classes)
            if predictions is not None:
                self.oob_decision_function_ = predictions
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class ForestRegressor(TreeRegressor, _Forest):
    """A random forest for numbers. Takes arrays, or DataFrames with text, dates and gaps.

    The parameters are scikit-learn's, and those of the `forest` stage: see docs/forest.md.
    `model_` is the trained `ForestModel`.
    """

    interval: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._reset_for_fit():
            rows, columns = inputs.read_training_rows(self, X)
            targets = inputs.read_targets(self, y, rows.shape[0], numeric=True)
            predictions = self._fit(
                rows, columns, inputs.get_target_name(y), (), targets, sample_weight
            )
            if predictions is not None:
                self.oob_prediction_ = predictions[:, 0]
        return self
