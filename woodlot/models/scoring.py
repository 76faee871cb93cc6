"""Predicts any number of rows, one piece at a time, into one output file."""

import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import IO

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data import names
from woodlot.data.connectors import is_table_url
from woodlot.data.formatting import format_list, shorten_address
from woodlot.data.load.loader import check_rows
from woodlot.data.load.plan import with_names_of
from woodlot.data.quality.drift import Drift
from woodlot.data.quality.novelty import UnseenValueCounts
from woodlot.data.read.dataset import Dataset, Piece, match_model_columns, open_dataset
from woodlot.data.read.formats.base import CutInsideQuotes
from woodlot.data.read.sources import SourceFile, list_source_files
from woodlot.data.table import Table
from woodlot.data.write import outputs
from woodlot.data.write.csv_text import escape_formulas, warn_of_formulas
from woodlot.data.write.tables import write_table
from woodlot.errors import InputError
from woodlot.executor import DEVICE, Executor
from woodlot.models.interface import (
    Forecaster,
    Model,
    PredictsOnGpu,
    predict_on_current_device,
    require_reasons,
)
from woodlot.models.loading import format_version, load_model, locate
from woodlot.models.prediction_log import PredictionLog
from woodlot.schemas.columns import Column
from woodlot.schemas.read_options import ReadOptions
from woodlot.store import files, model_directories
from woodlot.store.artifacts import Reference, Store

_model_lock = threading.Lock()


@dataclass(frozen=True)
class ScoringJob:
    """The model, the input rows and the output options of a batch prediction."""

    model: str
    rows: Sequence[str] | Sequence[SourceFile] | Table
    """Addresses, their resolved files, or a stored table."""
    out: str | IO[bytes]
    keep: Sequence[str] | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    min_rows: int = 0
    exact_labels: bool = False
    reasons: int = 0
    log: str | None = None
    """An empty directory for a log of the rows and answers."""


@dataclass(frozen=True)
class _Request:
    model: tuple[Reference, str]
    """With its fingerprint."""
    read: Sequence[Column]
    keep: Sequence[str]
    file_format: str
    should_escape: bool
    scratch: str
    threads: int
    reasons: int
    log: tuple[PredictionLog, str] | None
    """With the model's version."""


@dataclass
class ScoringResult:
    temporary_files: list[outputs.TemporaryPart] = field(default_factory=list)
    novelty: UnseenValueCounts = field(default_factory=UnseenValueCounts)
    drift: Drift = field(default_factory=Drift)
    collected_notices: list[notices.Notice] = field(default_factory=list)
    has_escaped_formulas: bool = False
    logged: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(temporary_file.rows for temporary_file in self.temporary_files)

    def add(self, other: "ScoringResult") -> None:
        """Merge the results of `other` into this one."""
        self.temporary_files += other.temporary_files
        self.novelty.add(other.novelty)
        self.drift.add(other.drift)
        self.collected_notices += other.collected_notices
        self.logged += other.logged
        self.has_escaped_formulas |= other.has_escaped_formulas


@lru_cache(maxsize=1)
def _load_cached_model(reference: Reference, fingerprint: str) -> Model:
    model = load_model(reference.folder)
    model_directories.require_unchanged(reference, fingerprint)
    return model


def _get_model(reference: Reference, fingerprint: str) -> Model:
    """Return the model, which is loaded once per process for all pieces and threads."""
    with _model_lock:
        return _load_cached_model(reference, fingerprint)


def _build_empty_rows(model: Model) -> dict[str, list[object]]:
    return {name: [] for name in model.inputs.names}


