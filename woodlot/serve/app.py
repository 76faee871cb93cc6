"""An HTTP prediction server that meets Vertex AI's contract for custom containers."""

import asyncio
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from woodlot.errors import InputError
from woodlot.serve import docs_page, openapi
from woodlot.serve.budget import WorkBudget
from woodlot.serve.handler import PredictionHandler
from woodlot.serve.loaded_model import LoadedModel, ModelReloader, Options
from woodlot.serve.metrics import Metrics
from woodlot.serve.recorder import Recorder

_MAX_INLINE_BYTES, _MAX_INLINE_SECONDS = 4096, 0.003
_MAY_SET_PARAMETERS = re.compile(rb"parameters|\\u00[67]")
"""The key, also where JSON escapes one of its letters."""


class Service:
    def __init__(
        self,
        address: str,
        options: Options,
        log_message: Callable[[str], None],
        poll_seconds: float,
    ) -> None:
        self.reloader, self._options, self._poll_seconds = (
            ModelReloader(address, options, log_message),
            options,
            poll_seconds,
        )
        self._metrics = metrics = Metrics(lambda: bool(self.reloader.reload_error))
        self._recorder = (
            Recorder(options.log, metrics.unlogged.inc, log_message) if options.log else None
        )
        self._handler = PredictionHandler(options, metrics, self._recorder)
        self.routes = {
            "health": os.environ.get("AIP_HEALTH_ROUTE", "/health"),
            "predict": os.environ.get("AIP_PREDICT_ROUTE", "/predict"),
        }
        self.active_request_count = 0
        self._inline_byte_limit = 0
        """The size up to which a body is answered on the event loop."""
        self.app = Starlette(
            routes=[
                Route(self.routes["predict"], self._handle_predict, methods=["POST"]),
                Route(self.routes["health"], self._handle_health),
                Route("/metrics", self._handle_metrics),
                Route("/openapi.json", lambda _: JSONResponse(self._build_openapi_document())),
                Route("/docs", self._handle_docs),
            ],
            lifespan=self._manage_lifespan,
        )

    @asynccontextmanager
    async def _manage_lifespan(self, app: Starlette) -> AsyncIterator[None]:
        stopped = threading.Event()
        follow = partial(self.reloader.poll_for_changes, stopped, self._poll_seconds)
        threading.Thread(target=follow, daemon=True).start()
        with self._recorder or nullcontext():
            yield
            stopped.set()

    async def _handle_predict(self, request: Request) -> Response:
        loaded, body, max_bytes = self.reloader.current, bytearray(), self._options.largest_body
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    return self._build_error_response(
                        413, f"The body is over {max_bytes:,} bytes. Send fewer rows."
                    )
        except ClientDisconnect:
            return self._build_error_response(
                400, "The connection closed before the body was complete."
            )
        self.active_request_count += 1
        try:
            # A thread handoff costs more than one row's prediction, but a slow request on the event
            # loop blocks all others.
            has_room = self._recorder is None or self._recorder.has_room
            if (
                len(body) <= self._inline_byte_limit
                and has_room
                and not _MAY_SET_PARAMETERS.search(body)
            ):
                status, content = self._respond_and_time(loaded, bytes(body))
            else:
                status, content = await self._respond_on_thread(request, loaded, bytes(body))
        finally:
            self.active_request_count -= 1
        return Response(content, status, media_type="application/json")

    async def _respond_on_thread(
        self, request: Request, loaded: LoadedModel, body: bytes
    ) -> tuple[int, bytes]:
        disconnected = threading.Event()

        async def watch_connection() -> None:
            await request.receive()  # After the body, the only message is a disconnect.
            disconnected.set()

        watcher = asyncio.create_task(watch_connection())
        try:
            return await run_in_threadpool(self._respond_and_time, loaded, body, disconnected)
        finally:
            watcher.cancel()

    def _respond_and_time(
        self, loaded: LoadedModel, body: bytes, disconnected: threading.Event | None = None
    ) -> tuple[int, bytes]:
        started = time.thread_time()  # CPU time: wall time includes waits for other threads.
        status, content = self._handler(loaded, body, disconnected)
        if (
            status == 200
            and len(body) <= _MAX_INLINE_BYTES
            and not _MAY_SET_PARAMETERS.search(body)
        ):
            runs_in_process = (
                loaded.model.task != "forecast"
            )  # A network runs in a process of its own.
            is_fast = runs_in_process and time.thread_time() - started < _MAX_INLINE_SECONDS
            self._inline_byte_limit = min(_MAX_INLINE_BYTES, 4 * len(body)) if is_fast else 0
        return status, content

    def _build_error_response(self, status: int, message: str) -> Response:
        _, content = self._handler.encode_response(
            self.reloader.current, status, {"error": message}
        )
        return Response(content, status, media_type="application/json")

    async def _handle_health(self, request: Request) -> Response:
        loaded = self.reloader.current
        model_info = {"model_digest": loaded.model.digest, "version": loaded.version}
        return JSONResponse({"status": "ready", **model_info})

    async def _handle_metrics(self, request: Request) -> Response:
        loaded = self.reloader.current
        page = self._metrics.render_page(loaded.version, loaded.model.digest)
        return Response(page, media_type=CONTENT_TYPE_LATEST)

    def _build_openapi_document(self) -> dict[str, Any]:
        return openapi.build_document(self.reloader.current, **self.routes)

    def _handle_docs(self, request: Request) -> Response:
        loaded, route = self.reloader.current, self.routes["predict"]
        body = docs_page.format_example_request(loaded)
        try:
            budget = WorkBudget(self._options.max_seconds)
            response = self._handler.build_response(loaded, body.encode(), budget, False)
        except InputError as error:  # A derived column may fail on example values.
            response = {"error": str(error)}
        response["version"] = loaded.version
        address = str(request.base_url).rstrip("/") + route
        command = docs_page.format_curl_command(address, body, "authorization" in request.headers)
        return HTMLResponse(
            docs_page.render_page(self._build_openapi_document(), route, command, body, response)
        )
