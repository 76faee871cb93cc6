"""Adds the totals of a hierarchy to a panel, as series of their own.

A total has `(all)` for each key that it sums over: `north / (all)`, or `(all) / (all)`.
"""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from woodlot.data.formatting import format_list
from woodlot.errors import InputError
from woodlot.forecast.series.keys import TOTAL_KEY, join_keys, split_names
from woodlot.forecast.series.panel import NO_CATEGORY, Panel
from woodlot.forecast.series.spec import SeriesSpec


def compute_depths(names: list[str], spec: SeriesSpec) -> np.ndarray:
    """Return the number of keys that each of `names` does not sum over. The grand total has 0."""
    return np.asarray((np.array([*split_names(names, spec.series).values()]) != TOTAL_KEY).sum(0))


def mark_totals(names: list[str], spec: SeriesSpec) -> np.ndarray:
    """Return a mask of the `names` that are totals."""
    if not spec.hierarchy:
        return np.zeros(len(names), bool)
    return compute_depths(names, spec) < len(spec.series)


def find_parents(panel: Panel) -> np.ndarray:
    """Return the index of the total directly above each series. The grand total has its own."""
    indices, spec = {name: index for index, name in enumerate(panel.names)}, panel.spec
    depths = np.clip(compute_depths(panel.names, spec) - 1, 0, len(spec.hierarchy))
    return np.array([indices[name] for name in _build_total_names(panel, depths)])


def with_totals(panel: Panel) -> Panel:
    """Return `panel` after its totals, from the top level down. Raise InputError if it has none."""
    _validate_leaves(panel)
    level_count = min(len(panel.spec.hierarchy) + 1, len(panel.spec.series))
    return Panel.concatenate([*(_sum_level(panel, depth) for depth in range(level_count)), panel])


def _validate_leaves(panel: Panel) -> None:
    if names := list(compress(panel.names, mark_totals(panel.names, panel.spec))):
        raise InputError(
            f'{panel.where}: the series {format_list(names)} have the key "{TOTAL_KEY}", which '
            "hierarchy gives to its totals.\nRemove those rows, or rename the key."
        )
    if panel.anchors:
        raise InputError(
            f"{panel.where}: the series {format_list(list(panel.anchors))} are on other days or "
            "times than the rest, so hierarchy cannot sum them.\n"
            "Gather the rows into common steps, as in: frequency: week, aggregate: sum"
        )
    if names := list(compress(panel.names, panel.last < panel.last.max())):
        raise InputError(
            f"{panel.where}: the series {format_list(names)} end before "
            f"{panel.format_step(panel.last.max())}, so the totals of hierarchy are unknown after "
            "that.\nAdd their missing rows, or if they have closed, set gaps: zero"
        )


def _build_total_names(panel: Panel, depths: np.ndarray) -> list[str]:
    keys = zip(*split_names(panel.names, panel.spec.series).values(), strict=True)
    return [
        join_keys([*values[:depth], *[TOTAL_KEY] * (len(values) - depth)])
        for values, depth in zip(keys, depths, strict=True)
    ]


def _sum_level(panel: Panel, depth: int) -> Panel:
    """Return the totals that keep `depth` keys. A series counts from its own first step."""
    total_names = _build_total_names(panel, np.full(len(panel.names), depth))
    codes, names = pd.factorize(np.array(total_names, object), sort=True)
    first = pd.Series(panel.first).groupby(codes).min().to_numpy()
    sizes = pd.Series(panel.first + panel.sizes).groupby(codes).max().to_numpy() - first
    slots = (np.cumsum(sizes) - sizes - first)[codes[panel.series_indices]] + panel.positions
    lengths = panel.last.max() + 1 - first
    values = pd.DataFrame(panel.values).groupby(slots).sum(skipna=False).to_numpy()
    is_real = pd.DataFrame(panel.real).groupby(slots).mean().to_numpy() > 0.5
    groups = pd.DataFrame(panel.covariates).groupby(slots)
    covariates = np.empty((len(values), len(panel.spec.covariates)))
    for index, name in enumerate(panel.spec.covariates):
        column = groups[index]
        covariates[:, index] = (
            column.min().mask(column.max() > column.min(), NO_CATEGORY)
            if name in panel.categories
            else column.mean()
        )
    static = {
        name: [
            _get_common_value(list(group))
            for _, group in pd.Series(column, dtype=object).groupby(codes)
        ]
        for name, column in panel.static.items()
    }
    totals = replace(
        panel,
        names=list(names),
        first=first,
        lengths=lengths,
        sizes=sizes,
        values=values,
        real=is_real & ~np.isnan(values),
        covariates=covariates,
        offsets=None if panel.offsets is None else panel.offsets[np.unique(slots, True)[1]],
        static=static,
    )
    # In the history, a missing category is NaN.
    is_history = (totals.ages < lengths[totals.series_indices])[:, None]
    is_category = np.array([name in panel.categories for name in panel.spec.covariates], bool)
    covariates[is_history & is_category & (covariates == NO_CATEGORY)] = np.nan
    return totals


def _get_common_value(values: list[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else None
