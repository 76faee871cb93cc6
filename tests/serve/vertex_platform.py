"""Vertex AI's models, endpoints and ML Metadata on loopback, and an image registry beside them.

An operation takes effect only some calls after it began, and until then its resource takes no
other change.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import grpc
from google.cloud import aiplatform_v1 as sdk
from google.longrunning.operations_pb2 import Operation

from tests.cloud.loopback import Service, build_error_reply
from tests.cloud.services import PARENT, Refusal, Vertex


class Images(Service):
    def __init__(self):
        super().__init__()
        self.name, self.built = f"{self.url.removeprefix('http://')}/shop/woodlot", 1

    @property
    def digest(self):
        return f"sha256:{hashlib.sha256(bytes(self.built)).hexdigest()}"

    def handle_request(self, request):
        if request.path != "/v2/shop/woodlot/manifests/latest":
            return build_error_reply(404, "MANIFEST_UNKNOWN")
        return 200, {"Docker-Content-Digest": self.digest}, b"{}"


@dataclass
class _Running:
    state: Operation
    subject: str
    effect: Any
    calls_left: int


class Platform(Vertex):
    def __init__(self):
        super().__init__()
        self.resources, self.events = {}, set()
        self.lose_answers = False
        """Each change is begun, but its first answer is a dropped connection."""
        self.busy = ("FAILED_PRECONDITION", "There are other operations running on it.")
        self.deployments_fail_with = None
        self._answered, self._operations, self._clock = set(), {}, 0

    def list_resources(self, collection):
        return {n: r for n, r in self.resources.items() if n.split("/")[-2] == collection}

    def handle_request(self, name, request):
        self._clock += 1
        for pending in self._operations.values():
            pending.calls_left -= 1
            if pending.calls_left == 0:
                self._finish(pending)
        if name.startswith("Get") and not hasattr(self, name):
            return self._get_resource(request.name)
        response, call = super().handle_request(name, request), (name, str(request))
        if self.lose_answers and not name.startswith("Get") and call not in self._answered:
            self._answered.add(call)
            raise Refusal("UNAVAILABLE", "Connection reset by peer")
        return response

    def GetOperation(self, request):
        return self._operations[request.name].state

    def UploadModel(self, request):
        assert re.fullmatch(r".+@sha256:\w{64}", request.model.container_spec.image_uri)
        name = f"{request.parent}/models/{request.model_id}"
        return self._create_slowly(name, request.model, sdk.UploadModelResponse.pb()(model=name))

    def CreateEndpoint(self, request):
        assert re.fullmatch("[a-z][a-z0-9-]{0,61}[a-z0-9]", request.endpoint_id)
        name = f"{request.parent}/endpoints/{request.endpoint_id}"
        return self._create_slowly(name, request.endpoint, request.endpoint)

    def CreateMetadataStore(self, request):
        name = f"{request.parent}/metadataStores/{request.metadata_store_id}"
        return self._create_slowly(name, request.metadata_store, request.metadata_store)

    def CreateArtifact(self, request):
        return self._add_node(request.parent, "artifacts", request.artifact_id, request.artifact)

    def CreateExecution(self, request):
        return self._add_node(request.parent, "executions", request.execution_id, request.execution)

    def AddExecutionEvents(self, request):
        self._get_resource(request.execution)
        for event in request.events:
            self.events.add((request.execution, sdk.Event.Type(event.type_).name, event.artifact))
        return sdk.AddExecutionEventsResponse.pb()()

    def DeployModel(self, request):
        endpoint, deployed = self._get_resource(request.endpoint), request.deployed_model
        self._get_resource(deployed.model)
        assert re.fullmatch(r"\d{1,10}", deployed.id)
        if deployed.id in [deployment.id for deployment in endpoint.deployed_models]:
            raise Refusal("ALREADY_EXISTS", "The DeployedModel already exists.")

        def deploy():
            if self.deployments_fail_with:
                raise Refusal(*self.deployments_fail_with)
            deployed.create_time.seconds = self._clock
            endpoint.deployed_models.append(deployed)
            endpoint.traffic_split.clear()
            endpoint.traffic_split[deployed.id] = request.traffic_split["0"]
            return sdk.DeployModelResponse.pb()(deployed_model=deployed)

        return self._begin(endpoint.name, deploy)

    def UndeployModel(self, request):
        endpoint = self._get_resource(request.endpoint)
        matches = [
            deployment
            for deployment in endpoint.deployed_models
            if deployment.id == request.deployed_model_id
        ]
        if not matches:
            raise Refusal("NOT_FOUND", "The DeployedModel does not exist.")
        if endpoint.traffic_split.get(request.deployed_model_id):
            raise Refusal("FAILED_PRECONDITION", "The DeployedModel has traffic.")

        def undeploy():
            endpoint.deployed_models.remove(matches[0])
            return sdk.UndeployModelResponse.pb()()

        return self._begin(endpoint.name, undeploy)

    def UpdateEndpoint(self, request):
        endpoint = self._get_resource(request.endpoint.name)
        self._require_quiet(endpoint.name)
        request.update_mask.MergeMessage(request.endpoint, endpoint, replace_repeated_field=True)
        return endpoint

    def _get_resource(self, name):
        if name not in self.resources:
            raise Refusal("NOT_FOUND", f"{name} is not found.")
        return self.resources[name]

    def _require_new(self, name):
        if name in self.resources:
            raise Refusal("ALREADY_EXISTS", f"{name} already exists.")

    def _require_quiet(self, name):
        if any(
            pending.subject == name and not pending.state.done
            for pending in self._operations.values()
        ):
            raise Refusal(*self.busy)

    def _add_node(self, store, collection, own_id, node):
        assert re.fullmatch("[a-z0-9-]{4,128}", own_id)
        node.name = f"{self._get_resource(store).name}/{collection}/{own_id}"
        self._require_new(node.name)
        return self.resources.setdefault(node.name, node)

    def _create_slowly(self, name, resource, response):
        def create():
            resource.name = name
            self.resources[name] = resource
            return response

        self._require_new(name)
        return self._begin(name, create)

    def _begin(self, subject, effect):
        self._require_quiet(subject)
        state = Operation(name=f"{PARENT}/operations/{len(self._operations)}")
        self._operations[state.name] = _Running(state, subject, effect, calls_left=4)
        return state

    def _finish(self, running):
        running.state.done = True
        try:
            running.state.response.Pack(running.effect())
        except Refusal as refusal:
            running.state.error.code = grpc.StatusCode[refusal.args[0]].value[0]
            running.state.error.message = refusal.args[1]
