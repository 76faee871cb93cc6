"""Which GPUs CUDA_VISIBLE_DEVICES leaves to this process.

Its numbers are CUDA's, which by default puts the fastest card first, while NVML counts along the
PCI bus. Everything after this module names a GPU by its UUID.
"""

import ctypes
import os
import re
import subprocess
import sys
import uuid
from collections.abc import Sequence
from dataclasses import replace

from woodlot.compute.gpu import nvml
from woodlot.compute.gpu.nvml import Gpu, Inventory
from woodlot.errors import InputError

VARIABLE = "CUDA_VISIBLE_DEVICES"


def get_visible_gpus() -> Inventory:
    """Return the usable GPUs, in the order of CUDA_VISIBLE_DEVICES."""
    inventory = nvml.query_inventory()
    setting = os.environ.get(VARIABLE)
    if setting is None or not inventory.gpus:
        return inventory
    gpus = tuple(select_gpus(inventory.gpus, setting))
    return replace(
        inventory,
        gpus=gpus,
        unavailable_reason="" if gpus else f'{VARIABLE}="{setting}" hides every GPU',
    )


def select_gpus(gpus: Sequence[Gpu], setting: str) -> list[Gpu]:
    """Return the `gpus` that `setting` lists.

    As in CUDA, the list ends at its first invalid entry, and a repeated entry empties it.
    """
    entries = [entry.strip() for entry in setting.split(",")]
    by_uuid = entries[0].startswith(("GPU-", "MIG-"))
    cards = _get_cuda_order(gpus) if re.match(r"\+?\d", entries[0]) else []
    selected: list[Gpu] = []
    for entry in entries:
        number = re.match(r"\+?\d+", entry)
        if by_uuid and entry.startswith(("GPU-", "MIG-")):
            gpu = find_by_uuid(gpus, entry)
        elif number and int(number[0]) < len(cards):
            gpu = find_by_uuid(gpus, cards[int(number[0])])
        else:
            gpu = None
        if gpu is None:
            break
        if gpu in selected:
            return []
        selected.append(gpu)
    return selected


def find_by_uuid(gpus: Sequence[Gpu], prefix: str) -> Gpu | None:
    """Return the only one of `gpus` whose UUID has `prefix`.

    A MIG card means its first instance.
    """
    if prefix.startswith("MIG-GPU-"):
        raise InputError(
            f'"{prefix}" names a MIG instance as drivers before R470 did.\n'
            "Use its MIG-… UUID, which `nvidia-smi -L` shows."
        )
    cards = [gpu for gpu in gpus if gpu.card_uuid.startswith(prefix)]
    if len({gpu.card_uuid for gpu in cards}) == 1:
        return cards[0]
    instances = [gpu for gpu in gpus if gpu.uuid.startswith(prefix)]
    return instances[0] if len(instances) == 1 else None


def _get_cuda_order(gpus: Sequence[Gpu]) -> list[str]:
    """Return the cards' UUIDs in CUDA's order."""
    by_bus = list(dict.fromkeys(gpu.card_uuid for gpu in sorted(gpus, key=lambda gpu: gpu.bus)))
    is_homogeneous = len({gpu.name.partition(" MIG ")[0] for gpu in gpus}) == 1
    if is_homogeneous or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return by_bus
    # Only the driver knows its order. Query it in a child, since CUDA initializes only once.
    env = {name: value for name, value in os.environ.items() if name != VARIABLE}
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__], env=env, capture_output=True, text=True, timeout=120
    )
    if child.returncode or not child.stdout.split():
        raise InputError(
            f"{VARIABLE} names GPUs by number, but they are of different models and the CUDA "
            "driver did not report how it numbers them.\n"
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name them by UUID."
        )
    return child.stdout.split()


def _print_cuda_order() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid(raw, device):
            sys.exit(1)
        print(f"GPU-{uuid.UUID(bytes=raw.raw)}")


if __name__ == "__main__":
    _print_cuda_order()
