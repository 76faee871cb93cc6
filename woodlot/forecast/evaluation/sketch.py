"""The data with which a report plots a forecast after its history."""

from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.forecast.horizon import Horizon
from woodlot.forecast.series.panel import Panel

_BANDS = ("prediction", "lower", "upper")
_MAX_PLOTS = 6
_MAX_HISTORY_STEPS = 500


def build_plot_data(panel: Panel, horizon: Horizon, forecast: pa.Table) -> list[dict[str, Any]]:
    """Return the history and `forecast` of the first `_MAX_PLOTS` series and targets."""
    targets = panel.spec.targets
    shape = (len(panel.names), horizon.steps, len(targets))
    bands = {name: forecast[name].to_numpy().reshape(shape) for name in _BANDS}
    plots = []
    for index in range(min(len(panel.names) * len(targets), _MAX_PLOTS)):
        series, target = divmod(index, len(targets))
        length = min(max(5 * horizon.reach, 60), _MAX_HISTORY_STEPS, int(panel.lengths[series]))
        end = panel.ends[series]
        steps = panel.positions[end - length] + np.arange(length + horizon.reach)
        history = panel.values[end - length : end, target]
        plots.append(
            {
                "series": panel.names[series],
                "target": targets[target],
                "times": [panel.format_step(step, panel.names[series]) for step in steps],
                "history": _round_for_json(history),
                **{
                    name: _round_for_json(values[series, :, target])
                    for name, values in bands.items()
                },
            }
        )
    return plots


def _round_for_json(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else float(f"{value:.7g}") for value in values]
