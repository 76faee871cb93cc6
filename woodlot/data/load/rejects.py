"""The file of dropped rows: each row's location, the reason, and its original cells."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import parts
from woodlot.data.read.formats.base import RaggedRow
from woodlot.data.read.validation_errors import RuleViolation, describe_problem
from woodlot.data.types.text import as_text, flatten_values
from woodlot.data.write.csv_text import encode_csv, escape_formulas
from woodlot.store import files

TEMPORARY_DIRECTORY = "temporary_files"
REJECTS_FILE = "rejects.csv"


def write_batch_rejects(
    directory: str,
    name: str,
    rows: pa.Table,
    row_numbers: np.ndarray,
    violations: Sequence[RuleViolation],
) -> str:
    """Write the `rows` with `violations` to a temporary file in `directory`. Return its address.

    `row_numbers` are relative to the piece until `merge_rejects` has the earlier pieces' lengths.
    """
    dropped = np.unique(np.concatenate([violation.rows for violation in violations]))
    reasons = np.full(len(dropped), "", object)
    for violation in violations:
        reasons[np.searchsorted(dropped, violation.rows)] += (
            f"; {violation.column} {describe_problem(violation.problem)}"
        )
    cells = [as_text(flatten_values(column.take(dropped))) for column in rows.columns]
    table = pa.table(
        [pa.array(row_numbers[dropped]), pa.array([text[2:] for text in reasons]), *cells],
        ["rejected_line", "rejected_because", *rows.column_names],
    )
    address = files.join(directory, TEMPORARY_DIRECTORY, f"rejects-{name}")
    parts.write(address, table)
    return address


def write_ragged_rows(directory: str, name: str, rows: Sequence[RaggedRow]) -> str:
    """Write the ragged `rows` unsplit to a temporary file in `directory`. Return its address."""
    columns = {
        "rejected_line": [row.row_number for row in rows],
        "rejected_because": [f"the row {row.problem}: {row.text}" for row in rows],
    }
    address = files.join(directory, TEMPORARY_DIRECTORY, f"ragged-{name}")
    parts.write(address, pa.table(columns))
    return address


def merge_rejects(
    directory: str, reject_files: Sequence[tuple[str, str, int]], names: Sequence[str]
) -> str:
    """Merge `reject_files` into a CSV file of the columns `names`, and return its address.

    Each entry is (temporary file, source file, lines of the source before its piece).
    """
    address = files.join(directory, REJECTS_FILE)
    with files.open_for_writing(address) as output:
        for index, (path, source, line_offset) in enumerate(reject_files):
            rows = parts.read(path)
            nulls = pa.nulls(rows.num_rows, pa.string())
            cells = {name: rows[name] if name in rows.column_names else nulls for name in names}
            table = pa.table(
                {
                    "rejected_file": pa.repeat(source, rows.num_rows),
                    "rejected_line": pc.add(rows[0], line_offset),
                    "rejected_because": rows[1],
                    **cells,
                }
            )
            output.write(encode_csv(escape_formulas(table), header=index == 0))
    return address
