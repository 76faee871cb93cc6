"""Keeps binned tables on a GPU, so that the trials of a search bin each of its folds only once."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from woodlot.kernels.cuda.gpu import Gpu
from woodlot.trees.binning.cuda import GpuMatrix
from woodlot.trees.targets import Targets

IDLE_TIMEOUT_SECONDS = 60.0
_MAX_MEMORY_FRACTION = 0.25
"""Of the GPU's memory. Beyond it, the tables that were used longest ago are evicted."""

BinnedTable = tuple[GpuMatrix, Targets]


@dataclass(eq=False)
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    table: BinnedTable | None = None
    timer: threading.Timer | None = None
    last_used: float = 0.0


_entries: dict[tuple[Gpu, Hashable], _Entry] = {}
_entries_lock = threading.Lock()


def get_or_bin(gpu: Gpu, key: Hashable, bin_rows: Callable[[], BinnedTable]) -> BinnedTable:
    """Returns the table cached on `gpu` under `key`, or else the one that `bin_rows` makes.

    Concurrent callers with one key wait for the first. An evicted table stays valid for its users.
    """
    with _entries_lock:
        entry = _entries.setdefault((gpu, key), _Entry())
        entry.last_used = time.monotonic()
        if entry.timer:
            entry.timer.cancel()
        entry.timer = threading.Timer(IDLE_TIMEOUT_SECONDS, _evict, (gpu, key))
        entry.timer.daemon = True
        entry.timer.start()
    with entry.lock:
        if entry.table is None:
            _evict_beyond_limit(gpu)
            entry.table = bin_rows()
        return entry.table


def _evict(gpu: Gpu, key: Hashable) -> None:
    with _entries_lock:
        _entries.pop((gpu, key), None)
    gpu.trim_pool()


def _evict_beyond_limit(gpu: Gpu) -> None:
    with _entries_lock:
        used_bytes = 0
        for full_key, entry in sorted(_entries.items(), key=lambda item: -item[1].last_used):
            if full_key[0] is gpu and entry.table:
                used_bytes += 2 * entry.table[0].cells.nbytes  # By row and by column.
                if used_bytes > _MAX_MEMORY_FRACTION * gpu.total_bytes:
                    del _entries[full_key]
