"""The methods that woodlot's estimators have in common."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from woodlot.errors import InputError
from woodlot.executor import count_usable_cores
from woodlot.kernels.cuda.arrays import to_host
from woodlot.schemas.stage import Settings
from woodlot.schemas.stages.export import Exported
from woodlot.trees.binning.sparse import is_sparse
from woodlot.trees.devices import select_engine
from woodlot.trees.engines import TreeBackend
from woodlot.trees.inference.protocol import Finish
from woodlot.trees.inspect.tree import Trees
from woodlot.trees.sklearn import inputs

SettingsType = TypeVar("SettingsType", bound=Settings)


class ModelEstimator(BaseEstimator):
    """Wraps a woodlot model, which `fit` stores as `model_`."""

    n_jobs: int | None
    device: str
    derive: Mapping[str, str] | None
    model_: Any

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the total split gain."""
        check_is_fitted(self)
        by_gain, *_ = self.model_.facts["importances"].values()
        return np.array(list(by_gain.values()))

    def save(self, path: Any) -> None:
        """Writes the model directory that `woodlot predict` and `woodlot.load_model` read."""
        check_is_fitted(self)
        self.model_.save(path)

    def export(
        self,
        folder: Any,
        formats: Iterable[str] = ("treelite",),
        X: Any = None,
        bare_trees: bool = False,
    ) -> Exported:
        """Writes any of treelite, json and onnx. Each is checked against the model, also on `X`."""
        check_is_fitted(self)
        rows = None if X is None else self.to_named_rows(X)
        return self.model_.export(folder, formats, rows, self._resolve_thread_count(), bare_trees)

    def explain(self, X: Any, label: Any = None) -> pa.Table:
        """Returns the Shapley values of `X`, as the model's `explain` does."""
        check_is_fitted(self)
        return self.model_.explain(
            self.to_named_rows(X), _to_builtin(label), self._resolve_thread_count()
        )

    def shap_explanation(self, X: Any, label: Any = None) -> Any:
        """Returns the Shapley values of `X` as a `shap.Explanation`."""
        check_is_fitted(self)
        return self.model_.shap_explanation(
            self.to_named_rows(X), _to_builtin(label), self._resolve_thread_count()
        )

    def to_named_rows(self, X: Any) -> Any:
        """Returns `X` in a form that `model_` reads by column name."""
        rows: Any = inputs.read_prediction_rows(self, to_host(X), self.model_.columns)
        rows = rows.toarray() if is_sparse(rows) else rows
        if isinstance(rows, np.ndarray):
            return dict(zip(self.model_.inputs.names, rows.T, strict=True))
        return rows

    @contextmanager
    def _reset_for_fit(self) -> Iterator[None]:
        """Removes the fitted attributes, and restores them if the block raises."""
        state = self.__dict__

        def pop_fitted_attributes() -> dict[str, Any]:
            fitted = [name for name in state if name.endswith("_") and name[0] != "_"]
            return {name: state.pop(name) for name in fitted}

        previous = pop_fitted_attributes()
        try:
            yield
        except BaseException:
            pop_fitted_attributes()
            state.update(previous)
            raise

    def _compute_interval(self, predicted: np.ndarray) -> np.ndarray:
        if not self.model_.calibration:
            raise InputError("The model was fitted without an interval.\nFit it with interval=0.9.")
        return np.column_stack([*self.model_.calibration.compute_bounds(predicted).values()])

    def _resolve_thread_count(self) -> int:
        if self.n_jobs == 0:
            raise InputError("n_jobs cannot be 0. Give a number of threads, or -1 for every core.")
        requested = int(self.n_jobs or (1 if self.device == "cpu" else -1))
        return requested if requested > 0 else max(1, count_usable_cores() + 1 + requested)

    def _build_settings(
        self, settings_type: type[SettingsType], names: Mapping[str, str | None], **fixed: Any
    ) -> SettingsType:
        """Returns the parameters as settings.

        `names` maps those with another name, or with none.
        """
        parameters = {name: _to_builtin(value) for name, value in self.get_params().items()}
        if not isinstance(parameters["random_state"], Integral):
            parameters["random_state"] = int(
                check_random_state(parameters["random_state"]).randint(2**31)
            )
        if parameters.get("max_features", 0) is None:
            parameters["max_features"] = "all"
        names = {"n_jobs": None, "device": None, "derive": None, "random_state": "seed", **names}
        named = {new: value for name, value in parameters.items() if (new := names.get(name, name))}
        try:
            return settings_type(**named | fixed)
        except ValidationError as error:
            first_error = error.errors()[0]
            parameter_names = {setting: name for name, setting in names.items()}
            parameter = "".join(
                parameter_names.get(str(name), str(name)) for name in first_error["loc"][:1]
            )
            message = first_error["msg"].removeprefix("Value error, ")
            raise InputError(f"{parameter or type(self).__name__}: {message}.") from None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _to_builtin(value: Any) -> Any:
    if isinstance(value, dict):
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


class TreeEstimator(ModelEstimator):
    @property
    def trees(self) -> Trees:
        check_is_fitted(self)
        return self.model_.trees

    def _evaluate(self, X: Any, finish: Finish) -> np.ndarray:
        rows = inputs.read_prediction_rows(self, X, self.model_.columns)
        threads, engine = self._resolve_thread_count(), self._select_engine(rows)
        return self.model_.evaluate_rows(rows, threads, engine, finish)

    def _predict_values(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._evaluate(X, self.model_.predict_from_votes)

    def _select_engine(self, rows: inputs.Rows) -> TreeBackend:
        return select_engine(self.device, rows)


class TreeClassifier(ClassifierMixin, TreeEstimator):
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.classes_[self._evaluate(X, self.model_.choose_classes_from_votes)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return float(super().score(X, to_host(y), to_host(sample_weight)))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predict_values(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Returns the natural logarithm of each class's probability for the rows of `X`."""
        with np.errstate(divide="ignore"):
            return np.log(self._predict_values(X))


class TreeRegressor(RegressorMixin, TreeEstimator):
    def predict(self, X: Any) -> np.ndarray:
        return self._predict_values(X)[:, 0]

    def predict_interval(self, X: Any) -> np.ndarray:
        """Returns a lower and an upper bound for each row of `X`."""
        return self._compute_interval(self.predict(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return float(super().score(X, to_host(y), to_host(sample_weight)))
