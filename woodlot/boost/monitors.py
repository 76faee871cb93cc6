"""Scores a growing model on rows in this process, with metrics that the growers do not have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from woodlot.boost.cpu import CpuShard
from woodlot.boost.custom_loss import compute_gradient_pairs
from woodlot.boost.growers.protocol import Tree
from woodlot.boost.kernels.layout import MAXIMA
from woodlot.boost.losses.base import Loss
from woodlot.boost.metrics import MetricFunction, MetricInput, Score, compute_mean_loss
from woodlot.boost.rows import Rows, pack_bits
from woodlot.boost.shard import GradientRequest, replay_trees
from woodlot.errors import InputError
from woodlot.kernels.cpu.thread_pool import SpinThreadPool
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.binning.sparse import SparseBinnedMatrix
from woodlot.trees.ensemble.links import apply_link
from woodlot.trees.targets import Targets


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    name: str
    matrix: BinnedMatrix | SparseBinnedMatrix
    targets: Targets
    exposures: np.ndarray | None = None


class Result(NamedTuple):
    """A metric after one round. It has the members that LightGBM's callbacks read."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool

    @property
    def metric_std_dev(self) -> None:
        return None

    def is_cv_result(self) -> bool:
        return False


class Monitor:
    """Holds the scores of one evaluation set, on the CPU, whichever grower is used."""

    def __init__(
        self,
        rows: EvaluationSet,
        metrics: Sequence[MetricFunction],
        loss: Loss,
        base: np.ndarray,
        class_weights: np.ndarray | None,
    ) -> None:
        """`class_weights` apply to the loss alone."""
        self._set, self._metrics, self._loss = rows, metrics, loss
        self._rows = Rows(rows.targets, pack_bits(np.ones(rows.matrix.rows, bool)))
        if class_weights is not None:
            self._rows = self._rows.with_class_weights(class_weights)
        self._shard = CpuShard(rows.matrix, self._rows, SpinThreadPool(1), builds_histograms=False)
        self._shard.start(replace(loss, function=None), base)
        self._weight = self._shard.compute_totals().validation_weight
        if not self._weight:
            raise InputError(f'Every row of "{rows.name}" has the weight 0.\nGive some a weight.')
        self._loss_change, self._previous = 0.0, list[np.ndarray]()

    def add_trees(self, trees: Sequence[Tree]) -> list[Result]:
        """Adds `trees`, which are one round or none. Returns each metric, and then the loss."""
        loss, rows = self._loss, self._set
        replay_trees(self._shard, loss.outputs, trees)
        scores = []
        if self._metrics:
            y_true, weights = loss.restore_targets(rows.targets), rows.targets.weights
            arguments = (
                y_true,
                self._predict(),
                weights.astype(np.float64) if len(weights) else None,
            )
            scores = [
                metric(MetricInput(*arguments, loss, rows.exposures)) for metric in self._metrics
            ]
        if loss.function or all(score.name != loss.metric for score in scores):
            scores.append(self._score_custom_loss() if loss.function else self._score_loss())
        return [Result(rows.name, *score) for score in scores]

    def _predict(self) -> np.ndarray:
        shifts, factor = self._loss.convert_to_margins(np.zeros(self._loss.outputs))
        margins = self._shard.scores * factor + np.array(shifts)[:, None]
        return apply_link(self._loss.link, margins).T

    def _score_loss(self) -> Score:
        report = self._shard.update_scores_and_gradients(None, GradientRequest(0))
        return Score(
            self._loss.metric, compute_mean_loss(self._loss, report[MAXIMA:], self._weight), False
        )

    def _score_custom_loss(self) -> Score:
        """The function gives no values, so its gradients are integrated by the trapezoid rule."""
        scores, targets = self._shard.scores.copy(), self._rows.targets
        gradients = compute_gradient_pairs(self._loss, scores, targets)[..., 0]
        if self._previous:
            changes = (gradients + self._previous[1]) / 2 * (scores - self._previous[0])
            total = np.cumsum(changes * (targets.weights if len(targets.weights) else 1))[-1]
            self._loss_change += float(total) * self._loss.unit**2 / self._weight
        self._previous = [scores, gradients]
        return Score("loss_change", self._loss_change, False)
