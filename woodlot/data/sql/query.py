"""A user's query: what it may do, and how to run it deterministically."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from woodlot.data import database
from woodlot.data.expressions import syntax
from woodlot.data.expressions.syntax import Node, SqlSyntaxError
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.parameters import bind_parameters
from woodlot.data.sql import ordering, sums
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.stages.sql import Sql

QUERY_LABEL = "The query"
_RESERVED_NAME = re.compile(r"^(duckdb|sqlite|pg|pragma)_|\.")
"""Outside its WITH clause, such a name would mean a system view or a file."""
_GENERATORS = ("range", "generate_series", "unnest")
_QUERIES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_SOURCES = ("BASE_TABLE", "SUBQUERY", "JOIN", "TABLE_FUNCTION", "EXPRESSION_LIST", "EMPTY", "PIVOT")


class ExecutionMode(Enum):
    BY_PARTS = "part by part"
    """Each row of the result comes from one row of one table."""
    THREADS = "on one worker"
    """No value depends on the order in which rows are processed."""
    IN_ORDER = "on one thread"


@dataclass(frozen=True)
class Query:
    """A validated query, with its execution mode."""

    text: str
    tree: Node
    parameters: Mapping[str, Any]
    tables: tuple[str, ...]
    """The tables that it reads, as the settings spell them."""
    mode: ExecutionMode
    order_reason: str
    """The construct that requires a single thread, if any."""

    @classmethod
    def from_settings(cls, settings: Sql) -> "Query":
        """Return the query of `settings`.

        Reject one that reads other data or is nondeterministic.
        """
        by_folded = {name.lower(): name for name in settings.tables}
        if len(by_folded) < len(settings.tables):
            raise InputError(
                "tables: two names differ only in case, which SQL ignores. Rename one."
            )
        try:
            tree = syntax.parse(settings.query)
            nodes = list(syntax.walk(tree))
            cte_names = {
                name for name in syntax.find_cte_names(nodes) if not _RESERVED_NAME.search(name)
            }
            for node in nodes:
                _validate_node(node, [*settings.tables, *cte_names])
        except SqlSyntaxError as error:
            message = database.format_located_error(
                QUERY_LABEL, settings.query, error.position, str(error)
            )
            raise InputError(message) from None
        referenced = {node["table_name"].lower() for node in nodes if _has_type(node, "BASE_TABLE")}
        tables = tuple(name for folded, name in by_folded.items() if folded in referenced)
        used = {node["identifier"] for node in nodes if node.get("class") == "PARAMETER"}
        parameters = bind_parameters(settings.params, used, QUERY_LABEL)
        order_reason = next(filter(None, map(ordering.find_order_dependence, nodes)), "")
        mode = ExecutionMode.IN_ORDER if order_reason else ExecutionMode.THREADS
        if len(tables) == 1 and all(map(_is_row_wise, nodes)):
            mode, order_reason = ExecutionMode.BY_PARTS, ""
        return cls(settings.query, tree, parameters, tables, mode, order_reason)

    def to_deterministic_sql(self, column_count: int, schemas: sums.Schemas | None) -> str:
        """Return the SQL whose rows and order do not depend on threads. See `ordering`."""
        return ordering.make_deterministic(copy.deepcopy(self.tree), column_count, schemas)

    def list_assigned_names(self) -> set[str]:
        """Return the lower-case names that the query assigns.

        Other result columns are a table's.
        """
        nodes = list(syntax.walk(self.tree))
        assigned = [
            node.get("alias") for node in nodes if "class" in node and not _is_self_alias(node)
        ]
        for node in nodes:
            assigned += [*node.get("column_name_alias", ()), *node.get("aliases", ())]
            assigned += [entry["key"] for entry in node.get("replace_list", ())]
            assigned += [entry["value"] for entry in node.get("rename_list", ())]
        return {name.lower() for name in assigned if isinstance(name, str)}

    def translate_error(self, error: Exception) -> InputError:
        """Return the InputError for the `error` that DuckDB raised on the user's original text."""
        error_details = database.parse_error(error)
        problem = database.format_message(error_details)
        return InputError(
            database.format_located_error(
                QUERY_LABEL, self.text, error_details.get("position"), problem
            )
        )


def _has_type(node: Node, *types: str) -> bool:
    return isinstance(node.get("type"), str) and node["type"] in types and "class" not in node


def _is_self_alias(node: Node) -> bool:
    return node["class"] == "COLUMN_REF" and node["column_names"][-1] == node.get("alias")


def _validate_node(node: Node, tables: list[str]) -> None:
    position = node.get("query_location")
    if "cte_map" in node and not _has_type(node, *_QUERIES):
        raise SqlSyntaxError("it must only select.")
    if "sample" in node and "class" not in node and not _has_type(node, *_QUERIES, *_SOURCES):
        raise SqlSyntaxError("it can only select from its tables.", position)
    if _has_type(node, "BASE_TABLE"):
        name = ".".join(node["qualified_name"]["path"])
        if name.lower() not in map(str.lower, tables):
            hint = suggest_closest(name, tables) or " Read a file with a load stage."
            raise SqlSyntaxError(
                f"there is no table {quote_value(name)}, only {format_list(tables)}.{hint}",
                position,
            )
    if (
        _has_type(node, "TABLE_FUNCTION")
        and syntax.get_function_name(node["function"]) not in _GENERATORS
    ):
        name = node["function"].get("function_name", "this")
        raise SqlSyntaxError(
            f"{name} is not allowed. Load files with a stage, and add it to tables.", position
        )
    if (call := syntax.get_function_name(node)) and len(node["qualified_name"]["path"]) > 1:
        raise SqlSyntaxError(f"call it by its name alone, as in {call}(x).", position)
    if syntax.reads_current_time(node) or (
        syntax.get_function_name(node) and syntax.classify_call(node) == "unsteady"
    ):
        fix = 'For the run\'s date, write $day, with params: {day: "{date}"}. For chance, hash(id).'
        raise syntax.build_nondeterminism_error(node, fix)
    if (sample := node.get("sample")) and sample.get("seed", -1) < 0:
        raise SqlSyntaxError("a sample needs a seed, as in USING SAMPLE 10% (bernoulli, 42).")


def _is_row_wise(node: Node) -> bool:
    if node.get("class") in ("SUBQUERY", "WINDOW") or node.get("sample"):
        return False
    if syntax.get_function_name(node):
        return syntax.classify_call(node) != "aggregate"
    if "cte_map" in node:
        clauses = ("modifiers", "group_expressions", "group_sets", "having", "qualify")
        is_plain_select = (
            _has_type(node, "SELECT_NODE") and node["aggregate_handling"] == "STANDARD_HANDLING"
        )
        is_plain_select = is_plain_select and _has_type(
            node["from_table"], "BASE_TABLE", "SUBQUERY"
        )
        return is_plain_select and not any(map(node.get, clauses))
    return True
