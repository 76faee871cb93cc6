"""Creates the UI's deployments. An existing one keeps its parameters and schedules."""

import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.types.entrypoint import EntrypointType

from woodlot import flows
from woodlot.flows.deployments import ensure_work_pool

POOL = "woodlot"
_PREFECT_FILE = "prefect.yaml"
_FLOW_BY_DEPLOYMENT = {
    "train": "train",
    "forecast": "forecast",
    "tune": "tune",
    "predict": "predict",
    "file": "pipeline",
}
_ENTRY_POINTS = {
    f"woodlot.flows{module}{separator}{name}"
    for name in flows.__all__
    for module in ("", ".files" if name == "pipeline" else ".typed")
    for separator in ".:"
}


def sync_deployments(client: SyncPrefectClient, log_message: Callable[[str], None]) -> None:
    """Create or update the built-in deployments and those in prefect.yaml, through `client`."""
    ensure_work_pool(POOL)
    declared = {
        (_resolve_flow(entry).name, str(entry["name"])): entry
        for entry in _read_declared_deployments(log_message)
    }
    built_in = {
        (getattr(flows, flow_name).name, name): getattr(flows, flow_name)
        for name, flow_name in _FLOW_BY_DEPLOYMENT.items()
    }
    new_names = []
    for key in built_in | declared:
        flow = _resolve_flow(declared[key]) if key in declared else built_in[key]
        try:
            deployment = client.read_deployment_by_name("/".join(key))
        except ObjectNotFound:
            if key in declared:
                new_names.append(key[1])
            else:
                _create_deployment(flow, key[1])
        else:
            _update_deployment(
                client, deployment, flow, declared.get(key, {}).get("parameters") or {}, log_message
            )
    if new_names:
        # The file can use all of Prefect's templates and steps, so Prefect reads it.
        command = [sys.executable, "-P", "-m", "prefect", "--no-prompt", "deploy"]
        names = [f"--name={name}" for name in new_names]
        if subprocess.run([*command, *names], stdin=subprocess.DEVNULL).returncode:
            log_message(
                f"Not all of {_PREFECT_FILE} could be deployed. `prefect deploy --all` says why."
            )


def _read_declared_deployments(log_message: Callable[[str], None]) -> list[dict[str, Any]]:
    """Return the entries of prefect.yaml, if it exists, that run woodlot's flows on `POOL`."""
    try:
        with open(_PREFECT_FILE, "rb") as file:
            return [
                entry
                for entry in (yaml.safe_load(file) or {}).get("deployments") or ()
                if entry.get("entrypoint") in _ENTRY_POINTS
                and entry.get("name")
                and (entry.get("work_pool") or {}).get("name") == POOL
            ]
    except FileNotFoundError:
        return []
    except (OSError, yaml.YAMLError, AttributeError, TypeError) as error:
        log_message(
            f"{_PREFECT_FILE} is left out, as it cannot be read: {' '.join(str(error).split())}"
        )
        return []


def _resolve_flow(entry: dict[str, Any]) -> Any:
    return pkgutil.resolve_name(entry["entrypoint"])


def _create_deployment(flow: Any, name: str) -> None:
    RunnerDeployment.from_flow(
        flow,
        name=name,
        work_pool_name=POOL,
        # Otherwise each flow would run in a temporary directory, and lose its store.
        job_variables={"working_dir": os.getcwd()},
        entrypoint_type=EntrypointType.MODULE_PATH,
    ).apply()


def _update_deployment(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    flow: Any,
    default_parameters: dict[str, Any],
    log_message: Callable[[str], None],
) -> None:
    """Update the parameter schema of `deployment`, and set its working directory to this one.

    The directory is kept if the user edited the parameters, which may be relative to it.
    """
    name, current_directory = f"{flow.name}/{deployment.name}", os.getcwd()
    changes: dict[str, Any] = {}
    schema = flow.parameters.model_dump_for_openapi()
    if (deployment.parameter_openapi_schema or {}).get("properties") != schema["properties"]:
        changes["parameter_openapi_schema"] = schema
    directory = deployment.job_variables.get("working_dir")
    if directory and os.path.realpath(directory) != current_directory:
        edited = deployment.parameters != default_parameters or any(
            schedule.parameters for schedule in deployment.schedules
        )
        if edited and os.path.isdir(directory):
            log_message(f"{name} still runs in {directory}, as you saved its parameters there.")
        else:
            changes["job_variables"] = {
                **deployment.job_variables,
                "working_dir": current_directory,
            }
    try:
        if changes:
            client.update_deployment(deployment.id, DeploymentUpdate(**changes))
    except PrefectHTTPStatusError as error:
        log_message(
            f"{name} is left as it was. Edit it in the UI: {error.response.json().get('detail')}"
        )
