"""The `tune` stage."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from woodlot import notices
from woodlot.compute.gpu.engine import Estimate, GpuRequirements
from woodlot.errors import InputError
from woodlot.families import get_search
from woodlot.schemas.facts import Facts
from woodlot.schemas.stage import Stage, describe_unknown_warnings, get_warning_codes
from woodlot.schemas.stages.split import Split
from woodlot.schemas.stages.tune import Tune
from woodlot.schemas.summary import Study, Summary
from woodlot.store import documents, files
from woodlot.store.recipes import format_value
from woodlot.tasks import jobs
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.kinds import get_code_version, get_stage_kind
from woodlot.tasks.stages.tune.trial_settings import (
    build_trial_settings,
    describe_validation_rows,
    get_metric_and_goal,
    get_search_space,
)
from woodlot.units import format_count, format_metric


def prepare(settings: Tune, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate the search in `settings` against `inputs`, and return the model's facts."""
    tuned = build_trial_settings(settings, {})
    if valid_codes := get_warning_codes(tuned):
        codes = [*settings.fail_on, *tuned.fail_on]
        if problem := next(describe_unknown_warnings(codes, (*valid_codes, "failed_trial")), None):
            raise InputError(f"Tuning {settings.model}, fail_on: {problem}")
    if settings.train and (settings.group or settings.time):
        split = Split.model_validate({"table": "", "group": settings.group, "time": settings.time})
        rule = jobs.prepare(split, {"table": inputs["train"]}).facts.holdout
        facts = replace(inputs["train"].facts, holdout=rule)
        inputs = {**inputs, "train": replace(inputs["train"], facts=facts)}
    prepared = jobs.prepare(tuned, inputs)
    for name, value_range in get_search_space(settings).items():
        # Validate only a range's bounds. An invalid choice fails only its own trial.
        for value in (
            value_range.choices[:1] if value_range.choices else (value_range.low, value_range.high)
        ):
            build_trial_settings(settings, {name: value})
    facts = Prepared.after({**inputs, "": prepared}).facts
    get_metric_and_goal(settings, facts.task)
    describe_validation_rows(settings, facts.holdout)
    code = {
        **prepared.code,
        **facts.holdout.to_key(),
        settings.model: get_code_version(settings.model),
    }
    return replace(prepared, facts=facts, code=code)


def run(settings: Tune, context: Context) -> Outcome:
    """Run the search in `settings`, refit its best trial, and return the model and the study."""
    from woodlot.tasks.learners import fit_final_model
    from woodlot.tasks.stages.tune.trials import TrialRunner
    from woodlot.tuning import study

    task = context.table("train").task if settings.train else None
    metric, goal = get_metric_and_goal(settings, task)
    space = get_search_space(settings)
    # Not keyed by `trials` or the space, so that a longer or wider search keeps what is done.
    excluded_keys = {
        "trials",
        "parallel",
        "time_limit",
        "space",
        "prune",
        *settings.get_input_types(),
    }
    identity = [
        settings.model_dump(mode="json", exclude=excluded_keys),
        {name: reference.digest for name, reference in context.inputs.items()},
        [KIND.version, context.prepared.code, context.prepared.sources, context.engine.key],
        context.force and [context.run, context.name],
    ]
    journal = context.store.get_cache_directory(f"study-{documents.compute_digest(identity)[:24]}")
    cache_directory = files.join(journal, "caches") if context.force else None
    trials = TrialRunner(settings, metric, context, cache_directory)
    prune = settings.prune and trials.search.brief is not None
    finished = study.run_search(settings, space, goal, trials.evaluate, prune, journal)
    if cache_directory:
        files.remove(cache_directory)
    best, failed = (
        study.find_best_trial(finished, goal),
        [trial for trial in finished if trial.state == "failed"],
    )
    if best is None:
        files.remove(journal)  # The cause is probably external, so let the next run retry.
        raise InputError(f"No trial finished. Trial {failed[0].number}: {failed[0].error}")
    if failed:
        first_failure = f"Trial {failed[0].number}: {failed[0].error}"
        notices.warn(
            "failed_trial", f"{format_count(len(failed), 'trial')} failed. {first_failure}"
        )
    if len(finished) < settings.trials:
        notices.note(
            "time_limit", f"The time limit left {len(finished)} of {settings.trials} trials."
        )

    refit = fit_final_model(context, build_trial_settings(settings, best.settings))
    best_settings = ", ".join(
        f"{name} {f'{value:.4g}' if isinstance(value, float) else format_value(value)}"
        for name, value in best.settings.items()
    )
    study_summary: Study = {
        "metric": metric,
        "goal": goal,
        "scored_on": describe_validation_rows(settings, context.prepared.facts.holdout),
        "best": asdict(best),
        "trials": [asdict(trial) for trial in finished],
        "space": {
            name: value_range.model_dump(exclude_defaults=True)
            for name, value_range in space.items()
        },
    }
    uses = [*trials.uses, *(trial.artifact for trial in finished if trial.artifact)]
    return Outcome(
        f"best of {format_count(len(finished), 'trial')}: {metric} {format_metric(best.value)} on "
        f"{study_summary['scored_on']}, with {best_settings or 'the defaults'}",
        refit.outputs,
        refit.summary | {"study": study_summary, "uses": uses},
    )


