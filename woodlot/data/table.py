"""A stored table: Parquet parts that hold features and label together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.data import parts as part_files
from woodlot.data.hashing import sample_row_indices
from woodlot.data.types.text import to_floats
from woodlot.schemas.columns import Column, Label, Task
from woodlot.store import documents, files
from woodlot.store.artifacts import TABLE_FILE, Reference

TABLE_FORMAT = 4


@dataclass(frozen=True)
class Part:
    """One Parquet file of a table."""

    file: str
    """Relative to the table's directory."""
    rows: int


@dataclass(frozen=True)
class Table:
    """A small reference to rows in the store. The rows are the parts' rows, in order."""

    folder: str
    parts: tuple[Part, ...]
    columns: tuple[Column, ...]
    digest: str
    """The hash of the content, independent of how the rows are divided into files or parts."""
    features: tuple[str, ...]
    target: str | None = None
    task: Task | None = None
    classes: tuple[Label, ...] = ()
    """The target's sorted values, where the task is to classify."""
    ids: tuple[str, ...] = ()
    weight: str | None = None
    """The column of sample weights."""

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def addresses(self) -> list[str]:
        return [files.join(self.folder, part.file) for part in self.parts]

    @property
    def reference(self) -> Reference:
        """Its digest also covers how text was read, which a model keeps for reading new rows."""
        readings = [column.reading for column in self.columns]
        return Reference("table", self.folder, documents.compute_digest([self.digest, readings]))

    def get_column(self, name: str) -> Column:
        """Return the column called `name`."""
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def read_part(self, index: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Return `columns`, or all columns, of the part at `index`."""
        columns = list(self._by_name) if columns is None else columns
        return part_files.read(files.join(self.folder, self.parts[index].file), columns)

    def list_stored_names(self) -> list[str]:
        """Return the parts' column names, which include the instants of times with offsets."""
        return part_files.read_names(self.addresses[0])

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return `columns`, or all columns, of all rows."""
        return pa.concat_tables(self.read_part(i, columns) for i in range(len(self.parts)))

    def read_weights(self) -> np.ndarray | None:
        """Return each row's sample weight, or None if the table has no weight column."""
        return to_floats(self.read([self.weight])[self.weight]) if self.weight else None

    def read_rows(self, span: range, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of the rows in `span`, which may cross parts."""
        pieces, first = [], 0
        for part, address in zip(self.parts, self.addresses, strict=True):
            start, stop = max(span.start - first, 0), min(span.stop - first, part.rows)
            if start < stop:
                pieces.append(part_files.read_rows(address, columns, start, stop))
            first += part.rows
        return pa.concat_tables(pieces)

    def sample_rows(self, max_rows: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Return `columns` of at most `max_rows` evenly spread rows, independent of
        partitioning.
        """
        sample_rows, first, pieces = sample_row_indices(self.rows, max_rows), 0, []
        for index, part in enumerate(self.parts):
            part_rows = (
                sample_rows[(sample_rows >= first) & (sample_rows < first + part.rows)] - first
            )
            if len(part_rows):
                pieces.append(self.read_part(index, columns).take(part_rows))
            first += part.rows
        return pa.concat_tables(pieces)

    def save(self) -> None:
        """Write `table.json`. Call it after the parts are written."""
        # Not `asdict`, which copies every category and profile, value by value.
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        content["parts"] = [vars(part) for part in self.parts]
        content["columns"] = [column.to_json() for column in self.columns]
        del content["folder"]
        documents.write(files.join(self.folder, TABLE_FILE), TABLE_FORMAT, content)

    @classmethod
    def open(cls, directory: str) -> "Table":
        """Return the table stored in `directory`."""
        stored: dict[str, Any] = documents.read(files.join(directory, TABLE_FILE), TABLE_FORMAT)
        stored["parts"] = [Part(**part) for part in stored["parts"]]
        stored["columns"] = [Column.from_json(column) for column in stored["columns"]]
        return cls(
            directory,
            **{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()},  # type: ignore[arg-type]
        )
