from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from woodlot.schemas.columns import Task
from woodlot.schemas.contract import Contract
from woodlot.schemas.locations import Sources
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.sql_text import SqlText
from woodlot.schemas.stage import Input, Names, Stage, Table
from woodlot.schemas.stages.losses import REGRESSION_LOSSES

WARNING_CODES = (
    "constant_column",
    "dropped_rows",
    "identifier",
    "leak",
    "missing_target",
    "mixed_column",
    "new_missing",
    "overlap",
    "rare_class",
    "subtotal_rows",
    "suspect_category",
    "suspect_label",
    "unseen_category",
    "unseen_feature",
    "unseen_label",
    "unsure_reading",
    "mixed_zones",
)


def _find_training_table(
    stage: Mapping[str, Any], stages: Mapping[str, Mapping[str, Any]]
) -> Mapping[str, Any]:
    """The stage that made the rows which `stage` trains on, before any splits."""
    for _ in stages:  # A bound, as a cycle has not been refused yet.
        stage = stages.get(str(stage.get("train") or stage.get("table")).partition(".")[0], {})
        if stage.get("kind") != "split":
            break
    return stage


class TableStage(Stage):
    """The settings of a stage that makes a table: its columns' roles, and its contract."""

    outputs: ClassVar[dict[str, str]] = {"": "table"}

    target: str | None = Field(
        default=None, description="The column to predict. None for a table to score."
    )
    task: Task | None = Field(default=None, description="Chosen from the target by default.")
    features: Names | None = Field(
        default=None, description="The only columns to learn from. By default, all the others."
    )
    exclude: Names = Field(default=[], description="Columns to leave out.")
    id: Names = Field(default=[], description="Columns carried along, and never used as features.")
    weight: str | None = Field(default=None, description="A column of sample weights.")
    derive: dict[str, SqlText] = Field(
        default={}, description="New columns, each an SQL expression. Models derive them again."
    )
    like: Input[Table] | None = Field(
        default=None, description="A table whose column types and roles this one takes."
    )
    contract: Contract | None = Field(
        default=None, description="Rules by column, or a pandera YAML file. Inferred by default."
    )
    on_invalid: Literal["fail", "drop"] = Field(
        default="fail", description="What a row that breaks the contract does."
    )
    max_dropped: float = Field(
        default=0.05, ge=0, le=1, description="The greatest share of rows that may be dropped."
    )
    min_rows: int = Field(default=1, ge=1, description="Fewer rows than this stop the run.")

    @classmethod
    def infer_defaults(
        cls, settings: Mapping[str, Any], stages: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the task "regress" if one of `stages` trains on this table with a
        regression loss.
        """
        if settings.get("task") or settings.get("like"):
            return {}
        for stage in stages.values():
            nested = stage.get("settings")  # As in `tune`.
            loss = (nested if isinstance(nested, Mapping) else stage).get("loss")
            if loss in REGRESSION_LOSSES and _find_training_table(stage, stages) is settings:
                return {"task": "regress"}
        return {}

    @model_validator(mode="after")
    def _reject_derive_with_like(self) -> Self:
        if self.derive and self.like is not None:
            raise ValueError(
                "with like, it derives the columns that that table does. Remove derive"
            )
        return self


class Load(ReadOptions, TableStage):
    """Reads files into a table, and checks every row against a contract."""

    kind: Literal["load"] = "load"
    source: Sources = Field(
        description="Files, directories or globs; a table's URL; a vertex:// dataset; sample:iris."
    )
    where: SqlText | None = Field(
        default=None, description="An SQL condition. Only the rows that meet it are loaded."
    )
