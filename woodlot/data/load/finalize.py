"""The pass over written parts: casts them to one schema, and summarises and hashes their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from woodlot.data import parts
from woodlot.data.hashing import compute_ordered_checksum, hash_rows
from woodlot.data.load.roles import Roles
from woodlot.data.quality import overlap
from woodlot.data.quality.novelty import UnseenValueCounts
from woodlot.data.quality.summary import Summary
from woodlot.data.table import Part
from woodlot.data.types.zones import INSTANT_PREFIX
from woodlot.executor import Executor
from woodlot.schemas.columns import Column
from woodlot.store import files


@dataclass
class Contents:
    """The summary and checksum of some rows. Those of a table's parts add up to the table's."""

    summary: Summary = field(default_factory=Summary)
    checksum: int = 0
    probes: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def from_rows(
        cls,
        columns: Sequence[Column],
        roles: Roles,
        total_rows: int,
        probe_among: int | None,
        rows: pa.Table,
        first_row: int,
        charted: bool = False,
    ) -> "Contents":
        """Return the contents of `rows`, which start at `first_row` of `total_rows`.

        `probe_among` is the combined row count of the training and test tables, if overlap is
        checked. `charted` also collects histograms.
        """
        training_hashes = hash_rows(rows, roles.training_names)
        code_columns = {column.name for column in columns if column.reading.get("alike") == "codes"}
        uncounted = {*roles.ids, *(name for name in roles.sources if name not in code_columns)}
        carried = [*roles.passthrough_names, *_list_instant_names(rows)]
        return cls(
            Summary.from_rows(rows, columns, first_row, total_rows, uncounted, charted),
            compute_ordered_checksum(hash_rows(rows, carried, training_hashes), first_row),
            [overlap.sample_hashes(training_hashes, probe_among)] if probe_among else [],
        )

    def add(self, other: "Contents") -> None:
        """Merge `other` into these contents."""
        self.summary.add(other.summary)
        self.checksum += other.checksum
        self.probes += other.probes


Describe = Callable[[pa.Table, int], Contents]
"""`Contents.from_rows` for one table: takes some rows, and the index of the first."""


def finalize_parts(
    directory: str,
    written_parts: Sequence[Part],
    schema: pa.Schema,
    describe: Describe,
    executor: Executor,
) -> Contents:
    """Cast `written_parts` in `directory` to `schema`, and return the sum of `describe`
    over them.
    """
    starts = np.cumsum([0, *(part.rows for part in written_parts)]).tolist()
    jobs = [
        (files.join(directory, part.file), start)
        for part, start in zip(written_parts, starts, strict=False)
    ]
    contents = Contents()
    for part_contents in executor.map(partial(_finalize_part, schema, describe), jobs, "profile"):
        contents.add(part_contents)
    return contents


def _finalize_part(schema: pa.Schema, describe: Describe, job: tuple[str, int]) -> Contents:
    address, first_row = job
    rows = parts.read(address)
    schema = pa.schema([*schema, *map(rows.field, _list_instant_names(rows))])
    if not rows.schema.equals(schema) or _get_field_metadata(rows.schema) != _get_field_metadata(
        schema
    ):
        rows = rows.cast(schema, safe=False)
        parts.write(address, rows)
    return describe(rows, first_row)


def _list_instant_names(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if name.startswith(INSTANT_PREFIX)]


def _get_field_metadata(schema: pa.Schema) -> list[object]:
    return [field.metadata or None for field in schema]


def find_novel_values(summary: Summary, trained: Sequence[Column]) -> UnseenValueCounts:
    """Return the missing values and categories in `summary` that the `trained` columns lacked."""
    novelty = UnseenValueCounts()
    for column in trained:
        column_counts = summary.column_stats[column.name]
        if column_counts.missing and not column.missing:
            novelty.missing[column.name] = column_counts.missing
        if column.type == "category" and (
            unseen := sorted(column_counts.values.keys() - column.categories)
        ):
            novelty.unseen[column.name] = sum(column_counts.values[value] for value in unseen)
            novelty.examples[column.name] = unseen[:3]
    return novelty
