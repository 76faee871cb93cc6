"""Detects a delimited file's dialect from its first lines.

DuckDB 2.0's sniffer found the separator and the first row in 32 of the 38 awkward files of the
tests. One short row, or a row of spaces, made it choose a separator that is not in the file; told
to ignore errors, it kept titles as data and found 30. Workbooks would still need `header`.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from woodlot.data import limits
from woodlot.data.read.formats.blocks import build_long_line_error, build_unclosed_quote_error
from woodlot.data.read.formats.header import Header, find_common_width, find_header, is_value
from woodlot.data.read.formats.text import Head
from woodlot.schemas.read_options import ReadOptions

NO_SEPARATOR = "\x1f"
"""The placeholder separator of a file with one column."""
WIDE_GAP = "\x1e"
"""The placeholder for two or more spaces, where cells contain single spaces."""
SPACE_SEPARATORS = (" ", WIDE_GAP)
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
"""In order of preference: commas may also be decimal marks."""

_SAMPLE_ROWS = 200
_NUMBER = r"[-+.\deE]*\d\.?"
_ALIGNED = rf" *{_NUMBER}( {{2,}}\S+| {_NUMBER}){{2,}} *"

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))


class CellTooLongError(Exception):
    """The row that begins on `line` has a cell over the limit."""

    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Dialect:
    separator: str
    skip_lines: int
    """Lines before the first row of data."""
    padded: bool
    """Whether spaces precede opening quotes, which Arrow's parser does not support."""
    multiline: bool
    """Whether a quoted cell among the first rows holds a newline."""


