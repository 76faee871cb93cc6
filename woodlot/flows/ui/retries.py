"""Retries a browser's requests that find Prefect's SQLite database locked.

Prefect answers those with 503, for the client to retry. Its Python client does, but its UI does
not, so a form's Submit button would fail whenever the worker is writing.
"""

import asyncio

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_DELAYS_SECONDS = (0.05, 0.2, 0.5, 1, 2)


class RetryMiddleware:
    """Sends a browser's write request to `app` again while the response is 503."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A browser sends Origin with every request that may write. Prefect's client never does.
        if scope["type"] != "http" or "origin" not in Headers(scope=scope):
            return await self._app(scope, receive, send)
        body = await Request(scope, receive).body()
        for delay in (0, *_DELAYS_SECONDS):
            await asyncio.sleep(delay)
            response = await self._request_once(scope, body, receive)
            if response[0]["status"] != 503:
                break
        for message in response:
            await send(message)

    async def _request_once(self, scope: Scope, body: bytes, receive: Receive) -> list[Message]:
        pending: list[Message] = [{"type": "http.request", "body": body}]
        response: list[Message] = []

        async def replay_body() -> Message:
            return pending.pop() if pending else await receive()

        async def collect_message(message: Message) -> None:
            response.append(message)

        try:
            await self._app(dict(scope), replay_body, collect_message)
        except Exception:  # Starlette raises an error again after it has sent the response for it.
            if not response:
                raise
        return response
