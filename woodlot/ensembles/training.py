"""Trains a portfolio on shared folds, and blends it into one model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from woodlot import notices
from woodlot.answers.fitting import ValidationPredictions
from woodlot.ensembles import blending
from woodlot.ensembles.catalog import Member
from woodlot.ensembles.folds import Folds
from woodlot.ensembles.jobs import FitJob, FitRunner
from woodlot.ensembles.members.base import FoldFit
from woodlot.ensembles.parts.trees import count_stage_rounds
from woodlot.executor import Executor
from woodlot.features.labels import Labels, convert_to_predictions
from woodlot.learning.masks import PartMasks


@dataclass(frozen=True, eq=False)
class TrainedMember:
    member: Member
    fits: Sequence[FoldFit]
    stage: int
    margins: np.ndarray
    """Of the out-of-fold rows."""
    weight: float = 0.0


@dataclass(frozen=True, eq=False)
class OutOfFoldRows:
    """The folds' validation rows, one fold after another. Repeated folds repeat the rows."""

    indices: np.ndarray
    labels: Labels
    unit: float
    """The number by which a numeric target was divided."""

    def to_predictions(self, margins: np.ndarray) -> ValidationPredictions:
        """Returns each distinct row's prediction, in row order, from the mean of its `margins`."""
        _, first, inverse = np.unique(self.indices, return_index=True, return_inverse=True)
        means = np.array([np.bincount(inverse, row) for row in margins]) / np.bincount(inverse)
        predictions = convert_to_predictions(means * self.unit, self.labels.class_count).T
        labels = self.labels[first]
        y_true = labels.values * self.unit
        return ValidationPredictions(predictions, y_true, labels.weights, "out-of-fold")


def list_out_of_fold_rows(labels: Labels, folds: Folds, unit: float) -> OutOfFoldRows:
    """Returns the validation rows of `folds`, in the order of `blending.pool_margins`."""
    indices = np.concatenate([np.flatnonzero(masks.unpack()[1]) for masks in folds.masks])
    return OutOfFoldRows(indices, labels[indices], unit)


def train_members(
    runner: FitRunner,
    members: Sequence[Member],
    folds: Folds,
    rows: OutOfFoldRows,
    executor: Executor,
) -> list[TrainedMember]:
    """Fits each of `members` on each of `folds`, and chooses its stage by the loss on `rows`."""
    jobs = [FitJob(member, *fold) for fold in enumerate(folds.masks) for member in members]
    if reused_count := sum(map(runner.has_checkpoint, jobs)):
        notices.note("fits_reused", f"{reused_count} of {len(jobs)} fits come from an earlier run.")
    fits, trained = _run_jobs(runner, jobs, executor), []
    for index, member in enumerate(members):
        member_fits = fits[index :: len(members)]
        stage = blending.choose_stage(member_fits, rows.labels)
        trained.append(
            TrainedMember(member, member_fits, stage, blending.pool_margins(member_fits, stage))
        )
    return trained


def note_round_limit(members: Sequence[TrainedMember], round_limit: int) -> None:
    """Adds a note if a boosted one of `members` has a weight and kept all `round_limit` rounds."""
    stages = (item.stage for item in members if item.weight and item.member.family == "boost")
    if any(count_stage_rounds(stage) >= round_limit for stage in stages):
        notices.note(
            "rounds",
            f"The validation loss was still falling after the {round_limit:,} rounds of "
            "settings.boost.rounds. Raise it, or leave it out.",
        )


def refit_members(
    runner: FitRunner,
    members: Sequence[TrainedMember],
    folds: Folds,
    labels: Labels,
    executor: Executor,
) -> list[TrainedMember]:
    """Replaces the fits of the `members` that have a weight with one on all rows."""
    is_weighted = labels.weights > 0
    masks = PartMasks.pack(is_weighted, np.zeros_like(is_weighted))
    jobs = [
        FitJob(item.member, len(folds.masks), masks, item.stage) for item in members if item.weight
    ]
    fits = iter(_run_jobs(runner, jobs, executor))
    return [replace(item, fits=[next(fits)]) if item.weight else item for item in members]


def _run_jobs(runner: FitRunner, jobs: Sequence[FitJob], executor: Executor) -> list[FoldFit]:
    """With fewer jobs than threads, each job gets several. A GPU takes one job at a time."""
    if executor.device != "cpu":
        executor = executor.limit_concurrency(1)
    jobs_per_worker = -(-len(jobs) // executor.workers)
    runner = replace(
        runner, threads=max(1, executor.threads // executor.workers // jobs_per_worker)
    )
    if executor.client is None:  # On a cluster the runner is pickled, and Dask cancels the jobs.
        runner = replace(runner, is_cancelled=executor.is_cancelled)
    return list(executor.map(runner, jobs, "fits"))
