"""The `TreeEvaluator` protocol. Every implementation returns the same integer sums."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

Finish = Callable[[np.ndarray], np.ndarray]
"""Post-processes a block's votes while they are still in the CPU cache."""


@dataclass(frozen=True, eq=False)
class OutOfBagRows:
    """Rows of a binned matrix. Only the trees that did not draw a row vote on it."""

    rows: np.ndarray
    keys: np.ndarray
    """For each tree: the key of its draws."""
    level: int
    """A row is drawn if its hash is at least this."""
    shuffles: Sequence[Sequence[int]] = ((),)
    """For each evaluation: the features that a row takes from its donor."""
    donors: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """For each row: its donor's index in `rows`."""


class TreeEvaluator(Protocol):
    """Votes are int64, with a row for each row and `Target.vote_width` columns."""

    def evaluate_matrix(
        self, values: Any, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        """Returns the votes on the feature matrix `values`, whose category codes are
        valid or NaN.
        """

    def evaluate_table(
        self, table: pa.Table, threads: int | None, finish: Finish | None = None
    ) -> np.ndarray:
        """Returns the votes on `table`, which has canonical types."""

    def evaluate_out_of_bag(
        self, matrix: Any, out_of_bag: OutOfBagRows
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the votes, and the number of trees that voted on each row, for each shuffle."""
