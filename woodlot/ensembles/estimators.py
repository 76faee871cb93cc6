"""Ensembles with scikit-learn's interface, on threads or a GPU, with no Prefect or Dask."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from woodlot.data.hashing import hash_rows
from woodlot.data.inputs import InputSpec
from woodlot.ensembles.fitting import fit_ensemble
from woodlot.ensembles.folds import choose_random_folds
from woodlot.ensembles.portfolio import TableShape, plan_training
from woodlot.ensembles.table import TrainingTable
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.features.inner_folds import RowDependence
from woodlot.kernels.cuda.arrays import to_host
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.stages.auto import EnsembleSettings
from woodlot.schemas.stages.export import Exported
from woodlot.trees.binning.sparse import is_sparse
from woodlot.trees.devices import get_engine
from woodlot.trees.sklearn import inputs
from woodlot.trees.sklearn.estimator import ModelEstimator


@dataclass(eq=False, repr=False)
class _Auto(ModelEstimator):
    quality: str = "standard"
    _: KW_ONLY
    families: Sequence[str] = ()
    omit: str | Sequence[str] = ()
    settings: Mapping[str, Mapping[str, Any]] | None = None
    members: Mapping[str, float] | None = None
    folds: int | None = None
    derive: Mapping[str, str] | None = None
    n_jobs: int | None = None
    device: str = "cpu"
    random_state: Any = None

    def export(
        self,
        folder: Any,
        formats: Iterable[str] = ("onnx",),
        X: Any = None,
        bare_trees: bool = False,
    ) -> Exported:
        """Writes `formats` to `folder`. Each is checked against the model, also on `X`."""
        return super().export(folder, formats, X, bare_trees)

    def _fit(
        self,
        rows: Any,
        columns: Sequence[Column],
        target_name: str,
        classes: Sequence[Label],
        y: np.ndarray,
        sample_weight: Any,
        groups: Any,
    ) -> None:
        mappings = {"settings": self.settings or {}, "members": self.members or {}}
        settings = self._build_settings(EnsembleSettings, {}, **mappings)
        get_engine(self.device)
        if not isinstance(rows, pa.Table):
            spec = InputSpec(columns)
            values = rows.toarray() if is_sparse(rows) else to_host(rows)
            rows = spec.read(dict(zip(spec.names, values.T, strict=True)))
            columns = [Column(name, "number", rows[name].null_count) for name in spec.names]
        weights = inputs.read_sample_weights(sample_weight, len(rows))
        dependence = RowDependence(_hash_groups(groups, len(rows)))
        table = TrainingTable(rows, columns, target_name, classes, y, weights, dependence)
        plan = plan_training(settings, TableShape(len(rows), len(columns), len(classes)))
        folds = choose_random_folds(table.labels, dependence.groups, plan, settings.seed)
        executor = ThreadExecutor(self._resolve_thread_count(), self.device)
        self.model_ = fit_ensemble(table, plan.members, folds, settings, executor).model
        self.members_ = {item["name"]: item["weight"] for item in self.model_.facts["members"]}

    def _predict_table(self, X: Any) -> pa.Table:
        check_is_fitted(self)
        return self.model_.predict_table(self.to_named_rows(X), self._resolve_thread_count())


def _hash_groups(groups: Any, row_count: int) -> np.ndarray | None:
    if groups is None:
        return None
    if len(values := column_or_1d(to_host(groups))) != row_count:
        raise InputError(f"X has {row_count:,} rows, but groups has {len(values):,}.")
    return hash_rows(pa.table({"group": pa.array(values, from_pandas=True)}), ["group"])


@dataclass(eq=False, repr=False, kw_only=True)
class AutoClassifier(ClassifierMixin, _Auto):
    """A blend of trees and linear models for classes. Takes arrays, or DataFrames of any types.

    The parameters are those of the `auto` stage: see docs/auto.md. `model_` is the trained model,
    and `members_` has each member's weight.
    """

    calibrate: str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with equal `groups` stay in one fold, and never read one another's labels."""
        with self._reset_for_fit():
            rows, columns = inputs.read_training_rows(self, X)
            targets = inputs.read_targets(self, y, rows.shape[0], numeric=False)
            classes, labels, indices = inputs.encode_classes(targets)
            self._fit(
                rows, columns, inputs.get_target_name(y), labels, indices, sample_weight, groups
            )
            self.classes_, self.n_classes_ = classes, len(classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns each row's likeliest class."""
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns a column of probabilities for each of `classes_`."""
        return np.column_stack(self._predict_table(X).columns[1:])


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(RegressorMixin, _Auto):
    """A blend of trees and linear models for numbers. Takes arrays, or DataFrames of any types.

    The parameters are those of the `auto` stage: see docs/auto.md. `model_` is the trained model,
    and `members_` has each member's weight.
    """

    interval: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with equal `groups` stay in one fold, and never read one another's labels."""
        with self._reset_for_fit():
            rows, columns = inputs.read_training_rows(self, X)
            targets = inputs.read_targets(self, y, rows.shape[0], numeric=True)
            self._fit(rows, columns, inputs.get_target_name(y), (), targets, sample_weight, groups)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns each row's predicted number."""
        return np.array(self._predict_table(X)["prediction"])

    def predict_interval(self, X: Any) -> np.ndarray:
        """Returns a lower and an upper bound for each row of `X`."""
        return self._compute_interval(self.predict(X))
