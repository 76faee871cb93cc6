"""A trial of the `tune` stage: the tuned stage's own job, scored, as a Prefect task."""

import math
import pkgutil
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from woodlot import notices
from woodlot.errors import DamageError, GpuError, InputError, TransientError, WoodlotError
from woodlot.families import get_search
from woodlot.learning.cross_validation import Fold, predict_out_of_fold
from woodlot.learning.estimates import estimate_metrics
from woodlot.learning.predictions import PredictionResult, ScoringSpec
from woodlot.logs import redact_secrets
from woodlot.models import evaluation, pairing
from woodlot.models.interface import Model
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.tune import Tune
from woodlot.store.artifacts import Manifest
from woodlot.tasks.cuda import run_on_engine
from woodlot.tasks.jobs import select_store
from woodlot.tasks.kind import Context
from woodlot.tasks.learners import JobLearner, StageInputs, predict_rows, split_folds, split_holdout
from woodlot.tasks.stages.tune.trial_settings import build_trial_settings, is_scored_on_rows
from woodlot.tuning.study import Evaluation

_INFRASTRUCTURE_ERRORS = (TransientError, GpuError, DamageError, OSError, CancelledError)
_IGNORE_WARNINGS: Mapping[str, Any] = {"fail_on": []}
"""A deliberately shortened run has warnings that the full one need not have."""


class TrialRunner:
    def __init__(
        self,
        tune: Tune,
        metric: str,
        context: Context,
        cache_directory: str | None,
        is_single_trial: bool = False,
        loss_settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Split the rows, and do the work that trials share. `cache_directory` is as in `Job`.

        With `is_single_trial`, the trial uses all workers, and there is no shared work. Every trial
        is scored with the loss parameters in `loss_settings`, by default the fixed ones of `tune`.
        """
        self.tune, self.metric, self.context, self.is_single_trial = (
            tune,
            metric,
            context,
            is_single_trial,
        )
        self.cache_directory, self.rule = cache_directory, context.prepared.facts.holdout
        self.loss_settings = loss_settings or tune.settings
        self.replicates: list[float] = []
        """A single trial's metric replicates, for a paired comparison with another."""
        self.search = get_search(tune.model)
        if is_single_trial:
            self.search = replace(self.search, in_one_process=False, shared_work=None)
        self.folds = self._split_rows()
        self.uses = [fold.training_rows.split_key for fold in self.folds]
        if self.search.shared_work is not None:
            changes = {**self.search.in_trials, **self.search.shared_work, **_IGNORE_WARNINGS}
            shared_settings = build_trial_settings(tune, changes)
            learner = JobLearner(context, "shared", cache_directory)
            for inputs in [fold.training_rows for fold in self.folds] or [self._all_rows]:
                learner.fit(inputs, shared_settings, context.executor, self.rule)

    @property
    def _all_rows(self) -> StageInputs:
        return StageInputs(self.context.inputs)

    def evaluate(
        self, number: int, sampled_settings: Mapping[str, Any], is_brief: bool
    ) -> Evaluation:
        """Run trial `number` as a task. Return its score, or its error if the trial is at fault."""
        name = f"{self.context.name} trial {number}{', first look' if is_brief else ''}"
        run = _run_trial.with_options(task_run_name=name)
        started = time.monotonic()
        try:
            try:
                result: Evaluation = run(self, dict(sampled_settings), is_brief)
            except WoodlotError as error:
                if type(error) is not WoodlotError:
                    raise
                # For example a killed process. Retry, so that chance does not decide the search.
                result = run(self, dict(sampled_settings), is_brief)
        except _INFRASTRUCTURE_ERRORS:
            raise
        except Exception as error:
            result = Evaluation(error=redact_secrets(str(error) or type(error).__name__))
        return replace(result, seconds=time.monotonic() - started)

    def score(self, sampled_settings: Mapping[str, Any], is_brief: bool) -> Evaluation:
        """Train with `sampled_settings`, shortened if `is_brief`, and return the
        validation score.
        """
        changes = {**sampled_settings, **self.search.in_trials}
        if is_brief and self.search.brief:
            changes |= {
                **self.search.brief(build_trial_settings(self.tune, changes)),
                **_IGNORE_WARNINGS,
            }
        settings = build_trial_settings(self.tune, changes)
        context, folds = self.context, self.folds[:1] if is_brief else self.folds
        learner = JobLearner(context, "trial", self.cache_directory, self.search.in_one_process)
        if folds:
            predict = partial(predict_rows, context)
            (trained, *_), predictions = predict_out_of_fold(
                learner, folds, settings, context.executor, self.rule, predict
            )
            metrics = self._compute_metrics(predictions, folds)
        else:
            trained = learner.fit(self._all_rows, settings, context.executor, self.rule)
            if is_scored_on_rows(self.tune):
                metrics = self._compute_metrics([self._predict_out_of_bag(trained, settings)], [])
            else:
                metrics = self.search.reported(trained.summary)
        if self.metric not in metrics:
            raise InputError(
                f'The trial has no metric "{self.metric}", only: {", ".join(metrics)}.'
            )
        if not math.isfinite(value := float(metrics[self.metric])):
            raise InputError(f"The trial's {self.metric} is {value}, which is not finite.")
        return Evaluation(value, trained.key)

    def _split_rows(self) -> list[Fold[StageInputs]]:
        """Returns no folds if trials are scored out of bag, or report their own metric."""
        tune = self.tune
        if not is_scored_on_rows(tune) or tune.validation == "out_of_bag":
            return []
        if tune.folds is None:
            return [split_holdout(self.context, "validation", tune.validation, tune.seed)]
        return split_folds(self.context, tune.folds, tune.seed)

    def _compute_metrics(
        self, predictions: list[tuple[Model, PredictionResult]], folds: list[Fold[StageInputs]]
    ) -> Mapping[str, float]:
        """Scores the predictions of all folds as one set of rows."""
        model = ScoringSpec.from_model(predictions[0][0], [self.metric], self.loss_settings)
        pooled = PredictionResult.concatenate_folds([fold for _, fold in predictions])
        evaluation.require_positive_weight(pooled, self.context.table("train"))
        scores = estimate_metrics(model, pooled, self.metric)
        if self.is_single_trial:
            groups = pairing.assign_groups([fold.validation_rows for fold in folds], self.rule)
            self.replicates = pairing.compute_metric_replicates(model, pooled, groups).get(
                self.metric, []
            )
        return {name: estimate.value for name, estimate in scores.items()}

    def _predict_out_of_bag(
        self, trained: Manifest, settings: Stage
    ) -> tuple[Model, PredictionResult]:
        predict = pkgutil.resolve_name(str(self.search.out_of_bag))
        arguments = trained.outputs[""].folder, self.context.table("train"), settings
        cache = select_store(self.context.store, self.cache_directory).get_cache_directory
        with notices.collect():
            model, *columns = run_on_engine(
                self.context, lambda executor: predict(*arguments, executor, cache)
            )
        return model, PredictionResult.from_predictions(model, *columns)


@task(name="trial", cache_policy=NO_CACHE, persist_result=False)
def _run_trial(trials: TrialRunner, settings: dict[str, Any], is_brief: bool) -> Evaluation:
    return trials.score(settings, is_brief)
