from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from woodlot.schemas.holdout import Gap
from woodlot.schemas.stage import Input, Stage, Table

WARNING_CODES = ("overlap", "rare_class", "uneven_split")


class Split(Stage):
    """Holds rows out for testing, keeping each class's share."""

    outputs: ClassVar[dict[str, str]] = {"train": "table", "test": "table"}

    kind: Literal["split"] = "split"
    table: Input[Table] = Field(description="The table to divide.")
    test: float = Field(default=0.2, gt=0, lt=1, description="Share of rows held out.")
    folds: int | None = Field(
        default=None,
        ge=2,
        le=100,
        description="In place of test: a model learns from all rows, and evaluate cross-validates.",
    )
    seed: int = Field(default=42, description="Decides which rows are held out.")
    stratify: bool = Field(default=True, description="Whether each class keeps its share.")
    group: str | None = Field(
        default=None, description="A column whose rows stay together, such as a customer."
    )
    time: str | None = Field(
        default=None, description="A date or number column; the latest rows are held out."
    )
    gap: Gap | None = Field(
        default=None,
        description="How far labels look ahead, as in 30d. Training rows that close to the "
        "held-out rows are left out.",
    )

    @model_validator(mode="after")
    def _reject_folds_with_test(self) -> Self:
        if self.folds and "test" in self.model_fields_set:
            raise ValueError(
                "give test or folds. For both, split twice: {kind: split, table: split.train, "
                "folds: 5}"
            )
        return self
