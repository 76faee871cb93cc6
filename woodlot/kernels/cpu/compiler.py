"""Compiles Numba kernels, and caches their machine code on disk.

All use of undocumented Numba and llvmlite APIs is in this module.
"""

import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types
from numba.core import caching, ccallback
from numba.core.cgutils import get_or_insert_function, global_constant

from woodlot import progress

__all__ = ["get_or_insert_function", "global_constant"]

# No reference counting, as few kernels allocate. No fastmath, so that all CPUs round alike.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SHARED_SOURCE_PATTERNS = (
    "kernels/flags.py",
    "kernels/cpu/*.py",
    "trees/ensemble/target.py",
    "boost/losses/*.py",
    "linear/solvers/kernels.py",
)
"""The sources that a kernel may inline, in addition to those in its own directory."""


def kernel(function: Callable[..., Any]) -> Any:
    """Decorates a kernel that Python calls. It is compiled on first use and cached on disk."""
    return _compile_cached(function, _OPTIONS)


def allocating_kernel(function: Callable[..., Any]) -> Any:
    """Decorates a kernel as `kernel` does, with the reference counting that new arrays need."""
    return _compile_cached(function, _OPTIONS | {"_nrt": True})


def _compile_cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    compiled = njit(**options)(function)
    with suppress(RuntimeError):  # No writable cache: each process compiles.
        compiled._cache = _Cache(function)
    return compiled


@functools.cache
def compile_callback(function: Callable[..., None], record_dtype: np.dtype) -> Any:
    """Compiles `function(job, lane, lane_count)` as a C function. `job` is a `record_dtype`."""
    arguments = (from_dtype(record_dtype), types.int64, types.int64)
    options = {name: _OPTIONS[name] for name in ("error_model", "_nrt")}
    compiled = ccallback.CFunc(function, (arguments, types.void), {}, options)
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    compiled.compile()
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Decorates a function that only kernels call."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Decorates a subroutine that is always inlined, to avoid the call overhead."""
    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def build_pointer_vector(builder: Any, start: Any, indices: Any) -> Any:
    """Returns a vector of pointers to `start[indices]`. llvmlite's `gep` takes no vector index."""
    instruction = ir.GEPInstr(builder.block, start, [ir.IntType(32)(0)], False, "")
    instruction.indices, instruction.type = [indices], ir.VectorType(start.type, indices.type.count)
    builder._insert(instruction)
    return instruction


@functools.cache
def _hash_sources(directory: Path) -> str:
    shared = (
        path for name in _SHARED_SOURCE_PATTERNS for path in Path(__file__).parents[2].glob(name)
    )
    paths = [*sorted(shared), *sorted(directory.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


class _SourceHashMixin:
    """Hashes all sources that a kernel may inline. Numba checks only the kernel's own file."""

    _py_file: str

    def get_source_stamp(self) -> str:
        return _hash_sources(Path(self._py_file).parent)


class _ConfiguredLocator(_SourceHashMixin, caching.UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR."""


class _PackageLocator(_SourceHashMixin, caching.InTreeCacheLocator):
    """The package's own `__pycache__`."""


class _UserCacheLocator(_SourceHashMixin, caching.UserWideCacheLocator):
    """The user's cache directory, for a read-only package."""


class _TemporaryLocator(_UserCacheLocator):
    """The temporary directory, for containers without a writable home directory."""

    def get_cache_path(self) -> str:
        return os.path.join(get_private_temp_directory(), "kernels")


def get_private_temp_directory() -> str:
    """Returns a temporary directory that only the current user can write to."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    directory = os.path.join(tempfile.gettempdir(), f"woodlot-{user}")
    os.makedirs(directory, mode=0o700, exist_ok=True)
    status = os.lstat(directory)
    if os.name == "posix" and (status.st_uid != user or status.st_mode & stat.S_IWOTH):
        raise PermissionError(
            f"{directory} belongs to another user. Set TMPDIR to your own directory."
        )
    return directory


class _Locators(caching.CompileResultCacheImpl):
    _locator_classes = [_ConfiguredLocator, _PackageLocator, _UserCacheLocator, _TemporaryLocator]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    _impl_class = _Locators

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        overload = super().load_overload(sig, target_context)
        if overload is None:
            progress.ON_COMPILING.get()()
        return overload

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # With a full disk, the next run compiles again.
            super().save_overload(sig, data)
