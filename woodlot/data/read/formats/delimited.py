"""CSV and its relatives. Every cell is read as text."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from woodlot.data.formatting import quote_value
from woodlot.data.read.formats import blocks
from woodlot.data.read.formats.base import Batch, RaggedRow, Span
from woodlot.data.read.formats.dialect import (
    SEPARATORS,
    SPACE_SEPARATORS,
    WIDE_GAP,
    CellTooLongError,
    Dialect,
    find_dialect,
    iter_records,
)
from woodlot.data.read.formats.stacked_tables import detect_stacked_tables
from woodlot.data.read.formats.text import Block, Head, TextReader
from woodlot.data.types.text import clean_text, flatten_values, to_mask
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions
from woodlot.units import format_count

_SURVEYED_LINES = 5000
BLOCK_BYTES = 16 * 2**20
SPAN_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True)
class DelimitedReader(TextReader):
    dialect: Dialect
    cells: tuple[str | None, ...]
    header: tuple[str, ...]
    widths: range

    def list_spans(self) -> list[Span]:
        return self.split_into_spans(SPAN_BYTES)

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        previous_line, size = 0, min(BLOCK_BYTES, 2**20) if small_batches else BLOCK_BYTES
        for block in self.iter_blocks(span, size, self.dialect.separator, self.dialect.skip_lines):
            self._reject_backslash_quotes(block.data, span, block.line)
            ragged: list[RaggedRow] = []
            try:
                rows, line_numbers = self._parse_block(block, span, ragged)
            except CellTooLongError as error:
                raise blocks.build_long_line_error(
                    self.format_location(span, block.line + error.line)
                ) from None
            line = block.line + block.lines
            yield Batch(
                rows.select(names), line_numbers, line - previous_line, block.guessed, ragged
            )
            previous_line = line

    def _reject_backslash_quotes(self, block: bytes, span: Span, line: int) -> None:
        """Standard CSV rules would silently drop and add characters in such a cell."""
        if b"\\" not in block:
            return
        delimiters = re.escape(self.dialect.separator.encode()) + rb"\r\n"
        # Atomic groups: before Python 3.11.5, *+ loses its position after a plain group fails.
        escaped = rb'(?<![^%s])"(?>[^"\\]++|""|\\(?!"))*+\\" *+[^"%s]' % (delimiters, delimiters)
        if match := re.search(escaped, block):
            line += block.count(self.newline, 0, match.end())
            raise InputError(
                f"{self.format_location(span, line + 1)}: a quote within a quoted cell is written "
                f'as \\".\n'
                'Write it twice, as "", or export the table as Parquet.'
            )

    def _parse_block(
        self, block: Block, span: Span, ragged: list[RaggedRow]
    ) -> tuple[pa.Table, np.ndarray]:
        rows = None if self.dialect.padded else self._parse_with_arrow(block.data)
        if rows is None:
            rows, line_numbers = self._parse_with_python(block.data, block.line, ragged)
        elif rows.num_rows == block.lines:
            line_numbers = np.arange(1, block.lines + 1)
        else:
            line_numbers = self._find_row_start_lines(block.data, rows.num_rows)
        rows, line_numbers = drop_empty_rows(rows, line_numbers + block.line)
        if len(header_rows := self._find_repeated_headers(rows)):
            text = self.dialect.separator.join(self.header)
            ragged += [
                RaggedRow(int(line_number), "repeats the header", text)
                for line_number in line_numbers[header_rows]
            ]
            data_rows = np.delete(np.arange(len(line_numbers)), header_rows)
            rows, line_numbers = rows.take(data_rows), line_numbers[data_rows]
        for index, name in enumerate(self.cells):
            if name is None and (
                values := clean_text(flatten_values(rows[index]))
            ).null_count < len(values):
                row = int(to_mask(values.is_valid()).argmax())
                raise InputError(
                    f"{self.format_location(span, line_numbers[row])}: cell {index + 1} holds "
                    f"{quote_value(values[row])}, "
                    "but its column has no name, and is empty in the first rows.\n"
                    "Correct the row, or name every column with the names setting."
                )
        named_indices = [index for index, name in enumerate(self.cells) if name is not None]
        rows = rows.select(named_indices).rename_columns(self.names)
        return _remove_flags(rows) if _is_from_eurostat(self.names) else rows, line_numbers

    def _find_repeated_headers(self, rows: pa.Table) -> np.ndarray:
        header_cells = [
            (index, name) for index, name in enumerate(self.header[: rows.num_columns]) if name
        ]
        if len(header_cells) < 2 or all(name.isdecimal() for _, name in header_cells):
            return np.empty(0, np.int64)
        (index, name), *others = header_cells
        matches = np.flatnonzero(
            to_mask(pc.ends_with(flatten_values(rows[index]), name))
        )  # After any BOM.
        for index, name in others:
            if len(matches):
                matches = matches[
                    to_mask(pc.equal(clean_text(flatten_values(rows[index]).take(matches)), name))
                ]
        return matches

    def _parse_with_arrow(self, block: bytes) -> pa.Table | None:
        """Return the rows of `block`, or None if a row has the wrong number of cells."""
        names = [str(index) for index in range(len(self.cells))]
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.dialect.separator),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _parse_with_python(
        self, block: bytes, line: int, ragged: list[RaggedRow]
    ) -> tuple[pa.Table, np.ndarray]:
        width = len(self.cells)
        separator, tables, rows, line_numbers = self.dialect.separator, [], [], []
        for first_line, _, row in iter_records(block.decode(), separator, self.newline):
            if len(row) in self.widths and not "".join(row[width:]).strip():
                rows.append(row[:width] + [""] * (width - len(row)))
                line_numbers.append(first_line)
            elif any(cells := [cell.strip() for cell in row]):
                problem = f"has {format_count(len(row), 'cell')}, but the table has {width} columns"
                ragged.append(
                    RaggedRow(
                        line + first_line,
                        problem,
                        separator.join(row).replace(WIDE_GAP, "  "),
                        cells,
                    )
                )
            if len(rows) * width > 200_000:  # Python's strings are large; Arrow's are not.
                tables.append(to_text_table(rows, width))
                rows = []
        return pa.concat_tables([*tables, to_text_table(rows, width)]), np.array(
            line_numbers, np.int64
        )

    def _find_row_start_lines(self, block: bytes, row_count: int) -> np.ndarray:
        """Return each row's first line, in a `block` with blank lines or quoted newlines."""
        data = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(data == self.newline[0])
        starts = np.concatenate([[0], ends[:-1] + 1])
        is_unquoted = np.searchsorted(np.flatnonzero(data == ord('"')), starts) % 2 == 0
        lines = np.flatnonzero(is_unquoted & (data[starts] != 10) & (data[starts] != 13)) + 1
        if len(lines) == row_count:
            return lines
        parsed = iter_records(block.decode(), self.dialect.separator, self.newline)
        return np.resize([first for first, _, row in parsed if row], row_count)


