"""Formats rows as CSV that other programs parse correctly."""

import pyarrow as pa
import pyarrow.compute as pc

from woodlot import notices
from woodlot.data.types.text import as_text, flatten_values, is_text

FORMULA = r"(?s)^\s*(=|[-+@].*[(|!+*/^&=])"
"""Text that a spreadsheet would run. A label such as -1 or +ve is harmless."""
_NUMBER = r"^\s*[-+][\d.,]+[eE]\+\d+\s*$"


def escape_formulas(rows: pa.Table) -> pa.Table:
    """Return `rows` with an apostrophe before each formula in a cell or column name.

    A spreadsheet then shows it as text. Returns `rows` itself if it has no formula.
    """
    original = [pa.array(rows.column_names, pa.string()), *map(flatten_values, rows.columns)]
    escaped = [_escape_formulas(values) for values in original]
    if all(after is before for before, after in zip(original, escaped, strict=True)):
        return rows
    return pa.table(escaped[1:], escaped[0].to_pylist())


def _escape_formulas(values: pa.Array) -> pa.Array:
    if not is_text(values.type):
        return values
    is_formula = pc.match_substring_regex(values, FORMULA)
    if is_formula.true_count:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(values, _NUMBER))
    if not is_formula.true_count:
        return values
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)


def warn_of_formulas() -> None:
    """Emit the warning that formulas were escaped."""
    notices.warn(
        "formula_label",
        "A label, kept cell or header that a spreadsheet would run as a formula is written with "
        "an apostrophe before it. Parquet output keeps them exact, as does predict's exact_labels.",
    )


def _format_cells(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = flatten_values(values)
    if pa.types.is_nested(values.type):
        values = as_text(values)
    if pa.types.is_timestamp(values.type):
        text = pc.replace_substring_regex(values.cast(pa.string()), r"\.0+(Z|[+-]\d+|$)", r"\1")
        return pc.replace_substring_regex(text, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    if not pa.types.is_string(values.type):
        return values.cast(pa.string())
    # Arrow's own writer quotes all text or none; people expect quotes only where needed.
    needs_quotes = pc.match_substring_regex(values, r'[",\r\n]')
    if not needs_quotes.true_count:
        return values
    doubled = pc.replace_substring(values, '"', '""')
    return pc.if_else(needs_quotes, pc.binary_join_element_wise('"', doubled, '"', ""), values)


def encode_csv(rows: pa.Table, header: bool) -> bytes:
    """Return `rows` as CSV bytes, preceded by the column names if `header`."""
    header_line = b""
    if header:
        header_line = (
            ",".join(_format_cells(pa.array(rows.column_names)).to_pylist()) + "\n"
        ).encode()
    if not rows.num_rows:
        return header_line
    cells = [_format_cells(column).fill_null("").cast(pa.large_string()) for column in rows.columns]
    comma, newline = (pa.scalar(text, pa.large_string()) for text in ",\n")
    lines = pc.binary_join_element_wise(*cells, comma)
    text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), newline)
    return b"".join((header_line, text[0].as_buffer(), b"\n"))
