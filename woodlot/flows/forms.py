"""A flow decorator for parameters that are typed or pasted into a form."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import prefect
from pydantic import Field

_P = ParamSpec("_P")


def define_form_flow(
    first_fields: Sequence[str] = (), form_defaults: Mapping[str, Any] | None = None, **options: Any
) -> Callable[[Callable[_P, Any]], "prefect.Flow[_P, Any]"]:
    """Return a decorator like `prefect.flow(**options)` that strips whitespace from arguments.

    An optional argument that is blank becomes None. The form shows the required parameters, then
    `first_fields`, then the rest, and is prefilled with `form_defaults`. Neither affects a call.
    """

    def decorate(function: Callable[_P, Any]) -> "prefect.Flow[_P, Any]":
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call_with_trimmed(*args: _P.args, **kwargs: _P.kwargs) -> Any:
            bound = signature.bind(*args, **kwargs)
            for name, argument in bound.arguments.items():
                optional = signature.parameters[name].default is None
                value = _trim_value(argument)
                bound.arguments[name] = None if optional and value == "" else value
            return function(*bound.args, **bound.kwargs)

        form_signature = _build_form_signature(signature, first_fields, form_defaults or {})
        call_with_trimmed.__signature__ = form_signature  # type: ignore[attr-defined]
        return prefect.Flow(call_with_trimmed, **options)

    return decorate


def _build_form_signature(
    signature: inspect.Signature, first_fields: Sequence[str], form_defaults: Mapping[str, Any]
) -> inspect.Signature:
    """Return `signature` with each default wrapped in a Field that has its position in the form.

    A deployment derives its schema from the signature, and ignores `Flow.parameters`.
    """
    parameters = dict(signature.parameters)
    required = [name for name in parameters if parameters[name].default is signature.empty]
    for position, name in enumerate(dict.fromkeys([*required, *first_fields, *parameters])):
        if name not in required:
            schema: dict[str, Any] = {"position": position}
            if name in form_defaults:
                schema["default"] = form_defaults[name]
            field = Field(parameters[name].default, json_schema_extra=schema)
            parameters[name] = parameters[name].replace(default=field)
    return signature.replace(parameters=list(parameters.values()))


def _trim_value(value: Any) -> Any:
    if isinstance(value, list):
        return [element for element in map(_trim_value, value) if element != ""]
    return value.strip() if isinstance(value, str) else value
