"""Dask actors in processes of their own, which the cluster's workers start and outlive."""

import asyncio
import base64
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import distributed

from woodlot.compute import child_process, pickled_calls
from woodlot.compute.actors import actor_host
from woodlot.compute.actors.calls import RemoteActor
from woodlot.compute.workers import get_workers
from woodlot.errors import TransientError

_START_TIMEOUT_SECONDS = 120
_MALLOC_ENV = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
"""With Dask's own setting, glibc maps every message's memory afresh, which triples its cost."""
_children: dict[str, child_process.ChildProcess] = {}
"""On a worker: the processes that it has started."""


class ActorGroup:
    """`count` actors, spread over all workers or those in `among`.

    `factory` receives the number of actors on its machine.
    """

    def __init__(
        self,
        client: distributed.Client,
        factory: Callable[[int], Any],
        count: int,
        among: Collection[str] = (),
    ):
        self._client, self._name = client, uuid.uuid4().hex
        self._renewal: Future[None] | None = None
        self.remotes: list[RemoteActor] = []
        # Wait like any task: a worker may be queued.
        while not (workers := get_workers(client)):
            time.sleep(0.5)
        if lost := set(among) - set(workers):
            raise ConnectionError(f"{min(lost)} was lost")
        workers = {address: workers[address] for address in among or workers}
        hosts = [worker["host"] for worker in workers.values()]
        rank_on_host = {
            address: hosts[:index].count(hosts[index]) for index, address in enumerate(workers)
        }
        ordered = sorted(
            workers, key=lambda address: rank_on_host[address]
        )  # Round-robin over machines.
        self._workers = [ordered[number % len(ordered)] for number in range(count)]
        machines = [workers[address]["host"] for address in self._workers]

        def start(number: int) -> RemoteActor:
            worker = self._workers[number]
            pickled_factory = pickled_calls.dumps(factory, machines.count(machines[number]))
            try:
                started = client.run(
                    _start_actor, f"{self._name}-{number}", pickled_factory, workers=[worker]
                )
                address, pid = started[worker]
            except (OSError, KeyError) as error:
                raise ConnectionError(f"{worker} was lost as it started a server") from error
            remote = RemoteActor(address, pid, worker)
            remote.register_client(client)
            return remote

        try:
            with ThreadPoolExecutor(min(count, 32)) as threads:
                self.remotes = list(threads.map(start, range(count)))
        except BaseException:
            self.close()
            raise
        loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self._renewal = asyncio.run_coroutine_threadsafe(self._renew_leases(), loop)

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(actor_host.LEASE_SECONDS / 12)
            # A lost actor is reported by the next call to it.
            await asyncio.gather(
                *(remote.call_async("renew") for remote in self.remotes), return_exceptions=True
            )

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
        for remote in self.remotes:
            remote.unregister_client()
        with suppress(OSError, RuntimeError):  # If the cluster is gone, their leases expire.
            alive = get_workers(self._client).keys() & self._workers
            if alive:
                self._client.run(_stop_actors, self._name, workers=list(alive), on_error="ignore")


async def _start_actor(name: str, factory: bytes, dask_worker: Any) -> tuple[str, int]:
    # It listens where its worker does, and is secured in the same way.
    protocol = "tls" if dask_worker.address.startswith("tls") else "tcp"
    host = "127.0.0.1" if dask_worker.address.startswith("inproc") else dask_worker.ip
    host = f"[{host}]" if ":" in host else host  # IPv6.
    listen = {"host": host, "protocol": protocol, "security": dask_worker.security}
    request = {"factory": factory, "listen": listen, "path": sys.path}
    return await asyncio.to_thread(_launch_process, name, request)


def _launch_process(name: str, request: dict[str, Any]) -> tuple[str, int]:
    for exited in [
        key for key, child in list(_children.items()) if child.process.poll() is not None
    ]:
        _stop_actors(exited)
    child = child_process.ChildProcess(actor_host.__name__, env=_MALLOC_ENV)
    child.send(base64.b64encode(pickle.dumps(request)).decode())
    if not (address := child.read_reply(_START_TIMEOUT_SECONDS)):
        cause = child.read_output_tail() or f"no answer in {_START_TIMEOUT_SECONDS} s"
        child.stop()
        raise TransientError(f"A server process did not start: {cause}")
    _children[name] = child
    return address, child.process.pid


def _stop_actors(prefix: str) -> None:
    for name in [name for name in list(_children) if name.startswith(prefix)]:
        if child := _children.pop(name, None):
            child.stop()
