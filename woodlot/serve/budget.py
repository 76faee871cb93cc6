"""Computes a request's predictions in slices, so that it can be refused or abandoned part-way."""

import threading
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from woodlot import notices
from woodlot.answers.explaining import with_reasons
from woodlot.data.inputs import conform
from woodlot.errors import InputError, WoodlotError
from woodlot.models.interface import Forecaster, Model, predict_on_current_device

_FIRST_PREDICTION_ROWS = 8192
"""Each slice reads all of a forest's trees from memory, so smaller ones cost more per row."""
_FIRST_REASON_ROWS = 16
_SLICE_SECONDS = 0.2


class OverBudgetError(InputError):
    """The request would take more CPU time than the server allows."""


class ClientGoneError(WoodlotError):
    """The client has disconnected."""


class WorkBudget:
    """One request's CPU time limit. It counts only the calling thread, not other requests."""

    def __init__(self, max_seconds: float, disconnected: threading.Event | None = None) -> None:
        self._max_seconds, self._disconnected = max_seconds, disconnected
        self._started = time.thread_time()

    def require_client(self) -> None:
        """Raise ClientGoneError if the client has disconnected."""
        if self._disconnected is not None and self._disconnected.is_set():
            raise ClientGoneError("The connection closed before the response was complete.")

    def predict(self, model: Model, rows: dict[str, list[Any]], reason_count: int) -> pa.Table:
        """Return the predictions of `model` for `rows`, with `reason_count` reasons each.

        Raise OverBudgetError if they would exceed the limit.
        """
        row_count = len(next(iter(rows.values())))

        parsed: pa.Table | None = None

        def slice_rows(start: int, stop: int) -> dict[str, list[Any]] | pa.Table:
            if parsed is not None and not model.inputs.derives:
                return parsed[start:stop]
            return {name: cells[start:stop] for name, cells in rows.items()}

        def predict_slice(start: int, stop: int) -> pa.Table:
            return predict_on_current_device(model, slice_rows(start, stop), 1)

        def explain_slice(start: int, stop: int) -> pa.Table:
            return with_reasons(
                model, slice_rows(start, stop), predicted[start:stop], reason_count, 1
            )

        if row_count <= _FIRST_PREDICTION_ROWS or isinstance(model, Forecaster):
            predicted = predict_on_current_device(model, rows, 1)
        else:
            # Errors and warnings count the request's rows.
            parsed = conform(rows, model.inputs.columns)
            predicted = self._map_slices(predict_slice, row_count, _FIRST_PREDICTION_ROWS)
        if not reason_count:
            return predicted
        return self._map_slices(explain_slice, row_count, _FIRST_REASON_ROWS)

    def _map_slices(
        self, compute: Callable[[int, int], pa.Table], row_count: int, slice_size: int
    ) -> pa.Table:
        tables, start = [], 0
        while start < row_count:
            self.require_client()
            before = time.thread_time()
            with notices.collect():
                tables.append(compute(start, start + slice_size))
            start, seconds = start + slice_size, time.thread_time() - before
            is_full_size = seconds >= _SLICE_SECONDS / 2
            # A small slice's time is mostly overhead, and the first may load a kernel.
            seconds_per_row = seconds / slice_size if is_full_size and len(tables) > 1 else 0
            if start < row_count:
                self._require_time(seconds_per_row * (row_count - start), row_count)
            slice_size *= 1 if is_full_size else 2
        return pa.concat_tables(tables, promote_options="permissive")

    def _require_time(self, remaining_seconds: float, row_count: int) -> None:
        total_seconds = time.thread_time() - self._started + remaining_seconds
        if total_seconds > self._max_seconds:
            raise OverBudgetError(
                f"The {row_count:,} rows would take {total_seconds:.3g} s of CPU time or more, and "
                f"the server's --max-seconds is {self._max_seconds:g}. Send fewer rows at a time, "
                "or ask for no reasons."
            )
