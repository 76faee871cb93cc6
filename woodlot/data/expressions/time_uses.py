"""Finds which columns of times some SQL uses as instants, and which as wall clocks.

A column with UTC offsets is normally read on each row's own clock. Two such clocks cannot be
subtracted or ordered, so a column that is used in that way must be read as instants.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from woodlot.data import names
from woodlot.data.expressions import syntax
from woodlot.data.expressions.syntax import Node
from woodlot.data.formatting import quote_value
from woodlot.errors import InputError

_ABSOLUTE = re.compile(r"epoch.*|timezone.*")
_ORDERING = {"min", "max", "median", "avg", "arg_min", "arg_max", "min_by", "max_by"}
_RETURNS_TIME = {
    *("+", "-", "date_add", "greatest", "least", "nullif", "ifnull", "if"),
    *("lag", "lead", "first", "last", "first_value", "last_value", "nth_value", "any_value"),
    *_ORDERING,
}
_DIFFERENCES = {"date_diff", "datediff", "date_sub", "datesub", "age", "count"}
_OFFSET_LITERAL = re.compile(r"\d:\d\d[\d:.]* ?(Z|[+-]\d\d(:?\d\d)?)$")

Origin = frozenset[str]
"""The columns that a time value comes from. An empty one is a literal with an offset."""


@dataclass
class TimeUses:
    """Collects uses from expressions or queries in order.

    An alias of a time maps to its columns.
    """

    origins: dict[str, Origin]
    as_instants: set[str] = field(default_factory=set)
    as_absolute: set[str] = field(default_factory=set)
    """The instants whose value matters, as in `epoch`, and not only their order or difference."""
    as_wall_clocks: set[str] = field(default_factory=set)

    @classmethod
    def from_columns(cls, zoned_names: Iterable[str]) -> "TimeUses":
        """Return an empty collector for the zoned columns `zoned_names`."""
        return cls({name: frozenset([name]) for name in zoned_names})

    def visit_expression(self, text: str, alias: str = "") -> None:
        """Record the uses in the expression `text`, whose result is named `alias`."""
        self._visit({**syntax.parse(f"SELECT (\n{text}\n)")["select_list"][0], "alias": alias})

    def visit_query(self, tree: Node) -> None:
        """Record the uses in `tree`.

        Repeats until no alias is new, as use may precede definition.
        """
        previous = None
        while previous != self.origins:
            previous = dict(self.origins)
            self._visit(tree)

    def reject_mixed_uses(self, instant_names: Collection[str], setting: str) -> None:
        """Raise InputError for `setting` if any of `instant_names` is also used as a wall clock."""
        if conflicts := sorted(self.as_wall_clocks.intersection(instant_names)):
            raise InputError(
                f"{setting} uses {quote_value(conflicts[0])} both as an instant and by its local "
                "date or hour, and its rows have different UTC offsets.\n"
                "In its load, name the zone that the date and hour are meant in, as in timezone: "
                "America/New_York"
            )

    def _visit(self, tree: Any) -> list[Origin]:
        """Returns the times that `tree` passes on to the expression around it."""
        if isinstance(tree, list):
            return [operand for item in tree for operand in self._visit(item)]
        if not isinstance(tree, dict):
            return []
        operands = self._visit(list(tree.values()))
        if "class" in tree:
            operands = self._apply(tree, operands)
            if (alias := tree.get("alias")) and any(operands):
                self.origins[alias] = self.origins.get(alias, frozenset()).union(*operands)
            return operands
        if "null_order" in tree or tree.get("type") == "SET_OPERATION_NODE":
            self.as_instants.update(*operands)
            return []
        self.as_instants.update(*map(self._find_origin, tree.get("using_columns", ())))
        for renamed in tree.get("rename_list", ()):
            self.origins[renamed["value"]] = self._find_origin(renamed["key"]["column"])
        if tree.get("aliases") or tree.get("column_name_alias"):  # Renamed by position.
            self.as_instants.update(*operands)
        return operands

    def _find_origin(self, spelling: str) -> Origin:
        return self.origins.get(names.find(spelling, self.origins) or "", frozenset())

    def _apply(self, node: Node, operands: list[Origin]) -> list[Origin]:
        kind, function = node["class"], syntax.get_function_name(node) or ""
        if kind == "COLUMN_REF":
            return [origin] if (origin := self._find_origin(node["column_names"][-1])) else []
        if kind == "CONSTANT":
            text = str(node.get("literal", {}).get("text", ""))
            return [frozenset()] if _OFFSET_LITERAL.search(text) else []
        cast_type = node["type_expr"]["type_name"].lower() if kind == "CAST" else ""
        columns = frozenset[str]().union(*operands)
        is_absolute = _ABSOLUTE.fullmatch(function) or cast_type == "timestamptz"
        if is_absolute or not all(operands):
            self.as_absolute |= columns
        if is_absolute or len(operands) > 1 or function in _ORDERING:
            self.as_instants |= columns
        if function == "-" and len(operands) > 1:
            return []
        if (
            function in _RETURNS_TIME
            or kind in ("CASE", "SUBQUERY")
            or node["type"] == "OPERATOR_COALESCE"
            or cast_type.startswith("timestamp")
        ):
            return [columns] if operands else []
        is_calendar = kind in ("CAST", "FUNCTION") and function not in _DIFFERENCES
        if is_calendar and len(operands) == 1 and not is_absolute:
            self.as_wall_clocks |= columns
        return []
