"""Adds newly grown trees to those of an earlier model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from woodlot.boost.losses import create_loss
from woodlot.boost.model import BoostModel
from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.kernels.flags import IS_SET
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.binning.edges import create_category_edges
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.merging import merge_feature_spaces, scale_leaves
from woodlot.trees.ensemble.nodes import Nodes
from woodlot.trees.ensemble.target import Target


def require_continuable(
    model: Any, settings: BoostSettings, columns: Sequence[Column], target: Target
) -> None:
    """Raises InputError unless trees with `settings`, `columns` and `target` can follow `model`."""
    if not isinstance(model, BoostModel):
        family = getattr(model, "family", type(model).__name__)
        raise InputError(f"Only boosted trees can be continued, and this is a {family} model.")
    output, quantiles = model.output, settings.quantiles if len(settings.quantiles) > 1 else ()
    types = {column.name: (column.parsed_type, column.derivation) for column in columns}
    changed = [
        item.name
        for item in model.columns
        if types.get(item.name) != (item.parsed_type, item.derivation)
    ]
    if changed:
        raise InputError(
            "The new rows lack these columns of the earlier model, or read them differently: "
            f"{format_list(changed)}.\nLoad the rows with the earlier types and expressions."
        )
    for name, earlier, current in (
        ("classes", output.classes, target.classes),
        ("link", output.link, create_loss(settings, target).link),
        ("quantiles", output.quantiles, quantiles),
        ("offset", output.offset, settings.offset or ""),
        ("exposure", output.exposure, settings.exposure or ""),
    ):
        if earlier != current:
            raise InputError(
                f"The earlier model has the {name} {earlier or None!r}, but this fit has "
                f"{current or None!r}.\nUse the earlier model's loss and classes, or start afresh."
            )


def join_trees(
    earlier: BoostModel, features: Sequence[Feature], trees: Sequence[Nodes]
) -> tuple[tuple[Feature, ...], tuple[Nodes, ...]]:
    """Returns shared features, and the trees of `earlier` followed by the unscaled `trees`."""
    spaces = [
        {(item.column, item.part): item for item in space} for space in (earlier.features, features)
    ]
    tree_lists = [scale_leaves(earlier.nodes, earlier.output.unit), tuple(trees)]
    shared = dict(spaces[1])
    for key, feature in spaces[0].items():
        if feature.categories is not None and feature.categories != shared[key].categories:
            names = tuple(sorted({*feature.categories, *(shared[key].categories or ())}))
            shared[key] = replace(
                feature, categories=names, edges=create_category_edges(len(names))
            )
    for index, space in enumerate(spaces):
        recoded = {
            position: (feature, shared[key])
            for position, (key, feature) in enumerate(space.items())
            if feature.categories is not None and feature.categories != shared[key].categories
        }
        tree_lists[index] = tuple(_recode_categories(tree, recoded) for tree in tree_lists[index])
        space |= {(new.column, new.part): new for _, new in recoded.values()}
    merged, joined = merge_feature_spaces(spaces, tree_lists, shared)
    return tuple(merged.values()), joined


def _recode_categories(tree: Nodes, recoded: dict[int, tuple[Feature, Feature]]) -> Nodes:
    """`recoded` has an old and a new feature by index. An added category follows missing values."""
    records, extras, used = tree.records.copy(), [tree.extras], len(tree.extras)
    feature_indices, missing_right = tree.feature, tree.missing_right
    for node in np.flatnonzero(np.isin(feature_indices, list(recoded))).tolist():
        old, new = recoded[feature_indices[node]]
        goes_right = np.zeros(-(-new.bins // 32) * 32, bool)
        goes_right[: new.bins] = missing_right[node]
        codes = np.array(new.encode_cells(list(old.categories or ())), np.intp)
        goes_right[1 + codes] = tree.get_right_category_mask(node, old)
        extras.append(np.packbits(goes_right, bitorder="little").view("<i4"))
        records[node, :2], used = (records[node, 0] | IS_SET, used), used + len(extras[-1])
    return Nodes(records, np.concatenate(extras))
