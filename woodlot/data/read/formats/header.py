"""Locates the table in a file's first rows: below any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, dropwhile, pairwise

import pyarrow as pa

from woodlot.data import limits
from woodlot.data import names as column_names
from woodlot.data.formatting import quote_value
from woodlot.data.types import dates
from woodlot.data.types.text import MISSING_WORDS
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions
from woodlot.units import format_count

Row = Sequence[str]

_MAX_TITLE_ROWS = 150
_VALUE_PATTERN = re.compile(
    r"(?i)[(+−-]?[$€£¥₹]?\s?[+-]?[.,]?\d[\d.,'’\s:/-]*(e[+-]?\d+)?\s?([%$€£]|[ap]m)?\)?"
    r"|\d{4}-\d\d-\d\d[t ]\d.*|[a-z]{3,9}\.? \d\d?,? \d{4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    r"|true|false|[+-]?inf"
)
_COUNTER_NAMES = ("", "Unnamed: 0")
NOTE_PATTERN = re.compile(
    r"(?i)[#*†©]+\s|\*+[^\W\d]|\(\d+\) |\(\d+ rows?|copyright\b|```"
    r"|(notes?|sources?|footnotes?|last updated|generated|exported|quelle|fuente)\b.*:"
)
"""How a note under a table begins."""
_UNIT = re.compile(r"[(\[].*[)\]]|.*[/°%²³].*|[kcm]?[mg]|deg ?[CF]|[kM]?Wh?|[hk]?Pa|USD|EUR|[$€£]")
_LINE_OF_CELLS = re.compile(r".{60}|\S {2,}\S|::|[~^\x01]|\S[,;|\t]\S.*[,;|\t]|( \S*\d\S*){2}")


@dataclass(frozen=True)
class Header:
    """The detected position and column names of a table."""

    skip: int
    """Rows before the first row of data."""
    cells: tuple[str | None, ...]
    """For each cell of a row, its column's name; None for an unnamed column that is empty."""
    counter: str | None
    raw_names: tuple[str, ...]
    """The header's row; empty if there is none."""
    widths: range
    """How many cells a row may have, if any beyond `cells` are empty."""
    notices: tuple[Notice, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self.cells if name is not None)


def find_common_width(rows: Sequence[Row]) -> int:
    """Return the most common cell count of `rows`.

    A tie goes to the greater, as titles are short.
    """
    lengths = [len(row) for row in rows if any(cell.strip() for cell in row)]
    # Notes around a short table may outnumber its rows.
    after_titles = list(dropwhile(lambda length: length == 1, lengths))
    table = list(dropwhile(lambda length: length == 1, reversed(after_titles)))
    widths = Counter(table if len(table) > 2 and 1 not in table else lengths)
    # So may settings above it, as key and value.
    first_widths = table[:3]
    if (
        len(first_widths) == 3
        and len(set(first_widths)) == 1
        and set(table) - set(first_widths) <= {1, 2}
        and first_widths[0] > 2
    ):
        return first_widths[0]
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(
    rows: Sequence[Row], options: ReadOptions, location: str, hint: Collection[str]
) -> Header:
    """Return the `Header` of the file at `location`, from its first `rows`.

    `options` override detection. `hint` holds names that the header is expected to have, such as
    the target's.
    """
    rows = [[cell.strip().strip("\ufeff") for cell in row] for row in rows]
    nonempty_indices = [index for index, row in enumerate(rows) if any(row)]
    if not nonempty_indices:
        raise InputError(f"{location} is empty: it has no header and no rows.")
    table = [rows[index] for index in nonempty_indices]
    width = find_common_width(table)
    column_names.check_width(width, location)
    while len(table) > 2 and _is_note(table[-1], width):
        table.pop()
    top = 0 if options.skip_rows is not None else _find_first_row(table, width, hint)
    first, body = table[top], table[top + 1 :]
    has_header = options.header if options.header is not None else _is_header(first, body, hint)

    notices = []
    if top:
        title = quote_value(" ".join(filter(None, table[0])))
        message = f"Skipped {format_count(top, 'row')} above the table, beginning {title}."
        notices.append(Notice("note", "title", message))
    depth = _count_header_rows(table[top:], options, hint) if has_header else 0
    names, body = _merge_header_rows(table[top : top + depth], hint), table[top + depth :]
    if depth > 1:
        message = (
            f"The header has {depth} rows, "
            f"as {quote_value(' '.join(filter(None, table[top + 1])))} "
            "holds units or names. If that row is data, list its words under missing."
        )
        notices.append(Notice("note", "title", message))
    if not has_header and not options.names:
        message = f"There is no header, so the columns are column_1 to column_{width}."
        notices.append(Notice("note", "no_header", message))
    elif options.header is None and has_header and not _has_names(first, body, hint):
        message = "All cells are text, and the first row is taken for names. If not, header: false"
        notices.append(Notice("note", "header", message))
    cells, counter = _name_columns(names, body, width)
    if options.names:
        cells, counter = _apply_names(cells, options.names, location), None
    elif len(cells) == 1 and not (
        options.separator or options.types or _has_expected_name(first, hint)
    ):
        _reject_unsplit_lines(str(cells[0]), body, location)
    if _count_absent_columns(len(cells), body) and cells[-1] is not None:
        message = (
            "The rows end before the header does, "
            f"so {quote_value(cells[-1])} is read as empty. If "
            "the rows lack another column instead, correct the header."
        )
        notices.append(Notice("warning", "unsure_reading", message))
    skip = nonempty_indices[top + depth - 1] + 1 if depth else nonempty_indices[top]
    result = Header(
        skip,
        tuple(cells),
        counter,
        tuple(first) * has_header,
        _find_allowed_widths(cells, body),
        tuple(notices),
    )
    column_names.check(result.names, location)
    return result


