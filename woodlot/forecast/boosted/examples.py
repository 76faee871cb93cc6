"""Samples the trees' training rows, independently of how the series are partitioned."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import hash_rows, mix, mix_seed
from woodlot.forecast.boosted.features import (
    Features,
    Layout,
    count_steps_in_days,
    get_static_values,
)
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.series.holidays import NAME_FEATURE, HolidayColumns
from woodlot.forecast.series.panel import Panel

_MAX_CATEGORIES = 250
_TRUNCATED_FRACTION = 0.12
_MAX_TARGET_DEVIATIONS = 50.0
"""In standard deviations of a series' noise, so that one outlier cannot dominate."""


@dataclass(frozen=True)
class SamplingPlan:
    """Samples each step in `[low, high)`, `rate` times on average."""

    low: float
    high: float
    rate: float
    half_life: float = 0
    """If set, a step's weight halves for each such number of steps before `high`."""


@dataclass(frozen=True)
class Examples:
    names: list[str]
    lags: int
    matrix: np.ndarray
    """(feature, row)."""
    targets: np.ndarray
    weights: np.ndarray
    is_dense: np.ndarray


def build_layout(panel: Panel, target: int, before: float) -> Layout:
    """Return the Layout of `target`, from the steps of `panel` before step `before`."""
    rows = (panel.positions < before) & (panel.ages < panel.lengths[panel.series_indices])
    values = panel.values[rows, target]
    # A few negative values, such as returns, still count as an amount.
    is_amount = (values > 0).any() and (values < 0).mean() < 0.005
    year, span = count_steps_in_days(panel, 364), int(np.ptp(panel.positions[rows]))
    spans_a_year = year > 1 and span > 1.1 * year
    categories, started_series = {}, np.unique(panel.series_indices[rows])
    for name, static_values in get_static_values(panel).items():
        if panel.spec.get_column(name).type == "category":
            categories[name] = _select_most_common(
                Counter(
                    static_values[index]
                    for index in started_series
                    if static_values[index] is not None
                )
            )
    for name, texts in panel.categories.items():
        codes = panel.get_covariate(name)[rows]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(texts))
        categories[name] = _select_most_common(
            +Counter(dict(zip(texts, counts.tolist(), strict=True)))
        )
    if panel.spec.holidays:
        holidays = HolidayColumns.from_panel(panel)
        indices = holidays.name_indices[rows]
        categories[NAME_FEATURE] = _select_most_common(
            Counter(holidays.names[index] for index in indices[indices >= 0].tolist())
        )
    min_positive = float(values[values > 0].min()) if is_amount else 0.0
    return Layout(target, min_positive, year if spans_a_year else 0, span // 3, categories)


def _select_most_common(counts: Counter[str]) -> list[str]:
    return sorted(sorted(counts, key=lambda text: (-counts[text], text))[:_MAX_CATEGORIES])


def sample_examples(
    layout: Layout,
    horizon: Horizon,
    plans: list[SamplingPlan],
    seed: int,
    panel: Panel,
    _: ExecutionContext,
) -> list[Examples | None]:
    """Return the examples of `panel` for each of `plans`, or None where there are none."""
    features = Features(panel, horizon, layout)
    name_hashes = hash_rows(pa.table({"name": panel.names}), ["name"]) ^ mix_seed(seed)
    return [_sample_plan(features, name_hashes, horizon, plan) for plan in plans]


def _sample_plan(
    features: Features, name_hashes: np.ndarray, horizon: Horizon, plan: SamplingPlan
) -> Examples | None:
    """Use each sampled step as a target, from an origin a random number of steps earlier."""
    panel, target = features.panel, features.layout.target
    is_in_range = (panel.positions >= plan.low) & (panel.positions < plan.high)
    rows = np.flatnonzero(is_in_range & panel.real[:, target] & (panel.ages > horizon.skip))
    keys = mix(name_hashes[panel.series_indices[rows]] + panel.positions[rows].astype(np.uint64))
    repeat_counts = (plan.rate + _to_unit_interval(keys)).astype(np.intp)
    repeat_indices = np.arange(repeat_counts.sum()) - np.repeat(
        repeat_counts.cumsum() - repeat_counts, repeat_counts
    )
    rows, keys = np.repeat(rows, repeat_counts), mix(np.repeat(keys, repeat_counts))
    reachable = np.minimum(panel.ages[rows] - horizon.skip, horizon.steps)
    fractions = _to_unit_interval(keys) + repeat_indices / np.repeat(repeat_counts, repeat_counts)
    ahead = horizon.skip + (fractions % 1 * reachable).astype(np.intp)
    origins, starts = rows - ahead, panel.starts[panel.series_indices[rows]]
    if panel.spec.series:
        # Truncate some histories, so that the trees learn to forecast new series.
        draws = (
            _to_unit_interval(mix(keys + repeat_indices.astype(np.uint64))) / _TRUNCATED_FRACTION
        )
        history_lengths = ((3 * features.recent) ** np.minimum(draws, 1)).astype(np.intp)
        starts = np.where(draws < 1, np.maximum(starts, origins - history_lengths), starts)
    if not len(rows):
        return None
    batch = features.compute_batch(starts[:, None], origins[:, None], ahead[:, None])
    targets = ((features.values[rows, None] - batch.level) / batch.unit).ravel()
    weights = batch.weight.ravel()
    limit = _MAX_TARGET_DEVIATIONS / np.sqrt(weights)
    targets = np.clip(targets, -limit, limit)
    weights, targets = np.where(np.isnan(targets), 0, weights), np.nan_to_num(targets)
    if plan.half_life:
        weights = weights * np.round(
            0.5 ** ((plan.high - panel.positions[rows]) / plan.half_life), 3
        )
    matrix, dense = batch.to_matrix((len(rows), 1)), batch.is_dense.ravel()
    return Examples(list(batch.features), batch.lags, matrix, targets, weights, dense)


def _to_unit_interval(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(11)) / 2.0**53
