"""The YARN application specification of a run."""

import math
import shlex
from typing import Any

from pydantic import ByteSize, Field

from woodlot.compute.clusters import dask_config
from woodlot.compute.clusters.keys import TlsKeys
from woodlot.compute.managers import orphan
from woodlot.compute.managers.yarn import announce
from woodlot.schemas.cluster import Cluster, Seconds
from woodlot.schemas.stage import Names, Settings

SCHEDULER, WORKER = "dask.scheduler", "dask.worker"
_NO_DASHBOARD = "--no-dashboard --dashboard-address 127.0.0.1:0"
# skein puts the application's own key in each container's directory.
_KEYS = TlsKeys(".skein.crt", ".skein.pem")


class Options(Settings):
    environment: str
    """An archive; or venv://, conda:// or python:// and a path."""
    name: str = "woodlot"
    user: str = ""
    tags: Names = Field(default=[])
    node_label: str = ""
    file_systems: Names = Field(default=[])
    keytab: str | None = None
    principal: str | None = None
    worker_env: dict[str, str] = Field(default={})
    worker_restarts: int = Field(-1, ge=-1)
    scheduler_vcores: int = Field(1, ge=1)
    scheduler_memory: ByteSize = ByteSize(2 * 2**30)
    orphan_timeout: Seconds = orphan.DEFAULT_SECONDS


def build_specification(settings: Cluster, options: Options, security: Any) -> Any:
    """Return skein's specification, with 0 workers so that none holds a GPU before the
    scheduler.
    """
    import skein

    files, setup, python = _parse_environment(options.environment)
    cores, memory = settings.cores or 1, int(settings.memory or 2 * 2**30)
    preloads = f"--preload {orphan.__name__} --preload {announce.__name__}"
    listen = '--host "$NM_HOST" --port 0 --protocol tls'
    address = f'"$({python} -m skein.cli kv get current --key {announce.KEY})"'
    limits = f"--nthreads {cores} --memory-limit {memory}"

    def build_service(env: dict[str, str], script: str, **service_options: Any) -> Any:
        # In the script, as YARN would expand what it finds in a variable's value.
        variables = dask_config.to_environment(_KEYS.to_dask_config()) | env
        exports = [f"export {shlex.quote(f'{name}={text}')}" for name, text in variables.items()]
        return skein.Service(
            script="\n".join([setup, *exports, script]), files=files, **service_options
        )

    scheduler = build_service(
        {orphan.TIMEOUT_VARIABLE: str(options.orphan_timeout)},
        # Only a failure makes skein end the application, and so the workers.
        f"{python} -m dask scheduler {listen} {_NO_DASHBOARD} {preloads}\nexit 1",
        resources=skein.Resources(
            _to_mebibytes(options.scheduler_memory), options.scheduler_vcores
        ),
    )
    worker = build_service(
        options.worker_env,
        f'exec {python} -m dask worker {address} --name "$SKEIN_CONTAINER_ID" {limits} '
        f"{_NO_DASHBOARD}",
        resources=skein.Resources(_to_mebibytes(memory), cores, gpus=int(settings.asks_for_gpus)),
        instances=0,
        max_restarts=options.worker_restarts,
    )
    return skein.ApplicationSpec(
        services={SCHEDULER: scheduler, WORKER: worker},
        master=skein.Master(security=security),
        queue=settings.queue or "default",
        **options.model_dump(include={"name", "user", "tags", "node_label", "file_systems"}),
    )


def _parse_environment(environment: str) -> tuple[dict[str, str], str, str]:
    """Return the files to upload, the command that activates `environment`, and its Python."""
    scheme, _, path = environment.partition("://")
    if scheme == "python":
        return {}, "", shlex.quote(path)
    if scheme == "conda":
        hook = 'eval "$(conda shell.bash hook)"'
        return {}, f"{hook}; conda activate {shlex.quote(path)} || exit", "python"
    if scheme == "venv":
        return {}, f"source {shlex.quote(path)}/bin/activate || exit", "python"
    setup = "source environment/bin/activate || exit"
    return {"environment": environment}, setup, "environment/bin/python"


def _to_mebibytes(byte_count: int) -> int:
    return math.ceil(byte_count / 2**20)
