"""This machine's NVIDIA GPUs, as NVML reports them."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import pynvml

_Value = TypeVar("_Value")
_nvml_lock = threading.Lock()


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: str
    memory: int | None


@dataclass(frozen=True)
class Gpu:
    """A whole GPU, or one MIG instance of it."""

    index: int
    """NVML's number for the card, as nvidia-smi shows it. CUDA's may differ."""
    uuid: str
    name: str
    total: int
    free: int
    load: int | None
    """Percent, where the card reports it."""
    processes: tuple[GpuProcess, ...]
    card_uuid: str
    """The UUID of the card: its own, unless this is a MIG instance."""
    bus: str


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...] = ()
    unavailable_reason: str = ""
    """Why there are none."""
    errors: tuple[str, ...] = ()
    """An error message for each card that is present but does not respond."""


def query_inventory() -> Inventory:
    """Return this machine's GPUs, regardless of CUDA_VISIBLE_DEVICES."""
    with _nvml_lock:
        try:
            pynvml.nvmlInit()
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
            return Inventory(unavailable_reason="no NVIDIA driver is installed")
        except pynvml.NVMLError as error:
            return Inventory(unavailable_reason=f"the NVIDIA driver does not answer ({error})")
        try:
            return _read_inventory()
        finally:
            pynvml.nvmlShutdown()


def _read_inventory() -> Inventory:
    gpus: list[Gpu] = []
    errors = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpus += _iter_card_devices(index)
        except pynvml.NVMLError as error:
            errors.append(f"GPU {index} does not answer ({error})")
    unavailable_reason = "" if gpus else "; ".join(errors) or "the NVIDIA driver finds no GPU"
    return Inventory(tuple(gpus), unavailable_reason, tuple(errors))


def _iter_card_devices(index: int) -> Iterator[Gpu]:
    card_handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    mig_mode = _query_optional(pynvml.nvmlDeviceGetMigMode, card_handle)
    is_mig = mig_mode is not None and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    for handle in _list_mig_instances(card_handle) if is_mig else [card_handle]:
        # A card that shares the host's memory, such as GB10, reports none of its own.
        memory = _query_optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        host = psutil.virtual_memory()
        rates = _query_optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        running = _query_optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
        yield Gpu(
            index=index,
            uuid=pynvml.nvmlDeviceGetUUID(handle),
            name=pynvml.nvmlDeviceGetName(handle),
            total=memory.total if memory else host.total,
            free=memory.free if memory else host.available,
            load=rates.gpu if rates else None,
            processes=tuple(
                GpuProcess(p.pid, _get_process_name(p.pid), p.usedGpuMemory) for p in running
            ),
            card_uuid=pynvml.nvmlDeviceGetUUID(card_handle),
            bus=os.fsdecode(pynvml.nvmlDeviceGetPciInfo(card_handle).busId),
        )


def _list_mig_instances(card_handle: Any) -> list[Any]:
    slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card_handle))
    handles = (
        _query_optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card_handle, slot)
        for slot in slots
    )
    return [handle for handle in handles if handle is not None]


def _query_optional(query: Callable[..., _Value], *args: Any) -> _Value | None:
    try:
        return query(*args)
    except (
        pynvml.NVMLError_NotSupported,
        pynvml.NVMLError_NotFound,
        pynvml.NVMLError_NoPermission,
        pynvml.NVMLError_FunctionNotFound,
    ):
        return None


def _get_process_name(pid: int) -> str:
    try:
        return psutil.Process(pid).name()
    except psutil.Error:
        return "another container's process"
