"""Detects where a table ends: above its totals and trailing notes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.formatting import quote_value
from woodlot.data.read.formats.base import Batch, Reader
from woodlot.data.read.formats.header import NOTE_PATTERN, is_value
from woodlot.data.types import numbers
from woodlot.data.types.text import as_text, clean_text, flatten_values, is_text
from woodlot.notices import Notice
from woodlot.units import format_count

_TAIL_ROWS = 100
_SUMMARY_LABEL = re.compile(
    r"(?i)\W*((grand |overall )?totals?|sum|all|average|avg|mean|total général|totale|totaal|totalt"
    r"|summe|gesamt(ergebnis|summe)?|insgesamt|suma|razem|итого|всего|[合总總][计計]|합계)\W*"
    r"|(grand )?total\b.*"
)


@dataclass(frozen=True)
class _Row:
    number: int
    cells: Sequence[str]
    ragged: bool = False

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell] or [""]


def select_footer_columns(reader: Reader, requested: Sequence[str]) -> list[str]:
    """Return the columns of `reader` to read for `requested` and for footer detection.

    A typed file needs only the columns where a total's label could be.
    """
    needed = {*requested, reader.names[0], reader.counter}
    return [name for name in reader.names if name in needed or not reader.typed]


def drop_footer(batches: Iterator[Batch], reader: Reader, is_complete: bool) -> Iterator[Batch]:
    """Yield a file's last `batches` without the footer. `is_complete` means they are all of it.

    A typed file was written by a program: it has no notes, and any total has a label.
    """
    stated_count, buffered = reader.skip_footer, list[Batch]()
    for batch in batches:
        buffered.append(batch)
        while len(buffered) > 1 and sum(len(b.row_numbers) for b in buffered[1:]) > _TAIL_ROWS + (
            stated_count or 0
        ):
            is_complete = False
            yield buffered.pop(0)
    if reader.typed and stated_count is None and not _has_summary_row(buffered):
        yield from buffered
        return
    rows = _get_last_rows(buffered, _TAIL_ROWS + (stated_count or 0))
    end, notices = max(0, len(rows) - (stated_count or 0)), list[Notice]()
    if stated_count is None and rows:
        end = end if reader.typed else _find_notes_start(rows, buffered[0].rows.num_columns)
        end, notices = _find_totals_start(rows[:end], buffered, is_complete)
        if end < len(rows):
            message = (
                f"Skipped {format_count(len(rows) - end, 'row')} of "
                "totals or notes under the table, "
                f"beginning {quote_value(' '.join(rows[end].filled))}. To keep all, "
                "set skip_footer: 0"
            )
            notices.append(Notice("note", "footer", message))
    for batch in buffered:
        batch = _truncate_batch(batch, rows[end].number) if end < len(rows) else batch
        yield replace(batch, notices=[*batch.notices, *notices])


def _has_summary_row(batches: Sequence[Batch]) -> bool:
    last = (flatten_values(column[-1:]) for batch in batches[-1:] for column in batch.rows.columns)
    texts = (
        cell_text
        for cells in last
        if is_text(cells.type)
        for cell_text in cells.to_pylist()
        if cell_text
    )
    return any(_SUMMARY_LABEL.fullmatch(cell_text.strip()) for cell_text in texts)


def _truncate_batch(batch: Batch, row_number: int) -> Batch:
    count = int(np.searchsorted(batch.row_numbers, row_number))
    ragged = [row for row in batch.ragged if row.row_number < row_number]
    return replace(
        batch, rows=batch.rows[:count], row_numbers=batch.row_numbers[:count], ragged=ragged
    )


def _get_last_rows(batches: Sequence[Batch], count: int) -> list[_Row]:
    rows = []
    for batch in batches:
        columns = [
            as_text(flatten_values(column[-count:])).to_pylist() for column in batch.rows.columns
        ]
        for row_number, *cells in zip(batch.row_numbers[-count:].tolist(), *columns, strict=True):
            rows.append(_Row(row_number, [(cell or "").strip() for cell in cells]))
        rows += [_Row(row.row_number, row.cells, True) for row in batch.ragged if row.cells]
    return sorted(rows, key=lambda row: row.number)[-count:]


def _find_notes_start(rows: Sequence[_Row], width: int) -> int:
    """Notes fill few cells, and are marked, separated or prose. A truncated row is not a note."""

    def can_be_note(row: _Row) -> bool:
        first, *others = row.filled
        sparse = row.ragged or len(row.filled) <= min(2, width - 1)
        marked = bool(others and NOTE_PATTERN.match(first)) and not any(map(is_value, others))
        return not is_value(first) and (sparse or marked)

    start = len(rows)
    while start and can_be_note(rows[start - 1]):
        start -= 1
    table = rows[:start]
    if not table or sum(len(row.filled) == 1 for row in table) > len(table) / 2:
        return len(rows)
    step = max(np.diff([row.number for row in table]), default=1)
    max_word_count = max(len(row.cells[0].split()) for row in table)
    for index in range(start, len(rows)):
        first, *others = rows[index].filled
        is_label_only = rows[index].cells[0] == first and not any(map(is_value, others))
        is_prose = is_label_only and len(first.split()) > max(2, 2 * max_word_count)
        is_separated = rows[index].number - rows[index - 1].number > step and is_label_only
        if NOTE_PATTERN.match(first if is_label_only else f"{first}:") or is_prose or is_separated:
            return index
    return len(rows)


def _find_totals_start(
    rows: Sequence[_Row], batches: Sequence[Batch], is_complete: bool
) -> tuple[int, list[Notice]]:
    """A total has a summary label or none, and its numbers must match the rows above."""

    def get_label(row: _Row) -> str | None:
        texts = [cell for cell in row.cells if cell and not is_value(cell)]
        if row.ragged or (row.cells[0] and not texts):
            return None
        return "" if not texts else texts[0] if _SUMMARY_LABEL.fullmatch(texts[0]) else None

    start = len(rows)
    while start > max(2, len(rows) - 3) and get_label(rows[start - 1]) is not None:
        start -= 1
    for row_index in range(start, len(rows)):
        row = rows[row_index]
        above = [_truncate_batch(batch, row.number).rows for batch in batches]
        name = get_label(row) or ""
        # A name that other rows have, such as All, or none at all, proves nothing.
        exact = not name or any(name in other.cells for other in rows[:start])
        is_mean = re.match(r"(?i)\W*(av|mean)", name) is not None
        matches = [
            _is_aggregate(cell, [table[index] for table in above], is_complete, exact, is_mean)
            for index, cell in enumerate(row.cells)
            if is_value(cell)
        ]
        if sum(matches) > len(matches) / 2 if exact or is_mean else any(matches):
            return row_index, []
    last = get_label(rows[-1])
    if not last or any(last in row.cells for row in rows[:-1]):
        return len(rows), []
    message = (
        f"The last row is called {quote_value(last)}, but is not the sum of the others, so it is "
        "kept. To leave it out, set skip_footer: 1"
    )
    return len(rows), [Notice("warning", "unsure_reading", message)]


def _is_aggregate(
    cell: str, column: Sequence[pa.ChunkedArray], is_complete: bool, exact: bool, is_mean: bool
) -> bool:
    text = pa.concat_arrays([*(as_text(flatten_values(part)) for part in column), pa.array([cell])])
    text = clean_text(text, use_missing_words=True).drop_null()
    number_format = numbers.detect_number_format(text[-1000:])
    values = numbers.parse(text, number_format.decimal or ".", number_format.unit).cast(
        pa.float64(), safe=False
    )
    above = values[:-1].drop_null()
    stated, total = values[-1].as_py(), pc.sum(above).as_py()
    if not stated or not total or (exact and (is_mean or len(above) < 4)):
        return False
    if not is_complete:  # The buffered rows are only some of those that it sums.
        return not exact and abs(stated) > abs(total)
    total /= len(above) if is_mean else 1
    return bool(abs(stated - total) <= abs(total) * (1e-9 if exact else 0.001))
