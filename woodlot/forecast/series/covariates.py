"""Decides what a missing covariate value means, once for each column, and fills it in.

A value is missing in a blank cell, or on a step without a row. The modes are:

    none              no event: 0, or no category. A blank in a future row means the same
    none_in_history   as `none`, but training had no blank cells, so future rows must have values
    usual             the median of the series' last 28 values, or its commonest category
    last              the last value before it
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from woodlot import notices
from woodlot.data.formatting import quote_value
from woodlot.errors import InputError
from woodlot.forecast.series.panel import NO_CATEGORY, Panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.units import format_count

_MEDIAN_WINDOW = 28
_MIN_STATE_ROWS = 30
_DESCRIPTIONS = {
    "none": "no event",
    "none_in_history": "no event",
    "usual": "the usual value",
    "last": "the last value before",
}


def infer_blank_modes(
    covariates: np.ndarray, series: np.ndarray, spec: SeriesSpec, source_name: str
) -> SeriesSpec:
    """Return `spec` with a mode per covariate, from history rows sorted by series and time."""
    modes = {
        name: spec.blanks.get(name) or _infer_mode(name, values, series, spec, source_name)
        for name, values in zip(spec.covariates, covariates.T, strict=True)
    }
    return replace(spec, blanks=modes)


def _infer_mode(
    name: str, values: np.ndarray, series: np.ndarray, spec: SeriesSpec, source_name: str
) -> str:
    is_blank = np.isnan(values)
    blank_fraction, values, series = is_blank.mean(), values[~is_blank], series[~is_blank]
    if spec.get_column(name).type == "category" or not len(values):
        return "none" if blank_fraction >= 0.05 else "usual"
    distinct, counts = np.unique(values, return_counts=True)
    is_flag = np.isin(distinct, (0, 1)).all()
    if is_flag or (distinct[counts.argmax()] == 0 and counts.max() >= 0.2 * len(values)):
        if blank_fraction >= 0.05:
            return "none"
        return "last" if _is_state(values, series) else "none_in_history"
    steps = np.abs(np.diff(values))[np.diff(series) == 0]
    repeat_fraction = np.mean(steps == 0) if len(steps) else 1
    if blank_fraction >= 0.25 and len(distinct) == 1:
        return "none"
    if blank_fraction >= 0.5:
        # A column that lists only changes never repeats its last value.
        if repeat_fraction >= 0.2 and distinct[0] > 0:
            return "none"
        raise InputError(
            f"{source_name}: the covariate {quote_value(name)} is blank in {blank_fraction:.0%} of "
            "the rows, "
            "which could mean 0, or that the last value still holds.\nSay which: "
            f"blanks: {{{quote_value(name)}: none}} or blanks: {{{quote_value(name)}: last}}"
        )
    # A price holds for a while and then jumps, and its last value may be a promotion's.
    spread = np.abs(values - pd.Series(values).groupby(series).transform("median")).mean()
    return "last" if repeat_fraction < 0.5 and steps.mean() < 0.7 * spread else "usual"


def _is_state(values: np.ndarray, series: np.ndarray) -> bool:
    """Whether nonzero values come in long runs, as after a relaunch, rather than as events."""
    is_on = values != 0
    is_continued = np.r_[False, is_on[:-1] & (np.diff(series) == 0)]
    return bool(is_on.sum() >= _MIN_STATE_ROWS * max(1, (is_on & ~is_continued).sum()))


def zero_blank_cells(covariates: np.ndarray, spec: SeriesSpec) -> None:
    """Set blank numeric `covariates` of mode `none` to 0, in place.

    Call it before aggregation, so that a mean counts the rows without an event.
    """
    for name, values in zip(spec.covariates, covariates.T, strict=True):
        if spec.blanks.get(name) == "none" and spec.get_column(name).type != "category":
            values[np.isnan(values)] = 0


def fill_covariates(panel: Panel) -> Panel:
    """Return `panel` with covariates filled in the history, and in the future for mode `none`."""
    is_history, covariates = (
        panel.ages < panel.lengths[panel.series_indices],
        panel.covariates.copy(),
    )
    findings = []
    for name, values in zip(panel.spec.covariates, covariates.T, strict=True):
        mode, is_missing = panel.spec.blanks.get(name, "last"), np.isnan(values)
        if count := int((is_missing & is_history).sum()):
            findings.append(
                f"{format_count(count, 'value')} of {quote_value(name)} as {_DESCRIPTIONS[mode]}"
            )
        if (mask := is_missing & (is_history | (mode == "none"))).any():
            values[mask] = compute_fill_values(panel, name)[mask]
    if findings:
        notices.note(
            "covariate_gaps",
            f"Missing covariates are read: {'; '.join(findings)}. The setting blanks changes it.",
        )
    return replace(panel, covariates=covariates)


def compute_fill_values(panel: Panel, name: str) -> np.ndarray:
    """Return, for each row of `panel`, the replacement for a missing value of covariate `name`."""
    mode, values = panel.spec.blanks.get(name, "last"), pd.Series(panel.get_covariate(name))
    is_category, is_history = (
        name in panel.categories,
        panel.ages < panel.lengths[panel.series_indices],
    )
    if mode.startswith("none"):
        return np.where(is_history, np.nan, NO_CATEGORY) if is_category else np.zeros(len(values))
    if mode == "usual":
        present = values[is_history].dropna()
        by_series = present.groupby(panel.series_indices[present.index])
        if is_category:
            modes = by_series.agg(lambda codes: np.bincount(codes.astype(int)).argmax())
            return np.asarray(modes.reindex(panel.series_indices), np.float64)
        values = by_series.rolling(_MEDIAN_WINDOW, 1).median().droplevel(0).reindex(values.index)
    return np.asarray(values.groupby(panel.series_indices).ffill())
