"""The `evaluate` stage."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from woodlot.errors import InputError
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.evaluate import Evaluate
from woodlot.schemas.stages.split import Split
from woodlot.store import documents
from woodlot.store.artifacts import Manifest, Reference, Store
from woodlot.tasks.cuda import run_on_engine
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.training_rows import (
    find_tables_to_compare,
    is_derived,
    mark_training_rows,
)
from woodlot.units import format_count, format_metric

if TYPE_CHECKING:
    from woodlot.data.table import Table

_MIN_HELD_OUT_ROWS = 20
_TRAINING_ROWS = "what the store has of the model's training rows"


def prepare(settings: Evaluate, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate the metrics and segments in `settings` against `inputs`, and return the facts."""
    facts = inputs["table"].facts
    if facts.labels is not None:  # The task is certain only if the labels are known.
        settings.reject_unknown_metrics(facts.task, settings.metric)
    if settings.by and facts.columns:
        from woodlot.models.segments import resolve_segment_columns

        resolve_segment_columns(settings.by, facts.columns)
    code = facts.holdout.to_key()
    if facts.folds and inputs["model"].facts.folds:
        code = {**code, "folds": facts.folds}
    facts = replace(Prepared.after(inputs).facts, holdout=facts.holdout)
    return Prepared(facts=facts, code=code, trainer=inputs["model"].trainer)


def run(settings: Evaluate, context: Context) -> Outcome:
    """Score the input model on the input table or its folds, and return the scorecard."""
    from woodlot.models.evaluation import EvaluationOptions, evaluate

    table, code = context.table("table"), context.prepared.code
    settings.reject_unknown_metrics(table.task, settings.metric)
    broadcast = "rapids" if context.engine.name == "cuml" else settings.broadcast
    directory, split = (
        context.inputs["model"].folder,
        _find_fold_split(context.inputs, context.store),
    )
    fold_results = _fit_fold_models(split, context) if split and context.prepared.trainer else []
    if "folds" in code and not fold_results:
        raise InputError(
            f'With folds, "{settings.model}" was trained on all the rows of "{settings.table}". '
            "Each fold can be left out only if no other stage stands between the split, the model "
            "and this one.\nSplit last, and evaluate the stage that trains on that split."
        )
    folds = [
        (manifest.outputs[""].folder, held_out_table) for manifest, held_out_table in fold_results
    ]
    rule = context.prepared.facts.holdout
    is_trained_on = None if folds else mark_training_rows(context.inputs, rule, context.store)
    metrics = [*settings.min, *settings.max, *filter(None, [settings.metric])]
    options = EvaluationOptions(settings.by, rule, settings.explain, folds, is_trained_on, metrics)
    scorecard = run_on_engine(
        context, lambda executor: evaluate(directory, table, executor, broadcast, options)
    )
    row_count = sum(fold.rows for _, fold in folds) or table.rows
    held_out_count = scorecard["held_out"]["rows"] if "held_out" in scorecard else row_count
    counts = {"training row": row_count - held_out_count, "held-out row": held_out_count}
    scored_on = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    if folds:
        scored_on = f"{row_count:,} rows in {len(folds)} folds"
    # With `scored_on`, so that the leaderboard ranks no training score beside a held-out one.
    identity = [[fold.digest for _, fold in folds], table.digest, code, scored_on]
    scorecard["scored_rows"] = documents.compute_digest(identity)
    scorecard |= {
        "rows": {"test": row_count},
        "scored_on": scored_on,
        "uses": [manifest.key for manifest, _ in fold_results],
    }
    name, value = next(iter(scorecard["metrics"].items()))
    return Outcome(f"{name} {format_metric(value)} on {scored_on}", summary=scorecard)


def review(settings: Evaluate, outcome: Outcome, stages: Iterable[Stage]) -> None:
    """Raise InputError if the metrics in `outcome` violate `settings.min` or `settings.max`."""
    summary = outcome.summary
    metrics, scored_on = summary["metrics"], summary["scored_on"]
    if (settings.min or settings.max) and (held_out := summary.get("held_out")):
        if held_out["rows"] < min(_MIN_HELD_OUT_ROWS, summary["rows"]["test"] / 2):
            raise InputError(
                f'min and max cannot be checked: for "{settings.model}", "{settings.table}" has '
                f"{scored_on}.\nEvaluate on rows that the model has not trained on. After a refit, "
                "evaluate the stage before it."
            )
        metrics, scored_on = held_out["metrics"], format_count(held_out["rows"], "held-out row")
    if violations := settings.describe_violations(metrics):
        raise InputError(
            f'"{settings.model}" violates a limit on {scored_on}: '
            f"{'; '.join(violations)}.\nImprove the model, or change that limit."
        )


def _find_fold_split(inputs: Mapping[str, Reference], store: Store) -> Split | None:
    """Return the table's split if it has folds and the model was trained on all of them."""
    table, model = inputs["table"], inputs["model"]
    split, trained = (
        store.find(reference.artifact) if reference.artifact else None
        for reference in (table, model)
    )
    if not (split and trained and split.kind == "split" and split.recipe["settings"].get("folds")):
        return None
    if "train" not in trained.inputs or trained.inputs["train"].digest != table.digest:
        return None
    split_settings = {
        name: value for name, value in split.recipe["settings"].items() if name != "test"
    }
    return Split.model_validate({**split_settings, "table": "table"})


def _fit_fold_models(split: Split, context: Context) -> list[tuple[Manifest, "Table"]]:
    """Runs the model's training stage without each fold, and returns each result with its fold."""
    from woodlot.learning.cross_validation import fit_folds
    from woodlot.tasks.learners import JobLearner, split_folds

    assert context.prepared.trainer is not None
    assert split.folds is not None
    settings, prepared = context.prepared.trainer
    inputs = context.store.read(context.inputs["model"].artifact).inputs
    context = replace(context, inputs={**inputs, "train": context.inputs["table"]})
    folds = split_folds(context, split.folds, split.seed)
    learner = JobLearner(replace(context, prepared=prepared), "without {split}")
    models = fit_folds(learner, folds, settings, context.executor, prepared.facts.holdout)
    return [(model, fold.validation_rows) for model, fold in zip(models, folds, strict=True)]


def collect_indirect_inputs(inputs: Mapping[str, Reference], store: Store) -> dict[str, str]:
    """Return the key's entries for the folds or training rows behind `inputs` in `store`."""
    if _find_fold_split(inputs, store):
        return {"the folds": inputs["table"].artifact, "the training": inputs["model"].artifact}
    tables = find_tables_to_compare(inputs, store)
    if tables is None:
        return {_TRAINING_ROWS: "unknown"}
    digests = [table.digest + "+" * is_derived(inputs["table"], table, store) for table in tables]
    return {_TRAINING_ROWS: " ".join(digests)} if tables else {}


KIND = Kind(
    Evaluate,
    run,
    version=6,
    prepare=prepare,
    review=review,
    uses_engine=True,
    also_reads=collect_indirect_inputs,
    scores_model=True,
)
