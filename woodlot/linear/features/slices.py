"""Distributes partitions into slices: the rows that one task processes in one step.

A slice mixes partitions from across the table, because the table may be sorted. It indexes its own
features, so a task pulls only the weights that it uses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from woodlot.executor import Executor
from woodlot.linear.features import bands, selection
from woodlot.linear.features.partitions import Partition, Rows, StoredRows
from woodlot.linear.features.vocabulary import Vocabulary
from woodlot.linear.storage.arrays import StoredArray
from woodlot.store import files

_PARTITIONS_PER_GROUP = 8

RowRange = tuple[StoredRows, int, int]
"""A partition's rows, a start index and an exclusive end index."""


@dataclass(frozen=True)
class Slice:
    rows: StoredRows
    """Their column values are indices into `slots`."""
    slots: StoredArray
    """Ascending. Slot 0 is the intercept, and the features follow in key order."""
    weight: float
    """The total weight of the rows."""
    banded: bool
    """Whether its entries are laid out as `bands` describes."""

    @property
    def entries(self) -> int:
        return self.rows.columns.count

    def read(self) -> Rows:
        """Return the rows. Implicit values of 1 are expanded unless the layout is banded."""
        rows = self.rows.read()
        return rows if self.banded else rows._replace(values=_expand_values(rows))


@dataclass(frozen=True)
class Assignment:
    """The row ranges that one task writes as slices."""

    name: str
    row_ranges: list[RowRange]
    slice_count: int
    is_validation: bool = False


def assign_slices(
    partitions: Sequence[Partition],
    slice_rows: int,
    vocabulary: Vocabulary,
    output_count: int,
    directory: str,
    executor: Executor,
) -> tuple[list[Slice], list[Slice]]:
    """Write `partitions` to `directory` as slices of about `slice_rows` rows.

    Return the training slices and the validation slices. Each partition's file is deleted after its
    last use.
    """
    assignments, training_slices, validation_slices = (
        list(_iter_assignments(partitions, slice_rows)),
        list[Slice](),
        list[Slice](),
    )
    last_use = {
        partition.starts.address: assignment
        for assignment in assignments
        for partition, _, _ in assignment.row_ranges
    }
    results = executor.map(
        partial(_write_slices, vocabulary, directory, output_count), assignments, "shuffled parts"
    )
    for slices, assignment in zip(results, assignments, strict=True):
        (validation_slices if assignment.is_validation else training_slices).extend(slices)
        for partition, _, _ in assignment.row_ranges:
            if last_use[partition.starts.address] is assignment:
                files.remove(partition.starts.address)
    return training_slices, validation_slices


def _iter_assignments(partitions: Sequence[Partition], slice_rows: int) -> Iterator[Assignment]:
    """Slices have about `slice_rows` rows, at most a partition's. Small ones share a task."""
    sizes = [partition.rows.targets.count for partition in partitions]
    training_counts = [partition.training_count for partition in partitions]
    group_count, slice_rows = (
        -(-len(partitions) // _PARTITIONS_PER_GROUP),
        min(slice_rows, max(sizes)),
    )
    slices_per_task = max(1, max(sizes) // (2 * slice_rows))
    for group_index in range(group_count):
        group = range(group_index, len(partitions), group_count)
        slice_count = -(-sum(training_counts[index] for index in group) // slice_rows)
        for first in range(0, slice_count, slices_per_task):
            end = min(first + slices_per_task, slice_count)
            row_ranges = [
                (
                    partitions[index].rows,
                    training_counts[index] * first // slice_count,
                    training_counts[index] * end // slice_count,
                )
                for index in group
            ]
            yield Assignment(f"{group_index}-{first}", row_ranges, end - first)
        for index in group:
            if validation_count := partitions[index].validation_count:
                row_range = (
                    partitions[index].rows,
                    training_counts[index],
                    training_counts[index] + validation_count,
                )
                yield Assignment(f"held-{index}", [row_range], 1, is_validation=True)


def _write_slices(
    vocabulary: Vocabulary, directory: str, output_count: int, assignment: Assignment
) -> list[Slice]:
    pieces = [
        partition.slice_rows(first, end).read()
        for partition, first, end in assignment.row_ranges
        if first < end
    ]
    if not pieces:
        return []
    rows = _concatenate_rows(pieces)
    keys, columns = selection.index_keys(rows.columns)
    rows, slots = rows._replace(columns=columns), vocabulary.find_ranks(keys)
    slot_dtype = "<u4" if len(vocabulary) < 2**32 else "<i8"
    address, slices = files.join(directory, f"slices-{assignment.name}"), []
    with files.open_for_writing(address) as file:
        for local_rows, local_slots in _split_rows(
            rows, slots, min(assignment.slice_count, len(rows.targets))
        ):
            local_rows, width = (
                local_rows._replace(columns=local_rows.columns + 1),
                len(local_slots) + 1,
            )
            is_wide = output_count == 1 and width > bands.MIN_COLUMNS
            if banded := is_wide and len(local_rows.targets) <= bands.MAX_ROWS:
                local_rows = Rows(*bands.to_banded(*local_rows[:3], width), *local_rows[3:])  # type: ignore[call-arg]
            stored = StoredRows.write(file, address, local_rows)
            stored_slots = StoredArray.write(
                file, address, np.append(0, local_slots + 1), slot_dtype
            )
            slices.append(Slice(stored, stored_slots, float(local_rows.row_weights.sum()), banded))
    return slices


def _split_rows(
    rows: Rows, slots: np.ndarray, slice_count: int
) -> Iterator[tuple[Rows, np.ndarray]]:
    if slice_count == 1:
        yield rows, slots
        return
    for slice_index in range(slice_count):
        local_rows = rows.take(np.arange(slice_index, len(rows.targets), slice_count))
        slot_indices, columns = selection.index_keys(local_rows.columns)
        yield local_rows._replace(columns=columns), slots.take(slot_indices.view(np.int64))


def _expand_values(rows: Rows) -> np.ndarray:
    values = rows.values if len(rows.values) else np.ones(len(rows.columns), np.float32)
    values.flags.writeable = False  # Like stored arrays, or each kernel is compiled twice.
    return values


def _concatenate_rows(pieces: Sequence[Rows]) -> Rows:
    if any(len(piece.values) for piece in pieces):
        pieces = [piece._replace(values=_expand_values(piece)) for piece in pieces]
    lengths = np.concatenate([np.diff(piece.starts) for piece in pieces])
    other_arrays = (np.concatenate(arrays) for arrays in list(zip(*pieces, strict=True))[1:])
    return Rows(np.append(0, lengths.cumsum()), *other_arrays)
