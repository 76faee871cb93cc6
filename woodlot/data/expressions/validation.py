"""Validates that text is one deterministic scalar expression. Nothing else is ever run.

It uses an allowlist, so that syntax which DuckDB gains later is rejected.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from woodlot.data import database
from woodlot.data.expressions import syntax
from woodlot.data.expressions.syntax import Node, SqlSyntaxError
from woodlot.errors import InputError

_PREFIX = "SELECT (\n"
_MAX_LENGTH = 100_000
_ALLOWED = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "PARAMETER", "TYPE"),
}
_SINGLE_ROW_HINT = "An expression sees one row. For more, use the query of an sql stage."
_REJECTED_DESCRIPTIONS = {"SUBQUERY": "a subquery", "WINDOW": "a window", "STAR": "* or COLUMNS"}


@dataclass(frozen=True)
class Expression:
    """A validated expression."""

    text: str
    columns: dict[str, int]
    """The names that it reads, as written, each with its byte offset in `text`."""
    parameters: tuple[str, ...]
    quotients: tuple[str, ...]
    """Its parts of the form a // b."""

    @property
    def sql(self) -> str:
        """The text, safe to embed in a statement. The newlines end any comment."""
        return f"(\n{self.text}\n)"


def validate_expression(text: str, setting: str) -> Expression:
    """Return `text` as a validated expression. `setting` names it in errors."""
    try:
        return _validate_text(text)
    except SqlSyntaxError as error:
        raise InputError(
            database.format_located_error(setting, text, error.position, str(error))
        ) from None
    except RecursionError:
        raise InputError(f"{setting}: it is nested too deeply. Derive it in steps.") from None


@lru_cache(maxsize=1024)
def _validate_text(text: str) -> Expression:
    if len(text) > _MAX_LENGTH or "\0" in text:
        raise SqlSyntaxError(f"an expression is text of at most {_MAX_LENGTH:,} characters.")
    try:
        tree = syntax.parse(f"{_PREFIX}{text}\n)")["select_list"][0]
        columns = {
            name: position - len(_PREFIX) for name, position in _iter_columns(tree, frozenset())
        }
        syntax.parse(f"SELECT  \n{text}")  # So it cannot close the bracket, and go on outside.
    except SqlSyntaxError as error:
        has_position = error.position is not None and int(error.position) < 2**32
        position = (
            min(max(int(error.position) - len(_PREFIX), 0), len(text.encode()))
            if has_position
            else None
        )
        raise SqlSyntaxError(str(error), position) from None
    nodes = list(syntax.walk(tree))
    parameters = {node["identifier"] for node in nodes if node.get("class") == "PARAMETER"}
    quotients = (
        syntax.format_expression(node)
        for node in nodes
        if syntax.get_function_name(node) in ("//", "divide")
    )
    return Expression(text, columns, tuple(sorted(parameters)), tuple(quotients))


def _iter_columns(tree: Any, bound: frozenset[str]) -> Iterator[tuple[str, int]]:
    """Checks each node on the way. `bound` holds the arguments of enclosing lambdas."""
    if isinstance(tree, list):
        for child in tree:
            yield from _iter_columns(child, bound)
    elif isinstance(tree, dict):
        if "class" in tree:
            _validate_node(tree)
        if tree.get("class") == "COLUMN_REF":
            if tree["column_names"][0].lower() not in bound:
                yield ".".join(tree["column_names"]), tree["query_location"]
            return
        if tree.get("class") == "LAMBDA" and tree.get("syntax_type") == "LAMBDA_KEYWORD":
            bound |= {name.lower() for name, _ in _iter_columns(tree["lhs"], frozenset())}
        yield from _iter_columns(list(tree.values()), bound)


def _validate_node(node: Node) -> None:
    node_class, position = node["class"], node.get("query_location")
    if node_class not in _ALLOWED:
        raise SqlSyntaxError(
            f"{_REJECTED_DESCRIPTIONS.get(node_class, 'this')} is not allowed. {_SINGLE_ROW_HINT}",
            position,
        )
    if node_class == "COLUMN_REF" and len(node["column_names"]) > 1:
        quoted_name = database.quote_identifier(".".join(node["column_names"]))
        raise SqlSyntaxError(
            f"write a column by its name alone. If that has a dot: {quoted_name}", position
        )
    name = syntax.get_function_name(node)
    if syntax.reads_current_time(node) or (name and syntax.classify_call(node) == "unsteady"):
        raise syntax.build_nondeterminism_error(node, "Put the value in a column, or write it out.")
    if name and len(node["qualified_name"]["path"]) > 1:
        raise SqlSyntaxError(f"call it by its name alone, as in {name}(x).", position)
    if name and syntax.classify_call(node) == "aggregate":
        raise SqlSyntaxError(f"{name} combines rows. {_SINGLE_ROW_HINT}", position)
    if name and syntax.classify_call(node) == "unknown":
        raise SqlSyntaxError(
            f"there is no function {name} that gives one value for a row.", position
        )
