"""Where a pipeline runs."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, field_validator, model_validator

from woodlot.schemas.locations import Location
from woodlot.schemas.stage import Names, Settings

ClusterKind = Literal["auto", "local", "cuda", "kubernetes", "slurm", "yarn", "gateway"]
MANAGED = ("kubernetes", "slurm", "yarn", "gateway")

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SECRET_KEY = re.compile(r"(password|passwd|token|secret|api_?key|secret_?(access_)?key)$", re.I)


def to_seconds(value: Any) -> Any:
    """Return a duration `value` such as "10m" in seconds. Other types pass through unchanged."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"([\d.]+)\s*(s|m|min|h|d|)", value.strip())
    if not match:
        raise ValueError("write a time as 90s, 10m, 2h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


Seconds = Annotated[
    float, Field(ge=0), BeforeValidator(to_seconds, json_schema_input_type=float | str)
]


class Gpus(Settings):
    """Which GPUs to take. The freest that fit are chosen."""

    count: int | None = Field(None, ge=1, description="How many. By default, all that fit.")
    min_free: ByteSize = Field(ByteSize(0), description="Least free memory on each, as in 8GB.")
    ids: Names = Field([], description="Indices or UUIDs, as `woodlot devices` shows them.")
    wait: Seconds = Field(0, description="How long to wait for them, as in 10m.")
    pool: float = Field(
        0.5, gt=0, le=1, description="For cuML: the share of free memory that RMM starts with."
    )


class Tls(Settings):
    """The files that secure the connection to a scheduler."""

    ca: Location = Field(description="The certificate authority's PEM file.")
    cert: Location = Field(description="The client's certificate.")
    key: Location | None = Field(None, description="Its private key, if not in the same file.")


class Cluster(Settings):
    """The Dask cluster. `cluster: local` is short for `cluster: {kind: local}`."""

    kind: ClusterKind = Field("auto", description="`auto` is this machine, with a GPU if it can.")
    address: str | None = Field(None, description="An existing scheduler, or a Dask Gateway.")
    tls: Tls | None = None
    workers: int | None = Field(None, ge=1, description="Worker processes.")
    cores: int | None = Field(None, ge=1, description="Threads in each worker.")
    memory: ByteSize | None = Field(None, description="Memory limit of each worker, as in 3GB.")
    queue: str | None = Field(None, description="The SLURM partition or YARN queue.")
    gpus: Gpus | None = Field(None, description="Asks for GPUs. A number is a count.")
    options: dict[str, Any] = Field(
        {}, description="For the cluster's manager. `{env: NAME}` reads the environment."
    )
    start_timeout: Seconds = Field(600, description="How long to wait for the workers to start.")
    lost_timeout: Seconds = Field(60, description="How long a run survives with no worker.")

    @property
    def is_local(self) -> bool:
        return self.address is None and self.kind not in MANAGED

    @property
    def worker_count(self) -> int:
        """The worker count of a managed cluster, where each worker takes one GPU."""
        return self.workers or (self.gpus and self.gpus.count) or 1

    @property
    def asks_for_gpus(self) -> bool:
        return self.kind == "cuda" or self.gpus is not None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"address": value} if "://" in value else {"kind": value}
        if isinstance(value, dict) and isinstance(value.get("gpus"), int | str):
            return {**value, "gpus": {"count": value["gpus"]}}
        return value

    @field_validator("address")
    @classmethod
    def _reject_password(cls, address: str | None) -> str | None:
        if address and "@" in address:
            raise ValueError("an address must not hold a password; use the environment")
        return address

    @field_validator("options")
    @classmethod
    def _reject_secret_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        for key, value in options.items():
            if isinstance(value, dict):
                cls._reject_secret_options(value)
            elif _SECRET_KEY.search(str(key)):
                raise ValueError(
                    f'"{key}" looks like a secret, which would be stored with the run; '
                    f"write {key}: {{env: NAME}} and set NAME in the environment"
                )
        return options

    @model_validator(mode="after")
    def _validate_kind_settings(self) -> Self:
        is_existing = self.address is not None and self.kind != "gateway"
        if is_existing and self.kind not in ("auto", "cuda"):
            raise ValueError(f"a {self.kind} cluster is started for the run; remove its address")
        if is_existing and (self.cores or self.memory or self.options):
            raise ValueError("an existing cluster's workers have their own cores and memory")
        if self.tls and not is_existing:
            raise ValueError("tls goes with the address of an existing scheduler")
        if self.kind == "local" and self.gpus:
            raise ValueError("a local cluster uses no GPU; write kind: cuda")
        if self.queue and self.kind not in ("slurm", "yarn"):
            raise ValueError("only slurm and yarn have a queue")
        if self.kind == "slurm" and not (self.cores and self.memory):
            raise ValueError("slurm needs each worker's cores and memory")
        return self
