"""The epoch loop, with checkpointing and the stopping criteria."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from woodlot import notices, progress
from woodlot.errors import InputError
from woodlot.linear.features.slices import Slice
from woodlot.linear.server import Vector
from woodlot.linear.solvers.checkpoints import Checkpoints
from woodlot.linear.solvers.descent import Descent
from woodlot.linear.solvers.minibatch import MiniBatch
from woodlot.schemas.stages.linear import LinearSettings


@dataclass
class History:
    """The training objective and validation loss after each epoch, summed over rows."""

    objective: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    stopped: str = ""

    @property
    def best_epoch(self) -> int:
        return 1 + self.validation.index(min(self.validation))


def run_epochs(
    solver: Descent | MiniBatch,
    settings: LinearSettings,
    max_epochs: int,
    validation_slices: Sequence[Slice],
    checkpoints: Checkpoints,
) -> tuple[Vector, History]:
    """Run `solver` for up to `max_epochs`, resuming from the latest of `checkpoints`.

    Return the weights and the loss history. With `validation_slices`, the weights are those of the
    best epoch.
    """
    pool, history = solver.pool, History()
    best_weights = pool.zeros() if validation_slices else solver.weights
    vectors = [*solver.vectors, best_weights] if validation_slices else solver.vectors
    if saved := checkpoints.restore(pool, vectors):
        history, solver.state = History(**saved["history"]), saved["solver"]
        notices.note("resumed", f"Training resumed after epoch {len(history.objective):,}.")
    else:
        solver.initialize()
    saved_at = time.monotonic()
    for epoch in range(len(history.objective) + 1, max_epochs + 1):
        objective = solver.run_epoch(epoch)
        if objective is not None and not math.isfinite(objective):
            raise InputError(
                f"The loss overflowed in epoch {epoch}.\nLower learning_rate, or scale the values."
            )
        history.objective.append(solver.state["objective"] if objective is None else objective)
        if validation_slices:
            history.validation.append(solver.passes.run(validation_slices, solver.weights))
            if history.best_epoch == epoch:
                best_weights.combine((1, solver.weights))
            elif epoch - history.best_epoch >= (settings.early_stopping or 1):
                history.stopped = "early"
        recent = history.objective[-solver.convergence_window - 1 :]
        has_plateaued = (
            max(recent) - min(recent) < solver.convergence_window * settings.tolerance * recent[-1]
        )
        if objective is None or (len(recent) > solver.convergence_window and has_plateaued):
            history.stopped = "converged"
        if history.stopped:
            break
        if epoch < max_epochs and time.monotonic() - saved_at >= settings.checkpoint_seconds:
            checkpoints.save(pool, vectors, {"history": asdict(history), "solver": solver.state})
            saved_at = time.monotonic()
        progress.report("epochs", epoch, max_epochs)
    progress.report("epochs", len(history.objective), len(history.objective))
    return best_weights, history
