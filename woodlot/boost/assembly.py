"""Builds a model from the retained rounds, with its threshold and importances."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from itertools import chain, zip_longest
from operator import add
from typing import Any

import numpy as np

from woodlot import notices
from woodlot.answers.fitting import ValidationPredictions, fit
from woodlot.boost.continuation import join_trees
from woodlot.boost.growers.protocol import Tree
from woodlot.boost.kernels.layout import FEATURE, GAIN, SET
from woodlot.boost.kernels.nodes import write_nodes
from woodlot.boost.model import BoostModel
from woodlot.boost.monitors import Result
from woodlot.boost.trainer import BoostingTrainer, History
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.schemas.stages.calibration import is_calibrated
from woodlot.schemas.stages.trees import Goal
from woodlot.trees.binning.features import sum_gains_by_column
from woodlot.trees.classes import choose_positive_class
from woodlot.trees.ensemble.nodes import ZERO_TREE, Nodes
from woodlot.trees.thresholds import choose_threshold

Validation = Callable[[BoostModel, np.ndarray | None], ValidationPredictions]
"""Returns a model's predictions on the rows with the given bits, or else on the validation rows."""


@dataclass(frozen=True)
class Fit:
    """One finished run of boosting."""

    trainer: BoostingTrainer
    history: History
    validation_bits: np.ndarray | None
    """None for the validation rows that the grower was opened with."""

    @cached_property
    def round_count(self) -> int:
        return self.trainer.find_best_round(self.history)

    @property
    def trees(self) -> list[Tree]:
        return self.history.trees[: self.round_count * self.trainer.loss.outputs]


def assemble_model(
    columns: Sequence[Column],
    settings: BoostSettings,
    retained: Sequence[Sequence[Fit]],
    validated: Sequence[Sequence[Fit]],
    metadata: dict[str, Any],
    validation: Validation | None,
) -> BoostModel:
    """Returns the mean of the `retained` members, each of which is a fit for each quantile, or one.

    Any calibration and threshold come from each of the `validated` members, on its validation rows.
    """
    trainer = validated[0][0].trainer
    target, totals = trainer.target, trainer.unweighted
    fractions = (totals.weights / totals.weight).tolist()
    metadata = {
        **metadata,
        **_describe_training(settings, validated),
        "baseline": fractions if target.classes else totals.mean * target.unit,
        **_compute_importances([entry for member in retained for entry in member]),
    }
    positive = choose_positive_class(settings, target.classes, fractions)
    threshold = None if isinstance(settings.threshold, Goal) else settings.threshold
    model = _average_fits(columns, retained, positive, threshold, metadata)
    if not (is_calibrated(settings) or isinstance(settings.threshold, Goal)):
        return model
    assert validation is not None
    holdout = concatenate_holdouts(
        [
            validation(_average_fits(columns, [member]), member[0].validation_bits)
            for member in validated
        ]
    )
    if is_calibrated(settings):
        model = model.with_calibration(fit(settings, holdout))
    if not isinstance(settings.threshold, Goal):
        return model
    assert positive is not None
    threshold, scores = choose_threshold(
        model.apply_calibration(holdout.predictions)[:, positive],
        holdout.y_true == positive,
        settings.threshold,
        target.classes[positive],
        "validation",
        holdout.weights,
    )
    return model.with_facts({"validation": scores}, threshold)


def _describe_training(
    settings: BoostSettings, validated: Sequence[Sequence[Fit]]
) -> dict[str, Any]:
    """Returns the resolved settings and the validation curve, which are the first fit's."""
    first = validated[0][0]
    parameters, loss, curve = first.trainer.parameters, first.trainer.loss, first.history.curve
    resolved = {**asdict(parameters), "loss": loss.name, "members": len(validated)}
    if loss.function:
        resolved["loss"] = "custom"
    elif loss.name == "huber":
        resolved |= loss.describe_parameter()
    del resolved["first_leaves"], resolved["max_leaves"], resolved["max_depth"]
    stated = settings.model_dump(mode="json", include=set(BoostSettings.model_fields))
    facts: dict[str, Any] = {
        "settings": stated | resolved | {"patience": parameters.patience or None}
    }
    if curve:
        unwatched = Result("", loss.metric, 0.0, False)
        _, metric, _, is_negated = first.trainer.watched if first.trainer.results else unwatched
        facts |= {"loss_step": "round", "loss_name": metric, "loss_kept": first.round_count}
        facts["loss_curve"] = {
            "validation": [-value if is_negated else value for value in curve[1:]]
        }
    if earlier := first.trainer.extensions.initial_model:
        facts |= {"start_from": earlier.digest, "initial_rounds": earlier.rounds}
    if len(validated) > 1:
        facts["member_rounds"] = [
            max(entry.round_count for entry in member) for member in validated
        ]
    round_count = min(facts.get("member_rounds", [first.round_count]))
    if parameters.patience and round_count > 0.95 * parameters.rounds:
        notices.note(
            "rounds",
            f"The validation loss was still falling after {parameters.rounds:,} rounds. "
            "More rounds, or a higher learning_rate, may do better.",
        )
    return facts


