"""The `auto` stage where it keeps the best family.

Each family is a search of one trial, so all are scored on the same rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from woodlot import families, notices
from woodlot.compute.gpu.engine import GpuRequirements
from woodlot.errors import InputError, suggest_closest
from woodlot.executor import WORKER_IMPORT_BYTES
from woodlot.schemas.facts import Facts
from woodlot.schemas.metrics import LOSS_METRICS
from woodlot.schemas.problems import validate_settings
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.auto import Auto
from woodlot.schemas.stages.calibration import UNCALIBRATED, validate_calibration_task
from woodlot.schemas.stages.tune import Tune
from woodlot.schemas.summary import Comparison, Summary
from woodlot.tasks import jobs
from woodlot.tasks.kind import Context, Outcome, Prepared
from woodlot.tasks.kinds import get_code_version, get_stage_kind
from woodlot.tasks.stages.tune import stage as tune
from woodlot.tasks.stages.tune.trial_settings import (
    build_trial_settings,
    describe_validation_rows,
    get_metric_and_goal,
)
from woodlot.units import format_metric, format_size


def _find_loss_settings(settings: Auto) -> Mapping[str, Any]:
    """Returns the settings of the first family that names a loss, by which all are compared."""
    return next(
        (item for item in settings.settings.values() if str(item.get("loss")) in LOSS_METRICS), {}
    )


def _build_candidates(settings: Auto) -> dict[str, Tune]:
    table_kinds = families.list_table_kinds()
    names = settings.families or table_kinds
    for name, valid_names in [
        *((n, table_kinds) for n in names),
        *((n, names) for n in settings.settings),
    ]:
        if name not in valid_names:
            hint = suggest_closest(name, valid_names) or f" Choose from: {', '.join(valid_names)}."
            raise InputError(f'"{name}" is not among the families to compare.{hint}')
    shared = settings.model_dump(include={"train", "metric", "validation", "folds", "seed"})
    shared = {name: value for name, value in shared.items() if value is not None}
    if loss := _find_loss_settings(settings).get("loss"):
        shared.setdefault("metric", LOSS_METRICS[loss])
    calibration = settings.model_dump(include=set(UNCALIBRATED), exclude_none=True)
    family_settings = {
        n: {"model": n, "settings": calibration | settings.settings.get(n, {})} for n in names
    }
    return {
        name: validate_settings(Tune, {**shared, **family_settings[name], "trials": 1}, "auto")
        for name in names
    }


def _prepare_candidates(
    settings: Auto, training_input: Prepared
) -> tuple[dict[str, Prepared], dict[str, str]]:
    """Return each family's `Prepared`, and the error of each that rejects `training_input`."""
    prepared, errors = {}, {}
    for name, candidate in _build_candidates(settings).items():
        family_settings = build_trial_settings(candidate, {})
        is_requested = name in settings.families or name in settings.settings
        if name == "boost" and training_input.facts.sparse is not None and not is_requested:
            errors[name] = (
                "It would hold all sparse rows in one process. To try it, list it in families."
            )
            continue
        try:
            prepared[name] = jobs.prepare(family_settings, {"train": training_input})
        except InputError as error:
            if is_requested:
                raise
            errors[name] = str(error).partition("\n")[0]
    if not prepared:
        raise InputError("No family can learn from these rows.\n" + "\n".join(errors.values()))
    return prepared, errors


