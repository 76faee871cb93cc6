"""Prediction intervals and quantiles, from the errors on held-out windows.

Each error is scaled by its series' recent volatility. Series of any scale can then pool their
errors, and an interval widens in a volatile period or as a series grows.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from woodlot.forecast.evaluation import demand
from woodlot.forecast.evaluation.baseline import get_actual_values
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.rolling import PrefixSums, compute_differences

TOTAL_KIND = 2
_RECENT_WEIGHT, _LEGACY_RECENT_WEIGHT = 0.5, 0.75
_MIN_SEASONAL_FRACTION = 0.05
"""Of the mean step size, so that an exactly periodic series still has an error scale."""
_MIN_ERRORS = 50
_MIN_ASYMMETRIC_SAMPLE_SIZE = 30
_POOLED_ERROR_COUNT = 2000
"""Neighbouring steps ahead pool their errors, up to this many."""


class Errors(NamedTuple):
    scaled: np.ndarray
    """(window, step, target), in units."""
    rows: np.ndarray
    grades: np.ndarray

    def concatenate(self, other: "Errors") -> "Errors":
        """Return these windows, followed by those of `other`."""
        return Errors(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class Intervals:
    cover: float
    quantiles: list[float]
    length: int
    """The steps that count as recent."""
    margins: np.ndarray
    """(kind, grade, level, step, target): what to add for each of `levels`, in units.

    The kinds are regular series, short ones and, in a hierarchy, totals.
    """
    lag: int = field(default=0, kw_only=True)
    """The steps that a change spans: a season, or 1. It is 0 in a model that was stored without
    it, whose margins are in units of single steps, unadjusted for growth."""

    @property
    def levels(self) -> list[float]:
        return [(1 - self.cover) / 2, (1 + self.cover) / 2, *self.quantiles]

    @property
    def columns(self) -> list[str]:
        return ["lower", "upper", *(f"quantile_{level}" for level in self.quantiles)]

    def compute_error_scale(
        self, panel: Panel, origins: np.ndarray, points: np.ndarray, grades: np.ndarray
    ) -> np.ndarray:
        """Return the (origin, step, target) error scale: the mean size of recent changes.

        For amounts it is adjusted by the forecasts `points`.
        """
        scales, start = np.empty_like(points), panel.starts[panel.series_indices[origins - 1]]
        lows = [np.maximum(origins - factor * self.length, start) for factor in (1, 4)]
        is_young = (origins - start < self.length)[:, None]
        for target, values in enumerate(panel.values.T):
            forecasts, value_sums = points[..., target], PrefixSums(panel, values)
            level, long_level = (value_sums.compute_means(low, origins)[:, None] for low in lows)
            negative_counts = np.cumsum(values < 0)
            is_amount = (negative_counts[origins - 1] == negative_counts[lows[1]])[:, None]
            growth = np.divide(
                level, long_level, out=np.ones_like(level), where=is_amount & (level > 0)
            )
            unit = self._compute_volatility(panel, values, origins, lows, growth)
            # An amount's deviation grows with the square root of its forecast, as for counts.
            ratio = np.divide(
                forecasts, level, out=np.ones_like(forecasts), where=is_amount & (level > 0)
            )
            regular_scale = np.where(
                is_young & (unit == 0), np.abs(forecasts), unit * ratio.clip(0.1, 10) ** 0.5
            )
            # Scaled by an intermittent series' forecast, all zero steps have the same error.
            is_intermittent = is_amount & (grades[:, [target]] > 0)
            scales[..., target] = np.where(
                is_intermittent, np.maximum(forecasts, 0.1 * unit), regular_scale
            )
        return scales

    def _compute_volatility(
        self,
        panel: Panel,
        values: np.ndarray,
        origins: np.ndarray,
        lows: list[np.ndarray],
        growth: np.ndarray,
    ) -> np.ndarray:
        """Return the (origin, 1) mean size of the changes since the recent and long-term `lows`.

        `growth` is the recent level over the long-term level.
        """
        recent_weight = _RECENT_WEIGHT if self.lag else _LEGACY_RECENT_WEIGHT
        long_term_factor = growth.clip(0.1, 10) ** 0.5 if self.lag else 1

        def compute_mean_size(lag: int) -> tuple[np.ndarray, np.ndarray]:
            sizes = PrefixSums(panel, np.abs(compute_differences(panel, values, lag)))
            recent, long_term = (sizes.compute_means(low + 1, origins)[:, None] for low in lows)
            unit = recent_weight * np.where(np.isnan(recent), long_term, recent)
            unit = np.nan_to_num(unit + (1 - recent_weight) * long_term * long_term_factor)
            return unit, sizes.count(lows[1], origins)[:, None]

        step_size, _ = compute_mean_size(1)
        if self.lag <= 1:
            return step_size
        # The steps of a seasonal series mostly follow its season, which a forecast predicts.
        seasonal_size, counts = compute_mean_size(self.lag)
        seasonal_size = np.maximum(seasonal_size, _MIN_SEASONAL_FRACTION * step_size)
        seasonal_weight = np.minimum(counts / self.lag, 1)  # It is 1 from two seasons of history.
        return np.asarray(seasonal_size**seasonal_weight * step_size ** (1 - seasonal_weight))

    def compute_quantiles(
        self,
        points: np.ndarray,
        panel: Panel,
        origins: np.ndarray,
        grades: np.ndarray,
        kinds: np.ndarray,
    ) -> np.ndarray:
        """Return the (level, origin, step, target) quantiles around the forecasts `points`."""
        margins = self.margins[kinds, grades, :, :, np.arange(grades.shape[1])]
        unit = self.compute_error_scale(panel, origins, points, grades)
        return np.asarray(points + margins.transpose(2, 0, 3, 1) * unit)

    def compute_errors(
        self, points: np.ndarray, panel: Panel, origins: np.ndarray, horizon: Horizon
    ) -> Errors:
        """Return the scaled errors of the forecasts `points` from `origins`."""
        grades = demand.compute_grades(panel, origins, horizon)
        unit = self.compute_error_scale(panel, origins, points, grades)
        scaled = (get_actual_values(panel, origins, horizon) - points) / np.where(
            unit > 0, unit, np.nan
        )
        return Errors(scaled, horizon.get_future_rows(origins), grades)

    def fit_margins(self, *errors_by_kind: Errors) -> Self:
        """Return a copy with margins from the errors of each kind of series."""
        levels, shape = np.array(self.levels), errors_by_kind[0].scaled.shape[1:]
        margins = np.zeros((len(errors_by_kind), demand.GRADE_COUNT, len(levels), *shape))
        for kind, grade, target in np.ndindex(*margins.shape[:2], shape[1]):
            errors, rows, grades = errors_by_kind[kind]
            target_grades, is_valid = (
                grades[:, target],
                np.isfinite(errors[..., target]).any(axis=1),
            )
            # Use this grade's windows, or if they are too few, progressively less similar ones.
            masks = target_grades == grade, (target_grades > 0) == (grade > 0)
            selected = next(
                (mask & is_valid for mask in masks if (mask & is_valid).sum() >= _MIN_ERRORS),
                is_valid,
            )
            distinct_row_count = len(np.unique(rows[selected]))
            margins[kind, grade, ..., target] = _compute_margins(
                errors[selected, :, target], distinct_row_count, levels
            )
        margins[:, :, 0] = np.minimum(margins[:, :, 0], 0)
        margins[:, :, 1] = np.maximum(margins[:, :, 1], 0)
        return replace(self, margins=margins)


def _compute_margins(errors: np.ndarray, distinct_row_count: int, levels: np.ndarray) -> np.ndarray:
    """Return (level, step) margins from (window, step) `errors` on `distinct_row_count` rows."""
    if not np.isfinite(errors).any():
        return np.zeros((len(levels), errors.shape[1]))
    effective_count = _estimate_effective_count(errors, distinct_row_count)
    # Inflate by Student's t, for the uncertainty of a small sample.
    tails = np.maximum(np.abs(levels - 0.5), 0.01) + 0.5
    inflation = special.stdtrit(effective_count, tails) / special.ndtri(tails)
    inflation *= np.sqrt(1 + 1 / effective_count)
    if effective_count < _MIN_ASYMMETRIC_SAMPLE_SIZE:  # Too few to estimate the tails separately.
        errors = np.concatenate([errors, -errors])
    margins = np.empty((len(levels), errors.shape[1]))
    for step in range(errors.shape[1]):
        radius = min(_POOLED_ERROR_COUNT // (2 * len(errors)), step // 2)
        pooled = errors[:, step - radius : step + radius + 1]
        pooled = pooled if np.isfinite(pooled).sum() >= _MIN_ERRORS else errors
        margins[:, step] = np.quantile(pooled[np.isfinite(pooled)], levels)
    margins *= inflation[:, None]
    order = levels.argsort()
    margins[order] = np.maximum.accumulate(margins[order])  # Prevent quantile crossing.
    return margins


def _estimate_effective_count(errors: np.ndarray, distinct_row_count: int) -> float:
    """Return the effective sample size of `errors`, given their lag-1 autocorrelation."""
    sum_of_squares = np.nansum(errors[:, 1:] ** 2)
    correlation = (
        np.clip(np.nansum(errors[:, 1:] * errors[:, :-1]) / sum_of_squares, 0, 0.95)
        if sum_of_squares
        else 0
    )
    return float(max(distinct_row_count * (1 - correlation) / (1 + correlation), 3))
