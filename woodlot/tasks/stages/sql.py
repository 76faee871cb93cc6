from collections.abc import Mapping
from dataclasses import replace

from woodlot.schemas.stages.sql import Sql
from woodlot.schemas.summary import QuerySummary
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.load import VERSION as LOAD_VERSION
from woodlot.tasks.stages.load import fingerprint_contract


def prepare(settings: Sql, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate `settings.query` against the tables in `inputs`, and return its result's facts."""
    from woodlot.data.sql.preview import preview_query

    facts = preview_query(
        settings, {name: inputs[f"tables.{name}"].facts for name in settings.tables}
    )
    if "like" in inputs:
        facts = replace(inputs["like"].facts, rows=0, labels=None)
    return Prepared(fingerprint_contract(settings), facts=facts, code={"load": LOAD_VERSION})


def run(settings: Sql, context: Context) -> Outcome:
    """Execute `settings.query` on the input tables, and return the resulting table."""
    from woodlot.data.sql.execution import run_query

    tables = {name: context.table(f"tables.{name}") for name in settings.tables}
    like = context.table("like") if "like" in context.inputs else None
    loaded, strategy = run_query(settings, tables, context.folder, context.executor, like)
    row_counts = {name: table.rows for name, table in tables.items()}
    query = QuerySummary(text=settings.query, how=strategy, tables=row_counts)
    outputs = {"": loaded.table.reference}
    return Outcome(loaded.headline, outputs, {"validation": loaded.validation, "query": query})


KIND = Kind(Sql, run, version=2, prepare=prepare)
"""The `sql` stage."""
