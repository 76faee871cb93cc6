"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Files, directories or globs; gs://, vertex:// or sample:iris."
    ),
]
Target = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Task = Annotated[
    Literal["classify", "regress"] | None, Option(help="By default, chosen from the target.")
]
Test = Annotated[list[str] | None, Option(help="Rows to test on. By default, a fifth is held out.")]
Exclude = Annotated[list[str] | None, Option(metavar="COLS", help="Columns to leave out.")]
Ids = Annotated[
    list[str] | None, Option("--id", metavar="COLS", help="Columns to carry along, not learn from.")
]
Series = Annotated[list[str] | None, Option(metavar="COLS", help="The columns that name a series.")]
Known = Annotated[list[str] | None, Option(metavar="COLS", help="Covariates with a known future.")]
ForecastFile = Annotated[str | None, Option(metavar="FILE", help="A .csv or .parquet forecast.")]
PipelineFile = Annotated[
    str, Argument(metavar="PIPELINE", help="A pipeline file, or its gs:// address.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="STAGE.KEY=VALUE", help="Change a setting. Repeatable."),
]
Workers = Annotated[int | None, Option(min=1, help="Worker processes.")]
Date = Annotated[
    str | None, Option(metavar="YYYY-MM-DD", help="What {date} stands for. By default, today.")
]
Force = Annotated[bool, Option("--force", help="Run every stage, even one that could be reused.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]


def split_columns(values: list[str] | None) -> list[str]:
    """Return the names in `values`, which may be comma-separated, repeated options, or both."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]
