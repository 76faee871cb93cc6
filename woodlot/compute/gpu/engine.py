"""Selects the engine that runs each stage, and gives the reason."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata, util
from typing import Any, Literal

from woodlot.compute.gpu.speeds import GpuSpeeds, find_speed
from woodlot.errors import GpuError, InputError
from woodlot.schemas.facts import Facts
from woodlot.units import format_duration, format_size

GPU_START_SECONDS = 8.0
"""How much longer GPU workers take to be ready than CPU workers."""

Estimate = Callable[[Any, Facts], float]
"""Takes a stage's settings and its prepared facts."""


@dataclass(frozen=True)
class EngineChoice:
    name: Literal["cpu", "cuda", "cuml"] = "cpu"
    reason: str = "the stage does not use a GPU"
    exact: bool = True
    """Whether its results are bit-identical to the CPU's."""
    idle: bool = False
    """Whether the stage is reused, so that the engine only identifies the stored result."""

    @property
    def key(self) -> str:
        """Its part of a stage's key. Engines with identical results have the same one."""
        return "cpu" if self.exact else self.name

    @property
    def uses_gpu(self) -> bool:
        return self.name != "cpu" and not self.idle

    def __str__(self) -> str:
        return f"{'cuML' if self.name == 'cuml' else self.name.upper()}, because {self.reason}"


@dataclass(frozen=True)
class GpuRequirements:
    """What a kind of stage needs in order to run on a GPU."""

    library: str
    packages: tuple[str, ...]
    """Distributions that the workers need, without a suffix such as `-cu12`."""
    install: str
    """The instruction that installs them."""
    get_unsupported_reason: Callable[[Any, Facts], str | None] = lambda settings, facts: None
    """Takes the settings and facts. Returns what the library does not support, or None."""
    engine: Literal["cuda", "cuml"] = "cuda"
    dask_cuda: bool = False
    """Whether workers on this machine are dask-cuda's."""
    self_check: Callable[[], None] | None = None
    """Raises unless this process's GPU gives the CPU's results.

    Without a check, the results are specific to the library, and every worker needs a GPU.
    """
    core_seconds: Estimate | None = None
    """Estimates the stage's seconds on one CPU core."""
    memory: Estimate | None = None
    """Estimates the free bytes that a GPU needs."""
    workload: Literal["forest", "boost"] = "boost"
    """Which of the measured speeds applies."""

    def to_engine_choice(self, reason: str) -> EngineChoice:
        """Return the choice of this GPU engine, with `reason` as its explanation."""
        return EngineChoice(self.engine, reason, exact=self.self_check is not None)


@dataclass(frozen=True)
class ResourceEstimate:
    """A stage's estimated time and GPU memory."""

    core_seconds: float
    memory: int
    """Bytes on each GPU."""
    suggest_fix: Callable[[int], str]
    """Takes the free bytes, and returns advice on how to fit in them."""


RAPIDS = ("cuml", "cudf", "dask-cudf")
GPU_PACKAGES = (*RAPIDS, "cupy", "dask-cuda", "paddlepaddle-gpu")


@dataclass(frozen=True)
class Hardware:
    """The workers' GPUs, packages and cores."""

    gpus: tuple[str, ...] = ()
    """Their names."""
    unavailable_reason: str = ""
    """Why there are none."""
    packages: frozenset[str] = frozenset()
    free: int | None = None
    """Bytes that a stage can have on a GPU, where that is known."""
    cores: int = 1
    """Over all workers."""
    is_local: bool = False
    shortfall_reason: str = ""
    """Why not every worker has a GPU of its own."""
    self_check_error: str = ""
    """Why no GPU passed the self-check: a line for the cause, and one for the fix."""
    speeds: GpuSpeeds = field(default_factory=dict)


