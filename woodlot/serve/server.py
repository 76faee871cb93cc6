"""Runs the app, and shuts it down on request even if clients stall."""

import asyncio
import socket
from typing import Any

import uvicorn

from woodlot.serve.access import AccessMiddleware, AccessPolicy
from woodlot.serve.app import Service

GRACE_SECONDS = 2
"""How long a client may take to finish sending or receiving, once the server is told to end."""


class Server(uvicorn.Server):
    def __init__(self, service: Service, policy: AccessPolicy) -> None:
        options: Any = {"log_level": "warning", "access_log": False, "timeout_keep_alive": 620}
        options |= {"proxy_headers": False, "server_header": False}
        app = AccessMiddleware(service.app, policy, service.routes["health"])
        super().__init__(uvicorn.Config(app, **options))
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Shut down on `sockets`, dropping stalled clients after the grace period."""
        # uvicorn's own time limit would cancel predictions too, with a traceback for each.
        drop_task = asyncio.create_task(self._drop_stalled_clients())
        await super().shutdown(sockets)
        drop_task.cancel()

    async def _drop_stalled_clients(self) -> None:
        await asyncio.sleep(GRACE_SECONDS)
        if self._service.active_request_count:
            while self._service.active_request_count:
                await asyncio.sleep(0.1)
            await asyncio.sleep(GRACE_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
