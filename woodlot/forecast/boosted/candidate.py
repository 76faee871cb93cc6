"""Trains the trees: workers compute their series' examples, and one process boosts on all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from woodlot.errors import InputError
from woodlot.executor import count_usable_cores
from woodlot.forecast.boosted.examples import Examples, SamplingPlan, build_layout, sample_examples
from woodlot.forecast.boosted.features import Layout
from woodlot.forecast.boosted.training import fit_trees
from woodlot.forecast.boosted.trees import Trees
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.task import Task, Trial
from woodlot.schemas.stages.boost import BoostSettings

_MAX_ROWS, _VALIDATION_ROWS, _MAX_REPEATS = 1_000_000, 30_000, 8
_HALVINGS = 2
"""The number of times that a step's weight halves from the last step to the first."""
_REPORTED_KEYS = ("loss_curve", "loss_step", "loss_kept", "importances")
_TargetExamples = tuple[Layout, list[list[Examples]]]


@dataclass(frozen=True)
class BoostCandidate:
    """The constructor raises InputError if the series are too short."""

    task: Task

    name = "boost"
    required_steps = 0

    def __post_init__(self) -> None:
        periods, skip = self.task.periods, self.task.horizon.skip
        panel = periods.panel
        usable = panel.real & (panel.ages > skip)[:, None]
        counts = [
            usable[periods.get_row_mask(name)].sum(axis=0).min() for name in ("train", "validation")
        ]
        if counts[0] < 4 or not counts[1]:
            raise InputError(
                f"{panel.where}: boosted trees have {counts[0]:,} training steps, before "
                f"{panel.format_step(periods.validation_from)}, and {counts[1]:,} validation "
                "steps.\nAdd history, or lower horizon."
            )

    @property
    def future(self) -> list[str]:
        return self.task.series.spec.known

    def run(self, tools: ExecutionContext) -> list[Trial]:
        """Return trials with and without a linear start in `auto`, else one that chooses."""
        task, periods, trials = self.task, self.task.periods, []
        steps = task.statistics.count_steps(periods.validation_from, periods.test_from)
        rate = min(_VALIDATION_ROWS / max(steps, 1), task.horizon.steps, _MAX_REPEATS)
        validation_plan = SamplingPlan(periods.validation_from, periods.test_from, rate)
        target_examples = self._collect_examples(
            [self._plan_sampling(periods.validation_from), validation_plan], tools
        )
        for linear_start in (False, True) if self._is_thorough else (None,):
            trees = self._train_trees(
                target_examples, [(linear_start, {})] * len(target_examples), tools
            )
            metadata = {name: trees.models[0].facts[name] for name in _REPORTED_KEYS}
            trials.append(
                task.run_trial(
                    "boost" + ", linear start" * bool(linear_start), trees, tools, metadata
                )
            )
        return trials

    def refit_trial(self, trial: Trial, tools: ExecutionContext) -> Method:
        """Return the trees of `trial`, retrained on all rows for as many rounds."""
        trees = trial.method
        assert isinstance(trees, Trees)
        configurations = [
            (bool(linear_start), {"rounds": model.rounds, "early_stopping": False})
            for linear_start, model in zip(trees.starts, trees.models, strict=True)
        ]
        return self._train_trees(
            self._collect_examples([self._plan_sampling(np.inf)], tools), configurations, tools
        )

    @property
    def _is_thorough(self) -> bool:
        """True in `auto`, where the trees' time is small beside that of the networks."""
        return self.task.settings.model == "auto"

    def _plan_sampling(self, before: float) -> SamplingPlan:
        """Repeat steps from several origins if they are few, and subsample them if many."""
        steps = max(self.task.statistics.count_steps(-np.inf, before), 1)
        rows = max(steps, 100_000) if self._is_thorough else 30_000 + steps / 3
        max_rate = min(self.task.horizon.steps, _MAX_REPEATS)
        first, end = self.task.series.first, min(before, self.task.series.last + 1)
        return SamplingPlan(
            first, end, min(min(rows, _MAX_ROWS) / steps, max_rate), (end - first) / _HALVINGS
        )

    def _collect_examples(
        self, plans: list[SamplingPlan], tools: ExecutionContext
    ) -> list[_TargetExamples]:
        task, target_examples = self.task, []
        for target in range(len(task.series.spec.targets)):
            layout = build_layout(task.periods.panel, target, plans[0].high)
            sample_part = partial(sample_examples, layout, task.horizon, plans, task.settings.seed)
            parts_by_plan = zip(*tools.map_parts(task.series, sample_part, "parts"), strict=True)
            target_examples.append(
                (layout, [[part for part in parts if part] for parts in parts_by_plan])
            )
        return target_examples

    def _train_trees(
        self,
        target_examples: list[_TargetExamples],
        configurations: Sequence[tuple[bool | None, dict[str, Any]]],
        tools: ExecutionContext,
    ) -> Trees:
        task, threads = self.task, min(count_usable_cores(), tools.executor.threads)
        fits = [
            fit_trees(
                parts,
                layout,
                task.horizon,
                linear_start,
                BoostSettings(**self._settings | overrides),
                threads,
            )
            for (layout, parts), (linear_start, overrides) in zip(
                target_examples, configurations, strict=True
            )
        ]
        starts, models = map(list, zip(*fits, strict=True))
        return Trees([layout for layout, _ in target_examples], starts, models, self.future)

    @property
    def _settings(self) -> dict[str, Any]:
        task = self.task
        steps = task.statistics.count_steps(-np.inf, task.periods.validation_from)
        rows = steps * self._plan_sampling(task.periods.validation_from).rate
        is_quick = steps > 20_000 and not self._is_thorough
        return {
            "loss": "absolute" if task.settings.loss == "mae" else "squared",
            "seed": task.settings.seed,
            "rounds": 600,
            "learning_rate": 0.25 if is_quick else 0.1,
            "patience": 8 if is_quick else 25,
            "max_leaves": int(np.clip(steps**0.5 / 10, 6, 31)),
            "min_samples_leaf": int(np.clip(rows // 50, 2, 200)),
            "bins": 63,
            "train_on_validation": False,
            **task.settings.boost,
        }