def find_installed_gpu_packages() -> frozenset[str]:
    """Return the `GPU_PACKAGES` that are installed, with or without a CUDA suffix."""

    names = (
        (package, package + suffix) for package in GPU_PACKAGES for suffix in ("", "-cu12", "-cu13")
    )
    installed = {package for package, name in names if any(metadata.distributions(name=name))}
    # CuPy is distributed under many names.
    return frozenset(installed | ({"cupy"} if util.find_spec("cupy") else set()))


def choose_engine(
    stage: str,
    requested: str,
    requirements: GpuRequirements,
    unsupported_reason: str | None,
    hardware: Hardware,
    demand: ResourceEstimate | None = None,
) -> EngineChoice:
    """Return the engine of `stage` on `hardware`. `requested` is "auto" or an engine's name.

    Only "auto" falls back to the CPU. Any other request that cannot be met raises an error.
    """
    if requested == "cpu":
        return EngineChoice("cpu", "the pipeline asks for it")
    needed = [
        *requirements.packages,
        *(["dask-cuda"] if requirements.dask_cuda and hardware.is_local else []),
    ]
    missing = [package for package in needed if package not in hardware.packages]
    if not hardware.gpus:
        cause, fix = hardware.unavailable_reason, "Run where there is a GPU"
    elif hardware.shortfall_reason and not requirements.self_check:
        cause, fix = (
            hardware.shortfall_reason,
            f"Give every worker its own, as {requirements.library} needs",
        )
    elif missing:
        cause, fix = (
            f"{requirements.library} cannot run without {', '.join(missing)}",
            requirements.install,
        )
    elif unsupported_reason:
        cause, fix = unsupported_reason, "Change that setting"
    elif (
        requested == "auto"
        and demand
        and not _is_gpu_faster(demand, hardware, requirements.workload)
    ):
        seconds = format_duration(demand.core_seconds / hardware.cores)
        return EngineChoice(
            "cpu", f"a GPU would not finish this job sooner (about {seconds} on the CPU)"
        )
    elif demand and hardware.free is not None and demand.memory > hardware.free:
        cause = (
            f"it needs about {format_size(demand.memory)} on a GPU, "
            f"and {format_size(hardware.free)} is free"
        )
        if requested != "auto":
            raise _create_engine_error(InputError, stage, cause, demand.suggest_fix(hardware.free))
    elif hardware.self_check_error and requirements.self_check:
        first, _, remedy = hardware.self_check_error.partition("\n")
        cause = f"no GPU can be used: {first.rstrip('.')}"
        if requested != "auto":
            raise _create_engine_error(GpuError, stage, cause, remedy)
    else:
        return requirements.to_engine_choice(
            f"{requirements.library} can do the job on {', '.join(hardware.gpus)}"
        )
    if requested == "auto":
        return EngineChoice("cpu", cause)
    cpu_fix = f"use the CPU: cluster: {{kind: local}}, and no engine: {requested} on the stage."
    raise _create_engine_error(InputError, stage, cause, f"{fix}, or {cpu_fix}")


def _is_gpu_faster(demand: ResourceEstimate, hardware: Hardware, workload: str) -> bool:
    """Return whether the GPUs finish first. An unmeasured GPU counts only its startup time."""
    speeds = (find_speed(hardware.speeds, label, workload) or math.inf for label in hardware.gpus)
    gpu_seconds = GPU_START_SECONDS + demand.core_seconds / sum(speeds)
    return gpu_seconds < demand.core_seconds / hardware.cores


def _create_engine_error(
    error_type: type[Exception], stage: str, cause: str, fix: str
) -> Exception:
    return error_type(f'Stage "{stage}" was asked to run on a GPU, but {cause}.\n{fix}')


def describe_engines(engines: Mapping[str, EngineChoice]) -> str:
    """Return one line that describes the `engines` of all stages."""
    active = {name: engine for name, engine in engines.items() if not engine.idle}
    if engines and not active:
        return "none, because the training is reused"
    if len(active) == len(engines) and len(set(active.values())) == 1:
        return str(next(iter(active.values())))
    return "; ".join(f"{name} on {engine}" for name, engine in active.items())
