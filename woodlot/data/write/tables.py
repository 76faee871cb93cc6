"""Writes output rows to a table in a database or lakehouse."""

from woodlot import notices
from woodlot.data.connectors import get_connector
from woodlot.data.connectors.staged_rows import StagedRows


def write_table(parquet_path: str, url: str) -> None:
    """Write the rows of the local file `parquet_path` to the table `url`, in one transaction."""
    connector = get_connector(url)
    rows = StagedRows(parquet_path, connector.url)
    if keys := connector.url.get_write_mode()[1]:
        rows.validate_keys(keys)
    if not connector.write(rows):
        notices.note("already_written", f"{url} already has every row, so none was added again.")
