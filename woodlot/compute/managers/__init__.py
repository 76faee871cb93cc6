"""Clusters that are started for one run, and end with it."""

import pkgutil

from woodlot.compute.managers.manager import Manager
from woodlot.errors import InputError
from woodlot.schemas.cluster import Cluster

_CLASSES = {
    "gateway": "gateway:Gateway",
    "kubernetes": "kubernetes.cluster:Kubernetes",
    "slurm": "slurm:Slurm",
    "yarn": "yarn.cluster:Yarn",
}


def start_manager(settings: Cluster) -> Manager:
    """Start the scheduler of the cluster `settings`, request its workers, and return
    its manager.
    """
    gpu_count = settings.gpus.count if settings.gpus else None
    if gpu_count and gpu_count > settings.worker_count:
        raise InputError(
            f"cluster.gpus asks for {gpu_count} GPUs, but each of the {settings.workers} workers "
            "takes one.\nRemove cluster.workers, or make the two agree."
        )
    manager: Manager = pkgutil.resolve_name(f"{__name__}.{_CLASSES[settings.kind]}")(settings)
    try:
        manager.start()
    except BaseException:
        manager.close()
        raise
    return manager
