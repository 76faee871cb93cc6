"""The pass over every row: conversion, validation, and writing of parts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import limits, parts
from woodlot.data.contracts.terms import ResolvedContract
from woodlot.data.contracts.validation import Validator
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.hashing import hash_rows
from woodlot.data.load import rejects
from woodlot.data.load.derivation import Derivation
from woodlot.data.load.plan import Plan
from woodlot.data.load.roles import Roles
from woodlot.data.quality.summary import check_categories, count_values
from woodlot.data.read.dataset import Dataset, Piece
from woodlot.data.read.formats.base import Batch, CutInsideQuotes
from woodlot.data.read.validation_errors import (
    RuleViolation,
    ValidationErrors,
    build_parse_violation,
)
from woodlot.data.types import free_text, numbers, zones
from woodlot.data.types.convert import convert
from woodlot.data.types.inference import MAX_CODES, detect_codes
from woodlot.data.types.sampling import TypeInference
from woodlot.data.types.text import as_text, clean_text, flatten_values, is_text, to_mask
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.notices import Notice
from woodlot.schemas.columns import Column
from woodlot.store import files

ROW_NUMBER_COLUMN = "__place__"
_MAX_UNEXPECTED_VALUES = 50
_HASH_SAMPLE_RATE = 256
_MIN_HASH_COUNT = 2_000


@dataclass(frozen=True)
class ScanSettings:
    """What a worker needs in order to scan a piece."""

    columns: Sequence[Column]
    roles: Roles
    terms: ResolvedContract
    renames: Mapping[str, str]
    inferred: frozenset[str]
    """Columns whose type was inferred, and so may still change."""
    high_cardinality: frozenset[str]
    """Text features that may exceed the limit on categories."""
    low_cardinality: frozenset[str]
    """Number columns with so few values that they may be codes."""
    directory: str | None
    """None to write and validate nothing, and only count."""
    prefix: str
    keep_rejects: bool
    derivation: Derivation


@dataclass(frozen=True)
class WrittenPart:
    """The metadata of one part."""

    file: str
    rows: int
    types: Mapping[str, pa.DataType]
    """The type of each number column that has a value in this part."""
    piece: int
    labels: Counter[Any] | None
    """The target's values; None if there are too many."""


@dataclass
class ScanStatistics:
    """The statistics and outputs of one piece, or of all pieces."""

    rows: int = 0
    filtered: int = 0
    """Rows that do not meet `where`. They are not among `rows`."""
    invalid: int = 0
    unlabelled: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    written_parts: list[WrittenPart] = field(default_factory=list)
    validation_errors: ValidationErrors = field(default_factory=ValidationErrors)
    reject_files: list[tuple[str, int]] = field(default_factory=list)
    """The address of each temporary rejects file, with its piece's index."""
    unexpected_values: dict[str, pa.Array] = field(default_factory=dict)
    """Values that suggest another type or format for their column."""
    encodings: set[str] = field(default_factory=set)
    notices: list[Notice] = field(default_factory=list)
    advance: int = 0
    sampled_hashes: dict[str, set[int]] = field(default_factory=dict)
    """One in `_HASH_SAMPLE_RATE` hashes of each high-cardinality column, to estimate its size."""

    codes: dict[str, Counter[str]] = field(default_factory=dict)
    """The value counts of each low-cardinality column, until it exceeds `MAX_CODES`."""

    def add_code_counts(self, name: str, counts: Counter[str]) -> None:
        """Add the value `counts` of the column `name`, unless it already has too many values."""
        if len(self.codes.setdefault(name, Counter())) <= MAX_CODES:
            self.codes[name].update(dict(counts.most_common(MAX_CODES + 1)))

    def add_sampled_hashes(self, name: str, hashes: Iterable[int]) -> None:
        """Add `hashes` of the column `name`.

        Raise as soon as it is clearly over the category limit.
        """
        self.sampled_hashes.setdefault(name, set()).update(hashes)
        if len(self.sampled_hashes[name]) > _MIN_HASH_COUNT:
            check_categories(name, round(len(self.sampled_hashes[name]) * _HASH_SAMPLE_RATE / 1.1))


@dataclass(frozen=True)
class ScanResult:
    """The result of scanning a dataset."""

    stats: ScanStatistics
    columns: list[Column]
    """The columns that were read, then the derived ones."""
    notices: list[Notice]
    pieces: list[Piece]
    line_offsets: list[int]
    """For each piece, the lines of its file that lie before it."""


