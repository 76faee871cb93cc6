"""Decides whether a target with a few integer values is a count or a set of labels.

Counts start near 0 and thin out as a Poisson or negative binomial distribution does. Labels seldom
fit one, whether they are balanced or not.
"""

import re
from collections import Counter
from typing import Any, Literal

import numpy as np

TargetKind = Literal["count", "labels", "ambiguous"]
_MAX_VALUE = 1000
_MAX_TOP_FRACTION = 0.05
"""The largest fraction of rows that a count's maximum value may have."""
_CLOSE_FIT, _LOOSE_FIT = 0.02, 0.06
"""Total variation distances, beyond what sampling explains."""
_MAX_ROWS_BEYOND = 5
"""A tail that predicts more rows above the greatest value is truncated: by a cap, or as labels."""
_COUNT_NAME = re.compile(r"\b(counts?|cnt|qty|quantity)\b|^(n|nb|num|number of) [a-z]{2}")
_LABEL_WORD = (
    r"\b(class|label|category|type|kind|code|id|segment|cluster|group|grade|level|status|stage"
    r"|severity|priority|rating|species|tier|quality|diagnosis|sentiment)\b"
)


def classify_target(name: str, frequencies: Counter[Any]) -> TargetKind:
    """Return the kind of the target `name`, from the row count of each integer in `frequencies`.

    The column's name resolves some ambiguous cases.
    """
    if len(frequencies) < 3 or min(frequencies) < 0:
        return "labels"
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)).lower()
    if re.search(f"{_LABEL_WORD}$", words):  # The last word decides: count_class, but class_count.
        return "labels"
    target_kind = _classify_frequencies(frequencies)
    if _COUNT_NAME.search(words):
        return "ambiguous" if target_kind == "labels" else "count"
    if re.search(_LABEL_WORD, words):
        return "labels"
    return target_kind


def _classify_frequencies(frequencies: Counter[Any]) -> TargetKind:
    if max(frequencies) > _MAX_VALUE:
        return "labels"
    counts = np.bincount(list(map(int, frequencies)), list(frequencies.values()))
    minimum, value_count = int(min(frequencies)), len(frequencies)
    if counts[-1] >= _MAX_TOP_FRACTION * counts.sum() or 8 * counts[-1] > counts.max():
        return "labels"
    # Where most rows are 0 any tail fits, so the other values are also fitted alone.
    distance, nonzero_distance = _measure_fit(counts), _measure_fit(counts[1:])
    is_truncated = counts[1:].all() and counts[-1] ** 2 > _MAX_ROWS_BEYOND * max(counts[-2:])
    is_count = distance <= _CLOSE_FIT and value_count >= (5 if minimum == 0 else 8)
    if is_count and nonzero_distance <= _LOOSE_FIT:
        return "count"
    # A cap as low as 4 gathers many rows on the greatest value, which fits badly.
    if is_truncated and nonzero_distance > (2 * _LOOSE_FIT if value_count <= 5 else _CLOSE_FIT):
        return "labels"
    if is_count:
        return "ambiguous"
    if value_count == 3:  # Three frequencies fit almost anything, so the last must be small.
        is_decreasing = (
            len(counts) == 3 and counts[0] > counts[1] > counts[2] and distance <= _CLOSE_FIT
        )
        is_steep = counts[2] * counts[0] <= 1.5 * counts[1] ** 2 or (
            counts[-1] < 0.015 * counts.sum() and not is_truncated
        )
        return "ambiguous" if is_decreasing and is_steep else "labels"
    if minimum == 0 and distance <= _LOOSE_FIT:
        return "ambiguous"
    if minimum > 1 or np.count_nonzero(counts[1:]) < 6:
        return "labels"
    # A count may have no zeros, or more than its other values explain, or mix several rates.
    tail = counts[counts.argmax() :]
    has_long_tail = len(tail) >= 8 and np.diff(tail).clip(0).sum() <= 0.03 * counts.sum()
    return "ambiguous" if has_long_tail or nonzero_distance <= _LOOSE_FIT else "labels"


def _measure_fit(counts: np.ndarray) -> float:
    """The distance from the count distribution of the same mean and variance, less sampling noise.

    `rows[k]` is how many rows hold k. The last value also stands for all above it.
    """
    from scipy import stats

    values, observed = np.arange(len(counts)), counts / counts.sum()
    mean = observed @ values
    variance = observed @ (values - mean) ** 2
    if variance > mean * 1.001:
        expected = stats.nbinom.pmf(values, mean**2 / (variance - mean), mean / variance)
    else:
        expected = stats.poisson.pmf(values, mean)
    expected[-1] += max(0, 1 - expected.sum())
    noise = 0.4 * np.sqrt(expected * (1 - expected) / counts.sum()).sum()
    return float(np.abs(observed - expected).sum() / 2 - noise)
