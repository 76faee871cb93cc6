"""The learners that run any family's training stage inside another stage, and their folds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from woodlot import notices
from woodlot.data.table import Table
from woodlot.executor import Executor, ThreadExecutor
from woodlot.learning.cross_validation import Fold
from woodlot.learning.learner import Learner
from woodlot.learning.predictions import PredictionResult
from woodlot.models import evaluation
from woodlot.models.interface import Model
from woodlot.schemas.facts import Facts
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages import tune
from woodlot.schemas.stages.split import Split
from woodlot.store.artifacts import Manifest, Reference
from woodlot.tasks.cuda import run_on_engine
from woodlot.tasks.jobs import Job
from woodlot.tasks.kind import Context, Outcome, Prepared
from woodlot.tasks.kinds import get_stage_kind


@dataclass(frozen=True)
class StageInputs:
    """The inputs of a training stage, by the setting that names each."""

    references: Mapping[str, Reference]
    split_name: str = ""
    split_key: str = ""
    """The name and the key of the job that selected the training rows, if one did."""


@dataclass(frozen=True)
class JobLearner(Learner[StageInputs, Stage, Manifest]):
    """Trains in a sub-job, which has a key and an artifact of its own, and so is reused."""

    context: Context
    name: str
    """Of the sub-job. "{split}" stands for its inputs' `split_name`."""
    cache_directory: str | None = None
    """Replaces the store's cache, as in `Job`."""
    in_one_process: bool = False
    """Whether the whole sub-job goes to one worker, instead of fanning out."""

    def fit(
        self, inputs: StageInputs, settings: Stage, executor: Executor, validation: HoldoutRule
    ) -> Manifest:
        context = _derive_context(self.context, executor, validation)
        name = self.name.format(split=inputs.split_name)
        job = _create_job(context, name, settings, inputs.references, self.cache_directory)
        if stored := job.find_stored_result():
            return stored
        if self.in_one_process:
            return run_on_engine(
                context, lambda workers: [*workers.map(_execute_on_worker, [job])]
            )[0]
        return job.execute(executor)


@dataclass(frozen=True)
class InPlaceLearner(Learner[StageInputs, Stage, Outcome]):
    """Trains into the artifact of the stage that `context` belongs to, with no key of its own."""

    context: Context

    def fit(
        self, inputs: StageInputs, settings: Stage, executor: Executor, validation: HoldoutRule
    ) -> Outcome:
        context = _derive_context(self.context, executor, validation)
        with notices.collect(settings.fail_on) as collected:
            outcome = get_stage_kind(settings.kind).run(
                settings, replace(context, inputs=inputs.references)
            )
        notices.emit_notices(*collected)
        return outcome


def fit_final_model(context: Context, settings: Stage) -> Outcome:
    """Fits an `InPlaceLearner` with `settings` on `context`'s inputs, and returns its outcome."""
    return InPlaceLearner(context).fit(
        StageInputs(context.inputs), settings, context.executor, context.prepared.facts.holdout
    )


def split_holdout(context: Context, name: str, size: object, seed: int) -> Fold[StageInputs]:
    """Holds `size` of the stage's `train` table out, in a sub-job called `name`."""
    settings = Split.model_validate({"table": "train", "test": size, "seed": seed})
    return _split_table(context, name, settings)


def split_folds(context: Context, fold_count: int, seed: int) -> list[Fold[StageInputs]]:
    """Divides the stage's `train` table into `fold_count` folds, each in a sub-job."""
    shared = {"table": "train", "folds": fold_count, "seed": seed}
    settings = (tune.Fold.model_validate(shared | {"number": n}) for n in range(fold_count))
    return [_split_table(context, f"fold {fold.number + 1}", fold) for fold in settings]


def predict_rows(
    context: Context, trained: Manifest, table: Table
) -> tuple[Model, PredictionResult]:
    """Returns the `trained` model, perhaps without its trees, and its predictions for `table`."""
    directory = trained.outputs[""].folder
    with notices.collect():  # They would read as if they were about the test rows.
        return run_on_engine(
            context, lambda workers: evaluation.predict_for_evaluation(directory, table, workers)
        )[:2]


def _derive_context(context: Context, executor: Executor, validation: HoldoutRule) -> Context:
    facts = replace(context.prepared.facts, holdout=validation)
    return replace(context, prepared=replace(context.prepared, facts=facts), executor=executor)


def _split_table(context: Context, name: str, settings: Split | tune.Fold) -> Fold[StageInputs]:
    """Uses the holdout rule of the enclosing stage, so that no caller can omit it."""
    rule = context.prepared.facts.holdout
    prepared = Prepared(facts=Facts(holdout=rule), code=rule.to_key())
    inputs = {"table": context.inputs["train"]}
    job = _create_job(replace(context, prepared=prepared), name, settings, inputs)
    split = job.find_stored_result() or job.execute(context.executor)
    training = StageInputs({**context.inputs, "train": split.outputs["train"]}, name, split.key)
    return Fold(training, Table.open(split.outputs["test"].folder))


def _create_job(
    context: Context,
    name: str,
    settings: Stage,
    inputs: Mapping[str, Reference],
    cache_directory: str | None = None,
) -> Job:
    shared = context.prepared, context.store, context.run, context.engine, context.force
    return Job(f"{context.name} {name}", settings, inputs, *shared, cache_directory)


def _execute_on_worker(job: Job) -> Manifest:
    """Holds its worker's thread, so that Dask gives the next job to another worker and GPU."""
    return job.find_stored_result() or job.execute(ThreadExecutor(1))
