"""Translates Pydantic's validation errors into messages for users."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.stage import iter_nested_types
from woodlot.schemas.yaml_text import KeyPath

Problem = tuple[KeyPath, str]
_Model = TypeVar("_Model", bound=BaseModel)

# What users of other libraries call our settings.
_SETTING_SYNONYMS = {"n_estimators": "trees", "random_state": "seed", "test_size": "test"}


def validate_settings(model: type[_Model], raw: Any, name: str, context: Any = None) -> _Model:
    """Return `raw` validated as `model` with `context`, for settings that come from no file.

    Raises InputError, which names each setting as `name.setting`.
    """
    try:
        return model.model_validate(raw, context=context)
    except ValidationError as error:
        problems = explain_errors(error, model, raw)
        lines = (f"{'.'.join(map(str, (name, *key_path)))}: {text}" for key_path, text in problems)
        raise InputError("\n".join(lines)) from None


def explain_errors(error: ValidationError, model: type[BaseModel], raw: Any) -> Iterator[Problem]:
    """Yield one problem per invalid setting in `error`, from validating `raw` as `model`.

    Pydantic's errors for the members of a union are merged.
    """
    by_path: dict[KeyPath, list[str]] = {}
    for detail in error.errors():
        key_path = _to_key_path(detail["loc"], raw)
        if detail["type"] == "extra_forbidden":
            message = _describe_unknown_key(
                str(detail["loc"][-1]), _list_fields_at(model, detail["loc"][:-1])
            )
        elif detail["type"] == "missing":
            key_path = (*key_path, detail["loc"][-1])
            message = "this setting is required. Add it."
        else:
            message = _describe_error(detail)
        by_path.setdefault(key_path, []).append(message)
    for key_path, messages in by_path.items():
        yield key_path, " Or: ".join(dict.fromkeys(messages))


def _to_key_path(location: KeyPath, raw: Any) -> KeyPath:
    """Return `location` without the names that Pydantic gives to a union's members."""
    key_path: list[str | int] = []
    for step in location:
        in_list = isinstance(raw, list) and isinstance(step, int) and step < len(raw)
        if in_list or (isinstance(raw, dict) and step in raw):
            raw = raw[step]
            key_path.append(step)
    return tuple(key_path)


def _describe_unknown_key(key: str, setting_names: list[str]) -> str:
    hint = suggest_closest(_SETTING_SYNONYMS.get(key, key), setting_names)
    return "there is no such setting." + (hint or f" The settings are: {', '.join(setting_names)}.")


def _describe_error(detail: Any) -> str:
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    value = detail["input"]
    if isinstance(value, dict | list):
        return f"{message.rstrip('.')}."
    if detail["type"] == "literal_error" and isinstance(value, str):
        choices = detail["ctx"]["expected"].split("'")[1::2]
        return f'{message}, not "{value}".{suggest_closest(value, choices)}'
    if detail["type"] == "value_error":
        return f"{message.rstrip('.')}."
    return f"{message}, not {'empty' if value is None else repr(value)}."


def _list_fields_at(model: type[BaseModel], location: KeyPath) -> list[str]:
    for step in location:
        if step in model.model_fields:
            member_types = iter_nested_types(model.model_fields[str(step)].annotation)
            model = next((t for t in member_types if isinstance(t, type(BaseModel))), model)
    return [field.alias or name for name, field in model.model_fields.items()]