def _compute_importances(fits: Sequence[Fit]) -> dict[str, Any]:
    """Returns each column's fraction of the gain, and the total that a continuation adds to."""
    trainer, trees = fits[0].trainer, [tree for entry in fits for tree in entry.trees]
    split_on = np.concatenate([tree.splits[:, FEATURE] for tree in trees])
    leaf_gains = np.concatenate([tree.leaves[1:, GAIN] for tree in trees])
    gains = np.bincount(split_on, leaf_gains, len(trainer.features))
    fractions = sum_gains_by_column(trainer.features, gains)
    factor = trainer.loss.convert_to_margins(trainer.base)[1]
    total = min(math.fsum(gains.tolist()) / len(fits) * factor * factor, sys.float_info.max)
    earlier = trainer.extensions.initial_model
    if earlier and (earlier_total := earlier.facts.get("total_gain")):
        weight, total = (
            1 / (1 + total / earlier_total),
            min(total + earlier_total, sys.float_info.max),
        )
        earlier_fractions = earlier.facts["importances"]["gain"]
        fractions = {
            name: (1 - weight) * fraction + weight * earlier_fractions.get(name, 0.0)
            for name, fraction in fractions.items()
        }
    return {"importances": {"gain": fractions}, "total_gain": total}


def _average_fits(
    columns: Sequence[Column],
    members: Sequence[Sequence[Fit]],
    positive: int | None = None,
    threshold: float | None = None,
    facts: dict[str, Any] | None = None,
) -> BoostModel:
    """Returns one model, whose margins are the mean of those of `members`."""
    trainer = members[0][0].trainer
    bases = (np.concatenate([entry.trainer.base for entry in member]) for member in members)
    base, factor = trainer.loss.convert_to_margins(reduce(add, bases) / len(members))
    features, settings = trainer.features, trainer.settings
    bins, trees = np.array([feature.bins for feature in features]), list[Nodes]()
    for member in members:
        outputs = (
            [_build_nodes(tree, bins, factor / len(members)) for tree in entry.trees]
            for entry in member
        )
        trees += chain.from_iterable(zip_longest(*outputs, fillvalue=ZERO_TREE))
    if earlier := trainer.extensions.initial_model:
        base, (features, trees[:]) = earlier.output.base, join_trees(earlier, features, trees)
    return BoostModel.from_trees(
        columns,
        features,
        trainer.target.name,
        trainer.target.classes,
        trainer.loss.link,
        base,
        trees,
        positive,
        threshold,
        facts,
        quantiles=settings.quantiles if len(settings.quantiles) > 1 else (),
        offset=settings.offset or "",
        exposure=settings.exposure or "",
    )


def concatenate_holdouts(holdouts: Sequence[ValidationPredictions]) -> ValidationPredictions:
    """Returns the rows of all `holdouts` as one."""
    weights = [holdout.weights for holdout in holdouts if holdout.weights is not None]
    return ValidationPredictions(
        np.concatenate([holdout.predictions for holdout in holdouts]),
        np.concatenate([holdout.y_true for holdout in holdouts]),
        np.concatenate(weights) if weights else None,
        holdouts[0].kind,
    )


def _build_nodes(tree: Tree, bins: np.ndarray, factor: float) -> Nodes:
    count, width = tree.splits.shape
    records, indices = np.empty((2 * count + 1, 3), np.int32), np.empty(count + 1, np.int64)
    extras = np.empty(2 * (count + 1) + count * (width - SET), np.int32)
    used = write_nodes(tree.splits, tree.leaves, bins, factor, indices, records, extras)
    return Nodes(records, extras if used == len(extras) else extras[:used].copy())
