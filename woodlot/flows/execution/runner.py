"""The DaskTaskRunner on the run's own cluster. Imported only once a stage has to run."""

import asyncio
from typing import Any

from prefect_dask import DaskTaskRunner
from prefect_dask.client import PrefectDaskClient

from woodlot.compute.clusters.connection import PicklingClient
from woodlot.tasks.prefect.internals import adopt_client, flush_to_api


class StageClient(PrefectDaskClient, PicklingClient):
    """Prefect's Dask client, which submits its tasks as pickled bytes."""


class ClusterTaskRunner(DaskTaskRunner):
    def __init__(self, client: Any) -> None:
        super().__init__(address=client.scheduler.address)
        adopt_client(self, client)

    def flush_workers(self) -> None:
        """Wait for the workers to send the states and logs that they queue in the background."""

        async def flush() -> None:
            await asyncio.wait_for(asyncio.to_thread(flush_to_api), 10)

        self.client.run(flush, on_error="ignore", callback_timeout=15)
