"""Counts what training never saw: new categories, and missing values where there were none."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.types.few import MAX_SMALL_BATCH_ROWS, find_unknown, match_categories
from woodlot.data.types.sparse import Entries
from woodlot.schemas.columns import Column
from woodlot.units import format_count

_MAX_EXAMPLES = 3
_MAX_REPORTED_COLUMNS = 8


@dataclass(frozen=True)
class LearntSparse(Column):
    """A model's sparse column. Its features are too many to list, so `knows` tests membership."""

    knows: Callable[[np.ndarray], np.ndarray] = field(kw_only=True, compare=False, repr=False)


@dataclass
class UnseenValueCounts:
    """Counts of unseen categories, new missing values and unseen sparse features."""

    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    missing: Counter[str] = field(default_factory=Counter)
    ignored: int = 0
    """Sparse values whose feature training never saw."""

    @classmethod
    def from_rows(cls, rows: pa.Table, columns: Sequence[Column]) -> "UnseenValueCounts":
        """Return the counts for `rows`, compared with the training `columns`."""
        novelty = cls()
        for column in columns:
            values = rows[column.name]
            if values.null_count and not column.missing:
                novelty.missing[column.name] = values.null_count
            if column.type == "category" and column.categories:
                count, examples = _count_unseen(values, column.categories)
                if count:
                    novelty.unseen[column.name], novelty.examples[column.name] = count, examples
            if isinstance(column, LearntSparse):
                novelty.ignored += int((~column.knows(Entries.from_column(values).indices)).sum())
        return novelty

    def add(self, other: "UnseenValueCounts") -> None:
        """Merge the counts and examples of `other` into this one."""
        self.unseen.update(other.unseen)
        self.missing.update(other.missing)
        self.ignored += other.ignored
        for name, values in other.examples.items():
            merged = dict.fromkeys([*self.examples.get(name, []), *values])
            self.examples[name] = list(merged)[:_MAX_EXAMPLES]

    def warn(self) -> None:
        """Emit a warning for each kind of novel value that was counted."""
        if self.unseen:
            descriptions = [
                f"{format_count(count, 'row')} in {quote_value(name)} (such "
                f"as {format_list(self.examples[name])})"
                for name, count in self.unseen.items()
            ]
            notices.warn(
                "unseen_category",
                f"Categories unseen in training: {_join_descriptions(descriptions)}.",
            )
        if self.ignored:
            values = format_count(self.ignored, "value")
            notices.warn("unseen_feature", f"Ignored {values} of features unseen in training.")
        if self.missing:
            descriptions = [
                f"{format_count(count, 'row')} in {quote_value(name)}"
                for name, count in self.missing.items()
            ]
            notices.warn(
                "new_missing",
                f"Missing values where training had none: {_join_descriptions(descriptions)}.",
            )


def _count_unseen(values: pa.ChunkedArray, categories: Sequence[str]) -> tuple[int, list[str]]:
    """Return how many `values` are not among `categories`, and the first distinct ones."""
    if len(values) <= MAX_SMALL_BATCH_ROWS:
        cells = find_unknown(values.to_pylist(), categories)
        return len(cells), list(dict.fromkeys(cells))[:_MAX_EXAMPLES]
    unseen = values.filter(pc.invert(match_categories(values, categories))).drop_null()
    return len(unseen), unseen.unique()[:_MAX_EXAMPLES].to_pylist()


def _join_descriptions(descriptions: list[str]) -> str:
    omitted_count = len(descriptions) - _MAX_REPORTED_COLUMNS
    return "; ".join(descriptions[:_MAX_REPORTED_COLUMNS]) + (
        f"; and {omitted_count:,} more columns" if omitted_count > 0 else ""
    )
