"""Custom stage kinds and functions: their modules, and versions of the code that runs."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from woodlot.errors import InputError
from woodlot.schemas.stage import Stage
from woodlot.tasks.kind import Kind

_SCRIPT = "__main__"
"""Dask pickles its functions by value, so workers run the caller's code, not the file's."""
_first_seen: dict[str, tuple[Any, str]] = {}
"""By module: its spec, which a reload replaces, and its source's hash when first seen."""


def compute_version(kind: Kind) -> int | str:
    """Return the version of `kind`, with a hash of its module and the user modules it imports."""
    hashes = record_source_hashes(kind)
    for name, current in hashes.items():
        if (imported := _first_seen.get(name, (None, current))[1]) != current:
            if _get_module_name(kind) != _SCRIPT or name != _SCRIPT:
                raise InputError(
                    f'The module "{name}" was edited after Python imported it.\n'
                    "Reload it with importlib.reload, or restart Python and any workers."
                )
            hashes[name] = imported
    # A notebook's module has no source file, but its function may have source.
    if not hashes:
        with suppress(OSError, TypeError):
            hashes[_SCRIPT] = _hash_source(inspect.getsource(_get_run_function(kind)).encode())
    return (
        f"{kind.version}+{_hash_source(repr(sorted(hashes.items())).encode())}"
        if hashes
        else kind.version
    )


def record_source_hashes(kind: Kind) -> dict[str, str]:
    """Return the current hash of each module of `kind`, and record it for newly imported ones."""
    hashes = {}
    for name, path in find_user_modules(_get_module_name(kind)).items():
        hashes[name] = _hash_source(Path(path).read_bytes())
        if module := sys.modules.get(name):
            if name not in _first_seen or _first_seen[name][0] is not module.__spec__:
                _first_seen[name] = module.__spec__, hashes[name]
        else:
            _first_seen.pop(name, None)
    return hashes


def require_version(kind: Kind, expected: int | str) -> None:
    """Raise InputError if this worker's `kind` differs from `expected`, the version in the key."""
    module = _get_module_name(kind)
    # A function that was pickled by value, such as a lambda, is the caller's own code.
    if module == _SCRIPT or module not in sys.modules or expected == kind.version:
        return
    if compute_version(kind) not in (expected, kind.version):
        raise InputError(
            f'The worker has another version of the module "{module}", or of one that it imports, '
            "than this run began with.\n"
            "Run again. On an existing cluster, first install the same modules on its workers."
        )


def load_object(path: str, expected_version: int | str | None = None) -> Any:
    """Return the user's kind or function at `path`, which must have any `expected_version`."""
    try:
        function = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f'"{path}" cannot be imported ({error}). '
            "Install its package, or put its module beside the pipeline file."
        ) from error
    if expected_version is not None:
        require_version(Kind(Stage, function), expected_version)
    return function


def compute_function_version(path: str) -> int | str:
    """Return a version of the function at `path`, as `compute_version` does of a kind."""
    if not callable(function := load_object(path)):
        raise InputError(f'"{path}" is not a function.')
    return compute_version(Kind(Stage, function))


def _get_run_function(kind: Kind) -> Any:
    run = kind.run
    while isinstance(run, partial):
        run = run.func
    return run


def _get_module_name(kind: Kind) -> str:
    return getattr(_get_run_function(kind), "__module__", _SCRIPT)


def _hash_source(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:12]


_STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))
_added_paths: list[str] = []
"""The pipeline directory that was added to `sys.path`, if any."""


def use_pipeline_directory(directory: str, module: str) -> None:
    """Make `module` importable from `directory`, and unload the previous pipeline's modules."""
    if _added_paths != [directory]:
        unload_pipeline_modules()
        if directory not in sys.path:
            sys.path.append(directory)
            _added_paths.append(directory)
        importlib.invalidate_caches()
    top_level = module.partition(".")[0]
    local_file, resolved_file = _find_module_file(top_level, Path(directory)), None
    with suppress(ImportError, ValueError):
        resolved_file = getattr(importlib.util.find_spec(top_level), "origin", None)
    if (
        local_file
        and resolved_file
        and not (Path(resolved_file).exists() and local_file.samefile(resolved_file))
    ):
        raise InputError(
            f'Python takes "{top_level}" from {resolved_file}, not from {local_file}. Give yours '
            f"another name."
        )


def unload_pipeline_modules() -> None:
    """Unload the modules in the last pipeline's directory, so that they are imported again."""
    while _added_paths:
        _unload_directory(_added_paths.pop())


def _unload_directory(directory: str) -> None:
    with suppress(ValueError):
        sys.path.remove(directory)
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if path and name != "__main__" and _find_module_file(name, Path(directory)) == Path(path):
            del sys.modules[name]


def list_source_files(kind: Kind) -> list[str]:
    """Return the paths of the module of `kind`, and of the user modules that it imports."""
    return [str(path) for path in find_user_modules(_get_module_name(kind)).values()]


def find_user_modules(module: str) -> dict[str, Path]:
    """Return the paths of `module` and of all that it imports from its directory, transitively.

    Imports inside functions count. For an installed package, only that package is searched.
    """
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if path.suffix != ".py" or not path.is_file():
        return {}
    root = path.parents[module.count(".") + (path.stem == "__init__")]
    installed = root.name in ("site-packages", "dist-packages") or root == _STDLIB_DIRECTORY
    paths, pending = {}, [module]
    while pending:
        name = pending.pop()
        top_level = name.partition(".")[0]
        is_external = top_level == "woodlot" or (
            installed and top_level != module.partition(".")[0]
        )
        module_path = (
            path if name == module else None if is_external else _find_module_file(name, root)
        )
        if module_path and name not in paths:
            paths[name] = module_path
            parent = name.rpartition(".")[0]
            package = name if module_path.stem == "__init__" else parent
            pending += [parent, *_parse_imports(module_path.read_bytes(), package)]
    return paths


def _find_module_file(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    candidates = (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if module else ()
    return next((path for path in candidates if path.is_file()), None)


@lru_cache(maxsize=256)
def _parse_imports(text: bytes, package: str) -> list[str]:
    # Python reports the error when the module is imported.
    with suppress(SyntaxError, ValueError):
        return [
            name
            for node in ast.walk(ast.parse(text))
            for name in _iter_imported_names(node, package)
        ]
    return []


def _iter_imported_names(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
