"""Moves an endpoint's traffic to a model, and undeploys the models that it no longer needs."""

from functools import partial
from typing import Any

from woodlot import notices
from woodlot.serve.vertex.calls import call_with_retry, reconcile

DISPLAY_NAME_PREFIX = "woodlot-deployed-"
"""Marks the deployments that woodlot created, and may therefore remove."""


def serve_model(client: Any, name: str, deployed: dict[str, Any], keep: int) -> None:
    """Route all traffic of endpoint `name` to `deployed`, keeping `keep` idle earlier models."""
    previous_traffic = dict(call_with_retry(client.get_endpoint, {"name": name}).traffic_split)
    reconcile(
        client, f"deploy the model to {name}", partial(_route_traffic, client, name, deployed)
    )
    endpoint = call_with_retry(client.get_endpoint, {"name": name})
    idle = [deployment for deployment in endpoint.deployed_models if _is_idle(endpoint, deployment)]
    # After a rollback, the model that served last is not the newest.
    idle.sort(
        key=lambda deployment: (previous_traffic.get(deployment.id, 0), deployment.create_time),
        reverse=True,
    )
    for deployment in idle[keep:]:
        reconcile(
            client, f"undeploy {deployment.model}", partial(_undeploy, client, name, deployment.id)
        )
        notices.note(
            "undeployed", f"{deployment.model} is undeployed, and stays in the Model Registry."
        )


def _is_idle(endpoint: Any, deployed: Any) -> bool:
    return deployed.display_name.startswith(DISPLAY_NAME_PREFIX) and not endpoint.traffic_split.get(
        deployed.id
    )


def _route_traffic(client: Any, name: str, deployed: dict[str, Any]) -> Any:
    endpoint = call_with_retry(client.get_endpoint, {"name": name})
    if deployed["id"] not in [deployment.id for deployment in endpoint.deployed_models]:
        # In a traffic split, "0" stands for the model that is being deployed.
        request = {"endpoint": name, "deployed_model": deployed, "traffic_split": {"0": 100}}
        return call_with_retry(client.deploy_model, request)
    if endpoint.traffic_split.get(deployed["id"]) != 100:
        change = {"name": name, "traffic_split": {deployed["id"]: 100}}
        mask = {"paths": ["traffic_split"]}
        return call_with_retry(client.update_endpoint, {"endpoint": change, "update_mask": mask})
    return None


def _undeploy(client: Any, name: str, deployed_id: str) -> Any:
    from google.api_core.exceptions import NotFound

    endpoint = call_with_retry(client.get_endpoint, {"name": name})
    if not any(
        deployment.id == deployed_id and _is_idle(endpoint, deployment)
        for deployment in endpoint.deployed_models
    ):
        return None
    try:
        return call_with_retry(
            client.undeploy_model, {"endpoint": name, "deployed_model_id": deployed_id}
        )
    except NotFound:  # An attempt whose response was lost has removed it.
        return None
