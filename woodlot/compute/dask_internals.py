"""All uses of Dask's private API. Check each when Dask's version bound changes."""

from collections.abc import Callable
from typing import Any

import distributed
from distributed.protocol import to_serialize

from woodlot.errors import WoodlotError

SUBMIT_OPTIONS = frozenset(distributed.Client.submit.__kwdefaults__ or ())


def await_workers(cluster: Any) -> None:
    """Wait for the workers of `cluster`. Unlike `wait_for_workers`, raise if one cannot start."""
    cluster.sync(cluster._correct_state)


def add_handler(worker: distributed.Worker, name: str, handler: Callable[[], Any]) -> None:
    """Make `worker` answer the RPC `name` with `handler`."""
    worker.handlers[name] = handler


async def call_handler(node: Any, address: str, name: str, **arguments: Any) -> Any:
    """Call the handler `name` at `address`, through `node`, which is a client or a worker."""
    try:
        return await getattr(node.rpc(address), name)(**arguments)
    except OSError as error:
        raise ConnectionError(f"{address} does not respond ({error})") from None


async def call_actor(node: Any, address: str, key: str, method: str, *args: Any) -> Any:
    """Call `method` of the actor `key` at `address`, like Dask's `Actor` but with no scheduler."""
    serialized = [to_serialize(argument) for argument in args]
    reply = await call_handler(
        node, address, "actor_execute", function=method, actor=key, args=serialized
    )
    if reply["status"] != "OK":
        raise distributed.core.clean_exception(**reply)[1] or WoodlotError(str(reply))
    return reply["result"]


def remove_workers(cluster: Any, name: str) -> None:
    """Remove the workers of the job `name` from `cluster`, without marking their tasks suspicious.

    Retiring them would wait for another worker to take their data.
    """

    async def remove() -> None:
        for worker in list(cluster.scheduler.workers.values()):
            if str(worker.name).partition("-")[0] == name:
                await cluster.scheduler.remove_worker(
                    worker.address, stimulus_id=f"dismiss-{name}", expected=True
                )

    cluster.sync(remove)
