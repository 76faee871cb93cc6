"""Deploys a user's pipeline file to the configured Prefect server."""

import os
from collections.abc import Sequence
from typing import Any

import httpx
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import WorkPool
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from woodlot.errors import InputError, WoodlotError
from woodlot.flows.files import pipeline as pipeline_flow
from woodlot.schemas.locations import to_absolute
from woodlot.schemas.overrides import parse_overrides
from woodlot.store import files
from woodlot.store.artifacts import Store
from woodlot.tasks.kinds import read_pipeline


def deploy_pipeline(
    file: str,
    cron: str | None = None,
    timezone: str = "UTC",
    name: str | None = None,
    pool: str = "woodlot",
    assignments: Sequence[str] = (),
) -> str:
    """Create or update the deployment of `file`, and return its full name.

    Each run reads `file` again. It uses the store that a local run would, unless the container work
    pool `pool` defines its own.
    """
    pipeline = read_pipeline(file, parse_overrides(assignments))
    schedules: Any = [_parse_schedule(cron, timezone)] if cron else None
    url = get_current_settings().api.url
    if not url:
        raise InputError(
            "A deployment lives on a Prefect server, and none is configured.\nRun `prefect server "
            "start`, then: export PREFECT_API_URL=http://127.0.0.1:4200/api"
        )
    try:
        variables = _build_job_variables(ensure_work_pool(pool), to_absolute(file), pipeline.store)
        deployment = RunnerDeployment.from_flow(
            pipeline_flow,
            name=name or pipeline.name,
            schedules=schedules,
            parameters={"file": to_absolute(file), "set": list(assignments)},
            work_pool_name=pool,
            job_variables=variables,
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.apply()
    except httpx.TransportError as error:
        raise WoodlotError(f"The Prefect server at {url} does not respond. Start it.") from error
    return f"{pipeline_flow.name}/{deployment.name}"


def _parse_schedule(cron: str, timezone: str) -> CronSchedule:
    try:
        return CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "timezone":
            raise InputError(f'"{timezone}" is not a time zone. Write it as Europe/Oslo.') from None
        raise InputError(
            f'"{cron}" is not a cron schedule. It has five fields: "0 3 * * 1" is Mondays at 03:00.'
        ) from None


def _build_job_variables(pool: WorkPool, file: str, pipeline_store: str | None) -> dict[str, Any]:
    store_root = Store.get_default(pipeline_store).root
    if pool.type == "process":
        working_directory = {"working_dir": os.getcwd()} if files.is_local(file) else {}
        return {"env": {"WOODLOT_HOME": store_root}, **working_directory}
    template = pool.base_job_template
    variables = template.get("variables", {}).get("properties", {})
    has_store_variable = "store" in variables
    # A deployment's variables override the pool's, so none is sent if the pool has a store.
    pool_store = (
        variables["store"].get("default") if has_store_variable else _has_store_variable(template)
    )
    if pool_store and not pipeline_store:
        return {}
    if files.is_local(store_root) and not pipeline_store:
        raise InputError(
            f'The pool "{pool.name}" runs in containers, whose files do not last, and '
            f"{store_root} is on this machine's disk.\n"
            "Give the pool a store, or set WOODLOT_HOME to a gs:// or s3:// address. For a "
            "volume that the containers mount, write store: in the pipeline."
        )
    return {"store": store_root} if has_store_variable else {"env": {"WOODLOT_HOME": store_root}}


def _has_store_variable(node: Any) -> bool:
    """Return whether WOODLOT_HOME is set anywhere under the job template's `node`."""
    if isinstance(node, dict):
        return "WOODLOT_HOME" in node or _has_store_variable(list(node.values()))
    return any(map(_has_store_variable, node)) if isinstance(node, list) else node == "WOODLOT_HOME"


def ensure_work_pool(name: str) -> WorkPool:
    """Return the work pool `name`. Create it as a process pool if it does not exist."""
    with get_client(sync_client=True) as client:
        try:
            return client.read_work_pool(name)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            pool = WorkPoolCreate(name=name, type="process", base_job_template=template)
            return client.create_work_pool(pool)