def get_refit_settings(settings: Tune, summary: Summary) -> Stage:
    """Return the settings that train the best trial in `summary` again, without a search."""
    return jobs.get_refit_settings(
        build_trial_settings(settings, summary["study"]["best"]["settings"]), summary
    )


def get_gpu_requirements(settings: Tune) -> GpuRequirements | None:
    """Return what all trials of `settings` need of a GPU, or None if the model uses none."""
    tuned = build_trial_settings(settings, {})
    if (requirements := get_stage_kind(settings.model).get_gpu_requirements(tuned)) is None:
        return None
    if requirements.engine == "cuml":
        return replace(
            requirements,
            get_unsupported_reason=lambda *_: "a search cannot use cuML (engine: cuml)",
        )
    # Scores must be comparable, so one unsupported choice keeps all trials on the CPU.
    searched = get_search_space(settings).items()
    choices = [
        {name: choice} for name, value_range in searched for choice in value_range.choices or ()
    ]

    def get_unsupported_reason(_: Tune, facts: Facts) -> str | None:
        trials = (tuned.model_copy(update=changes) for changes in ({}, *choices))
        return next(
            filter(None, (requirements.get_unsupported_reason(trial, facts) for trial in trials)),
            None,
        )

    def scale_estimate(estimate: Estimate | None, fit_count: int) -> Estimate | None:
        return (lambda _, facts: fit_count * estimate(tuned, facts)) if estimate else None

    seconds = scale_estimate(requirements.core_seconds, settings.trials * (settings.folds or 1) + 1)
    return replace(
        requirements,
        get_unsupported_reason=get_unsupported_reason,
        core_seconds=seconds,
        memory=scale_estimate(requirements.memory, 1),
    )


def estimate_memory(settings: Tune, facts: Facts, thread_count: int) -> int | None:
    """Return the refit's worker memory, using the settings that are not searched."""
    estimate = get_stage_kind(settings.model).memory
    if get_search(settings.model).in_one_process:
        facts = replace(facts, workers=1)
    return estimate(build_trial_settings(settings, {}), facts, thread_count) if estimate else None


def iter_smaller_settings(settings: Tune, facts: Facts) -> Iterator[dict[str, Any]]:
    """Yield overrides of `settings` that need less memory for `facts`' table."""
    if options := get_stage_kind(settings.model).smaller:
        for changes in options(build_trial_settings(settings, {}), facts):
            yield {f"settings.{name}": value for name, value in changes.items()}


KIND = Kind(
    Tune,
    run,
    version=2,
    prepare=prepare,
    outputs_vary=True,
    uses_engine=True,
    gpu=get_gpu_requirements,
    memory=estimate_memory,
    smaller=iter_smaller_settings,
    again=get_refit_settings,
)
