"""Conversions of other libraries' trees: node order, and float32 thresholds."""

import numpy as np

_LARGEST = float(np.finfo(np.float32).max)


def order_breadth_first(left: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """Returns the nodes breadth first, so siblings are adjacent, or None if they have a cycle."""
    levels, count = [np.zeros(1, np.int64)], 1
    while len(parents := levels[-1][left[levels[-1]] >= 0]):
        levels.append(np.column_stack([left[parents], right[parents]]).ravel())
        if (count := count + len(levels[-1])) > len(left):
            return None
    return np.concatenate(levels)


def find_largest_left_value(limits: np.ndarray, strict: np.ndarray | bool) -> np.ndarray:
    """Returns the largest float32 below each of `limits`, or at most it where not `strict`."""
    as_float32 = np.clip(limits, -_LARGEST, _LARGEST).astype(np.float32)
    too_high = np.where(strict, as_float32 >= limits, as_float32 > limits)
    with np.errstate(over="ignore"):
        return np.where(too_high, np.nextafter(as_float32, np.float32(-np.inf)), as_float32)


def widen_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Returns the largest float64 that rounds to at most each of the float32 `thresholds`."""
    with np.errstate(over="ignore"):
        above = np.nextafter(thresholds, np.float32(np.inf))
    middle = (thresholds.astype(np.float64) + above) / 2
    rounds_down = (middle.astype(np.float32) == thresholds) | np.isinf(middle)
    return np.where(rounds_down, middle, np.nextafter(middle, -np.inf))
