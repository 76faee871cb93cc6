"""Grades a series' intermittency. Each grade has its own blend weights and intervals."""

import numpy as np

from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.panel import Panel

_ZERO_FRACTION_THRESHOLDS = (0.25, 0.5, 0.7, 0.85)
GRADE_COUNT = len(_ZERO_FRACTION_THRESHOLDS) + 1


def compute_grades(panel: Panel, origins: np.ndarray, horizon: Horizon) -> np.ndarray:
    """Return (origin, target) grades at `origins`: 0 if regular, higher with more zeros."""
    start = panel.starts[panel.series_indices[origins - 1]]
    low = np.maximum(origins - 4 * horizon.get_recent_length(panel.frequency), start)
    zeros = np.cumsum(panel.values == 0, axis=0, dtype=np.int32)
    zero_fraction = (zeros[origins - 1] - zeros[low] + (panel.values[low] == 0)) / (origins - low)[
        :, None
    ]
    return np.searchsorted(_ZERO_FRACTION_THRESHOLDS, zero_fraction)
