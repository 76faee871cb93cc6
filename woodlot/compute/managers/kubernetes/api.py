"""A client of the Kubernetes API, through kr8s, that raises woodlot's errors."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from woodlot.errors import InputError, TransientError, import_extra

_API_VERSIONS = {"jobs": "batch/v1", "deployments": "apps/v1"}
_TIMEOUT_SECONDS = 30


@contextmanager
def connect(namespace: str | None, context: str | None) -> Iterator["Api"]:
    """Yield an API client for `namespace` in the kubeconfig `context`. None is the default."""
    kr8s = import_extra("kr8s.asyncio", "kubernetes", "A Kubernetes cluster")
    with start_blocking_portal() as portal:
        with _translate_errors():
            try:
                client = portal.call(partial(kr8s.api, context=context))
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"No Kubernetes cluster is configured ({error}).\n"
                    "Log in as for kubectl, or set KUBECONFIG, and check cluster.options.context."
                ) from error
        yield Api(portal, client, namespace or client.namespace)


class Api:
    def __init__(self, portal: BlockingPortal, client: Any, namespace: str) -> None:
        self._portal, self._api, self.namespace = portal, client, namespace

    @property
    def is_inside(self) -> bool:
        """Whether this process is in one of that cluster's pods."""
        service_host = os.environ.get("KUBERNETES_SERVICE_HOST")
        return bool(service_host) and service_host in self._api.auth.server

    def create(self, manifest: dict[str, Any]) -> Any:
        """Create the object that `manifest` describes, and return it as the server stored it."""
        # By default a mistyped field is dropped in silence.
        request_options = {"content": json.dumps(manifest), "params": {"fieldValidation": "Strict"}}
        return self._call("POST", f"{manifest['kind'].lower()}s", **request_options)

    def list(self, kind: str, **selectors: str) -> Any:
        """Return the objects of the plural `kind`, such as "pods", that match `selectors`."""
        return self._call("GET", kind, params=selectors)["items"]

    def delete_job(self, name: str) -> None:
        """Delete the Job `name` and its pods, which by default would remain."""
        self._call("DELETE", f"jobs/{name}", params={"propagationPolicy": "Background"})

    def forward_port(self, pod: dict[str, Any], port: int) -> Any:
        """Return a context manager that forwards `port` of `pod`, and yields the local port."""
        from kr8s.asyncio.objects import Pod

        forward = Pod(pod, api=self._api).portforward(port, local_port=None)
        return self._portal.wrap_async_context_manager(forward)

    def _call(self, method: str, path: str, **request_options: Any) -> Any:
        version = _API_VERSIONS.get(path.partition("/")[0], "v1")
        endpoint = {"version": version, "namespace": self.namespace, "url": path}

        async def call() -> Any:
            async with self._api.call_api(
                method, **endpoint, **request_options, timeout=_TIMEOUT_SECONDS
            ) as response:
                return response.json()

        with _translate_errors():
            return self._portal.call(call)


@contextmanager
def _translate_errors() -> Iterator[None]:
    import httpx
    import kr8s

    try:
        yield
    except kr8s.ServerError as error:
        status = error.response.status_code if error.response is not None else 500
        if status >= 500 or status == 429:
            raise TransientError(f"Kubernetes failed: {error}") from error
        raise InputError(
            f"Kubernetes refused: {error}\nCorrect cluster.options, or ask for that right."
        ) from error
    except (httpx.TransportError, kr8s.APITimeoutError) as error:
        raise TransientError(
            f"Kubernetes does not respond ({error}).\nCheck that `kubectl get pods` works here."
        ) from error
