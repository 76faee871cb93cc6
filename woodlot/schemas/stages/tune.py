"""The settings of the `tune` stage."""

from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from woodlot.schemas.cluster import Seconds
from woodlot.schemas.stage import Input, Settings, Stage, Table, TimeSeries


def _parse_number(value: Any) -> Any:
    """`1e-3` is a float, though Pydantic would read `1e3` as an integer."""
    return float(value) if isinstance(value, str) else value


class Range(Settings):
    """Numbers from `low` to `high`, or a list of choices. Whole ends give whole numbers."""

    low: Annotated[int | float | None, BeforeValidator(_parse_number)] = None
    high: Annotated[int | float | None, BeforeValidator(_parse_number)] = None
    log: bool = Field(default=False, description="Search evenly over orders of magnitude.")
    choices: list[str | int | float | bool | None] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.choices is not None and self.low is None and self.high is None:
            return self
        if self.choices is not None or self.low is None or self.high is None:
            raise ValueError("write {low: 1, high: 9}, or a list of choices")
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 for log")
        return self


_Range = Annotated[
    Range,
    BeforeValidator(
        lambda value: {"choices": value} if isinstance(value, list) else value,
        json_schema_input_type=Range | list[Any],
    ),
]


class Tune(Stage):
    """Searches a training stage's settings on validation rows, then refits the best on all rows."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["tune"] = "tune"
    model: str = Field(
        default="forest", description="The kind to tune: a model family's, or your own."
    )
    train: Input[Table] | None = Field(default=None, description="The rows to learn from.")
    series: Input[TimeSeries] | None = Field(default=None, description="For a forecaster.")
    settings: dict[str, JsonValue] = Field(default={}, description="Settings of every trial.")
    space: dict[str, _Range] | None = Field(
        default=None, min_length=1, description="Settings to search. Each family has a default."
    )
    trials: int = Field(default=10, ge=1, le=10_000, description="The first has the defaults.")
    parallel: int = Field(default=3, ge=1, le=256, description="Trials that run at once.")
    metric: str | None = Field(default=None, description="By default that of the loss.")
    goal: Literal["minimize", "maximize"] | None = Field(
        default=None, description="Needed only for a metric of your own."
    )
    time_limit: Seconds | None = Field(default=None, description="No trial starts after this.")
    validation: float | Literal["out_of_bag"] = Field(
        default=0.2, description="Share of rows to score on; or out_of_bag, for a forest."
    )
    folds: int | None = Field(
        default=None, ge=2, le=100, description="Cross-validates, in place of validation."
    )
    group: str | None = Field(
        default=None, description="Holds out whole groups, beside those of earlier splits."
    )
    time: str | None = Field(
        default=None, description="Holds out the latest rows. By default, as earlier splits did."
    )
    prune: bool = Field(default=True, description="Whether hopeless trials are stopped early.")
    seed: int = Field(default=42, ge=0, lt=2**32, description="Decides the trials.")

    @property
    def engine(self) -> JsonValue:
        return self.settings.get("engine", "auto")

    @field_validator("validation", mode="before")
    @classmethod
    def _validate_validation(cls, value: Any) -> Any:
        with suppress(TypeError, ValueError):
            if value == "out_of_bag" or 0 < float(value) < 1:
                return value
        raise ValueError("write a fraction such as 0.2, or out_of_bag; for folds, write folds: 5")

    @model_validator(mode="after")
    def _reject_folds_with_validation(self) -> Self:
        if self.folds and "validation" in self.model_fields_set:
            raise ValueError("score on folds or on validation, not on both")
        return self


class Fold(Stage):
    """Holds out one of the folds that a search is scored on."""

    outputs: ClassVar[dict[str, str]] = {"train": "table", "test": "table"}

    kind: Literal["fold"] = "fold"
    table: Input[Table]
    folds: int
    number: int
    seed: int
