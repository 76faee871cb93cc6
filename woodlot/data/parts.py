"""Writes and reads the Parquet files that a stored table is made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from woodlot.data.types.sparse import is_sparse
from woodlot.store import checksums, files

_SPARSE_GROUP_ROWS = 8192
"""Sparse rows are slow to decode, so a reader of some should be able to skip the others."""


def write(address: str, rows: pa.Table) -> None:
    """Write `rows` to `address` as Parquet, with page checksums."""
    # Floats hardly compress, and trying costs more time than all the rest of a load.
    dictionary_columns = [
        field.name for field in rows.schema if not pa.types.is_floating(field.type)
    ]
    sparse_paths = [f"{field.name}.list.element" for field in rows.schema if is_sparse(field.type)]
    with files.open_for_writing(address) as file:
        pq.write_table(
            rows,
            file,
            row_group_size=_SPARSE_GROUP_ROWS if sparse_paths else None,
            use_dictionary=dictionary_columns + [f"{path}.value" for path in sparse_paths],
            column_encoding={f"{path}.index": "DELTA_BINARY_PACKED" for path in sparse_paths}
            or None,
            compression={field.name: "snappy" for field in rows.schema if field.type == pa.string()}
            or "none",
            write_statistics=False,
            write_page_checksum=True,
        )


def read(address: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Return `columns`, or all columns, of the part at `address`. Raise DamageError if corrupt."""
    with _open_part(address) as parquet:
        return parquet.read(columns, use_threads=False)


def read_names(address: str) -> list[str]:
    """Return the column names of the part at `address`."""
    with _open_part(address) as parquet:
        return list(parquet.schema_arrow.names)


def read_rows(address: str, columns: Sequence[str], start: int, stop: int) -> pa.Table:
    """Return `columns` of the rows from `start` up to `stop` of the part at `address`."""
    with _open_part(address) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        offsets = np.cumsum([0, *(group.num_rows for group in groups)])
        group_indices = np.flatnonzero((offsets[:-1] < stop) & (offsets[1:] > start)).tolist()
        rows = parquet.read_row_groups(group_indices, columns, use_threads=False)
    return rows.slice(start - offsets[group_indices[0]], stop - start)


@contextmanager
def _open_part(address: str) -> Iterator[pq.ParquetFile]:
    """Pages are verified as they are read, so reading one column costs only that column's bytes."""
    options = {"pre_buffer": False, "page_checksum_verification": True}
    try:
        if files.is_local(address):
            with pq.ParquetFile(address, **options) as parquet:
                yield parquet
        else:
            with files.open_for_reading(address) as file:
                yield pq.ParquetFile(file, **options)
    except FileNotFoundError:
        raise checksums.create_damage_error(address, "is missing") from None
    except (OSError, pa.ArrowInvalid) as error:
        if getattr(error, "errno", None) or type(error) not in (OSError, pa.ArrowInvalid):
            raise  # An OS or network error, not a corrupt file.
        cause = str(error).strip().partition("\n")[0]
        raise checksums.create_damage_error(address, f"cannot be read ({cause})") from error
