"""Scores an ensemble and its members on their out-of-fold predictions, by the stage's metric."""

from collections.abc import Sequence

import numpy as np

from woodlot.answers.fitting import ValidationPredictions
from woodlot.data.hashing import sample_row_indices
from woodlot.data.table import Table
from woodlot.ensembles.blending import Objective
from woodlot.ensembles.fitting import BLEND, EnsembleResult
from woodlot.features.labels import Labels, convert_to_predictions
from woodlot.learning.estimates import estimate_metrics
from woodlot.learning.predictions import PredictionResult, ScoringSpec
from woodlot.models import pairing
from woodlot.schemas.columns import Label
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.metrics import BY_TASK, LOWER_IS_BETTER
from woodlot.schemas.summary import Comparison

_MAX_SCORED_ROWS = 50_000


def resolve_metric(metric: str | None, task: str | None) -> str:
    """Returns `metric`, or the default one of `task`."""
    return metric or BY_TASK[str(task)][0]


def _to_result(validation: ValidationPredictions) -> PredictionResult:
    return PredictionResult.from_arrays(
        validation.y_true, validation.predictions, validation.weights
    )


def _compute_metric(
    metric: str, classes: Sequence[Label], result: PredictionResult
) -> float | None:
    estimate = estimate_metrics(ScoringSpec(classes, {}), result, metric).get(metric)
    return None if estimate is None else estimate.value


def create_objective(metric: str, classes: Sequence[Label]) -> Objective:
    """Returns the function with which the members' weights optimise `metric`."""
    if metric in ("log_loss", "rmse", "r2"):
        return Labels.compute_loss

    def compute_objective(labels: Labels, margins: np.ndarray) -> tuple[float, float]:
        rows = sample_row_indices(len(labels), _MAX_SCORED_ROWS)
        labels, margins = labels[rows], margins[:, rows]
        predictions = convert_to_predictions(margins, len(classes)).T
        validation = ValidationPredictions(predictions, labels.values, labels.weights, "")
        value = _compute_metric(metric, classes, _to_result(validation)) or 0.0
        # Rounded, as the metrics' last bits depend on the machine. The loss breaks ties.
        value = float(f"{value:.9g}")
        return value if metric in LOWER_IS_BETTER else -value, labels.compute_loss(margins)

    return compute_objective


def compare_members(
    result: EnsembleResult, metric: str, table: Table, rule: HoldoutRule
) -> Comparison:
    """Returns the blend's `metric` and then its members', with replicates for paired intervals."""
    rows = sample_row_indices(len(result.rows), _MAX_SCORED_ROWS)
    groups, entries = pairing.assign_groups([table], rule)[result.rows[rows]], []
    if rule.times and not rule.groups:  # The validation rows cover only the latest periods.
        groups = pairing.assign_by_time(result.times[rows])
    for name, validation in result.predictions.items():
        scored = _to_result(validation)[rows]
        if (value := _compute_metric(metric, result.model.classes, scored)) is not None:
            replicates = pairing.compute_metric_replicates(result.model, scored, groups, metric)
            entries.append(
                {"family": name, "value": value, "replicates": replicates.get(metric, [])}
            )
    sign = 1 if metric in LOWER_IS_BETTER else -1
    entries.sort(key=lambda entry: (entry["family"] != BLEND, sign * entry["value"]))  # type: ignore[operator]
    return {"metric": metric, "scored_on": result.model.facts["folds"], "families": entries}
