"""Builds a model from grown trees, with its threshold, scores and importances."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from woodlot.answers.calibration import Calibration
from woodlot.answers.fitting import fit
from woodlot.errors import InputError
from woodlot.forest.grow.protocol import GrownTree, TreeParameters
from woodlot.forest.model import ForestModel
from woodlot.forest.out_of_bag import SCORED_ROWS, OutOfBag
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.calibration import is_calibrated
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.schemas.stages.trees import Goal
from woodlot.trees.binning.features import sum_gains_by_column
from woodlot.trees.classes import choose_positive_class
from woodlot.trees.training_set import TrainingSet


def assemble_model(
    columns: Sequence[Column],
    data: TrainingSet,
    settings: ForestSettings,
    parameters: TreeParameters,
    grown: Sequence[GrownTree],
    calibration: Calibration | None = None,
) -> ForestModel:
    """Returns the model of the `grown` trees. A given `calibration` replaces the out-of-bag one."""
    target = data.target
    baseline: Any
    if target.classes:
        totals = data.targets.sum_class_weights(weighted=True)
        fractions = totals / totals.sum()
        baseline = fractions.tolist()
        target = target.with_smoothing(settings.smoothing, fractions, data.rows)
    else:
        fractions = np.empty(0)
        weights = data.targets.weights if len(data.targets.weights) else None
        baseline = float(np.average(data.targets.values, weights=weights)) * target.unit
    gains = sum((tree.gains / tree.gains.sum() for tree in grown if tree.gains.any()), np.zeros(1))
    model = ForestModel(
        tuple(columns),
        data.features,
        target,
        tuple(tree.nodes for tree in grown),
        choose_positive_class(settings, target.classes, fractions),
        None if isinstance(settings.threshold, Goal) else settings.threshold,
        {
            "engine": data.engine.name,
            "rows": data.rows,
            "settings": {
                **settings.model_dump(mode="json", include=set(ForestSettings.model_fields)),
                "min_samples_leaf": parameters.min_leaf_rows,
                "max_features": parameters.tried_feature_count,
            },
            "baseline": baseline,
            "importances": {"impurity": sum_gains_by_column(data.features, gains)},
        },
        calibration=calibration,
    )
    if parameters.has_out_of_bag_rows:
        return _evaluate_out_of_bag(model, data, settings, parameters)
    if isinstance(settings.threshold, Goal) or (is_calibrated(settings) and not calibration):
        task = "choose a threshold" if isinstance(settings.threshold, Goal) else "calibrate on"
        raise InputError(
            f"Every tree takes every row, so no out-of-bag rows are left to {task}.\n"
            "Set bootstrap to true, or lower rows_per_tree."
        )
    return model


def needs_out_of_bag_evaluation(settings: ForestSettings, parameters: TreeParameters) -> bool:
    """Returns whether `assemble_model` evaluates the trees on out-of-bag rows."""
    is_requested = settings.out_of_bag or settings.permutation_importance or is_calibrated(settings)
    return parameters.has_out_of_bag_rows and (is_requested or isinstance(settings.threshold, Goal))


def _evaluate_out_of_bag(
    model: ForestModel, data: TrainingSet, settings: ForestSettings, parameters: TreeParameters
) -> ForestModel:
    metadata: dict[str, Any] = {}
    scores: dict[str, float] = {}
    if is_calibrated(settings) and not model.calibration:
        model = model.with_calibration(
            fit(settings, OutOfBag(model, data, parameters).predict_validation())
        )
    if isinstance(settings.threshold, Goal):
        threshold, scores = OutOfBag(model, data, parameters).choose_threshold(settings.threshold)
        model = model.with_facts({}, threshold)
    evaluator = OutOfBag(model, data, parameters)
    if settings.out_of_bag:
        rows = evaluator.sample_rows(SCORED_ROWS)
        predictions = evaluator.predict(rows)
        scores = evaluator.compute_scores(rows, predictions) | scores
        evaluator.compare_with_baseline(rows, predictions)
    if scores:
        metadata["out_of_bag"] = scores
    if settings.permutation_importance and (
        importances := evaluator.compute_permutation_importances()
    ):
        metadata["importances"] = {**model.facts["importances"], "permutation": importances}
    # Drops the cached evaluator, which is larger than the trees and quick to rebuild.
    return replace(model, facts={**model.facts, **metadata})
