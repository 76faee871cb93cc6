"""Makes a query's result independent of the thread count.

Threads process rows in any order. So the result is sorted, sums of floats use integers, other
aggregates of floats sort their values, and a query that still depends on order gets one thread.
"""

from woodlot.data.expressions import syntax
from woodlot.data.expressions.syntax import Node
from woodlot.data.sql import sums

_ORDER_FREE = {
    *("count", "count_star", "count_if", "countif", "approx_count_distinct", "min", "max"),
    *("bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "histogram"),
    *("median", "mad", "quantile", "quantile_cont", "quantile_disc"),
}
_ROUNDING_PREFIXES = (
    "stddev",
    "var_",
    "variance",
    "corr",
    "covar_",
    "regr_",
    "skewness",
    "kurtosis",
    "sem",
)
_ROUNDING_NAMES = {"product", "fsum", "favg", "kahan_sum", "sumkahan", *sums.AGGREGATE_NAMES}
_RANKS = {"rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist"}


def _has_rounding_error(name: str) -> bool:
    return name in _ROUNDING_NAMES or name.startswith(_ROUNDING_PREFIXES)


def find_order_dependence(node: Node) -> str:
    """Return a description of `node` if its result can depend on row order, else ""."""
    name, node_type = syntax.get_function_name(node), node.get("type")
    if name and node["class"] == "WINDOW":
        by_rows = "ROWS" in node["start"] or "ROWS" in node["end"]
        return "" if name in _RANKS or (name in _ORDER_FREE and not by_rows) else f"{name} OVER"
    if name and syntax.classify_call(node) == "aggregate":
        return "" if name in _ORDER_FREE or _has_rounding_error(name) else name
    constructs = {
        "LIMIT": node_type in ("LIMIT_MODIFIER", "LIMIT_PERCENT_MODIFIER"),
        "DISTINCT ON": node.get("distinct_on_targets"),
        "DISTINCT with an ORDER BY of other columns": _sorts_by_unselected_column(node),
        "a sample": node.get("sample"),
        "COLLATE": node_type == "COLLATE",
        "WITH RECURSIVE": node_type == "RECURSIVE_CTE_NODE",
        f"{node.get('ref_type')} JOIN": node_type == "JOIN"
        and node["ref_type"] not in ("REGULAR", "NATURAL", "CROSS"),
    }
    return next((description for description, is_present in constructs.items() if is_present), "")


def _sorts_by_unselected_column(node: Node) -> bool:
    """DuckDB then sorts each distinct row by the value of whichever row it processed first."""
    modifiers = {entry["type"]: entry for entry in node.get("modifiers", ())}
    if not {"DISTINCT_MODIFIER", "ORDER_MODIFIER"} <= modifiers.keys():
        return False
    items = node.get("select_list", ())
    selected = {entry["alias"] or syntax.format_expression(entry) for entry in items}
    keys = (entry["expression"] for entry in modifiers["ORDER_MODIFIER"]["orders"])
    return any(
        key["class"] not in ("CONSTANT", "STAR") and syntax.format_expression(key) not in selected
        for key in keys
    )


def make_deterministic(tree: Node, column_count: int, schemas: sums.Schemas | None) -> str:
    """Rewrite `tree`, a query of `column_count` columns, in place, and return its SQL.

    Column names may change. Without the tables' `schemas`, sums also sort their values.
    """
    original_nodes = list(syntax.walk(tree))
    for item in (entry for node in original_nodes for entry in node.get("select_list", ())):
        _preserve_name(item)
    if schemas is not None:
        sums.rewrite_sums(tree, schemas)
    for node in reversed(original_nodes):
        name = syntax.get_function_name(node)
        if name and node["class"] == "FUNCTION" and _has_rounding_error(name):
            _sort_values(node)
    order_modifier = next(
        (entry for entry in tree["modifiers"] if entry["type"] == "ORDER_MODIFIER"), None
    )
    if order_modifier is None:
        return f"SELECT * FROM ({syntax.format_query(tree)}) ORDER BY ALL"
    if order_modifier["orders"][0]["expression"]["class"] != "STAR":
        order_modifier["orders"] += [
            _build_order_key(syntax.parse_expression(str(position)))
            for position in range(1, column_count + 1)
        ]
    return syntax.format_query(tree)


def _preserve_name(item: Node) -> None:
    """A column with no alias is named after its text, which is about to change."""
    nodes = list(syntax.walk(item))
    is_rewritten = any(_has_rounding_error(syntax.get_function_name(node) or "") for node in nodes)
    if is_rewritten and not item["alias"] and all(node.get("class") != "STAR" for node in nodes):
        item["alias"] = syntax.format_expression(item)


def _build_order_key(expression: Node) -> Node:
    return {"type": "ORDER_DEFAULT", "null_order": "ORDER_DEFAULT", "expression": expression}


def _sort_values(node: Node) -> None:
    # DuckDB drops a sort by the group's own key, yet equal values round by how they are batched.
    hash_key = {**syntax.parse_expression("hash(0)"), "arguments": node["arguments"]}
    keys = [*(argument["expression"] for argument in node["arguments"]), hash_key]
    node["order_bys"]["orders"] = list(map(_build_order_key, keys))
