"""Selects the methods to train: the requested one, or all that suit the series."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.forecast import installed
from woodlot.forecast.boosted.candidate import BoostCandidate
from woodlot.forecast.classical.method import ClassicalMethod
from woodlot.forecast.classical.series import MAX_ARIMA_SEASON
from woodlot.forecast.evaluation.demand import compute_grades
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.networks.search import NetworkCandidate
from woodlot.forecast.pretrained.method import ChronosCandidate
from woodlot.forecast.series.frequency import DAY
from woodlot.forecast.task import Candidate, Task, Trial
from woodlot.schemas.stages.forecast import (
    CHRONOS_SETTINGS,
    CLASSICAL_METHODS,
    HOLIDAY_METHODS,
    NETWORK_SETTINGS,
    Forecaster,
)


@dataclass(frozen=True)
class _ClassicalCandidate:
    """A classical method, which is fitted at forecast time and needs no training."""

    name: str
    task: Task

    future = ()

    @property
    def required_steps(self) -> int:
        return ClassicalMethod(self.name).required_steps

    def run(self, tools: ExecutionContext) -> list[Trial]:
        """Return the one trial, with its validation forecasts."""
        method = ClassicalMethod(
            self.name, self.task.settings.model == "arima", installed.get_classical_library()
        )
        return [self.task.run_trial(self.name, method, tools, {})]

    def refit_trial(self, trial: Trial, tools: ExecutionContext) -> Method:
        """Return the method of `trial` unchanged."""
        return trial.method


_CANDIDATE_FACTORIES: dict[str, Callable[[Task], Candidate]] = {
    "network": NetworkCandidate,
    "boost": BoostCandidate,
    "chronos": ChronosCandidate,
    **{name: partial(_ClassicalCandidate, name) for name in CLASSICAL_METHODS},
}


def create_candidate(name: str, task: Task) -> Candidate:
    """Return the candidate `name` for `task`. Raise InputError if it cannot be trained."""
    return _CANDIDATE_FACTORIES[name](task)


def create_candidates(task: Task) -> list[Candidate]:
    """Return the candidates for `task`. Raise InputError if none can be trained."""
    settings, names = task.settings, installed.list_methods(task.settings)
    _warn_of_unused(task, names)
    if settings.model != "auto":
        return [create_candidate(names[0], task)]
    if absent := [name for name in settings.methods if name not in (*names, "chronos")]:
        notices.note(
            "left_out", f'Without the "forecast" extra, auto leaves out {format_list(absent)}.'
        )
    candidates, errors = [], []
    for name in names:
        if settings.candidates or _is_suitable(name, task):
            try:
                candidates.append(_validate_candidate(create_candidate(name, task), task))
            except InputError as error:
                errors.append((name, error))
    if not candidates:
        raise errors[0][1]
    for name, candidate_error in errors:
        notices.note("left_out", f'auto leaves out "{name}". {candidate_error}')
    return candidates


def _validate_candidate(candidate: Candidate, task: Task) -> Candidate:
    task.periods.require_windows(candidate.required_steps, task.horizon.reach)
    return candidate


def _is_suitable(name: str, task: Task) -> bool:
    panel = task.periods.panel
    if name == "croston":
        origins = task.periods.find_origins("validation", 1, 1, task.horizon.steps)
        return bool(compute_grades(panel, origins, task.horizon).any())
    season, is_subdaily = task.horizon.season, panel.frequency.is_shorter_than(DAY)
    if name in ("theta", "arima"):  # They follow one season, and hours have a weekly one too.
        return not is_subdaily and (name == "theta" or season <= MAX_ARIMA_SEASON)
    return name != "mstl" or season > 1


def _warn_of_unused(task: Task, names: list[str]) -> None:
    settings, spec = task.settings, task.series.spec
    model_label = "auto" if settings.model == "auto" else f"model: {settings.model}"
    unused = [*NETWORK_SETTINGS * ("network" not in names), *["boost"] * ("boost" not in names)]
    unused += CHRONOS_SETTINGS * ("chronos" not in names)
    for name in unused + ["candidates"] * (settings.model != "auto"):
        if getattr(settings, name) != Forecaster.model_fields[name].default:
            notices.warn("ignored_setting", f"Here {model_label} has no use for {name}.")
    if spec.holidays and set(names).isdisjoint(HOLIDAY_METHODS):
        notices.warn(
            "ignored_setting", f"Here {model_label} ignores holidays. Boosted trees use them."
        )
    ignored = [*spec.static, *spec.covariates * {"network", "chronos"}.isdisjoint(names)]
    if ignored and "boost" not in names:
        notices.warn(
            "ignored_covariates",
            f"Here {model_label} ignores {format_list(ignored)}. "
            "Boosted trees use every covariate and fact.",
        )
