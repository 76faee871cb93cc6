"""Boosted trees with scikit-learn's interface, on threads or a GPU, with no Prefect or Dask."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from woodlot.boost import defaults, estimator_inputs
from woodlot.boost.callbacks import CallbackEnv, RoundReporter
from woodlot.boost.in_memory import InMemoryTask, LabelledRows, fit_in_memory
from woodlot.boost.members import assign_folds
from woodlot.boost.metrics import resolve_metric
from woodlot.boost.rows import pack_bits
from woodlot.boost.trainer import Extensions, History
from woodlot.errors import InputError
from woodlot.learning.sampling import sample_by_interval
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.stage import as_list
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.classes import validate_class_settings
from woodlot.trees.inference.protocol import Finish
from woodlot.trees.sklearn import inputs
from woodlot.trees.sklearn.estimator import TreeClassifier, TreeEstimator, TreeRegressor

_SETTING_NAMES = {
    "n_estimators": "rounds",
    "max_leaf_nodes": "max_leaves",
    "subsample": "rows_per_tree",
    "l1_regularization": "l1",
    "l2_regularization": "l2",
    "monotonic_cst": "monotone",
    "validation_fraction": "validation",
    "n_iter_no_change": "patience",
    "interaction_cst": "interactions",
    "warm_start": None,
    "verbose": None,
}


@dataclass(eq=False, repr=False)
class _Boost(TreeEstimator):
    n_estimators: int | None = None
    _: KW_ONLY
    learning_rate: float | None = None
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    l1_regularization: float = 0.0
    l2_regularization: float = 3.0
    subsample: float = 1.0
    max_features: str | int | float | None = "auto"
    bins: int | None = None
    category_splits: str = "sets"
    monotonic_cst: Mapping[str, Any] | Sequence[int] | None = None
    interaction_cst: str | Sequence[Any] | None = None
    offset: str | int | None = None
    early_stopping: bool = True
    validation_fraction: float | None = None
    n_iter_no_change: int | None = None
    train_on_validation: bool = True
    members: int | None = None
    loss: str | Callable[..., Any] = "log_loss"
    warm_start: bool = False
    verbose: bool = False
    derive: Mapping[str, str] | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: Any = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        validation: Any = None,
        *,
        eval_set: Any = None,
        eval_sample_weight: Sequence[Any] | None = None,
        eval_names: Sequence[str] | None = None,
        eval_metric: Any = None,
        callbacks: Sequence[Callable[[CallbackEnv], Any]] | None = None,
        init_model: Any = None,
    ) -> Self:
        """Trains on `X` and `y`, after the trees of any `init_model`. See docs/notebook.md.

        Training stops early on the last pair of `eval_set`, or on `validation`: a pair, or a mask
        of `X`. It watches the first of `eval_metric`, or else the loss.
        """
        if isinstance(validation, tuple) and len(validation) == 2 and np.ndim(validation[0]):
            validation, eval_set = (validation, eval_set) if eval_set else (None, [validation])
        if validation is not None and eval_set:
            raise InputError("validation and eval_set both give rows to stop on.\nRemove one.")
        earlier, rounds = self._choose_initial_model(init_model)
        if rounds == 0 and earlier is not None:
            return self
        with self._reset_for_fit():
            rows, columns = inputs.read_training_rows(self, X)
            training, classes, labels = self._read_targets(rows, y, sample_weight, earlier)
            evaluation_rows = estimator_inputs.read_evaluation_rows(
                self, X, columns, classes, eval_set or [], eval_sample_weight, eval_names
            )
            changes: dict[str, Any] = {"rounds": rounds}
            if evaluation_rows or callbacks or earlier is not None:
                changes["members"] = self.members or 1
            if evaluation_rows and evaluation_rows[-1].name == estimator_inputs.TRAINING_SET:
                changes["early_stopping"] = False
            settings, name = self._resolve_settings(X, columns, changes), inputs.get_target_name(y)
            settings = defaults.adapt_to_counts(settings, training.y.mean)
            validate_class_settings(settings, name, labels)
            defaults.validate_loss(settings, name, len(labels))
            holdout = _choose_holdout(
                settings, training, len(columns), len(labels), validation, evaluation_rows
            )
            task = InMemoryTask(training, columns, name, labels, *holdout, evaluation_rows)
            task_name = "classify" if labels else "regress"
            metrics = [resolve_metric(metric, task_name) for metric in as_list(eval_metric or [])]
            extensions = Extensions(
                self.loss if callable(self.loss) else None, metrics, (), earlier
            )
            engine, threads, history = (
                self._select_engine(rows),
                self._resolve_thread_count(),
                History(),
            )
            with RoundReporter(self, callbacks or (), bool(self.verbose)) as reporter:
                self.model_ = fit_in_memory(
                    task, settings, extensions, engine, threads, history, reporter
                )
            self.n_iter_, self.validation_loss_ = self.model_.rounds, np.array(history.curve)
            self.evals_result_ = reporter.results
            if classes is not None:
                self.classes_, self.n_classes_ = classes, len(classes)
        return self

    def _choose_initial_model(self, init_model: Any) -> tuple[Any, int | None]:
        """Returns the model to continue, and the most rounds to add."""
        if init_model is not None or not (self.warm_start and hasattr(self, "model_")):
            return estimator_inputs.open_initial_model(init_model), self.n_estimators
        if self.n_estimators is not None and self.n_estimators < self.n_iter_:
            raise InputError(
                f"With warm_start, n_estimators is the total, but {self.n_estimators} is below the "
                f"{self.n_iter_} rounds so far.\nRaise it."
            )
        return self.model_, self.n_estimators and self.n_estimators - self.n_iter_

    def _read_targets(
        self, rows: Any, y: Any, sample_weight: Any, earlier: Any
    ) -> tuple[LabelledRows, np.ndarray | None, Sequence[Label]]:
        """Returns the training rows, `classes_` and the labels, with those of `earlier`."""
        targets = inputs.read_targets(self, y, rows.shape[0], numeric=not is_classifier(self))
        weights = inputs.read_sample_weights(sample_weight, len(targets))
        if not is_classifier(self):
            return LabelledRows(rows, targets, weights), None, ()
        classes, labels, indices = inputs.encode_classes(targets)
        if set(labels) < set(earlier_labels := getattr(earlier, "classes", ())):
            positions = np.array([earlier_labels.index(label) for label in labels], np.float32)
            classes, labels, indices = (
                np.array(earlier_labels),
                list(earlier_labels),
                positions[indices.astype(np.intp)],
            )
        return LabelledRows(rows, indices, weights), classes, labels

    def _resolve_settings(
        self, X: Any, columns: Sequence[Column], changes: dict[str, Any]
    ) -> BoostSettings:
        for name in ("offset", "exposure"):
            changes[name] = estimator_inputs.resolve_column_name(
                getattr(self, name, None), columns, name
            )
        return self._build_settings(
            BoostSettings,
            _SETTING_NAMES,
            loss="auto" if callable(self.loss) else self.loss,
            monotone=estimator_inputs.resolve_monotone(self.monotonic_cst, columns, X),
            interactions=estimator_inputs.resolve_interactions(self.interaction_cst, columns),
            **changes,
        )

    def _iter_stages(self, X: Any, get_finish: Callable[[Any], Finish]) -> Iterator[np.ndarray]:
        check_is_fitted(self)
        rows = inputs.read_prediction_rows(self, X, self.model_.columns)
        votes = self.model_.iter_staged_votes(
            rows, self._resolve_thread_count(), self._select_engine(rows)
        )
        return map(get_finish(self.model_), votes)


def _choose_holdout(
    settings: BoostSettings,
    training: LabelledRows,
    feature_count: int,
    class_count: int,
    user_mask: Any,
    evaluation_rows: Sequence[LabelledRows],
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the validation bits, and each row's fold if a bag is to be trained."""
    strata = training.y if class_count else np.zeros(len(training.y))
    if user_mask is None and not evaluation_rows:
        if defaults.resolve_member_count(settings, len(strata), feature_count, class_count) > 1:
            folds = assign_folds(strata, settings.seed)
            return pack_bits(folds == 0), folds
        fraction = defaults.resolve_validation_fraction(settings, len(strata))
        return pack_bits(sample_by_interval(fraction, settings.seed, strata)), None
    if (settings.members or 1) > 1:
        raise InputError(
            "Each of the members stops on a fold of its own.\nRemove validation and eval_set."
        )
    if evaluation_rows:
        return pack_bits(np.zeros(len(strata), bool)), None
    is_mask = (
        hasattr(user_mask, "__len__")
        and len(user_mask) == len(strata)
        and (mask := np.asarray(user_mask)).dtype == bool
    )
    if not is_mask or mask.shape != strata.shape or mask.all() or not mask.any():
        raise InputError(
            f"validation must be True or False for each of the {len(strata):,} rows, and have "
            "some of both.\nMark the rows to hold out, as in frame.date >= cutoff, or pass (X, y)."
        )
    return pack_bits(mask), None


