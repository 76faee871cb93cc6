"""Leases GPUs to a run, so that two runs on one machine never use the same one.

A lease is a file lock, which the OS releases when its process exits for any reason.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from woodlot.compute.gpu import visibility
from woodlot.compute.gpu.nvml import Gpu
from woodlot.errors import InputError
from woodlot.schemas.cluster import Gpus
from woodlot.units import format_size


class GpusBusyError(InputError):
    """The machine has suitable GPUs, but they are in use."""


@dataclass
class Lease:
    gpus: list[Gpu] = field(default_factory=list)
    locks: list[int] = field(default_factory=list)

    def release(self) -> None:
        while self.locks:
            os.close(self.locks.pop())


def acquire_lease(
    request: Gpus, holder: str, on_wait: Callable[[str], None] = lambda _: None
) -> Lease:
    """Lease the freest GPUs that fit `request` to `holder`, waiting up to
    `request.wait` seconds.
    """
    deadline = time.monotonic() + request.wait
    has_notified = False
    while True:
        try:
            with _lock_selection():
                return _try_acquire(request, holder)
        except GpusBusyError as busy:
            if time.monotonic() >= deadline:
                waited = f"Waited {request.wait:g} s. " if request.wait else ""
                raise GpusBusyError(
                    f"{busy}\n{waited}Ask for less, or wait: cluster: {{gpus: {{wait: 30m}}}}"
                ) from None
            if not has_notified:
                on_wait(f"{busy}\nWaiting up to {request.wait:g} s.")
                has_notified = True
            time.sleep(min(1.0, max(0.0, deadline - time.monotonic())))


def get_lease_holder(gpu: Gpu) -> str | None:
    """Return the woodlot run that has leased `gpu`, or None."""
    with _lock_selection():
        lock, holder = _try_lock(gpu)
        os.close(lock)
        return holder


def list_candidates(request: Gpus) -> list[Gpu]:
    """Return the GPUs that `request` may use. Raise InputError if waiting could not satisfy it."""
    inventory = visibility.get_visible_gpus()
    if not inventory.gpus:
        raise InputError(
            f"A GPU was asked for, but {inventory.unavailable_reason}.\n"
            "Run where there is one, or use the CPU: cluster: {kind: local}"
        )
    gpus = list(inventory.gpus)
    if request.ids:
        gpus = list(dict.fromkeys(gpu for name in request.ids for gpu in _find_gpus(gpus, name)))
    large_enough = [gpu for gpu in gpus if gpu.total >= request.min_free]
    if len(large_enough) < _count_required_gpus(request, gpus):
        free_clause = f" with {format_size(request.min_free)} free" if request.min_free else ""
        available = "".join(
            f"\n  GPU {gpu.index}, {gpu.name}: {format_size(gpu.total)} in all" for gpu in gpus
        )
        raise InputError(
            f"cluster.gpus asks for {_count_required_gpus(request, gpus)} GPU(s){free_clause}, "
            f"but there is only:{available}\n"
            "Ask for less."
        )
    return gpus


def _find_gpus(gpus: Sequence[Gpu], name: str) -> list[Gpu]:
    by_uuid = visibility.find_by_uuid(gpus, name)
    matches = [gpu for gpu in gpus if name == str(gpu.index) or gpu is by_uuid]
    if not matches:
        choices = ", ".join(f"{gpu.index} ({gpu.uuid})" for gpu in gpus)
        raise InputError(f'cluster.gpus.ids: no visible GPU is "{name}". Choose from: {choices}.')
    return matches


def _count_required_gpus(request: Gpus, gpus: Sequence[Gpu]) -> int:
    return request.count or (len(gpus) if request.ids else 1)


def _try_acquire(request: Gpus, holder: str) -> Lease:
    gpus = list_candidates(request)
    lease, busy_lines = Lease(), []
    for gpu in sorted(gpus, key=lambda gpu: (-gpu.free, gpu.load or 0)):
        if len(lease.gpus) == request.count:
            break
        lock, other_holder = _try_lock(gpu)
        if other_holder is None and gpu.free >= request.min_free:
            os.ftruncate(lock, 0)
            os.write(lock, f"{holder} (process {os.getpid()})".encode())
            lease.gpus.append(gpu)
            lease.locks.append(lock)
        else:
            os.close(lock)
            busy_lines.append(
                f"  GPU {gpu.index}, {gpu.name}: {_describe_usage(gpu, other_holder)}"
            )
    if len(lease.gpus) < _count_required_gpus(request, gpus):
        lease.release()
        heading = (
            f"{_count_required_gpus(request, gpus)} GPU(s) are needed, and {len(lease.gpus)} fit:"
        )
        raise GpusBusyError("\n".join([heading, *sorted(busy_lines)]))
    return lease


def list_gpu_users(gpu: Gpu, run: str | None) -> list[str]:
    """Return descriptions of the lease holder `run`, if any, and of the processes on `gpu`."""
    holders = [run] if run else []
    for process in gpu.processes:
        memory = f", {format_size(process.memory)}" if process.memory else ""
        holders.append(f"{process.name} (process {process.pid}{memory})")
    return holders


def _describe_usage(gpu: Gpu, run: str | None) -> str:
    holders = list_gpu_users(gpu, run)
    holder_clause = f", held by {', '.join(holders)}" if holders else ""
    return f"{format_size(gpu.free)} of {format_size(gpu.total)} free{holder_clause}"


def _try_lock(gpu: Gpu) -> tuple[int, str | None]:
    lock = _open_lock_file(gpu.uuid)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return lock, os.pread(lock, 200, 0).decode(errors="replace") or "another woodlot run"
    return lock, None


@contextmanager
def _lock_selection() -> Iterator[None]:
    """Serialize selection. Otherwise two runs that each need both GPUs could get one each."""
    lock = _open_lock_file("choosing")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def _open_lock_file(name: str) -> int:
    # Not TMPDIR: all users of the machine must share one lock directory.
    directory = os.environ.get("WOODLOT_GPU_LOCKS", "/tmp/woodlot-gpus")
    os.makedirs(directory, exist_ok=True)
    with suppress(PermissionError):
        os.chmod(directory, 0o1777)
    path = os.path.join(directory, f"{name}.lock")
    try:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
        os.fchmod(lock, 0o666)
        return lock
