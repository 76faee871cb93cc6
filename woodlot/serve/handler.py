"""Converts a request body to a response body."""

import threading
import time
import uuid
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from woodlot import notices
from woodlot.errors import InputError, WoodlotError
from woodlot.models.interface import require_reasons
from woodlot.serve.budget import ClientGoneError, OverBudgetError, WorkBudget
from woodlot.serve.loaded_model import LoadedModel, Options
from woodlot.serve.metrics import Metrics
from woodlot.serve.recorder import LogEntry, Recorder

GENERATED_ID_COLUMN = "prediction_id"
"""The id column of logged rows, where requests have no ids."""
_ERROR_STATUSES = {ClientGoneError: 499, OverBudgetError: 413, InputError: 400, WoodlotError: 503}
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class PredictionHandler:
    options: Options
    metrics: Metrics
    recorder: Recorder | None

    def __call__(
        self, loaded: LoadedModel, body: bytes, disconnected: threading.Event | None = None
    ) -> tuple[int, bytes]:
        """Return the status and the response body for `body`.

        With `disconnected`, the caller is on a worker thread, which may wait for room in the log.
        """
        started = time.perf_counter()
        budget = WorkBudget(self.options.max_seconds, disconnected)
        try:
            while disconnected and self.recorder and not self.recorder.wait_for_room(_POLL_SECONDS):
                budget.require_client()
            status, response = 200, self.build_response(loaded, body, budget)
        except WoodlotError as error:
            status = next(
                code
                for error_type, code in _ERROR_STATUSES.items()
                if isinstance(error, error_type)
            )
            response = {"error": str(error)}
        except Exception:
            self.metrics.requests.labels(loaded.version, 500).inc()
            raise
        self.metrics.seconds.observe(time.perf_counter() - started)
        return self.encode_response(loaded, status, response)

    def encode_response(
        self, loaded: LoadedModel, status: int, response: dict[str, Any]
    ) -> tuple[int, bytes]:
        """Count the request, and return `status` and `response` as JSON with the version."""
        self.metrics.requests.labels(loaded.version, status).inc()
        return status, to_json({**response, "version": loaded.version}, inf_nan_mode="null")

    def build_response(
        self, loaded: LoadedModel, body: bytes, budget: WorkBudget, should_record: bool = True
    ) -> dict[str, Any]:
        """Return the response of `loaded` for the request `body`, within `budget`.

        Without `should_record`, as for an example, it is neither counted nor logged.
        """
        budget.require_client()
        rows, ids, requested_reasons = loaded.requests.read(body)
        if requested_reasons:
            require_reasons(loaded.model)
        reason_count = self.options.reasons if requested_reasons is None else requested_reasons
        with notices.collect() as collected_notices:
            predicted = budget.predict(loaded.model, rows, reason_count)
        predictions = predicted.to_pylist()
        if self.recorder and not ids:
            ids = {GENERATED_ID_COLUMN: [uuid.uuid4().hex for _ in predictions]}
        if ids:
            id_rows = (
                dict(zip(ids, values, strict=True)) for values in zip(*ids.values(), strict=True)
            )
            predictions = [
                id_row | prediction for id_row, prediction in zip(id_rows, predictions, strict=True)
            ]
        messages: dict[str, list[str]] = {}
        for notice in collected_notices:
            messages.setdefault(f"{notice.level}s", []).append(notice.message)
        if should_record:
            self.metrics.rows.labels(loaded.version).inc(len(predictions))
            for code in {notice.code for notice in collected_notices if notice.level == "warning"}:
                self.metrics.warnings.labels(loaded.version, code).inc()
            if self.recorder:
                self.recorder.add(LogEntry(loaded, ids, rows, predicted))
        return {
            "predictions": predictions,
            **messages,
            **({"metadata": messages} if messages else {}),
        }
