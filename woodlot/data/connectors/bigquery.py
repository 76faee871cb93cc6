"""`bq://project.dataset.table`, read in ranges of rows through BigQuery's client."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from woodlot.data.connectors.base import Connector, Partition, ReadRequest, Snapshot
from woodlot.data.read import vertex
from woodlot.errors import InputError, import_extra

PARTITION_ROWS = 500_000
_TABLE_ADDRESS = re.compile(r"bq://(.+)[.:]([^.:]+)\.([^.:]+)")


@dataclass(frozen=True, kw_only=True)
class _RowRange(Partition):
    address: str
    first_row: int

    def iter_tables(self, names: Sequence[str], batch_size: int) -> Iterator[pa.Table]:
        end = self.first_row + self.row_count
        with _open_table(self.address) as (client, table):
            # The service returns fields in the table's order, whatever order is requested.
            fields = [field for field in table.schema if field.name in names]
            for offset in range(self.first_row, end, batch_size):
                count = min(batch_size, end - offset)
                row_iterator = client.list_rows(
                    table, fields, max_results=count, start_index=offset
                )
                pages = list(row_iterator.to_arrow_iterable())
                if sum(page.num_rows for page in pages) != count:
                    raise InputError(
                        f"{self.address} changed while it was read.\n"
                        "Run again once it has been written, or read a snapshot of it."
                    )
                yield pa.Table.from_batches(pages).select(names)


@contextmanager
def _open_table(address: str) -> Iterator[tuple[Any, Any]]:
    address_match = _TABLE_ADDRESS.fullmatch(address)
    if address_match is None:
        raise InputError(f"{address} does not name a table.\nWrite bq://PROJECT.DATASET.TABLE.")
    sdk = import_extra("google.cloud.bigquery", "vertex", "A BigQuery source")
    emulator = os.environ.get("BIGQUERY_EMULATOR_HOST")
    options = {"api_endpoint": emulator} if emulator else None
    with vertex.translate_errors(address, "bigquery.tables.getData", bool(emulator)):
        client = sdk.Client(
            address_match[1], vertex.get_credentials(bool(emulator)), client_options=options
        )
        with closing(client):
            dataset = sdk.DatasetReference(address_match[1], address_match[2])
            yield client, client.get_table(dataset.table(address_match[3]))


class BigQuery(Connector):
    name: ClassVar[str] = "BigQuery"

    def read_snapshot(self, request: ReadRequest) -> Snapshot:
        """Rejects views and streaming tables."""
        address = self.url.text
        with _open_table(address) as (_, table):
            row_count = table.num_rows
        if table.table_type not in ("TABLE", "SNAPSHOT"):
            raise InputError(
                f"{address} is of the type {table.table_type}, whose rows have no fixed order and "
                "can change unseen.\nStore them first: CREATE TABLE … AS SELECT * FROM it."
            )
        if table.streaming_buffer is not None:
            raise InputError(
                f"{address} is being streamed into, so its rows cannot be counted.\n"
                "Store them first: CREATE TABLE … AS SELECT * FROM it."
            )
        return Snapshot(
            version=f"modified:{table.modified.isoformat()}:{row_count}",
            names=tuple(field.name for field in table.schema),
            partitions=tuple(
                _RowRange(
                    row_count=min(PARTITION_ROWS, row_count - first_row),
                    address=address,
                    first_row=first_row,
                )
                for first_row in range(0, row_count, PARTITION_ROWS)
            ),
            byte_count=table.num_bytes or 1,
            format_description=self.name,
            is_immutable=False,
        )