def is_value(cell: str) -> bool:
    """Return whether `cell` looks like a number, a date or a boolean."""
    return _VALUE_PATTERN.fullmatch(cell) is not None


def _is_present(cell: str) -> bool:
    return cell.lower() not in MISSING_WORDS


def _count_title_rows(table: list[list[str]], width: int, hint: Collection[str]) -> int:
    """How many of the first rows lie above the table."""
    max_filled = max(sum(map(bool, row)) for row in table if len(row) == width)

    def is_sparse(row: Row) -> bool:
        count = sum(map(bool, row))
        return count < max_filled and (count <= max(1, max_filled // 2) or len(row) < width - 1)

    is_title = [
        is_sparse(r) or (r[0].startswith("#") and len(r) != width) for r in table[:_MAX_TITLE_ROWS]
    ]
    if all(is_title) or (index := is_title.index(False)) == len(table) - 1:
        return 0
    first, body = table[index], table[index + 1 :]
    following = body and len(first) != width and not _is_names_row(first, body[1:], width)
    if index == 0 and len(first) != width and body and _is_names_row(body[0], body[1:], width):
        return 1  # A title with a separator in it.
    if index == 0 or (_is_header(first, body, hint) and not following):
        return index
    # With no header below them, only lone words are titles; the rest is data with gaps.
    return next(
        (
            count
            for count, row in enumerate(table[:index])
            if sum(map(bool, row)) > 1 or any(map(is_value, row)) or len(row) == width
        ),
        index,
    )


def _is_note(row: Row, width: int) -> bool:
    """Used only to keep notes from misleading detection. `footer` decides what is dropped."""
    lone = sum(map(bool, row)) == 1 and bool(row[0]) and not is_value(row[0])
    return width > 1 and (lone or bool(NOTE_PATTERN.match(row[0])))


def _find_first_row(table: list[list[str]], width: int, hint: Collection[str]) -> int:
    """Return the index of the table's first row, below any titles and key-value settings."""
    top = _count_title_rows(table, width, hint)
    numeric = [index for index in _find_value_columns(table[len(table) // 2 :]) if index < width]
    for index, row in enumerate(table[top : min(_MAX_TITLE_ROWS, len(table) - 2)], top):
        if not numeric or all(i < len(row) and is_value(row[i]) for i in numeric):
            break
        complete = len(row) >= width and all(row[i] and not is_value(row[i]) for i in numeric)
        # Settings are keys and values, where a row of group names or units has no values.
        if (
            complete
            and all(row)
            and any(is_value(c) for earlier_row in table[top:index] for c in earlier_row)
        ):
            return index
    # A row of group names is sparse like a title, but the names below it need it.
    names = [name for name in table[top] if name]
    return top - (top > 0 and len(set(names)) < len(names) and sum(map(bool, table[top - 1])) > 1)


def _find_value_columns(body: Sequence[Row]) -> list[int]:
    width = min(200, max(map(len, body), default=0))
    return [
        index for index in range(width) if _is_value_column(_get_column_cells(body, index)[:20])
    ]


def _count_header_rows(table: Sequence[Row], options: ReadOptions, hint: Collection[str]) -> int:
    """Count the first row, and the rows below it that have words in columns of values."""
    missing_setting = options.missing
    missing = (
        {w for missing_texts in missing_setting.values() for w in missing_texts}
        if isinstance(missing_setting, dict)
        else missing_setting
    )
    for depth in range(min(4, len(table) - 1), 1, -1):
        body = table[depth:]
        numeric = _find_value_columns(body)

        def is_header_row(
            row: Row, body: Sequence[Row] = body, numeric: list[int] = numeric
        ) -> bool:
            cells = {
                i: cell for i, cell in enumerate(row) if _is_present(cell) and cell not in missing
            }
            # A row of units, for unitless columns.
            if set(row) == {"", "-"} and "-" not in missing:
                return all(all(body_row) for body_row in body[:20])
            if row == table[0] or any(
                cell in _get_column_cells(body, i) for i, cell in cells.items()
            ):
                return False
            numeric_headings = [cells[i] for i in numeric if i in cells]
            if any(map(is_value, cells.values())):
                return not _has_distinct_names(table[0]) and _are_periods(row, body)
            if len(numeric_headings) == len(cells):  # Nothing in it is like the text below.
                return bool(numeric_headings) and (
                    len(numeric) > 1 or _UNIT.fullmatch(numeric_headings[0]) is not None
                )
            named = (
                _has_expected_name(row, hint)
                or not _has_distinct_names(table[0])
                or len(set(numeric_headings)) > 1
            )
            return bool(numeric_headings) and (named or all(map(_UNIT.fullmatch, numeric_headings)))

        if all(map(is_header_row, table[1:depth])):
            return depth
    return 1


def _has_distinct_names(row: Row) -> bool:
    """Whether it names every column, but perhaps the first and any empty ones at the end."""
    names = list(dropwhile(lambda name: not name, reversed(row[1:])))
    return all(names) and len({*names, row[0]}) == len(names) + 1


def _has_expected_name(row: Row, hint: Collection[str]) -> bool:
    return any(column_names.find(name, row) for name in hint)


def _merge_header_rows(rows: Sequence[Row], hint: Collection[str]) -> Row | None:
    """Return the names from the one row that distinguishes the columns, else from all `rows`."""
    if len(rows) < 2:
        return rows[0] if rows else None
    width = max(map(len, rows))
    padded = [[*row, *[""] * (width - len(row))] for row in rows]
    index_name = padded.pop()[0] if not any(padded[-1][1:]) else ""  # As pandas writes it.
    # A row of groups leaves the last columns unnamed, so a row that names them comes first.
    candidates = sorted(
        (row for row in padded if _has_distinct_names(row)),
        key=lambda row: _is_missing_last_field(row, padded),
    )
    if names := next(
        (row for row in candidates if _has_expected_name(row, hint)),
        candidates[0] if candidates else None,
    ):
        names = [name or padded[0][index] or padded[-1][index] for index, name in enumerate(names)]
    else:
        groups: Row = list(accumulate(padded[0], lambda last, name: name or last, initial=""))[1:]
        names = [" ".join(filter(None, parts)) for parts in zip(groups, *padded[1:], strict=True)]
    return [index_name or names[0], *names[1:]]


def _is_missing_last_field(row: Row, rows: Sequence[Row]) -> bool:
    """A row of units may also fill the last column, and names nothing."""
    return not row[-1] and any(other[-1] and not _UNIT.fullmatch(other[-1]) for other in rows)


def _has_names(row: Row, body: Sequence[Row], hint: Collection[str]) -> bool:
    """Return whether there is evidence, beyond convention, that `row` is a header."""
    return not body or _has_expected_name(row, hint) or bool(_find_value_columns(body))


def _are_periods(row: Row, body: Sequence[Row]) -> bool:
    """Whether its values are years or dates in order, above cells that mostly are not."""
    indices = [index for index, cell in enumerate(row[:200]) if is_value(cell)]
    if len(indices) < 2:
        return False

    def parse_periods(cells: list[str]) -> pa.Array:
        likely = [c if re.fullmatch(r"(19|20)\d\d|.*\d\D.*", c) else None for c in cells]
        return dates.parse(pa.array(likely, pa.string()), "day_first")

    row_periods = parse_periods([row[index] for index in indices]).to_pylist()
    if None in row_periods or row_periods not in (
        sorted(set(row_periods)),
        sorted(set(row_periods), reverse=True),
    ):
        return False
    below = parse_periods(
        [cell for index in indices for cell in _get_column_cells(body[:20], index)]
    )
    is_plausible = len(row_periods) > 2 or abs((row_periods[1] - row_periods[0]).days) <= 366
    return is_plausible and below.null_count > len(below) / 2


def _count_absent_columns(width: int, body: Sequence[Row]) -> int:
    """Count the last columns that no row reaches. Many, or one short row, are errors instead."""
    absent_count = width - max(map(len, body), default=width)
    return absent_count if len(body) > 1 and 0 < 3 * absent_count <= width else 0


def _find_allowed_widths(cells: Sequence[str | None], body: Sequence[Row]) -> range:
    """Spreadsheets leave out, or add, the separators of empty cells at the end of a row."""
    min_width = last = max((i + 1 for i, name in enumerate(cells) if name is not None), default=1)
    min_width -= _count_absent_columns(last, body)
    while min_width > 1 and (long_rows := [row for row in body if len(row) >= min_width]):
        empty_count, short_count = (
            sum(not row[min_width - 1] for row in long_rows),
            len(body) - len(long_rows),
        )
        if empty_count < len(long_rows) and not (
            empty_count and short_count >= 16
        ):  # Excel decides for 16 rows at once.
            break
        min_width -= 1
    # If the last cell may be empty, a stray separator could push a value into it unseen.
    is_last_always_filled = all(row[last - 1] for row in body if len(row) >= last)
    return range(min_width, (limits.MAX_COLUMNS if is_last_always_filled else len(cells)) + 1)


def _reject_unsplit_lines(name: str, body: Sequence[Row], location: str) -> None:
    cells = _get_column_cells(body, 0)
    lines = [cell for cell in cells if _LINE_OF_CELLS.search(cell)]
    if len(lines) > len(cells) / 2:
        readable = dates.parse(pa.array(lines), "day_first").null_count < len(lines) / 2
        if not readable and (not is_value(lines[0]) or re.search("  |::", lines[0])):
            raise InputError(
                f"{location} reads as one column of text, such as {quote_value(lines[0])}, so its "
                f"layout "
                'is not recognised.\nName what parts its cells, as in separator: "~", or save it '
                f"as CSV. If it is one column: types: {{{quote_value(name)}: category}}"
            )


def _is_names_row(row: Row, body: Sequence[Row], width: int) -> bool:
    """Whether the row is all words, above at least one column of values."""
    return (
        len(row) >= width - 1
        and not any(map(is_value, row))
        and any(
            cell and _is_value_column(_get_column_cells(body, index))
            for index, cell in enumerate(row)
        )
    )


def _get_column_cells(body: Sequence[Row], index: int) -> list[str]:
    return [row[index] for row in body if index < len(row) and _is_present(row[index])]


def _is_value_column(cells: list[str]) -> bool:
    return bool(cells) and sum(map(is_value, cells)) >= 0.8 * len(cells)


def _is_header(row: Row, body: Sequence[Row], hint: Collection[str]) -> bool:
    if not any(map(is_value, row)):  # Files joined end to end repeat their header.
        body = [other for other in body if other != row]
    heading_count = repeated_count = 0
    values: list[tuple[str, list[str]]] = []
    for index, cell in enumerate(row[:200]):
        below = _get_column_cells(body, index)
        if is_value(cell):
            values.append((cell, below))
        elif cell in below:
            repeated_count += 1
        elif _is_present(cell) and _is_value_column(below):
            heading_count += 1
    if not values:
        return bool(heading_count) or not repeated_count or _has_expected_name(row, hint)
    if _are_periods(row, body) or any(c in hint and c not in below for c, below in values):
        return True
    if repeated_count:
        return heading_count > len(values) + repeated_count
    if any(cell and not is_value(cell) and column_names.find(cell, hint) for cell in row):
        return True
    if heading_count >= len(values) or heading_count > 1:
        return True
    # Headers may be numbers too: years, dates, or the 0, 1, 2 of an unnamed DataFrame.
    if all(cell.isdecimal() and len(cell) < 10 for cell, _ in values):
        numbers = [int(cell) for cell, _ in values]
        is_consecutive = all(b == a + 1 for a, b in pairwise(numbers))
        outliers = [cell for cell, below in values if _has_other_shape(cell, below)]
        if is_consecutive and numbers[0] <= 1 and len(numbers) > 1 and outliers:
            return True
        if all(1900 <= number <= 2100 for number in numbers) and len(outliers) == len(values):
            return True
    return (
        bool(heading_count)
        and all(cell not in below for cell, below in values[:1])
        and (all(_has_other_shape(cell, below) for cell, below in values))
    )


def _has_other_shape(cell: str, below: list[str]) -> bool:
    """Whether no cell below has the same shape, as 2024 above prices."""
    shape = re.sub(r"\d", "0", cell)
    if cell.isdecimal() and len(cell) == 4 and below and all(c.isdecimal() for c in below):
        return all(abs(int(other[:18]) - int(cell)) > 50 for other in below)
    return bool(below) and all(re.sub(r"\d", "0", other) != shape for other in below)


def _name_columns(
    header: Row | None, body: Sequence[Row], width: int
) -> tuple[list[str | None], str | None]:
    def is_empty(index: int) -> bool:
        return not any(row[index] for row in body if index < len(row))

    if header is None:
        used = [index for index in range(width) if not is_empty(index)]
        span = range(used[0], used[-1] + 1) if used else range(width)
        return [f"column_{i + 1}" if i in span else None for i in range(width)], None
    names = list(header)
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and not is_empty(width - 1) and _has_row_names(body):
        names.insert(0, "")  # R's write.table leaves the row names out of the header.
    if len(names) < width and all(map(is_empty, range(len(names), width))):
        names += [""] * (width - len(names))
    cells = [name or (None if is_empty(i) else f"column_{i + 1}") for i, name in enumerate(names)]
    is_row_counter = (
        names[0] in _COUNTER_NAMES and len(names) > 1 and all(r[0].isdecimal() for r in body)
    )
    return cells, cells[0] if is_row_counter else None


def _has_row_names(body: Sequence[Row]) -> bool:
    """Whether the first cells are rising whole numbers, or words that never repeat."""
    firsts = [row[0] for row in body]
    if all(cell.isdecimal() and len(cell) < 10 for cell in firsts):
        return len(firsts) > 1 and all(int(a) < int(b) for a, b in pairwise(firsts))
    return len(set(firsts)) == len(firsts) > 1 and not any(map(is_value, firsts))


def _apply_names(cells: list[str | None], names: Sequence[str], location: str) -> list[str | None]:
    if len(names) == len(cells):
        return list(names)
    if len(names) != sum(name is not None for name in cells):
        raise InputError(f"{location} has {len(cells)} columns, but names lists {len(names)}.")
    remaining_names = iter(names)
    return [name and next(remaining_names) for name in cells]
