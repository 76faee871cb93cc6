"""Finds duplicate keys across all parts, one hash bucket at a time to bound memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import parts
from woodlot.data.hashing import hash_rows
from woodlot.data.load import rejects
from woodlot.data.load.plan import Plan
from woodlot.data.load.scan import ROW_NUMBER_COLUMN, ScanResult, count_labels, get_keys_address
from woodlot.data.read.validation_errors import RuleViolation, ValidationErrors
from woodlot.data.types.text import as_text, flatten_values
from woodlot.executor import Executor
from woodlot.store import files

BUCKET_ROWS = 4_000_000
_PROBLEM = "repeats an earlier row, and must be unique"


def enforce_unique_keys(
    scan: ScanResult, plan: Plan, directory: str, executor: Executor, drop: bool
) -> None:
    """Add each duplicate of a unique key of `plan` to the errors of `scan`.

    With `drop`, also remove those rows from the parts in `directory`.
    """
    stats = scan.stats
    addresses = [get_keys_address(directory, part.file) for part in stats.written_parts]
    bucket_count = -(-stats.rows // BUCKET_ROWS)
    jobs = [(key, bucket) for key in plan.terms.unique for bucket in range(bucket_count)]
    duplicates: dict[int, dict[tuple[str, ...], list[np.ndarray]]] = {}
    results = executor.map(partial(_find_duplicates, addresses, bucket_count, drop), jobs, "keys")
    for (key, _), by_part in zip(jobs, results, strict=True):
        for index, rows in by_part.items():
            duplicates.setdefault(index, {}).setdefault(key, []).append(rows)
    for index, by_key in sorted(duplicates.items()):
        part, keys = stats.written_parts[index], parts.read(addresses[index])
        row_numbers = keys[ROW_NUMBER_COLUMN].to_numpy()
        violations = [
            RuleViolation(" + ".join(key), _PROBLEM, np.sort(np.concatenate(rows)))
            for key, rows in by_key.items()
        ]
        key_text = pa.table({" + ".join(key): _join_key_columns(keys, key) for key in by_key})
        errors = ValidationErrors.from_violations(
            violations, key_text, np.abs(row_numbers), scan.pieces[part.piece].reader
        )
        stats.validation_errors.add(errors.with_line_offset(scan.line_offsets[part.piece]))
        is_duplicate = np.zeros(len(row_numbers), bool)
        is_duplicate[np.concatenate([violation.rows for violation in violations])] = True
        is_stored = row_numbers > 0
        stats.invalid += int(is_duplicate[is_stored].sum())
        if drop:
            rows = parts.read(files.join(directory, part.file))
            stored_indices = np.cumsum(is_stored) - 1
            violations = [
                replace(violation, rows=stored_indices[violation.rows]) for violation in violations
            ]
            rejects_path = rejects.write_batch_rejects(
                directory, f"repeats-{part.file}", rows, row_numbers[is_stored], violations
            )
            stats.reject_files.append((rejects_path, part.piece))
            rows = rows.filter(~is_duplicate[is_stored])
            parts.write(files.join(directory, part.file), rows)
            target = plan.roles.target
            labels = count_labels(rows[plan.renames.get(target, target)]) if target else None
            stats.written_parts[index] = replace(part, rows=rows.num_rows, labels=labels)


def _join_key_columns(keys: pa.Table, key: Sequence[str]) -> pa.Array:
    return pc.binary_join_element_wise(*(as_text(flatten_values(keys[name])) for name in key), ", ")


def _find_duplicates(
    addresses: Sequence[str], bucket_count: int, stored_only: bool, job: tuple[tuple[str, ...], int]
) -> dict[int, np.ndarray]:
    """Return, by part, the rows in this bucket whose key an earlier row has. Nulls are ignored."""
    key, bucket = job
    hashes, positions = [], []
    for index, address in enumerate(addresses):
        keys = parts.read(address, [*key, ROW_NUMBER_COLUMN])
        part_hashes = hash_rows(keys, key)
        is_in_bucket = part_hashes % np.uint64(bucket_count) == bucket
        for name in key:
            is_in_bucket &= keys[name].is_valid().to_numpy()
        if stored_only:
            is_in_bucket &= keys[ROW_NUMBER_COLUMN].to_numpy() > 0
        hashes.append(part_hashes[is_in_bucket])
        positions.append(np.flatnonzero(is_in_bucket) + (index << 32))
    all_hashes = np.concatenate(hashes)
    ordered = np.sort(all_hashes)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    candidates = np.concatenate(positions)[np.isin(all_hashes, shared)]
    # Equal hashes give only candidates, so compare their values.
    seen: set[tuple[object, ...]] = set()
    duplicates = {}
    for index in np.unique(candidates >> 32).tolist():
        rows = candidates[candidates >> 32 == index] & (2**32 - 1)
        keys = parts.read(addresses[index], key).take(rows)
        is_duplicate = np.zeros(len(rows), bool)
        for row, values in enumerate(
            zip(*(column.to_pylist() for column in keys.columns), strict=True)
        ):
            is_duplicate[row] = values in seen
            seen.add(values)
        if is_duplicate.any():
            duplicates[index] = rows[is_duplicate]
    return duplicates
