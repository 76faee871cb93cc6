"""SQL syntax trees from DuckDB's parser, and classification of its functions."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Literal

from woodlot.data import database

Node = dict[str, Any]
FunctionKind = Literal["scalar", "aggregate", "unsteady", "unknown"]

CURRENT_TIME_KEYWORDS = frozenset(
    {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
)
"""They parse as columns."""
# DuckDB calls these consistent, but they depend on the installation, or bind SQL given as text.
_NONDETERMINISTIC_PREFIXES = (
    "version",
    "json_serialize_",
    "json_deserialize_",
    "__internal",
    "pg_",
    "current_",
)


class SqlSyntaxError(Exception):
    """Invalid or disallowed SQL. The caller adds the name of the setting."""

    def __init__(self, problem: str, position: Any = None) -> None:
        super().__init__(problem)
        self.position = position


def parse(text: str) -> Node:
    """Return the syntax tree of the single query in `text`."""
    parsed = json.loads(_fetch_value("SELECT json_serialize_sql($1)", text))
    if parsed["error"] and parsed["error_type"] == "parser":
        problem = database.format_message({"exception_message": parsed["error_message"]})
        raise SqlSyntaxError(problem, parsed.get("position", len(text.encode())))
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise SqlSyntaxError(
            "it must be one SELECT. (A PIVOT is one if it lists its values with IN.)"
        )
    return dict(parsed["statements"][0]["node"])


def parse_expression(text: str) -> Node:
    """Return the syntax tree of the expression `text`."""
    return dict(parse(f"SELECT {text}")["select_list"][0])


def format_query(query: Node) -> str:
    """Return the SQL text of the syntax tree `query`."""
    document = {"error": False, "statements": [{"node": query}]}
    return _fetch_value("SELECT json_deserialize_sql($1)", json.dumps(document))


def format_expression(node: Node) -> str:
    """Return the SQL text of the expression `node`."""
    return format_query({**parse("SELECT 0"), "select_list": [node]}).removeprefix("SELECT ")


def _fetch_value(statement: str, text: str) -> str:
    with database.open_cursor() as cursor:
        return str(cursor.execute(statement, [text]).fetchall()[0][0])


def walk(tree: Any) -> Iterator[Node]:
    """Yield every node of `tree` in preorder."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += reversed(node.values())
        elif isinstance(node, list):
            pending += reversed(node)


def find_cte_names(nodes: Iterable[Node]) -> set[str]:
    """Return the lower-case names that the WITH clauses among `nodes` define."""
    return {
        entry["key"].lower() for node in nodes for entry in node.get("cte_map", {}).get("map", ())
    }


def get_function_name(node: Node) -> str | None:
    """Return the lower-case name of the function that `node` calls, or None."""
    return node["function_name"].lower() if node.get("class") in ("FUNCTION", "WINDOW") else None


@cache
def _load_catalog() -> dict[str, list[tuple[str, str | None, str | None]]]:
    overloads = defaultdict(list)
    with database.open_cursor() as cursor:
        for name, *overload in cursor.execute(
            "SELECT DISTINCT lower(function_name), function_type, stability, macro_definition "
            "FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro')"
        ).fetchall():
            overloads[name].append(tuple(overload))
    return dict(overloads)


def classify_call(node: Node) -> FunctionKind:
    """Return the kind of the call `node`: "unsteady" if its arguments do not determine
    its value.
    """
    name = node["function_name"].lower()
    return "unsteady" if name == "age" and len(node["arguments"]) == 1 else _classify_function(name)


@cache
def _classify_function(name: str) -> FunctionKind:
    overloads = _load_catalog().get(name)
    if not overloads:
        return "unknown"
    if name.startswith(_NONDETERMINISTIC_PREFIXES):
        return "unsteady"
    if name == "error":  # Volatile only so that it is not raised early.
        return "scalar"
    if macros := [body for _, _, body in overloads if body]:
        return _classify_macro(macros)
    if overloads[0][0] == "aggregate":
        return "aggregate"
    # Overloads for zoned times are not consistent, as they read the time zone, which is locked.
    return "scalar" if any(overload[1] == "CONSISTENT" for overload in overloads) else "unsteady"


def _classify_macro(bodies: list[str]) -> FunctionKind:
    nodes = [node for body in bodies for node in walk(parse(f"SELECT {body}")["select_list"])]
    kinds = {classify_call(node) for node in nodes if get_function_name(node)}
    if any(node.get("class") == "SUBQUERY" or reads_current_time(node) for node in nodes):
        return "unsteady"
    ranked: tuple[FunctionKind, ...] = ("unsteady", "aggregate", "unknown")
    return next((kind for kind in ranked if kind in kinds), "scalar")


def reads_current_time(node: Node) -> bool:
    """Return whether `node` is a keyword such as current_date."""
    return (
        node.get("class") == "COLUMN_REF"
        and ".".join(node["column_names"]).lower() in CURRENT_TIME_KEYWORDS
    )


def build_nondeterminism_error(node: Node, advice: str) -> SqlSyntaxError:
    """Return the error for the nondeterministic `node`, ending in `advice`."""
    name = get_function_name(node) or node["column_names"][0]
    problem = f"{name} can give another value each time. {advice}"
    return SqlSyntaxError(problem, node["query_location"])
