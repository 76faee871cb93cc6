"""Converts a pipeline's `cluster.options` for its cluster manager."""

import os
from typing import Any

from woodlot.errors import InputError

# Below these keys everything is text, to Dask and to Kubernetes.
_STRING_KEYS = {
    *("env", "worker_env", "worker_extra_args", "args", "command", "value", "values"),
    *("labels", "annotations", "matchLabels", "nodeSelector", "volumeAttributes"),
}


def resolve_options(option: Any) -> Any:
    """Return `option` with each `{env: NAME}` read, and `true` a boolean outside string fields."""
    return _convert_option(option, is_text=False)


def _convert_option(option: Any, is_text: bool) -> Any:
    if isinstance(option, list):
        return [_convert_option(element, is_text) for element in option]
    if isinstance(option, dict):
        if list(option) == ["env"] and isinstance(name := option["env"], str):
            if name not in os.environ:
                raise InputError(f"cluster.options reads {name}, which is not set. Set it.")
            return os.environ[name]
        return {
            key: _convert_option(value, (is_text or key in _STRING_KEYS) and key != "valueFrom")
            for key, value in option.items()
        }
    if is_text and isinstance(option, int | float):
        return str(option).lower()
    if isinstance(option, str) and not is_text:
        return {"true": True, "false": False}.get(option.lower(), option)
    return option
