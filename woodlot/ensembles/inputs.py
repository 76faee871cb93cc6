"""Decides a member's input features on one fold, from that fold's training rows alone."""

from collections.abc import Collection

import numpy as np

from woodlot.data.hashing import sample_row_indices
from woodlot.ensembles.catalog import Member
from woodlot.ensembles.members.base import FitRequest
from woodlot.ensembles.members.boosted import boost_trees
from woodlot.features import selection
from woodlot.features.cache import FoldFeatures
from woodlot.features.definitions import Definition

_PILOT_SETTINGS = {
    "rounds": 40,
    "learning_rate": 0.15,
    "max_leaves": 8,
    "min_samples_leaf": 20,
    "max_features": 0.5,
    "l2": 3,
}
_SELECTION_CELLS, _MAX_SELECTION_ROWS = 200_000, 20_000
"""Rows times columns times outputs: more columns give more candidates, scored on fewer rows."""
_MIN_SELECTION_ROWS = 2000
_MIN_ROWS_PER_CATEGORY = 500
"""With this many, splits on sets of categories do not overfit, and stay beside the encoding."""


def choose_inputs(
    features: FoldFeatures, member: Member, groups: Collection[str]
) -> list[Definition]:
    """Returns the raw features, and those generated ones of `member` that `groups` allows."""
    cache = features.cache
    inputs = _list_raw_inputs(
        features, groups, "categories" in groups and member.encodes_categories
    )
    if "text" in groups:
        inputs += selection.list_text_scores(cache)
    counts = {name: count for name, count in member.generated.items() if name in groups}
    if counts and _list_raw_inputs(features, groups, False):
        selector = features.memoize("selector", lambda: _create_selector(features, groups))

        def select(name: str) -> list[Definition]:
            method = selection.METHODS[name]
            return list(features.memoize(name, lambda: method(selector))[: counts[name]])

        for name in counts:
            inputs += selection.expand_cells(cache, select(name))
    return list(dict.fromkeys(inputs))


def _list_raw_inputs(
    features: FoldFeatures, groups: Collection[str], encodes_categories: bool
) -> list[Definition]:
    cache, inputs = features.cache, list[Definition]()
    for raw, feature in cache.raw_features.items():
        if cache.columns[feature.column].type == "text" and "text" in groups:
            continue
        if encodes_categories and selection.has_many_categories(cache, raw):
            cell = selection.create_cell([selection.create_bucket(cache, raw)])
            inputs += [selection.get_rank(raw), *selection.expand_cells(cache, [cell])]
            if len(cache.labels) < _MIN_ROWS_PER_CATEGORY * feature.bins:
                continue
        inputs.append(raw)
    return inputs + (selection.list_dates(cache) if "dates" in groups else [])


def _create_selector(features: FoldFeatures, groups: Collection[str]) -> selection.FeatureSelector:
    """Trains a small pilot model, whose residuals show what the raw features leave unexplained."""
    cache, rows = features.cache, np.flatnonzero(features.is_training)
    sources = _list_raw_inputs(features, groups, False)
    row_count = _SELECTION_CELLS // (min(40, len(sources)) * cache.labels.output_count)
    row_count = int(np.clip(row_count, _MIN_SELECTION_ROWS, _MAX_SELECTION_ROWS))
    rows = rows[sample_row_indices(len(rows), row_count)]
    # Splits on sets of many categories would memorise the rows, and leave no residual.
    inputs = [
        selection.get_rank(item) if selection.has_many_categories(cache, item) else item
        for item in sources
    ]
    no_rows = np.zeros(len(cache.labels), bool)
    request = FitRequest(features, inputs, no_rows, _PILOT_SETTINGS, features.seed)
    pilot, gains = boost_trees(request, rows)
    margins = pilot.predict_margins(features.get_values(inputs, rows))
    _, gradients, hessians = cache.labels[rows].compute_derivatives(margins)
    ranked = [sources[index] for index in np.argsort(-gains, kind="stable")]
    return selection.FeatureSelector(cache, rows, (gradients, hessians), ranked)