def scan_dataset(
    plan: Plan, directory: str | None, executor: Executor, keep_rejects: bool = False
) -> ScanResult:
    """Scan all rows of `plan` on `executor`, write parts to `directory`, and return the result.

    If `directory` is None, only count. With `keep_rejects`, also write the invalid rows. The scan
    restarts, rarely, if late rows change how a column or file must be read.
    """
    dataset = plan.dataset
    inference = dataset.infer_types(plan.names, plan.hints, executor)
    attempt = 0
    while True:
        columns, notices = inference.settle()
        aligned_columns, zone_notices = plan.deriving.align_time_zones(columns)
        outdated = [
            zones.build_zone_notice(old)
            for old, new in zip(columns, aligned_columns, strict=True)
            if old is not new
        ]
        columns, notices = (
            aligned_columns,
            [*(notice for notice in notices if notice not in outdated), *zone_notices],
        )
        derivation = plan.build_derivation(columns)
        plan.check([*columns, *derivation.columns])
        inferred = frozenset(name for name in plan.names if plan.hints.get_type(name) is None)
        high_cardinality = frozenset(
            column.name
            for column in columns
            if column.type == "category"
            and column.name in plan.roles.features
            and directory is not None
            and not inference.complete
            and len(flatten_values(inference.values[column.name]).unique()) > inference.rows / 2
            and not _can_be_text(column.name, plan, inference)
        )
        low_cardinality = frozenset(
            column.name
            for column in columns
            if column.type == "number"
            and column.name in inferred
            and not inference.complete
            and len(flatten_values(inference.values[column.name]).unique()) <= MAX_CODES
        )
        prefix = f"part{attempt or ''}"
        settings = ScanSettings(
            columns,
            plan.roles,
            plan.terms,
            plan.renames,
            inferred,
            high_cardinality,
            low_cardinality,
            directory,
            prefix,
            keep_rejects,
            derivation,
        )
        result = _try_scan(dataset, inference, settings, executor)
        if isinstance(result, ScanResult):
            if dataset.counter is not None and dataset.counter not in plan.names:
                message = (
                    f"The unnamed column that numbers the rows ({quote_value(dataset.counter)})"
                )
                notices.append(Notice("note", "row_counter", f"{message} is left out."))
            return replace(result, notices=[*dataset.list_notices(), *result.notices, *notices])
        dataset, inference = result
        attempt += 1


def _can_be_text(name: str, plan: Plan, inference: TypeInference) -> bool:
    """Text has no limit on its values, so its column is only checked once its type is known."""
    values = as_text(flatten_values(inference.values[name]))
    is_known = name in plan.hints.known_types
    return is_known or plan.hints.stated.get(name) == "text" or free_text.has_several_words(values)


def _try_scan(
    dataset: Dataset, inference: TypeInference, settings: ScanSettings, executor: Executor
) -> ScanResult | tuple[Dataset, TypeInference]:
    pieces = dataset.list_pieces()
    total, line_offsets, notices = ScanStatistics(), [], []
    unamendable: set[str] = set()
    for piece, stats in zip(
        pieces, executor.map(partial(_scan_piece, settings), pieces, "parts"), strict=True
    ):
        if stats is None:
            return dataset.with_whole(piece), inference
        if unexpected_values := {
            name: values
            for name, values in stats.unexpected_values.items()
            if name not in unamendable
        }:
            if not inference.complete and (amended := inference.amend_types(unexpected_values)):
                return dataset, amended
            unamendable |= unexpected_values.keys()
        if piece.index == 0 or piece.reader is not pieces[piece.index - 1].reader:
            total.advance, total.encodings = 0, set()
        line_offsets.append(total.advance)
        total.advance += stats.advance
        total.rows += stats.rows
        total.filtered += stats.filtered
        total.invalid += stats.invalid
        total.unlabelled += stats.unlabelled
        total.missing.update(stats.missing)
        total.written_parts += stats.written_parts
        total.reject_files += stats.reject_files
        total.validation_errors.add(stats.validation_errors.with_line_offset(line_offsets[-1]))
        for name, hashes in stats.sampled_hashes.items():
            total.add_sampled_hashes(name, hashes)
        for name, counts in stats.codes.items():
            total.add_code_counts(name, counts)
        total.encodings |= stats.encodings
        if len(total.encodings) > 1:
            raise InputError(
                f"{piece.reader.file.display_name} seems to mix the encodings "
                f"{format_list(sorted(total.encodings))}.\nSave it as UTF-8, or set the encoding."
            )
        notices += stats.notices
    if code_notices := {
        name: notice
        for name, counts in total.codes.items()
        if (notice := detect_codes(name, counts))
    }:
        return dataset, inference.as_codes(code_notices)
    return ScanResult(
        total, [*settings.columns, *settings.derivation.columns], notices, pieces, line_offsets
    )


