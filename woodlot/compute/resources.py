"""The devices and the cluster of one run. Nothing is started until a stage needs it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from woodlot.compute.clusters.local import ClusterHost, ClusterShape, Scheduler, compute_local_shape
from woodlot.compute.gpu import engine, leases, self_check, speeds, visibility
from woodlot.compute.gpu.engine import EngineChoice, GpuRequirements, Hardware, ResourceEstimate
from woodlot.compute.gpu.nvml import Gpu
from woodlot.errors import WoodlotError
from woodlot.executor import count_usable_cores
from woodlot.schemas.cluster import MANAGED, Cluster, Gpus

if TYPE_CHECKING:
    from woodlot.compute.clusters.connection import Connection


@dataclass(frozen=True)
class GpuRequest:
    """A stage that could use a GPU."""

    requested_engine: str
    requirements: GpuRequirements
    unsupported_reason: str | None
    demand: ResourceEstimate | None = None
    idle: bool = False
    """Whether the stage is reused, and so takes no GPU."""


class Resources(AbstractContextManager["Resources"]):
    def __init__(
        self,
        settings: Cluster,
        preload: Sequence[str] = (),
        client_class: str = "woodlot.compute.clusters.connection:PicklingClient",
    ) -> None:
        self.settings = settings
        self.env: dict[str, str] = {}
        """Added to the environment of workers on this machine."""
        self.self_check_errors: dict[str, str] = {}
        """Each checked GPU's self-check error message, by UUID. Empty if it passed."""
        self._preload = preload
        self._client_class = client_class
        self._host: ClusterHost | None = None
        self._connection: Connection | None = None
        self._lease = leases.Lease()
        self._gpu_requests: dict[str, GpuRequest] = {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            if self._connection:
                self._connection.close()
        finally:
            if self._host:
                self._host.stop()
            self._lease.release()
            self._connection, self._host, self._lease = None, None, leases.Lease()

    @property
    def is_warm(self) -> bool:
        return self._host is not None

    def warm_up(self) -> None:
        """Start the imports of a local cluster's workers in the background."""
        if self.settings.is_local and self._host is None:
            self._host = ClusterHost(self._preload)

    @property
    def _gpu_settings(self) -> Gpus:
        return self.settings.gpus or Gpus.model_validate({})

    def predict_engines(self, requests: Mapping[str, GpuRequest]) -> dict[str, EngineChoice]:
        """Return the engine of each of `requests`, assuming free and working GPUs.

        Starts nothing.
        """
        if self.settings.is_local and self.settings.asks_for_gpus:
            leases.list_candidates(self._gpu_settings)
        return self._choose_engines(requests, self._detect_hardware() if requests else Hardware())

    def acquire_engines(
        self, requests: Mapping[str, GpuRequest], holder: str, log_message: Callable[[str], None]
    ) -> dict[str, EngineChoice]:
        """Return the engine of each of `requests`, and lease their GPUs to `holder` until `close`.

        The self-check runs on the workers, which have to initialize CUDA anyway.
        """
        engines = self._select_engines(requests, holder, log_message, self._check_workers)
        for gpu, error_message in self.self_check_errors.items():
            if error_message and not all(self.self_check_errors.values()):
                log_message(f"{gpu} is left out: {error_message.splitlines()[0]}")
        return engines

    def preview_engines(self, requests: Mapping[str, GpuRequest]) -> dict[str, EngineChoice]:
        """Return the engines that a run would get for `requests` now, or after waiting for GPUs."""
        check = self._check_in_children if self.settings.is_local else self._check_workers
        try:
            return self._select_engines(requests, "woodlot plan", None, check)
        except leases.GpusBusyError:
            if self._gpu_settings.wait:
                return self.predict_engines(requests)
            raise

    def _select_engines(
        self,
        requests: Mapping[str, GpuRequest],
        holder: str,
        on_wait: Callable[[str], None] | None,
        run_check: Callable[[self_check.Check], dict[str, str]],
    ) -> dict[str, EngineChoice]:
        """Lease and check GPUs for `requests`. Wait for busy GPUs only if `on_wait` is given."""
        engines = self.predict_engines(requests)
        self._gpu_requests = {
            name: requests[name] for name, choice in engines.items() if choice.uses_gpu
        }
        if not self._gpu_requests or self.settings.kind in MANAGED:
            return engines
        hardware = self._detect_hardware()
        if self._lease.gpus:  # Still leased from the previous run.
            hardware = replace(hardware, gpus=_label_gpus(self._lease.gpus), free=None)
        elif self.settings.is_local:
            if self._connection:  # Those workers have no GPU.
                self.close()
            hardware = self._lease_gpus(hardware, holder, on_wait)
        if hardware.gpus:
            hardware = self._drop_failed_gpus(hardware, run_check)
        engines |= self._choose_engines(self._gpu_requests, hardware)
        self._gpu_requests = {
            name: requests[name] for name, choice in engines.items() if choice.uses_gpu
        }
        if self._lease.gpus and not self._gpu_requests:  # Restart the workers without GPUs.
            self.close()
        return engines

    def _lease_gpus(
        self, hardware: Hardware, holder: str, on_wait: Callable[[str], None] | None
    ) -> Hardware:
        request = self._gpu_settings
        required_bytes = [
            gpu_request.demand.memory
            for gpu_request in self._gpu_requests.values()
            if gpu_request.demand
        ]
        min_free = max([request.min_free, *required_bytes])
        changes: dict[str, Any] = {"min_free": min_free, "wait": request.wait if on_wait else 0}
        if self.settings.workers and not (request.count or request.ids):
            usable = sum(gpu.total >= min_free for gpu in visibility.get_visible_gpus().gpus)
            changes["count"] = min(self.settings.workers, usable)
        try:
            self._lease = leases.acquire_lease(
                request.model_copy(update=changes), holder, on_wait or print
            )
        except leases.GpusBusyError as busy:
            if any(
                self.get_requested_engine(gpu_request) != "auto"
                for gpu_request in self._gpu_requests.values()
            ):
                raise
            holders = "; ".join(line.strip() for line in str(busy).splitlines()[1:-1])
            return Hardware(unavailable_reason=f"every GPU is taken ({holders})")
        return replace(hardware, gpus=_label_gpus(self._lease.gpus), free=None)

    def _drop_failed_gpus(
        self, hardware: Hardware, run_check: Callable[[self_check.Check], dict[str, str]]
    ) -> Hardware:
        """Return `hardware` without the GPUs that fail the self-check."""
        check = next(
            filter(
                None,
                (
                    gpu_request.requirements.self_check
                    for gpu_request in self._gpu_requests.values()
                ),
            ),
            None,
        )
        if check is None:
            return hardware
        try:
            self.self_check_errors = run_check(check)
        except WoodlotError as error:
            if not self.settings.is_local:
                raise
            error_message = (
                f"{' '.join(str(error).split())}\nCheck dask-cuda's installation and options."
            )
            self.self_check_errors = {gpu.uuid: error_message for gpu in self._lease.gpus}
        failed = {uuid for uuid, error_message in self.self_check_errors.items() if error_message}
        if len(failed) == len(self.self_check_errors):
            no_reply = f"No GPU worker answered.\n{self_check.DRIVER_HINT}"
            return replace(
                hardware, self_check_error=next(iter(self.self_check_errors.values()), no_reply)
            )
        if self.settings.is_local:
            passed = _label_gpus([gpu for gpu in self._lease.gpus if gpu.uuid not in failed])
        else:
            passed = tuple(label for label in hardware.gpus if not any(u in label for u in failed))
        return replace(hardware, gpus=passed)

    def _check_in_children(self, check: self_check.Check) -> dict[str, str]:
        return self_check.run_in_children(check, [gpu.uuid for gpu in self._lease.gpus])

    def _check_workers(self, check: self_check.Check) -> dict[str, str]:
        from woodlot.compute.gpu.worker_pool import GpuWorkerPool

        return GpuWorkerPool(self.connect().client, check).take_snapshot().self_check_errors

    def get_shape(self) -> ClusterShape:
        """Return the cluster's shape, as far as it is known without starting workers."""
        if self.settings.is_local:
            return compute_local_shape(self.settings, len(self._lease.gpus))
        if self._connection or self.settings.kind not in MANAGED:
            return self.connect().get_shape()
        return ClusterShape(
            self.settings.worker_count, self.settings.cores or 1, self.settings.memory
        )

    def connect(self) -> "Connection":
        """Return the connection, after starting or joining the cluster and checking its workers."""
        if self._connection is not None:
            return self._connection
        from woodlot.compute.clusters import checks
        from woodlot.compute.clusters.connection import Connection

        settings = self.settings
        local_scheduler = self._start_local_cluster() if settings.is_local else None
        self._connection = connection = Connection(
            settings, local_scheduler, resolve_name(self._client_class)
        )
        worker_count = self.get_shape().workers if settings.is_local else settings.workers or 1
        worker_count = settings.worker_count if settings.kind in MANAGED else worker_count
        existing = settings.address and settings.kind not in MANAGED and not settings.workers
        connection.wait_for_workers(
            worker_count, settings.lost_timeout if existing else settings.start_timeout
        )
        if not settings.is_local:
            checks.require_same_woodlot(connection.client)
        if settings.kind in MANAGED and self._gpu_requests:
            hardware = checks.query_hardware(connection.client, settings.gpus)
            self._choose_engines(self._gpu_requests, hardware)
            self._choose_engines(
                self._gpu_requests, self._drop_failed_gpus(hardware, self._check_workers)
            )
        return connection

    def _start_local_cluster(self) -> Scheduler:
        from woodlot.compute.managers.options import resolve_options

        self.warm_up()
        assert self._host is not None
        shape, gpus = self.get_shape(), self._lease.gpus
        all_requirements = [gpu_request.requirements for gpu_request in self._gpu_requests.values()]
        # RMM wants a multiple of 256 bytes.
        pool = (
            int(min((gpu.free for gpu in gpus), default=0) * self._gpu_settings.pool) // 256 * 256
        )
        request = {
            "workers": shape.workers,
            "cores": shape.cores,
            "memory": shape.memory,
            "options": resolve_options(self.settings.options),
            "env": self.env,
            "gpus": [gpu.uuid for gpu in gpus],
            "dask_cuda": any(requirements.dask_cuda for requirements in all_requirements),
            "pool": pool
            if any(requirements.engine == "cuml" for requirements in all_requirements)
            else None,
        }
        return self._host.start(request, self.settings.start_timeout)

    def get_requested_engine(self, gpu_request: GpuRequest) -> str:
        """Return the engine that `gpu_request` or the cluster's settings name, or "auto"."""
        if gpu_request.requested_engine != "auto":
            return gpu_request.requested_engine
        if self.settings.asks_for_gpus:
            return "cuda"
        return "cpu" if self.settings.kind == "local" else "auto"

    def _choose_engines(
        self, requests: Mapping[str, GpuRequest], hardware: Hardware
    ) -> dict[str, EngineChoice]:
        if hardware.gpus:
            hardware = replace(hardware, speeds=speeds.read_speeds())
        return {
            name: replace(
                engine.choose_engine(
                    name,
                    self.get_requested_engine(request),
                    request.requirements,
                    request.unsupported_reason,
                    hardware,
                    request.demand,
                ),
                idle=request.idle,
            )
            for name, request in requests.items()
        }

    def _detect_hardware(self) -> Hardware:
        settings = self.settings
        if settings.kind == "local":
            return Hardware(unavailable_reason="cluster.kind is local")
        if settings.is_local:
            inventory = visibility.get_visible_gpus()
            if not inventory.gpus:
                return Hardware(unavailable_reason=inventory.unavailable_reason)
            gpus = leases.list_candidates(self._gpu_settings)
            free = max(gpu.total if self._gpu_settings.wait else gpu.free for gpu in gpus)
            packages = engine.find_installed_gpu_packages()
            return Hardware(
                _label_gpus(gpus), "", packages, free, count_usable_cores(), is_local=True
            )
        if settings.kind not in MANAGED:
            from woodlot.compute.clusters import checks

            return checks.query_hardware(self.connect().client, settings.gpus)
        if settings.asks_for_gpus:  # Checked once the workers exist.
            return Hardware((f"the GPUs of {settings.kind}",), "", frozenset(engine.GPU_PACKAGES))
        return Hardware(unavailable_reason=f"cluster.gpus asks {settings.kind} for none")


def _label_gpus(gpus: Sequence[Gpu]) -> tuple[str, ...]:
    return tuple(f"GPU {gpu.index} ({gpu.name})" for gpu in gpus)