def score(job: ScoringJob, scratch_directory: str, executor: Executor) -> ScoringResult:
    """Run `job`, with temporary files in `scratch_directory`, and return its results.

    Nothing is written to `job.out` until every row is predicted and every warning emitted.
    """
    file_format = outputs.infer_format(job.out if isinstance(job.out, str) else None)
    reference = locate(job.model)
    identity = reference, model_directories.compute_fingerprint(reference)
    model = _get_model(*identity)
    if executor.device != "cpu" and not isinstance(model, PredictsOnGpu):
        notices.note("cpu_only", f"A {model.family} model has no GPU code, so the CPU predicts.")
    if job.reasons:
        require_reasons(model)
    log = None
    if job.log:
        log = PredictionLog(job.log), format_version(reference, Store.get_default())
        log[0].introduce(model)
    if isinstance(model, Forecaster):
        return ScoringResult(
            [write_rows(_run_forecast(job, model), job.out, scratch_directory, job.exact_labels)]
        )
    dataset, keep = _open_input(job, model, executor)
    if log and not keep:
        raise InputError("A log needs each row's id, to find its label by.\nName it with keep.")
    options = with_names_of(dataset, job.options)
    source_columns = match_model_columns(dataset, model.inputs.raw, options, executor)
    with notices.collect():
        empty = predict_on_current_device(model, _build_empty_rows(model), 1, job.reasons)
    if conflicts := [name for name in keep if name in empty.column_names]:
        raise InputError(
            f"{format_list(conflicts)} cannot be kept: the output has a column of that name."
        )
    should_escape = file_format != "parquet" and not job.exact_labels
    source_columns = [
        Column(column.name, column.type, reading=column.reading) for column in source_columns
    ]
    parts_directory = files.join(scratch_directory, "drafts")
    request = _Request(
        identity,
        source_columns,
        keep,
        file_format,
        should_escape,
        parts_directory,
        1,
        job.reasons,
        log,
    )
    try:
        scored = _score_all(dataset, request, executor)
        check_rows(scored.rows, job.min_rows, dataset.display_name)
        for index, name in enumerate(keep):
            empty = empty.add_column(index, name, pa.array([], pa.string()))
        if should_escape and (safe := escape_formulas(empty)) is not empty:
            empty, scored.has_escaped_formulas = safe, True
        _emit_notices(scored, model)
        if log:  # A retried piece has left two files.
            log[0].remove_files_except(scored.logged)
        _write_output(job.out, scored.temporary_files, empty, file_format)
    finally:
        files.remove(parts_directory)
        if executor.device != "cpu":
            _load_cached_model.cache_clear()  # The model holds some of the GPU's memory.
    return scored


def _open_input(job: ScoringJob, model: Model, executor: Executor) -> tuple[Dataset, list[str]]:
    requested_columns = job.keep or ()
    if isinstance(job.rows, Table):
        stored = [SourceFile(files.join(job.rows.folder, part.file), 1) for part in job.rows.parts]
        dataset = replace(open_dataset(stored, executor=executor), title="The table")
        requested_columns = job.rows.ids if job.keep is None else requested_columns
    else:
        dataset = open_dataset(job.rows, job.options, executor, model.inputs.names)
    if any(reader.file.address == job.out for reader in dataset.readers):
        raise InputError(
            f"{shorten_address(str(job.out))} is one of the files to score.\nWrite to another."
        )
    keep = [
        names.require(name, dataset.askable, "keep", dataset.display_name)
        for name in requested_columns
    ]
    dataset.require(keep)
    return dataset, list(dict.fromkeys(keep))


