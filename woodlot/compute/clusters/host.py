"""The process that hosts a local cluster: its scheduler and its workers' nannies.

In a separate process, the cluster never imports the caller's script, changes its Dask settings or
prints to its terminal, and a nanny can replace a worker at any time.
"""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import sys
import threading
from typing import Any

from woodlot.compute import child_process
from woodlot.compute.clusters import dask_config

_LOOPBACK = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    "dashboard_address": None,
    # With no dashboard a scheduler still serves HTTP, by default on a fixed port.
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def main() -> None:
    scratch_directory = sys.argv[2]
    requests = child_process.watch_parent(scratch_directory)
    sys.path += [path for path in json.loads(os.environ["WOODLOT_PATH"]) if path not in sys.path]
    # Import the workers' modules once, concurrently with the caller's startup.
    multiprocessing.set_forkserver_preload(["woodlot.compute.clusters.preload"])
    multiprocessing.forkserver.ensure_running()
    with child_process.pause_garbage_collection():
        import dask
        import distributed  # noqa: F401

    request = json.loads(requests.get())
    os.environ.update(request["env"])
    # Nothing that the fork server imports starts CUDA. RAPIDS is only known to work when spawned.
    method = "forkserver" if request["pool"] is None else "spawn"
    dask.config.set(
        {**dask_config.CLUSTER_SETTINGS, "distributed.worker.multiprocessing-method": method}
    )
    try:
        cluster = start_cluster(request, scratch_directory)
        keys = cluster.security.get_tls_config_for_role("client")
        reply = {"address": cluster.scheduler_address, "tls": keys}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    child_process.send_reply(json.dumps(reply))
    threading.Event().wait()


def start_cluster(request: dict[str, Any], scratch_directory: str) -> Any:
    """Return the local cluster that `request` describes, with files in `scratch_directory`."""
    import distributed

    from woodlot.compute.clusters.keys import EofTolerantSecurity

    common = {
        # Any client of a scheduler or worker can run code as its user, so require TLS keys.
        "security": EofTolerantSecurity.temporary(),
        "memory_limit": request["memory"],
        "local_directory": scratch_directory,
        **request["options"],
    }
    gpus = request["gpus"]
    if request["dask_cuda"]:
        from woodlot.compute.clusters import cuda_cluster

        options = {"threads_per_worker": request["cores"], **_LOOPBACK, **common}
        has_user_options = bool(request["options"])
        return cuda_cluster.start_cuda_cluster(
            gpus, request["env"], request["pool"], has_user_options, **options
        )
    cluster = distributed.LocalCluster(
        n_workers=0 if gpus else request["workers"],
        threads_per_worker=request["cores"],
        processes=True,
        **{"env": request["env"], **_LOOPBACK, **common},
    )
    for name, gpu in enumerate(gpus):
        options = dict(cluster.new_spec["options"])
        options["env"] = {**options["env"], "CUDA_VISIBLE_DEVICES": gpu}
        cluster.worker_spec[name] = {**cluster.new_spec, "options": options}
    if gpus:
        cluster.scale(len(gpus))
        from woodlot.compute.dask_internals import await_workers

        await_workers(cluster)
    return cluster


if __name__ == "__main__":
    main()
