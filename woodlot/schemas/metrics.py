"""The names of the metrics, for settings that must be checked before any is computed."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

from pydantic import Field, FiniteFloat, model_validator

from woodlot.errors import InputError
from woodlot.schemas.stage import Settings
from woodlot.units import format_metric

_ClassificationMetric = Literal[
    "log_loss", "accuracy", "balanced_accuracy", "auc", "average_precision", "precision", "recall"
]
_RegressionMetric = Literal[
    "rmse",
    "mae",
    "r2",
    "poisson_deviance",
    "gamma_deviance",
    "tweedie_deviance",
    "pinball_loss",
    "huber_loss",
    "gini",
]
Metric = Literal[_ClassificationMetric, _RegressionMetric]

BY_TASK: dict[str, tuple[str, ...]] = {
    "classify": get_args(_ClassificationMetric),
    "regress": get_args(_RegressionMetric),
}
"""The first of each is the default for a model that names no loss."""
LOSS_METRICS = {
    "squared": "rmse",
    "absolute": "mae",
    "huber": "huber_loss",
    "quantile": "pinball_loss",
    "poisson": "poisson_deviance",
    "gamma": "gamma_deviance",
    "tweedie": "tweedie_deviance",
}
"""The metric that each loss for numbers minimises."""
LOWER_IS_BETTER = frozenset({"log_loss", "error", "interval_width", *LOSS_METRICS.values()})
_POSITIVE_CLASS_METRICS = ("precision", "recall", "average_precision")
_IntervalMetric = Literal["coverage", "interval_width"]
_LimitMetric = Literal[Metric, _IntervalMetric]


def get_default_metric(task: str | None, settings: Mapping[str, Any]) -> str:
    """Return the metric of the loss in a training stage's `settings`, else that of `task`."""
    return LOSS_METRICS.get(str(settings.get("loss"))) or BY_TASK[str(task)][0]


def depends_on_positive_class(metric: str, class_count: int) -> bool:
    """Return whether `metric` changes with the positive class. The AUC of two classes does not."""
    return metric in _POSITIVE_CLASS_METRICS or (metric == "auc" and class_count > 2)


def validate_metric_name(name: str, task: str | None, extra_names: tuple[str, ...] = ()) -> None:
    """Raise InputError if `task` has metrics, and `name` is neither one nor in `extra_names`."""
    if task in BY_TASK and name not in (names := BY_TASK[task] + extra_names):
        raise InputError(
            f'The task is to {task}, which has no metric "{name}".\n'
            f"Choose from: {', '.join(names)}."
        )


class Limits(Settings):
    """What metrics must reach for the run to go on."""

    min: dict[_LimitMetric, FiniteFloat] = Field(
        default={}, description="Floors that fail the run, as in {auc: 0.75}."
    )
    max: dict[_LimitMetric, FiniteFloat] = Field(
        default={}, description="Ceilings that fail the run, as in {rmse: 40}."
    )

    @model_validator(mode="after")
    def _validate_directions(self) -> Self:
        for name in self.min.keys() & LOWER_IS_BETTER:
            raise ValueError(f"a lower {name} is better, so put it under max")
        for name in self.max.keys() - LOWER_IS_BETTER - {"coverage"}:
            raise ValueError(f"a higher {name} is better, so put it under min")
        return self

    def reject_unknown_metrics(self, task: str | None, *others: str | None) -> None:
        """Raise InputError if a limit, or a name in `others`, is not a metric of `task`."""
        for name in sorted({*self.min, *self.max, *filter(None, others)}):
            validate_metric_name(name, task, get_args(_IntervalMetric) * (task == "regress"))

    def describe_violations(self, metrics: Mapping[str, float]) -> list[str]:
        """Return a message for each limit that `metrics` violate or lack."""
        messages = []
        for limits, sign, side in ((self.min, 1, "under min"), (self.max, -1, "over max")):
            for name, limit in limits.items():
                if name not in metrics:
                    messages.append(f"{name} could not be measured")
                elif not sign * metrics[name] >= sign * limit:
                    messages.append(f"{name} is {format_metric(metrics[name])}, {side} {limit:g}")
        return messages