def iter_records(text: str, separator: str, newline: bytes) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the first line, last line and cells of each row of `text`. Lines count from 1."""
    if separator in SPACE_SEPARATORS:  # Spaces and tabs separate cells, and # begins a comment.
        text = re.sub(r"(?m)^[ \t]*#[^\r\n]*|[ \t]+(?=\r|$)", "", text)
        if separator == WIDE_GAP:
            text = re.sub(r"[ \t]{2,}|\t", WIDE_GAP, re.sub(r"(?m)^[ \t]+", "", text))
        elif "\t" in text:
            text = re.sub(r'("[^"]*")|\t', lambda match: match[1] or " ", text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t"
    )
    # Python also ends a line at a lone CR, so lines are counted as the file has them.
    has_lone_cr = newline == b"\n" and text.count("\r") != text.count("\r\n")
    last = 0
    try:
        for row in reader:
            first = last + 1
            last = first + sum(cell.count("\n") for cell in row) if has_lone_cr else reader.line_num
            yield first, last, row
    except csv.Error:  # The only one that a lenient reader raises.
        raise CellTooLongError(last + 1) from None


def find_dialect(head: Head, options: ReadOptions, hint: Collection[str]) -> tuple[Dialect, Header]:
    """Return the dialect and header of the file that starts with `head`.

    `options` override detection. `hint` holds names that the header is expected to have.
    """
    text, newline, location = head.text, head.newline.encode(), head.file.display_name
    skipped = options.skip_rows or 0
    text = "".join(text.split(head.newline, skipped)[skipped:])
    separator = options.separator
    if declaration := re.match(r'"?sep=(.)"?[^\w\r\n]*(\r\n|\r|\n)', text, re.IGNORECASE):
        separator, text, skipped = (
            separator or declaration[1],
            text[declaration.end() :],
            skipped + 1,
        )

    def parse_first_rows(separator: str) -> list[tuple[int, int, list[str]]]:
        try:
            sample = list(islice(iter_records(text, separator, newline), _SAMPLE_ROWS + 1))
        except CellTooLongError as error:
            raise build_long_line_error(f"{location}, line {skipped + error.line}") from None
        return sample if head.complete and len(sample) <= _SAMPLE_ROWS else sample[:-1] or sample

    if separator is None:
        separator = _choose_separator(
            {s: [r[2] for r in parse_first_rows(s)] for s in SEPARATORS if s in text}
        )
        default_rows = [row for _, _, row in parse_first_rows(separator)]
        # If no first cell contains a space, spaces cannot be the separator.
        candidates = (
            SPACE_SEPARATORS
            if find_common_width(default_rows) < 2
            or any(" " in "".join(r[:1]) for r in default_rows)
            else ()
        )
        # Choose the candidate that gives the most rows of equal width.
        rows_by_separator = {s: [row for _, _, row in parse_first_rows(s)] for s in candidates}
        plausible = {
            s: rows
            for s, rows in rows_by_separator.items()
            if _is_space_separated(rows, default_rows)
        }
        separator = max(
            plausible, key=lambda s: _count_consistent_rows(plausible[s]), default=separator
        )
    if separator in SPACE_SEPARATORS:
        text = _uncomment_header(text)
    sample = parse_first_rows(separator)
    if sample and sample[0][0] != sample[0][1] and len(sample) == 1 and text.count('"') % 2:
        raise build_unclosed_quote_error(f"{location}, line {skipped + 1}")
    header = find_header([row for _, _, row in sample], options, location, hint)
    skipped += sample[header.skip - 1][1] if header.skip else 0
    padded = (
        separator in SPACE_SEPARATORS
        or re.search(rf'(?m)(^|{re.escape(separator)}) +"', text) is not None
    )
    multiline = any(first != last for first, last, _ in sample[header.skip :])
    return Dialect(separator, skipped, padded, multiline), header


def _choose_separator(candidates: dict[str, list[list[str]]]) -> str:
    best, best_score = NO_SEPARATOR, (False, 0.0)
    for separator, all_rows in candidates.items():
        rows = [row for row in all_rows if any(cell.strip() for cell in row)]
        width = find_common_width(rows)
        if not rows or (separator == "," and _is_single_decimal_column(rows)):
            continue
        # A header alone still shows the separator, and the short rows are then reported.
        if width > 1 or len(rows[0]) > 1:
            consistency = sum(len(row) == width for row in rows) / len(rows)
            stray_quotes = sum(cell.count('"') for row in rows for cell in row[:50])
            score = (width > 1, consistency - 0.001 * min(stray_quotes, 1))
            if score > best_score:
                best, best_score = separator, score
    return best


def _count_consistent_rows(rows: list[list[str]]) -> int:
    return [len(row) for row in rows].count(find_common_width(rows))


def _is_space_separated(by_spaces: list[list[str]], default_rows: list[list[str]]) -> bool:
    """Return whether spaces separate columns: rows have equal widths, and are aligned
    or numeric.
    """
    width = find_common_width(by_spaces)
    rows = [row for row in by_spaces if len(row) == width]
    lines = [row for row in default_rows if row and not row[0].lstrip().startswith("#")]
    if width < 2 or len(rows) < max(2, 0.6 * len(lines)):
        return False
    if (
        find_common_width(lines) > 1
    ):  # A tab before the last column, after others that spaces align.
        return sum(bool(re.fullmatch(_ALIGNED, row[0])) for row in lines) > len(lines) / 2
    if all(re.fullmatch(r"-?\d{1,3}( \d{3})*([.,]\d+)?", row[0]) for row in lines[1:]):
        return False
    cells = [cell for row in rows[1:] for cell in row]
    aligned = sum(bool(re.search(r"\S {2,}\S", row[0])) for row in lines) > len(lines) / 2
    if not aligned and len(next(filter(None, by_spaces))) == 1:  # One name, over 10 x 20.
        return False
    return aligned or sum(bool(re.fullmatch(_NUMBER, cell)) for cell in cells) > len(cells) / 2


def _uncomment_header(text: str) -> str:
    """NumPy and many instruments write the names in the last comment."""
    match = re.match(r"(?:\s*#.*\n)*?\s*(#)(.*)\n\s*([^#\s].*)", text)
    if match is None or not re.search(r"[^\W\d]", match[2]):
        return text
    names, cells = match[2].split(), match[3].split()
    if len(names) != len(cells) or not any(map(is_value, cells)) or any(map(is_value, names)):
        return text
    return f"{text[: match.start(1)]} {text[match.end(1) :]}"


def _is_single_decimal_column(rows: list[list[str]]) -> bool:
    return len(rows[0]) == 1 and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(r)) for r in rows[1:])