def _is_from_eurostat(names: Sequence[str]) -> bool:
    """Its first column is headed by the dimensions, as in unit,geo\\time."""
    return bool(names) and re.fullmatch(r"[\w,]+\\(time|TIME_PERIOD|geo)", names[0]) is not None


def _remove_flags(rows: pa.Table) -> pa.Table:
    """Eurostat writes a status after a value: "1297 p" is provisional, and ": c" confidential."""
    pattern = r"^\s*(-?[\d.]+|:) ?[a-z@][a-zA-Z@]{0,3}\s*$"
    values = (pc.replace_substring_regex(column, pattern, r"\1") for column in rows.columns[1:])
    return pa.table([rows[0], *values], rows.column_names)


def to_text_table(rows: Sequence[Sequence[str | None]], width: int) -> pa.Table:
    """Return `rows` of `width` cells as a table of strings, with numbered columns."""
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.table({str(i): pa.array(cells, pa.string()) for i, cells in enumerate(columns)})


def drop_empty_rows(rows: pa.Table, line_numbers: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Return `rows` and their `line_numbers`, without the rows whose cells are all blank."""
    empty = np.ones(rows.num_rows, bool)
    for column in rows.columns:
        empty &= ~to_mask(
            pc.greater(pc.binary_length(pc.ascii_trim_whitespace(flatten_values(column))), 0)
        )
        if not empty.any():
            return rows, line_numbers
    return rows.filter(~empty), line_numbers[~empty]


def open_delimited(head: Head, options: ReadOptions, hint: Collection[str]) -> DelimitedReader:
    """Return the reader of the file that starts with `head`. Arguments are as in `open_file`."""
    start = head.text[:4096]
    control_count = len(re.findall(r"[\x02-\x08\x0e-\x19]", start))
    if control_count > len(start) / 100 + 1 or start.count("\0") > len(start) / 2:
        raise InputError(
            f"{head.file.display_name} is not a table that woodlot reads: it holds binary data.\n"
            "Save it as CSV, Parquet, JSON Lines or xlsx."
        )
    dialect, header = find_dialect(head, options, hint)
    notices = [*header.notices, *head.notices]
    separator = {**SEPARATORS, **dict.fromkeys(SPACE_SEPARATORS, "spaces")}.get(dialect.separator)
    if separator not in (None, "commas") and not options.separator:
        notices.append(Notice("note", "separator", f"Cells are separated by {separator}."))
    if dialect.separator not in SPACE_SEPARATORS and not dialect.multiline:
        lines = head.text.split(head.newline, _SURVEYED_LINES)
        rows = [
            line.rstrip("\r").replace('"', "").split(dialect.separator)
            for line in lines[:_SURVEYED_LINES]
        ]
        notices += detect_stacked_tables(rows, head.complete and len(lines) == len(rows), options)
    if _is_from_eurostat(header.names):
        message = "Values are read without Eurostat's flags, such as p for provisional."
        notices.append(Notice("note", "flags", message))
    return DelimitedReader(
        **head.get_reader_fields(divisible=not dialect.multiline),
        names=header.names,
        estimate=max(0, head.lines - dialect.skip_lines),
        format_description=", ".join(
            filter(None, ["CSV", separator, head.encoding or "utf-8", head.compression])
        ),
        counter=header.counter,
        notices=tuple(notices),
        dialect=dialect,
        cells=header.cells,
        header=header.raw_names,
        widths=header.widths,
        decimal_comma_likely=dialect.separator == ";",
    )