def _score_all(dataset: Dataset, request: _Request, executor: Executor) -> ScoringResult:
    pieces = dataset.list_pieces()
    # With fewer pieces than threads, each piece's prediction takes several.
    threads = max(1, executor.threads // max(len(pieces), executor.workers))
    results = executor.map(
        partial(_score_piece, replace(request, threads=threads)), pieces, "parts"
    )
    scored = ScoringResult()
    for piece, result in zip(pieces, results, strict=True):
        if result is None:
            retry_request = replace(request, scratch=files.join(request.scratch, "again"))
            return _score_all(dataset.with_whole(piece), retry_request, executor)
        scored.add(result)
    return scored


def _score_piece(request: _Request, piece: Piece) -> ScoringResult | None:
    model = _get_model(*request.model)
    if DEVICE.get() != "cpu":
        with _model_lock, notices.collect():  # Else each thread would copy the model to the GPU.
            predict_on_current_device(model, _build_empty_rows(model), 1)
    inputs = model.inputs
    source_columns = [
        replace(trained, name=source.name, reading=source.reading)
        for trained, source in zip(inputs.raw, request.read, strict=True)
    ]
    needed = list(dict.fromkeys([*(column.name for column in request.read), *request.keep]))
    untyped = [
        name for name in request.keep if not piece.reader.typed or name not in piece.reader.names
    ]
    scored = ScoringResult()
    try:
        for batch_index, batch in enumerate(piece.iter_batches(needed)):
            if not len(batch.row_numbers) and not batch.ragged:
                continue
            raw = piece.convert(batch, source_columns).rename_columns(inputs.names)
            rows, failed = inputs.derive(raw)
            source_names = dict(
                zip(inputs.names, (column.name for column in source_columns), strict=True)
            )
            piece.reject_violations(
                batch, [replace(failure, column=source_names[failure.column]) for failure in failed]
            )
            with notices.collect():  # Counted below instead, and emitted once for all pieces.
                result = predict_on_current_device(model, rows, request.threads, request.reasons)
            if request.log:
                (log, version), now = request.log, np.full(rows.num_rows, time.time())
                ids = {name: batch.rows[name] for name in request.keep}
                scored.logged += log.append(model.digest, version, now, ids, [raw, rows], result)
            for index, name in enumerate(request.keep):
                result = result.add_column(index, name, batch.rows[name])
            address = files.join(request.scratch, f"{piece.index:05}-{batch_index:03}")
            safe = escape_formulas(result) if request.should_escape else result
            temporary_file = outputs.write_temporary_file(
                address, safe, request.file_format, untyped
            )
            novelty, drift = (
                UnseenValueCounts.from_rows(rows, model.columns),
                Drift.from_rows(rows, model.columns),
            )
            scored.add(
                ScoringResult(
                    [temporary_file], novelty, drift, list(batch.notices), safe is not result
                )
            )
    except CutInsideQuotes:
        return None
    return scored


def _emit_notices(scored: ScoringResult, model: Model) -> None:
    for notice in scored.collected_notices:
        notices.emit_notices(notice)
    scored.novelty.warn()
    scored.drift.warn(model.columns)
    if scored.has_escaped_formulas:
        warn_of_formulas()


def _run_forecast(job: ScoringJob, model: Forecaster) -> pa.Table:
    if job.keep:
        raise InputError(
            "keep has no meaning for a forecast, whose rows come after those of the input.\n"
            "Leave it out: the series and time columns are always written."
        )
    if isinstance(job.rows, Table):
        sources = [SourceFile(address, 1) for address in job.rows.addresses]
    else:
        sources = list_source_files(job.rows, job.options)
    if any(source.address == job.out for source in sources):
        raise InputError(
            f"{shorten_address(str(job.out))} is one of the files to read.\nWrite to another."
        )
    if any(source.snapshot or source.partition for source in sources):  # More than an address.
        return model.forecast(sources, job.options, job.min_rows)
    return model.forecast([source.address for source in sources], job.options, job.min_rows)


def write_rows(
    rows: pa.Table, out: str | IO[bytes], scratch_directory: str, exact_labels: bool
) -> outputs.TemporaryPart:
    """Write `rows` to `out`, escaping formulas unless `exact_labels`. Return the part written."""
    file_format = outputs.infer_format(out if isinstance(out, str) else None)
    if (
        file_format != "parquet"
        and not exact_labels
        and (safe := escape_formulas(rows)) is not rows
    ):
        rows = safe
        warn_of_formulas()
    temporary_file = outputs.write_temporary_file(
        files.join(scratch_directory, "draft"), rows, file_format, ()
    )
    try:
        _write_output(out, [temporary_file], rows.slice(0, 0), file_format)
    finally:
        files.remove(temporary_file.address)
    return temporary_file


def _write_output(
    out: str | IO[bytes],
    temporary_files: list[outputs.TemporaryPart],
    empty: pa.Table,
    file_format: str,
) -> None:
    if isinstance(out, str) and is_table_url(out):
        with tempfile.TemporaryDirectory(prefix="woodlot-") as directory:
            _write_output(
                staged := files.join(directory, "rows"), temporary_files, empty, "parquet"
            )
            return write_table(staged, out)
    try:
        with files.open_for_writing(out) if isinstance(out, str) else nullcontext(out) as file:
            outputs.assemble(temporary_files, empty, file_format, file)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"{shorten_address(str(out))} cannot be written: {error.strerror}."
        ) from error
