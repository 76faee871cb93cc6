"""Two models' errors on the same windows, for a gate."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from woodlot.errors import NoComparableRowsError
from woodlot.forecast.blend import Blend
from woodlot.forecast.evaluation.baseline import get_actual_values
from woodlot.forecast.evaluation.periods import Periods
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.series.collection import Collection, open_part
from woodlot.forecast.series.panel import Panel
from woodlot.units import format_count


def compute_paired_errors(
    blends: Sequence[Blend],
    start: int,
    series: Collection,
    min_windows: int,
    tools: ExecutionContext,
) -> tuple[list[np.ndarray], np.ndarray, str]:
    """Return the errors of `blends` from step `start`, the windows' starts and a description.

    Raise if the horizons differ, or if there are fewer than `min_windows` windows.
    """
    if len({(blend.horizon.skip, blend.horizon.reach) for blend in blends}) > 1:
        raise NoComparableRowsError("the two models forecast different steps")
    *errors, window_starts = (
        np.concatenate(arrays)
        for arrays in zip(
            *tools.map_parts(series, partial(_compute_part_errors, blends, start)), strict=True
        )
    )
    first_step = open_part(series.parts[0]).format_step(start)
    description = f"{format_count(len(window_starts), 'window')} from {first_step}"
    if len(window_starts) < min_windows:
        raise NoComparableRowsError(
            f"a comparison needs {format_count(min_windows, 'window')} and has {description}"
        )
    return errors, window_starts, description


def _compute_part_errors(
    blends: Sequence[Blend], start: int, panel: Panel, tools: ExecutionContext
) -> list[np.ndarray]:
    horizon, required_steps = blends[0].horizon, max(blend.required_steps for blend in blends)
    # Overlapping windows would count the same error several times.
    origins = Periods(panel, start, start).find_origins(
        "test", required_steps, horizon.reach, horizon.steps
    )
    origins = origins[~np.isnan(get_actual_values(panel, origins, horizon)).all(axis=(1, 2))]
    y_true = get_actual_values(panel, origins, horizon)
    errors = [
        blend.predict_points(panel, origins, tools) - y_true if len(origins) else y_true
        for blend in blends
    ]
    return [*errors, panel.positions[origins]]