@dataclass(eq=False, repr=False, kw_only=True)
class BoostClassifier(TreeClassifier, _Boost):
    """Gradient-boosted trees for classes. Takes arrays, or DataFrames with text, dates and gaps.

    The parameters are those of the `boost` stage, by scikit-learn's names: see docs/boost.md.
    `model_` is the trained `BoostModel`.
    """

    class_weight: str | dict[Any, float] | None = None
    positive: Label | None = None
    threshold: float | dict[str, float] | None = None
    calibrate: str | None = None

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yields the predicted classes of `X` after each of the `n_iter_` rounds."""
        stages = self._iter_stages(X, lambda model: model.choose_classes_from_votes)
        return (self.classes_[indices] for indices in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yields the class probabilities of `X` after each of the `n_iter_` rounds."""
        return self._iter_stages(X, lambda model: model.predict_from_votes)


@dataclass(eq=False, repr=False, kw_only=True)
class BoostRegressor(TreeRegressor, _Boost):
    """Gradient-boosted trees for numbers. Takes arrays, or DataFrames with text, dates and gaps.

    The parameters are those of the `boost` stage, by scikit-learn's names: see docs/boost.md.
    `model_` is the trained `BoostModel`.
    """

    loss: str | Callable[..., Any] = "squared"
    quantile: float | Sequence[float] | None = None
    tweedie_power: float | None = None
    huber_delta: float | None = None
    exposure: str | int | None = None
    interval: float | None = None

    def predict_quantiles(self, X: Any) -> np.ndarray:
        """Returns a column for each level of `quantile`, in ascending order. They never cross."""
        predictions = self._predict_values(X)
        if self.model_.facts["settings"]["loss"] != "quantile":
            raise InputError(
                'The model has no quantiles.\nFit it with loss="quantile", quantile=[0.1, 0.9].'
            )
        return predictions[:, -(len(self.model_.quantiles) or 1) :]

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yields the predictions for `X` after each of the `n_iter_` rounds."""
        return (
            values[:, 0] for values in self._iter_stages(X, lambda model: model.predict_from_votes)
        )
