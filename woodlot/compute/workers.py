"""Lists a cluster's workers, and runs a query on all of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import distributed
from distributed.comm import CommClosedError

from woodlot.executor import Host


def get_workers(client: distributed.Client, timeout: float | None = None) -> dict[str, Any]:
    """Return the scheduler's current information on each worker of `client`, by address.

    `Client.scheduler_info()` returns a cache instead. The client's own timer can replace it with
    one that lists no worker just before it is read, and it stays after the scheduler is lost.
    """
    if client.scheduler is None:
        raise ConnectionError("The Dask client is closed.")
    identity = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=timeout)
    return dict(identity["workers"])


def list_hosts(client: distributed.Client) -> list[Host]:
    """Return the workers of `client`, sorted by address."""
    workers = dict(sorted(get_workers(client).items()))
    try:
        current_address, machine = distributed.get_worker().address, distributed.get_worker().ip
    except ValueError:
        machine = "127.0.0.1"
        current_address = next(
            (address for address, worker in workers.items() if worker["host"] == machine), ""
        )
    return [
        Host(
            address,
            worker["nthreads"],
            worker["memory_limit"] or math.inf,
            worker["host"] == machine,
            address == current_address,
        )
        for address, worker in workers.items()
    ]


class WorkerReplies(NamedTuple):
    """The outcomes of a query, by worker address."""

    results: dict[str, Any]
    raised: dict[str, BaseException]
    lost: dict[str, BaseException]
    """The connection errors of workers that died during the query."""


def query_workers(
    client: distributed.Client, query: Callable[[], Any], workers: list[str] | None = None
) -> WorkerReplies:
    """Run `query` on `workers`, by default all those of `client`, and return their replies."""
    replies = WorkerReplies({}, {}, {})
    for worker, reply in client.run(query, workers=workers, on_error="return").items():
        if isinstance(reply, CommClosedError) or (
            isinstance(reply, OSError) and worker not in get_workers(client)
        ):
            replies.lost[worker] = reply
        elif isinstance(reply, BaseException):
            replies.raised[worker] = reply
        else:
            replies.results[worker] = reply
    return replies
