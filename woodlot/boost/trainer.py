"""The boosting loop, with early stopping, for any grower."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from woodlot.boost import defaults
from woodlot.boost.constraints import resolve_feature_groups, resolve_monotone_signs
from woodlot.boost.growers.protocol import Grower, GrowthPlan, Tree
from woodlot.boost.kernels import layout
from woodlot.boost.losses import create_loss
from woodlot.boost.losses.base import Loss
from woodlot.boost.losses.regression import HuberLoss, QuantileLoss
from woodlot.boost.metrics import MetricFunction, compute_mean_loss
from woodlot.boost.model import BoostModel
from woodlot.boost.monitors import EvaluationSet, Monitor, Result
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.target import Target
from woodlot.trees.targets import create_zero_weight_error
from woodlot.trees.weights import compute_class_weights

_QUANTILE_STEPS = 4
_MAX_NEWTON_STEPS, _BASE_TOLERANCE = 200, 1e-7
_MIN_SPREAD = 1e-14
_ONE_LEAF: dict[str, Any] = {
    "rounds": 1,
    "max_leaves": 1,
    "learning_rate": 1.0,
    "rows_per_tree": 1.0,
}
_FIRST_LOSS_TOLERANCE, _BEST_LOSS_TOLERANCE = 1e-6, 1e-2
"""An improvement below both these relative tolerances is ignored.

