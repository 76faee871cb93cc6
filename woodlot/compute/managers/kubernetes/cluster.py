"""Creates a run's pods, monitors their startup, and deletes them."""

import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from woodlot.compute.clusters.keys import TlsKeys
from woodlot.compute.managers import reaper
from woodlot.compute.managers.kubernetes import pods
from woodlot.compute.managers.kubernetes.api import connect
from woodlot.compute.managers.kubernetes.manifests import (
    PORT,
    ROLE_LABEL,
    RUN_LABEL,
    Manifests,
    Options,
)
from woodlot.compute.managers.manager import Manager
from woodlot.compute.managers.options import resolve_options
from woodlot.errors import InputError, TransientError, WoodlotError
from woodlot.schemas.problems import validate_settings


class Kubernetes(Manager):
    def start(self) -> None:
        options = validate_settings(
            Options, resolve_options(self.settings.options), "cluster.options"
        )
        if not options.image:
            raise InputError(
                "A Kubernetes cluster needs an image that has woodlot in it.\n"
                "Build one from deployments/images, and name it: cluster: {options: {image: ...}}"
            )
        self._api = api = self._cleanup.enter_context(connect(options.namespace, options.context))
        self._name = f"{options.name}-{uuid.uuid4().hex[:12]}"
        manifests, keys = Manifests(self._name, self.settings, options), TlsKeys.generate()
        delete_job = partial(_delete_job, api.namespace, options.context, f"{self._name}-scheduler")
        self._cleanup.enter_context(reaper.guard_shutdown(delete_job))
        owner = api.create(manifests.build_scheduler_job())["metadata"]["uid"]
        api.create(manifests.build_secret(owner, keys))
        # Create workers only once the scheduler is up, so that none holds a GPU in vain.
        scheduler = self._wait_for_scheduler(
            self._find_ready_scheduler, lambda: "\n  ".join(self._describe_pods("scheduler"))
        )
        host = scheduler["status"]["podIP"]
        self.target = f"tls://[{host}]:{PORT}" if ":" in host else f"tls://{host}:{PORT}"
        self.security = keys.to_security()
        api.create(manifests.build_worker_deployment(owner, self.target))
        if not api.is_inside if options.port_forward is None else options.port_forward:
            port = self._cleanup.enter_context(api.forward_port(scheduler, PORT))
            self.target = f"tls://127.0.0.1:{port}"

    def require_startable(self) -> None:
        self._require_healthy_pods("worker")

    def describe_workers(self) -> list[str]:
        return self._describe_pods("worker")

    def _find_ready_scheduler(self) -> Any:
        return next(filter(pods.is_ready, self._require_healthy_pods("scheduler")), None)

    def _require_healthy_pods(self, role: str) -> list[Any]:
        for pod in filter(pods.has_failed, role_pods := self._list_pods(role)):
            raise WoodlotError(f"The cluster's {role} cannot start: {pods.describe_pod(pod)}")
        return role_pods

    def _list_pods(self, role: str) -> list[Any]:
        selector = f"{RUN_LABEL}={self._name},{ROLE_LABEL}={role}"
        with suppress(TransientError):  # The caller polls again.
            return list(self._api.list("pods", labelSelector=selector))
        return []

    def _describe_pods(self, role: str) -> list[str]:
        """Describe the pods of `role`, and the last that a quota or a policy rejected."""
        states = [pods.describe_pod(pod) for pod in self._list_pods(role)]
        with suppress(WoodlotError):  # Not every account may read events.
            failures = self._api.list("events", fieldSelector="reason=FailedCreate")
            prefix = f"{self._name}-{role}"
            matching = [
                event for event in failures if event["involvedObject"]["name"].startswith(prefix)
            ]
            states += [event["message"] for event in matching[-1:]]
        return states


def _delete_job(namespace: str, context: str | None, job: str) -> None:
    # If deletion fails, the scheduler exits after its orphan timeout.
    with suppress(WoodlotError), connect(namespace, context) as api:
        api.delete_job(job)