def prepare(settings: Auto, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validates `settings` against `inputs`, and returns what is known before the run."""
    facts = inputs["train"].facts
    if facts.target and facts.labels is not None:
        validate_calibration_task(settings, facts.target, bool(facts.labels))
    prepared = _prepare_candidates(settings, inputs["train"])[0]
    get_metric_and_goal(next(iter(_build_candidates(settings).values())), facts.task)
    code = {name: get_code_version(name) for name in prepared}
    code |= facts.holdout.to_key()
    for family in prepared.values():
        code |= family.code
    leaves = max(family.facts.leaves for family in prepared.values())
    return Prepared(facts=replace(facts, leaves=leaves), code=code)


def run(settings: Auto, context: Context) -> Outcome:
    """Scores each family of `settings`, and trains the best into the directory of `context`."""
    from woodlot.tasks.learners import fit_final_model
    from woodlot.tasks.stages.tune.trials import TrialRunner

    facts, task = context.prepared.facts, context.table("train").task
    rejections, evaluations, uses = _prepare_candidates(settings, context.prepared)[1], {}, []
    replicates = {}
    candidates = _build_candidates(settings)
    for name, candidate in candidates.items():
        metric, goal = get_metric_and_goal(candidate, task)
        if reason := rejections.get(name) or _explain_memory_shortage(candidate, context):
            notices.note("left_out", f"{name} is left out. {reason}")
            continue
        trials = TrialRunner(
            candidate,
            metric,
            replace(context, name=f"{context.name} {name}"),
            None,
            True,
            _find_loss_settings(settings),
        )
        evaluations[name] = evaluation = trials.evaluate(0, {}, is_brief=False)
        replicates[name] = trials.replicates
        uses += [*trials.uses, *filter(None, [evaluation.artifact])]
        if evaluation.error:
            notices.warn("failed_trial", f"{name} failed, and is left out. {evaluation.error}")
    values = {
        name: result.value for name, result in evaluations.items() if result.value is not None
    }
    if not values:
        errors = (f"{name}: {result.error}" for name, result in evaluations.items())
        raise InputError("\n".join(["No family could be trained.", *errors]))
    ranked = sorted(values, key=values.__getitem__, reverse=goal == "maximize")
    refit = fit_final_model(context, build_trial_settings(candidates[ranked[0]], {}))
    comparison: Comparison = {
        "metric": metric,
        "scored_on": describe_validation_rows(candidate, facts.holdout),
        "families": [
            {
                "family": name,
                "value": values[name],
                "seconds": evaluations[name].seconds,
                "replicates": replicates[name],
            }
            for name in ranked
        ],
    }
    ranking = ", ".join(f"{name} {format_metric(values[name])}" for name in ranked)
    return Outcome(
        f"{ranked[0]} is kept, by {metric} on {comparison['scored_on']}: {ranking}",
        refit.outputs,
        refit.summary | {"comparison": comparison, "uses": [*dict.fromkeys(uses)]},
    )


def get_refit_settings(settings: Auto, summary: Summary) -> Stage:
    """Returns the settings of the family that won in `summary`, fixed to its choices."""
    winner = _build_candidates(settings)[summary["comparison"]["families"][0]["family"]]
    return jobs.get_refit_settings(build_trial_settings(winner, {}), summary)


def _estimate_candidate_memory(candidate: Tune, facts: Facts, thread_count: int) -> int:
    estimate = get_stage_kind(candidate.model).memory
    return (
        estimate(build_trial_settings(candidate, {}), facts, thread_count)
        if estimate and facts.rows
        else None
    ) or 0


def _explain_memory_shortage(candidate: Tune, context: Context) -> str:
    if hosts := context.executor.list_hosts():
        table = context.table("train")  # The size of a query's result is known only now.
        facts = replace(context.prepared.facts, rows=table.rows, features=len(table.features))
        facts = replace(facts, workers=len(hosts))
        required_bytes = WORKER_IMPORT_BYTES + _estimate_candidate_memory(
            candidate, facts, hosts[0].threads
        )
        if required_bytes > min(host.memory for host in hosts):
            return f"It needs about {format_size(required_bytes)} on each worker."
    return ""


def estimate_memory(settings: Auto, facts: Facts, thread_count: int) -> int:
    """Return the smallest family's worker memory, since those that do not fit are skipped."""
    candidates, prepared = (
        _build_candidates(settings),
        _prepare_candidates(settings, Prepared(facts=facts))[0],
    )
    return min(
        _estimate_candidate_memory(candidates[name], facts, thread_count) for name in prepared
    )


def get_gpu_requirements(settings: Auto) -> GpuRequirements | None:
    """Returns the GPU requirements of the first family of `settings` that has any."""
    return next(
        filter(None, map(tune.get_gpu_requirements, _build_candidates(settings).values())), None
    )
