"""Predicts with trees. It takes raw rows by column name, and needs neither Prefect nor Dask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from woodlot.answers.calibration import Calibration
from woodlot.answers.tables import build_prediction_table, require_classes
from woodlot.data.inputs import InputSpec, conform
from woodlot.errors import WoodlotError
from woodlot.kernels.cuda.arrays import GpuValues, is_on_gpu, to_host
from woodlot.schemas.columns import Column, Label
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.sparse import is_sparse, map_dense_blocks
from woodlot.trees.devices import select_engine
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.ensemble.merging import merge_feature_spaces
from woodlot.trees.ensemble.nodes import ZERO_TREE, Nodes
from woodlot.trees.ensemble.sums import SumTarget, get_offset_columns
from woodlot.trees.ensemble.target import VOTE, Target
from woodlot.trees.inference.offsets import OffsetEvaluator
from woodlot.trees.inference.protocol import Finish, TreeEvaluator


@dataclass(frozen=True)
class FullModelInfo:
    """The model from which a shard of trees was taken."""

    digest: str
    trees: int
    nodes: int
    first: int = 0
    """The index of the shard's first tree."""


@dataclass(frozen=True, eq=False, repr=False)
class TreePredictor:
    family: ClassVar[str]

    columns: tuple[Column, ...]
    features: tuple[Feature, ...]
    output: Target
    nodes: tuple[Nodes, ...]
    positive: int | None = None
    """The index of the positive class."""
    threshold: float | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Training metadata. No prediction depends on it."""
    full_model: FullModelInfo | None = None
    """Set if `nodes` are only a shard of the model's trees."""
    calibration: Calibration | None = None

    @cached_property
    def inputs(self) -> InputSpec:
        return InputSpec(self.columns)

    @property
    def task(self) -> str:
        return "classify" if self.classes else "regress"

    @property
    def target(self) -> str:
        return self.output.name

    @property
    def classes(self) -> Sequence[Label]:
        return self.output.classes

    @property
    def quantiles(self) -> Sequence[float]:
        """The levels of the model's quantiles, if it has several."""
        return self.output.quantiles if isinstance(self.output, SumTarget) else ()

    def get_evaluator(self, engine: TreeBackend = CPU) -> TreeEvaluator:
        """Returns the trees' evaluator in the memory of `engine`, which is created once."""
        if engine not in self._evaluators:
            # An evaluator's first tree is that of output 0, which a shard's may not be.
            blanks = (ZERO_TREE,) * (
                self.full_model.first % self.output.outputs if self.full_model else 0
            )
            trees = (*blanks, *self.nodes)
            evaluator = engine.create_evaluator(self.features, trees, self.output)
            if isinstance(self.output, SumTarget) and self.output.has_offsets:
                evaluator = OffsetEvaluator(
                    evaluator, self.features, self.output, self._has_first_tree
                )
            self._evaluators[engine] = evaluator
        return self._evaluators[engine]

    @property
    def _has_first_tree(self) -> bool:
        return bool(self.nodes) and not (self.full_model and self.full_model.first)

    def evaluate_rows(
        self, rows: Any, threads: int | None, engine: TreeBackend, finish: Finish | None = None
    ) -> np.ndarray:
        """Returns the votes on `rows`: a canonical table, or a dense or sparse feature matrix."""
        if isinstance(rows, pa.Table):
            return self.get_evaluator(engine).evaluate_table(rows, threads, finish)
        if not is_sparse(rows):
            return self.get_evaluator(engine).evaluate_matrix(rows, threads, finish)
        indices, pruned = self._pruned
        evaluate = partial(pruned.get_evaluator(engine).evaluate_matrix, threads=1, finish=finish)
        return map_dense_blocks(evaluate, rows, indices, threads if engine is CPU else 1)

    @cached_property
    def _pruned(self) -> tuple[list[int], Self]:
        """The indices of the features that predictions read, and the model of those alone."""
        space, offsets = dict(enumerate(self.features)), get_offset_columns(self.output)
        retained = {index: feature for index, feature in space.items() if feature.column in offsets}
        features, trees = merge_feature_spaces([space], [self.nodes], retained)
        return list(features), replace(self, features=tuple(features.values()), nodes=trees)

    @cached_property
    def _evaluators(self) -> dict[TreeBackend, TreeEvaluator]:
        return {}

    def predict(self, rows: Any, threads: int | None = None, device: str = "cpu") -> np.ndarray:
        self._require_full_model()
        if not self.classes:
            return self._evaluate(rows, threads, device, self.predict_from_votes)[:, 0]
        return self._labels[self._evaluate(rows, threads, device, self.choose_classes_from_votes)]

    def predict_proba(
        self, rows: Any, threads: int | None = None, device: str = "cpu"
    ) -> np.ndarray:
        """Returns a column of probabilities for each of `classes`."""
        require_classes(self)
        self._require_full_model()
        return self._evaluate(rows, threads, device, self.predict_from_votes)

    def predict_table(self, rows: Any, threads: int | None = None, device: str = "cpu") -> pa.Table:
        self._require_full_model()
        return self.finalize_predictions(self.predict_partial_sums(rows, threads, device))

    def predict_partial_sums(
        self, rows: Any, threads: int | None = None, device: str = "cpu"
    ) -> np.ndarray:
        """Returns the integer votes of this model's trees on `rows`. Those of shards add up."""
        return self._evaluate(rows, threads, device, None)

    def finalize_predictions(self, votes: np.ndarray) -> pa.Table:
        """Returns the prediction table from the `votes` of all trees."""
        return self.to_prediction_table(self.predict_from_votes(votes))

    def to_prediction_table(self, predictions: np.ndarray) -> pa.Table:
        """Returns `predictions`, a column for each class or one of numbers, as a named table."""
        return build_prediction_table(self, predictions, self.quantiles)

    def predict_from_votes(self, votes: np.ndarray) -> np.ndarray:
        """Returns class probabilities, or a column of numbers, from the `votes` of all trees."""
        return self.apply_calibration(self.predict_uncalibrated(votes))

    def predict_uncalibrated(self, votes: np.ndarray) -> np.ndarray:
        """As `predict_from_votes` on `votes`, without the calibration."""
        trees = self.full_model.trees if self.full_model else len(self.nodes)
        return self.output.predict_from_votes(votes, trees)

    def predict_canonical_rows(self, table: pa.Table, threads: int | None) -> np.ndarray:
        """Returns the uncalibrated predictions for `table`, which has exactly `columns`."""
        return self.predict_uncalibrated(self.get_evaluator().evaluate_table(table, threads))

    def apply_calibration(self, raw: np.ndarray) -> np.ndarray:
        return self.calibration.apply_to(raw) if self.calibration else raw

    def choose_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns each row's class index: the positive from the threshold up, else the
        likeliest.
        """
        if self.threshold is None or self.positive is None:
            return probabilities.argmax(axis=1)
        others = probabilities.copy()
        others[:, self.positive] = -1
        result = probabilities[:, self.positive] >= self.threshold
        return np.where(result, self.positive, others.argmax(axis=1))

    def choose_classes_from_votes(self, votes: np.ndarray) -> np.ndarray:
        """As `choose_classes`, directly from the `votes` of all trees."""
        if self.threshold is not None or self.calibration or self.output.smoothing:
            return self.choose_classes(self.predict_from_votes(votes))
        if self.output.width > 1:
            return votes.argmax(axis=1)
        return (2 * votes[:, 0] > VOTE * len(self.nodes)).astype(np.intp)

    def describe(self) -> dict[str, Any]:
        trees = self.full_model.trees if self.full_model else len(self.nodes)
        nodes = self.full_model.nodes if self.full_model else sum(map(len, self.nodes))
        described = {
            "family": self.family,
            "task": self.task,
            "target": self.target,
            "summary": f"{trees:,} {'tree' if trees == 1 else 'trees'}, {nodes:,} nodes",
            "settings": {},
            "trees": trees,
            "nodes": nodes,
            **self.facts,
        }
        if self.quantiles:
            described["quantiles"] = list(self.quantiles)
        if self.positive is not None:
            described["positive"] = self.classes[self.positive]
        if self.threshold is not None:
            described["threshold"] = self.threshold
        if self.calibration:
            described["calibration"] = self.calibration.describe()
        return described

    def with_facts(self, facts: Mapping[str, Any], threshold: float | None) -> Self:
        """Returns a copy of the model with `facts` added, and with `threshold`."""
        model = replace(self, facts={**self.facts, **facts}, threshold=threshold)
        model._evaluators.update(self._evaluators)
        return model

    def with_calibration(self, calibration: Calibration | None) -> Self:
        model = replace(self, calibration=calibration)
        model._evaluators.update(self._evaluators)
        return model

    def _evaluate(
        self, rows: Any, threads: int | None, device: str, finish: Finish | None
    ) -> np.ndarray:
        numeric, is_plain = self._is_numeric, type(rows) in (np.ndarray, dict, list)
        if not is_plain and is_on_gpu(rows):
            stays_on_gpu = device != "cpu" and numeric and len(rows.shape) == 2
            rows = GpuValues.from_array(rows) if stays_on_gpu else to_host(rows)
        engine = select_engine(device, rows)
        if not is_plain and is_sparse(rows):
            self.inputs.validate_array_shape(rows.shape)
            if numeric:
                return self.evaluate_rows(rows, threads, engine, finish)
            rows = rows.toarray()
        evaluator = self.get_evaluator(engine)
        if isinstance(rows, (np.ndarray, GpuValues)):
            self.inputs.validate_array_shape(rows.shape)
            if isinstance(rows, GpuValues) or (numeric and rows.dtype.kind in "fiub"):
                return evaluator.evaluate_matrix(rows, threads, finish)
            rows = dict(zip(self.inputs.names, rows.T.tolist(), strict=True))
        if batch := self.inputs.read_small_batch(rows):
            values = np.array(
                [feature.encode_cells(batch[feature.column]) for feature in self.features],
                np.float64,
            )
            return evaluator.evaluate_matrix(values.T, threads, finish)
        return evaluator.evaluate_table(conform(rows, self.columns), threads, finish)

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.asarray(pa.array(self.classes).to_numpy(zero_copy_only=False))

    @cached_property
    def _is_numeric(self) -> bool:
        return self.inputs.is_numeric

    def _require_full_model(self) -> None:
        if self.full_model:
            raise WoodlotError(
                f"Cannot predict with a model shard ({len(self.nodes)} of {self.full_model.trees} "
                "trees). Sum predict_partial_sums() over all shards, then call "
                "finalize_predictions()."
            )

    def __getstate__(self) -> dict[str, Any]:
        cached_names = ("_evaluators", "_explainer", "_pruned")
        return {name: value for name, value in self.__dict__.items() if name not in cached_names}

    def __repr__(self) -> str:
        return f'<{type(self).__name__} for "{self.target}": {self.describe()["summary"]}>'
