"""The settings of the `monitor` stage."""

from typing import Literal

from pydantic import Field

from woodlot.schemas.locations import Location
from woodlot.schemas.metrics import Limits
from woodlot.schemas.stage import Input, Stage, Table
from woodlot.schemas.stages.register import NAME

WARNING_CODES = (
    "ambiguous_labels",
    "drift",
    "formula_label",
    "no_labels",
    "stale_log",
    "unknown_labels",
)
MIN_LABELLED_ROWS = 20
"""Limits are not checked on fewer rows."""


class Monitor(Limits, Stage):
    """Judges logged predictions by the labels that came later, by day and version."""

    kind: Literal["monitor"] = "monitor"
    log: str = Field(pattern=NAME, description="As given to `woodlot serve --log`, or to predict.")
    labels: Input[Table] | None = Field(
        default=None, description="The ids and what came true. Without it, only drift is judged."
    )
    days: int = Field(default=90, ge=1, description="How many of the log's last days are read.")
    recent: int = Field(
        default=7, ge=1, description="How many of each version's latest days the limits judge."
    )
    max_label_age: int = Field(
        default=14,
        ge=0,
        description="The limits fail if the latest labelled predictions are more days old.",
    )
    time: str | None = Field(
        default=None,
        description="The labels' date column, where an id is predicted on several days.",
    )
    out: Location | None = Field(
        default=None,
        description="A .csv or .parquet file, or a table's URL, for the daily figures.",
    )
