"""A synthetic history that a forecaster accepts, as an example request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import to_jsonable_python

from woodlot.data.types import dates
from woodlot.forecast.blend import Blend
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.time_columns import format_time_columns

_ORIGIN = "2000-01-01"
"""The model does not store its targets' scale, so the times are as synthetic as the values."""


def build_history(spec: SeriesSpec, blend: Blend, row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return rows like `row` for one series, with synthetic times and targets.

    Rows with the future of the known covariates follow.
    """
    assert spec.frequency is not None
    horizon = blend.horizon
    history_length = max(
        blend.min_history,
        blend.intervals.length,
        *(method.required_steps for method in blend.methods),
    )
    steps = np.arange(-history_length, horizon.reach if spec.known else 0)
    has_dates = spec.frequency.unit != "count"
    origin = spec.frequency.parse_position(_ORIGIN) if has_dates else history_length
    times = spec.frequency.to_timestamps(origin + steps)
    offsets = None
    if known_offsets := spec.get_column(spec.time[0]).reading.get("offsets"):
        offsets = dates.parse_offsets(
            pa.array([f"2000-01-01 00:00{known_offsets[0]}"] * len(steps))
        ).to_numpy()
    time_values = to_jsonable_python(
        pa.table(format_time_columns(spec, times, offsets)).to_pylist()
    )
    if spec.holidays in row:  # That column must hold a country code.
        row = {**row, str(spec.holidays): "US"}
    unknown = dict.fromkeys([*spec.targets, *spec.observed])
    return [
        {**row, **time, **(dict.fromkeys(spec.targets, 10 + step % 5) if step < 0 else unknown)}
        for step, time in zip(steps.tolist(), time_values, strict=True)
    ]