Separable rows would improve slightly for ever, and an outlier makes the first loss a poor scale.
"""


@dataclass
class History:
    """The training state, from which a run can resume."""

    trees: list[Tree] = field(default_factory=list)
    curve: list[float] = field(default_factory=list)
    """The validation loss before the first round, and after each. A metric for which higher is
    better is negated."""
    later_fits: list["History"] = field(default_factory=list)
    """The fits of the other quantiles and members, or on all rows, in the order of their runs."""

    @property
    def tree_count(self) -> int:
        return len(self.trees) + sum(len(fit.trees) for fit in self.later_fits)

    def get_later_fit(self, index: int) -> "History":
        """Returns `later_fits[index]`, which is added if it is new."""
        self.later_fits += [History() for _ in range(len(self.later_fits), index + 1)]
        return self.later_fits[index]


@dataclass(frozen=True)
class Extensions:
    """What a fit takes besides its settings: functions, further rows and an earlier model."""

    loss_function: Callable[..., Any] | None = None
    metrics: Sequence[MetricFunction] = ()
    """Early stopping watches the first, or else the loss."""
    evaluation_sets: Sequence[EvaluationSet] = ()
    """Early stopping watches the last, in place of validation rows."""
    initial_model: BoostModel | None = None


class BoostingTrainer:
    def __init__(
        self,
        grower: Grower,
        features: Sequence[Feature],
        target: Target,
        row_count: int,
        settings: BoostSettings,
        extensions: Extensions | None = None,
    ) -> None:
        self.features, self.target, self._row_count = tuple(features), target, row_count
        self._grower, self.extensions = grower, extensions or Extensions()
        self.loss = replace(create_loss(settings, target), function=self.extensions.loss_function)
        self.monotone = resolve_monotone_signs(settings, features)
        self._feature_groups = resolve_feature_groups(settings, features)
        self.unweighted = self.totals = grower.compute_totals()
        self._class_weights = None
        if settings.class_weight is not None:
            self._class_weights = compute_class_weights(
                settings, target.classes, self.totals.weights
            )
            grower.apply_class_weights(self._class_weights)
            self.totals = grower.compute_totals()
        self._configure(settings)

    def start_next_fit(
        self, settings: BoostSettings, validation_bits: np.ndarray | None, output: int = 0
    ) -> "BoostingTrainer":
        """Returns a trainer that takes over the grower, with the same loss and class weights.

        `validation_bits` of None keeps the validation rows. `output` selects one of the quantiles.
        """
        trainer = copy.copy(self)
        if validation_bits is not None:
            self._grower.select_validation_rows(validation_bits)
        trainer.totals = self._grower.compute_totals()
        if settings.quantiles:
            trainer.loss = replace(
                self.loss, parameter=settings.quantiles[output], first_output=output
            )
        trainer._configure(settings)
        return trainer

    def _configure(self, settings: BoostSettings) -> None:
        self.settings = settings
        if not self.totals.weight:
            raise create_zero_weight_error()
        self.loss.validate_target(self.target.name, self.totals.minimum, self.totals.mean)
        self._validation_weight = self.totals.validation_weight
        if not (self._validation_weight or self.extensions.evaluation_sets):
            settings = settings.model_copy(update={"early_stopping": False})
        quantile = self.loss.parameter if self.loss.has_quantile_leaves else 0.5
        self.parameters = defaults.resolve_parameters(
            settings, self._row_count, len(self.features), quantile
        )
        if isinstance(self.loss, HuberLoss) and not self.loss.parameter:
            self.loss = replace(self.loss, parameter=self._estimate_spread())
        self.base = self._compute_base_scores()
        self.results: list[Result] = []
        """The metrics after the latest round. Early stopping watches `watched`."""
        self.kept_rounds: int | None = None
        """Set by a caller that has chosen the best round itself."""

    @property
    def watched(self) -> Result:
        return next(
            item for item in self.results if item.dataset_name == self.results[-1].dataset_name
        )

    def run(
        self,
        history: History,
        after_round: Callable[[int], bool | None],
        evaluation_sets: Sequence[EvaluationSet] = (),
    ) -> None:
        """Appends rounds to `history`, until they end or `after_round(round_count)` is true.

        `history` is consistent whenever `after_round` is called. With `evaluation_sets`, its curve
        is of the last of them.
        """
        outputs, patience = self.loss.outputs, self.parameters.patience
        round_count = len(history.trees) // outputs
        del history.trees[round_count * outputs :], history.curve[round_count + 1 :]
        best = self.find_best_round(history)
        arguments = self.extensions.metrics, self.loss, self.base, self._class_weights
        monitors = [Monitor(rows, *arguments) for rows in evaluation_sets]
        for stop in range(0, len(history.trees) + 1, outputs) if monitors else ():
            self._update_results(monitors, history.trees[max(0, stop - outputs) : stop], None)
        if round_count == self.parameters.rounds or 0 < patience <= round_count - best:
            return  # An earlier run finished this fit.
        plan = self._make_plan(self.loss, self.base, self.parameters)
        with closing(self._grower.grow_rounds(plan, tuple(history.trees))) as rounds:
            self._update_results(monitors, *next(rounds))
            self._extend_curve(history.curve, round_count)
            while round_count < self.parameters.rounds and not 0 < patience <= round_count - best:
                trees, loss_sums = next(rounds)
                history.trees += trees
                round_count += 1
                self._update_results(monitors, trees, loss_sums)
                self._extend_curve(history.curve, round_count)
                if patience and _is_better(history.curve, round_count, best):
                    best = round_count
                if after_round(round_count):
                    break

    def find_best_round(self, history: History) -> int:
        """Returns how many rounds of `history` to keep, at least one."""
        if self.kept_rounds:
            return self.kept_rounds
        if not self.parameters.patience:
            return len(history.trees) // self.loss.outputs
        best = 1
        for round_count in range(2, len(history.curve)):
            best = round_count if _is_better(history.curve, round_count, best) else best
        return best

    def _update_results(
        self, monitors: Sequence[Monitor], trees: Sequence[Tree], loss_sums: np.ndarray | None
    ) -> None:
        if monitors:
            self.results = [result for monitor in monitors for result in monitor.add_trees(trees)]
        elif self._validation_weight and loss_sums is not None:
            value = compute_mean_loss(self.loss, loss_sums, self._validation_weight)
            self.results = [Result("validation", self.loss.metric, value, False)]

    def _extend_curve(self, curve: list[float], round_count: int) -> None:
        if self.results and len(curve) == round_count:
            _, _, value, is_higher_better = self.watched
            curve.append(-value if is_higher_better else value)

    def _make_plan(
        self, loss: Loss, base: np.ndarray, parameters: defaults.Parameters
    ) -> GrowthPlan:
        mean_weight = self.totals.weight / self.totals.rows
        l1, l2 = (mean_weight * unit for unit in loss.compute_penalty_units(self.totals.mean))
        features = self.features
        if self.settings.category_splits == "ordered" or self.monotone.any():
            is_ordered = self.settings.category_splits == "ordered"
            features = tuple(  # Growers then cut the codes as numbers.
                replace(feature, categories=None) if is_ordered or sign else feature
                for feature, sign in zip(features, self.monotone, strict=True)
            )
        return GrowthPlan(
            features, loss, base, parameters, self.monotone, (l1, l2), self._feature_groups
        )

    def _compute_base_scores(self) -> np.ndarray:
        loss, totals = self.loss, self.totals
        if self.extensions.initial_model:  # Its margins hold its own base.
            shifts, factor = loss.convert_to_margins(np.zeros(loss.outputs))
            return -np.array(shifts) / factor
        base = loss.compute_base_scores((totals.weights / totals.weight).tolist(), totals.mean)
        if loss.has_quantile_leaves or isinstance(loss, HuberLoss):
            return self._find_quantile(loss.parameter if loss.has_quantile_leaves else 0.5)
        for _ in range(_MAX_NEWTON_STEPS if self.settings.offset_columns else 0):
            base = base + (step := self._fit_constant(replace(loss, function=None), base))
            if abs(step) < _BASE_TOLERANCE:
                break
        return base

    def _fit_constant(self, loss: Loss, base: np.ndarray) -> float:
        plan = self._make_plan(loss, base, replace(self.parameters, **_ONE_LEAF))
        _, ((tree,), _) = self._grower.grow_rounds(plan, ())
        return float(tree.leaves[0, layout.VALUE])

    def _find_quantile(self, level: float) -> np.ndarray:
        """Returns the quantile of the scaled targets less their margins. A step finds 13 bits."""
        loss = QuantileLoss(level, 1, self.loss.unit, self.loss.first_output)
        base = np.array([self.totals.mean])
        for _ in range(_QUANTILE_STEPS):
            base = base + self._fit_constant(loss, base)
        return base

    def _estimate_spread(self) -> float:
        """Returns the interquartile range, or a wider one where most targets are equal."""
        for tail in (0.25, 0.05, 0.001):
            low, high = (float(self._find_quantile(level)[0]) for level in (tail, 1 - tail))
            if high - low > _MIN_SPREAD:
                return high - low
        return 1.0


def _is_better(curve: list[float], round_count: int, best: int) -> bool:
    return curve[round_count] < curve[best] - min(
        _FIRST_LOSS_TOLERANCE * abs(curve[0]), _BEST_LOSS_TOLERANCE * abs(curve[best])
    )
