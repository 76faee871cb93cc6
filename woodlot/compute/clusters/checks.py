"""Checks that the workers of a cluster that woodlot did not fork can run the pipeline."""

import ipaddress
import socket
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

import distributed

from woodlot.compute import probe
from woodlot.compute.gpu.engine import Hardware
from woodlot.compute.workers import get_workers, query_workers
from woodlot.errors import InputError, WoodlotError
from woodlot.schemas.cluster import Gpus
from woodlot.store import files
from woodlot.store.artifacts import Store
from woodlot.units import format_count, format_size


def _query_workers(client: distributed.Client, query: Callable[[], Any]) -> dict[str, Any]:
    """Return `query()` from each worker. A worker that dies is omitted, as the run can continue."""
    results, raised, lost = query_workers(client, query)
    for error in raised.values():
        raise error
    if lost and not results:
        cause = next(iter(lost.values()))
        raise WoodlotError(f"No worker responded: {cause}\nCheck the cluster, and run again.")
    return results


def require_same_woodlot(client: distributed.Client) -> None:
    """Raise InputError unless the whole cluster of `client` has this woodlot and Python version."""
    # The first query uses only the standard library, so it works without woodlot.
    is_installed = partial(metadata.version, "woodlot")
    raised = query_workers(client, is_installed).raised
    for worker, error in raised.items():
        if not isinstance(error, metadata.PackageNotFoundError):
            raise WoodlotError(
                f"The scheduler cannot reach worker {worker} ({error}).\nOpen the network between "
                "them, or have the workers listen on another interface."
            )
    problems = {f"worker {worker}": "has no woodlot" for worker in raised}
    try:
        client.run_on_scheduler(is_installed)
    except metadata.PackageNotFoundError:
        problems["the scheduler"] = "has no woodlot"
    if not problems:
        results, raised, _ = query_workers(client, probe.describe_installation)
        problems = {
            f"worker {worker}": f"has {reply}"
            for worker, reply in (results | raised).items()
            if reply != probe.describe_installation()
        }
    if problems:
        details = "".join(
            f"\n  {process} {problem}" for process, problem in sorted(problems.items())
        )
        raise InputError(
            f"This is {probe.describe_installation()}, but{details}\n"
            "Install the same woodlot on the same Python there, and restart those processes."
        )


def check_access(
    client: distributed.Client, store: Store, sources: Iterable[str], api: str | None
) -> probe.WorkerAccess:
    """Return which of `sources` and `api` all workers can access.

    Raise if one cannot use `store`.
    """
    directory = store.get_path("probes", uuid.uuid4().hex)
    token = files.join(directory, "token")
    signatures = {
        path: probe.compute_file_signature(path) for path in sources if files.is_local(path)
    }
    files.write_bytes(token, b"woodlot")
    try:
        # On a remote worker, a loopback address would refer to a different server.
        shared_api = (
            api if (api and not _is_loopback(api)) or _are_workers_on_loopback(client) else None
        )
        replies = _query_workers(client, partial(probe.check_access, token, signatures, shared_api))
    finally:
        files.remove(directory)
    problems = [f"\n  worker {w}: {a.store_error}" for w, a in replies.items() if a.store_error]
    if problems:
        raise InputError(
            f"Not every worker can use the store at {store.root}:{''.join(sorted(problems))}\n"
            "Set WOODLOT_HOME to a directory that all of them mount at one path, or to a gs:// or "
            "s3:// address that they have credentials for."
        )
    inaccessible = frozenset(
        path for reply in replies.values() for path in reply.inaccessible_files
    )
    return probe.WorkerAccess(
        None, inaccessible, all(reply.reaches_api for reply in replies.values())
    )


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _are_workers_on_loopback(client: distributed.Client) -> bool:
    workers = get_workers(client)
    is_same_host = set(_query_workers(client, socket.gethostname).values()) == {
        socket.gethostname()
    }
    return is_same_host and all(_is_loopback(worker) for worker in workers)


def query_hardware(client: distributed.Client, request: Gpus | None) -> Hardware:
    """Return the workers' GPUs, checked against `request`. A shared GPU counts for one worker."""
    replies: dict[str, Hardware] = _query_workers(client, probe.query_hardware)
    min_free = request.min_free if request else 0
    owners: dict[str, str] = {}
    shortfalls = []
    for worker, hardware in sorted(replies.items()):
        if not hardware.gpus:
            shortfalls.append(f"on worker {worker}, {hardware.unavailable_reason}")
        elif (free := hardware.free or 0) < min_free:
            return Hardware(
                unavailable_reason=f"the GPU of worker {worker} has only {format_size(free)} free"
            )
        elif (other := owners.setdefault(hardware.gpus[0], worker)) != worker:
            shortfalls.append(
                f"workers {other} and {worker} share one GPU (start them with `dask cuda worker`)"
            )
    if not owners:
        return Hardware(
            unavailable_reason=shortfalls[0] if shortfalls else "the cluster has no worker"
        )
    if request and request.ids:
        raise InputError(
            "cluster.gpus.ids chooses among this machine's GPUs, but these workers have their "
            "own.\nRemove it, or start the workers on those GPUs."
        )
    if request and request.count and len(owners) < request.count:
        return Hardware(
            unavailable_reason=f"the workers have only {format_count(len(owners), 'GPU')}"
        )
    owned = [replies[worker] for worker in owners.values()]
    packages = frozenset.intersection(*(hardware.packages for hardware in owned))
    # A worker without CuPy fails the self-check, and then serves as a CPU worker.
    packages |= {"cupy"} & frozenset.union(*(hardware.packages for hardware in owned))
    return Hardware(
        tuple(owners),
        packages=packages,
        free=min(hardware.free or 0 for hardware in owned),
        cores=sum(worker["nthreads"] for worker in get_workers(client).values()),
        shortfall_reason=next(iter(shortfalls), ""),
    )
