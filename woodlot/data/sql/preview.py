"""Validates a query from its tables' columns alone, before any cluster starts."""

from collections.abc import Mapping

import duckdb

from woodlot.data import database
from woodlot.data.database import quote_identifier
from woodlot.data.load import temporary_parts
from woodlot.data.load.plan import make_plan
from woodlot.data.sql import result
from woodlot.data.sql.execution import RESULT_LABEL
from woodlot.data.sql.query import Query
from woodlot.executor import ThreadExecutor
from woodlot.schemas.columns import Column
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.sql import Sql

# An integer binds wherever a float does, and in more contexts.
_SQL_TYPES = {
    "number": "BIGINT",
    "category": "VARCHAR",
    "boolean": "BOOLEAN",
    "datetime": "TIMESTAMP",
}


def preview_query(settings: Sql, tables: Mapping[str, Facts]) -> Facts:
    """Return the estimated `Facts` of the query in `settings` over `tables`.

    Raises the errors that are already certain. Types may change with later rows, so type errors are
    left to the stage.
    """
    query = Query.from_settings(settings)
    if not all(tables[name].columns for name in query.tables):
        return Facts()
    with database.connect() as connection:
        for name in query.tables:
            facts = tables[name]
            cells = (
                f"NULL::{_SQL_TYPES.get(facts.types.get(column_name, ''), 'VARCHAR')} AS "
                f"{quote_identifier(column_name)}"
                for column_name in facts.columns
            )
            connection.sql(f"SELECT {', '.join(cells)}").create_view(name)
        try:
            columns = result.bind_columns(query, connection)
        except duckdb.Error as error:
            if _is_type_dependent(database.parse_error(error)):
                return Facts()
            raise query.translate_error(error) from None
    if settings.like is not None:
        return Facts()
    dataset = temporary_parts.build_dataset(RESULT_LABEL, list(columns))
    plan = make_plan(temporary_parts.as_load(settings), ThreadExecutor(1), sources=dataset)
    roles, types = (
        plan.roles,
        {
            column_name: plan.hints.get_type(column_name) or kind
            for column_name, kind in columns.items()
        },
    )
    raw_columns = [Column(name, kind) for name, kind in types.items()]
    if all(set(tables[name].columns) <= set(tables[name].types) for name in query.tables):
        types |= {column.name: column.type for column in plan.build_derivation(raw_columns).columns}
    return Facts(
        features=len(roles.features),
        columns=list(roles.names),
        types={name: types[name] for name in roles.names if name in types},
        inputs=plan.deriving.list_raw_columns(roles.features),
        target=roles.target,
        weight=roles.weight,
        task=settings.task,
    )


def _is_type_dependent(error: Mapping[str, str]) -> bool:
    message = error["exception_message"].lower()
    return error.get("exception_type") not in ("Binder", "Catalog") or any(
        word in message for word in ("type", "cast")
    )
