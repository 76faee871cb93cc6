"""The settings of losses for numbers that several families share, and their checks."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from woodlot.errors import InputError, suggest_closest

RegressionLoss = Literal["squared", "absolute", "huber", "quantile", "poisson", "gamma", "tweedie"]
REGRESSION_LOSSES: tuple[str, ...] = get_args(RegressionLoss)
LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")

Offset = Annotated[
    str | None,
    Field(
        description="A column that is added to the margin, before the link, and not learnt from."
    ),
]
Exposure = Annotated[
    str | None,
    Field(description="A column that multiplies the prediction, such as the years insured."),
]
TweediePower = Annotated[
    float | None,
    Field(
        gt=1,
        lt=2,
        description="For loss: tweedie. Near 1 is Poisson's, and near 2 gamma's. By default 1.5.",
    ),
]
HuberDelta = Annotated[
    float | None,
    Field(
        gt=0,
        allow_inf_nan=False,
        description="For loss: huber. Larger errors count linearly. By default the target's "
        "interquartile range.",
    ),
]
_PARAMETER_LOSSES = {"quantile": "quantile", "tweedie_power": "tweedie", "huber_delta": "huber"}


def validate_loss_settings(settings: Any) -> None:
    """Raises ValueError if a parameter or column in `settings` does not suit their loss."""
    for name, loss in _PARAMETER_LOSSES.items():
        if getattr(settings, name, None) is not None and settings.loss != loss:
            raise ValueError(f"{name} has no effect unless loss is {loss}")
    if settings.exposure and settings.loss not in LOG_LINK_LOSSES:
        raise ValueError(f"exposure needs one of the losses {', '.join(LOG_LINK_LOSSES)}")
    if settings.offset and settings.offset == settings.exposure:
        raise ValueError("offset and exposure name the same column: remove one")


def validate_loss_task(settings: Any, target: str, class_count: int) -> None:
    """Raises InputError if the loss or the offset of `settings` does not fit `class_count`."""
    if settings.loss != "auto" and (settings.loss == "log_loss") != bool(class_count):
        task, other = ("classes", "regress") if class_count else ("a number", "classify")
        raise InputError(
            f'loss: {settings.loss} does not fit "{target}", which is read as {task}.\n'
            f"Remove loss, or set the task to {other}."
        )
    if class_count > 2 and settings.offset:
        raise InputError(
            f'offset is for a number or two classes, but "{target}" has {class_count}.\nRemove it.'
        )


def validate_amounts(loss: str, target: str, minimum: float, mean: float) -> None:
    """Raises InputError unless a target with `minimum` and `mean` suits the log-link `loss`."""
    if loss == "gamma" and minimum <= 0:
        raise InputError(
            f'loss: gamma is for amounts above 0, but "{target}" holds {minimum:g}.\n'
            "Leave those rows out, or use loss: tweedie, which allows 0."
        )
    if minimum < 0 or mean <= 0:
        finding = f"holds {minimum:g}" if minimum < 0 else "is always 0"
        raise InputError(
            f'loss: {loss} is for amounts of 0 or more, but "{target}" {finding}.\n'
            "Correct the target, or use loss: squared."
        )


def validate_feature_names(
    setting: str, names: Iterable[str | None], features: Sequence[str]
) -> None:
    """Raises InputError if one of `names`, from `setting`, is not among `features`."""
    for name in filter(None, names):
        if name not in features:
            hint = suggest_closest(name, features) or " Name a column that the model reads."
            raise InputError(f'{setting} names "{name}", which is not among the features.{hint}')


def validate_offset_type(name: str, column_type: str) -> None:
    """Raises InputError unless the offset or exposure `name` has the `column_type` number."""
    if column_type != "number":
        raise InputError(
            f'An offset or an exposure is a number, but "{name}" is read as a {column_type}.\n'
            "Correct its values, or declare its type."
        )
