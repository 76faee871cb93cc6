"""Maps the train form's fields to the settings of each model family."""

from collections.abc import Mapping, Sequence
from typing import Any

from woodlot import families
from woodlot.errors import InputError
from woodlot.schemas.overrides import parse_overrides
from woodlot.schemas.stage import as_list
from woodlot.tasks.kinds import get_stage_kind

_SETTING_BY_FIELD = {"boost": {"trees": "rounds"}}
_TREE_FAMILIES = ("forest", "boost")
_TREE_FIELDS = ("trees", "max_depth")
_SAVED_TREE_COUNT = 100
"""The default of `trees` in 0.1.0, whose form saved it in the parameters of every model."""


def build_model_settings(
    model: str, fields: Mapping[str, Any], assignments: Sequence[str] | None
) -> dict[str, Any]:
    """Return the settings of a `model` stage for the non-empty form `fields`.

    `assignments` may restrict the families of `auto`. Raise InputError for a field that `model`
    has no setting for.
    """
    settings: dict[str, Any] = {}
    for field, value in fields.items():
        if field in _TREE_FIELDS and value < 1:
            raise InputError(f'The "{field}" field: it should be at least 1, not {value}.')
        if model == families.AUTO and field in _TREE_FIELDS:
            for family in _list_tree_families(field, assignments):
                member_settings = settings.setdefault("settings", {}).setdefault(family, {})
                member_settings[_get_setting_name(family, field)] = value
        elif _has_setting(model, field):
            settings[_get_setting_name(model, field)] = value
        elif (field, value) != ("trees", _SAVED_TREE_COUNT):
            supported = [kind for kind in families.list_table_kinds() if _has_setting(kind, field)]
            raise InputError(
                f'The "{field}" field is for {", ".join(supported)} and {families.AUTO}, but '
                f'"model" is {model}.\nLeave it empty, or choose one of those.'
            )
    return settings


def _list_tree_families(field: str, assignments: Sequence[str] | None) -> list[str]:
    """Return the families of `auto` that `field` applies to, given `assignments`."""
    selected: Sequence[str] = _TREE_FAMILIES
    for override in parse_overrides(assignments):
        if tuple(override.keys) in (("families",), (families.AUTO, "families")):
            selected = as_list(override.value) or _TREE_FAMILIES
    if tree_families := [family for family in _TREE_FAMILIES if family in selected]:
        return tree_families
    raise InputError(
        f'The "{field}" field is for forest and boost, but families has neither.\nLeave it empty.'
    )


def _get_setting_name(model: str, field: str) -> str:
    return _SETTING_BY_FIELD.get(model, {}).get(field, field)


def _has_setting(model: str, field: str) -> bool:
    return _get_setting_name(model, field) in get_stage_kind(model).settings.model_fields