def _scan_piece(settings: ScanSettings, piece: Piece) -> ScanStatistics | None:
    stats = ScanStatistics()
    roles = settings.roles
    columns = [*settings.columns, *settings.derivation.columns]
    validator = Validator(columns, settings.terms, roles.target, roles.weight)
    try:
        for batch_index, batch in enumerate(
            piece.iter_batches([column.name for column in settings.columns])
        ):
            stats.advance += batch.advance
            stats.encodings |= {batch.encoding} if batch.encoding else set()
            stats.notices += batch.notices
            name = f"{settings.prefix}-{piece.index:05}-{batch_index:03}.parquet"
            if batch.ragged:
                _record_ragged_rows(settings, piece, batch, name, stats)
            if len(batch.row_numbers):
                _scan_batch(settings, validator, piece, batch, name, stats)
            del batch  # Free it before the next batch is read.
    except CutInsideQuotes:
        return None
    return stats


def _record_ragged_rows(
    settings: ScanSettings, piece: Piece, batch: Batch, name: str, stats: ScanStatistics
) -> None:
    stats.rows += len(batch.ragged)
    stats.invalid += len(batch.ragged)
    stats.validation_errors.add(ValidationErrors.from_ragged_rows(batch.ragged, piece.reader))
    if settings.directory is not None and settings.keep_rejects:
        rejects_path = rejects.write_ragged_rows(settings.directory, name, batch.ragged)
        stats.reject_files.append((rejects_path, piece.index))


def _scan_batch(
    settings: ScanSettings,
    validator: Validator,
    piece: Piece,
    batch: Batch,
    name: str,
    stats: ScanStatistics,
) -> None:
    rows, violations = _convert_columns(settings, batch.rows, stats)
    derivation = settings.derivation
    if derivation.where is not None:
        is_selected, failed = derivation.apply_filter(rows, batch.rows, violations)
        stats.filtered += int((~is_selected).sum())
        if not is_selected.any():
            return
        rows, violations = (
            rows.filter(is_selected),
            _filter_violations(is_selected, [*violations, *failed]),
        )
        batch = replace(
            batch, rows=batch.rows.filter(is_selected), row_numbers=batch.row_numbers[is_selected]
        )
    if derivation.columns:
        rows, failed = derivation.add_derived_columns(rows)
        reported = {(violation.column, violation.problem) for violation in violations}
        violations += [
            failure for failure in failed if (failure.column, failure.problem) not in reported
        ]
        for column in derivation.columns:  # For errors and rejects to show.
            batch = replace(batch, rows=batch.rows.append_column(column.name, rows[column.name]))
    stats.rows += rows.num_rows
    for feature in settings.high_cardinality:
        hashes = hash_rows(rows, [feature])
        stats.add_sampled_hashes(
            feature, hashes[hashes % np.uint64(_HASH_SAMPLE_RATE) == 0].tolist()
        )
    stats.missing.update({name: rows[name].null_count for name in rows.column_names})
    if settings.directory is not None:
        unreadable_rows = {violation.column: violation.rows for violation in violations}
        for violation in validator.find_violations(rows):
            # An unreadable value has become null, which is not a second error.
            new_rows = np.setdiff1d(violation.rows, unreadable_rows.get(violation.column, []))
            violations += [replace(violation, rows=new_rows)] if len(new_rows) else []
    keep = np.ones(rows.num_rows, bool)
    for violation in violations:
        keep[violation.rows] = False
    stats.invalid += int((~keep).sum())
    stats.validation_errors.add(
        ValidationErrors.from_violations(violations, batch.rows, batch.row_numbers, piece.reader)
    )
    if settings.directory is None:
        return
    if violations and settings.keep_rejects:
        rejects_path = rejects.write_batch_rejects(
            settings.directory, name, batch.rows, batch.row_numbers, violations
        )
        stats.reject_files.append((rejects_path, piece.index))
    target = settings.roles.target
    if target is not None and rows[target].null_count:
        unlabelled = keep & to_mask(flatten_values(rows[target]).is_null())
        stats.unlabelled += int(unlabelled.sum())
        keep &= ~unlabelled
    instants = {
        column.name: convert(batch.rows[column.name], zones.as_instants(column))[0]
        for column in settings.columns
        if "offsets" in column.reading
    }
    if keys := list(dict.fromkeys(name for key in settings.terms.unique for name in key)):
        # Dropped rows still count, so that all duplicates are reported at once.
        row_numbers = pa.array(np.where(keep, batch.row_numbers, -batch.row_numbers))
        # The hour that repeats when clocks go back is two different instants.
        values = {key: instants.get(key, rows[key]) for key in keys}
        parts.write(
            get_keys_address(settings.directory, name),
            pa.table({**values, ROW_NUMBER_COLUMN: row_numbers}),
        )
    rows = rows.select(settings.roles.names)
    for column_name in filter(instants.__contains__, settings.roles.names):
        stored_name = zones.get_instant_name(settings.renames.get(column_name, column_name))
        rows = rows.append_column(stored_name, instants[column_name])
    rows = rows if keep.all() else rows.filter(keep)
    labels = count_labels(rows[target]) if target is not None else None
    rows = rows.rename_columns(
        [settings.renames.get(old_name, old_name) for old_name in rows.column_names]
    )
    parts.write(files.join(settings.directory, name), rows)
    types = {
        column_name: column.type
        for column_name, column in zip(rows.column_names, rows.columns, strict=True)
        if column.null_count < len(column)
    }
    stats.written_parts.append(WrittenPart(name, rows.num_rows, types, piece.index, labels))


