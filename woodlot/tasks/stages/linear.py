"""The `linear` stage."""

from collections.abc import Mapping

from woodlot.errors import InputError
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.calibration import is_calibrated, validate_calibration_task
from woodlot.schemas.stages.linear import Linear
from woodlot.schemas.stages.losses import validate_feature_names, validate_loss_task
from woodlot.schemas.summary import Summary
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.holdout_predictions import HOLDOUT_FRACTION, predict_holdout


class _FixedEpochs(Linear):
    """Settings that stop where early stopping did, and so are not meant to converge."""


def prepare(settings: Linear, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate `settings` against the training table in `inputs`, and return its facts."""
    from woodlot.linear import defaults

    facts = inputs["train"].facts
    if facts.columns and facts.target is None:
        raise InputError(defaults.NO_TARGET)
    if facts.rows and facts.features:
        features = min(facts.sparse or facts.features, settings.dimension or 2**63)
        defaults.require_fit(settings, facts.rows, features, facts.classes)
    if facts.target and facts.labels is not None:
        validate_calibration_task(settings, facts.target, bool(facts.labels))
        validate_loss_task(settings, facts.target, len(facts.labels))
    for setting in ("offset", "exposure") if facts.columns else ():
        validate_feature_names(
            setting, [getattr(settings, setting)], facts.columns[: facts.features]
        )
    holds_rows_out = is_calibrated(settings) or settings.early_stopping
    return Prepared(facts=facts, code=facts.holdout.to_key() if holds_rows_out else {})


def run(settings: Linear, context: Context) -> Outcome:
    """Train a linear model with `settings` on the input table, and return its outcome."""
    from woodlot.answers.fitting import fit
    from woodlot.linear.training import LinearLearner

    # The loss is a sum, so on fewer rows the same penalty would shrink the weights more.
    scaled_penalties = {
        "l1": settings.l1 * (1 - HOLDOUT_FRACTION),
        "l2": settings.l2 * (1 - HOLDOUT_FRACTION),
    }
    table, calibration = context.table("train"), None
    if is_calibrated(settings):
        calibration = fit(settings, predict_holdout(settings, context, **scaled_penalties))
    expects_convergence = not isinstance(settings, _FixedEpochs)
    learner = LinearLearner(
        context.folder, context.store.get_cache_directory, context.force, expects_convergence
    )
    model = learner.fit(table, settings, context.executor, context.prepared.facts.holdout)
    if calibration:
        model = model.with_calibration(calibration)
        model.save(context.folder)
    return Outcome.trained(model, context.folder, table.rows)


def get_refit_settings(settings: Linear, summary: Summary) -> Linear:
    """Return `settings` fixed to the best epoch in `summary`, with no holdout.

    A holdout by time would exclude the latest rows.
    """
    if not settings.early_stopping:
        return settings
    losses = summary["model"]["loss_curve"]["validation"]
    changes = {"epochs": 1 + losses.index(min(losses)), "early_stopping": None}
    return _FixedEpochs.model_validate(dict(settings) | changes)


def estimate_memory(settings: Linear, facts: Facts, thread_count: int) -> int:
    """Return the bytes that a worker with `thread_count` threads needs for `facts`' table."""
    from woodlot.linear import defaults

    width = min(facts.sparse or 0, 1000) or facts.features
    return defaults.estimate_worker_memory(facts.rows, width, thread_count)


KIND = Kind(
    Linear, run, version=3, prepare=prepare, memory=estimate_memory, again=get_refit_settings
)
