"""A model in the Model Registry, on an endpoint, and in ML Metadata."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from woodlot.data.read import vertex
from woodlot.schemas.stages.register import Upload
from woodlot.serve import images
from woodlot.serve.vertex import endpoints
from woodlot.serve.vertex.calls import call_with_retry, ensure_resource, get_if_exists
from woodlot.store import documents, files, model_directories
from woodlot.store.artifacts import Reference

PORT = 8080


class Publisher:
    def __init__(self, settings: Upload, model: Reference) -> None:
        self.settings, self.model = settings, model
        self.parent = f"projects/{settings.project}/locations/{settings.location}"
        self._image = images.pin_image(settings.serving_image)
        self._fingerprint = model_directories.compute_fingerprint(model)
        self._content_digest = documents.compute_digest([self._fingerprint, self._image])
        self.model_id = f"{settings.name}-{self._content_digest[:12]}"
        self.model_name = f"{self.parent}/models/{self.model_id}"

    def upload(self) -> str:
        """Upload the model unless it is already registered. Return its resource name."""
        directory = files.join(self.settings.staging, self.model_id)
        container = {
            "image_uri": self._image,
            "ports": [{"container_port": PORT}],
            # Google checks each caller's permission before a request reaches the container.
            "env": [{"name": "WOODLOT_AUTH_PROXY", "value": "1"}],
            "health_route": "/health",
            "predict_route": "/predict",
        }
        model = {
            "display_name": self.settings.name,
            "artifact_uri": directory,
            "container_spec": container,
            "labels": {"woodlot-digest": self.model.digest[:63]},
        }
        request = {"parent": self.parent, "model_id": self.model_id, "model": model}
        with self._open_client("Model", self.model_name, "aiplatform.models.upload") as client:
            if get_if_exists(client.get_model, self.model_name) is None:
                model_directories.copy(self.model, self._fingerprint, directory)
                ensure_resource(
                    client, self.model_name, client.get_model, client.upload_model, **request
                )
        return self.model_name

    def deploy(self, endpoint_id: str) -> str:
        """Send all traffic of `endpoint_id` to the model. Return the endpoint's resource name."""
        name = f"{self.parent}/endpoints/{endpoint_id}"
        endpoint_fields = {"endpoint_id": endpoint_id, "endpoint": {"display_name": endpoint_id}}
        deployed = {
            "id": str(10**8 + int(self._content_digest, 16) % (9 * 10**8)),
            "display_name": endpoints.DISPLAY_NAME_PREFIX + self.model_id,
            "model": self.model_name,
            "dedicated_resources": {
                "machine_spec": {"machine_type": self.settings.machine_type},
                "min_replica_count": self.settings.replicas,
            },
        }
        with self._open_client("Endpoint", name, "aiplatform.endpoints.deploy") as client:
            ensure_resource(
                client,
                name,
                client.get_endpoint,
                client.create_endpoint,
                parent=self.parent,
                **endpoint_fields,
            )
            endpoints.serve_model(client, name, deployed, self.settings.keep)
        return name

    def record(self, datasets: Sequence[str], sources: Sequence[str], endpoint: str | None) -> None:
        """Record the lineage dataset → job → model → `endpoint` in ML Metadata.

        `datasets` are existing nodes there. If it is empty, nodes are created for `sources`.
        """
        store = f"{self.parent}/metadataStores/default"
        host = vertex.get_endpoint(self.settings.location)
        with self._open_client("Metadata", store, "aiplatform.artifacts.create") as client:

            def ensure_metadata_resource(kind: str, name: str, content: dict[str, Any]) -> str:
                parent, _, resource_id = name.rsplit("/", 2)
                get, create = (getattr(client, f"{verb}_{kind}") for verb in ("get", "create"))
                ensure_resource(
                    client,
                    name,
                    get,
                    create,
                    parent=parent,
                    **{f"{kind}_id": resource_id, kind: content},
                )
                return name

            def ensure_node(kind: str, subject: str, schema: str, content: dict[str, Any]) -> str:
                resource_id = f"woodlot-{documents.compute_digest([kind, schema, subject])[:32]}"
                content |= {"display_name": subject[-128:], "schema_title": schema}
                return ensure_metadata_resource(kind, f"{store}/{kind}s/{resource_id}", content)

            def record_execution(subject: str, inputs: Sequence[str], output: str) -> None:
                execution = ensure_node(
                    "execution", subject, "system.ContainerExecution", {"state": "COMPLETE"}
                )
                events = [{"artifact": input_name, "type_": "INPUT"} for input_name in inputs]
                events.append({"artifact": output, "type_": "OUTPUT"})
                call_with_retry(
                    client.add_execution_events, {"execution": execution, "events": events}
                )

            def ensure_artifact(name: str, schema: str) -> str:
                content = {"uri": f"{host}/v1/{name}", "metadata": {"resourceName": name}}
                return ensure_node("artifact", name, schema, content)

            ensure_metadata_resource("metadata_store", store, {})
            input_artifacts = list(datasets) or [
                ensure_node("artifact", input_name, "system.Dataset", {"uri": input_name})
                for input_name in sources
            ]
            model = ensure_artifact(self.model_name, "google.VertexModel")
            record_execution(f"train {self.model_id}", input_artifacts, model)
            if endpoint:
                record_execution(
                    f"deploy {self.model_id} to {endpoint}",
                    [model],
                    ensure_artifact(endpoint, "google.VertexEndpoint"),
                )

    def _open_client(
        self, service: str, subject: str, permission: str
    ) -> AbstractContextManager[Any]:
        return vertex.open_client(service, self.settings.location, subject, permission)
