"""The settings of the `series`, `forecaster` and `forecast` stages."""

import datetime as dt
import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from woodlot.schemas.locations import Location, Sources
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stage import Input, Model, Names, Stage, TimeSeries, as_list
from woodlot.schemas.stages.boost import BoostSettings

WARNING_CODES = (
    "bias",
    "constant_column",
    "coverage",
    "early_end",
    "empty_series",
    "formula_label",
    "gaps",
    "ignored_covariates",
    "ignored_setting",
    "infinite",
    "loses_to_naive",
    "no_backtest",
    "outage",
    "partial_step",
    "short_series",
    "suspect_series",
    "unseen_category",
    "unsure_reading",
    "mixed_zones",
)

ModelName = Literal[
    "auto", "boost", "chronos", "theta", "ets", "arima", "mstl", "croston", "mlp", "rnn", "lstnet",
    "tcn", "transformer", "nbeats", "nhits", "informer", "scinet", "tft", "deepar",
]  # fmt: skip
MethodName = Literal["network", "boost", "chronos", "theta", "ets", "arima", "mstl", "croston"]
CLASSICAL_METHODS = ("theta", "ets", "arima", "mstl", "croston")
HOLIDAY_METHODS = ("boost", "chronos")
CHRONOS_SETTINGS = ("chronos_model", "chronos_revision", "chronos_directory")
NETWORK_SETTINGS = (
    *("in_chunk_len", "sampling_stride", "anchor", "eval_metrics", "batch_size", "max_epochs"),
    *("patience", "use_bn", "learning_rate", "options"),
)
_BOOST_SETTINGS = (
    *("rounds", "learning_rate", "max_leaves", "max_depth", "min_samples_leaf", "l1", "l2"),
    *("rows_per_tree", "max_features", "bins", "patience"),
)
Anchor = Literal["none", "last", "window"]
FREQUENCY = re.compile(
    r"(?:([1-9]\d{0,3}) *)?"
    r"(step|second|minute|hour|day|business day|week|half month|month|month end|quarter|year"
    r"|business month start|business month end)s?"
)


def _normalize_model_name(value: Any) -> Any:
    return value.lower().replace("-", "") if isinstance(value, str) else value


class Series(ReadOptions, Stage):
    """Reads one or many time series, and puts them on a regular grid."""

    outputs: ClassVar[dict[str, str]] = {"": "series"}

    kind: Literal["series"] = "series"
    source: Sources = Field(description="Files, directories or globs.")
    time: Names = Field(
        min_length=1,
        max_length=5,
        description="The time column; a date and an hour; or year, month…",
    )
    target: Names = Field(min_length=1, description="The columns to forecast.")
    series: Names = Field(default=[], description="The columns that name many series.")
    hierarchy: Names = Field(
        default=[], description="Columns from the top level down, whose totals are forecast too."
    )
    only: Names = Field(default=[], description="The series to keep. By default, all.")
    known: Names = Field(default=[], description="Covariates whose future values are known.")
    observed: Names = Field(default=[], description="Covariates known only up to the present.")
    static: Names = Field(default=[], description="Facts that hold for a whole series.")
    holidays: str | None = Field(
        default=None, description="A country, such as DE or DE-BY, or a static column of them."
    )
    future: Sources | None = Field(default=None, description="Future values of known covariates.")
    frequency: str | None = Field(
        default=None, description="Such as hour, 15 minutes or business day. Found by default."
    )
    closures: bool = Field(
        default=True, description="Whether weekdays and hours that no row has are no steps."
    )
    aggregate: Literal["sum", "mean"] | None = Field(
        default=None, description="How the targets of rows in one step are joined."
    )
    gaps: Literal["auto", "fill", "zero"] = Field(
        default="auto",
        description="A missing target takes the last value, or is a real zero. `auto` decides for "
        "each series.",
    )
    blanks: dict[str, Literal["none", "usual", "last"]] = Field(
        default={}, description="By covariate: what a missing value means. Found by default."
    )
    max_gap: int | None = Field(
        default=None, ge=0, description="More missing steps in a row are an outage, left unfilled."
    )

    @field_validator("series", mode="before")
    @classmethod
    def _replace_none_series(cls, value: Any) -> Any:
        return [] if value is None else value

    @field_validator("frequency")
    @classmethod
    def _validate_frequency(cls, value: str | None) -> str | None:
        if value is not None and not FREQUENCY.fullmatch(value):
            raise ValueError(
                "write step, second, minute, hour, day, business day, week, half month, month, "
                "month end, business month start, business month end, quarter or year, with any "
                "count before it, such as 15 minutes"
            )
        return value

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.future and not self.known:
            raise ValueError("future holds the values of known covariates, so name them: known")
        if self.only and not (self.series or self.hierarchy):
            raise ValueError("only picks among many series, so name their column: series")
        if self.static and not (self.series or self.hierarchy):
            raise ValueError("static tells many series apart, so name their columns: series")
        return self


