"""The settings, search space and metric of the stage that a `tune` stage tunes."""

from collections.abc import Mapping
from typing import Any

from woodlot.errors import InputError
from woodlot.families import get_search
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.metrics import BY_TASK, LOSS_METRICS, LOWER_IS_BETTER
from woodlot.schemas.problems import validate_settings
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.tune import Range, Tune
from woodlot.tasks.kinds import get_stage_kind


def build_trial_settings(tune: Tune, changes: Mapping[str, Any]) -> Stage:
    """Return the validated settings of the stage that `tune` tunes, with `changes` applied."""
    inputs = {setting: setting for setting in tune.get_references()}
    values = {**tune.settings, **changes, **inputs, "kind": tune.model}
    return validate_settings(get_stage_kind(tune.model).settings, values, f"Tuning {tune.model}")


def is_scored_on_rows(tune: Tune) -> bool:
    """Return whether woodlot scores the trials of `tune`. If not, they report their own metric."""
    return tune.train is not None and get_stage_kind(tune.model).settings.outputs.get("") == "model"


def describe_validation_rows(tune: Tune, rule: HoldoutRule) -> str:
    """Describe the rows that trials are scored on.

    Raise InputError if `tune` and `rule` conflict.
    """
    if not is_scored_on_rows(tune):
        for name in ("validation", "folds", "group", "time"):
            if getattr(tune, name) != Tune.model_fields[name].default:
                raise InputError(
                    f"Trials of {tune.model} are scored on validation data of their own, so tune "
                    f"cannot use {name}.\nRemove it, or put the model's own under settings."
                )
        return "validation rows"
    if tune.validation != "out_of_bag":
        rows = f"{tune.folds} folds" if tune.folds else "validation rows"
        return f"{rows} {rule.describe()}" if rule else rows
    fix = "Score on folds instead: folds: 5"
    if get_search(tune.model).out_of_bag is None:
        raise InputError(f"A {tune.model} model has no out-of-bag rows.\n{fix}")
    if rule:
        raise InputError(
            f"Rows are held out {rule.describe()}, but trees draw theirs at random, so out-of-bag "
            f"scores would be too good.\n{fix}"
        )
    if "bootstrap" in (tune.space or ()) or not dict(build_trial_settings(tune, {}))["bootstrap"]:
        raise InputError(f"Out-of-bag scores need bootstrap to be true in every trial.\n{fix}")
    return "out-of-bag rows"


def get_search_space(tune: Tune) -> Mapping[str, Range]:
    """Return the space of `tune`, by default its family's without the fixed settings."""
    default = get_search(tune.model).space
    space = tune.space or {
        name: value_range for name, value_range in default.items() if name not in tune.settings
    }
    if not space:
        raise InputError(
            f"There is nothing to search for {tune.model}.\n"
            "Give a space, as in: space: {rate: {low: 0.001, high: 0.1, log: true}}"
        )
    return space


def get_metric_and_goal(tune: Tune, task: str | None) -> tuple[str, str]:
    """Return the metric and the goal of `tune` for `task`. Raise InputError if they are invalid."""
    valid_metrics = get_search(tune.model).metrics
    if is_scored_on_rows(tune):
        valid_metrics = BY_TASK.get(task or "", sum(BY_TASK.values(), ()))
    if not valid_metrics and not (tune.metric and tune.goal):
        raise InputError(
            f"Tuning {tune.model} needs the metric that it reports, and its goal.\n"
            "Add, for instance: metric: loss, goal: minimize"
        )
    loss_metric = (
        LOSS_METRICS.get(str(tune.settings.get("loss"))) if is_scored_on_rows(tune) else None
    )
    metric = (
        tune.metric or (loss_metric if loss_metric in valid_metrics else None) or valid_metrics[0]
    )
    if valid_metrics and metric not in valid_metrics:
        raise InputError(
            f'Trials here have no metric "{metric}". Choose from: {", ".join(valid_metrics)}.'
        )
    goal = "minimize" if metric in LOWER_IS_BETTER else "maximize"
    if valid_metrics and tune.goal not in (None, goal):
        raise InputError(
            f"Trials are ranked by {metric}, so goal: {tune.goal} would choose the worst of them.\n"
            "Remove goal, or name the metric that you mean."
        )
    return metric, tune.goal or goal
