from typing import Literal, Self

from pydantic import Field, model_validator

from woodlot.schemas.locations import Location, Sources
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stage import Input, Model, Names, Stage, Table
from woodlot.schemas.stages.register import NAME

WARNING_CODES = (
    "drift",
    "early_end",
    "empty_series",
    "formula_label",
    "infinite",
    "new_missing",
    "outage",
    "partial_step",
    "short_series",
    "suspect_series",
    "unseen_category",
    "unseen_feature",
    "unsure_reading",
    "mixed_zones",
)


class Predict(ReadOptions, Stage):
    """Scores rows with a model, and writes a row for each, in order."""

    kind: Literal["predict"] = "predict"
    model: Input[Model] = Field(description="A stage that makes a model, or a model's directory.")
    source: Sources | None = Field(
        default=None, description="Files to score, read with the model's column types."
    )
    table: Input[Table] | None = Field(default=None, description="A loaded table to score.")
    keep: Names | None = Field(
        default=None, description="Columns copied to the output. By default, a table's ids."
    )
    reasons: int = Field(
        default=0, ge=0, le=100, description="Adds so many columns that did most for each answer."
    )
    out: Location = Field(description="The .parquet or .csv file to write, or a table's URL.")
    log: str | None = Field(
        default=None, pattern=NAME, description="Keeps the rows and answers, for a monitor stage."
    )
    min_rows: int = Field(default=1, ge=0, description="Fewer rows than this stop the run.")
    exact_labels: bool = Field(
        default=False, description="In CSV, leave a label that looks like a formula unescaped."
    )

    @model_validator(mode="after")
    def _validate_row_source(self) -> Self:
        if (self.source is None) == (self.table is None):
            raise ValueError("give the rows to score as either source or table")
        if self.log and self.source and not self.keep:
            raise ValueError("a log needs each row's id, to find its label by: keep: COLUMN")
        return self
