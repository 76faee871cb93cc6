"""Queries that run on a worker, before it is given any work."""

import hashlib
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import woodlot
from woodlot.compute.gpu import visibility
from woodlot.compute.gpu.engine import Hardware, find_installed_gpu_packages
from woodlot.store import files


@dataclass(frozen=True)
class WorkerAccess:
    store_error: str | None
    inaccessible_files: frozenset[str]
    reaches_api: bool


@cache
def describe_installation() -> str:
    """Return the version and a hash of the code, since two installs from git may share
    a version.
    """
    root = Path(woodlot.__file__).parent
    code = hashlib.sha256()
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.cu"), *root.rglob("*.cuh")]):
        code.update(path.read_bytes())
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"woodlot {woodlot.__version__} ({code.hexdigest()[:8]}) on Python {python}"


def query_hardware() -> Hardware:
    """Return this worker's GPU, which is its first visible one."""
    inventory = visibility.get_visible_gpus()
    if not inventory.gpus:
        return Hardware(unavailable_reason=inventory.unavailable_reason)
    gpu = inventory.gpus[0]
    # CuPy's pool from an earlier run counts as used, but is released on demand.
    free = gpu.total if "cupy" in sys.modules else gpu.free
    return Hardware((f"{gpu.name} ({gpu.uuid})",), "", find_installed_gpu_packages(), free)


def get_gpu_uuid() -> str:
    """Return the UUID of this worker's GPU, or "" if it has none."""
    return next((gpu.uuid for gpu in visibility.get_visible_gpus().gpus), "")


def compute_file_signature(address: str) -> str | None:
    """Return the size of `address` and a hash of both its ends, or None if it is unreadable."""
    try:
        with open(address, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            head = file.read(1 << 16)
            file.seek(max(0, size - (1 << 16)))
            return f"{size}:{hashlib.sha256(head + file.read()).hexdigest()}"
    except OSError:
        return None


def check_access(token: str, signatures: Mapping[str, str | None], api: str | None) -> WorkerAccess:
    """Check this worker's access to the files in `signatures`, to `api` and to the store.

    `token` is a file that the caller has just written to the store.
    """
    inaccessible = frozenset(
        path for path, expected in signatures.items() if compute_file_signature(path) != expected
    )
    return WorkerAccess(
        _check_store_access(token),
        inaccessible,
        api is not None and _is_responding(f"{api}/health"),
    )


def _check_store_access(token: str) -> str | None:
    try:
        files.write_bytes(f"{token}.{os.urandom(4).hex()}", files.read_bytes(token))
    except FileNotFoundError:
        return "it does not see the files that the caller writes there"
    except Exception as error:
        return str(error)
    return None


def _is_responding(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except OSError:
        return False
    return True
