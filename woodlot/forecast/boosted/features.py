"""The features of a future step, computed from the rows before the window's origin.

Amounts are relative to the series' level, so that series of any scale share one model.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.frequency import DAY, HOUR
from woodlot.forecast.series.holidays import NAME_FEATURE, HolidayColumns
from woodlot.forecast.series.keys import split_names
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.rolling import PrefixSums, compute_differences

_SPARSE_ZERO_FRACTION = 0.25
"""Above this fraction of zeros, the level is estimated over a longer window."""
_MAX_WEIGHT = 25.0


@dataclass(frozen=True)
class Layout:
    """The feature configuration of one target, fixed before training."""

    target: int
    grain: float
    """If the target is an amount, its least value above 0. Otherwise 0."""
    year: int
    """Steps per year if the training data spans more than a year, else 0."""
    longest: int
    """The longest averaging window. A window that few rows fill would drift with time."""
    texts: dict[str, list[str]]
    """The categories of each text key, static column and covariate."""


@dataclass(frozen=True)
class FeatureBatch:
    """Each array broadcasts to (window, step)."""

    features: dict[str, np.ndarray]
    lags: int
    """The number of features, after the first, that come from the target's history."""
    level: np.ndarray
    """NaN where this target has no history at all."""
    unit: np.ndarray
    """The trees predict (value - level) / unit."""
    weight: np.ndarray
    """The inverse noise variance of that scaled target."""
    is_dense: np.ndarray
    is_constant: np.ndarray

    def to_matrix(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the (feature, row) matrix, with each feature broadcast to `shape`."""
        matrix = np.empty((len(self.features), *shape), np.float32)
        with np.errstate(over="ignore"):
            for index, values in enumerate(self.features.values()):
                matrix[index] = values
        return matrix.reshape(len(matrix), -1)


class Features:
    def __init__(self, panel: Panel, horizon: Horizon, layout: Layout) -> None:
        self.panel, self.layout, self.season = panel, layout, horizon.season
        self.recent = horizon.get_recent_length(panel.frequency)
        self.values = values = np.ascontiguousarray(panel.values[:, layout.target])
        self.sums = PrefixSums(panel, values)
        self.squares = PrefixSums(panel, compute_differences(panel, values) ** 2)
        self.zeros = np.cumsum(values == 0, dtype=np.int32) - (values == 0)
        rows = np.arange(len(values), dtype=np.int32)
        self.last_sale = np.maximum.accumulate(np.where(values > 0, rows, -1))
        self.covariates = {
            name: panel.encode_covariate(name, layout.texts[name])
            if name in layout.texts
            else np.ascontiguousarray(panel.get_covariate(name))
            for name in panel.spec.covariates
        }
        self.covariate_sums = {
            name: PrefixSums(panel, column)
            for name, column in self.covariates.items()
            if name not in layout.texts
        }
        if panel.spec.holidays:
            self.holidays = HolidayColumns.from_panel(panel)
            self.holiday_codes = self.holidays.encode_names(layout.texts[NAME_FEATURE])

    def compute_batch(
        self, starts: np.ndarray, origins: np.ndarray, ahead: np.ndarray
    ) -> FeatureBatch:
        """Return the features of the steps `ahead` of `origins`.

        `starts` and `origins` are column vectors that bound each window's history.
        """
        history = _History(starts, origins)
        recent, long_length = self.recent, 13 * self.recent
        count = self.sums.count(history.get_window_start(long_length), origins)
        zero_fraction = (
            self.zeros[origins] - self.zeros[history.get_window_start(long_length)]
        ) / np.maximum(count, 1)
        low = history.get_window_start(
            np.where(zero_fraction > _SPARSE_ZERO_FRACTION, 6 * recent, recent)
        )
        low = np.where(self.sums.count(low, origins) > 0, low, starts)
        level, change_start = (
            np.nan_to_num(self.sums.compute_means(low, origins)),
            history.get_window_start(6 * recent) + 1,
        )
        squares, change_count = (
            self.squares.sum(change_start, origins) / 2,
            self.squares.count(change_start, origins),
        )
        if grain := self.layout.grain:
            unit = np.abs(level) + grain / np.maximum(self.sums.count(low, origins), 1)
            # A run of zeros still has noise, because a sale can follow at any step.
            noise = (squares + grain**2) / unit**2 + 0.1
            weight = np.minimum((change_count + 1) / noise, _MAX_WEIGHT)
        else:
            unit = np.sqrt(squares / np.maximum(change_count, 1))
            unit = np.where(unit > 0, unit, np.where(level == 0, 1, np.abs(level)))
            weight = np.minimum(change_count + 1, recent) / recent

        def scale_values(values: np.ndarray) -> np.ndarray:
            return (values - level) / unit

        features = {"steps ahead": ahead + 1}
        features |= {
            name: scale_values(values)
            for name, values in self._compute_lags(history, ahead).items()
        }
        for width in sorted({max(self.season, 3), recent, 3 * recent, long_length}):
            if width <= max(self.layout.longest, self.season):
                features[f"mean of {width}"] = scale_values(history.compute_mean(self.sums, width))
        lags = len(features) - 1
        features["last change"] = features["lag 1"] - features["lag 2"]
        if self.panel.frequency.is_shorter_than(DAY):
            features["place of the origin"] = self.panel.positions[origins] % self.season
        features["age"] = np.minimum(origins - starts, 3 * recent)
        features["noise"] = np.sqrt(squares / np.maximum(change_count, 1)) / unit
        if self.panel.spec.series:  # In a single series it would be a proxy for time.
            features["level"] = unit if grain else level
        if grain:
            last_sale = np.maximum(
                self.last_sale[origins - 1], history.get_window_start(long_length) - 1
            )
            features |= {
                "share of zeros": zero_fraction,
                "steps since a sale": origins - 1 - last_sale,
            }
        if self.layout.year:
            features["change a year ago"] = self._compute_year_ago_change(history, ahead, unit)
        features |= self._compute_calendar_features(
            origins + ahead
        ) | self._compute_covariate_features(history, ahead)
        if self.panel.spec.holidays:
            features |= self._compute_holiday_features(history, ahead)
        features |= self._compute_static_features(self.panel.series_indices[origins - 1])
        is_constant = (
            (squares == 0) & (change_count >= recent) & ~np.isnan(self.values[origins - 1])
        )
        if grain:
            is_constant &= (zero_fraction < 1) | (count == long_length)
        level = np.where(self.sums.count(starts, origins) > 0, level, np.nan)
        return FeatureBatch(
            features, lags, level, unit, weight, zero_fraction <= _SPARSE_ZERO_FRACTION, is_constant
        )

    def _compute_lags(self, history: "_History", ahead: np.ndarray) -> dict[str, np.ndarray]:
        values, origins, season = self.values, history.origins, self.season
        features = {f"lag {lag}": history.get_values(values, origins - lag) for lag in (1, 2, 3)}
        is_hourly = self.panel.frequency.is_shorter_than(DAY)
        cycles = {"season": (season, (1, 4, 20) if is_hourly else (1, 4))}
        if is_hourly and (week := count_steps_in_days(self.panel, 7)) != season:
            cycles["week"] = week, (1, 4)
        for name, (cycle, counts) in cycles.items():
            for count in counts:
                if cycle < 2 or (count > 1 and count * cycle > self.layout.longest):
                    continue
                # Start at the latest known step with the same phase in the cycle.
                seasonal_mean = history.compute_seasonal_mean(
                    values, origins - cycle + ahead % cycle, cycle, count
                )
                features[f"mean of {count} × {name}"] = seasonal_mean
                if is_hourly or season >= 12:
                    mean_at_origin = history.compute_seasonal_mean(
                        values, origins - 1 - cycle, cycle, count
                    )
                    features[f"mean of {count} × {name}, moved"] = (
                        seasonal_mean + features["lag 1"] - mean_at_origin
                    )
        return features

    def _compute_year_ago_change(
        self, history: "_History", ahead: np.ndarray, unit: np.ndarray
    ) -> np.ndarray:
        """Return the relative change of level between this origin and step, one year earlier."""
        year_ago = history.origins - self.layout.year
        half = self.season // 2 if self.season < self.layout.year else 0
        is_known = year_ago - self.recent // 2 >= history.starts

        def compute_mean(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return self.sums.compute_means(
                *(np.clip(bound, history.starts, history.origins) for bound in (low, high))
            )

        before = compute_mean(year_ago - self.recent, year_ago)
        after = compute_mean(year_ago + ahead - half, year_ago + ahead + half + 1)
        scale = np.abs(before) + self.layout.grain / self.recent if self.layout.grain else unit
        return np.where(is_known, (after - before) / scale, np.nan)

    def _compute_calendar_features(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        panel, frequency, features = self.panel, self.panel.frequency, {}
        if self.season != frequency.season or frequency.is_shorter_than(HOUR):
            features["place in the season"] = panel.positions[rows] % self.season
        if frequency.unit == "count":
            return features
        day, time = np.divmod(panel.get_wall_times(rows).astype(np.int64), DAY)
        dates = np.arange(day.min(), day.max() + 1).astype("datetime64[D]")

        def count_days_since(period: str) -> np.ndarray:
            return (dates - dates.astype(f"datetime64[{period}]")).astype(np.int32)[day - day.min()]

        if frequency.is_shorter_than(DAY):
            features["hour"] = time / HOUR
        if frequency.is_shorter_than(7 * DAY):
            features["weekday"] = (day + 3) % 7
        if frequency.is_shorter_than(28 * DAY) and panel.spec.series:
            features["day of the month"] = count_days_since("M") + 1
        if self.layout.year:
            features["day of the year"] = count_days_since("Y") + 1
        return features

    def _compute_holiday_features(
        self, history: "_History", ahead: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the holidays at the forecast step, and at the lags, which they make unusual."""
        counts, origins, season = self.holidays.counts, history.origins, self.season
        return {
            "holidays": counts[origins + ahead],
            "days from a holiday": self.holidays.distances[origins + ahead],
            f'"{NAME_FEATURE}"': self.holiday_codes[origins + ahead],
            "holidays at lag 1": counts[origins - 1],
            "holidays a season ago": history.get_values(counts, origins - season + ahead % season),
        }

    def _compute_covariate_features(
        self, history: "_History", ahead: np.ndarray
    ) -> dict[str, np.ndarray]:
        features, origins = {}, history.origins
        for name, column in self.covariates.items():
            is_known = name in self.panel.spec.known
            features[f'"{name}"'] = current = column[origins + ahead if is_known else origins - 1]
            if name in self.layout.texts:
                continue
            recent_mean = history.compute_mean(self.covariate_sums[name], self.recent)
            features[f'"{name}", lately'] = recent_mean
            with np.errstate(invalid="ignore"):
                change = (current - recent_mean) / (np.abs(current) + np.abs(recent_mean))
            features[f'"{name}", against lately'] = change
            if is_known:
                season_mean = history.compute_mean(self.covariate_sums[name], max(self.season, 3))
                features[f'"{name}", in the last season'] = season_mean - recent_mean
        return features

    def _compute_static_features(self, series_indices: np.ndarray) -> dict[str, np.ndarray]:
        features = {}
        for name, values in get_static_values(self.panel).items():
            if name in self.layout.texts:
                codes = {text: index for index, text in enumerate(self.layout.texts[name])}
                values = [codes.get(text) for text in values]
            features[f'"{name}"'] = np.array(values, float)[series_indices]
        return features


@dataclass(frozen=True)
class _History:
    starts: np.ndarray
    origins: np.ndarray

    def get_window_start(self, steps: int | np.ndarray) -> np.ndarray:
        return np.maximum(self.origins - steps, self.starts)

    def get_values(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(rows >= self.starts, values.take(rows, mode="clip"), np.nan)

    def compute_mean(self, sums: PrefixSums, steps: int) -> np.ndarray:
        return sums.compute_means(self.get_window_start(steps), self.origins)

    def compute_seasonal_mean(
        self, values: np.ndarray, rows: np.ndarray, cycle: int, count: int
    ) -> np.ndarray:
        """Return the mean of `values` at `rows` and at the same phase, over `count` cycles."""
        total, value_count = np.zeros(rows.shape), np.zeros(rows.shape)
        for cycle_index in range(count):
            cycle_values = self.get_values(values, rows - cycle_index * cycle)
            present = ~np.isnan(cycle_values)
            np.add(total, cycle_values, out=total, where=present)
            value_count += present
        with np.errstate(invalid="ignore"):
            return total / value_count


def get_static_values(panel: Panel) -> dict[str, list[Any]]:
    """Return the static columns of `panel`, with its key columns if there are several.

    Series that share a key, such as one shop's, behave similarly.
    """
    keys = split_names(panel.names, panel.spec.series) if len(panel.spec.series) > 1 else {}
    return keys | panel.static


def count_steps_in_days(panel: Panel, days: int) -> int:
    """Return the number of steps of `panel` in `days`, or 0 if its times are step numbers."""
    frequency = panel.frequency
    if frequency.unit == "count":
        return 0
    if frequency.unit == "half month":
        return round(days / 15.2) // frequency.step
    if frequency.is_monthly:
        return round(days / 30.4) // frequency.step
    start = frequency.to_timestamps(np.array([0]))
    return int(frequency.to_positions(start + np.timedelta64(days, "D"))[0])
