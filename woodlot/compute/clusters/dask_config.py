"""Dask's configuration in processes that woodlot owns, with unused monitoring disabled."""

SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # At their usual rates these cost an idle cluster of two workers a tenth of a core.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}
CLUSTER_SETTINGS = {
    **SETTINGS,
    # Dask cannot spill woodlot's memory, so a worker that paused for it would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.daemon": False,
}


def to_environment(extra_settings: dict[str, object] | None = None) -> dict[str, str]:
    """Return `CLUSTER_SETTINGS` and `extra_settings` as Dask's environment variables."""
    return {
        "DASK_" + name.upper().replace(".", "__").replace("-", "_"): str(value)
        for name, value in {**CLUSTER_SETTINGS, **(extra_settings or {})}.items()
    }
