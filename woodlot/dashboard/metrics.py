"""Chooses the metrics to show where there is room for only a few."""

import math
from collections.abc import Mapping

_LEADING_METRICS = ("auc", "accuracy", "log_loss")


def rank_metrics(metrics: Mapping[str, float | None], prefix: str = "") -> dict[str, float]:
    """Return the finite `metrics`, the most informative first, with `prefix` on their names."""
    ranked = {name: metrics[name] for name in _LEADING_METRICS if name in metrics} | dict(metrics)
    return {
        prefix + name: value
        for name, value in ranked.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
