"""The bins in which drift is measured, such that no collapse can hide inside one.

A profile stores only deciles, or the commonest categories. So a frequent number gets a bin of its
own, as do numbers outside the training range, unseen categories, and rare categories that have
become common. Where the profile only bounds a bin's training share, only an excess counts.
"""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.quality.summary import FREQUENT_FRACTION
from woodlot.data.types.text import flatten_values, to_floats
from woodlot.schemas.columns import Column

MAX_RARE_VALUES = 1000
_DECILE = 0.1


def count_numbers(values: pa.ChunkedArray, profile: dict[str, Any]) -> np.ndarray:
    """Count `values` in the bins of `profile`.

    The bins are: below the minimum; below and at each edge; up to the maximum; and above it.
    """
    points = np.array([profile["min"], *profile["edges"], profile["max"]], np.float64)
    # A fraction that was trained on as a float32 may arrive as a float64.
    tolerance = np.where(points == np.rint(points), 0, np.abs(points) * 2.0**-23)
    bounds = np.column_stack(
        [np.nextafter(points - tolerance, -np.inf), points + tolerance]
    ).ravel()
    bounds = np.maximum.accumulate(np.delete(bounds, [1, -2]))
    numbers = to_floats(values)
    return np.bincount(bounds.searchsorted(numbers[~np.isnan(numbers)]), minlength=len(bounds) + 1)


def compare_numbers(counts: np.ndarray, profile: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return each bin's fraction in `profile` and row count, from the `counts` of
    `count_numbers`.
    """
    fractions, pairs = np.array(profile["shares"][:-1]), counts[1:-2].reshape(-1, 2)
    if "edge_shares" in profile:
        edge_fractions = np.array(profile["edge_shares"])
    else:  # Under a tenth of the rows lie between two deciles, so the rest are at the upper one.
        below = np.minimum(pairs[:, 0] / max(1, counts.sum()), _DECILE)
        edge_fractions = np.where(fractions > 2 * _DECILE, fractions - below, 0)
    bins = [(0.0, counts[0] + counts[-1]), (profile["shares"][-1], counts[-2])]
    for fraction, edge_fraction, (below_count, edge_count) in zip(
        fractions, edge_fractions, pairs, strict=True
    ):
        if edge_fraction >= FREQUENT_FRACTION:
            bins += [(max(0, fraction - edge_fraction), below_count), (edge_fraction, edge_count)]
        else:
            bins.append((fraction, below_count + edge_count))
    expected, actual = np.transpose(bins)
    return expected, actual


def count_categories(values: pa.ChunkedArray, column: Column) -> tuple[np.ndarray, Counter[Any]]:
    """Return the counts of `values` per top category of `column`, then rare, then unseen.

    Also return the count of each rare value.
    """
    distinct, value_counts = pc.value_counts(flatten_values(values).drop_null()).flatten()
    top = pa.array([value for value, _ in column.profile["top"]], values.type)
    bins, counts = (
        pc.index_in(distinct, top).fill_null(len(top)).to_numpy(),
        value_counts.to_numpy(),
    )
    if column.categories and (bins == len(top)).any():
        is_known = pc.is_in(distinct, pa.array(column.categories, values.type))
        bins = np.where(is_known.to_numpy(zero_copy_only=False), bins, len(top) + 1)
    rare = np.flatnonzero(bins == len(top))
    rare = rare[np.argsort(-counts[rare], kind="stable")[:MAX_RARE_VALUES]]
    rare_counts = dict(zip(distinct.take(rare).to_pylist(), counts[rare].tolist(), strict=True))
    return np.bincount(bins, counts, len(top) + 2), Counter(rare_counts)


def compare_categories(
    counts: np.ndarray, rare_counts: Counter[Any], column: Column
) -> tuple[np.ndarray, np.ndarray]:
    """Return each bin's fraction in `column` and row count, from `count_categories`' results."""
    profile, row_count = column.profile, max(1, counts.sum())
    top_fractions = [fraction for _, fraction in profile["top"]]
    other_fraction = max(0.0, 1 - sum(top_fractions))
    # New values come as often as training values occurred once, which at most all rare ones did.
    rare_value_count = profile["distinct"] - len(top_fractions)
    max_unseen_fraction = rare_value_count / (profile["rows"] - column.missing)
    unseen_fraction = min(other_fraction, max_unseen_fraction, counts[-1] / row_count)
    # No rare category was commoner than the last of the top ones.
    max_count = top_fractions[-1] * row_count
    surged = [n for n in rare_counts.values() if n > max_count + 4 * np.sqrt(max_count) + 4]
    surged_fraction = min(other_fraction - unseen_fraction, len(surged) * top_fractions[-1])
    expected = [
        *top_fractions,
        other_fraction - unseen_fraction - surged_fraction,
        surged_fraction,
        unseen_fraction,
    ]
    actual = [*counts[:-2], counts[-2] - sum(surged), sum(surged), counts[-1]]
    return np.array(expected), np.array(actual)
