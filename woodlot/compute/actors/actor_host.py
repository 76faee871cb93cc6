"""A process that hosts exactly one Dask actor.

Dask cannot keep ordinary tasks off a worker, so this worker joins a private in-process scheduler.
Callers reach the actor at the worker's address, as with any actor.
"""

import asyncio
import base64
import gc
import os
import pickle
import sys
import time
from typing import Any

from woodlot.compute import child_process
from woodlot.compute.clusters import dask_config

KEY = "actor"
LEASE_SECONDS = 120
"""The process exits if its lease is not renewed for this long, as after the owner's SIGKILL."""

_SETTINGS = {
    **dask_config.SETTINGS,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.preload": [],
    "distributed.worker.preload": [],
}


async def _serve(request: dict[str, Any]) -> None:
    import distributed

    from woodlot.compute import dask_internals, pickled_calls

    renewed = [time.monotonic()]

    def renew() -> int:
        renewed[0] = time.monotonic()
        return os.getpid()

    no_dashboard: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler = await distributed.Scheduler(protocol="inproc", **no_dashboard)
    worker = await distributed.Worker(
        scheduler.address, nthreads=1, memory_limit=0, **request["listen"], **no_dashboard
    )
    dask_internals.add_handler(worker, "renew", renew)
    client = await distributed.Client(scheduler.address, asynchronous=True)
    actor = client.submit(pickled_calls.call, request["factory"], key=KEY, actor=True)
    await distributed.wait(actor)  # To fetch it, the scheduler would need the worker's TLS keys.
    if actor.status == "error":
        await actor
    gc.freeze()
    gc.enable()
    child_process.send_reply(worker.address)
    while time.monotonic() - renewed[0] < LEASE_SECONDS:
        await asyncio.sleep(1)
    os._exit(0)


def main() -> None:
    requests = child_process.watch_parent()
    # Startup creates no garbage, and collections would take a quarter of its time.
    gc.disable()
    import dask

    request = pickle.loads(base64.b64decode(requests.get()))
    sys.path += [path for path in request["path"] if path not in sys.path]
    dask.config.set(_SETTINGS)
    asyncio.run(_serve(request))


if __name__ == "__main__":
    main()
