"""A scheduler preload that shuts it down once no client has sent a heartbeat for a timeout."""

import os
import time
from typing import Any

from tornado.ioloop import PeriodicCallback

TIMEOUT_VARIABLE = "WOODLOT_ORPHAN_SECONDS"
DEFAULT_SECONDS = 300.0


def dask_setup(scheduler: Any) -> None:
    """Dask's preload hook: close `scheduler` when no caller is seen within the timeout."""
    timeout, last_seen = float(os.environ[TIMEOUT_VARIABLE]), time.time()

    async def check() -> None:
        nonlocal last_seen
        # Ignore tasks' clients, which keep sending heartbeats after the run has died.
        callers = (client for name, client in scheduler.clients.items() if "-worker-" not in name)
        last_seen = max(last_seen, *(client.last_seen for client in callers))
        if time.time() - last_seen > timeout:
            await scheduler.close(reason="the run that started it has gone")

    PeriodicCallback(check, 1000).start()
