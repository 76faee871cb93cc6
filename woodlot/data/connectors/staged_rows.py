"""Output rows that wait in a Parquet file until they are written to a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.table_urls import TableUrl

_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class StagedRows:
    """The local Parquet file `path`, whose destination is `url`. It can be read again to retry."""

    path: str
    url: TableUrl

    @cached_property
    def schema(self) -> pa.Schema:
        return pq.read_schema(self.path)

    def open_reader(self, convert: Callable[[pa.Table], pa.Table]) -> pa.RecordBatchReader:
        """Return a stream of the rows, each batch passed through `convert`."""
        batches = pq.ParquetFile(self.path, pre_buffer=False).iter_batches(_BATCH_ROWS)
        return pa.RecordBatchReader.from_batches(
            convert(self.schema.empty_table()).schema,
            (result for batch in batches for result in convert(pa.table(batch)).to_batches()),
        )

    def validate_keys(self, keys: Sequence[str]) -> None:
        """Raise InputError unless the columns `keys` identify each row."""
        for name in keys:
            if name not in self.schema.names:
                raise InputError(
                    f"{self.url}: the output has no column {quote_value(name)} for key."
                    f"{suggest_closest(name, self.schema.names)}\nIts columns are "
                    f"{format_list(self.schema.names)}. In predict, keep adds the input's."
                )
        columns = [_to_groupable(values) for values in self._read_columns(keys)]
        for name, values in zip(keys, columns, strict=True):
            if values.null_count:
                raise InputError(
                    f"{self.url}: the key {quote_value(name)} is missing in {values.null_count:,} "
                    "of the rows to write.\nFill it in, or leave those rows out."
                )
        indices = [str(index) for index in range(len(keys))]
        counts = pa.table(columns, indices).group_by(indices).aggregate([([], "count_all")])
        for row in counts.filter(pc.field("count_all") > 1)[:1].to_pylist():
            raise InputError(
                f"{self.url}: {row['count_all']:,} of the rows to write have the key "
                f"{format_list(row[index] for index in indices)}.\n"
                f"Add the columns that tell them apart: key={','.join(keys)},COLUMN"
            )

    def validate_columns(self, table_schema: pa.Schema, normalize: Callable[[str], str]) -> None:
        """Raise InputError if a table of `table_schema` lacks a column, or would round one.

        `normalize` gives equal results for the names that the table takes as one.
        """
        types = {normalize(field.name): field.type for field in table_schema}
        if absent := [name for name in self.schema.names if normalize(name) not in types]:
            raise InputError(
                f"{self.url}: the table has no column {format_list(absent)}. Its columns are "
                f"{format_list(table_schema.names)}.\nAdd the missing ones, or name a new table."
            )
        for field in self.schema:
            is_fractional = pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)
            if is_fractional and pa.types.is_integer(types[normalize(field.name)]):
                values = self._read_columns([field.name])[0]
                if pc.any(pc.not_equal(pc.floor(values), values)).as_py():
                    raise InputError(
                        f"{self.url}: the table's column {quote_value(field.name)} holds integers, "
                        "so fractions would be rounded.\nChange its type, or name a new table."
                    )

    def _read_columns(self, names: Sequence[str]) -> list[pa.ChunkedArray]:
        rows = pq.ParquetFile(self.path).read(list(names))
        return [rows[name] for name in names]


def _to_groupable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(values.type):
        return values.cast(values.type.value_type)
    return values.cast(getattr(values.type, "storage_type", values.type))
