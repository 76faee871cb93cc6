"""Finds the series whose changes repeat, which get blend weights of their own."""

import numpy as np

from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.rolling import PrefixSums, compute_differences

_MIN_CORRELATION = 0.5


def mark_seasonal(panel: Panel, origins: np.ndarray, horizon: Horizon) -> np.ndarray:
    """Return an (origin, target) mask of the histories whose steps resemble those a season before.

    With a season of one step, that marks a steady trend.
    """
    starts = panel.starts[panel.series_indices[origins - 1]]
    lows = np.maximum(origins - 4 * horizon.get_recent_length(panel.frequency), starts)
    masks = []
    for values in panel.values.T:
        changes = compute_differences(panel, values)
        earlier = np.where(panel.ages > horizon.season, np.roll(changes, horizon.season), np.nan)
        products, squares = (
            PrefixSums(panel, terms).sum(lows, origins)
            for terms in (changes * earlier, (changes**2 + earlier**2) / 2)
        )
        masks.append(products > _MIN_CORRELATION * squares)
    return np.stack(masks, axis=1)
