"""Writes requests and predictions to the log in batches, on a background thread."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data.inputs import InputSpec
from woodlot.data.read.memory import to_raw_array
from woodlot.models.prediction_log import PredictionLog
from woodlot.serve.loaded_model import LoadedModel

FLUSH_INTERVAL_SECONDS, _RETRY_SECONDS = 30, 5
_ROWS_PER_FILE, _MAX_PENDING_ROWS = 20_000, 200_000


@dataclass(frozen=True)
class LogEntry:
    loaded: LoadedModel
    ids: dict[str, list[Any]]
    rows: dict[str, list[Any]]
    predictions: pa.Table
    time: float = field(default_factory=time.time)


class Recorder:
    def __init__(
        self,
        log: PredictionLog,
        count_lost_rows: Callable[[int], None],
        log_message: Callable[[str], None],
    ) -> None:
        self._log, self._count_lost_rows, self._log_message = log, count_lost_rows, log_message
        self._pending, self._pending_row_count = deque[LogEntry](), 0
        self._is_failing, self._lock = False, threading.Condition()
        self._flush_requested, self._stopped = threading.Event(), threading.Event()
        self._writer = threading.Thread(target=self._run_writer, daemon=True)

    @property
    def has_room(self) -> bool:
        """Whether a request may proceed. It waits for a slow store, but not for a failing one."""
        return self._pending_row_count < _MAX_PENDING_ROWS or self._is_failing

    def wait_for_room(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for `has_room`, and return its value."""
        with self._lock:
            return self._lock.wait_for(lambda: self.has_room, timeout)

    def add(self, entry: LogEntry) -> None:
        """Queue `entry` for the next write."""
        with self._lock:
            self._pending.append(entry)
            self._pending_row_count += entry.predictions.num_rows
            self._drop_excess()
        if self._pending_row_count >= _ROWS_PER_FILE:
            self._flush_requested.set()

    def _drop_excess(self) -> None:
        """Drop the oldest rows past the limit, so that a failing store cannot exhaust memory."""
        while (
            self._is_failing
            and self._pending_row_count > _MAX_PENDING_ROWS
            and len(self._pending) > 1
        ):
            self._count_lost_rows(row_count := self._pending.popleft().predictions.num_rows)
            self._pending_row_count -= row_count

    def __enter__(self) -> None:
        self._writer.start()

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._flush_requested.set()
        self._writer.join()
        self.write()

    def _run_writer(self) -> None:
        while not self._stopped.is_set():
            self._flush_requested.wait(FLUSH_INTERVAL_SECONDS)
            self._flush_requested.clear()
            if not self.write():
                self._stopped.wait(_RETRY_SECONDS)
                self._flush_requested.set()

    def write(self) -> bool:
        """Write the queued entries. Return False, and queue them again, if the store fails."""
        with self._lock:
            entries, self._pending, self._pending_row_count = list(self._pending), deque(), 0
            self._lock.notify_all()
        batches = [list(group) for _, group in groupby(entries, lambda item: id(item.loaded))]
        try:
            while batches:
                self._append(batches[0])
                del batches[0]
        except Exception as error:
            if not self._is_failing:
                self._log_message(
                    f"warning: the log cannot be written, and its rows are held back. {error}"
                )
        unwritten = [entry for batch in batches for entry in batch]
        with self._lock:
            self._is_failing = bool(unwritten)
            self._pending.extendleft(reversed(unwritten))
            self._pending_row_count += sum(entry.predictions.num_rows for entry in unwritten)
            self._drop_excess()
            self._lock.notify_all()
        return not unwritten

    def _append(self, batch: list[LogEntry]) -> None:
        def concatenate_field(field_name: str) -> dict[str, list[Any]]:
            values_by_entry = [getattr(item, field_name) for item in batch]
            return {
                name: [cell for item in values_by_entry for cell in item[name]]
                for name in values_by_entry[0]
            }

        loaded = batch[0].loaded
        with notices.collect():  # Each request has already returned its notices.
            raw = InputSpec(loaded.model.inputs.raw).read(concatenate_field("rows"))
            derived = loaded.model.inputs.derive(raw)[0]
        self._log.append(
            loaded.model.digest,
            loaded.version,
            np.repeat(
                [entry.time for entry in batch], [entry.predictions.num_rows for entry in batch]
            ),
            {name: to_raw_array(values) for name, values in concatenate_field("ids").items()},
            [raw, derived],
            pa.concat_tables((entry.predictions for entry in batch), promote_options="permissive"),
        )
