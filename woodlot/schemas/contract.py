"""A data contract as a pipeline file states it: rules for each column."""

import datetime as dt
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from woodlot.schemas.locations import Location
from woodlot.schemas.stage import Settings

StatedType = Literal["number", "integer", "category", "text", "boolean", "datetime"]
Value = Annotated[
    bool | int | float | str,
    BeforeValidator(lambda value: value.isoformat() if isinstance(value, dt.date) else value),
]
"""A value as written. It is read like a cell of its column, so "1e-3" can be a number."""


class Rules(Settings):
    """What every value of one column must satisfy."""

    type: StatedType | None = Field(default=None, description="Inferred when not given.")
    nullable: bool = Field(default=True, description="Whether a value may be missing.")
    min: Value | None = Field(default=None, description="The least number or date allowed.")
    max: Value | None = Field(default=None, description="The greatest number or date allowed.")
    allowed: list[Value] | None = Field(default=None, description="The only values allowed.")
    pattern: str | None = Field(
        default=None, description="A regular expression that the whole text must match."
    )
    unique: bool = Field(default=False, description="Whether no value may repeat, in any file.")


def _get_contract_tag(value: Any) -> str:
    return "<columns>" if isinstance(value, dict) else "<file>"


Contract = Annotated[
    Annotated[dict[str, Rules], Tag("<columns>")] | Annotated[Location, Tag("<file>")],
    Discriminator(_get_contract_tag),
]
"""Rules by column name, or the address of a pandera YAML file."""
