"""Sums of floats that do not depend on the order of their terms.

Each float is split into an integer part and a 62-bit fraction, which are summed exactly. That is as
accurate as adding floats unless a group's values are all tiny, or one is huge. Then the query
raises `OUT_OF_RANGE`, and the caller sorts the values instead, at eight times the cost.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from woodlot.data import database
from woodlot.data.database import quote_identifier
from woodlot.data.expressions import syntax
from woodlot.data.expressions.syntax import Node

AGGREGATE_NAMES = {"sum": "sum", "avg": "avg", "mean": "avg"}
OUT_OF_RANGE = "a sum is outside the range of exact sums"
Schemas = Mapping[str, Mapping[str, str]]
"""By table and column, in lower case: DuckDB's type."""

_SCALE = f"{2**62}e0"
_COMPONENTS = {
    "whole": "TRY_CAST(trunc({x}) AS BIGINT)",
    "fraction": f"TRY_CAST(({{x}} - trunc({{x}})) * {_SCALE} AS BIGINT)",
    "size": "abs({x})",
}
_TOTAL = f"""CASE WHEN max({{size}}) >= {_SCALE} OR max({{size}}) BETWEEN 5e-324 AND 1 / {2**16}
    THEN error('{OUT_OF_RANGE}')
    ELSE sum({{whole}})::DOUBLE + sum({{fraction}})::DOUBLE / {_SCALE} END"""
_AGGREGATE_TEMPLATES = {"sum": "{total}", "avg": "({total}) / count({x})"}
_INTEGER_TYPES = [
    f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
] + ["HUGEINT", "UHUGEINT"]


def define_macros(connection: database.Connection) -> None:
    """Define `exact_sum` and `exact_avg` on `connection`.

    They are macros, which dispatch on type: a sum of integers is already exact.
    """
    for name, template in _AGGREGATE_TEMPLATES.items():
        overloads = [f"(x {integer_type}) AS {name}(x)" for integer_type in _INTEGER_TYPES] + [
            f"(x) AS {name}(x)"
        ]
        for float_type in ("FLOAT", "DOUBLE"):
            components = {
                component: sql.format(x="x::DOUBLE") for component, sql in _COMPONENTS.items()
            }
            overloads.append(
                f"(x {float_type}) AS {template.format(total=_TOTAL.format(**components), x='x')}"
            )
        connection.execute(f"CREATE TEMP MACRO exact_{name}{', '.join(overloads)}").fetchall()


def rewrite_sums(tree: Node, schemas: Schemas) -> None:
    """Make each non-DISTINCT sum and mean in `tree` exact, in place, given the tables'
    `schemas`.
    """
    nodes = list(syntax.walk(tree))
    cte_names = syntax.find_cte_names(nodes)
    stored = {name: columns for name, columns in schemas.items() if name not in cte_names}
    for node in nodes:
        if node.get("type") == "SELECT_NODE":
            _push_down_components(node, stored)
    for node in reversed(nodes):
        if _is_sum(node):
            _replace_with_macro(node)


def _is_sum(node: Node) -> bool:
    is_plain_call = node.get("class") == "FUNCTION" and not node["distinct"]
    return (
        is_plain_call
        and syntax.get_function_name(node) in AGGREGATE_NAMES
        and len(node["arguments"]) == 1
    )


def _replace_node(node: Node, other: Node) -> None:
    alias = node.get("alias", "")
    node.clear()
    node |= {**other, "alias": alias}


def _replace_with_macro(node: Node) -> None:
    call = syntax.parse_expression(
        f"exact_{AGGREGATE_NAMES[str(syntax.get_function_name(node))]}(CASE WHEN true THEN 0 END)"
    )
    (slot,), argument = call["arguments"], node["arguments"][0]["expression"]
    if node.get("filter"):  # A macro takes no FILTER.
        slot["expression"]["case_checks"] = [{"when_expr": node["filter"], "then_expr": argument}]
    else:
        slot["expression"] = argument
    _replace_node(node, call)


def _push_down_components(select: Node, schemas: Schemas) -> None:
    """For a sum of a table's column, add the components as columns of that table.

    The result is the macro's. But DuckDB can aggregate before it joins, which is twice as fast,
    only what are plain columns.
    """
    sources = list(_iter_joined_sources(select["from_table"]))
    if not all(_is_stored(table_node, schemas) for table_node in sources):
        return
    tables = {
        (table_node["alias"] or table_node["table_name"]).lower(): table_node
        for table_node in sources
    }
    types = {
        alias: schemas[table_node["table_name"].lower()] for alias, table_node in tables.items()
    }
    clauses = {key: clause for key, clause in select.items() if key not in ("modifiers", "cte_map")}
    if any(_reads_all_columns(node, tables) for node in syntax.walk(clauses)):
        return
    added: dict[str, dict[str, str]] = {}
    for node in list(_walk_outside_subqueries([select["select_list"], select.get("having")])):
        if not _is_sum(node) or node.get("filter"):
            continue
        *table, column = map(
            str.lower, node["arguments"][0]["expression"].get("column_names", [""])
        )
        owners = [
            candidate
            for candidate in tables
            if column in types[candidate] and table in ([], [candidate])
        ]
        if len(owners) != 1 or types[owners[0]][column] not in ("float", "double"):
            continue
        column_sql = quote_identifier(node["arguments"][0]["expression"]["column_names"][-1])
        name = f"woodlot_{list(tables).index(owners[0])}_{list(types[owners[0]]).index(column)}"
        components = {component: f"{name}_{component}" for component in _COMPONENTS}
        for component, sql in _COMPONENTS.items():
            added.setdefault(owners[0], {})[components[component]] = sql.format(
                x=f"{column_sql}::DOUBLE"
            )
        template = _AGGREGATE_TEMPLATES[AGGREGATE_NAMES[str(syntax.get_function_name(node))]]
        _replace_node(
            node,
            syntax.parse_expression(
                template.format(total=_TOTAL.format(**components), x=components["size"])
            ),
        )
    for alias, columns in added.items():
        source = tables[alias]
        source["alias"] = source["alias"] or source["table_name"]
        extra_columns = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        subquery = syntax.parse(
            f"FROM (SELECT *, {extra_columns} FROM {quote_identifier(source['table_name'])})"
        )
        _replace_node(source, subquery["from_table"])


def _iter_joined_sources(source: Node) -> Iterator[Node]:
    if source["type"] == "JOIN":
        yield from _iter_joined_sources(source["left"])
        yield from _iter_joined_sources(source["right"])
    else:
        yield source


def _is_stored(source: Node, schemas: Schemas) -> bool:
    is_base_table = source["type"] == "BASE_TABLE" and not source["column_name_alias"]
    return is_base_table and not source.get("sample") and source["table_name"].lower() in schemas


def _reads_all_columns(node: Node, tables: Mapping[str, Node]) -> bool:
    is_row_reference = (
        node.get("class") == "COLUMN_REF" and node["column_names"][-1].lower() in tables
    )
    return is_row_reference or node.get("class") in ("STAR", "POSITIONAL_REFERENCE")


def _walk_outside_subqueries(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict) and tree.get("class") not in ("SUBQUERY", "LAMBDA"):
        yield tree
        yield from _walk_outside_subqueries(list(tree.values()))
    elif isinstance(tree, list):
        for child in tree:
            yield from _walk_outside_subqueries(child)
