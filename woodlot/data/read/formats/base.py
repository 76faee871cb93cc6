"""The interface of every format's reader."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from woodlot.data.read.file import SourceFile
from woodlot.notices import Notice

BATCH_CELLS = 8_000_000
BATCH_ROWS = 500_000

Span = tuple[int, int] | None
"""An independently readable range of a file, in the format's units. None is the entire file."""


class CutInsideQuotes(Exception):
    """A span ended within a quoted cell, so its file must be read in one piece."""


@dataclass(frozen=True)
class RaggedRow:
    """A line that is not a valid row: it has the wrong number of cells, or repeats the header."""

    row_number: int
    problem: str
    text: str
    cells: Sequence[str] = ()
    """Set if the problem is the number of cells."""


@dataclass(frozen=True)
class Batch:
    """Consecutive raw rows of one file, with their locations."""

    rows: pa.Table
    row_numbers: np.ndarray
    """Each row's line or row number, less the `advance` of the file's earlier spans."""
    advance: int = 0
    encoding: str | None = None
    """An encoding guessed from these rows, where the file's start gave no sign of it."""
    ragged: Sequence[RaggedRow] = ()
    """Not included in `rows`. The caller must report them."""
    notices: Sequence[Notice] = ()
    """Notices of guesses that apply only to these rows."""


@dataclass(frozen=True, kw_only=True)
class Reader(ABC):
    """The reader of one file, with its layout already detected. Small and picklable."""

    location_unit: ClassVar[str] = "row"
    """The unit of `Batch.row_numbers`."""
    typed: ClassVar[bool] = False
    """Whether the format distinguishes text from numbers."""
    has_schema: ClassVar[bool] = False
    """Whether its writer declared each column's type, so that text is meant as text."""
    sparse: ClassVar[tuple[str, ...]] = ()
    """Columns whose text is `index:value` pairs."""

    file: SourceFile
    names: tuple[str, ...]
    estimate: int
    """The estimated row count."""
    format_description: str
    """A short description of the format, for messages."""
    counter: str | None = None
    """An unnamed column that only numbers the rows."""
    notices: tuple[Notice, ...] = ()
    decimal_comma_likely: bool = False
    skip_footer: int | None = None

    def list_spans(self) -> list[Span]:
        """Return the spans into which the file can be divided."""
        return [None]

    def count_lines_before(self, span: Span) -> int:
        """Return the total `advance` of the spans before `span`. May be slow: used for errors."""
        return 0

    @abstractmethod
    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        """Yield the columns `names` of `span` in bounded batches, small ones if `small_batches`."""


def compute_batch_size(column_count: int, small_batches: bool = False) -> int:
    """Return the rows per batch for `column_count` columns, fewer if `small_batches`."""
    row_count = max(1, min(BATCH_ROWS, BATCH_CELLS // max(column_count, 1)))
    return min(row_count, 10_000) if small_batches else row_count


def find_index_column(names: Sequence[str]) -> str | None:
    """Return the column among `names` in which pandas stored its index, or None."""
    return next((name for name in ("__index_level_0__", "Unnamed: 0") if name in names), None)
