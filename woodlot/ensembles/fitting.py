"""The one entry point of ensembles, for the `auto` stage and the estimators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from woodlot.answers import fitting
from woodlot.answers.fitting import ValidationPredictions
from woodlot.boost.model import BoostModel
from woodlot.data.hashing import mix
from woodlot.ensembles import assembly, blending, training
from woodlot.ensembles.catalog import Member
from woodlot.ensembles.folds import Folds
from woodlot.ensembles.jobs import FitRunner, RowSource
from woodlot.ensembles.model import EnsembleModel
from woodlot.executor import Executor
from woodlot.features.labels import Labels
from woodlot.schemas.stages.auto import EnsembleSettings
from woodlot.schemas.stages.calibration import is_calibrated

BLEND = "ensemble"


@dataclass(frozen=True, eq=False)
class EnsembleResult:
    model: EnsembleModel | BoostModel
    rows: np.ndarray
    """The indices of the rows that have out-of-fold predictions."""
    times: np.ndarray
    """Those rows' times after a split by time, or else their indices."""
    predictions: dict[str, ValidationPredictions]
    """Those of `BLEND`, and then of each member by name."""


def fit_ensemble(
    source: RowSource,
    members: Sequence[Member],
    folds: Folds,
    settings: EnsembleSettings,
    executor: Executor,
    objective: blending.Objective = Labels.compute_loss,
    checkpoint_directory: str | None = None,
) -> EnsembleResult:
    """Trains `members` on `folds` of `source`, with the weights that minimise `objective`."""
    runner = FitRunner(source, settings.feature_groups, settings.seed, checkpoint_directory)
    with source.open_table() as table:
        rows = training.list_out_of_fold_rows(table.labels, folds, table.target.unit)
        trained = training.train_members(runner, members, folds, rows, executor)
        margins = [item.margins for item in trained]
        if settings.members:
            weights = np.array([settings.members[member.name] for member in members])
            weights /= weights.sum()
            blend = blending.sum_margins(margins, weights)
        else:
            groups = table.dependence.groups
            keys = rows.indices.astype(np.uint64) if groups is None else groups[rows.indices]
            halves = mix(keys) % np.uint64(2) == 0
            weights, blend = blending.blend_members(margins, rows.labels, halves, objective)
        pairs = zip(trained, weights.tolist(), strict=True)
        trained = [replace(item, weight=weight) for item, weight in pairs]
        if round_limit := settings.settings.get("boost", {}).get("rounds"):
            training.note_round_limit(trained, cast(int, round_limit))
        if folds.needs_refit:
            trained = training.refit_members(runner, trained, folds, table.labels, executor)
        recorded = settings.model_dump(mode="json", include=set(EnsembleSettings.model_fields))
        metadata = {
            "engine": executor.device,
            "settings": {name: value for name, value in recorded.items() if value not in ([], {})},
            "folds": folds.description,
        }
        assemble = (
            assembly.assemble_boosted_trees
            if settings.gives_tree_model
            else assembly.assemble_ensemble
        )
        model = assemble(table, trained, metadata)
    all_margins = {BLEND: blend} | {item.member.name: item.margins for item in trained}
    predictions = {name: rows.to_predictions(values) for name, values in all_margins.items()}
    if is_calibrated(settings):
        model = model.with_calibration(fitting.fit(settings, predictions[BLEND]))
    indices, times = np.unique(rows.indices), table.dependence.times
    return EnsembleResult(model, indices, indices if times is None else times[indices], predictions)
