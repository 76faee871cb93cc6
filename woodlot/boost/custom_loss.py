"""Calls a user's loss function, on the host, for any grower."""

import numpy as np

from woodlot.boost.losses.base import Loss
from woodlot.errors import InputError
from woodlot.trees.targets import Targets

_MAX_MAGNITUDE = 1e37
"""Growers hold gradients and hessians as float32."""


def compute_gradient_pairs(loss: Loss, scores: np.ndarray, targets: Targets) -> np.ndarray:
    """Returns the gradient and hessian of `loss.function` for each of `scores`, on a last axis.

    `scores` has a row for each output. They and the results are in the growers' units.
    """
    assert loss.function is not None
    margins = np.squeeze(scores.T * loss.unit, axis=1 if loss.outputs == 1 else ())
    result = loss.function(loss.restore_targets(targets), margins)
    pairs = np.empty((*scores.shape, 2))
    try:
        gradient, hessian = result
        for index, values in enumerate((gradient, hessian)):
            pairs[..., index] = np.broadcast_to(values, margins.shape).T
    except (TypeError, ValueError):
        raise InputError(
            "The loss function must return (gradient, hessian): two arrays of the predictions' "
            f"shape, {margins.shape}."
        ) from None
    pairs[..., 0] /= loss.unit
    is_valid = (np.abs(pairs) < _MAX_MAGNITUDE).all(axis=2) & (pairs[..., 1] >= 0)
    if not is_valid.all():
        output, row = np.argwhere(~is_valid)[0]
        gradient, hessian = pairs[output, row] * (loss.unit, 1)
        raise InputError(
            f"The loss function gave the gradient {gradient:g} and the hessian {hessian:g} for "
            f"row {row + 1:,}.\nBoth must be finite, and the hessian at least 0."
        )
    if pairs[..., 0].any() and not pairs[..., 1].any():
        raise InputError(
            "The loss function gave every row the hessian 0, so no leaf has a value.\n"
            "For a piecewise linear loss, return 1 as the hessian."
        )
    return pairs
