"""Decides for each series whether a step without a row is a zero that the export left out."""

from itertools import compress

import numpy as np

from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError
from woodlot.forecast.series.panel import Panel
from woodlot.units import format_count

_MIN_GAP_COUNT = 3
"""Fewer gaps are outages, however long."""
_MIN_OUTAGE_STEPS, _MIN_ROWS_PER_OUTAGE = 7, 30


def find_omitted_zeros(panel: Panel, has_row: np.ndarray) -> np.ndarray:
    """Return a (series, target) mask of where steps without `has_row` are zeros.

    Raise InputError if a series of `panel` is ambiguous.
    """
    is_zero = np.zeros((len(panel.names), len(panel.spec.targets)), bool)
    is_absent = ~has_row & (panel.ages < panel.lengths[panel.series_indices])
    is_ambiguous = np.zeros(len(panel.names), bool)
    for index in np.unique(panel.series_indices[is_absent]):
        rows = slice(panel.starts[index], panel.ends[index])
        gap_lengths = np.diff(np.flatnonzero(~is_absent[rows])) - 1
        gap_lengths = gap_lengths[gap_lengths > 0]
        for target, values in enumerate(panel.values[rows].T):
            values = values[~np.isnan(values)]
            # A series that has a zero does not leave its zeros out.
            if len(values) and values.all() and np.mean(values > 0) >= 0.9:
                if not _is_level(values) and _is_truncated_count(values, gap_lengths):
                    is_zero[index, target] = True
                else:
                    is_ambiguous[index] |= _may_omit_zeros(values, gap_lengths)
    if is_ambiguous.any():
        raise _create_ambiguity_error(panel, is_absent, is_ambiguous)
    return is_zero


def _is_level(values: np.ndarray) -> bool:
    """Whether a value holds far longer than chance explains, as a rate or a headcount does."""
    fractions = np.unique_counts(values).counts / len(values)
    expected_changes = (len(values) - 1) * (1 - fractions @ fractions)
    return bool(expected_changes >= 10 and np.count_nonzero(np.diff(values)) < expected_changes / 4)


def _is_truncated_count(values: np.ndarray, gap_lengths: np.ndarray) -> bool:
    """Whether they are counts whose ones and twos imply about as many zeros as steps are absent."""
    if (values != np.rint(values)).any():
        return False
    is_dense = len(values) >= _MIN_ROWS_PER_OUTAGE * len(gap_lengths)
    if is_dense and len(gap_lengths) < _MIN_GAP_COUNT and gap_lengths.sum() >= _MIN_OUTAGE_STEPS:
        return False
    if np.median(values) <= 2:
        return True
    ones, twos = (values == 1).sum(), (values == 2).sum()
    expected = ones**2 / (2 * max(twos, 1))  # Chao's lower bound, exact for Poisson counts.
    return bool(ones and gap_lengths.sum() <= 3 * expected + 3 * np.sqrt(expected))


def _may_omit_zeros(values: np.ndarray, gap_lengths: np.ndarray) -> bool:
    """Whether gaps are frequent enough to bias a forecast, and 0 is a plausible value."""
    if len(gap_lengths) < _MIN_GAP_COUNT:
        return False
    absent_count = gap_lengths.sum() - gap_lengths.max()
    fraction = absent_count / (absent_count + len(values))
    # A slow seller's revenue is mostly that of one unit, or else jumps about close to 0.
    is_mostly_minimum = np.mean(values == values.min()) >= 0.25 and not _is_level(values)
    is_erratic = np.abs(np.diff(values)).sum() >= 0.4 * values.sum()
    is_often_small = np.mean(values < np.median(values) / 2) >= 0.1
    return bool(fraction > (0.05 if is_mostly_minimum or (is_erratic and is_often_small) else 0.5))


def _create_ambiguity_error(
    panel: Panel, is_absent: np.ndarray, is_ambiguous: np.ndarray
) -> InputError:
    index = int(is_ambiguous.argmax())
    rows = np.flatnonzero(is_absent & (panel.series_indices == index))
    subject = f"the series {quote_value(panel.names[index])}" if panel.spec.series else "the series"
    others = list(compress(panel.names, is_ambiguous))[1:]
    return InputError(
        f"{panel.where}: {subject} has no row for {len(rows):,} of its "
        f"{format_count(int(panel.lengths[index]), 'step')}, first for "
        f"{panel.format_step(panel.positions[rows[0]])}, and never the value 0. Those steps could "
        "be zeros or unknown."
        + f" So too in {format_list(others)}."
        * bool(others)
        + "\nSay which in "
        "the series stage: gaps: zero, or gaps: fill. For a trained model, add rows with 0 or with "
        "an empty target."
    )
