"""The chart of a forecast after its history."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from markupsafe import Markup

from woodlot.report.charts import COLOURS, Axis, Plot

_INTERVAL_COLOUR = "#e3b9a1"
_CHARACTER_WIDTH, _LABEL_GAP, _AXIS_MARGINS = 7, 12, 70


def draw_timeline(plot_data: Mapping[str, Any], coverage: float, width: int) -> Markup:
    """Return a chart of the history, forecast and `coverage` interval in `plot_data`."""
    times = plot_data["times"]
    start = len(times) - len(plot_data["prediction"])
    history = list(enumerate(plot_data["history"]))
    forecast, lower, upper = (
        [(step, value) for step, value in enumerate(plot_data[name], start) if value is not None]
        for name in ("prediction", "lower", "upper")
    )

    label_width = _CHARACTER_WIDTH * max(map(len, times)) + _LABEL_GAP
    label_fraction = label_width / (width - _AXIS_MARGINS)

    def format_tick(step: float) -> str:
        # A label is centred on its tick, so half of it must fit before the axis ends.
        has_room = 0 <= step < (1 - label_fraction / 2) * len(times)
        return times[int(step)] if step == int(step) and has_room else ""

    values = [value for _, value in (*history, *lower, *upper) if value is not None]
    plot = Plot(
        Axis("time", 0, len(times) - 0.5, format_tick, max(1, min(5, int(1 / label_fraction)))),
        Axis.from_values(plot_data["target"], values),
        width,
    )
    outline: list[tuple[float, float]] = [*lower, *upper[::-1]]
    if len(lower) == 1:  # One step has no width of its own.
        outline += [(step - 0.5, value) for step, value in outline[::-1]]
    plot.add_area(outline, _INTERVAL_COLOUR, 0.7)
    for missing, run in groupby(history, lambda point: point[1] is None):
        if not missing:
            plot.add_line(list(run), COLOURS[0])
    plot.add_line(forecast, COLOURS[1])
    plot.add_dots(forecast if len(forecast) < 15 else [], COLOURS[1], 2)
    plot.legend += [
        ("history", COLOURS[0]),
        ("forecast", COLOURS[1]),
        (f"{coverage:.0%} interval", _INTERVAL_COLOUR),
    ]
    return plot.draw()
