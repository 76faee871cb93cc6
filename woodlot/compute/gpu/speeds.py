"""Stores what `woodlot devices --benchmark` measured, for the choice between the CPU and GPUs."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

GpuSpeeds = Mapping[str, Mapping[str, float]]
"""By a GPU model's name and then by workload: how many CPU cores would be as fast."""


def get_cache_directory() -> Path:
    """Returns the directory for machine code, self-check results and measured speeds."""
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("WOODLOT_CUDA_CACHE") or os.path.join(cache_root, "woodlot", "cuda"))


def write_speeds(gpu_name: str, core_equivalents: Mapping[str, float]) -> None:
    """Stores the measurement for every GPU called `gpu_name`, in place of any earlier one."""
    directory = get_cache_directory() / "speeds"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{quote(gpu_name, safe='')}.json").write_text(json.dumps(core_equivalents))


def read_speeds() -> GpuSpeeds:
    """Returns the stored measurements. A GPU whose file is damaged counts as unmeasured."""
    speeds = {}
    for path in (get_cache_directory() / "speeds").glob("*.json"):
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads(path.read_text())
            speeds[unquote(path.stem)] = {name: float(value) for name, value in stored.items()}
    return speeds


def find_speed(speeds: GpuSpeeds, gpu_label: str, workload: str) -> float | None:
    """Returns the cores that the GPU equals, or None if it has not been measured.

    `gpu_label` is "GPU 0 (name)" on this machine, and "name (UUID)" on a cluster's worker.
    """
    matches = (
        values
        for name, values in speeds.items()
        if gpu_label.endswith(f"({name})") or gpu_label.startswith(f"{name} (")
    )
    return next(matches, {}).get(workload)
