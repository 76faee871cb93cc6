"""Mini-batch solvers: AdaGrad and FTRL. A step touches only the coordinates of its batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from woodlot import progress
from woodlot.data.hashing import mix, mix_seed
from woodlot.linear.features.slices import Slice
from woodlot.linear.server import Pool
from woodlot.linear.solvers import updates
from woodlot.linear.solvers.passes import PassRunner


class MiniBatch:
    convergence_window = 2

    def __init__(
        self,
        pool: Pool,
        passes: PassRunner,
        slices: Sequence[Slice],
        name: str,
        learning_rate: float,
        slices_per_step: int,
        seed: int,
        unscaled: bool,
    ) -> None:
        """If `unscaled`, each feature's learning rate is adapted to the size of its values."""
        self.pool, self.passes, self.slices = pool, passes, slices
        self.name, self.learning_rate, self.slices_per_step, self.seed = (
            name,
            learning_rate,
            slices_per_step,
            seed,
        )
        self.penalty = updates.Penalty(passes.loss.l1, passes.loss.l2, passes.loss.outputs)
        self.gradient = pool.zeros()
        self.vectors = [pool.zeros() for _ in range(4 if unscaled else 3)]
        self.weights = self.vectors[0]
        self.state: dict[str, Any] = {}

    def initialize(self) -> None:
        """Compute each feature's scale, if the values are unscaled."""
        if len(self.vectors) == 4:
            _, squares, fourth_powers, feature_scales = self.vectors
            self.passes.push_power_sums(self.slices, squares, fourth_powers)
            squares.flush()
            fourth_powers.flush()
            self.pool.apply(updates.compute_feature_scales, feature_scales, squares, fourth_powers)
            squares.fill(0)
            fourth_powers.fill(0)

    def run_epoch(self, epoch: int) -> float:
        """Run `epoch`. Return the penalty plus each batch's loss just before its update."""
        order, loss = self._shuffle_slices(epoch), 0.0
        steps = [
            order[index : index + self.slices_per_step]
            for index in range(0, len(order), self.slices_per_step)
        ]
        for step_number, slices in enumerate(steps, 1):
            loss += self.passes.run(slices, self.weights, self.gradient, single_batch=True)
            step = updates.Step(
                self.penalty, self.learning_rate, epoch - 1 + step_number / len(steps)
            )
            # Do not wait: the scheduler dispatches the next step's tasks during the flush.
            self.gradient.flush(getattr(step, self.name), *self.vectors, wait=False)
            progress.report(f"steps of epoch {epoch}", step_number, len(steps))
        return loss + self.pool.total(self.penalty.compute_cost, self.weights)[0]

    def _shuffle_slices(self, epoch: int) -> list[Slice]:
        sort_keys = mix(
            np.arange(len(self.slices), dtype=np.uint64) ^ mix_seed(self.seed + 7919 * epoch)
        )
        return [self.slices[index] for index in sort_keys.argsort()]
