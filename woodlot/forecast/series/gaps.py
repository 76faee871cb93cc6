"""Forward-fills short gaps, and leaves longer outages unfilled."""

from dataclasses import replace

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.forecast.series.frequency import DAY
from woodlot.forecast.series.panel import Panel
from woodlot.units import format_count

_WARNING_GAP_FRACTION = 0.25


def fill_gaps(panel: Panel, is_omitted_zero: np.ndarray) -> Panel:
    """Return `panel` with omitted zeros and short gaps filled.

    `is_omitted_zero` marks, by row and target, the missing targets that are real zeros.
    """
    is_history = (panel.ages < panel.lengths[panel.series_indices])[:, None]
    missing = np.isnan(panel.values) & is_history
    if (zeros := missing & is_omitted_zero).any():
        message = f"{format_count(int(zeros.sum()), 'missing target')} taken as zero"
        if panel.spec.gaps == "auto":
            names = [
                panel.names[index] for index in np.unique(panel.series_indices[zeros.any(axis=1)])
            ]
            message += f" in {format_list(names)}" * bool(panel.spec.series)
            message += ", being steps without a row among small counts. gaps: fill changes it"
        notices.note("gaps", f"{message}.")
        panel = replace(panel, values=np.where(zeros, 0, panel.values), real=panel.real | zeros)
    if not (missing := missing & ~zeros).any():
        return panel
    max_gap = panel.frequency.longest_gap if panel.spec.max_gap is None else panel.spec.max_gap
    gap_lengths = np.column_stack([_compute_run_lengths(column) for column in missing.T])
    is_short_gap = missing & (gap_lengths <= max_gap)
    values = np.where(is_short_gap, _forward_fill(panel, panel.values), panel.values)
    if count := int((is_short_gap & ~np.isnan(values)).sum()):
        has_many_gaps = (
            count > _WARNING_GAP_FRACTION * panel.real.sum()
            or _is_weekday_mostly_missing(panel, is_short_gap.any(axis=1))
        )
        emit_notice = notices.warn if has_many_gaps else notices.note
        emit_notice(
            "gaps",
            f"{format_count(count, 'missing target')} filled with the value before, beside "
            f"{panel.real.sum():,} real ones, and left out of the metrics. If a gap means none, "
            "as on a closed day, set gaps: zero",
        )
    if (gap_lengths > max_gap).any():
        row = int(gap_lengths.max(axis=1).argmax())
        series_suffix = f" in series {quote_value(panel.names[panel.series_indices[row]])}" * bool(
            panel.spec.series
        )
        notices.warn(
            "outage",
            f"{format_count(int((gap_lengths > max_gap).any(axis=1).sum()), 'step')} "
            "lie in outages "
            f"longer than max_gap ({max_gap}). The longest has {gap_lengths.max():,}, from "
            f"{panel.format_step(panel.positions[row])}{series_suffix}. They are not filled, and "
            "windows that touch them are left out.",
        )
    return replace(panel, values=values)


def _is_weekday_mostly_missing(panel: Panel, gaps: np.ndarray) -> bool:
    """Whether some weekday is mostly a gap, as a shop's Sundays are if it opens on a few."""
    if not panel.frequency.is_shorter_than(DAY + 1):
        return False
    weekday = (
        panel.frequency.to_timestamps(panel.positions).astype("datetime64[D]").astype(np.int64) % 7
    )
    counts = np.bincount(weekday, gaps)
    return bool(((counts > 3) & (counts > np.bincount(weekday) / 2)).any())


def _forward_fill(panel: Panel, columns: np.ndarray) -> np.ndarray:
    """Return `columns` with each NaN replaced by the last value of the same series."""
    rows = np.arange(len(columns))[:, None]
    is_source = ~np.isnan(columns) | (panel.ages == 0)[:, None]
    return np.take_along_axis(columns, np.maximum.accumulate(np.where(is_source, rows, 0)), axis=0)


def _compute_run_lengths(flags: np.ndarray) -> np.ndarray:
    """Return, for each true element of `flags`, the length of its run of true elements."""
    run_ids = np.cumsum(~flags)
    return np.where(flags, np.bincount(run_ids, flags).astype(np.int64)[run_ids], 0)
