"""Spreadsheets: xlsx, and whatever else calamine opens. Cells are read as a CSV file's would be."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.data import limits
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats import streams
from woodlot.data.read.formats.base import Batch, Reader, Span
from woodlot.data.read.formats.delimited import drop_empty_rows
from woodlot.data.read.formats.header import find_header
from woodlot.data.read.formats.stacked_tables import detect_stacked_tables
from woodlot.data.types import mixed
from woodlot.data.types.text import format_cell
from woodlot.errors import InputError, suggest_closest
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions

XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_BATCH_CELLS = 1_000_000
_FRONT_MATTER_NAME = re.compile(
    r"(?i)\W*((table of )?contents?|toc|index|cover( sheet)?|notes|read ?me|about|metadata"
    r"|code ?book|data dictionary|inhalt(sverzeichnis)?|sommaire|[ií]ndice|目录|目次)\W*"
)


@dataclass(frozen=True, kw_only=True)
class WorkbookReader(Reader):
    sheet: str
    skip: int
    cells: tuple[str | None, ...]

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        rows = islice(
            _iter_cell_rows(_open_book(self.file).get_sheet_by_name(self.sheet)), self.skip, None
        )
        width, first_row = len(self.cells), self.skip + 1
        named_indices = [index for index, name in enumerate(self.cells) if name is not None]
        while chunk := list(islice(rows, max(1, _BATCH_CELLS // width))):
            columns = {
                str(i): _to_column(cells) for i, cells in enumerate(zip(*chunk, strict=True))
            }
            table, row_numbers = drop_empty_rows(
                pa.table(columns), np.arange(first_row, first_row + len(chunk))
            )
            first_row += len(chunk)
            yield Batch(
                table.select(named_indices).rename_columns(self.names).select(names), row_numbers
            )


def _open_book(file: SourceFile) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook

    content = streams.read_all(file)
    if content.startswith(streams.ZIP_MAGIC):
        with streams.open_archive(file, io.BytesIO(content)) as zipped:
            if sum(entry.file_size for entry in zipped.infolist()) > limits.MAX_IN_MEMORY_BYTES:
                raise streams.build_size_error(file)
    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(content))
    except CalamineError as error:
        raise InputError(
            f"{file.display_name} cannot be opened as a workbook ({error}).\n"
            "Save it again, without a password."
        ) from error


def _iter_cell_rows(sheet: Any) -> Iterator[list[Any]]:
    return iter(() if sheet.start is None else sheet.iter_rows())


def _iter_text_rows(sheet: Any) -> Iterator[list[str]]:
    return ([_format_cell(cell) for cell in row] for row in _iter_cell_rows(sheet))


def _to_column(cells: Sequence[Any]) -> pa.Array:
    """Integers stay typed, because a spreadsheet turns the code 00501 into 501."""
    is_integer = np.array(
        [type(cell) in (int, float) and abs(cell) < 2**62 and cell % 1 == 0 for cell in cells]
    )
    typed, others = np.flatnonzero(is_integer), np.flatnonzero(~is_integer)
    text = pa.array([_format_cell(cells[row]) for row in others.tolist()], pa.string())
    if not len(typed):
        return text
    numbers = pa.array([int(cells[row]) for row in typed.tolist()], pa.int64())
    return mixed.build_union([(others, text), (typed, numbers)])


def _format_cell(cell: Any) -> str:
    text = format_cell(cell) or ""
    # A float is unambiguous, but the text 1.234 would be ambiguous among decimal commas.
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." else text


def open_workbook(file: SourceFile, options: ReadOptions, hint: Collection[str]) -> WorkbookReader:
    """Return the reader of one sheet of `file`. Arguments are as in `open_file`."""
    book = _open_book(file)
    notices = []
    if options.sheet is not None:
        if options.sheet not in book.sheet_names:
            raise InputError(
                f"{file.display_name} has no sheet {quote_value(options.sheet)}."
                f"{suggest_closest(options.sheet, book.sheet_names)}\n"
                f"Its sheets are {format_list(book.sheet_names)}."
            )
        name, sheet = options.sheet, book.get_sheet_by_name(options.sheet)
    else:
        name, sheet = _choose_sheet(book)
        if len(book.sheet_names) > 1:
            message = (
                f"Of the sheets {format_list(book.sheet_names)}, only {quote_value(name)} is read. "
                "The sheet setting chooses another."
            )
            notices.append(Notice("note", "sheet", message))
    skipped = options.skip_rows or 0
    head = list(islice(_iter_text_rows(sheet), skipped, skipped + 200))
    notices += detect_stacked_tables(head, len(head) < 200, options)
    # Only a column that is empty all the way down may be left out.
    unused = {i for i in range(len(head[0]) if head else 0) if not any(row[i] for row in head)}
    head += (
        [row for row in _iter_text_rows(sheet) if any(row[i] for i in unused)][:50]
        if unused
        else []
    )
    header = find_header(head, options, file.display_name, hint)
    return WorkbookReader(
        file=file,
        names=header.names,
        estimate=max(0, sheet.end[0] + 1 - skipped - header.skip),
        format_description=f"workbook, sheet {quote_value(name)}",
        counter=header.counter,
        notices=(*notices, *header.notices),
        sheet=name,
        skip=skipped + header.skip,
        cells=header.cells,
    )


def _choose_sheet(book: Any) -> tuple[str, Any]:
    """Return the first visible sheet with a table, which skips a cover, notes or contents."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    names = visible or book.sheet_names
    sheets = [(name, book.get_sheet_by_name(name)) for name in names]
    filled = [(name, sheet) for name, sheet in sheets if sheet.height > 1]
    sheets = [entry for entry in filled if not _is_front_matter(*entry, names)] or sheets
    largest = max(sheet.height * sheet.width for _, sheet in sheets)
    return next(
        (name, sheet)
        for name, sheet in sheets
        if sheet.height * sheet.width == largest or (sheet.height > 10 and sheet.width > 1)
    )


def _is_front_matter(name: str, sheet: Any, sheet_names: Sequence[str]) -> bool:
    """Return whether `sheet` is mostly text, and is named as contents or lists the other sheets."""
    cells = [cell for row in islice(_iter_cell_rows(sheet), 500) for cell in row if cell != ""]
    texts = [cell for cell in cells if isinstance(cell, str)]
    if len(texts) < len(cells) / 2:
        return False
    others = [other for other in sheet_names if other != name]
    patterns = [re.compile(rf"(?i)\s*{re.escape(other.strip())}\b") for other in others]
    counts = [sum(bool(pattern.match(text)) for text in texts) for pattern in patterns]
    # A list of contents names each sheet about once, unlike a column of categories.
    listed_count = sum(0 < count <= 2 for count in counts)
    return bool(_FRONT_MATTER_NAME.fullmatch(name)) or listed_count >= max(
        2, len(others) / 2, sheet.height / 10
    )
