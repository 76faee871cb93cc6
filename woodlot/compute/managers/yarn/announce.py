"""A scheduler preload that publishes its address for the caller and the workers."""

import asyncio
from typing import Any

import distributed

KEY = "dask.scheduler"


class _Announcer(distributed.SchedulerPlugin):
    async def start(self, scheduler: Any) -> None:
        import skein

        store = skein.ApplicationClient.from_current().kv
        await asyncio.to_thread(store.put, KEY, scheduler.address.encode())


def dask_setup(scheduler: Any) -> None:
    """Dask's preload hook: make `scheduler` publish its address when it starts."""
    scheduler.add_plugin(_Announcer())  # A preload runs before the scheduler has its port.
