"""Held-out predictions for a family that has no validation rows of its own."""

from functools import partial
from typing import TYPE_CHECKING, Any

from woodlot.schemas.stages.calibration import UNCALIBRATED, validate_calibration_task
from woodlot.tasks.kind import Context

if TYPE_CHECKING:
    from woodlot.answers.fitting import ValidationPredictions

HOLDOUT_FRACTION = 0.2


def predict_holdout(settings: Any, context: Context, **changes: Any) -> "ValidationPredictions":
    """Return uncalibrated predictions for up to 20% of the training rows of `context`.

    They come from an auxiliary model with `settings` and `changes`, trained on the other rows.
    """
    from woodlot.answers import fitting
    from woodlot.learning.cross_validation import predict_out_of_fold
    from woodlot.tasks.learners import JobLearner, predict_rows, split_holdout

    table, rule = context.table("train"), context.prepared.facts.holdout
    validate_calibration_task(settings, str(table.target), table.task == "classify")
    fraction = min(HOLDOUT_FRACTION, fitting.count_required_rows(len(table.classes)) / table.rows)
    folds = [split_holdout(context, "calibration rows", fraction, settings.seed)]
    uncalibrated = settings.model_copy(update={**UNCALIBRATED, "fail_on": [], **changes})
    learner, predict = JobLearner(context, "twin"), partial(predict_rows, context)
    _, [(_, result)] = predict_out_of_fold(
        learner, folds, uncalibrated, context.executor, rule, predict
    )
    predictions = (
        result.predicted[:, None] if result.probabilities is None else result.probabilities
    )
    return fitting.ValidationPredictions(predictions, result.y_true, result.weights, "held-out")
