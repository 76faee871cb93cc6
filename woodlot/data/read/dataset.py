"""Reads any number of files, of any format, as one table of raw values.

dataset = open_dataset(addresses, options, executor)
typing = dataset.typing(names, Hints(options), executor)
for piece in dataset.pieces():  # Each can be read on its own, on any worker.
    for batch in piece.batches(names): piece.convert(batch, columns)
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from woodlot import notices
from woodlot.data import names as column_names
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats import footer, subtotals
from woodlot.data.read.formats.base import Batch, CutInsideQuotes, Reader, Span
from woodlot.data.read.formats.detect import open_file
from woodlot.data.read.formats.text import build_encoding_notice
from woodlot.data.read.sources import list_source_files
from woodlot.data.read.validation_errors import (
    RuleViolation,
    ValidationErrors,
    build_parse_violation,
)
from woodlot.data.types.convert import convert
from woodlot.data.types.inference import Hints
from woodlot.data.types.sampling import (
    TypeInference,
    collect_samples,
    compute_sample_size,
    concatenate_samples,
    select_evidence,
)
from woodlot.errors import InputError
from woodlot.executor import Executor, ThreadExecutor
from woodlot.notices import Notice
from woodlot.schemas.columns import Column
from woodlot.schemas.read_options import ReadOptions
from woodlot.units import format_count


@dataclass(frozen=True)
class Piece:
    """A span of one file: the unit of parallel work."""

    index: int
    reader: Reader
    span: Span
    spellings: Mapping[str, str]
    """The file's own name for a column, where it differs from the table's."""
    ends_file: bool
    skips_subtotals: bool = False

    def iter_batches(self, names: Sequence[str], small_batches: bool = False) -> Iterator[Batch]:
        """Yield raw batches of the columns `names`, small ones if `small_batches`.

        Pass each batch to `convert`, which also rejects its ragged rows.
        """
        file_names = {name: self.spellings.get(name, name) for name in names}
        present = set(self.reader.names)
        stored = [name for name in dict.fromkeys(file_names.values()) if name in present]
        partition_values = dict(self.reader.file.partition)
        for batch in self._read_file_batches(stored or self.reader.names[:1], small_batches):
            columns = {
                name: batch.rows[file_name]
                if file_name in present
                else pa.repeat(
                    pa.scalar(partition_values.get(file_name), pa.string()), len(batch.row_numbers)
                )
                for name, file_name in file_names.items()
            }
            encoding_notices = [
                build_encoding_notice(name) for name in [batch.encoding] if name and name != "utf-8"
            ]
            yield replace(
                batch, rows=pa.table(columns), notices=[*batch.notices, *encoding_notices]
            )

    def _read_file_batches(self, names: Sequence[str], small_batches: bool) -> Iterator[Batch]:
        reader, span = self.reader, self.span
        skips_subtotals = self.skips_subtotals and reader.skip_footer != 0
        if reader.sparse or not (self.ends_file or skips_subtotals):
            return reader.iter_batches(span, names, small_batches)
        batches = reader.iter_batches(
            span, footer.select_footer_columns(reader, names), small_batches
        )
        if skips_subtotals:
            batches = subtotals.drop_subtotals(batches, reader)
        if not self.ends_file:
            return batches
        return footer.drop_footer(batches, reader, is_complete=span is None or span[0] == 0)

    def convert(self, batch: Batch, columns: Sequence[Column]) -> pa.Table:
        """Return `batch` in the canonical types of `columns`.

        Raise InputError for invalid values.
        """
        arrays, violations = {}, []
        for column in columns:
            arrays[column.name], invalid_rows = convert(batch.rows[column.name], column)
            if len(invalid_rows):
                violations.append(
                    build_parse_violation(column, batch.rows[column.name], invalid_rows)
                )
        self.reject_violations(batch, violations)
        return pa.table(arrays)

    def reject_violations(self, batch: Batch, violations: Sequence[RuleViolation]) -> None:
        """Raise InputError with the locations of any `violations` and ragged rows of `batch`."""
        errors = ValidationErrors.from_ragged_rows(batch.ragged, self.reader)
        errors.add(
            ValidationErrors.from_violations(violations, batch.rows, batch.row_numbers, self.reader)
        )
        if errors:
            located = errors.with_line_offset(self.reader.count_lines_before(self.span))
            raise InputError(located.report(retypable=False))


@dataclass(frozen=True)
class Dataset:
    """The readers of a source's files, viewed as one table."""

    readers: tuple[Reader, ...]
    """The readers that have rows, or the first reader if none has any."""
    names: tuple[str, ...]
    """The first file's columns, then any that only later files have."""
    counter: str | None
    """An unnamed row number column. It is not in `names`, but can be requested."""
    undivided: frozenset[str] = frozenset()
    title: str | None = None
    """The name for messages, instead of the first file's."""
    skips_subtotals: bool = False
    """Set for training only: prediction needs every row, and a total may be a time series."""

    @property
    def display_name(self) -> str:
        """The dataset's name for messages."""
        return self.title or self.readers[0].file.display_name

    @property
    def estimate(self) -> int:
        """The estimated row count."""
        return sum(reader.estimate for reader in self.readers)

    @property
    def askable(self) -> tuple[str, ...]:
        """The columns that can be requested: `counter` and `names`."""
        return self.names if self.counter is None else (self.counter, *self.names)

    def list_notices(self) -> list[Notice]:
        """Return the distinct notices of all readers."""
        return list(dict.fromkeys(notice for reader in self.readers for notice in reader.notices))

    def require(self, names: Iterable[str]) -> None:
        """Raise InputError if any file lacks one of the columns `names`."""
        required = list(names)
        problems = []
        for reader in self.readers:
            available = {*_list_column_names(reader), *self._match_column_names(reader)}
            if absent := [name for name in required if name not in available]:
                other = next(
                    (
                        candidate
                        for candidate in self.readers
                        if absent[0] in _list_column_names(candidate)
                    ),
                    reader,
                )
                problems.append(
                    f"{reader.file.display_name} lacks the column{'s' * (len(absent) > 1)} "
                    f"{format_list(absent)}, which {other.file.display_name} has."
                )
        if problems:
            omitted = [f"And {format_count(len(problems) - 5, 'more file')}."] * (len(problems) > 5)
            fix = "Give every file the same columns, or leave those columns out with exclude."
            if members := [reader.file.member for reader in self.readers if reader.file.member]:
                fix += f"\nTo read one of an archive's tables, set sheet: {quote_value(members[0])}"
            raise InputError("\n".join([*problems[:5], *omitted, fix]))

    def _match_column_names(self, reader: Reader) -> dict[str, str]:
        file_names = _list_column_names(reader)
        if file_names == self.askable or not (
            unmatched := set(file_names).difference(self.askable)
        ):
            return {}
        absent = set(self.askable).difference(file_names)
        return {
            name: file_name for name in absent if (file_name := column_names.find(name, unmatched))
        }

    def list_pieces(self) -> list[Piece]:
        """Return the pieces of all files, in order."""
        pieces: list[Piece] = []
        for reader in self.readers:
            spellings = self._match_column_names(reader)
            spans = [None] if reader.file.address in self.undivided else reader.list_spans()
            for span in spans:
                flags = span == spans[-1], self.skips_subtotals
                pieces.append(Piece(len(pieces), reader, span, spellings, *flags))
        return pieces

    def with_whole(self, piece: Piece) -> "Dataset":
        """Return a copy that reads the file of `piece` undivided, as `CutInsideQuotes` requires."""
        return replace(self, undivided=self.undivided | {piece.reader.file.address})

    def with_whole_files(self) -> "Dataset":
        """Return a copy that reads each file as one piece."""
        return replace(self, undivided=frozenset(reader.file.address for reader in self.readers))

    def read_head(
        self, names: Sequence[str], max_rows: int, known_columns: Collection[str] = ()
    ) -> tuple[pa.Table, bool]:
        """Return the first `max_rows` rows of the columns `names`, and whether that is all rows.

        `known_columns` names the columns whose types are already decided.
        """
        tables, row_count = [], 0
        for piece in self.with_whole_files().list_pieces():
            with closing(piece.iter_batches(names, small_batches=True)) as batches:  # type: ignore[type-var]
                for batch in batches:
                    tables.append(
                        select_evidence(batch.rows.slice(0, max_rows - row_count), known_columns)
                    )
                    row_count += len(batch.row_numbers)
                    if row_count > max_rows:
                        return concatenate_samples(tables, names), False
        return concatenate_samples(tables, names), True

    def read(self, columns: Sequence[Column]) -> pa.Table:
        """Return all rows of `columns`, converted, as one table in memory."""
        tables = []
        for piece in self.with_whole_files().list_pieces():
            for batch in piece.iter_batches([column.name for column in columns]):
                notices.emit_notices(*batch.notices)
                tables.append(piece.convert(batch, columns))
        return concatenate_tables(tables, columns)

    def infer_types(self, names: Sequence[str], hints: Hints, executor: Executor) -> TypeInference:
        """Infer the types of the columns `names` from `hints` and the first rows.

        If those are ambiguous, scan the later rows on `executor`.
        """
        typing = self.infer_types_from_head(names, hints)
        if typing.complete or not (ambiguities := typing.find_ambiguities()):
            return typing
        pieces = self.list_pieces()
        scan = partial(_scan_piece, ambiguities, frozenset(hints.known_types))
        for piece, samples in zip(pieces, executor.map(scan, pieces, "survey"), strict=True):
            if samples is None:
                return self.with_whole(piece).infer_types(names, hints, executor)
            typing = typing.with_samples(samples)
            if not typing.find_ambiguities():
                break
        return typing

    def infer_types_from_head(self, names: Sequence[str], hints: Hints) -> TypeInference:
        """Infer the types of the columns `names` from `hints` and the first rows only."""
        self.require(names)
        head, complete = self.read_head(names, compute_sample_size(len(names)), hints.known_types)
        if all(reader.has_schema for reader in self.readers):
            hints = replace(hints, declared_text=frozenset(names) & set(self.readers[0].names))
        sparse = dict.fromkeys(self.readers[0].sparse, "sparse")
        hints = replace(hints, stated={**hints.stated, **sparse})
        hints = replace(hints, decimal_comma_likely=self.readers[0].decimal_comma_likely)
        return TypeInference.from_head(head, complete, hints)


