"""Applies the settings that name columns: offsets, monotone signs and interaction groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from woodlot.boost.defaults import validate_named_columns
from woodlot.boost.rows import pack_bits
from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.schemas.stages.losses import validate_offset_type
from woodlot.trees.binning.edges import create_category_edges
from woodlot.trees.binning.features import Feature


def constrain_features(
    settings: BoostSettings, columns: Sequence[Column], features: Sequence[Feature]
) -> tuple[Feature, ...]:
    """Returns `features` with no edges for an offset, and with monotone categories in order."""
    validate_named_columns(settings, [feature.column for feature in features])
    if not (settings.offset_columns or settings.monotone):
        return tuple(features)
    by_name = {column.name: column for column in columns}
    return tuple(_constrain_feature(settings, by_name[item.column], item) for item in features)


def _constrain_feature(settings: BoostSettings, column: Column, feature: Feature) -> Feature:
    kind = {"datetime": "date"}.get(column.type, column.parsed_type)
    if column.name in settings.offset_columns:
        validate_offset_type(column.name, column.type)
        return replace(feature, edges=np.empty(0))
    order = settings.monotone.get(column.name, 0)
    if not isinstance(order, list):
        if order and kind in ("date", "category"):
            advice = (
                "List its categories from lowest to highest"
                if kind == "category"
                else "Derive a number from it"
            )
            raise InputError(
                f'monotone names "{column.name}", which is read as a {kind}.\n'
                f"{advice}, or remove it from monotone."
            )
        return feature
    if feature.categories is None:
        raise InputError(
            f'monotone lists categories of "{column.name}", which is read as a {kind}.\n'
            "Write increasing or decreasing, or declare it a category."
        )
    if unlisted := sorted({*feature.categories, *column.categories}.difference(order)):
        raise InputError(
            f'monotone does not list these categories of "{column.name}": '
            f"{format_list(unlisted)}.\nAdd each at its position in the order."
        )
    return replace(feature, categories=tuple(order), edges=create_category_edges(len(order)))


def resolve_monotone_signs(settings: BoostSettings, features: Sequence[Feature]) -> np.ndarray:
    """Returns 1, -1 or 0 for each of `features`. Listed categories rise with their codes."""
    directions = (settings.monotone.get(feature.column, 0) for feature in features)
    return np.array([1 if isinstance(direction, list) else direction for direction in directions])


def resolve_feature_groups(settings: BoostSettings, features: Sequence[Feature]) -> np.ndarray:
    """Returns `GrowthPlan.feature_groups` for the `interactions` of `settings`."""
    if settings.interactions is True:
        return np.empty((0, 0), np.int64)
    columns = list(dict.fromkeys(feature.column for feature in features))
    if settings.interactions is False:
        groups = [{name} for name in columns]
    else:
        groups = [set(group) for group in settings.interactions]
        groups.append(set(columns).difference(*groups))
    masks = {name: pack_bits(np.array([name in group for group in groups])) for name in columns}
    return np.array([masks[feature.column] for feature in features])
