"""Resolves a device name to its engine."""

import re

from woodlot.errors import InputError
from woodlot.kernels.cuda.arrays import GpuValues
from woodlot.trees.engines import CPU, TreeBackend


def select_engine(device: str, rows: object) -> TreeBackend:
    """As `get_engine`, except that "cuda" selects the GPU that holds `rows`, if any."""
    if device == "cuda" and isinstance(rows, GpuValues):
        return get_engine(f"cuda:{rows.gpu}")
    return get_engine(device)


def get_engine(device: str) -> TreeBackend:
    """Returns the engine for `device`: "cpu", "cuda" for CuPy's current GPU, or "cuda:1".

    Raises WoodlotError if the GPU fails its self-check.
    """
    if device == "cpu":
        return CPU
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", str(device))):
        raise InputError(f'There is no device "{device}".\nChoose "cpu", "cuda" or "cuda:1".')
    from woodlot.trees.cuda.self_check import get_checked_engine

    return get_checked_engine(int(match[1]) if match[1] else None)
