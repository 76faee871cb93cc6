"""The Kubernetes manifests of a run.

The scheduler's Job owns the other objects. They are removed when it is deleted, or exits after its
orphan timeout.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from woodlot.compute.clusters import dask_config
from woodlot.compute.clusters.keys import TlsKeys
from woodlot.compute.managers import orphan
from woodlot.schemas.cluster import Cluster, Seconds
from woodlot.schemas.stage import Settings

PORT = 8786
RUN_LABEL, ROLE_LABEL = "app.kubernetes.io/instance", "app.kubernetes.io/component"
_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
Manifest = dict[str, Any]


class Options(Settings):
    image: str | None = None
    name: str = Field("woodlot", pattern=r"^[a-z]([a-z0-9-]{0,30}[a-z0-9])?$")
    namespace: str | None = None
    context: str | None = None
    env: dict[str, str] = Field(default={})
    pod: Manifest = Field(default={})
    container: Manifest = Field(default={})
    worker_pod: Manifest = Field(default={})
    resources: Manifest = Field(default={})
    scheduler_resources: Manifest = Field(default={"requests": {"cpu": "500m", "memory": "1Gi"}})
    port_forward: bool | None = None
    orphan_timeout: Seconds = orphan.DEFAULT_SECONDS


@dataclass(frozen=True)
class Manifests:
    name: str
    settings: Cluster
    options: Options

    def build_scheduler_job(self) -> Manifest:
        # An empty host listens on IPv4 and IPv6 alike.
        listen = ["--host", "tls://", "--port", str(PORT), "--protocol", "tls"]
        container = {
            "args": ["dask", "scheduler", *listen, *_NO_DASHBOARD, "--preload", orphan.__name__],
            "resources": self.options.scheduler_resources,
            "startupProbe": {
                "tcpSocket": {"port": PORT},
                "periodSeconds": 1,
                "failureThreshold": 300,
            },
        }
        template = self._build_pod_template("scheduler", container, {"restartPolicy": "Never"})
        # Long enough for the caller to read why it failed.
        spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 5, "template": template}
        return self._build_object("batch/v1", "Job", "scheduler") | {"spec": spec}

    def build_secret(self, owner: str, keys: TlsKeys) -> Manifest:
        """Return the Secret with the pods' environment.

        Unlike `env`, it is hidden and not expanded.
        """
        env = {
            **dask_config.to_environment(keys.to_dask_config()),
            orphan.TIMEOUT_VARIABLE: str(self.options.orphan_timeout),
        }
        return self._build_object("v1", "Secret", "env", owner) | {
            "stringData": env | self.options.env
        }

    def build_worker_deployment(self, owner: str, scheduler: str) -> Manifest:
        """Return the Deployment of workers that connect to `scheduler` and belong to `owner`."""
        settings = self.settings
        args = ["dask", *["cuda"] * settings.asks_for_gpus, "worker", scheduler, *_NO_DASHBOARD]
        args += ["--nthreads", str(settings.cores)] if settings.cores else []
        args += ["--memory-limit", str(int(settings.memory))] if settings.memory else []
        requested = {
            "cpu": settings.cores,
            "memory": settings.memory,
            "nvidia.com/gpu": settings.asks_for_gpus,
        }
        limits = {name: str(int(value)) for name, value in requested.items() if value}
        resources = _merge_recursively(
            {"requests": limits, "limits": limits}, self.options.resources
        )
        gpu_nodes = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
        pod = _merge_recursively(
            {"tolerations": [gpu_nodes] * settings.asks_for_gpus}, self.options.worker_pod
        )
        spec = {
            "replicas": settings.worker_count,
            "selector": {"matchLabels": self._build_labels("worker")},
            "template": self._build_pod_template(
                "worker", {"args": args, "resources": resources}, pod
            ),
        }
        return self._build_object("apps/v1", "Deployment", "worker", owner) | {"spec": spec}

    def _build_pod_template(self, role: str, container: Manifest, pod: Manifest) -> Manifest:
        container = container | {
            "name": role,
            "image": self.options.image,
            "envFrom": [{"secretRef": {"name": f"{self.name}-env"}}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        base = {"containers": [_merge_recursively(container, self.options.container)]}
        # A mesh's sidecar would keep the Job from ending.
        labels = self._build_labels(role) | {"sidecar.istio.io/inject": "false"}
        spec = _merge_recursively(_merge_recursively(base, self.options.pod), pod)
        return {"metadata": {"labels": labels}, "spec": spec}

    def _build_object(self, version: str, kind: str, role: str, owner: str = "") -> Manifest:
        metadata: Manifest = {"name": f"{self.name}-{role}", "labels": self._build_labels(role)}
        if owner:
            job = {"apiVersion": "batch/v1", "kind": "Job", "name": f"{self.name}-scheduler"}
            metadata["ownerReferences"] = [job | {"uid": owner}]
        return {"apiVersion": version, "kind": kind, "metadata": metadata}

    def _build_labels(self, role: str) -> dict[str, str]:
        return {"app.kubernetes.io/managed-by": "woodlot", RUN_LABEL: self.name, ROLE_LABEL: role}


def _merge_recursively(base: Any, override: Any) -> Any:
    """Merge mappings and concatenate lists. For any other value, `override` wins."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {
            key: _merge_recursively(base.get(key), value) for key, value in override.items()
        }
    return base + override if isinstance(base, list) and isinstance(override, list) else override
