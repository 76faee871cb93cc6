"""Resolves the unset forest settings for a given table. Has no heavy imports."""

import math

from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees.limits import MAX_ROWS, Bins, resolve_max_features

FULL_TREE_ROWS = 200_000
"""Trees grow fully up to this many rows. Beyond it, they have at most this many leaves."""
SMALL_TABLE_CELLS = 250_000


def resolve_bins(settings: ForestSettings, row_count: int, feature_count: int) -> Bins:
    """Returns the default and the maximum bin count of a number under `settings`."""
    if settings.bins:
        return Bins(settings.bins, settings.bins)
    return Bins(1023 if row_count * feature_count <= SMALL_TABLE_CELLS else 255, 4095)


def resolve_row_rate(settings: ForestSettings, row_count: int) -> float:
    """Returns the mean number of times that a row is drawn for a tree."""
    requested = settings.rows_per_tree
    if requested is None:
        return 1.0
    return requested if isinstance(requested, float) else min(1.0, requested / row_count)


def resolve_min_leaf_rows(settings: ForestSettings, row_count: int) -> int:
    """Returns the minimum rows in a leaf: that of `settings`, or more for a large `row_count`."""
    if settings.min_samples_leaf or settings.max_depth:
        return min(settings.min_samples_leaf or 1, MAX_ROWS)
    return max(1, math.ceil(row_count * resolve_row_rate(settings, row_count) / FULL_TREE_ROWS))


def resolve_tried_feature_count(
    settings: ForestSettings, feature_count: int, is_classifier: bool
) -> int:
    """Returns how many of `feature_count` features a split tries under `settings`."""
    max_features = settings.max_features
    if max_features == "auto":
        max_features = "sqrt" if is_classifier else "all"
    return resolve_max_features(max_features, feature_count)
