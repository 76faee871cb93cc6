"""The one entry point of boosting, for the stage, the estimators and the forecaster."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np

from woodlot.boost import defaults
from woodlot.boost.assembly import Fit, Validation, assemble_model
from woodlot.boost.growers.protocol import Grower
from woodlot.boost.members import get_member_settings
from woodlot.boost.model import BoostModel
from woodlot.boost.monitors import EvaluationSet
from woodlot.boost.rows import pack_bits
from woodlot.boost.trainer import BoostingTrainer, Extensions, History
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.target import Target


@dataclass(frozen=True)
class BinnedRows:
    """Training and validation rows, which `grower` holds on its own device or workers."""

    grower: Grower
    columns: Sequence[Column]
    features: Sequence[Feature]
    target: Target
    row_count: int
    predict_validation: Validation | None = None
    """Required if the settings ask for a calibration or a chosen threshold."""
    folds: np.ndarray | None = None
    """Each row's fold, to train a bag. Fold 0 must be the validation rows of `grower`."""
    bin_validation: Callable[[np.ndarray | None], EvaluationSet] | None = None
    """Takes bits as `predict_validation` does. Required for a custom loss or stopping metric."""


def fit_booster(
    rows: BinnedRows,
    settings: BoostSettings,
    history: History,
    metadata: dict[str, Any],
    after_round: Callable[[int, BoostingTrainer], bool | None] = lambda *_: None,
    extensions: Extensions | None = None,
) -> BoostModel:
    """Boosts on `rows`, closes their grower, and returns the model with `metadata` in its facts.

    Training resumes from `history`, and appends to it. `after_round` gets the number of finished
    rounds and the trainer, and ends the current fit by returning True. Without `early_stopping`
    there is one fit for each quantile, which learns from no validation row.
    """
    histories = chain([history], map(history.get_later_fit, count()))

    def run_fit(trainer: BoostingTrainer, fit_history: History, bits: np.ndarray | None) -> Fit:
        evaluation_sets = _select_evaluation_sets(rows, trainer, bits)
        trainer.run(
            fit_history, lambda round_count: after_round(round_count, trainer), evaluation_sets
        )
        return Fit(trainer, fit_history, bits)

    def run_member(trainer: BoostingTrainer, bits: np.ndarray | None) -> list[Fit]:
        fits = [run_fit(trainer, next(histories), bits)]
        for output in range(1, len(settings.quantiles)):
            fits.append(
                run_fit(
                    trainer.start_next_fit(trainer.settings, None, output), next(histories), bits
                )
            )
        return fits

    with closing(rows.grower) as grower:
        first_settings = settings if rows.folds is None else get_member_settings(settings, 0)
        first = BoostingTrainer(
            grower, rows.features, rows.target, rows.row_count, first_settings, extensions
        )
        validated = retained = [run_member(first, None)]
        if rows.folds is not None:
            for index in range(1, settings.members or defaults.MEMBER_COUNT):
                bits = pack_bits(rows.folds == index)
                validated.append(
                    run_member(
                        first.start_next_fit(get_member_settings(settings, index), bits), bits
                    )
                )
        elif (
            settings.train_on_validation
            and first.parameters.patience
            and first.totals.validation_weight
        ):
            retained = [
                [
                    run_fit(*_prepare_final_fit(fit, next(histories), rows.row_count), None)
                    for fit in validated[0]
                ]
            ]
    return assemble_model(
        rows.columns, settings, retained, validated, metadata, rows.predict_validation
    )


def _select_evaluation_sets(
    rows: BinnedRows, trainer: BoostingTrainer, bits: np.ndarray | None
) -> Sequence[EvaluationSet]:
    """Returns the rows that the host scores: none if the grower's validation loss suffices."""
    extensions = trainer.extensions
    needs_host = extensions.metrics or extensions.loss_function
    if extensions.evaluation_sets or not (needs_host and trainer.totals.validation_weight):
        return extensions.evaluation_sets
    assert rows.bin_validation is not None
    return [rows.bin_validation(bits)]


def _prepare_final_fit(
    first: Fit, history: History, row_count: int
) -> tuple[BoostingTrainer, History]:
    """Returns the fit on all rows that follows `first`, and `history` with any reused trees."""
    loss = first.trainer.loss
    reused_count, round_count = defaults.resolve_final_rounds(
        first.round_count, first.trainer.parameters, row_count
    )
    settings = first.trainer.settings.model_copy(
        update={"rounds": round_count, "early_stopping": False}
    )
    no_rows = pack_bits(np.zeros(row_count, bool))
    trainer = first.trainer.start_next_fit(settings, no_rows, loss.first_output)
    if reused_count:
        trainer.base = first.trainer.base
        history.trees = history.trees or first.history.trees[: reused_count * loss.outputs]
    return trainer, history
