"""The settings of the `boost` stage."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from woodlot.schemas.columns import format_label
from woodlot.schemas.stage import Input, Model, Names, Settings, Stage, Table, as_list
from woodlot.schemas.stages.calibration import Calibrate, Interval, is_calibrated
from woodlot.schemas.stages.losses import (
    Exposure,
    HuberDelta,
    Offset,
    RegressionLoss,
    TweediePower,
    validate_loss_settings,
)
from woodlot.schemas.stages.trees import (
    MAX_BINS,
    ClassWeight,
    Goal,
    MaxFeatures,
    Positive,
    Threshold,
)

WARNING_CODES = ("threshold_goal", "worker_lost")
MAX_LEAVES = 4096
MAX_MEMBERS = 8
MAX_QUANTILES = 99
_FUNCTION = r"^[\w.]+:[\w.]+$"


def _parse_direction(value: Any) -> int | list[str]:
    if isinstance(value, list | tuple):
        categories = [format_label(category) for category in value]
        if len(set(categories)) < max(2, len(categories)):
            raise ValueError("list at least two categories, each once, from lowest to highest")
        return categories
    directions = {"increasing": 1, "1": 1, "+1": 1, "decreasing": -1, "-1": -1, "0": 0}
    if str(value) not in directions:
        raise ValueError("write increasing or decreasing, or a list of categories")
    return directions[str(value)]


Direction = Annotated[
    int | list[str],
    BeforeValidator(
        _parse_direction,
        json_schema_input_type=Literal["increasing", "decreasing"] | int | list[str | int],
    ),
]


class BoostSettings(Settings):
    """How trees are boosted, in a pipeline or in an estimator."""

    rounds: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="Most rounds. Each adds a tree, or one for each of three or more classes. "
        "By default 1000, or 200 without early stopping.",
    )
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="The share of each step that is taken. By default 0.05, or 0.1 on many rows.",
    )
    max_leaves: int | None = Field(
        default=None,
        ge=2,
        le=MAX_LEAVES,
        description="Most leaves in a tree. By default 15 at first, and more with each round.",
    )
    max_depth: int | None = Field(
        default=None, ge=1, description="Most splits from root to leaf. No limit by default."
    )
    min_samples_leaf: int | None = Field(
        default=None,
        ge=1,
        description="Fewest rows in a leaf. By default 10, or fewer on few rows.",
    )
    loss: Literal["auto", "log_loss", RegressionLoss] = Field(
        default="auto", description="auto is log_loss to classify and squared to regress."
    )
    quantile: float | list[float] | None = Field(
        default=None,
        description="For loss: quantile. 0.9 predicts the 90th percentile, and [0.1, 0.5, 0.9] "
        "three quantiles that never cross.",
    )
    huber_delta: HuberDelta = None
    tweedie_power: TweediePower = None
    l1: float = Field(default=0, ge=0, allow_inf_nan=False, description="Penalty on leaves' sizes.")
    l2: float = Field(
        default=3, ge=0, allow_inf_nan=False, description="Penalty on leaves' squares."
    )
    rows_per_tree: float = Field(
        default=1, gt=0, le=1, description="The share of the rows that each round draws."
    )
    max_features: MaxFeatures = Field(
        default="auto",
        description="Features tried at each split: a count, a share, sqrt, log2 or all. "
        "auto is half of them.",
    )
    bins: int | None = Field(
        default=None,
        ge=2,
        le=MAX_BINS,
        description="Most bins for a number. By default 255.",
    )
    category_splits: Literal["sets", "ordered"] = Field(
        default="sets",
        description="Split on the best set of categories, or cut their sorted names in two, which "
        "overfits less.",
    )
    monotone: dict[str, Direction] = Field(
        default={},
        description="Columns with which the prediction may only rise, or only fall: "
        "{income: increasing}. For categories, their order: {risk: [low, medium, high]}.",
    )
    interactions: bool | list[Names] = Field(
        default=True,
        description="Groups of columns that may share a tree's path: [[age, sex], [area]]. The "
        "other columns are one more group. false gives an additive model.",
    )
    offset: Offset = None
    exposure: Exposure = None
    early_stopping: bool = Field(
        default=True, description="Whether to keep the round that does best on validation rows."
    )
    validation: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="The share of the training rows that is held out for that. By default 0.1, "
        "and up to 0.2 on few rows.",
    )
    patience: int | None = Field(
        default=None,
        ge=1,
        description="Rounds without a better validation loss after which to stop. By default 5 "
        "over the learning rate.",
    )
    train_on_validation: bool = Field(
        default=True,
        description="Whether the model also learns from the validation rows, once they have "
        "chosen its rounds.",
    )
    members: int | None = Field(
        default=None,
        ge=1,
        le=MAX_MEMBERS,
        description="Fits of different shapes to average, each stopped early on its own eighth of "
        "the rows. By default 5 on a small table if no setting shapes the trees, and otherwise 1.",
    )
    class_weight: ClassWeight = None
    positive: Positive = None
    threshold: Threshold = Field(
        default=None,
        description="Predict the positive label from this probability up. {precision: 0.9} or "
        "{recall: 0.9} chooses it on the validation rows.",
    )
    calibrate: Calibrate = None
    interval: Interval = None
    seed: int = Field(default=42, ge=0, lt=2**32, description="Decides every random draw.")

    @field_validator("quantile")
    @classmethod
    def _sort_quantiles(cls, value: float | list[float] | None) -> float | list[float] | None:
        if value is None:
            return None
        levels = sorted(set(as_list(value)))
        if not (0 < len(levels) <= MAX_QUANTILES and all(0 < level < 1 for level in levels)):
            raise ValueError(f"give a number between 0 and 1, or a list of up to {MAX_QUANTILES}")
        return levels if len(levels) > 1 else levels[0]

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The ascending levels of `quantile`."""
        return () if self.quantile is None else tuple(as_list(self.quantile))

    @property
    def offset_columns(self) -> list[str]:
        return [name for name in (self.offset, self.exposure) if name]

    @model_validator(mode="after")
    def _validate_loss_parameters(self) -> Self:
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("say which quantile to predict, such as quantile: 0.9")
        validate_loss_settings(self)
        if len(self.quantiles) > 1 and self.interval:
            raise ValueError("several quantiles are an interval already: remove interval")
        return self

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        for name in ("early_stopping", "validation", "train_on_validation"):
            if (self.members or 1) > 1 and not self.has_default(name):
                raise ValueError(f"each of the members stops on a fold of its own: remove {name}")
        return self

    def has_default(self, name: str) -> bool:
        """Returns whether the setting `name` has its default value."""
        return bool(getattr(self, name) == BoostSettings.model_fields[name].default)

    @property
    def holds_rows_out(self) -> bool:
        return self.early_stopping or isinstance(self.threshold, Goal) or is_calibrated(self)