def _scan_piece(
    ambiguities: Mapping[str, str], known_columns: Collection[str], piece: Piece
) -> dict[str, pa.Array] | None:
    try:
        return collect_samples(
            ambiguities,
            (
                select_evidence(batch.rows, known_columns)
                for batch in piece.iter_batches(list(ambiguities))
            ),
        )
    except CutInsideQuotes:
        return None


def _list_column_names(reader: Reader) -> tuple[str, ...]:
    partition_names = (name for name, _ in reader.file.partition if name not in reader.names)
    return (*reader.names, *partition_names)


def open_dataset(
    sources: Sequence[str] | Sequence[SourceFile],
    options: ReadOptions | None = None,
    executor: Executor | None = None,
    hint: Collection[str] = (),
) -> Dataset:
    """Open `sources` with the read `options`, on `executor` if there are many files.

    `hint` holds names that a header is expected to have, such as the target's.
    """
    options = options or ReadOptions()
    source_files = list_source_files(sources, options)
    opener = partial(open_file, options=options, hint=tuple(hint))
    # Opening is fast, so a few files do not justify remote tasks.
    open_executor = (
        executor if executor is not None and len(source_files) > 16 else ThreadExecutor(1)
    )
    all_readers = [
        reader for readers in open_executor.map(opener, source_files) for reader in readers
    ]
    all_readers = [
        replace(reader, skip_footer=options.skip_footer) if reader.skip_footer is None else reader
        for reader in all_readers
    ]
    readers = tuple(reader for reader in all_readers if _has_rows(reader)) or (all_readers[0],)
    names = dict.fromkeys(
        name for name in _list_column_names(readers[0]) if name != readers[0].counter
    )
    for reader in readers[1:]:
        file_names = [name for name in _list_column_names(reader) if name != reader.counter]
        absent = set(names).difference(file_names)
        names |= {
            name: None
            for name in file_names
            if name not in names and not column_names.find(name, absent)
        }
    if not names:
        raise InputError(f"{readers[0].file.display_name} is empty: it has no columns.")
    column_names.check_width(len(names), readers[0].file.display_name)
    return Dataset(readers, tuple(names), readers[0].counter)


