"""Trains the candidates, keeps the best or a blend, measures its errors, and refits it."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import compress, pairwise
from typing import Any, TypeVar

import numpy as np

from woodlot import notices
from woodlot.executor import ThreadExecutor
from woodlot.forecast import calibration, screening, selection
from woodlot.forecast.blend import Blend, Bounds
from woodlot.forecast.candidates import create_candidates
from woodlot.forecast.evaluation.periods import Periods
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.model import ForecastModel
from woodlot.forecast.prediction import require_future, with_future
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.series.keys import split_names
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.totals import mark_totals
from woodlot.forecast.survey import SeriesStatistics
from woodlot.forecast.task import Candidate, Task, Trial
from woodlot.forecast.validation import choose_validation_origins
from woodlot.schemas.stages.forecast import Forecaster

Result = TypeVar("Result")
_TRIAL_KEYS = ("in_chunk_len", "anchor", "error")


class ForecastTrainer:
    """The constructor runs every check that is possible before a method is trained."""

    def __init__(self, series: Collection, settings: Forecaster, tools: ExecutionContext) -> None:
        self.settings, self.tools = settings, tools
        statistics = SeriesStatistics.from_collection(series, tools)
        sample = statistics.sample(series, tools)
        self.periods = Periods.from_settings(sample, settings, statistics.steps, statistics.counts)
        season = settings.season or sample.frequency.season
        self.horizon = horizon = Horizon(settings.steps, settings.skip_chunk_len, season)
        self.task = task = Task(series, settings, horizon, statistics, self.periods)
        self.candidates = create_candidates(task)
        if settings.require_future and any(candidate.future for candidate in self.candidates):
            requirements = [
                (candidate.future, candidate.required_steps) for candidate in self.candidates
            ]
            tools.map_parts(series, partial(_require_future, requirements, horizon, series.last))
        task.validation_origins = choose_validation_origins(task, self.candidates)

    @property
    def rows(self) -> dict[str, int]:
        """The steps with values in each period, over all series."""
        boundaries = pairwise(
            [-np.inf, self.periods.validation_from, self.periods.test_from, np.inf]
        )
        counts = [self.task.statistics.count_steps(*bounds) for bounds in boundaries]
        return dict(zip(("train", "validation", "test"), counts, strict=True))

    def run(self) -> ForecastModel:
        """Train the candidates and return the model, refitted if `settings.refit` is set."""
        task, periods, settings = self.task, self.periods, self.settings
        bounds = Bounds(
            settings.min, settings.max, task.statistics.find_negative_series(periods.test_from)
        )
        sources, trials = zip(*self._run_trials(bounds), strict=True)
        points = bounds.clip_values(
            np.array([trial.points for trial in trials]), periods.panel, task.validation_origins
        )
        selected = selection.select_methods(task, trials, points)
        selected_indices = np.flatnonzero(selected.weights.any(axis=0))
        selected_trials = [trials[index] for index in selected_indices]
        blend = self._build_blend(selected_trials, selected.weights[:, selected_indices], bounds)
        errors = calibration.compute_validation_errors(task, blend, selected_trials, self.tools)
        blend = replace(blend, intervals=calibration.fit_intervals(task, blend, errors))
        if len(trials) > 1:
            table = selection.format_table(selected.table)
            notices.note("candidates", f"On the validation rows:\n{table}")
        main_trial = trials[int(selected.weights[1:].sum(axis=0).argmax())]
        metadata = self._build_metadata(main_trial, trials) | {"candidates": selected.table}
        if not settings.refit:
            return ForecastModel(self._build_spec(periods.validation_from), blend, metadata)
        methods = self._refit_methods(
            [(sources[index], trials[index]) for index in selected_indices]
        )
        bounds = replace(bounds, signed=task.statistics.find_negative_series(np.inf))
        metadata["refitted_to"] = periods.panel.frequency.format_position(task.series.last)
        intervals = calibration.refit_intervals(task, blend, errors, self.candidates, self.tools)
        refitted = replace(blend, methods=methods, bounds=bounds, intervals=intervals)
        return ForecastModel(self._build_spec(np.inf), refitted, metadata, blend)

    def _run_trials(self, bounds: Bounds) -> list[tuple[Candidate, Trial]]:
        """Return the trials of the candidates, except those that fail the screening."""
        deferred = screening.list_deferred(self.task, self.candidates)
        deferred_names = {candidate.name for candidate in deferred}
        results = self._run_candidates([x for x in self.candidates if x.name not in deferred_names])
        if deferred:
            trials = [trial for _, trial in results]
            if passed := screening.screen_candidates(
                self.task, deferred, trials, bounds, self.tools
            ):
                results += self._run_candidates(passed)
        return results

    def _run_candidates(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, Trial]]:
        trial_lists = self._run_concurrently([partial(x.run, self.tools) for x in candidates])
        return [
            (candidate, trial)
            for candidate, trials in zip(candidates, trial_lists, strict=True)
            for trial in trials
        ]

    def _build_spec(self, before: float) -> SeriesSpec:
        """Return the spec with the series names, and the categories seen before step `before`."""
        panel, spec = self.periods.panel, self.task.series.spec
        names = self.task.statistics.names
        categories = split_names(list(compress(names, ~mark_totals(names, spec))), spec.series)
        for name, texts in panel.categories.items():
            codes = np.unique(panel.get_covariate(name)[panel.positions < before])
            categories[name] = [texts[int(code)] for code in codes[codes >= 0]]
        for name, values in panel.static.items():
            categories[name] = [value for value in values if isinstance(value, str)]
        return spec.with_categories(categories)

    def _refit_methods(self, selected: Sequence[tuple[Candidate, Trial]]) -> list[Method]:
        return self._run_concurrently(
            [partial(candidate.refit_trial, trial, self.tools) for candidate, trial in selected]
        )

    def _run_concurrently(self, functions: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run each of `functions` in a thread, from which it calls the workers or Paddle."""
        threads = ThreadExecutor(min(len(functions), self.tools.executor.threads))
        context = copy_context()  # Carries the notice and progress listeners.
        return list(threads.map(lambda function: context.copy().run(function), functions))

    def _build_blend(self, trials: Sequence[Trial], weights: np.ndarray, bounds: Bounds) -> Blend:
        """Return the blend of `trials`, whose intervals have no margins yet."""
        panel, horizon = self.periods.panel, self.horizon
        methods = [trial.method for trial in trials]
        supports_new_series = panel.spec.series and any(
            method.required_steps == 0 for method in methods
        )
        min_history = horizon.get_min_history(panel.frequency) if supports_new_series else 0
        intervals = calibration.create_intervals(self.task)
        return Blend(horizon, methods, weights.tolist(), min_history, bounds, intervals)

    def _build_metadata(self, main_trial: Trial, trials: Sequence[Trial]) -> dict[str, Any]:
        periods, networks = (
            self.periods,
            [trial.facts for trial in trials if "device" in trial.facts],
        )
        return {
            **{name: value for name, value in main_trial.facts.items() if name not in _TRIAL_KEYS},
            "device": networks[0]["device"] if networks else "CPU",
            "validation_from": periods.panel.frequency.format_position(periods.validation_from),
            "test_from": periods.panel.frequency.format_position(periods.test_from),
            "tried": [{name: trial[name] for name in _TRIAL_KEYS} for trial in networks],
        }


def _require_future(
    requirements: Sequence[tuple[Sequence[str], int]],
    horizon: Horizon,
    last: int,
    panel: Panel,
    _: ExecutionContext,
) -> None:
    extended = with_future(panel, horizon, last)
    for names, required_steps in requirements:
        require_future(extended, names, required_steps, horizon)
