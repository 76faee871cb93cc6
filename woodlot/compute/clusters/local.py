"""The caller's handle on a cluster on this machine."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from woodlot.compute import child_process
from woodlot.errors import WoodlotError
from woodlot.executor import count_usable_cores
from woodlot.schemas.cluster import Cluster

# The kernels release the GIL, so threads share one copy of the imports at no cost in speed.
_CORES_PER_WORKER = 4


@dataclass(frozen=True)
class ClusterShape:
    workers: int
    cores: int
    memory: int | None
    """Bytes per worker, or None if unknown."""


@dataclass(frozen=True)
class Scheduler:
    address: str
    tls: dict[str, str | None] = field(repr=False)
    """The client's `ca_file`, `cert` and `key`, which exist only in memory."""


def compute_local_shape(settings: Cluster, gpu_count: int = 0) -> ClusterShape:
    """Return the shape for `settings` on this machine, with one worker per GPU if `gpu_count`."""
    from distributed.system import MEMORY_LIMIT

    cores = count_usable_cores()
    workers = (
        gpu_count or settings.workers or max(1, cores // (settings.cores or _CORES_PER_WORKER))
    )
    threads = settings.cores or (-(-cores // gpu_count) if gpu_count else max(1, cores // workers))
    return ClusterShape(workers, threads, settings.memory or MEMORY_LIMIT // workers)


class ClusterHost:
    """A child process that imports `preload` at once, and starts a cluster on `start`."""

    def __init__(self, preload: Sequence[str] = ()) -> None:
        self._scratch_directory = tempfile.mkdtemp(prefix="woodlot-")
        env = {
            "WOODLOT_PRELOAD": " ".join(preload),
            "WOODLOT_PATH": json.dumps([os.path.abspath(path) for path in sys.path]),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            "PYTHONHASHSEED": "6640",
            "TMPDIR": self._scratch_directory,
        }
        self._child = child_process.ChildProcess(
            "woodlot.compute.clusters.host", [self._scratch_directory], env
        )

    def start(self, request: dict[str, Any], timeout: float) -> Scheduler:
        """Start the cluster in `request` within `timeout` seconds, and return its scheduler."""
        self._child.send(json.dumps(request))
        reply = json.loads(self._child.read_reply(timeout) or "{}")
        if "address" not in reply:
            cause = (
                reply.get("error")
                or self._child.read_output_tail()
                or f"no answer in {timeout:g} s"
            )
            raise WoodlotError(f"The cluster on this machine did not start: {cause}")
        return Scheduler(reply["address"], reply["tls"])

    def stop(self) -> None:
        self._child.stop()
        shutil.rmtree(self._scratch_directory, ignore_errors=True)
