"""Concurrent calls to a group of servers."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from woodlot.linear.server.errors import DeletedVector, ServerLost
from woodlot.linear.server.shard import Shard


class Server(Protocol):
    def send(self, method: str, *args: Any) -> Future[Any]:
        """Call the server's `method` with `args`, and return a future of the result."""


class InProcessServer:
    """A shard in this process, for threads and debuggers."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._lock = shard, threading.Lock()

    def send(self, method: str, *args: Any) -> Future[Any]:
        """Call the shard's `method` with `args`, and return a completed future."""
        future: Future[Any] = Future()
        # As over a network, the shard must not share an array with its caller.
        copied_args = [
            argument.copy() if isinstance(argument, np.ndarray) else argument for argument in args
        ]
        with self._lock:
            future.set_result(getattr(self._shard, method)(*copied_args))
        return future


@dataclass
class ServerGroup:
    servers: Sequence[Server]
    closed: bool = False

    def call_each(self, method: str, arguments: Iterable[Sequence[Any]]) -> list[Any]:
        """Call `method` on each server with its element of `arguments`. Return the results."""
        if self.closed:
            raise DeletedVector("The pool was freed when its context was left.")
        futures = [
            server.send(method, *server_args)
            for server, server_args in zip(self.servers, arguments, strict=True)
        ]
        wait(futures)
        try:
            return [future.result() for future in futures]
        except ConnectionError as error:
            raise ServerLost(f"A parameter server was lost: {error}.") from None

    def call_all(self, method: str, *args: Any) -> list[Any]:
        """Call `method` with `args` on every server. Return the results."""
        return self.call_each(method, [args] * len(self.servers))
