"""Applies a registered loss to a block of rows.

`compute_gradients(code, parameter, scores, y, weights, size, pairs)` writes each row's weighted
gradient and hessian. `compute_values(code, parameter, scores, y, size)` replaces each score with
its loss.
"""

from typing import Any

from woodlot.boost.losses import LOSSES
from woodlot.boost.losses.base import Loss
from woodlot.kernels.cpu.casts import float32, int64
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.pointers import float_bits


@inlined
def pack_pair(gradient: Any, hessian: Any, weight: Any) -> Any:
    """Returns the weighted `gradient` and `hessian` as two float32 in one word."""
    low = int64(float_bits(float32(gradient * weight))) & 0xFFFFFFFF
    return int64(float_bits(float32(hessian * weight))) << 32 | low


def _build_steps(loss: type[Loss], *others: type[Loss]) -> tuple[Any, Any]:
    """Returns `compute_gradients` and `compute_values`, as a chain of branches on the loss code.

    The branch is outside the loop over the rows, so that each loop is vectorised.
    """
    compute_gradient, compute_value = inlined(loss.compute_gradient), inlined(loss.compute_value)
    other_gradients, other_values = _build_steps(*others) if others else (_skip, _skip)
    loss_code = loss.code

    @subroutine
    def compute_gradients(
        code: int, p: float, scores: Any, y: Any, w: Any, size: int, pairs: Any
    ) -> None:
        if code != loss_code:
            other_gradients(code, p, scores, y, w, size, pairs)
            return
        for i in range(size):
            gradient, hessian = compute_gradient(scores[i], y[i], p)
            pairs[i] = pack_pair(gradient, hessian, w[i])

    @subroutine
    def compute_values(code: int, p: float, scores: Any, y: Any, size: int) -> None:
        if code != loss_code:
            other_values(code, p, scores, y, size)
            return
        for i in range(size):
            scores[i] = compute_value(scores[i], y[i], p)

    return compute_gradients, compute_values


@subroutine
def _skip(*arguments: Any) -> None:
    """Ends the chain. No registered code reaches it."""


compute_gradients, compute_values = _build_steps(*{loss.code: loss for loss in LOSSES}.values())