class Boost(BoostSettings, Stage):
    """Trains gradient-boosted trees, to classify or to regress as the table's target requires."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["boost"] = "boost"
    train: Input[Table] = Field(description="The rows to learn from.")
    start_from: Input[Model] | None = Field(
        default=None,
        description="A boosted model to add trees to: a stage, directory or name@alias.",
    )
    loss_function: str | None = Field(
        default=None,
        pattern=_FUNCTION,
        description="module:function, which returns the gradients and hessians of a custom loss.",
    )
    stopping_metric: str | None = Field(
        default=None,
        description="What early stopping watches: a metric's name, or module:function. By default "
        "the loss.",
    )
    engine: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="cpu and cuda grow the same trees, and auto takes the faster."
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        description="Workers that divide the rows. By default as many as save time, or as memory "
        "needs. The model is the same.",
    )

    @model_validator(mode="after")
    def _validate_functions(self) -> Self:
        if self.loss_function and self.loss != "auto":
            raise ValueError("loss_function replaces loss: remove one")
        if self.loss_function and (self.workers or 1) > 1:
            raise ValueError("loss_function gets all rows in one process: remove workers")
        if self.stopping_metric and not self.early_stopping:
            raise ValueError("stopping_metric has no effect unless early_stopping is true")
        return self

    def list_functions(self) -> list[str]:
        """Returns each `module:function` that the stage calls."""
        return [path for path in (self.loss_function, self.stopping_metric) if path and ":" in path]
