"""The settings of the `forest` stage."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from woodlot.schemas.stage import Input, Settings, Stage, Table
from woodlot.schemas.stages.calibration import Calibrate, Interval
from woodlot.schemas.stages.trees import (
    MAX_BINS,
    ClassWeight,
    Goal,
    MaxFeatures,
    Positive,
    Threshold,
    is_amount,
    parse_amount,
)

WARNING_CODES = ("threshold_goal", "worse_than_baseline")
DEFAULT_SMOOTHING = 0.01


class ForestSettings(Settings):
    """How a forest is grown, in a pipeline or in an estimator."""

    trees: int = Field(
        default=100, ge=1, le=1_000_000, description="Trees in all, whatever the workers."
    )
    max_depth: int | None = Field(
        default=None, ge=1, description="Most splits from root to leaf. No limit by default."
    )
    min_samples_leaf: int | None = Field(
        default=None,
        ge=1,
        description="Fewest rows in a leaf. By default 1, or more on a large table if there is "
        "no max_depth, so that the model stays bounded.",
    )
    max_features: MaxFeatures = Field(
        default="auto",
        description="Features tried at each split: a count, a share, sqrt, log2 or all. "
        "auto is sqrt to classify and all to regress.",
    )
    bins: int | None = Field(
        default=None,
        ge=2,
        le=MAX_BINS,
        description="Most bins for a number. By default 255, or 1023 on a small table, and more "
        "where the target changes abruptly in many places.",
    )
    rows_per_tree: int | float | None = Field(
        default=None,
        description="Rows drawn for each tree, on average: a count or a share. All by default.",
    )
    bootstrap: bool = Field(default=True, description="Whether rows are drawn with replacement.")
    smoothing: float = Field(
        default=DEFAULT_SMOOTHING,
        ge=0,
        lt=1,
        description="The weight of the class frequencies in every probability, which keeps it "
        "above 0.",
    )
    class_weight: ClassWeight = None
    positive: Positive = None
    threshold: Threshold = Field(
        default=None,
        description="Predict the positive label from this probability up. {precision: 0.9} or "
        "{recall: 0.9} chooses it on out-of-bag rows.",
    )
    calibrate: Calibrate = None
    interval: Interval = None
    out_of_bag: bool = Field(
        default=True, description="Whether to score on rows that each tree has not seen."
    )
    permutation_importance: bool = Field(
        default=True, description="Whether to measure each column's worth on out-of-bag rows."
    )
    seed: int = Field(default=42, ge=0, lt=2**32, description="Decides every random draw.")

    @field_validator("rows_per_tree", mode="before")
    @classmethod
    def _validate_rows_per_tree(cls, value: Any) -> Any:
        value = parse_amount(value)
        if isinstance(value, float) and value > 1 and value.is_integer():
            value = int(value)
        if value is not None and not is_amount(value):
            raise ValueError("write a count of rows, or a share up to 1.0")
        return value

    @model_validator(mode="after")
    def _validate_out_of_bag_rows(self) -> Self:
        if isinstance(self.threshold, Goal) and not self.bootstrap and self.rows_per_tree is None:
            raise ValueError("choosing a threshold needs out-of-bag rows: set bootstrap to true")
        return self


class Forest(ForestSettings, Stage):
    """Trains a random forest, to classify or to regress as the table's target requires."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["forest"] = "forest"
    train: Input[Table] = Field(description="The rows to learn from.")
    engine: Literal["auto", "cpu", "cuda", "cuml"] = Field(
        default="auto",
        description="cpu and cuda grow the same forest, and auto takes the faster. cuml is "
        "RAPIDS's own forest.",
    )