class Forecaster(Stage):
    """Trains a forecaster, backtests it on the latest rows, and refits it on all of them."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["forecaster"] = "forecaster"
    series: Input[TimeSeries] = Field(description="A series stage.")
    horizon: int | None = Field(default=None, ge=1, description="The steps to forecast.")
    model: Annotated[ModelName, BeforeValidator(_normalize_model_name)] = Field(
        default="auto", description="auto keeps the best of the methods that fit, or a blend."
    )
    candidates: Annotated[list[MethodName], BeforeValidator(as_list)] = Field(
        default=[], description="The methods that auto compares. By default, all that fit."
    )
    refit: bool = Field(default=True, description="Whether the stored model learns from all rows.")
    boost: dict[str, JsonValue] = Field(
        default={}, description="Settings of the boosted trees, such as max_leaves."
    )
    chronos_model: str = Field(
        default="amazon/chronos-2", description="A Chronos model's name on the Hugging Face Hub."
    )
    chronos_revision: str = Field(default="main", description="Its branch, tag or commit.")
    chronos_directory: Location | None = Field(
        default=None, description="A directory with a Chronos model's files, in place of the Hub."
    )
    validation: float = Field(default=0.2, gt=0, lt=1, description="Share of rows to choose on.")
    test: float = Field(default=0.2, ge=0, lt=1, description="Share of rows to backtest on.")
    train_until: dt.datetime | None = Field(
        default=None, description="The last time to train on, in place of a share."
    )
    validation_until: dt.datetime | None = Field(
        default=None, description="The last time to choose on, in place of a share."
    )
    in_chunk_len: int | None = Field(default=None, ge=2, description="The steps that it reads.")
    out_chunk_len: int | None = Field(
        default=None, ge=1, description="PaddleTS's word for horizon."
    )
    skip_chunk_len: int = Field(default=0, ge=0, description="Steps between input and forecast.")
    sampling_stride: int | None = Field(
        default=None, ge=1, description="Steps between one training window and the next."
    )
    anchor: Anchor | None = Field(
        default=None,
        description="Take each window relative to its last value, or to its mean and deviation.",
    )
    loss: Literal["mae", "mse"] = Field(
        default="mse", description="mse aims at the mean, so totals are right; mae at the median."
    )
    eval_metrics: list[Literal["mse", "mae"]] = Field(
        default=[], description="Early stopping watches the last. By default, the loss."
    )
    batch_size: int | None = Field(default=None, ge=1, description="Windows in a step of training.")
    max_epochs: int | None = Field(default=None, ge=1, description="The most passes to make.")
    patience: int | None = Field(
        default=None, ge=0, description="Epochs with no gain before it stops; 0 never stops."
    )
    use_bn: bool = Field(default=False, description="Batch normalisation, in MLP and N-HiTS.")
    learning_rate: float = Field(default=0.001, gt=0, description="Adam's step size.")
    seed: int = Field(default=42, ge=0, lt=2**32, description="Fixes the result on the CPU.")
    options: dict[str, JsonValue] = Field(
        default={}, description="Further arguments of the PaddleTS class, such as hidden_size."
    )
    min: float | None = Field(default=None, description="The least that a forecast may be.")
    max: float | None = Field(default=None, description="The most that a forecast may be.")
    interval: float = Field(default=0.8, gt=0, lt=1, description="What the interval should cover.")
    quantiles: Annotated[
        list[Annotated[float, Field(ge=0.001, lt=1)]], BeforeValidator(as_list)
    ] = Field(default=[], description="Each adds a column, such as 0.95 for a stock level.")
    season: int | None = Field(
        default=None, ge=1, description="Steps in a season. By default, from the frequency."
    )
    backtest: bool = Field(default=True, description="Whether to score it on the test rows.")
    require_future: bool = Field(
        default=True, description="Refuse, before training, a horizon that known does not cover."
    )
    engine: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="Whether networks and Chronos use the CPU or an NVIDIA GPU."
    )

    @property
    def steps(self) -> int:
        return self.horizon or self.out_chunk_len or 0

    @property
    def methods(self) -> list[str]:
        """The methods that the stage may train."""
        all_methods = get_args(MethodName)
        if self.model == "auto":
            return [name for name in all_methods if name in (self.candidates or all_methods)]
        return [self.model if self.model in all_methods else "network"]

    @field_validator("boost")
    @classmethod
    def _validate_boost_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        for name in settings.keys() - set(_BOOST_SETTINGS):
            raise ValueError(f'it has no setting "{name}"; write {", ".join(_BOOST_SETTINGS)}')
        try:
            return BoostSettings(**settings).model_dump(mode="json", include=set(settings))
        except ValidationError as error:
            first_error = error.errors()[0]
            raise ValueError(f"{first_error['loc'][0]}: {first_error['msg']}") from None

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if not self.steps:
            raise ValueError("set the number of steps to forecast: horizon")
        if self.out_chunk_len not in (None, self.steps):
            raise ValueError("horizon and out_chunk_len are one setting, so give only one")
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no rows to train on; lower them")
        ends = [
            end.replace(tzinfo=None) for end in (self.train_until, self.validation_until) if end
        ]
        if len(ends) == 2 and ends[0] >= ends[1]:
            raise ValueError("train_until must come before validation_until")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self


class Forecast(Stage):
    """Forecasts the steps that follow each series."""

    kind: Literal["forecast"] = "forecast"
    model: Input[Model] = Field(description="A forecaster stage, or a stored model's directory.")
    series: Input[TimeSeries] = Field(description="The history to continue.")
    out: Location | None = Field(
        default=None, description="A .csv or .parquet file to write, or a table's URL."
    )
    exact_labels: bool = Field(
        default=False, description="In CSV, leave a name that looks like a formula unescaped."
    )
