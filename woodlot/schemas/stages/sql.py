from typing import Literal

from pydantic import Field

from woodlot.schemas.contract import StatedType
from woodlot.schemas.sql_text import Parameters, SqlText
from woodlot.schemas.stage import Input, Table
from woodlot.schemas.stages import load

WARNING_CODES = (*load.WARNING_CODES, "unsure_order")


class Sql(load.TableStage):
    """Makes a table from other tables, with a query."""

    kind: Literal["sql"] = "sql"
    tables: dict[str, Input[Table]] = Field(
        min_length=1, description="The tables that it reads, each under its name in the query."
    )
    query: SqlText = Field(description="One SELECT, in DuckDB's SQL.")
    params: Parameters = Field(default={}, description="The value of each $name in the query.")
    types: dict[str, StatedType] = Field(
        default={}, description="Types by column, where the query's own is not wanted."
    )
