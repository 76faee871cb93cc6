"""The settings of the `refit` stage."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from woodlot.schemas.stage import Input, Model, Stage, Table


class Refit(Stage):
    """Trains a model again on all the rows, with the family and settings that were chosen."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["refit"] = "refit"
    model: Input[Model] = Field(description="A stage of this pipeline that trains a model.")
    table: Input[Table] | None = Field(
        default=None, description="All the rows. By default, those that were split."
    )

    @classmethod
    def infer_defaults(
        cls, settings: Mapping[str, Any], stages: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the default `table`: the one in `stages` that the model's training rows were split
        from.
        """
        table, full_table = stages.get(str(settings.get("model")), {}).get("train"), None
        for _ in stages:  # Follow nested splits, bounded in case of a cycle.
            producer = stages.get(str(table).partition(".")[0], {})
            if producer.get("kind") == "split":
                table = full_table = producer.get("table")
        return {"table": full_table} if full_table and settings.get("table") is None else {}