def _has_rows(reader: Reader) -> bool:
    """Verifies an estimate of 0 by reading, because a file must never be skipped on a guess."""
    return reader.estimate > 0 or (
        bool(reader.names)
        and any(
            len(batch.row_numbers) or batch.ragged
            for batch in reader.iter_batches(None, reader.names[:1])
        )
    )


def match_model_columns(
    dataset: Dataset, columns: Sequence[Column], options: ReadOptions, executor: Executor
) -> list[Column]:
    """Return how to read a model's `columns` from `dataset`: in order, under the files' names."""
    required = [column.name for column in columns]
    matches = column_names.match(
        required, dataset.askable, dataset.display_name, "which the model needs"
    )
    known_columns = {
        matches[column.name]: replace(column, name=matches[column.name]) for column in columns
    }
    file_columns, type_notices = dataset.infer_types(
        list(known_columns), Hints(options, known_columns), executor
    ).settle()
    notices.emit_notices(*dataset.list_notices(), *type_notices)
    return file_columns


def read_like(address: str, columns: Sequence[Column]) -> pa.Table:
    """Read the file or directory at `address` into memory, with a model's `columns`."""
    required = [column.name for column in columns]
    dataset = open_dataset([address], hint=required).with_whole_files()
    file_columns = match_model_columns(dataset, columns, ReadOptions(), ThreadExecutor(1))
    return dataset.read(file_columns).rename_columns(required)


def concatenate_tables(tables: Sequence[pa.Table], columns: Sequence[Column]) -> pa.Table:
    """Concatenate the converted `tables` of `columns`. Mixed integer and float become float64."""
    if not tables:
        return pa.table({column.name: convert(pa.nulls(0), column)[0] for column in columns})
    type_sets = [{table.schema.types[i] for table in tables} for i in range(len(columns))]
    schema = pa.schema(
        (column.name, types.pop() if len(types) == 1 else pa.float64())
        for column, types in zip(columns, type_sets, strict=True)
    )
    return pa.concat_tables(table.cast(schema, safe=False) for table in tables)
