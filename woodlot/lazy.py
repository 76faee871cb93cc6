"""A package's public names, each imported when it is first used."""

import importlib
from collections.abc import Callable
from typing import Any


def create_lazy_accessors(
    package_globals: dict[str, Any], **modules: str
) -> tuple[Callable[[str], Any], Callable[[], Any]]:
    """Return `__getattr__` and `__dir__` for `package_globals`. `modules` locates each name."""

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(
                f"module {package_globals['__name__']!r} has no attribute {name!r}"
            )
        return getattr(
            importlib.import_module(f".{modules[name]}", package_globals["__name__"]), name
        )

    return get_attribute, lambda: package_globals["__all__"]
