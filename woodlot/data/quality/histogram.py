"""Histograms of number columns: counts per distinct value, or per bin of equal width."""

import math
from typing import Any

import numpy as np

_MAX_DISTINCT, _BIN_COUNT, _MAX_UNIT_BINS = 12, 32, 56
_PREFIX_LENGTH = 256


def compute_histogram(numbers: np.ndarray, minimum: float, maximum: float) -> dict[str, Any]:
    """Return the `counts` of each of `values`, or of bins of width `step` from `minimum`.

    `numbers` may be a sample. `minimum` and `maximum` are those of the full column.
    """
    if len(np.unique(numbers[:_PREFIX_LENGTH])) <= _MAX_DISTINCT:
        values, counts = np.unique(numbers, return_counts=True)
        by_value = {minimum: 0, maximum: 0} | dict(
            zip(values.tolist(), counts.tolist(), strict=True)
        )
        if len(by_value) <= _MAX_DISTINCT:
            distinct = sorted(by_value)
            return {
                "values": distinct,
                "counts": _format_counts([by_value[value] for value in distinct]),
            }
    if (
        _are_integers(numbers[:_PREFIX_LENGTH])
        and _are_integers(numbers)
        and max(-minimum, maximum) < 2**52
    ):
        # Each bin covers equally many integers, or a uniform column would show aliasing.
        span = int(maximum - minimum) + 1
        step: float = 1 if span <= _MAX_UNIT_BINS else math.ceil(span / _BIN_COUNT)
        bin_count = math.ceil(span / step)
    else:
        step, bin_count = maximum / _BIN_COUNT - minimum / _BIN_COUNT or math.ulp(0), _BIN_COUNT
    # Halved, as the range itself can overflow a float.
    indices = np.multiply(numbers, 0.5, dtype=np.float64)
    indices -= minimum / 2
    indices /= step / 2 or step
    counts = np.bincount(np.minimum(indices, bin_count - 1).astype(np.intp), minlength=bin_count)
    return {"step": step, "counts": _format_counts(counts.tolist())}


def _are_integers(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind != "f" or bool((numbers == np.floor(numbers)).all())


def _format_counts(counts: list[int]) -> str:
    """A list would take a line for each count, in every table and model that has the column."""
    return " ".join(map(str, counts))
