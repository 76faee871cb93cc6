"""Scores a forest on its training rows, each with only the trees that did not draw it."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from woodlot.answers.baseline import warn_if_worse_than_baseline
from woodlot.answers.fitting import ValidationPredictions, count_required_rows
from woodlot.data.hashing import sample_row_indices
from woodlot.forest.grow.protocol import TreeParameters
from woodlot.forest.model import ForestModel
from woodlot.schemas.stages.trees import Goal
from woodlot.trees.inference.protocol import OutOfBagRows
from woodlot.trees.thresholds import choose_threshold
from woodlot.trees.training_set import TrainingSet

SCORED_ROWS = 100_000
THRESHOLD_ROWS = 2_000_000
_CHUNK_CELLS = 2**22
_MIN_TREES_TO_COMPARE = 50
"""A third of the trees score each row, and the log loss of fewer says little of the forest's."""
_MIN_PROBABILITY = 1e-15
_PERMUTED_VISITS = 20_000_000
"""Rows times trees times columns that permutation importance may cost."""


class OutOfBag:
    def __init__(self, model: ForestModel, data: TrainingSet, parameters: TreeParameters) -> None:
        self.model, self.data, self.parameters = model, data, parameters

    def sample_rows(self, max_count: int) -> np.ndarray:
        """Returns up to `max_count` evenly spaced row indices."""
        return sample_row_indices(self.data.rows, max_count)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Returns the model's out-of-bag predictions for `rows`; NaN where every tree
        drew the row.
        """
        return np.vstack([next(self._predict_shuffled(chunk)) for chunk in self._iter_chunks(rows)])

    def predict_validation(self) -> ValidationPredictions:
        rows = self.sample_rows(count_required_rows(len(self.model.classes)))
        return ValidationPredictions(
            self.predict(rows), self._get_targets(rows), self._get_weights(rows), "out-of-bag"
        )

    def compute_scores(self, rows: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """Returns the weighted metrics of `predictions` for those of `rows` that have one."""
        weights = self._get_weights(rows)
        is_scored = ~np.isnan(predictions[:, 0]) & (weights > 0)
        if not is_scored.any():
            return {}
        y_true, predictions = self._get_targets(rows)[is_scored], predictions[is_scored]

        def compute_weighted_mean(values: np.ndarray) -> float:
            return float(np.average(values, weights=weights[is_scored]))

        if self.model.classes:
            return {
                "accuracy": compute_weighted_mean(self.model.choose_classes(predictions) == y_true)
            }
        error = compute_weighted_mean((predictions[:, 0] - y_true) ** 2)
        variance = compute_weighted_mean((y_true - compute_weighted_mean(y_true)) ** 2)
        return {"r2": 1 - error / variance if variance else float(error == 0), "rmse": error**0.5}

    def compare_with_baseline(self, rows: np.ndarray, predictions: np.ndarray) -> None:
        """Warns if `predictions` for `rows` have a higher log loss than the class frequencies."""
        model, weights = self.model, self._get_weights(rows)
        is_scored = ~np.isnan(predictions[:, 0]) & (weights > 0)
        if not model.classes or len(model.nodes) < _MIN_TREES_TO_COMPARE or not is_scored.any():
            return
        y_true = self._get_targets(rows)[is_scored].astype(np.intp)
        loss, baseline_loss = (
            -float(np.average(np.log(values.clip(_MIN_PROBABILITY)), weights=weights[is_scored]))
            for values in (predictions[is_scored, y_true], np.take(model.facts["baseline"], y_true))
        )
        warn_if_worse_than_baseline(loss, baseline_loss, "out-of-bag", bool(model.calibration))

    def compute_permutation_importances(self) -> dict[str, float]:
        """Returns the decrease in accuracy or R² when each column is shuffled."""
        model = self.model
        max_rows = _PERMUTED_VISITS // (len(model.nodes) * len(model.columns))
        rows = self.sample_rows(int(np.clip(max_rows, 500, 20_000)))
        donors = np.argsort(
            np.frombuffer(self._generate_random_bytes(len(rows)), "<u8"), kind="stable"
        )
        names = [column.name for column in model.columns]
        feature_columns = np.array([feature.column for feature in model.features])
        shuffles = [[], *(np.flatnonzero(feature_columns == name).tolist() for name in names)]
        results = self._predict_shuffled(rows, shuffles=shuffles, donors=donors)
        baseline = self.compute_scores(rows, next(results))
        metric = "accuracy" if model.classes else "r2"
        if not baseline:
            return {}
        return {
            name: baseline[metric] - self.compute_scores(rows, predictions)[metric]
            for name, predictions in zip(names, results, strict=True)
        }

    def choose_threshold(self, goal: Goal) -> tuple[float, dict[str, float]]:
        """Returns the threshold that meets `goal`, and its precision and recall."""
        model, rows = self.model, self.sample_rows(THRESHOLD_ROWS)
        assert model.positive is not None
        probabilities = np.concatenate(
            [self.predict(chunk)[:, model.positive] for chunk in self._iter_chunks(rows)]
        )
        is_scored = ~np.isnan(probabilities)
        is_positive = self._get_targets(rows) == model.positive
        label = model.classes[model.positive]
        weights = self._get_weights(rows)[is_scored]
        return choose_threshold(
            probabilities[is_scored], is_positive[is_scored], goal, label, "out-of-bag", weights
        )

    def _iter_chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        model = self.model
        widest = max(len(model.features), len(model.nodes) // 4, 2 * model.output.vote_width)
        step = max(256, _CHUNK_CELLS // widest)
        return (rows[start : start + step] for start in range(0, len(rows), step))

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.array(
            [self.parameters.derive_key(tree, "rows") for tree in range(len(self.model.nodes))]
        )

    def _predict_shuffled(self, rows: np.ndarray, **shuffled: Any) -> Iterator[np.ndarray]:
        out_of_bag = OutOfBagRows(rows, self._keys, int(self.parameters.draw_levels[0]), **shuffled)
        target, evaluator = self.model.output, self.model.get_evaluator(self.data.engine)
        for votes, tree_counts in evaluator.evaluate_out_of_bag(self.data.matrix, out_of_bag):
            with np.errstate(invalid="ignore"):
                predictions = target.convert_leaf_values(
                    target.average_votes(votes, tree_counts[:, None])
                )
                predictions = self._apply_calibration(predictions)
            yield predictions

    def _apply_calibration(self, raw: np.ndarray) -> np.ndarray:
        if not self.model.calibration:
            return raw
        return np.where(np.isnan(raw), np.nan, self.model.apply_calibration(np.nan_to_num(raw)))

    def _get_targets(self, rows: np.ndarray) -> np.ndarray:
        return self.data.targets.values[rows].astype(np.float64) * self.data.target.unit

    def _get_weights(self, rows: np.ndarray) -> np.ndarray:
        """The table's sample weights, without any `class_weight`."""
        weights = self.data.targets.weights
        return weights[rows].astype(np.float64) if len(weights) else np.ones(len(rows))

    def _generate_random_bytes(self, count: int) -> bytes:
        return hashlib.shake_128(f"{self.parameters.seed} shuffle".encode()).digest(8 * count)
