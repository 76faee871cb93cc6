"""Trains an ensemble on a stored table, on the workers of an executor."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from woodlot.data.table import Table
from woodlot.ensembles.blending import Objective
from woodlot.ensembles.fitting import EnsembleResult, fit_ensemble
from woodlot.ensembles.folds import choose_random_folds, choose_time_folds
from woodlot.ensembles.portfolio import TableShape, plan_training
from woodlot.ensembles.table import StoredRows
from woodlot.executor import Executor
from woodlot.features.labels import Labels
from woodlot.learning.learner import Learner
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.auto import EnsembleSettings
from woodlot.schemas.stages.calibration import validate_calibration_task
from woodlot.store import documents, files
from woodlot.trees.classes import validate_training_rows


@dataclass(frozen=True)
class EnsembleLearner(Learner[Table, EnsembleSettings, EnsembleResult]):
    """`cache` returns a key's directory for finished fits. `force` ignores its content."""

    cache: Callable[[str], str]
    force: bool = False
    objective: Objective = Labels.compute_loss

    def fit(
        self,
        table: Table,
        settings: EnsembleSettings,
        executor: Executor,
        validation: HoldoutRule = RANDOM_ROWS,
    ) -> EnsembleResult:
        """Returns the blended model, resuming from any fits in the cache."""
        validate_training_rows(table)
        class_count = len(table.classes) if table.task == "classify" else 0
        validate_calibration_task(settings, str(table.target), bool(class_count))
        shape = TableShape(table.rows, len(table.features), class_count)
        plan = plan_training(settings, shape, bool(validation.times))
        roles = [table.features, table.target, table.task, table.classes, table.weight]
        fit_settings = settings.model_dump(mode="json", include=set(EnsembleSettings.model_fields))
        key = [table.reference.digest, roles, fit_settings, validation.to_key()]
        directory = self.cache(documents.compute_digest(key))
        if self.force:
            files.remove(directory)
        source = StoredRows(table.folder, validation)
        with source.open_table() as rows:
            if validation.times:
                folds = choose_time_folds(
                    table, rows.labels, validation, plan, settings.seed, executor
                )
            else:
                description = validation.describe() if validation else ""
                groups = rows.dependence.groups
                folds = choose_random_folds(rows.labels, groups, plan, settings.seed, description)
            arguments = plan.members, folds, settings, executor, self.objective, directory
            result = fit_ensemble(source, *arguments)
        with suppress(OSError):
            files.remove(directory)
        return result
