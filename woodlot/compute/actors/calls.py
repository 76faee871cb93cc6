"""Calls to an actor, from the process that started it or from a task on the same cluster."""

import asyncio
import pickle
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import cloudpickle
import distributed

from woodlot.compute import dask_internals
from woodlot.compute.actors import actor_host
from woodlot.errors import WoodlotError

_PROBE_SECONDS = 3


@dataclass(frozen=True)
class _Owner:
    client: distributed.Client
    direct: bool
    """False where it can reach only the scheduler, as behind a gateway or a forwarded port."""


_owners: dict[str, _Owner] = {}


@dataclass(frozen=True)
class RemoteActor:
    """An actor's address. Unlike Dask's own handle, it is not tied to the actor's scheduler."""

    address: str
    pid: int
    worker: str
    """The worker that started it. The actor dies with that worker."""

    def register_client(self, client: distributed.Client) -> None:
        """Route this process's calls through `client`, directly if the actor is reachable."""

        async def is_reachable() -> bool:
            try:
                request = self._call_directly(client, "renew")
                return bool(await asyncio.wait_for(request, _PROBE_SECONDS) == self.pid)
            except Exception:
                return False

        _owners[self.address] = _Owner(client, client.sync(is_reachable))

    def unregister_client(self) -> None:
        _owners.pop(self.address, None)

    def send(self, method: str, *args: Any) -> Future[Any]:
        """Call `method` with `args`. The future raises ConnectionError if the actor is gone."""
        owner = _owners.get(self.address)
        node = owner.client if owner else _get_current_worker()
        loop = node.loop.asyncio_loop  # type: ignore[union-attr]
        request = (
            self.call_async(method, *args) if owner else self._call_directly(node, method, *args)
        )
        return asyncio.run_coroutine_threadsafe(request, loop)

    async def call_async(self, method: str, *args: Any) -> Any:
        """Call `method` with `args`, on the event loop of the registered client."""
        owner = _owners[self.address]
        if owner.direct:
            return await self._call_directly(owner.client, method, *args)
        call = cloudpickle.dumps((self, method, args))
        try:
            replies = await owner.client.run(_relay, call, workers=[self.worker])
            result, error = pickle.loads(replies[self.worker])
        except (OSError, KeyError) as connection_error:
            raise ConnectionError(f"{self.worker} does not respond ({connection_error})") from None
        if error:
            raise error
        return result

    async def _call_directly(self, node: Any, method: str, *args: Any) -> Any:
        if method == "renew":
            return await dask_internals.call_handler(node, self.address, method)
        return await dask_internals.call_actor(node, self.address, actor_host.KEY, method, *args)


async def _relay(call: bytes, dask_worker: Any) -> bytes:
    """Make `call` from a worker. Call and reply are bytes, so the scheduler unpickles neither."""
    remote, method, args = pickle.loads(call)
    try:
        outcome = await remote._call_directly(dask_worker, method, *args), None
    except Exception as error:
        outcome = None, error  # type: ignore[assignment]
    return bytes(cloudpickle.dumps(outcome))


def _get_current_worker() -> Any:
    try:
        return distributed.get_worker()
    except ValueError:
        raise WoodlotError(
            "These servers can be reached only from the process that started them, while they "
            "run, and from tasks on its cluster."
        ) from None