def _filter_violations(
    is_selected: np.ndarray, violations: Sequence[RuleViolation]
) -> list[RuleViolation]:
    """Return `violations` restricted to the rows in `is_selected`, and indexed within them."""
    new_indices = np.cumsum(is_selected) - 1
    reindexed = (
        replace(violation, rows=new_indices[violation.rows[is_selected[violation.rows]]])
        for violation in violations
    )
    return [violation for violation in reindexed if len(violation.rows)]


def get_keys_address(directory: str, part: str) -> str:
    """Return the address in `directory` of the unique keys of `part`."""
    return files.join(directory, rejects.TEMPORARY_DIRECTORY, f"keys-{part}")


def count_labels(values: pa.Array | pa.ChunkedArray) -> Counter[Any] | None:
    """Return the count of each of `values`, or None if they exceed the limit on classes."""
    for sample in (values[: 4 * limits.MAX_CLASSES], values):  # A prefix often decides it.
        if pc.count_distinct(sample).as_py() > limits.MAX_CLASSES:
            return None
    return count_values(values)


def _count_codes(source: pa.Array, column: Column) -> Counter[str]:
    values, counts = pc.value_counts(source).flatten()
    text = clean_text(as_text(values), column.reading.get("missing", ()), use_missing_words=True)
    code_counts: Counter[str] = Counter()
    for value, count in zip(text[:1000].to_pylist(), counts[:1000].to_pylist(), strict=True):
        code_counts.update({value: count} if value else {})
    return code_counts


def _convert_columns(
    settings: ScanSettings, raw: pa.Table, stats: ScanStatistics
) -> tuple[pa.Table, list[RuleViolation]]:
    arrays, violations = {}, []
    for column in settings.columns:
        source = flatten_values(raw[column.name])
        # A new category is identified by its text, but a known one also matches its number.
        keeps_cell_types = column.type == "number" or column.categories
        arrays[column.name], invalid_rows = convert(
            raw[column.name] if keeps_cell_types else source, column
        )
        if (
            column.name in settings.low_cardinality
            and len(stats.codes.get(column.name, ())) <= MAX_CODES
        ):
            stats.add_code_counts(column.name, _count_codes(source, column))
        unexpected = source.take(invalid_rows[: 20 * _MAX_UNEXPECTED_VALUES])
        if len(invalid_rows):
            violations.append(build_parse_violation(column, source, invalid_rows))
        elif (
            column.name in settings.inferred
            and is_text(source.type)
            and arrays[column.name].type == pa.int64()
            and numbers.can_hold_codes(source)
        ):
            unexpected = clean_text(source).filter(numbers.find_codes(clean_text(source)))
        if len(unexpected) and is_text(unexpected.type):
            stats.unexpected_values.setdefault(
                column.name, unexpected.unique()[:_MAX_UNEXPECTED_VALUES]
            )
    return pa.table(arrays), violations
