"""Detects test rows that also occur in training, and so inflate the score."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data import parts
from woodlot.data.hashing import hash_rows
from woodlot.data.names import find
from woodlot.data.table import Table
from woodlot.data.types.convert import convert
from woodlot.schemas.columns import Column

_SAMPLE_ROWS = 500_000
_WARNING_FRACTION = 0.01


def sample_hashes(hashes: np.ndarray, total_rows: int) -> np.ndarray:
    """Return the lowest `hashes` of `total_rows` rows, so that equal rows are sampled together."""
    if total_rows <= _SAMPLE_ROWS:
        return hashes
    return hashes[hashes < np.uint64(2**64 * _SAMPLE_ROWS // total_rows)]


def sample_part_hashes(names: Sequence[str], total_rows: int, address: str) -> np.ndarray:
    """Return the distinct sampled hashes of the columns `names` of the part at `address`."""
    return np.unique(sample_hashes(hash_rows(parts.read(address, names), names), total_rows))


def report_overlap(train: Sequence[np.ndarray], test: Sequence[np.ndarray], test_rows: int) -> None:
    """Emit a notice if the sampled `test` hashes, of `test_rows` rows, occur in `train`."""
    test_hashes = np.concatenate(test)
    train_hashes = np.sort(np.concatenate(train))
    shared_count = int(
        (
            np.searchsorted(train_hashes, test_hashes, "right")
            > np.searchsorted(train_hashes, test_hashes)
        ).sum()
    )
    if not shared_count:
        return
    fraction = shared_count / len(test_hashes)
    count = (
        f"{shared_count:,}"
        if len(test_hashes) == test_rows
        else f"About {round(fraction * test_rows):,}"
    )
    message = (
        f"{count} of the {test_rows:,} test rows ({fraction:.1%}) also "
        f"stand{'s' * (count == '1')} in training, with the same features and target"
    )
    if fraction >= _WARNING_FRACTION and shared_count > 1:
        advice = "If they are copies, the score is too good: remove them, or split by group."
        notices.warn("overlap", f"{message}. {advice}")
    else:
        notices.note("overlap", f"{message}.")


def mark_seen_rows(table: Table, trained_on: Sequence[Table], key: str | None = None) -> np.ndarray:
    """Return a mask of the rows of `table` that occur in one of the tables `trained_on`.

    Compares all shared columns, including ids; or only `key`, which all tables must have.
    """
    seen = np.zeros(table.rows, bool)
    for training in trained_on:
        pairs = _pair_columns(table, training, key)
        table_hashes = np.concatenate(
            [_hash_part(table, part, pairs, 0) for part in range(len(table.parts))]
        )
        for part in range(len(training.parts)):
            seen |= np.isin(table_hashes, _hash_part(training, part, pairs, 1))
    return seen


def is_coincidence(match_count: int, table: Table, training: Table) -> bool:
    """Return whether chance explains that `match_count` rows of `table` occur in `training`.

    That happens where columns have few values. A new row matches as often as a training row equals
    another (the Good-Turing estimate).
    """
    pairs, indices = _pair_columns(table, training, None), range(len(training.parts))
    hashes = np.concatenate([_hash_part(training, index, pairs, 1) for index in indices])
    rate = 1 - np.count_nonzero(np.unique_counts(hashes).counts == 1) / training.rows
    variance = table.rows * rate * (1 - rate) * (1 + 2 * table.rows / training.rows)
    return bool(match_count <= table.rows * rate + 3 * np.sqrt(variance))


def _pair_columns(table: Table, training: Table, key: str | None) -> list[tuple[Column, Column]]:
    training_columns = {column.name: column for column in training.columns}
    columns = [column for column in table.columns if key is None or find(key, [column.name])]
    pairs = [
        (column, training_columns[name])
        for column in columns
        if (name := find(column.name, training_columns))
    ]
    return [pair for pair in pairs if (pair[0].type == "sparse") == (pair[1].type == "sparse")]


def _hash_part(
    table: Table, part: int, pairs: Sequence[tuple[Column, Column]], pair_index: int
) -> np.ndarray:
    """A column that two loads parse differently is converted by both formats, so that
    they agree.
    """
    rows = table.read_part(part, list(dict.fromkeys(pair[pair_index].name for pair in pairs)))
    hashes = np.zeros(table.parts[part].rows, np.uint64)
    for pair in pairs:
        values = rows[pair[pair_index].name]
        if (pair[0].type, pair[0].reading) != (pair[1].type, pair[1].reading):
            values = convert(convert(values, pair[1])[0], pair[0])[0]
        hashes = hash_rows(pa.table({"values": values}), ["values"], hashes)
    return hashes


def report_seen(is_seen: np.ndarray) -> None:
    """Warn if the mask `is_seen` marks many test rows.

    For tables that no split or load compared.
    """
    seen_count, row_count = int(is_seen.sum()), len(is_seen)
    if seen_count > 1 and seen_count >= _WARNING_FRACTION * row_count:
        notices.warn(
            "overlap",
            f"{seen_count:,} of the {row_count:,} test rows ({seen_count / row_count:.1%}) are "
            f"among the rows "
            "or groups that this model was trained on, so these are training scores.",
        )
