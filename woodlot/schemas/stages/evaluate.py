from typing import Literal

from pydantic import Field

from woodlot.schemas.metrics import Limits, Metric
from woodlot.schemas.stage import Input, Model, Names, Stage, Table

WARNING_CODES = (
    "no_better_than_baseline",
    "worse_than_baseline",
    "overlap",
    "unknown_labels",
    "unseen_category",
    "unseen_feature",
    "new_missing",
)


class Evaluate(Limits, Stage):
    """Scores a model on held-out rows, beside the trivial baseline."""

    kind: Literal["evaluate"] = "evaluate"
    model: Input[Model]
    table: Input[Table]
    broadcast: Literal["auto", "rows", "model"] = Field(
        "auto", description="What goes to every worker. `auto` sends the smaller of the two."
    )
    by: Names = Field(default=[], description="Columns, for metrics in each of their segments.")
    metric: Metric | None = Field(
        default=None, description="Ranks the leaderboard. By default the models' loss."
    )
    explain: bool = Field(
        default=True, description="Whether the report shows how the main columns move predictions."
    )
