"""The chart of one pipeline's metric over time."""

import datetime as dt
from collections.abc import Sequence
from itertools import groupby
from statistics import median

from markupsafe import Markup

from woodlot.report.charts import COLOURS, Axis, Plot

_MAX_DOTS = 200
_PERIOD_COUNT = 100
_RANGE_COLOUR = "#a9cbb8"
_TICK_UNITS = ((3 * 3600, 60, "%H:%M"), (5 * 86400, 3600, "%a %Hh"), (300 * 86400, 86400, "%b %d"))
"""For a time axis: the longest span in seconds, the seconds of a unit, and a tick's format."""


def draw_trend(timed_values: Sequence[tuple[float, float]], metric: str) -> Markup:
    """Return a chart of `metric` from `timed_values`: (Unix time, value) pairs in time order."""
    span = timed_values[-1][0] - timed_values[0][0]
    unit, tick_format = next(
        ((unit, text) for limit, unit, text in _TICK_UNITS if span <= limit), (86400, "%Y-%m")
    )
    points = [(seconds / unit, value) for seconds, value in timed_values]
    # An axis of at least five units has its ticks at whole units.
    padding = max(0.03 * span / unit, (5 - span / unit) / 2)
    time_axis = Axis(
        "start of the run, UTC",
        points[0][0] - padding,
        points[-1][0] + padding,
        lambda tick: dt.datetime.fromtimestamp(round(tick) * unit, dt.UTC).strftime(tick_format),
    )
    plot = Plot(time_axis, Axis.from_values(metric, [value for _, value in points]))
    if len(points) <= _MAX_DOTS:
        plot.add_line(points, COLOURS[0])
        plot.add_dots(points, COLOURS[0])
    else:
        _add_period_ranges(plot, points)
    return plot.draw()


def _add_period_ranges(plot: Plot, points: Sequence[tuple[float, float]]) -> None:
    """Draw each period's range and median, as there are more `points` than pixels."""
    period_length, medians = (plot.x.high - plot.x.low) / _PERIOD_COUNT, []
    for _, period in groupby(points, lambda point: point[0] // period_length):
        times, values = zip(*period, strict=True)
        plot.add_line([(times[0], min(values)), (times[0], max(values))], _RANGE_COLOUR)
        medians.append((times[0], median(values)))
    plot.add_line(medians, COLOURS[0], "median")
    plot.legend.append(("range", _RANGE_COLOUR))
