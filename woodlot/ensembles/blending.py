"""Chooses each member's stage and weight from the out-of-fold margins."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from woodlot.ensembles.members.base import FoldFit
from woodlot.features.labels import Labels

Objective = Callable[[Labels, np.ndarray], Any]
"""Takes labels and their out-of-fold margins, and returns a value that is lower if better."""
_STEPS = 30


def pool_margins(fits: Sequence[FoldFit], stage: int) -> np.ndarray:
    """Returns the folds' validation margins side by side, at `stage` or at a fold's last."""
    return np.hstack([fit.margins[min(stage, len(fit.margins) - 1)] for fit in fits])


def choose_stage(fits: Sequence[FoldFit], labels: Labels) -> int:
    """Returns the one stage that is best for all folds together.

    A stage for each fold would fit the noise of its few validation rows, and flatter their score.
    """
    stages = range(max(len(fit.margins) for fit in fits))
    return min(stages, key=lambda stage: labels.compute_loss(pool_margins(fits, stage)))


def sum_margins(margins: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Returns the sum of the members' `margins` times their `weights`."""
    return np.asarray(sum(weight * member for weight, member in zip(weights, margins, strict=True)))


def blend_members(
    margins: Sequence[np.ndarray], labels: Labels, halves: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the members' weights, and blended margins for scoring and calibration.

    Each row's margins have the weights that are best on the other side of the mask `halves`, so
    that choosing them does not flatter the score.
    """
    weights = _choose_weights(margins, labels, objective)
    blend = sum_margins(margins, weights)
    for half in (halves, ~halves) if halves.any() and not halves.all() else ():
        half_weights = _choose_weights([item[:, half] for item in margins], labels[half], objective)
        blend[:, ~half] = sum_margins(margins, half_weights)[:, ~half]
    return weights, blend


def _choose_weights(
    margins: Sequence[np.ndarray], labels: Labels, objective: Objective
) -> np.ndarray:
    """Greedy selection with replacement."""
    counts, total = np.zeros(len(margins)), np.zeros_like(margins[0])
    for step in range(1, 1 + (_STEPS if len(margins) > 1 else 1)):
        values = [objective(labels, (total + member) / step) for member in margins]
        best = values.index(min(values))
        counts[best] += 1
        total += margins[best]
    return counts / counts.sum()
