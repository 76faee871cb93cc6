"""Computes single rows by prepared statements that call back for their cells.

DuckDB's client plans a statement anew whenever it is given parameters (0.32 ms) or an Arrow
table (1.1 ms). This takes 0.06 ms.
"""

import threading
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

from duckdb.func import FunctionNullHandling

from woodlot.data import database

_CELL_TYPES = {
    "number": "DOUBLE",
    "category": "VARCHAR",
    "boolean": "BOOLEAN",
    "datetime": "BIGINT",
}
LOCK = threading.Lock()
"""Hold it to get or use an evaluator."""


class SingleRowEvaluator:
    """A query reads the current row's cell `i` as `cell_<type>(i)`, with times in microseconds."""

    def __init__(self, zone: str) -> None:
        self._connection = database.open_cursor(zone)
        self._row: Sequence[Any] = ()
        self._numbers = count()
        for kind, sql_type in _CELL_TYPES.items():
            self._connection.create_function(
                f"cell_{kind}",
                lambda index: self._row[index],
                ["INTEGER"],
                sql_type,
                null_handling=FunctionNullHandling.SPECIAL,
                side_effects=True,
            )

    def prepare(self, query: str) -> Any:
        """Prepare `query`, and return the statement to pass to `execute`."""
        name = f"program_{next(self._numbers)}"
        self._connection.execute(f"PREPARE {name} AS {query}").fetchall()
        return self._connection.extract_statements(f"EXECUTE {name}")[0]

    def execute(self, statement: Any, row: Sequence[Any]) -> Sequence[Any]:
        """Return the result of the prepared `statement` for the cells of `row`."""
        self._row = row
        return self._connection.execute(statement).fetchall()[0]


get_evaluator = cache(SingleRowEvaluator)
