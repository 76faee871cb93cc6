from typing import TYPE_CHECKING

from woodlot.cli import options
from woodlot.cli.options import AsJson
from woodlot.cli.read_options import (
    ReadingSettings,
    add_set_flag_hint,
    parse_read_options,
    show_notices,
)
from woodlot.cli.terminal import format_table, print_json, print_result

if TYPE_CHECKING:
    from woodlot.data.load.inspection import Inspection


def inspect(
    data: options.Data,
    settings: ReadingSettings = None,
    as_json: AsJson = False,
) -> None:
    """Show how a file is read: its rows, columns, types and missing values."""
    from woodlot import notices
    from woodlot.data.load import inspection
    from woodlot.executor import ThreadExecutor

    with add_set_flag_hint(), notices.collect() as collected:
        report = inspection.inspect(data, parse_read_options(settings), ThreadExecutor())
    if as_json:
        columns = [{"name": c.name, "type": c.type, "missing": c.missing} for c in report.columns]
        print_json({"rows": report.row_count, "columns": columns})
    else:
        _show_inspection(report)
    show_notices(collected)


def _show_inspection(report: "Inspection") -> None:
    from woodlot.data.formatting import quote_value
    from woodlot.data.types import sparse
    from woodlot.data.types.text import as_text, flatten_values
    from woodlot.units import format_count

    rows = [("column", "type", "missing", "first values")]
    for column in report.columns:
        first = flatten_values(report.first_rows[column.name]).drop_null()
        if column.type == "sparse":
            values = sparse.format_rows(first[:1])
        else:
            values = as_text(first.unique()[:3]).to_pylist()
        examples = ", ".join(
            quote_value(value) if "," in value else quote_value(value)[1:-1] for value in values
        )
        name = column.name if column.name.isprintable() else quote_value(column.name)
        rows.append((name, column.type, f"{column.missing:,}", examples))
    files = f" in {report.file_count:,} files" if report.file_count > 1 else ""
    print_result(
        f"{format_count(report.row_count, 'row')} and "
        f"{format_count(len(report.columns), 'column')}{files} "
        f"({'; '.join(report.format_descriptions[:3])})\n"
    )
    print_result(format_table(rows, right=(2,)))
