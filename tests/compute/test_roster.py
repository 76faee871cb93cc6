import os

import dask
import distributed
import pytest

from tests.pipelines import start_local_cluster
from woodlot.compute import probe
from woodlot.compute.clusters import checks
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.errors import WoodlotError
from woodlot.store.artifacts import Store


def test_no_worker_is_overlooked_while_the_client_refreshes_its_own_cache(dask_client):
    with (
        dask.config.set({"distributed.client.scheduler-info-interval": "1ms"}),
        distributed.Client(dask_client.scheduler.address, set_as_default=False) as client,
    ):
        assert {DaskExecutor(client).workers for _ in range(500)} == {2}


def test_a_worker_that_dies_while_it_is_checked_is_left_out(monkeypatch, store_directory):
    with start_local_cluster() as client:
        first, expected = (
            min(client.run(os.getpid).values()),
            probe.WorkerAccess(None, frozenset("a"), True),
        )
        monkeypatch.setattr(
            probe, "check_access", lambda *_: os._exit(1) if os.getpid() == first else expected
        )
        assert checks.check_access(client, Store(str(store_directory)), [], None) == expected
        monkeypatch.setattr(probe, "check_access", lambda *_: os._exit(1))
        with pytest.raises(WoodlotError, match="No worker responded"):
            checks.check_access(client, Store(str(store_directory)), [], None)
